"""The commands on a store: `runs`, `query`, `report`, `export`, `fleet`, `upgrade` and `delete`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ... import results
from ...kernels.errors import BadInput, Exit, Unavailable
from ...results.thresholds import FLEET_THRESHOLD
from ...results.words import by_status, counted, tally
from .options import DEFAULT_STORE, RUN_HELP, Format, FormatOption, RunArgument, StoreOption
from .output import plain_warnings, print_frame, print_summary, print_table, reads_store

OUTPUT_HELP = "The page (.html), or one chart (.png, .svg, .pdf)."
KEY_HELP = "An axis of the problem, such as M, whose values are the keys. Several nest."
CHART_HELP = "The chart for an image, such as saturation, architectures, to-saturate, occupancy or gemm."


@reads_store()
def runs(store: StoreOption = DEFAULT_STORE, format: FormatOption = Format.table) -> None:
    """List the stored runs, with their state, progress and their rows by status."""
    listed = results.list_runs(store)
    if format == Format.table:
        brief = [run | {"statuses": tally(by_status(run))} for run in listed]
        columns = ["run_id", "tag", "sweep", "state", "eta_s", "gpus", "rows", "progress", "statuses"]
        print_table(brief, format, columns)
    else:
        print_table(listed, format)


@reads_store()
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help='For example "SELECT * FROM best".')],
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Run DuckDB SQL over the views `results`, `best`, `saturation` and `published`."""
    from ...results.queries import query_table

    answer = query_table(sql, store)
    print_table(answer.to_pylist(), format, answer.column_names)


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


def export(
    run: RunArgument,
    keys: Annotated[list[str], typer.Option("--key", metavar="AXIS", help=KEY_HELP)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The JSON file. By default, stdout.")
    ] = None,
    gpu_model: Annotated[str | None, typer.Option(metavar="NAME", help="Of a run on several models.")] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write the tuning axes of each problem's verified winner as JSON."""
    from ...results.store.fs import save_output
    from ...results.winner_configs import best_configs

    with reads_store():  # so that a damaged store writes nothing
        configs = best_configs(run, store, list(dict.fromkeys(",".join(keys).split(","))), gpu_model)
    text = json.dumps(configs, indent=4) + "\n"
    if not output:
        return print(text, end="")
    if output.is_dir() or not output.parent.is_dir():
        raise BadInput(f"cannot write {output}: name a file in a folder that exists")
    save_output(output, text.encode())
    print_summary(f"Wrote {output}.")


@reads_store()
def fleet(
    run: RunArgument = "latest",
    threshold: Annotated[
        float, typer.Option(help="How far under its model's norm a card is slow, as a fraction.")
    ] = FLEET_THRESHOLD,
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


@plain_warnings()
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


@plain_warnings()
def delete(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help=f"{RUN_HELP} Of a tag, all.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Delete whole runs, for good. It refuses one whose driver is alive."""
    print_summary(f"Deleted {', '.join(results.delete(runs, store))}.")
