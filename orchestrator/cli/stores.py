"""The commands on a store: `runs`, `query`, `report`, `export`, `upgrade` and `delete`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ... import results
from ...kernels.errors import Exit, Unavailable
from ...results.words import by_status, counted, tally
from .options import DEFAULT_STORE, RUN_HELP, Format, FormatOption, RunArgument, StoreOption
from .output import print_summary, print_table, reads_store

OUTPUT_HELP = "The page (.html), or one chart (.png, .svg, .pdf)."
KEY_HELP = "A problem axis, such as M, whose values are the keys. Several nest, and one problem needs none."
CHART_HELP = "The chart for an image, such as saturation, architectures, to-saturate, occupancy or gemm."


@reads_store()
def runs(store: StoreOption = DEFAULT_STORE, format: FormatOption = Format.table) -> None:
    """List the stored runs, with their state, progress and their rows by status."""
    listed = results.list_runs(store)
    if format != Format.table:
        return print_table(listed, format)
    columns = ["run_id", "tag", "sweep", "state", "eta_s", "gpus", "rows", "progress", "statuses"]
    print_table([run | {"statuses": tally(by_status(run))} for run in listed], format, columns)


@reads_store()
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help='For example "SELECT * FROM best".')],
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Run DuckDB SQL over the views `results`, `best`, `saturation`, `cards` and `published`."""
    from ...results.queries import query_table

    answer = query_table(sql, store)
    print_table(answer.to_pylist(), format, answer.column_names)


@reads_store()
def report(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help=f"{RUN_HELP} By default, every run.")
    ] = None,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help=OUTPUT_HELP)] = "report.html",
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
    if not chart and output.lower().endswith(made.IMAGE_SUFFIXES) and len(made.charts) > 1:
        first, *others = made.charts
        print_summary(f"It holds the chart {first}. --chart chooses another: {', '.join(others)}.")


def export(
    run: RunArgument,
    keys: Annotated[list[str] | None, typer.Option("--key", metavar="AXIS", help=KEY_HELP)] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The JSON file. By default, stdout.")
    ] = None,
    gpu_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which one, if the run has several.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write the tuning axes of each problem's verified winner as JSON."""
    from ...results.store.fs import save_output
    from ...results.winner_configs import best_configs

    names = [name for some in keys or () for name in some.split(",")]
    with reads_store():  # so that a damaged store writes nothing
        text = json.dumps(best_configs(run, store, list(dict.fromkeys(names)), gpu_model), indent=4) + "\n"
    if not output:
        return print(text, end="")
    save_output(output, text.encode())
    print_summary(f"Wrote {output}.")


def upgrade(store: StoreOption = DEFAULT_STORE) -> None:
    """Bring a store's runs to the current schema, and on a disk merge each into one part."""
    done = results.upgrade(store)
    if done.runs:
        print_summary(f"Rewrote {counted(done.parts, 'part')} of {counted(done.runs, 'run')}.")
    elif not (done.busy or done.damaged):
        print_summary("Nothing to do: every run has the current schema.")
    if done.busy:
        raise Unavailable(f"{', '.join(done.busy)} is still going and was left as it is; upgrade again later")
    if done.damaged:
        print_summary(f"Left {counted(len(done.damaged), 'damaged part')}; see `tcsweep resume`.")
        raise typer.Exit(Exit.FAILED)


def delete(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help=f"{RUN_HELP} A tag means all its runs.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Delete whole runs, for good. It refuses one that is still running."""
    deleted = results.delete(runs, store)
    print_summary(f"Deleted {counted(len(deleted), 'run')}: {', '.join(deleted)}.")
