"""The command `compare`. Its pairs may be millions, so they are printed from disk."""

from typing import TYPE_CHECKING, Annotated

import typer

from ... import results
from ...results.thresholds import Thresholds
from ...results.words import counted, tally
from .options import DEFAULT_STORE, RUN_HELP, Format, FormatOption, StoreOption
from .output import print_batches, print_summary, print_table, reads_store

if TYPE_CHECKING:
    from ...results.verdicts.compare import Comparison

CARD_COLUMNS = ("gpu_name_a", "gpu_name_b", "gpu_uuid_b")
MAX_LINES = 5_000  # of a table, which is aligned in memory
_CHANGES = ("change", "work_change", "clock_change")


@reads_store()
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {RUN_HELP}")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to judge.")],
    work_threshold: Annotated[
        float, typer.Option(help="The loss in work per cycle that counts, as a fraction.")
    ] = Thresholds.work,
    clock_threshold: Annotated[
        float, typer.Option(help="The loss that counts even if a lower clock explains it.")
    ] = Thresholds.clock,
    time_threshold: Annotated[
        float,
        typer.Option(help="The loss that counts if the clock does not explain it, or many pairs share it."),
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
    """Say whether run B is slower than run A, and why. Exit 1 if it is, and 4 if that cannot be judged."""
    thresholds = Thresholds(work_threshold, clock_threshold, time_threshold)
    comparison = results.compare(a, b, store, thresholds=thresholds, store_a=store_a, strict=strict)
    if format == Format.table:
        _print_worst(comparison, everything)
    else:
        print_batches((batch.to_pylist() for batch in comparison.files.batches()), format)
    print_summary("\n".join(_summary(comparison)), format)
    raise typer.Exit(comparison.exit_code)


def _print_worst(comparison: "Comparison", everything: bool) -> None:
    totals = comparison.totals
    count = sum(comparison.counts.values()) if everything else totals["notable"]
    if not count:
        return
    lines = comparison.files.worst(MAX_LINES, everything)
    for line in lines:
        line |= {name: f"{line[name]:+.1%}" for name in _CHANGES if line[name] is not None}
    cards = [name for name in CARD_COLUMNS if totals[f"several_{name}"]]
    print_table(lines, Format.table, ["point_id", "verdict", "cause", *_CHANGES, *cards, "point"])
    if count > len(lines):
        print(f"... and {count - len(lines):,} more; --all or --format csv has every pair")
    print()


def _summary(comparison: "Comparison") -> list[str]:
    totals = comparison.totals
    lines = [
        f"A: {', '.join(comparison.runs_a)}",
        f"B: {', '.join(comparison.runs_b)}",
        *(f"{side} is predicted, not measured." for side in comparison.predicted),
        f"{counted(sum(comparison.counts.values()), 'pair')}: {tally(comparison.counts)}.",
    ]
    notes = {
        "B has no measurement in {} that it needs.": totals["unmeasured"],
        "{} cannot be judged: run both again, with more `repeats`, on an idle GPU.": totals["inconclusive"],
        "A has no measurement for {}: run B's spec as the baseline too.": totals["without_baseline"],
        "The kernel or its winning settings changed in {}, which met by their axes.": totals["edited"],
        "B is unverified in {}: it may be wrong.": "B" not in comparison.predicted and totals["unverified"],
    }
    lines += comparison.shifts
    lines += [note.format(counted(count, "pair")) for note, count in notes.items() if count]
    if totals["lost_proof"]:
        lines.append(f"A verified {totals['lost_proof']:,} of them, so those fail.")
    if comparison.pending:
        lines.append(f"B is unfinished: it lacks {counted(comparison.pending, 'row')}; see `tcsweep resume`.")
    if comparison.unconfirmed:
        problems = counted(comparison.unconfirmed, "problem")
        lines.append(f"A search has no winner yet in {problems}; see `tcsweep resume`.")
    if comparison.missing_cards:
        lines.append(f"B lacks {counted(comparison.missing_cards, 'GPU')} that A has; see `tcsweep fleet`.")
    if comparison.runs_a == comparison.runs_b:
        lines.append("A and B are the same run.")
    if not totals["measured"]:
        lines.append("No point was measured in both runs, so nothing was compared.")
    for name, sides in comparison.environment.items():
        before, after = (
            f"{len(values)} values" if len(values) > 4 else ", ".join(map(str, values)) or "none"
            for values in sides
        )
        lines.append(f"Changed {name}: {before} -> {after}")
    if not comparison.environment:
        lines.append("The environment did not change.")
    changed = totals["sass_changed"]
    if changed:
        lines.append(f"The SASS changed in {changed:,} of {counted(totals['with_sass'], 'pair')}.")
    else:
        lines.append("The SASS did not change." if totals["with_sass"] else "No pair has SASS to compare.")
    return lines
