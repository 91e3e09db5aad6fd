"""A search's charts: how the best speed rose with the points measured, and which axes decided the speed."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from statistics import mean, median
from typing import Any

import numpy as np

from ...sweeps.search.problems import spelled
from ..descriptions import gpu_label, subject
from ..store.schema import Record
from .rows import GPU, Rows, groups, having, sort_by
from .visible_marks import Marks, facets

MAX_LINES = 24  # problems in a panel
MAX_AXES = 16
_MAX_GROUPS = 6  # of an axis's values


def progress(rows: Rows, marks: Marks) -> str:
    for title, problems in _panels(rows, marks):
        for points in marks.spaced(problems, MAX_LINES):
            bests = list(accumulate((row["speed"] for row in points), max))
            line = {"line": points[0]["run_id"] + points[0]["problem_id"], "facets": facets(points)}
            for at, (row, best) in enumerate(zip(points, bests, strict=True)):
                rose = not at or best > bests[at - 1]
                if rose or row is points[-1]:
                    step = {"name": _name(row), "step": row["step"], "value": best / bests[-1], "rose": rose}
                    marks.add(row, title, **line, **step)
    return "A line for each problem, as a share of its fastest point. A re-measured point has its median."


def _name(row: Record) -> str:
    """A problem's name. Those of a custom kernel may differ only in `params`."""
    searched = json.loads(row["config"])
    own = {name: one for name, one in json.loads(row["params"] or "{}").items() if name not in searched}
    size = row["shape"] or (spelled(own) if row["kernel"] else None)
    return " ".join(filter(None, (row["label"], size))) or subject(row)


def influence(rows: Rows, marks: Marks) -> str:
    for title, problems in _panels(rows, marks):
        shares: dict[str, list[float]] = defaultdict(list)
        for points in problems:
            for axis, share in _explained(points):
                shares[axis].append(share)
        marks.is_thinned |= len(shares) > MAX_AXES
        of_all = facets([row for points in problems for row in points])
        for axis in sorted(shares, key=lambda axis: -mean(shares[axis]))[:MAX_AXES]:
            share = mean(shares[axis])
            bar = {"label": axis, "series": "searched axis", "value": 100 * share, "text": f"{share:.0%}"}
            marks.add(problems[0][0], title, **bar, hover={"axis": axis}, facets=of_all)
    return "The share of the variance in speed that each axis explains alone. Shares overlap."


def _panels(rows: Rows, marks: Marks) -> Iterator[tuple[str, list[Rows]]]:
    """For each sweep and GPU model, its problems' points in the order in which they were measured."""
    points = sort_by(_points(rows), "sweep", *GPU, "run_id", "problem_id", "step")
    for panel in marks.fit(groups(points, "sweep", *GPU)):
        yield f"{gpu_label(panel[0])}\n{panel[0]['sweep']}", groups(panel, "run_id", "problem_id")


def _points(rows: Rows) -> Iterator[Record]:
    """The first row of each point that never failed. Re-measurements replace its `speed`."""
    for own in groups(having(rows, "step"), "run_id", "gpu_name", "point_id"):
        if all(row["speed"] is not None for row in own):
            again = [row["speed"] for row in own if row["repeat"]]
            for first in having(own, repeat=0):
                yield first | {"speed": median(again or [first["speed"]])}


def _explained(points: Rows) -> Iterator[tuple[str, float]]:
    """Each axis's epsilon squared, which takes out what so many groups would explain by chance."""
    tried: dict[str, list[tuple[Any, float]]] = defaultdict(list)
    for row in points:
        for axis, value in json.loads(row["config"]).items():
            tried[axis].append((value, row["speed"]))
    for axis, pairs in tried.items():
        values, speeds = map(np.array, zip(*pairs, strict=True))
        levels, group = np.unique(values, return_inverse=True)
        if len(levels) > _MAX_GROUPS and values.dtype.kind in "if":
            group = group * _MAX_GROUPS // len(levels)
        count = group.max() + 1
        if 1 < count < len(speeds) and speeds.var():
            means = np.bincount(group, speeds) / np.bincount(group)
            within = ((speeds - means[group]) ** 2).sum() / (len(speeds) - count)
            yield axis, max(float(1 - within / speeds.var(ddof=1)), 0.0)
