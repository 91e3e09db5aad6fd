"""What a sweep would do: its points, rows and kernels, and roughly how long it would take."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from statistics import fmean

from ..kernels.axes import Settings, Value
from ..kernels.workloads.custom.planner import CACHE_MODES
from .cases.crossings import Grids
from .expansion import Expansion
from .grid import Grid
from .search import Problems
from .spec import Sweep

START_UP_S = 6.0  # Ray takes 4 to 8 s to start
COMPILE_CPU_S = 0.5  # to compile and disassemble one kernel
VISITED = 5_000  # a crossing with more points is sampled
SAMPLED = 2_000


@dataclass(frozen=True)
class Estimate:
    """For one GPU, and for compiling on this machine's cores."""

    start_up_s: float
    measuring_s: float
    compiling_s: float
    cores: int

    @property
    def warm_s(self) -> float:
        return self.start_up_s + self.measuring_s

    @property
    def cold_s(self) -> float:
        return self.warm_s + self.compiling_s


@dataclass(frozen=True)
class Preview:
    points: int
    rows_per_gpu: int  # for each GPU model, or for each card where the placement is every_gpu
    kernels: int  # for one architecture. In a large sweep, single points may be counted wrongly
    excluded: int
    left_out: dict[str, int]  # crossings that no GPU has, by reason, the commonest first
    estimate: Estimate
    removed_by_where: int = 0  # of the crossings that exist and that no rule excludes
    problems: int | None = None  # of a search
    space: int | None = None  # the configurations of its largest problem; an estimate above some thousands


def preview(sweep: Sweep) -> Preview:
    if sweep.problems:
        return _of_search(sweep, sweep.problems)
    expansion, cores = sweep.expansion, os.cpu_count() or 1
    crossing, compiled = expansion.crossings, _compiled(sweep)
    if crossing and crossing.count > VISITED:
        visited, kernels = expansion.beside, _kernels(expansion, crossing, compiled)
        sampled = map(sweep.point, crossing.sample(SAMPLED))
        seconds = crossing.count * fmean(map(expansion.workload.estimate_s, sampled))
    else:
        visited = list(expansion)
        kernels, seconds = len({_kernel_of(expansion, asked, compiled) for asked in visited}), 0.0
    seconds += sum(expansion.workload.estimate_s(sweep.point(asked)) for asked in visited)
    return Preview(
        points=sweep.count(),
        rows_per_gpu=sweep.count() * sweep.repeats,
        kernels=kernels,
        excluded=crossing.excluded if crossing else 0,
        left_out=dict(crossing.left_out.most_common()) if crossing else {},
        estimate=Estimate(START_UP_S, seconds * sweep.repeats, kernels * COMPILE_CPU_S / cores, cores),
        removed_by_where=crossing.removed_by_where if crossing else 0,
    )


def _of_search(sweep: Sweep, problems: Problems) -> Preview:
    """Problems are taken to share kernels only where their spaces are too small to avoid it."""
    expansion, cores, compiled = sweep.expansion, os.cpu_count() or 1, _compiled(sweep)
    each = prod(len(values) for name, values in problems.axes.items() if name in compiled)
    some = {name: values[0] for name, values in problems.axes.items()}
    kernels: Counter[object] = Counter()
    seconds = 0.0
    for problem in problems.by_id.values():
        asked, points = {**some, **problem.axes}, problems.points_in(problem)
        kernels[_kernel_of(expansion, asked, compiled)] += points
        rows = points * sweep.repeats + problems.final_rows(problem)
        seconds += rows * expansion.workload.estimate_s(sweep.point(asked))
    seconds += sweep.repeats * sum(
        expansion.workload.estimate_s(sweep.point(one)) for one in expansion.beside
    )
    count = sum(min(points, each + 1) for points in kernels.values()) + len(expansion.beside)
    return Preview(
        points=sweep.count(),
        rows_per_gpu=sweep.expected_rows(),
        kernels=count,
        excluded=0,
        left_out={},
        estimate=Estimate(START_UP_S, seconds, count * COMPILE_CPU_S / cores, cores),
        problems=len(problems.by_id),
        space=max(problem.space.size for problem in problems.by_id.values()),
    )


def _compiled(sweep: Sweep) -> Sequence[str]:
    """The axes that decide a point's kernel. Of a user's, those that are macros or stand in its entry."""
    expansion, kernel = sweep.expansion, sweep.kernel
    if not kernel:
        return expansion.compiled
    caches = [*expansion.values_of("cache"), *(asked.get("cache", "warm") for asked in expansion.include)]
    is_ours = all(str(value).lower() in CACHE_MODES for value in caches)
    own = [name for name in expansion.own if not (name == "cache" and is_ours)]
    macros = own if kernel.defines is None else kernel.defines
    return [*macros, *re.findall(r"(?<![:\w])\w+", kernel.entry), *expansion.workload.compiled]


def _kernel_of(expansion: Expansion, asked: Settings, compiled: Sequence[str]) -> tuple[Value | None, ...]:
    return tuple(map(expansion.workload.settings(asked).get, compiled))


def _kernels(expansion: Expansion, crossings: Grids, compiled: Sequence[str]) -> int:
    """Of a large sweep. Cases that agree on what is compiled are taken to share their kernels."""
    counts: dict[object, int] = {}
    for part in crossings.parts:
        key = tuple(map(part.fixed.get, compiled))
        singles = expansion.beside if part is crossings.parts[0] else ()
        counts[key] = max(counts.get(key, 0), _kernels_of(expansion, part.crossing, singles, compiled))
    return sum(counts.values())


def _kernels_of(
    expansion: Expansion, crossing: Grid, singles: Sequence[Settings], compiled: Sequence[str]
) -> int:
    """Counts from the coupled combinations, which the free axes multiply."""
    free = {
        name: set(crossing.axes[name]) - crossing.unused(name) for name in crossing.free if name in compiled
    }
    blank = dict.fromkeys(free)
    bases = {
        _kernel_of(expansion, dict(zip(crossing.coupled, values, strict=True)) | blank, compiled)
        for values in crossing.combinations
    }
    others = set()
    for asked in singles:
        settings = expansion.workload.settings(asked)
        shares_values = all(settings.get(name) in values for name, values in free.items())
        if not (shares_values and _kernel_of(expansion, {**asked, **blank}, compiled) in bases):
            others.add(_kernel_of(expansion, asked, compiled))
    return min(len(bases) * prod(map(len, free.values())), crossing.count_over(free)) + len(others)
