"""A finished run in a screenful: the best settings, what gave no number and why, and the time spent."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ..results.store import parts, read_part
from ..results.wording import POINT_COLUMNS, by_status, conditions, counted, describe, subject, tally
from .outcome import Run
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


@dataclass
class _Reason:
    example: dict[str, Any]  # its first row
    count: int = 0


def summarise(run: Run) -> Summary:
    """Reads a part at a time and keeps only its best rows, so that a long run needs little memory."""
    predicted = any(card.gpu_uuid is None for card in run.cards)
    explained = ["rejected", "failed"]
    if not (run.counts.get("ok") or run.counts.get("predicted")):
        explained += ["unsupported", "infeasible"]
    contenders = []
    reasons: dict[tuple[str, str | None], _Reason] = {}
    for path in parts(run.path):
        if rows := read_part(path, _COLUMNS):
            contenders.append(_best(rows, _KINDS[0]))
            _count_reasons(rows.filter(pc.is_in(rows["status"], pa.array(explained))), reasons)
    winners, kind = _winners(contenders)

    best = [(_predicted if predicted else _measured)(row) for row in winners[:MAX_LINES]]
    filled = [name for name in (best[0] if best else ()) if any(line[name] is not None for line in best)]
    heading = "Predicted by the model, not measured: the best settings" if predicted else "The best settings"
    if kind != _KINDS[0]:
        heading += f" for each {', '.join(kind)}"
    report = shlex.join(["tcsweep", "report", run.id, "--store", str(run.path.parent), "-o", "report.html"])
    notes = [
        *[f"... and {len(winners) - MAX_LINES} more"] * (len(winners) > MAX_LINES),
        *(note for arch, note in _NOT_COVERED.items() if any(card.arch == arch for card in run.cards)),
        "",
        f"{counted(sum(run.counts.values()), 'row')}: {tally(by_status(run.counts)) or 'none'}",
        *_reason_lines(list(reasons.values())),
        *(f"Retired: {describe_card(card)}" for card in run.retired),
        _time_spent(run, predicted),
        f"Rows are in {run.path}",
        f"Charts: {report}",
    ]
    return Summary(heading, [{name: line[name] for name in filled} for line in best], notes)


def _firsts(rows: pa.Table, keys: Sequence[str]) -> pa.Table:
    """For each distinct key, the number of its first row (`row_first`) and its count (`row_count`)."""
    numbered = rows.select(keys).append_column("row", pa.array(np.arange(len(rows))))
    return numbered.group_by(keys, use_threads=False).aggregate([("row", "first"), ("row", "count")])


def _best(rows: pa.Table, kind: Sequence[str]) -> pa.Table:
    """The best row of each kind on each GPU model. Of equals, the first: it has the least ilp and warps."""
    # A loop of one instruction is judged per cycle, as the clock wanders; a whole kernel by its time.
    per_cycle = pc.coalesce(rows["fma_per_clk_per_sm"], rows["bytes_per_clk_per_sm"])
    looped = pc.is_in(rows["workload"], pa.array(["microbench", "ldmatrix"]))
    measured = pc.coalesce(pc.if_else(looped, per_cycle, rows["tflops"]), rows["tflops"], per_cycle)
    score = pc.case_when(
        pc.make_struct(pc.equal(rows["status"], "ok"), pc.equal(rows["status"], "predicted")),
        measured,
        rows["model_fma_per_clk_per_sm"],
    )
    ranked = rows.append_column("score", score).filter(pc.is_valid(score)).sort_by([("score", "descending")])
    return ranked.take(_firsts(ranked, ["gpu_name", *kind])["row_first"]).drop_columns("score")


def _winners(contenders: list[pa.Table]) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
    if not contenders:
        return [], _KINDS[0]
    rows = pa.concat_tables(contenders)
    kind = next((kind for kind in _KINDS if len(_best(rows, kind)) <= MAX_LINES), _KINDS[-1])
    return sorted(_best(rows, kind).to_pylist(), key=_order), kind


def _order(row: dict[str, Any]) -> tuple[Any, ...]:
    shape = row["shape"] or ""
    return row["gpu_name"], row["instruction"] or "", len(shape), shape, subject(row)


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


def _count_reasons(rows: pa.Table, reasons: dict[tuple[str, str | None], _Reason]) -> None:
    firsts = _firsts(rows, ["status", "reason"])
    examples = rows.take(firsts["row_first"]).to_pylist()
    for row, count in zip(examples, firsts["row_count"].to_pylist(), strict=True):
        reasons.setdefault((row["status"], row["reason"]), _Reason(row)).count += count


def _reason_lines(reasons: list[_Reason]) -> list[str]:
    lines = []
    for reason in sorted(reasons, key=lambda reason: -reason.count)[:MAX_REASONS]:
        text = " ".join((reason.example["reason"] or "no reason was given").split())
        text = text[:REASON_CHARS] + "..." * (len(text) > REASON_CHARS)
        lines.append(f"  {reason.count:,} {reason.example['status']}: {text}")
        lines.append(f"    {'such as' if reason.count > 1 else 'at'} {describe(reason.example)}")
    if len(reasons) > MAX_REASONS:
        lines.append(
            f"  ... and {counted(len(reasons) - MAX_REASONS, 'other reason')}, in the `reason` column"
        )
    return lines


def _time_spent(run: Run, predicted: bool) -> str:
    times = run.times
    if not times.sweep_s:
        return "Nothing was left to do."
    shares = (
        f"waiting for compiles {times.compiling_s:.2f} s, "
        f"{'modelling' if predicted else 'measuring'} {times.measuring_s:.2f} s"
        f"{', mean of the GPUs' * (len(run.cards) > 1)}"
    )
    return f"Time: start-up {times.startup_s:.1f} s, first point to last row {times.sweep_s:.2f} s ({shares})"
