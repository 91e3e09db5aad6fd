"""Commands that need neither Ray nor a store: `plan`, `schema` and `list`."""

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import Format, FormatOption, SetOption, SpecArgument
from .output import print_summary, print_table

if TYPE_CHECKING:
    from ...sweeps import Sweep
    from ...sweeps.preview import Preview

REASONS_SHOWN = 5
Subject = StrEnum("Subject", ["instructions", "gpus", "sweeps"])


def plan(spec: SpecArgument, overrides: SetOption = None, format: FormatOption = Format.table) -> None:
    """Check a spec, count its points and estimate how long it runs."""
    from ...sweeps import Sweep
    from ...sweeps.preview import START_UP_S, preview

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
        "estimated_warm_s": round(START_UP_S + counts.measuring_s, 1),
        "estimated_cold_s": round(START_UP_S + counts.measuring_s + counts.compiling_s, 1),
        "removed_by_where": counts.removed_by_where,
    }
    if sweep.problems:
        sizes = [problem.space.size for problem in sweep.problems.by_id.values()]
        row |= {"problems": len(sizes), "space": max(sizes), "budget": sweep.problems.search.budget}
    if format == Format.json:
        row |= {"left_out_reasons": counts.left_out, "stored_files": sweep.stored_files()}
        print(json.dumps(row, indent=2))
    elif format == Format.csv:
        print_table([row], format)
    else:
        title = f"{sweep.name} ({sweep.workload})" + (f": {sweep.description}" if sweep.description else "")
        lines = [f"  {heading:11}{text}" for heading, text in _in_words(sweep, row, counts)]
        print_summary("\n".join([title, *lines]))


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


def _in_words(sweep: "Sweep", row: dict[str, Any], counts: "Preview") -> Iterator[tuple[str, str]]:
    """The plan's lines, each with its heading."""
    rows = f"{counts.rows_per_gpu:,} on each {'GPU model' if sweep.placement == 'per_model' else 'GPU'}"
    if sweep.search:
        yield "problems", f"{row['problems']:,}, each searched over {', '.join(sweep.search.over)}"
        yield "space", f"about {row['space']:,} points for a problem, with a budget of {row['budget']:,}"
    yield "points", f"at most {counts.points:,}" if sweep.search else f"{counts.points:,}"
    yield "rows", f"about {rows}, with the re-measurements" if sweep.search else rows
    more = ", and more where the planner picks the tile" if sweep.expansion.workload.plans_own_tiles else ""
    yield "kernels", f"{counts.kernels:,} for each architecture{more}"
    if sweep.where and not sweep.search:
        yield "where", f"removes {counts.removed_by_where:,}"
    if not sweep.expansion.implied:  # or these would count values that the user never wrote
        if counts.excluded:
            yield "excluded", f"{counts.excluded:,}"
        if counts.left_out:
            yield "left out", f"{row['left_out']:,}, which no GPU has"
        for reason, count in list(counts.left_out.items())[:REASONS_SHOWN]:
            yield "", f"{count:,}: {reason}"
        if len(counts.left_out) > REASONS_SHOWN:
            yield "", f"and {len(counts.left_out) - REASONS_SHOWN:,} more, which --format json lists"
    if files := sweep.stored_files():
        yield "stores", ", ".join(files)
    cold, warm = _duration(row["estimated_cold_s"]), _duration(row["estimated_warm_s"])
    yield "estimate", f"about {cold} on one GPU, or {warm} once its kernels are cached"
    yield "", f"of which compiling {_duration(counts.compiling_s)}, measuring {_duration(counts.measuring_s)}"


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.1g} s"
