"""A plan: the kernel and launch that a workload chose for a point on a GPU."""

from dataclasses import dataclass, field
from math import prod

import numpy as np
from numpy.typing import NDArray

from .axes import Settings
from .hardware import ceil_div
from .hardware.dtypes import Bytes, Values
from .point import Point
from .row import Row
from .toolchain import Audit, Binary, ExpectedWork, Kernel


@dataclass(frozen=True, kw_only=True)
class Plan:
    kernel: Kernel | None  # None where a library runs the point
    expected: ExpectedWork | None = None  # None where there is nothing to audit against
    grid: tuple[int, ...] = (1,)
    block: tuple[int, ...] = (32,)
    dynamic_smem_bytes: int = 0
    blocks_per_sm: int | None = None  # that must be resident together; None: as many as fit
    warp_multiple: int = 1
    flops: float | None = None  # useful, in one launch
    bytes: float | None = None  # the least that one launch must read and write
    bytes_are_guessed: bool = False  # from its buffers' sizes, so it may well move fewer
    warp_trips: int | None = None  # of the audited loop in one launch, summed over warps
    columns: Row = field(default_factory=Row)  # the choices and counts, for the row

    def check(self, binary: Binary, audit: Audit) -> None:
        """Raises `NoMeasurement` unless the kernel that was built fits this plan."""

    @property
    def blocks(self) -> int:
        return prod(self.grid)

    @property
    def warps(self) -> int:
        return ceil_div(prod(self.block), 32)


@dataclass(frozen=True, kw_only=True)
class LoopPlan(Plan):
    """A kernel that times its own loop (cuda/timed.cuh), of `trips` trips of `unroll` steps."""

    trips: int
    unroll: int
    ilp: int
    fixed_grid: bool = False
    # Of one block in one step.
    fma_per_step: int = 0
    load_bytes_per_step: int = 0
    out_bytes_per_block: int

    @property
    def steps(self) -> int:
        return self.trips * self.unroll


# A burst lasts long enough that its fixed costs, some hundred cycles, stay near 0.1%. A sustained launch
# lasts long enough that the gaps between launches do not let the card cool.
LAUNCH_CYCLES = {"burst": 400_000, "sustained": 20_000_000}
LAUNCH_TICKS = 1_000  # of the card's timer at least, since the estimate may be some times too high
CYCLES_PER_NS = 2


def choose_trips(mode: str, cycles_per_trip: float, timer_tick_ns: int = 0) -> int:
    """A loop's iterations. They come from an estimate, so that a point's launch is the same in every run."""
    cycles = max(LAUNCH_CYCLES[mode], LAUNCH_TICKS * timer_tick_ns * CYCLES_PER_NS)
    return max(2, round(cycles / cycles_per_trip))


CHECKED_TRIPS = 2  # of a loop's checked launch, so that its branch is taken once


@dataclass(frozen=True)
class LoopData:
    """What a loop is given, and what it must make of it."""

    operands: Bytes
    initial: Bytes
    metadata: NDArray[np.uint32]
    out_type: str
    answer: Values | None = None  # of one warp or warpgroup, in memory order; all compute the same
    tolerance: float = 0.0  # for the largest error, over the largest value of the answer


@dataclass(frozen=True)
class Analysis:
    """All that is known of a point before it runs."""

    point: Point
    settings: Settings
    plan: Plan
    binary: Binary | None = None
    audit: Audit | None = None

    @property
    def cache(self) -> str | None:
        return self.plan.columns.get("cache") or self.settings.get("cache")
