"""What the page lists besides findings and charts: the GPUs, the runs, and the points that went wrong."""

from collections import Counter
from typing import Any

from ..db import Connection, fetch
from ..descriptions import by_status, counted, describe
from .marks import FACETS, facets
from .rows import Rows, distinct, groups, type_order

MAX_FAILURES = 500
MAX_REASON = 2000  # characters; a compiler's log can be far longer

_COUNTS = "SELECT * EXCLUDE (gpu_uuid, mode, size), sum(size) AS size FROM counts GROUP BY ALL ORDER BY ALL"
_GPUS = """SELECT predicted, gpu_name, min(arch) AS arch, min(sm_count) AS sms,
    count(DISTINCT gpu_uuid) AS cards FROM counts GROUP BY ALL ORDER BY ALL"""
_FAILURES = "FROM unranked WHERE status IN ('rejected', 'failed') ORDER BY run_id, point_id"


def overview(connection: Connection) -> dict[str, Any]:
    """The values that page.html.j2 names, from the tables of sql/report.sql."""
    sizes, gpus = fetch(connection, _COUNTS), fetch(connection, _GPUS)
    counts = _by_status(sizes)
    failure_count = counts.get("rejected", 0) + counts.get("failed", 0)
    failures = fetch(connection, f"{_FAILURES} LIMIT {MAX_FAILURES}") if failure_count else []
    for gpu in gpus:
        facts = (
            gpu["arch"],
            gpu["sms"] and f"{gpu['sms']} SMs",
            gpu["cards"] and counted(gpu["cards"], "card"),
        )
        gpu["facts"] = " · ".join(filter(None, facts))
    for row in failures:
        reason = row["reason"] or ""
        reason = f"{reason[:MAX_REASON]}…" if len(reason) > MAX_REASON else reason
        row |= {"point": describe(row), "reason": reason, "facets": facets([row])}
    runs = []
    for run in groups(sizes, "run_id"):
        names = {
            name: ", ".join(distinct(run, name)) for name in ("gpu_name", "driver_version", "nvrtc_version")
        }
        runs.append(run[0] | names | {"counts": _by_status(run), "facets": facets(run)})
    return {
        "sweeps": list(dict.fromkeys(one["sweep"] for one in sizes if one["sweep"])),
        "counts": counts,
        "gpus": gpus,
        "runs": runs,
        "failures": failures,
        "failure_count": failure_count,
        "kinds": [facets(kind) for kind in groups(sizes, *FACETS)],
        "choices": {title: sorted(distinct(sizes, name), key=type_order) for name, title in FACETS.items()},
    }


def _by_status(sizes: Rows) -> dict[str, int]:
    counts = Counter()
    for one in sizes:
        counts[one["status"]] += one["size"]
    return by_status(counts)
