"""Commands that start, follow and stop runs: `run`, `resume`, `submit`, `wait` and `cancel`."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from ...kernels.errors import Exit, Unavailable
from ...results.words import by_status, tally
from . import options
from .options import DEFAULT_STORE, RunArgument, StoreOption, TagOption
from .output import WARNING, print_note, print_summary, print_table

if TYPE_CHECKING:
    from ..result import Run

PREDICT_HELP = "Compile and predict for these GPUs, as in a100,h100; measure nothing."
WAIT_HELP = "Wait this long for GPUs, at the start and whenever none is left."
SUBMIT_HELP = "A Ray head's job server, as in http://HEAD:8265. Without it, the driver runs on this machine."
SERVER_HELP = "The job server, for a run whose store this machine cannot see."

PredictOption = Annotated[list[str] | None, typer.Option(metavar="MODELS", help=PREDICT_HELP)]
WaitOption = Annotated[float | None, typer.Option("--wait", metavar="SECONDS", help=WAIT_HELP)]
ServerOption = Annotated[str | None, typer.Option(metavar="URL", help=SERVER_HELP)]


def run(
    spec: options.SpecArgument,
    address: options.AddressOption = None,
    gpus: options.GpusOption = None,
    gpu_model: options.GpuModelOption = None,
    predict: PredictOption = None,
    overrides: options.SetOption = None,
    tag: TagOption = None,
    store: StoreOption = DEFAULT_STORE,
    wait_s: WaitOption = None,
) -> None:
    """Run a sweep and store its rows."""
    from .. import api

    start = partial(api.run, spec, store=store, overrides=overrides or (), tag=tag, wait_s=wait_s)
    _finish(partial(start, address=address, gpus=gpus, gpu_model=gpu_model, predict=predict))


def resume(
    run: RunArgument,
    address: options.AddressOption = None,
    store: StoreOption = DEFAULT_STORE,
    wait_s: WaitOption = None,
) -> None:
    """Measure the rows that a run still lacks."""
    from .. import api

    _finish(partial(api.resume, run, store=store, address=address, wait_s=wait_s))


def submit(
    spec: options.SpecArgument,
    address: Annotated[str | None, typer.Option(metavar="URL", help=SUBMIT_HELP)] = None,
    gpus: options.GpusOption = None,
    gpu_model: options.GpuModelOption = None,
    predict: PredictOption = None,
    overrides: options.SetOption = None,
    tag: TagOption = None,
    store: StoreOption = DEFAULT_STORE,
    wait_s: WaitOption = None,
) -> None:
    """Start a run that goes on without this terminal, and print its id."""
    from ...results.store import named
    from .. import api
    from ..ray.session import is_job_server, redact

    start = partial(api.submit, spec, store=store, overrides=overrides or (), tag=tag, wait_s=wait_s)
    run_id = start(address=address, gpus=gpus, gpu_model=gpu_model, predict=predict)
    print(run_id)
    server = ["--address", str(redact(address))] if is_job_server(address) else []
    print_note(f"Follow it with: {shlex.join(['tcsweep', 'wait', run_id, '--store', named(store), *server])}")


def wait(run: RunArgument, store: StoreOption = DEFAULT_STORE, address: ServerOption = None) -> None:
    """Follow a run, or a tag's runs, to the end, and exit with the worst code. Ctrl-C leaves it running."""
    from ..jobs.follow import follow

    *others, worst = follow(run, store, address, progress=True)
    for other in others:
        print_summary(_ending(other))
    _finish(lambda: worst)


def cancel(run: RunArgument, store: StoreOption = DEFAULT_STORE, address: ServerOption = None) -> None:
    """Stop a run, or the runs of a tag, and keep their rows."""
    from ..jobs.follow import follow

    for done in follow(run, store, address, stop=True):
        print_summary(_ending(done))


def _ending(run: "Run") -> str:
    if not run.pending:
        return f"Run {run.id} has finished: {tally(by_status(run.counts))}."
    if run.exit_code == Exit.INTERRUPTED:
        return f"Run {run.id} is stopped: {run.how_to_finish()}"
    return f"Run {run.id} has ended: {run.cause}; {run.how_to_finish()}"


def print_run(run: "Run") -> None:
    from ..model_table import HEADING
    from ..summary import summarise

    summary = summarise(run)
    if summary.best:
        print(f"{summary.heading}\n")
        print_table(summary.best)
    if summary.models:
        print(f"\n{HEADING}\n")
        print_table(summary.models)
    print_summary("\n".join(summary.notes))


def _finish(work: Callable[[], "Run"]) -> NoReturn:
    from ..errors import Unfinished

    try:
        done = work()
    except Unfinished as error:
        _print_rows(error.run)
        raise
    _print_rows(done)
    if done.cause:
        print_note(f"{done.cause}; {done.how_to_finish()}")
    elif done.exit_code == Exit.UNJUDGED and done.cards:
        print_note(f"No point has a result on the {', '.join(done.idle_models)}; see `reason`.")
    raise typer.Exit(done.exit_code)


def _print_rows(run: "Run") -> None:
    """Prints the summary if it can. A store that is out of reach must not hide how the run ended."""
    try:
        if run.counts and run.cards:
            print_run(run)
        elif run.counts:
            print_summary(f"Rows in {run.path}: {tally(by_status(run.counts))}")
    except Unavailable as error:
        print_note(str(error), WARNING)
