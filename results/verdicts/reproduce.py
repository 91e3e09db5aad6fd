"""Whether stored rows reproduce the published figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

from ...kernels.errors import Exit
from ..lazy import pd
from ..published.figures import Figure, load_figures
from ..store import Store, StoredRun, newest, noting_damage, read_table
from ..store.schema import Record
from . import Verdict, no_measurements, note_lost_manifests

VERDICTS = ("reproduced", "differs", "not_comparable")
NOT_MEASURED = "the run did not measure its point"
SWEEP_PREFIX = "reproduce-"  # of the runs that one measuring of the figures makes, which share a tag

Model = tuple[str, str | None]  # a card's `gpu_name` and `gpu_model`


@dataclass(frozen=True)
class Reproduction(Verdict):
    runs: list[str]
    lines: list[Record]  # one for each figure and GPU model
    unjudged: int  # figures that were asked for, hold for these GPUs, and are not comparable

    @cached_property
    def figures(self) -> "pd.DataFrame":
        return pd.DataFrame(self.lines)


def judge_run(
    run: str, store: Store = "runs", *, figures: str | Path | None = None, sources: Sequence[str] = ()
) -> Reproduction:
    """Judges a stored run, without a GPU. One run of a `reproduce` brings the others of its tag."""
    chosen = load_figures(figures, sources)
    runs = newest(store, run)
    last = runs[-1]
    if last.tag and last.tag != run and last.sweep.startswith(SWEEP_PREFIX):
        runs = list({other.sweep: other for other in [*newest(store, last.tag), last]}.values())
    return judge(chosen, runs, needs_all=figures is not None)


def judge(
    figures: Sequence[Figure], runs: Sequence[StoredRun], models: Sequence[Model] = (), needs_all: bool = True
) -> Reproduction:
    """Each figure on each GPU model of the runs, and on `models`, which may have no rows.

    Unless it `needs_all`, a figure whose point a finished run left out was not asked for.
    """
    columns = ["point_id", "gpu_name", "gpu_model", "gpu_uuid", "status", "reason", "tflops"]
    with noting_damage() as damaged:
        note_lost_manifests(runs)
        stored = read_table(runs, [*columns, *(figure.metric.column for figure in figures)]).to_pylist()
    rows = [row for row in stored if row["gpu_uuid"]]
    if runs and not (rows or damaged):
        raise no_measurements(runs, bool(stored))
    points = defaultdict(list)
    for row in rows:
        points[row["gpu_name"], row["point_id"]].append(row)
    cards = [card for run in runs for card in run.cards]
    lines = [
        _line(figure, model, points[model[0], figure.point.id])
        for model in dict.fromkeys([*models, *((one["gpu_name"], one["gpu_model"]) for one in rows or cards)])
        for figure in figures
    ]
    needs_all |= len(stored) < sum(run.expected_rows for run in runs)
    asked = [line for line in lines if line["applies"] and (needs_all or line["reason"] != NOT_MEASURED)]
    unjudged = sum(line["verdict"] == "not_comparable" for line in asked)
    counts = {verdict: sum(line["verdict"] == verdict for line in lines) for verdict in VERDICTS}
    exit_code = Exit.of(failed=counts["differs"] or damaged, unjudged=unjudged or not counts["reproduced"])
    return Reproduction(counts, exit_code, [run.id for run in runs], lines, unjudged)


def _line(figure: Figure, model: Model, rows: Sequence[Record]) -> Record:
    verdict, reason, value = _verdict(figure, model, rows)
    is_scaled = value is not None and figure.scale != 1
    return {
        "id": figure.id,
        "source": figure.source,
        "gpu_name": model[0],
        "metric": figure.metric.name,
        "unit": figure.metric.unit,
        "published": figure.value,
        "measured": _median(rows, "tflops") if is_scaled else value,
        "at_datasheet_clock": value if is_scaled else None,
        "ratio": value and value / figure.value,
        "tolerance": figure.tolerance,
        "verdict": verdict,
        "reason": reason,
        "applies": not figure.why_not(*model),
        "point_id": figure.point.id,
        "conditions": figure.conditions,
        "citation": figure.citation,
    }


def _verdict(figure: Figure, model: Model, rows: Sequence[Record]) -> tuple[str, str | None, float | None]:
    if (reason := figure.why_not(*model)) or not rows:
        return "not_comparable", reason or NOT_MEASURED, None
    if bad := [row for row in rows if row["status"] != "ok"]:
        # A figure whose point breaks is a miss. Only a toolchain without the instruction excuses it.
        verdict = "not_comparable" if all(row["status"] == "unsupported" for row in bad) else "differs"
        reason = (bad[0]["reason"] or "").partition("\n")[0]
        return verdict, f"its point is {bad[0]['status']}: {reason}", None
    value = _median(rows, figure.metric.column)
    if value is None:
        return "not_comparable", f"its rows have no {figure.metric.column}", None
    measured = value * figure.scale
    within = round(abs(measured / figure.value - 1) - figure.tolerance, 12) <= 0
    return "reproduced" if within else "differs", None, measured


def _median(rows: Sequence[Record], column: str) -> float | None:
    known = [row[column] for row in rows if row[column] is not None]
    return median(known) if known else None
