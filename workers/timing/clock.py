"""The SM clock, as seen from outside a kernel: around timed launches, and while an idle GPU wakes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...kernels.row import Flag, Row
from .. import checks
from ..cuda.context import set_bytes
from ..cuda.run_context import RunContext

MAX_SMS = 256  # mirrored in cuda/helper_kernels.cu
PROBE_US = 1_000
PATIENCE_S = 0.5  # without a rise, after which the clock is as high as it goes: it may be locked, or hot
MAX_S = 3.0
NEARLY = 0.97  # of a clock, which moves in steps of about 1%
LOW = 0.8  # of the highest clock seen


class ClockReader:
    """Reads each SM's cycle counter and the time, before and after each of so many spans."""

    def __init__(self, context: RunContext, spans: int) -> None:
        self._helpers, self._room = context.helpers, context.scratch("clock", spans * 2 * MAX_SMS * 16)
        set_bytes(self._room, 0)
        self._readings = iter(self._room.reshape(2 * spans, -1))

    @contextmanager
    def span(self) -> Iterator[None]:
        self._helpers.read_clocks(next(self._readings))
        yield
        self._helpers.read_clocks(next(self._readings))

    def mhz(self) -> float | None:
        """The mean clock over all the spans, on the SMs that were read at both ends."""
        first, last = self._room.get().view("i8").reshape(-1, 2, MAX_SMS, 2).swapaxes(0, 1)
        cycles, ns = (last - first)[(first[..., 1] > 0) & (last[..., 1] > 0)].sum(0)
        return float(1e3 * cycles / ns) if ns else None


def busy_mhz(context: RunContext) -> float | None:
    """The clock while one thread spins for a moment."""
    clock = ClockReader(context, 1)
    with clock.span():
        context.helpers.hold(PROBE_US)
    return clock.mhz()


class ClockWarmUp:
    """Waits for the clock of a GPU that has been idle: a T4 rests at 585 MHz and peaks at 1,590.

    `probe` keeps the GPU busy for a moment, and returns its clock in MHz.
    """

    def __init__(
        self, probe: Callable[[], float | None], rated_mhz: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._probe, self._clock = probe, clock
        self._target_mhz, self._highest_mhz = rated_mhz, 0.0

    def wait(self) -> None:
        """Loads the GPU until its clock is up. If it is awake, that costs one probe."""
        began = rose = self._clock()
        level = 0.0
        while mhz := self._probe():
            self._highest_mhz = max(self._highest_mhz, mhz)
            if mhz >= NEARLY * self._target_mhz:
                self._target_mhz = max(self._target_mhz, NEARLY * mhz)
                return
            now = self._clock()
            if NEARLY * mhz > level:
                level, rose = mhz, now
            if now - rose > PATIENCE_S or now - began > MAX_S:
                self._target_mhz = level
                return

    def check(self, row: Row) -> None:
        """Flags a burst that ran slow all the same. Where the row has no clock, the present one stands in."""
        is_known = Flag.COARSE_TIMER not in row["flags"]
        mhz = (is_known and row.get("sm_clock_mhz")) or self._probe()
        if mhz and mhz < LOW * self._highest_mhz:
            checks.flag(row, Flag.LOW_CLOCK)
