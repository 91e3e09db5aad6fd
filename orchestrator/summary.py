"""A finished run in a screenful: the best settings, what gave no number and why, and the time spent."""

import shlex
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from ..kernels.workloads import DEFAULT, WORKLOADS
from ..results import best as ranking
from ..results.db import fetch
from ..results.descriptions import (
    POINT_COLUMNS,
    by_status,
    conditions,
    counted,
    describe,
    share_words,
    subject,
    tally,
)
from ..results.model_time import totals
from ..results.queries import ask
from ..results.sql import literal
from ..results.store import StoredRun
from ..results.store.schema import Record
from ..sweeps import Sweep
from ..sweeps.search import Problems
from ..workers.device import TRIED_ARCHITECTURES
from .errors import describe_card
from .model_table import model_table
from .result import Run
from .search import winner_summary
from .suggestions import proposals, way_to_peak

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

MAX_LINES = 20
MAX_REASONS = 5
REASON_CHARS = 240
# A line for each problem, or else for each of the first of these that makes the table short enough.
_KINDS = (
    ("instruction", "shape", "input_type", "accumulate_type"),
    ("instruction", "input_type", "accumulate_type"),
    ("instruction", "input_type"),
    ("instruction",),
)
_COLUMNS = (
    *POINT_COLUMNS,
    *("tflops", "fma_per_clk_per_sm", "bytes_per_clk_per_sm", "model_fma_per_clk_per_sm", "time_us"),
    *("gpu_name", "path", "fraction_of_peak", "peak_fma_per_clk_per_sm", "by_time", "unverified"),
    *("fraction_of_roof", "bound"),
)


@dataclass(frozen=True)
class Summary:
    heading: str  # of `best`
    best: list[dict[str, Any]]
    notes: list[str]
    models: list[dict[str, Any]] = field(default_factory=list)  # their time in GEMMs


def summarise(run: Run) -> Summary:
    """Sums a run up. DuckDB reduces the rows, so that a long run needs little memory."""
    predicted = any(card.gpu_uuid is None for card in run.cards)
    explained = ["rejected", "failed"]
    if not (run.counts.get("ok") or run.counts.get("predicted")):
        explained += ["unsupported", "infeasible"]
    explained = [status for status in explained if run.counts.get(status)]
    stored = StoredRun.read(run.path)
    problems = Sweep.from_data(stored.spec).problems if "search" in stored.spec else None
    table = partial(_search_winners, problems) if problems else _winners
    (winners, kind, left_out), reasons, (models, about_models), unmodelled = ask(
        [stored],
        lambda connection: (
            table(connection),
            _reason_lines(connection, explained) if explained else [],
            model_table(totals(connection, stored.spec)),
            _unmodelled(connection) if predicted else [],
        ),
    )

    best = [(_predicted if predicted else _measured)(row) for row in winners]
    all_unverified = bool(winners) and all(row["unverified"] for row in winners)
    for line, row in zip(best, winners, strict=True):
        line |= row.get("last_words", {})
        line["proof"] = "unverified" if row["unverified"] and not all_unverified else None
    filled = [name for name in (best[0] if best else ()) if any(line[name] is not None for line in best)]
    heading = "Predicted by the model, not measured: the best settings" if predicted else "The best settings"
    if problems:
        heading += " that the search found"
    if kind:
        heading += f" for each {', '.join(kind)}"
    if all_unverified:
        heading += " (all unverified: no answer was checked)"
    report = shlex.join(["tcsweep", "report", run.id, "--store", str(run.path.parent), "-o", "report.html"])
    archs = {card.arch for card in run.cards}.difference(TRIED_ARCHITECTURES)
    notes = [*about_models, *left_out, *unmodelled, *way_to_peak(run.cards, winners)]
    if archs:
        untried = " or ".join(sorted(archs, key=lambda arch: (len(arch), arch)))
        notes.append(f"tcsweep has never been run on {untried}, so those rows have the flag `untried`.")
    notes += [
        "",
        f"{counted(sum(run.counts.values()), 'row')}: {tally(by_status(run.counts)) or 'none'}",
        *reasons,
        *_nothing_measured(run, predicted),
        *(f"Retired: {describe_card(card)}" for card in run.retired),
        *([] if run.was_followed else [_time_spent(run, predicted)]),
        f"Rows are in {run.path}",
        f"Charts: {report}",
    ]
    return Summary(heading, [{name: line[name] for name in filled} for line in best], notes, models)


def _nothing_measured(run: Run, predicted: bool) -> list[str]:
    """Advice for a run whose every point the cards lack, or cannot hold."""
    statuses = {status for status, count in run.counts.items() if count}
    if run.pending or not statuses or statuses - {"unsupported", "infeasible"}:
        return []
    workload = StoredRun.read(run.path).spec.get("workload")
    verb = "predicted" if predicted else "measured"
    return [f"Nothing was {verb}: no point of this sweep can run here.", *proposals(run.cards, workload)]


