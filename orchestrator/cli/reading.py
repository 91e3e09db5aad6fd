"""The commands that read a store: `runs`, `query`, `report`, `compare` and `fleet`."""

from pathlib import Path
from typing import Annotated

import typer

from ... import results
from ...results.descriptions import by_status, counted, tally
from ...results.queries import query_table
from ...results.verdicts.fleet import THRESHOLD
from .comparing import RUN_HELP, compare
from .options import DEFAULT_STORE, Format, FormatOption, StoreOption
from .output import print_frame, print_summary, print_table, reads_store

commands = typer.Typer()

OUTPUT_HELP = "The page (.html), or one chart (.png, .svg, .pdf)."
CHART_HELP = "The chart for an image, such as saturation, architectures, to-saturate, occupancy or gemm."


@commands.command()
@reads_store()
def runs(store: StoreOption = DEFAULT_STORE, format: FormatOption = Format.table) -> None:
    """List the stored runs, with their state, progress and their rows by status."""
    listed = results.list_runs(store)
    if format == Format.table:
        brief = [run | {"statuses": tally(by_status(run))} for run in listed]
        print_table(
            brief,
            format,
            ["run_id", "tag", "sweep", "state", "eta_s", "gpus", "rows", "progress", "statuses"],
        )
    else:
        print_table(listed, format)


@commands.command()
@reads_store()
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help='For example "SELECT * FROM best".')],
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Run DuckDB SQL over the views `results`, `best`, `saturation` and `published`."""
    answer = query_table(sql, store)
    print_table(answer.to_pylist(), format, answer.column_names)


@commands.command()
@reads_store()
def report(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help=f"{RUN_HELP} By default, every run.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help=OUTPUT_HELP)] = Path(
        "report.html"
    ),
    chart: Annotated[str | None, typer.Option(metavar="NAME", help=CHART_HELP)] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="A condition that the rows must meet.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write findings and charts to one HTML file that opens offline."""
    made = results.build_report(store, runs, where=where)
    made.save(output, chart)
    print_summary(f"Wrote {output} from {counted(made.row_count, 'row')}.")
    if not chart and output.suffix.lower() in made.IMAGE_SUFFIXES and len(made.charts) > 1:
        first, *others = made.charts
        print_summary(f"It holds the chart {first}. --chart chooses another: {', '.join(others)}.")


commands.command()(compare)


@commands.command()
@reads_store()
def fleet(
    run: Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)] = "latest",
    threshold: Annotated[
        float, typer.Option(help="How far under its model's norm a card is slow, as a fraction.")
    ] = THRESHOLD,
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="A run of known good cards, to hold every card against.")
    ] = None,
    store_a: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="The baseline's store, if it is another.")
    ] = None,
) -> None:
    """Name the slow, failed or missing cards of a run. Exit 0 only if every card is judged `ok`."""
    verdicts = results.fleet(run, store, threshold=threshold, baseline=baseline, store_a=store_a)
    print_frame(verdicts.cards, format)
    if verdicts.baseline:
        print_summary(f"Baseline: {', '.join(verdicts.baseline)}", format)
    print_summary(f"{counted(len(verdicts.cards), 'card')}: {tally(verdicts.counts)}.", format)
    raise typer.Exit(verdicts.exit_code)
