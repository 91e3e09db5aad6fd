"""A search's charts: how the best speed rose with the points measured, and which axes decided the speed."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ...sweeps.search.problems import spelled
from ..db import records
from ..descriptions import gpu_label, subject
from ..store.schema import Record
from .filters import FACETS, facets
from .rows import GPU, spaced
from .selection import Selection

MAX_PANELS = 6
MAX_LINES = 24  # problems in a panel
MAX_AXES = 16
_MAX_GROUPS = 6  # of an axis's values


def progress(rows: pd.DataFrame, chart: Selection) -> str:
    for title, problems in _panels(rows, chart):
        chart.thinned |= len(problems) > MAX_LINES
        for points in spaced(problems, MAX_LINES):
            shares = (points["speed"].cummax() / points["speed"].max()).tolist()
            own = records(points)
            whole = facets(own)  # a line stays whole where the instruction is searched
            for at, (row, share) in enumerate(zip(own, shares, strict=True)):
                rose = not at or share > shares[at - 1]
                if rose or at == len(shares) - 1:
                    line = {"line": row["run_id"] + row["problem_id"], "name": _name(row)}
                    chart.add(row, title, **line, step=row["step"], value=share, rose=rose, facets=whole)
    return "A line for each problem, as a share of its fastest point. A leader counts with its median turn."


def _name(row: Record) -> str:
    """An own kernel's problems may differ only in `params`."""
    searched = json.loads(row["config"])
    own = {name: one for name, one in json.loads(row["params"] or "{}").items() if name not in searched}
    size = row["shape"] or spelled(own) * bool(row["kernel"])
    return " ".join(filter(None, (row["label"], size))) or subject(row)


def influence(rows: pd.DataFrame, chart: Selection) -> str:
    for title, problems in _panels(rows, chart):
        shares = pd.DataFrame(map(_explained, problems)).mean().dropna().sort_values(ascending=False)
        chart.thinned |= len(shares) > MAX_AXES
        whole = facets(records(pd.concat(problems).drop_duplicates(list(FACETS))))
        for name, share in shares.head(MAX_AXES).items():
            bar = {"label": name, "series": "searched axis", "value": 100 * share, "text": f"{share:.0%}"}
            predicted = bool(problems[0]["predicted"].any())
            mark = {"panel": title, "predicted": predicted, "hover": {"axis": name}, "facets": whole}
            chart.marks.append(mark | bar)
    return "The share of the variance in speed that each axis explains alone. Shares overlap."


def _panels(rows: pd.DataFrame, chart: Selection) -> Iterator[tuple[str, list[pd.DataFrame]]]:
    """For each sweep and GPU model, its problems' points in the order in which they were measured."""
    panels = [panel for _, panel in _points(rows).groupby(["sweep", *GPU])]
    for panel in panels[: chart.room(map(len, panels), MAX_PANELS)]:
        [first] = records(panel.head(1))
        yield (
            f"{gpu_label(first)}\n{first['sweep']}",
            [one for _, one in panel.groupby(["run_id", "problem_id"])],
        )


def _points(rows: pd.DataFrame) -> pd.DataFrame:
    """The first row of each that never failed, with its `speed`. A first sample counts only if alone."""
    rows = rows.loc[rows["step"].notna()]
    speeds = rows["speed"].astype(float)
    point = [rows[name] for name in ("run_id", "gpu_name", "point_id")]
    again = speeds.where(rows["repeat"] > 0).groupby(point).transform("median")
    is_sound = speeds.notna().groupby(point).transform("all")
    return rows.assign(speed=again.fillna(speeds)).loc[is_sound & (rows["repeat"] == 0)].sort_values("step")


def _explained(points: pd.DataFrame) -> dict[str, float]:
    """Epsilon squared, which takes out what so many groups would explain by chance."""
    tried: dict[str, list[tuple[Any, float]]] = defaultdict(list)
    for config, speed in zip(points["config"], points["speed"], strict=True):
        for name, value in json.loads(config).items():
            tried[name].append((value, speed))
    shares = {}
    for name, pairs in tried.items():
        values, speeds = map(np.array, zip(*pairs, strict=True))
        distinct, groups = np.unique(values, return_inverse=True)
        if len(distinct) > _MAX_GROUPS and values.dtype.kind in "if":
            groups = groups * _MAX_GROUPS // len(distinct)
        if 1 < (count := groups.max() + 1) < len(speeds) and speeds.var():
            means = np.bincount(groups, speeds) / np.bincount(groups)
            within = ((speeds - means[groups]) ** 2).sum() / (len(speeds) - count)
            shares[name] = max(1 - within / speeds.var(ddof=1), 0)
    return shares
