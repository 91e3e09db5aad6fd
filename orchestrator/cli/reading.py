"""The commands that read a store: `runs`, `query`, `report`, `compare` and `fleet`."""

from pathlib import Path
from typing import Annotated

import typer

from ... import results
from ...results.descriptions import by_status, counted, tally
from ...results.queries import query_table
from ...results.verdicts.compare import Comparison, Thresholds
from ...results.verdicts.fleet import THRESHOLD
from .options import DEFAULT_STORE, Format, FormatOption, StoreOption
from .output import plain_warnings, print_frame, print_summary, print_table

commands = typer.Typer()

RUN_HELP = "A run's id, a prefix of one, a tag, `latest` or `previous`."
CHART_HELP = (
    "The chart for an image: saturation, architectures, occupancy, accumulators, gemm, loads or clock-power."
)


@commands.command()
@plain_warnings()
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
@plain_warnings()
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help='For example "SELECT * FROM best".')],
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Run DuckDB SQL over the views `results`, `best` and `saturation`."""
    answer = query_table(sql, store)
    print_table(answer.to_pylist(), format, answer.column_names)


@commands.command()
@plain_warnings()
def report(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help=f"{RUN_HELP} By default, every run.")
    ] = None,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="The page (.html), or one chart (.png, .svg)."),
    ] = Path("report.html"),
    chart: Annotated[str | None, typer.Option(metavar="NAME", help=CHART_HELP)] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="A condition that the rows must meet.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write findings and charts to one HTML file that opens offline."""
    made = results.build_report(store, runs, where=where)
    made.save(output, chart)
    print_summary(f"Wrote {output} from {counted(len(made.rows), 'row')}.")


@commands.command()
@plain_warnings()
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {RUN_HELP}")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to judge.")],
    work_threshold: Annotated[
        float, typer.Option(help="The change in work per cycle that counts, as a fraction.")
    ] = Thresholds.work,
    clock_threshold: Annotated[
        float, typer.Option(help="The change in clock that counts.")
    ] = Thresholds.clock,
    time_threshold: Annotated[
        float, typer.Option(help="The change that is still `same` for rows without cycle counts.")
    ] = Thresholds.time,
    everything: Annotated[bool, typer.Option("--all", help="List the pairs that are `same` too.")] = False,
    store: StoreOption = DEFAULT_STORE,
    store_a: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="A's store, if it is another.")
    ] = None,
    format: FormatOption = Format.table,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail also for a point of A that B never asked for.")
    ] = False,
) -> None:
    """Say whether run B is slower than run A, and why. Exit 1 if it is, or if it lacks measurements."""
    thresholds = Thresholds(work_threshold, clock_threshold, time_threshold)
    comparison = results.compare(a, b, store, thresholds=thresholds, store_a=store_a, strict=strict)
    pairs = comparison.pairs
    if format != Format.table:
        print_frame(pairs, format)
    elif len(shown := pairs if everything else pairs.loc[pairs["verdict"] != "same"]):
        shown = shown.sort_values("change")
        changes = ["change", "work_change", "clock_change"]
        percent = {name: shown[name].map("{:+.1%}".format, na_action="ignore") for name in changes}
        cards = [
            name for name in ("gpu_name_a", "gpu_name_b", "gpu_uuid_b") if len(set(pairs[name].dropna())) > 1
        ]
        print_frame(
            shown.assign(**percent), format, ["point_id", "verdict", "cause", *changes, *cards, "point"]
        )
        print()
    print_summary("\n".join(_comparison_summary(comparison)), format)
    raise typer.Exit(0 if comparison.passed else 1)


@commands.command()
@plain_warnings()
def fleet(
    run: Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)] = "latest",
    threshold: Annotated[
        float, typer.Option(help="How far under its model's median a card is slow, as a fraction.")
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
    """Name the slow, failed or missing cards of a run. Exit 1 if there are any."""
    verdicts = results.fleet(run, store, threshold=threshold, baseline=baseline, store_a=store_a)
    print_frame(verdicts.cards, format)
    if verdicts.baseline:
        print_summary(f"Baseline: {', '.join(verdicts.baseline)}", format)
    print_summary(f"{counted(len(verdicts.cards), 'card')}: {tally(verdicts.counts)}.", format)
    raise typer.Exit(0 if verdicts.passed else 1)


def _comparison_summary(comparison: Comparison) -> list[str]:
    lines = [
        f"A: {', '.join(comparison.runs_a)}",
        f"B: {', '.join(comparison.runs_b)}",
        f"{counted(len(comparison.pairs), 'pair')}: {tally(comparison.counts)}.",
    ]
    if comparison.broken:
        lines.append(f"B rejected or failed {counted(comparison.broken, 'point')} that A measured.")
    if comparison.unmeasured > comparison.broken:
        lines.append(f"B fails for want of a measurement in {counted(comparison.unmeasured, 'pair')}.")
    if comparison.pending:
        lines.append(f"B is unfinished: it lacks {counted(comparison.pending, 'row')}; see `tcsweep resume`.")
    if comparison.unopened:
        lines.append(f"B could not open {counted(comparison.unopened, 'card')}; see `tcsweep fleet`.")
    if not comparison.measured:
        lines.append("No point was measured in both runs, so nothing was compared.")
    pairs = comparison.pairs
    edited = pairs.loc[pairs["point_id_a"].notna() & (pairs["point_id_a"] != pairs["point_id"])]
    if len(edited):
        lines.append(f"The kernel section changed: {counted(len(edited), 'pair')} met by axes.")
    both = edited.dropna(subset=["change", "time_change"])
    if other_flops := sum(abs((1 + both["change"]) * (1 + both["time_change"]) - 1) > 1e-6):
        lines.append(f"`flops` changed in {counted(other_flops, 'pair')}: the verdict is on rate, not time.")
    for name, sides in comparison.environment.items():
        before, after = (
            f"{len(values)} values" if len(values) > 4 else ", ".join(map(str, values)) or "none"
            for values in sides
        )
        lines.append(f"Changed {name}: {before} -> {after}")
    if not comparison.environment:
        lines.append("The environment did not change.")
    sass = pairs["sass_changed"].dropna().tolist()
    if any(sass):
        lines.append(f"The SASS changed in {sum(sass):,} of {counted(len(sass), 'pair')}.")
    else:
        lines.append("The SASS did not change." if sass else "No pair has SASS to compare.")
    return lines
