"""Commands that start Ray: `run` and `resume`."""

import signal
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from .options import (
    DEFAULT_STORE,
    AddressOption,
    Format,
    GpuModelOption,
    GpusOption,
    SetOption,
    SpecArgument,
    StoreOption,
)
from .output import plain_warnings, print_summary, print_table

if TYPE_CHECKING:
    from ..outcome import Run

commands = typer.Typer()


@commands.command()
def run(
    spec: SpecArgument,
    address: AddressOption = None,
    gpus: GpusOption = None,
    gpu_model: GpuModelOption = None,
    predict: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODELS", help="Compile and model for these GPUs, as in a100,h100; run nothing."
        ),
    ] = None,
    overrides: SetOption = None,
    tag: Annotated[str | None, typer.Option(metavar="TEXT", help="A name to find the run by.")] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Run a sweep and store its rows."""
    from .. import api

    models = ",".join(predict) if predict else None
    start = partial(api.run, spec, store=store, overrides=overrides or (), tag=tag)
    _finish(partial(start, address=address, gpus=gpus, gpu_model=gpu_model, predict=models))


@commands.command()
def resume(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="An id, a prefix of one, a tag, `latest` or `previous`.")
    ],
    address: AddressOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Measure the rows that a run still lacks."""
    from .. import api

    _finish(partial(api.resume, run, store=store, address=address))


def print_run(run: "Run") -> None:
    from ..summary import summarise

    summary = summarise(run)
    if summary.best:
        print(f"{summary.heading}\n")
        print_table(summary.best, Format.table)
    print_summary("\n".join(summary.notes))


def _finish(work: Callable[[], "Run"]) -> NoReturn:
    from ..errors import Unfinished

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with plain_warnings():
        try:
            done = work()
        except KeyboardInterrupt:
            raise typer.Exit(130) from None
        except Unfinished as error:
            print_run(error.run)
            raise
        print_run(done)
    raise typer.Exit(done.exit_code)
