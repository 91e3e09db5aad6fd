"""What a sweep would do: its points, rows and kernels, and roughly how long it would take on one GPU."""

from dataclasses import dataclass
from math import prod
from statistics import fmean

from ..kernels.axes import Settings
from ..kernels.hardware.host import usable_cores
from .kernel.axis_checks import AxisChecks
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
    kernels, searched = grid.count_distinct(compiled, extra), sweep.problems.axes if sweep.problems else {}
    removed = grid.excluded, dict(grid.left_out.most_common()), grid.removed_by_where
    if searched:
        each = 1 + prod(len(values) for name, values in searched.items() if name in compiled)  # and a default
        kernels = min(grid.count_distinct(compiled, ()) * each + len(extra), sweep.count())
        removed = 0, {}, 0  # its grid has seen only some of the filters

    def estimate_s(asked: Settings) -> float:
        return expansion.workload.estimate_s(sweep.point(asked))

    firsts = {name: values[0] for name, values in searched.items()}
    row_s = fmean([estimate_s(firsts | asked) for asked in grid.sample(_SAMPLE)] or [0])
    seconds = row_s * (sweep.expected_rows() - len(extra) * sweep.repeats)
    seconds = max(seconds + sum(map(estimate_s, extra)) * sweep.repeats, sweep.duration_s or 0)
    compiling_s = kernels * COMPILE_CPU_S / usable_cores()
    return Preview(sweep.count(), sweep.expected_rows(), kernels, seconds, compiling_s, *removed)
