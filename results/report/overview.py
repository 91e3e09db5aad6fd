"""What the page lists besides findings and charts: the GPUs, the runs, and the points that went wrong."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from ..db import fetch, records
from ..descriptions import by_status, counted, describe
from ..store.schema import STATUSES, Record
from .filters import FACETS, Facets, facets
from .rows import GPU, type_order

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

MAX_PROBLEMS = 500
MAX_REASON = 2000  # characters; a compiler's log can be far longer

_SOFTWARE = ("driver_version", "nvrtc_version")
_GROUP = ("run_id", "sweep", "tag", *GPU, "arch", "sm_count", "gpu_uuid", *_SOFTWARE, "status")


@dataclass(frozen=True)
class Overview:
    sweeps: list[str]
    counts: dict[str, int]  # by status
    gpus: list[Record]
    runs: list[Record]
    problems: list[Record]  # the first of them
    problem_count: int
    kinds: list[Facets] = field(default_factory=list)  # of the rows, each once

    @property
    def choices(self) -> dict[str, list[str]]:
        """Each filter's values."""
        values = [sorted({one for kind in self.kinds for one in kind[at]}) for at in range(len(FACETS))]
        return {
            title: sorted(own, key=type_order) for title, own in zip(FACETS.values(), values, strict=True)
        }

    @classmethod
    def of(cls, connection: "Connection") -> "Overview":
        """Of the view `rows`."""
        columns = ", ".join(dict.fromkeys([*_GROUP, *FACETS]))
        grouped = f"SELECT {columns}, count(*) AS size FROM rows GROUP BY ALL ORDER BY ALL"
        groups = connection.sql(grouped).to_arrow_table().to_pandas()
        counts = _counts(groups)
        wrong = counts.get("rejected", 0) + counts.get("failed", 0)
        listed = "FROM rows WHERE status IN ('rejected', 'failed') "
        listed += f"ORDER BY run_id, point_id LIMIT {MAX_PROBLEMS}"
        return cls(
            groups["sweep"].dropna().unique().tolist(),
            counts,
            [_gpu(group) for _, group in groups.groupby(GPU)],
            [_run(group) for _, group in groups.groupby("run_id")],
            [_problem(row) for row in fetch(connection, listed)] if wrong else [],
            wrong,
            [facets([row]) for row in records(groups.drop_duplicates(list(FACETS)))],
        )


def _counts(groups: pd.DataFrame) -> dict[str, int]:
    return by_status({one: sum(groups.loc[groups["status"] == one, "size"].tolist()) for one in STATUSES})


def _gpu(groups: pd.DataFrame) -> Record:
    row = records(groups.head(1))[0]
    cards = len(groups["gpu_uuid"].dropna().unique())
    facts = row["arch"], row["sm_count"] and f"{row['sm_count']:.0f} SMs", cards and counted(cards, "card")
    return {**row, "facts": " · ".join(fact for fact in facts if fact)}


def _run(groups: pd.DataFrame) -> Record:
    names = {name: ", ".join(groups[name].dropna().unique()) for name in ("gpu_name", *_SOFTWARE)}
    shown = facets(records(groups.drop_duplicates(list(FACETS))))
    return {**records(groups.head(1))[0], **names, "counts": _counts(groups), "facets": shown}


def _problem(row: Record) -> Record:
    reason = row["reason"] or ""
    reason = reason[:MAX_REASON] + "…" * (len(reason) > MAX_REASON)
    return {**row, "point": describe(row), "reason": reason, "facets": facets([row])}
