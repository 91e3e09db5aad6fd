"""Corrects predicted cuBLAS rows by those that the store has measured on the same GPU model.

The driver does this, since a node that predicts may not see the store.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ..kernels.axes import Settings
from ..kernels.row import Row
from ..kernels.workloads import WORKLOADS
from ..kernels.workloads.gemm.time_model import model_of
from ..results.db import fetch
from ..results.queries import ask
from ..results.sql import literal
from ..results.store import Store, stored_runs
from ..results.store.schema import SCHEMA_VERSION
from ..results.words import counted

MAX_POINTS = 2_000  # the newest
_GEMM = WORKLOADS["gemm"]
_POINTS = """
SELECT unnest(arg_max(one, started_at)), median(time_us) AS median_us FROM results one
WHERE status = 'ok' AND workload = 'gemm' AND instruction = 'cublas' AND gpu_model = {}
    AND NOT list_has_any(coalesce(flags, []), ['other_process', 'low_clock'])
GROUP BY point_id ORDER BY max(started_at) DESC, point_id LIMIT {}"""


class Calibration:
    def __init__(self, store: Store, models: Iterable[str]) -> None:
        self._measured = {key: found for key in models if (found := measured_times(store, key))}
        self._learnt = {key: model_of(key).learn(found) for key, found in self._measured.items()}

    def correct(self, rows: Sequence[Row]) -> None:
        for row in rows:
            key = row.get("gpu_model") or ""
            if key in self._learnt and row.get("instruction") == "cublas" and row.get("model_time_us"):
                row |= model_of(key).columns(_settings(row), self._learnt[key])
                points = counted(len(self._measured[key]), "point")
                basis = f"corrected by {points} measured on the {row['gpu_name']}"
                row["reason"] = "; ".join(filter(None, [row.get("reason"), basis]))


def measured_times(store: Store, model: str) -> list[tuple[Settings, float]]:
    """Each cuBLAS point that was measured on a GPU model, with its median time in µs."""
    runs = [
        run
        for run in stored_runs(store)
        if run.spec.get("workload") == _GEMM.name and run.schema_version <= SCHEMA_VERSION
        if any(card["gpu_uuid"] and card["gpu_model"] == model for card in run.cards)
    ]
    question = partial(fetch, sql=_POINTS.format(literal(model), MAX_POINTS))
    return [(_settings(row), row["median_us"]) for row in ask(runs, question, ranks=False)] if runs else []


def _settings(row: Mapping[str, Any]) -> Settings:
    stated = {axis.name: row[axis.name] for axis in _GEMM.axes if row.get(axis.name) is not None}
    return _GEMM.settings(stated | json.loads(row.get("params") or "{}"))