def _unmodelled(connection: "Connection") -> list[str]:
    """Notes on the predictions that have no rate, and so no line in the table."""
    unrated = "FROM results WHERE status = 'predicted' AND model_fma_per_clk_per_sm IS NULL"
    loops = f"{unrated} AND workload = {literal(DEFAULT.name)}"
    found = connection.sql(f"SELECT gpu_name, count(*) {loops} GROUP BY ALL ORDER BY ALL").fetchall()
    where = ", ".join(f"{counted(rows, 'row')} of the {name}" for name, rows in found)
    cause = "emulated, or with constants that are not known"
    notes = [f"The model has no rate for {where}: {cause}."] if found else []
    kinds = connection.sql(f"SELECT DISTINCT workload, kernel_hash IS NOT NULL {unrated} ORDER BY 2 DESC")
    for name, has_kernel in kinds.fetchall():
        if name in WORKLOADS and WORKLOADS[name].rate == "tflops":
            notes.append(WORKLOADS[name].unpredicted(has_kernel))
    return notes


def _winners(connection: "Connection") -> tuple[list[Record], tuple[str, ...], list[str]]:
    """The table's rows, the kind that each stands for if not for one problem, and notes of what is left."""
    columns = ", ".join(dict.fromkeys([*_COLUMNS, "problem"]))
    connection.execute(f"CREATE TABLE winners AS SELECT {columns}, {ranking.PLACE} AS place FROM _winners")
    kind, lines = (), "FROM winners"
    [(count,)] = connection.sql(f"SELECT count(*) {lines}").fetchall()
    for coarser in _KINDS:
        if count > MAX_LINES:
            kind, keys = coarser, ", ".join(["gpu_name", "by_time", *coarser])
            lines = f"FROM (SELECT unnest(arg_min(one, place)) FROM winners one GROUP BY {keys})"
            [(count,)] = connection.sql(f"SELECT count(*) {lines}").fetchall()
    order = "gpu_name, instruction, len(shape), shape, input_type, accumulate_type, by_time, problem"
    shown = fetch(connection, f"SELECT {', '.join(_COLUMNS)} {lines} ORDER BY {order} LIMIT {MAX_LINES}")
    notes = [f"... and {count - MAX_LINES} more"] if count > MAX_LINES else []
    return shown, kind, notes


def _search_winners(
    problems: Problems, connection: "Connection"
) -> tuple[list[Record], tuple[str, ...], list[str]]:
    rows, notes = winner_summary.winners(connection, problems)
    return rows, (), notes


def _measured(row: dict[str, Any]) -> dict[str, Any]:
    return _settings(row) | {
        "µs": _rounded(row["time_us"]) if row["by_time"] else None,
        "TFLOP/s": _rounded(row["tflops"]),
        "FMA/clk/SM": _rounded(row["fma_per_clk_per_sm"]),
        "bytes/clk/SM": _rounded(row["bytes_per_clk_per_sm"]) if row["tflops"] is None else None,
        "of peak": _percent(row["fraction_of_peak"]),
        "of roof": _percent(row.get("fraction_of_roof")),
        "bound": row.get("bound") if row.get("fraction_of_roof") else None,
    }


def _predicted(row: dict[str, Any]) -> dict[str, Any]:
    rate, peak = row["model_fma_per_clk_per_sm"], row["peak_fma_per_clk_per_sm"]
    return _settings(row) | {
        "predicted FMA/clk/SM": _rounded(rate),
        "of peak": _percent(peak and rate / peak),
    }


def _settings(row: dict[str, Any]) -> dict[str, Any]:
    if "words" in row:
        return row["words"]
    path = f" ({row['path']})" if row["path"] not in (None, "native") else ""
    words = {"label": row["label"], "instruction": subject(row) + path, "settings": conditions(row)}
    return {"GPU": row["gpu_name"], **words}


def _rounded(rate: float | None) -> float | None:
    return None if rate is None else round(rate, 1)


def _percent(fraction: float | None) -> str | None:
    return None if fraction is None else share_words(fraction)


def _reason_lines(connection: "Connection", statuses: list[str]) -> list[str]:
    reasons = fetch(
        connection,
        f"""
        SELECT status, reason, count(*) AS rows, count(*) OVER () AS reasons,
               arg_min(struct_pack({", ".join(POINT_COLUMNS)}), point_id) AS example
        FROM results WHERE status IN ({", ".join(map(literal, statuses))})
        GROUP BY status, reason ORDER BY rows DESC, status, reason LIMIT {MAX_REASONS}""",
    )
    lines = []
    for reason in reasons:
        text = " ".join((reason["reason"] or "no reason was given").partition("\nTraceback")[0].split())
        text = f"{text[:REASON_CHARS]}..." if len(text) > REASON_CHARS else text
        lines.append(f"  {reason['rows']:,} {reason['status']}: {text}")
        lines.append(f"    {'such as' if reason['rows'] > 1 else 'at'} {describe(reason['example'])}")
    others = reasons[0]["reasons"] - len(reasons) if reasons else 0
    if others:
        lines.append(f"  ... and {counted(others, 'other reason')}, in the `reason` column")
    return lines


def _time_spent(run: Run, predicted: bool) -> str:
    times = run.times
    if not times.sweep_s:
        return "Nothing was left to do."
    shares = (
        f"waiting for compiles {times.compiling_s:.2f} s, "
        f"{'modelling' if predicted else 'measuring'} {times.measuring_s:.2f} s"
        f"{', mean of the GPUs' if len(run.cards) > 1 else ''}"
    )
    return f"Time: start-up {times.startup_s:.1f} s, first point to last row {times.sweep_s:.2f} s ({shares})"
