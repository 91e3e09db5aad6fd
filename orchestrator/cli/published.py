"""The command that compares this hardware with published figures."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ... import results
from ...kernels.errors import BadInput, Exit
from ...results.words import counted, tally
from . import options
from .options import Format
from .output import print_frame, print_summary, reads_store

if TYPE_CHECKING:
    from ...results.verdicts.reproduce import Reproduction

MAX_ASIDE = 20
SOURCE_HELP = "Only this source: luo, sun, semianalysis, datasheet, mamf and so on."


@reads_store()
def reproduce(
    source: Annotated[list[str] | None, typer.Option(metavar="NAME", help=SOURCE_HELP)] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Judge this stored run, and measure nothing.")
    ] = None,
    figures: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own figures, as CSV.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List the figures of other cards too.")] = False,
    address: options.AddressOption = None,
    gpus: options.GpusOption = None,
    gpu_model: options.GpuModelOption = None,
    tag: Annotated[str | None, typer.Option(metavar="TEXT", help="A name to find the runs by.")] = None,
    store: options.StoreOption = options.DEFAULT_STORE,
    format: options.FormatOption = Format.table,
) -> None:
    """Measure the published figures that apply to these GPUs. Exit 1 if one differs."""
    sources = [name.strip() for names in source or () for name in names.split(",")]
    if run is not None:
        if (address, gpus, gpu_model, tag) != (None,) * 4:
            raise BadInput(
                "--run measures nothing, so it does not go with --address, --gpus, --gpu-model or --tag"
            )
        outcome = results.judge_run(run, store, figures=figures, sources=sources)
    else:
        from ..reproduce import reproduce as measure

        cards = {"address": address, "gpus": gpus, "gpu_model": gpu_model}
        outcome = measure(sources=sources, figures=figures, store=store, tag=tag, **cards)
    if format == Format.table:
        _print_figures(outcome, everything)
    else:
        print_frame(outcome.figures, format)
    print_summary(f"{counted(len(outcome.figures), 'figure')}: {tally(outcome.counts)}.", format)
    if outcome.runs:
        print_summary(f"Runs in {', '.join(store)}: {', '.join(outcome.runs)}", format)
    if outcome.unjudged:
        remedy = "measure them with `tcsweep reproduce`, or leave them out with --source"
        print_summary(
            f"{counted(outcome.unjudged, 'figure')} of these GPUs could not be judged: {remedy}.", format
        )
    elif outcome.exit_code == Exit.UNJUDGED:
        remedy = "measure them with `tcsweep reproduce`, choose another --source, or give --figures"
        print_summary(f"No figure could be compared: {remedy}.", format)
    raise typer.Exit(outcome.exit_code)


def _print_figures(outcome: "Reproduction", everything: bool) -> None:
    """Most figures are of other cards. Where they would bury the rest, they are only counted."""
    from ...results.verdicts.reproduce import NOT_MEASURED

    lines = outcome.figures
    aside = {
        "for other cards": lines.loc[~lines["applies"]],
        "not in this run": lines.loc[lines["reason"] == NOT_MEASURED],
    }
    folded = {} if everything else {why: some for why, some in aside.items() if len(some) > MAX_ASIDE}
    shown = lines.drop(index=[index for some in folded.values() for index in some.index])
    if len(shown):
        gpu = ["gpu_name"] if len(set(lines["gpu_name"])) > 1 else []
        scaled = ["at_datasheet_clock"] if any(shown["at_datasheet_clock"].notna()) else []
        reason = ["reason"] if any(shown["reason"].notna()) else []
        values = ["published", "measured", *scaled, "unit", "ratio", "tolerance"]
        rounded = shown.assign(
            ratio=shown["ratio"].map("{:.3f}".format, na_action="ignore"),
            tolerance=shown["tolerance"].map("{:.1%}".format),
        )
        print_frame(rounded, Format.table, ["id", "source", *gpu, *values, "verdict", *reason])
        print()
    if folded:
        counts = tally({why: len(some) for why, some in folded.items()})
        print_summary(f"Not listed: {counts}. --all lists them, each with its reason.")
