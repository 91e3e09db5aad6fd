"""Commands that start Ray: `run` and `resume`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from . import options
from .output import plain_warnings, print_summary, print_table
from .reading import RUN_HELP

if TYPE_CHECKING:
    from ..outcome import Run

commands = typer.Typer()

PREDICT_HELP = "Compile and model for these GPUs, as in a100,h100; run nothing."


@commands.command()
def run(
    spec: options.SpecArgument,
    address: options.AddressOption = None,
    gpus: options.GpusOption = None,
    gpu_model: options.GpuModelOption = None,
    predict: Annotated[list[str] | None, typer.Option(metavar="MODELS", help=PREDICT_HELP)] = None,
    overrides: options.SetOption = None,
    tag: Annotated[str | None, typer.Option(metavar="TEXT", help="A name to find the run by.")] = None,
    store: options.StoreOption = options.DEFAULT_STORE,
) -> None:
    """Run a sweep and store its rows."""
    from .. import api

    models = ",".join(predict) if predict else None
    start = partial(api.run, spec, store=store, overrides=overrides or (), tag=tag)
    _finish(partial(start, address=address, gpus=gpus, gpu_model=gpu_model, predict=models))


@commands.command()
def resume(
    run: Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)],
    address: options.AddressOption = None,
    store: options.StoreOption = options.DEFAULT_STORE,
) -> None:
    """Measure the rows that a run still lacks."""
    from .. import api

    _finish(partial(api.resume, run, store=store, address=address))


def print_run(run: "Run") -> None:
    from ..summary import summarise

    summary = summarise(run)
    if summary.best:
        print(f"{summary.heading}\n")
        print_table(summary.best, options.Format.table)
    print_summary("\n".join(summary.notes))


@plain_warnings()
def _finish(work: Callable[[], "Run"]) -> NoReturn:
    from ..errors import Unfinished

    try:
        done = work()
    except Unfinished as error:
        print_run(error.run)
        raise
    print_run(done)
    raise typer.Exit(done.exit_code)
