"""What a sweep would do: its points, rows and kernels, and roughly how long it would take."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod

from ..kernels.axes import Settings
from ..kernels.hardware.host import usable_cores
from .kernel.axis_checks import compiled_axes
from .search import Problems
from .spec import Sweep

START_UP_S = 6.0  # Ray takes 4 to 8 s to start
COMPILE_CPU_S = 0.5  # to compile and disassemble one kernel
_SAMPLE = 2_000  # points of a grid that its length is estimated from


@dataclass(frozen=True)
class Estimate:
    """A run's length on one GPU, with its kernels compiled on this machine's cores."""

    measuring_s: float
    kernels: int
    start_up_s: float = START_UP_S
    cores: int = field(default_factory=usable_cores)

    @property
    def compiling_s(self) -> float:
        return self.kernels * COMPILE_CPU_S / self.cores

    @property
    def warm_s(self) -> float:
        return self.start_up_s + self.measuring_s

    @property
    def cold_s(self) -> float:
        return self.warm_s + self.compiling_s


@dataclass
class Preview:
    points: int
    rows_per_gpu: int  # for each GPU model, or for each card where the placement is every_gpu
    kernels: int  # for one architecture
    estimate: Estimate
    excluded: int = 0
    left_out: dict[str, int] = field(default_factory=dict)  # what no GPU has, by reason, the commonest first
    removed_by_where: int = 0  # of the combinations that exist and that no rule excludes
    problems: int | None = None  # of a search
    space: int | None = None  # the configurations of its largest problem; an estimate above some thousands


def preview(sweep: Sweep) -> Preview:
    grid, extra, compiled = sweep.expansion.grid, sweep.expansion.extra_points, _compiled_axes(sweep)
    if sweep.problems:
        kernels, seconds = _search_costs(sweep, sweep.problems, compiled)
    elif grid:
        kernels = grid.count_distinct(compiled, extra)
        seconds = _seconds(sweep, grid.sample(_SAMPLE)) * max(grid.count / _SAMPLE, 1) * sweep.repeats
    else:
        kernels, seconds = len({_kernel_of(sweep, asked, compiled) for asked in extra}), 0.0
    seconds += _seconds(sweep, extra) * sweep.repeats
    found = Preview(sweep.count(), sweep.expected_rows(), kernels, Estimate(seconds, kernels))
    if sweep.problems:
        found.problems = len(sweep.problems.by_id)
        found.space = max(problem.space.size for problem in sweep.problems.by_id.values())
    elif grid:
        found.excluded, found.removed_by_where = grid.excluded, grid.removed_by_where
        found.left_out = dict(grid.left_out.most_common())
    return found


def _search_costs(sweep: Sweep, problems: Problems, compiled: Sequence[str]) -> tuple[int, float]:
    """A search's kernels and seconds. Problems are taken to share kernels only where they have to."""
    each = prod(len(values) for name, values in problems.axes.items() if name in compiled)
    some = {name: values[0] for name, values in problems.axes.items()}
    kernels: Counter[object] = Counter()
    seconds = 0.0
    for problem in problems.by_id.values():
        asked, points = {**some, **problem.axes}, problems.points_in(problem)
        kernels[_kernel_of(sweep, asked, compiled)] += points
        seconds += (points * sweep.repeats + problems.final_rows(problem)) * _seconds(sweep, [asked])
    return sum(min(points, each + 1) for points in kernels.values()) + len(
        sweep.expansion.extra_points
    ), seconds


def _seconds(sweep: Sweep, points: Iterable[Settings]) -> float:
    return sum(sweep.expansion.workload.estimate_s(sweep.point(asked)) for asked in points)


def _kernel_of(sweep: Sweep, asked: Settings, compiled: Sequence[str]) -> object:
    return tuple(map(sweep.expansion.workload.settings(asked).get, compiled))


def _compiled_axes(sweep: Sweep) -> Sequence[str]:
    """The axes that decide a point's kernel."""
    expansion = sweep.expansion
    own = compiled_axes(sweep.kernel.frozen, expansion) if sweep.kernel else []
    return [*own, *expansion.workload.compiled]
