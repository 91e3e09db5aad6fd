"""Commands that need neither Ray nor a store: `plan`, `schema` and `list`."""

import json
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from .options import Format, FormatOption, SetOption, SpecArgument
from .output import plain_warnings, print_summary, print_table

if TYPE_CHECKING:
    from ...sweeps import Sweep
    from ...sweeps.preview import Preview


REASONS_SHOWN = 5


class Subject(StrEnum):
    instructions = "instructions"
    gpus = "gpus"
    sweeps = "sweeps"


@plain_warnings()
def plan(spec: SpecArgument, overrides: SetOption = None, format: FormatOption = Format.table) -> None:
    """Check a spec, count its points and estimate how long it runs."""
    from ...sweeps import Sweep
    from ...sweeps.preview import preview

    sweep = Sweep.load(spec, overrides or ())
    counts = preview(sweep)
    row = {
        "name": sweep.name,
        "workload": sweep.workload,
        "points": counts.points,
        "repeats": sweep.repeats,
        "placement": sweep.placement,
        "rows_per_gpu": counts.rows_per_gpu,
        "kernels": counts.kernels,
        "excluded": counts.excluded,
        "left_out": sum(counts.left_out.values()),
        "estimated_warm_s": round(counts.estimate.warm_s, 1),
        "estimated_cold_s": round(counts.estimate.cold_s, 1),
        "removed_by_where": counts.removed_by_where,
    }
    if sweep.search:
        row |= {"problems": counts.problems, "space": counts.space, "budget": sweep.search.budget}
    if format == Format.json:
        row |= {"left_out_reasons": counts.left_out, "stored_files": sweep.stored_files()}
        print(json.dumps(row, indent=2))
    elif format == Format.csv:
        print_table([row], format)
    else:
        print_summary("\n".join(_in_words(sweep, counts)))


def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    from ...sweeps.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2))


def list_(
    subject: Annotated[Subject, typer.Argument(help="What to list.")], format: FormatOption = Format.table
) -> None:
    """List the instructions, the GPU models or the bundled sweeps."""
    from ...sweeps import listings

    folded = {"fold": format == Format.table} if subject == Subject.instructions else {}
    print_table(getattr(listings, subject)(**folded), format)


def _in_words(sweep: "Sweep", counts: "Preview") -> list[str]:
    each = "GPU model" if sweep.placement == "per_model" else "card"
    more = ", and more where the planner picks the tile" if sweep.expansion.workload.plans_own_tiles else ""
    lines = [
        f"{sweep.name} ({sweep.workload})" + (f": {sweep.description}" if sweep.description else ""),
        f"  points     {counts.points:,}",
        f"  rows       {counts.rows_per_gpu:,} on each {each}",
        f"  kernels    {counts.kernels:,} for each architecture{more}",
    ]
    search = sweep.search
    if search:
        lines[1:3] = [
            f"  problems   {counts.problems:,}, each searched over {', '.join(search.over)}",
            f"  space      about {counts.space:,} points for a problem, with a budget of {search.budget:,}",
            f"  points     at most {counts.points:,}",
            f"  rows       about {counts.rows_per_gpu:,} on each {each}, with the re-measurements",
        ]
    if counts.excluded:
        lines.append(f"  excluded   {counts.excluded:,}")
    if sweep.where and not search:
        lines.append(f"  where      removes {counts.removed_by_where:,}")
    if counts.left_out:
        lines.append(f"  left out   {sum(counts.left_out.values()):,}, which no GPU has")
        shown = islice(counts.left_out.items(), REASONS_SHOWN)
        lines += [f"             {count:,}: {reason}" for reason, count in shown]
        others = len(counts.left_out) - REASONS_SHOWN
        if others > 0:
            lines.append(f"             and {others:,} more, which --format json lists")
    if files := sweep.stored_files():
        lines.append(f"  stores     {', '.join(files)}")
    estimate = counts.estimate
    return [
        *lines,
        f"  estimate   about {_duration(estimate.cold_s)} on one GPU, "
        f"or {_duration(estimate.warm_s)} once its kernels are cached",
        f"             start-up {_duration(estimate.start_up_s)}, "
        f"compiling {_duration(estimate.compiling_s)} on {estimate.cores} cores, "
        f"measuring {_duration(estimate.measuring_s)}",
    ]


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.1g} s"
