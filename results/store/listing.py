"""The answer of `tcsweep runs`: each run's state and progress."""

from collections import Counter
from typing import Any

from .fs import thread_map
from .locations import Store
from .lock import DriverStatus, status
from .runs import StoredRun, counted_parts, select
from .schema import STATUSES


def list_runs(store: Store = "runs") -> list[dict[str, Any]]:
    """Each run, oldest first, with its state, how far it has come and its rows by status."""
    runs = select(store)
    # Asked before the rows are counted, so that a run that has just finished does not seem to lack some.
    drivers = thread_map(lambda run: status(run.path), runs)
    by_folder = {folder: run.path for run in runs for folder in (run.path, *run.copies)}
    by_id = {run.run_id: run.path for run in runs if run.run_id}
    counts = {run.path: Counter() for run in runs}
    parts = counted_parts(runs)
    for part, table in zip(parts, thread_map(lambda part: part.read(["status"]), parts), strict=True):
        if table is not None:
            counts[by_id.get(part.run_id or "", by_folder[part.path.parent])].update(table[0].to_pylist())
    return [_line(run, counts[run.path], driver) for run, driver in zip(runs, drivers, strict=True)]


def _line(run: StoredRun, counts: Counter[str], driver: DriverStatus | None) -> dict[str, Any]:
    rows, driver = counts.total(), driver or DriverStatus("stopped")
    state = driver.state
    # Once no driver is at work, the rows have the last word: parts may have been added or lost since.
    if run.expected_rows and not driver.is_going:
        unfinished = "lost" if state == "lost" else "stopped"
        state = "finished" if rows >= run.expected_rows else unfinished
    models = Counter(card["gpu_name"] for card in run.cards)
    return {
        "run_id": run.id,
        "tag": run.tag,
        "sweep": run.sweep,
        "created_at": run.created_at.replace(microsecond=0),
        "gpus": [name if count == 1 else f"{count} × {name}" for name, count in models.items()],
        "rows": rows,
        "expected_rows": run.expected_rows,
        # Rounded down, so that only a finished run reads 100%.
        "progress": f"{100 * rows // run.expected_rows}%" if run.expected_rows else None,
        **{name: counts[name] for name in STATUSES},
        "state": state,
        "eta_s": None if driver.eta_s is None else round(driver.eta_s),
        "exit_code": driver.exit_code,
    }
