"""The store's earlier rows as priors: those of one GPU model and one problem make one."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from heapq import nlargest
from statistics import median
from typing import Any

from ...kernels.axes import Settings
from ...kernels.errors import TcsweepError
from ...kernels.row import Status
from ...results.best import SPEED_COLUMNS, speed_of
from ...results.store import Folder, StoredRun, read_table, stored_runs
from ...results.store.schema import AXIS_COLUMNS, Record
from ...sweeps import Sweep
from ...sweeps.search.space import Config
from .priors import Prior, Priors, similarity
from .surrogates import Encoding

MAX_RUNS = 64
MAX_ROWS = 200_000
_MAX_SOURCES = 256  # the fullest
_INFORMATIVE = (Status.OK, Status.REJECTED, Status.FAILED)


class WarmStart:
    def __init__(self, sweep: Sweep, rows: Iterable[Record]) -> None:
        assert sweep.problems
        self._sweep, workload = sweep, sweep.expansion.workload
        problems, space = sweep.problems.by_id.values(), next(iter(sweep.problems.by_id.values())).space
        # A column of any other axis holds what the planner chose, which differs from point to point.
        stated = {*workload.problem, *workload.conditions}.intersection(
            {name for problem in problems for name in workload.settings(problem.axes)}
        )
        self._names = sorted(stated.union(*(problem.axes for problem in problems)) - set(space.axes))
        columns = [axis.name for axis in workload.axes if axis.name in AXIS_COLUMNS]
        found: dict[tuple[Any, ...], dict[Config, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            if row["workload"] != workload.name or row["status"] not in _INFORMATIVE:
                continue
            params = json.loads(row.get("params") or "{}")
            settings = workload.settings({name: row[name] for name in columns if row.get(name) is not None})
            settings = {**settings, **params, **json.loads(row.get("config") or "{}")}
            config = space.config(settings)
            if config is not None:
                others = [item for item in params.items() if item[0] not in (*space.axes, "timing")]
                key = self._key(settings, row["gpu_name"], row["arch"], row.get("sweep")) | dict(others)
                found[tuple(key.items())][config].append(speed_of(row))
        encoding = Encoding(space.axes)
        self._priors: list[tuple[dict[str, Any], Prior]] = []
        for key, samples in nlargest(_MAX_SOURCES, found.items(), key=lambda item: len(item[1])):
            speeds = {config: median(some) if all(some) else 0.0 for config, some in samples.items()}
            self._priors.append((dict(key), Prior(encoding, speeds)))

    def priors(self, settings: Settings, gpu_name: str, arch: str) -> Priors:
        key = self._key(settings, gpu_name, arch, self._sweep.name)
        return [(prior, similarity(key, other)) for other, prior in self._priors]

    def _key(self, settings: Settings, gpu_name: str, arch: str, sweep: str | None) -> dict[str, Any]:
        """What tells the priors' problems apart. The spaces keep three names apart from any axis's."""
        machine = {"the GPU": gpu_name, "the arch": arch, "the kernel": self._sweep.kernel and sweep}
        return {name: settings.get(name) for name in self._names} | machine


def earlier_rows(run_dir: Folder, sweep: Sweep) -> Iterator[Record]:
    """The rows of the store's other runs, the most telling first. A run that cannot be read gives none."""
    columns, room = sorted({*AXIS_COLUMNS, *SPEED_COLUMNS, "gpu_name", "arch", "sweep", "config"}), MAX_ROWS
    for run in _sources(run_dir, sweep):
        with suppress(TcsweepError):
            for batch in read_table([run], columns)[:room].to_batches(10_000) if room else ():
                yield from batch.to_pylist()
                room -= len(batch)


def _sources(run_dir: Folder, sweep: Sweep) -> list[StoredRun]:
    """Each spec's newest run comes before any spec's second, so that nightly runs crowd no other out."""
    runs, seen, ranked = [], Counter[str](), []
    with suppress(TcsweepError):
        runs = stored_runs(run_dir.parent)
    for run in reversed(runs):
        has_workload = run.spec.get("workload", sweep.workload) == sweep.workload
        if run.id != run_dir.name and has_workload and not run.is_prediction:
            kind = repr((run.spec, {card["gpu_name"] for card in run.cards}))
            seen[kind] += 1
            ranked.append((seen[kind], run.sweep != sweep.name, len(ranked), run))
    return [run for *_, run in sorted(ranked)[:MAX_RUNS]]
