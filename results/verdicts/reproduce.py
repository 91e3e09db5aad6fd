"""Holding stored rows against published figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..published.figures import Figure, load_figures
from ..store import Store, StoredRun, newest
from ..store.schema import Record
from .readings import middle, read_rows, records

if TYPE_CHECKING:
    import pandas as pd

VERDICTS = ("reproduced", "differs", "not_comparable")
NOT_MEASURED = "the run did not measure its point"
SWEEP_PREFIX = "reproduce-"  # of the runs that one measuring of the figures makes, which share a tag

Model = tuple[str, str | None]  # a card's `gpu_name` and `gpu_model`


@dataclass(frozen=True)
class Reproduction:
    runs: list[str]
    figures: "pd.DataFrame"  # one line for each figure and GPU model

    @property
    def counts(self) -> dict[str, int]:
        return {verdict: self.figures["verdict"].tolist().count(verdict) for verdict in VERDICTS}

    @property
    def passed(self) -> bool:
        return not self.counts["differs"]


def judge_run(
    run: str, store: Store = "runs", *, figures: str | Path | None = None, sources: Sequence[str] = ()
) -> Reproduction:
    """Judges a stored run, without a GPU. One run of a `reproduce` brings the others of its tag."""
    chosen = load_figures(figures, sources)
    runs = newest(store, run)
    last = runs[-1]
    if last.tag and last.tag != run and (last.sweep or "").startswith(SWEEP_PREFIX):
        runs = list({other.sweep: other for other in [*newest(store, last.tag), last]}.values())
    return judge(chosen, runs)


def judge(figures: Sequence[Figure], runs: Sequence[StoredRun], models: Sequence[Model] = ()) -> Reproduction:
    """Each figure on each GPU model of the runs, and on `models`, which may have no rows."""
    import pandas as pd

    rows = records(read_rows(runs, ["gpu_model", "cycles_per_instruction"])) if runs else []
    points = defaultdict(list)
    for row in rows:
        points[row["gpu_name"], row["point_id"]].append(row)
    lines = [
        _line(figure, model, points[model[0], figure.point.id])
        for model in dict.fromkeys([*models, *((row["gpu_name"], row["gpu_model"]) for row in rows)])
        for figure in figures
    ]
    return Reproduction([run.id for run in runs], pd.DataFrame(lines))


def _line(figure: Figure, model: Model, rows: Sequence[Record]) -> dict[str, Any]:
    verdict, reason, measured = _verdict(figure, model, rows)
    return {
        "id": figure.id,
        "source": figure.source,
        "gpu_name": model[0],
        "metric": figure.metric.name,
        "unit": figure.metric.unit,
        "published": figure.value,
        "measured": measured,
        "ratio": measured and measured / figure.value,
        "tolerance": figure.tolerance,
        "verdict": verdict,
        "reason": reason,
        "applies": not figure.why_not(*model),
        "point_id": figure.point.id,
        "conditions": figure.conditions,
        "citation": figure.citation,
    }


def _verdict(figure: Figure, model: Model, rows: Sequence[Record]) -> tuple[str, str | None, float | None]:
    if reason := figure.why_not(*model):
        return "not_comparable", reason, None
    if not rows:
        return "not_comparable", NOT_MEASURED, None
    if bad := [row for row in rows if row["status"] != "ok"]:
        # A figure whose point breaks is a miss. Only a toolchain without the instruction excuses it.
        verdict = "not_comparable" if all(row["status"] == "unsupported" for row in bad) else "differs"
        reason = (bad[0]["reason"] or "").partition("\n")[0]
        return verdict, f"its point is {bad[0]['status']}: {reason}", None
    value = middle(row[figure.metric.column] for row in rows)
    if value is None:
        return "not_comparable", f"its rows have no {figure.metric.column}", None
    measured = value * figure.scale
    within = round(abs(measured / figure.value - 1) - figure.tolerance, 12) <= 0
    return "reproduced" if within else "differs", None, measured
