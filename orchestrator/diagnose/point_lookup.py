"""From a point's id back to its rows, and to the point that the spec asked for."""

import json

from ...kernels.errors import BadInput
from ...kernels.point import Point
from ...results.db import fetch
from ...results.queries import ask
from ...results.sql import literal
from ...results.store import Store, named, select
from ...results.store.manifest import Manifest
from ...results.store.schema import Record
from ...sweeps import Sweep

_ROWS = """SELECT DISTINCT ON (point_id, gpu_name) * FROM _rated WHERE starts_with(point_id, {})
QUALIFY run_number = arg_max(run_number, (status = 'ok', status = 'predicted', run_number))
    OVER (PARTITION BY point_id)
ORDER BY point_id, gpu_name, repeat, started_at LIMIT 1000"""


def find_point(store: Store, prefix: str, run: str | None = None) -> tuple[Point, list[Record]]:
    """The point whose id starts so, with a row for each GPU model.

    They are from the newest run that measured it, else predicted it, else has it.
    """
    runs = select(store, run)
    rows = ask(runs, lambda db: fetch(db, _ROWS.format(literal(prefix))), ranks=False)
    ids = list(dict.fromkeys(row["point_id"] for row in rows))
    if not ids:
        listing = '`tcsweep query "SELECT point_id, instruction, shape FROM results"` lists them'
        raise BadInput(f"no point in {named(store)} has an id that starts with {prefix!r}; {listing}")
    if ids[1:]:
        raise BadInput(f"{prefix!r} starts several ids, such as {', '.join(ids[:3])}; give more of it")
    sweep = Sweep.from_data(Manifest.read(runs[rows[0]["run_number"]].path).spec)
    points = map(sweep.point, sweep.problems.singles) if sweep.problems else sweep.points()
    if sweep.problems and (problem := sweep.problems.by_id.get(rows[0]["problem_id"])):
        points = [sweep.point({**problem.axes, **json.loads(rows[0]["config"])})]
    return next(point for point in points if point.id == ids[0]), rows
