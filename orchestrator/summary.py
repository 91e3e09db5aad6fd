"""A finished run in a screenful: the best settings, what gave no number and why, and the time spent."""

import shlex
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute

from ..results.store import read_run
from ..results.wording import POINT_COLUMNS, conditions, counted, describe, subject
from .outcome import Run
from .progress import tally
from .scheduler import describe as describe_card

pc: Any = pyarrow.compute  # its functions are generated on import, so no type checker knows them

MAX_LINES = 20
MAX_REASONS = 5
REASON_CHARS = 240

# Tried in turn until the table is short enough.
_KINDS = (
    ("instruction", "shape", "input_type", "accumulate_type"),
    ("instruction", "input_type", "accumulate_type"),
    ("instruction", "input_type"),
    ("instruction",),
)
_RATES = ("tflops", "fma_per_clk_per_sm", "bytes_per_clk_per_sm", "model_fma_per_clk_per_sm")
_COLUMNS = (
    *POINT_COLUMNS,
    *_RATES,
    *("gpu_name", "status", "reason", "path", "fraction_of_peak", "peak_fma_per_clk_per_sm"),
)
_NOT_COVERED = {
    "sm_100": "On sm_100 the peak needs tcgen05, which is not covered.",
    "sm_120": "On sm_120 the block-scaled forms are not covered.",
}


@dataclass(frozen=True)
class Summary:
    heading: str  # of `best`
    best: list[dict[str, Any]]
    notes: list[str]


def summarise(run: Run) -> Summary:
    rows = read_run(run.path, _COLUMNS)
    predicted = any(card.gpu_uuid is None for card in run.cards)
    winners, kind = _winners(rows, predicted)
    best = [(_predicted if predicted else _measured)(row) for row in winners[:MAX_LINES]]
    filled = [name for name in (best[0] if best else ()) if any(line[name] is not None for line in best)]
    heading = "Predicted by the model, not measured: the best settings" if predicted else "The best settings"
    if kind != _KINDS[0]:
        heading += f" for each {', '.join(kind)}"
    notes = [f"... and {len(winners) - MAX_LINES} more"] * (len(winners) > MAX_LINES)
    notes += [_NOT_COVERED[arch] for arch in sorted({card.arch for card in run.cards} & _NOT_COVERED.keys())]
    notes += ["", f"{counted(sum(run.counts.values()), 'row')}: {tally(run.counts) or 'none'}"]
    notes += _reasons(
        rows, ("rejected", "failed") if best else ("rejected", "failed", "unsupported", "infeasible")
    )
    notes += [f"Retired: {describe_card(card)}" for card in run.retired[:MAX_REASONS]]
    notes += _time_spent(run, predicted)
    report = shlex.join(["tcsweep", "report", run.id, "--store", str(run.path.parent), "-o", "report.html"])
    notes += [f"Rows are in {run.path}", f"Charts: {report}"]
    return Summary(heading, [{name: line[name] for name in filled} for line in best], notes)


def _winners(rows: pa.Table, predicted: bool) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
    """The best row of each kind on each GPU model."""
    if predicted:
        score = rows["model_fma_per_clk_per_sm"]
    else:
        # A loop of one instruction is judged per cycle, as the clock wanders; a whole kernel by its time.
        per_cycle = pc.coalesce(rows["fma_per_clk_per_sm"], rows["bytes_per_clk_per_sm"])
        looped = pc.is_in(rows["workload"], pa.array(["microbench", "ldmatrix"]))
        score = pc.coalesce(pc.if_else(looped, per_cycle, rows["tflops"]), rows["tflops"], per_cycle)
    numbers = pc.subtract(pc.cumulative_sum(pa.repeat(1, len(rows))), 1)
    ranked = rows.select(["gpu_name", *_KINDS[0]]).append_column("score", score).append_column("row", numbers)
    ranked = ranked.filter(
        pc.and_(pc.equal(rows["status"], "predicted" if predicted else "ok"), pc.is_valid(score))
    )
    # Of equal rates, which a model gives often, the first in the sweep has the least ilp and warps.
    ranked = ranked.sort_by([("score", "descending")])

    def best_of(kind: tuple[str, ...]) -> list[int]:
        groups = ranked.group_by(["gpu_name", *kind], use_threads=False)
        return groups.aggregate([("row", "first")])["row_first"].to_pylist()

    kind = next((kind for kind in _KINDS if len(best_of(kind)) <= MAX_LINES), _KINDS[-1])
    winners = [rows.slice(number, 1).to_pylist()[0] for number in best_of(kind)]
    return sorted(winners, key=lambda row: (row["gpu_name"], _order(row))), kind


def _order(row: dict[str, Any]) -> tuple[Any, ...]:
    shape = row["shape"] or ""
    return row["instruction"] or "", len(shape), shape, subject(row)


def _measured(row: dict[str, Any]) -> dict[str, Any]:
    return _settings(row) | {
        "TFLOP/s": _rounded(row["tflops"]),
        "FMA/clk/SM": _rounded(row["fma_per_clk_per_sm"]),
        "bytes/clk/SM": _rounded(row["bytes_per_clk_per_sm"]) if row["tflops"] is None else None,
        "of peak": _percent(row["fraction_of_peak"]),
    }


def _predicted(row: dict[str, Any]) -> dict[str, Any]:
    rate, peak = row["model_fma_per_clk_per_sm"], row["peak_fma_per_clk_per_sm"]
    return _settings(row) | {
        "predicted FMA/clk/SM": _rounded(rate),
        "of peak": _percent(peak and rate / peak),
    }


def _settings(row: dict[str, Any]) -> dict[str, Any]:
    path = f" ({row['path']})" if row["path"] not in (None, "native") else ""
    return {"GPU": row["gpu_name"], "instruction": subject(row) + path, "settings": conditions(row)}


def _rounded(rate: float | None) -> float | None:
    return None if rate is None else round(rate, 1)


def _percent(fraction: float | None) -> str | None:
    return None if fraction is None else f"{fraction:.1%}"


def _reasons(rows: pa.Table, statuses: tuple[str, ...]) -> list[str]:
    bad = rows.filter(pc.is_in(rows["status"], pa.array(statuses)))
    kinds = bad.group_by(["status", "reason"], use_threads=False).aggregate([([], "count_all")])
    lines = []
    for kind in kinds.sort_by([("count_all", "descending")]).slice(0, MAX_REASONS).to_pylist():
        reason = " ".join((kind["reason"] or "no reason was given").split())
        cut = reason[:REASON_CHARS] + "..." * (len(reason) > REASON_CHARS)
        lines.append(f"  {kind['count_all']:,} {kind['status']}: {cut}")
        if kind["reason"]:
            example = bad.slice(pc.index(bad["reason"], kind["reason"]).as_py(), 1).to_pylist()[0]
            lines.append(f"    {'such as' if kind['count_all'] > 1 else 'at'} {describe(example)}")
    if len(kinds) > MAX_REASONS:
        lines.append(f"  ... and {counted(len(kinds) - MAX_REASONS, 'other reason')}, in the `reason` column")
    return lines


def _time_spent(run: Run, predicted: bool) -> list[str]:
    times = run.times
    if not times.sweep_s:
        return ["Nothing was left to do."]
    shares = (
        f"waiting for compiles {times.compiling_s:.2f} s, "
        f"{'modelling' if predicted else 'measuring'} {times.measuring_s:.2f} s"
        f"{', mean of the GPUs' * (len(run.cards) > 1)}"
    )
    return [
        f"Time: start-up {times.startup_s:.1f} s, first point to last row {times.sweep_s:.2f} s ({shares})"
    ]
