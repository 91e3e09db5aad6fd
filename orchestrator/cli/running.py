"""Commands that start, follow and stop runs: `run`, `resume`, `submit`, `wait` and `cancel`."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import Annotated, NoReturn

import typer

from ... import orchestrator
from ...kernels.errors import Exit
from . import options
from .options import DEFAULT_STORE, RunArgument, StoreOption, TagOption
from .output import print_note, print_summary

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
    start = partial(orchestrator.run, spec, store=store, overrides=overrides or (), tag=tag, wait_s=wait_s)
    _finish(partial(start, address=address, gpus=gpus, gpu_model=gpu_model, predict=predict))


def resume(
    run: RunArgument,
    address: options.AddressOption = None,
    store: StoreOption = DEFAULT_STORE,
    wait_s: WaitOption = None,
) -> None:
    """Measure the rows that a run still lacks."""
    _finish(partial(orchestrator.resume, run, store=store, address=address, wait_s=wait_s))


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
    from ..ray.session import is_job_server, redact

    start = partial(orchestrator.submit, spec, store=store, overrides=overrides or (), tag=tag, wait_s=wait_s)
    run_id = start(address=address, gpus=gpus, gpu_model=gpu_model, predict=predict)
    print(run_id)
    server = ["--address", str(redact(address))] if is_job_server(address) else []
    print_note(f"Follow it with: {shlex.join(['tcsweep', 'wait', run_id, '--store', *store, *server])}")


def wait(run: RunArgument, store: StoreOption = DEFAULT_STORE, address: ServerOption = None) -> None:
    """Follow a run, or a tag's runs, to the end, and exit with the worst code. Ctrl-C leaves it running."""
    from ..jobs.follow import follow

    *others, worst = follow(run, store, address, progress=True)
    for other in others:
        print_summary(other.ending())
    _finish(lambda: worst)


def cancel(run: RunArgument, store: StoreOption = DEFAULT_STORE, address: ServerOption = None) -> None:
    """Stop a run, or the runs of a tag, and keep their rows."""
    from ..jobs.follow import follow

    for done in follow(run, store, address, stop=True, progress=True):
        print_summary(done.ending())


def _finish(work: Callable[[], "orchestrator.Run"]) -> NoReturn:
    from ..summary import print_run

    try:
        done = work()
    except orchestrator.Unfinished as error:
        print_run(error.run)
        raise
    print_run(done)
    if done.cause:
        print_note(done.how_to_finish())
    elif done.exit_code == Exit.UNJUDGED and done.cards:
        print_note(f"No point has a result on the {', '.join(done.idle_models)}; see `reason`.")
    raise typer.Exit(done.exit_code)
