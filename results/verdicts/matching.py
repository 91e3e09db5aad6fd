"""Matches points whose ids differ between two runs: a kernel's two versions, and a search's problems."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from ...kernels.axes import Settings
from ...kernels.errors import BadInput
from ...sweeps import Sweep
from ..store import StoredRun

Counterparts = list[tuple[StoredRun, StoredRun]]


def counterparts(a: Sequence[StoredRun], b: Sequence[StoredRun]) -> Counterparts:
    """Pairs the runs of one subject. Two lone runs need no common name if their kernels are related."""
    if len(a) == len(b) == 1:
        return [(a[0], b[0])] if _are_related(a[0].spec.get("kernel"), b[0].spec.get("kernel")) else []
    return [(one, other) for one, other in product(a, b) if one.subject == other.subject]


def _are_related(a: Any, b: Any) -> bool:
    """Kernels are versions of each other if they share their entry's name or their arguments' names."""
    if not (a and b):
        return a == b
    entries = {kernel["entry"].partition("<")[0] for kernel in (a, b)}
    first, second = ([one["name"] for one in kernel.get("arguments", ())] for kernel in (a, b))
    return len(entries) == 1 or first == second != []


def matches(pairs: Counterparts) -> Iterator[dict[str, Any]]:
    """A `key` for the `id` of each point or search problem, in the runs whose ids may not pair by themselves.

    Points meet by their axes, less the searched ones. With `by_winner`, the best stands for all of its key.
    """
    for number, runs in enumerate(pairs):
        searched = {name for run in runs for name in run.spec.get("search", {}).get("over", ())}
        if not all(run.spec for run in runs) or not (searched or runs[0].kernel):
            continue
        with suppress(BadInput):  # of a workload that this program lacks
            sweeps = [Sweep.from_data(run.spec) for run in runs]
            sides = [dict(_settings(sweep)) for sweep in sweeps]
            ignored = searched | _added_axes(*sides) | _added_axes(*reversed(sides))
            for side, run, sweep, points in zip("ab", runs, sweeps, sides, strict=True):
                context, run_id = [number, sweep.workload, run.spec.get("timing")], run.run_id
                for id, settings in points.items():
                    kept = {name: value for name, value in settings.items() if name not in ignored}
                    key = json.dumps([context, kept], sort_keys=True)
                    yield {"side": side, "run_id": run_id, "id": id, "key": key, "by_winner": bool(searched)}


def _settings(sweep: Sweep) -> Iterator[tuple[str, Settings]]:
    """The settings of each point or problem. A custom kernel's cache is warm by default."""
    workload, problems = sweep.expansion.workload, sweep.problems
    usual = {"cache": "warm"} if sweep.kernel else {}
    for key, problem in problems.by_id.items() if problems else ():
        yield key, {**usual, **workload.settings(sweep.point(problem.axes).axes)}
    for point in map(sweep.point, problems.singles) if problems else sweep.points():
        yield point.id, {**usual, **workload.settings(point.axes)}


def _added_axes(points: dict[str, Settings], others: dict[str, Settings]) -> set[str]:
    """The axes that have one value in `points`, and that no other point has."""
    known = {name for settings in others.values() for name in settings}
    added = {name for settings in points.values() for name in settings} - known
    return {name for name in added if len({settings.get(name) for settings in points.values()}) == 1}
