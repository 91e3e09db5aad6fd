"""From a point's id back to its rows, and to the point that the spec asked for."""

import json
from typing import NamedTuple

from ...kernels.errors import BadInput
from ...kernels.point import Point
from ...sweeps import Sweep
from .locations import Store, named
from .manifest import Manifest
from .rows import read_table
from .runs import select
from .schema import Record


class StoredPoint(NamedTuple):
    point: Point
    rows: list[Record]  # of one run, the first of each GPU model


def find_point(store: Store, prefix: str, run: str | None = None) -> StoredPoint:
    """The point whose id starts so, from the newest run that measured it, else predicted it, else has it."""
    import pyarrow.compute as pc

    starts = pc.starts_with(pc.field("point_id"), prefix)  # pyright: ignore[reportAttributeAccessIssue]
    runs = select(store, run)
    orders = {stored.run_id: order for order, stored in enumerate(runs)}
    matches = [
        (row["status"] == "ok", row["status"] == "predicted", orders.get(row["run_id"], -1), row["point_id"])
        for row in read_table(runs, ["run_id", "point_id", "status"]).filter(starts).to_pylist()
    ]
    ids = sorted({point_id for *_, point_id in matches})
    if not ids:
        raise BadInput(
            f"no point in {named(store)} has an id that starts with {prefix!r}; "
            '`tcsweep query "SELECT point_id, instruction, shape FROM results"` lists them'
        )
    if len(ids) > 1:
        raise BadInput(
            f"{prefix!r} starts the ids of {len(ids)} points, such as {', '.join(ids[:3])}; give more of it"
        )
    *_, order, point_id = max(matches)
    rows: dict[str, Record] = {}
    for row in read_table([runs[order]]).filter(pc.field("point_id") == point_id).to_pylist():
        rows.setdefault(row["gpu_name"], row)
    sweep = Sweep.from_data(Manifest.read(runs[order].path).spec)
    row, problems = next(iter(rows.values())), sweep.problems
    if not problems:
        points = sweep.points()
    elif row["problem_id"]:
        points = [sweep.point({**problems.by_id[row["problem_id"]].axes, **json.loads(row["config"])})]
    else:
        points = map(sweep.point, problems.singles)
    return StoredPoint(next(point for point in points if point.id == point_id), list(rows.values()))
