"""What a sweep would do: its points, rows and kernels, and roughly how long it would take on one GPU."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod

from ..kernels.axes import Settings
from ..kernels.hardware.host import usable_cores
from .kernel.axis_checks import AxisChecks
from .search import Problems
from .spec import Sweep

START_UP_S = 6.0  # Ray takes 4 to 8 s to start
COMPILE_CPU_S = 0.5  # to compile and disassemble one kernel
_SAMPLE = 2_000  # points of a grid that its length is estimated from


@dataclass(frozen=True)
class Preview:
    points: int
    rows_per_gpu: int  # for each GPU model, or for each GPU where the placement is every_gpu
    kernels: int  # for one architecture
    measuring_s: float
    compiling_s: float  # on this machine's cores
    excluded: int
    left_out: dict[str, int]  # what no GPU has, by reason, the commonest first
    removed_by_where: int  # of the combinations that exist and that no rule excludes


def preview(sweep: Sweep) -> Preview:
    expansion, grid, extra = sweep.expansion, sweep.expansion.grid, sweep.expansion.extra_points
    own = AxisChecks(sweep.kernel.frozen, expansion).compiled if sweep.kernel else []
    compiled = [*own, *expansion.workload.compiled]
    if sweep.problems:
        kernels, seconds = _search_costs(sweep, sweep.problems, compiled)
        removed = 0, {}, 0  # its grid has seen only some of the filters
    else:
        kernels = grid.count_distinct(compiled, extra)
        seconds = _seconds(sweep, grid.sample(_SAMPLE)) * max(len(grid) / _SAMPLE, 1) * sweep.repeats
        removed = grid.excluded, dict(grid.left_out.most_common()), grid.removed_by_where
    seconds = max(seconds + _seconds(sweep, extra) * sweep.repeats, sweep.duration_s or 0)
    compiling_s = kernels * COMPILE_CPU_S / usable_cores()
    return Preview(sweep.count(), sweep.expected_rows(), kernels, seconds, compiling_s, *removed)


def _search_costs(sweep: Sweep, problems: Problems, compiled: Sequence[str]) -> tuple[int, float]:
    """A search's kernels and seconds. Problems are taken to share kernels only where they have to."""
    each = prod(len(values) for name, values in problems.axes.items() if name in compiled)
    some = {name: values[0] for name, values in problems.axes.items()}
    by_kernel: Counter[object] = Counter()
    seconds = 0.0
    for problem in problems.by_id.values():
        asked, points = {**some, **problem.axes}, problems.points_in(problem)
        by_kernel[tuple(map(sweep.expansion.workload.settings(asked).get, compiled))] += points
        seconds += (points * sweep.repeats + problems.final_rows(problem)) * _seconds(sweep, [asked])
    kernels = sum(min(points, each + 1) for points in by_kernel.values())
    return kernels + len(sweep.expansion.extra_points), seconds


def _seconds(sweep: Sweep, points: Iterable[Settings]) -> float:
    return sum(sweep.expansion.workload.estimate_s(sweep.point(asked)) for asked in points)
