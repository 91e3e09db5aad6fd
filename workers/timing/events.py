"""The one timer of whole launches.

A span is some launches in a row, replayed from a CUDA graph between two events. Whatever else is queued, to
restore or check buffers, lies between spans. The events' own cost is measured once, and taken off.
"""

import statistics
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from math import ceil, inf
from typing import Any, Protocol

from ...kernels.point import Timing
from ...kernels.row import Row
from ..cuda import graphs
from ..cuda.context import elapsed_us
from ..cuda.helper_kernels import BLOCK_LIMIT_US, HelperKernels
from ..cuda.run_context import RunContext
from . import protocol
from .clock import ClockReader
from .protocol import split

SAMPLE_US = {"burst": 2_000, "sustained": 30_000}
BRIEF_US = 100  # a sample of a point that cannot win
LONG_SPAN_US = 400  # which needs no other in a burst's sample, since each costs its restoring and checking
MAX_IN_A_ROW = 100
MAX_SPANS = {"burst": 8, "sustained": 16}  # in a sample, which keeps three inside the driver's launch queue
IDLE_SPANS, IDLE_LAUNCHES = 9, 8  # from which the events' cost is found
# The power controller remembers the last tens of milliseconds, so a burst waits out what came before it.
COOLDOWN_S = 0.1
COOLDOWN_PER_BUSY = 4  # after a short load, which then fills a fifth of what it remembers
BUSY_US = 350  # shorter samples draw too little energy to matter
HOLD_US = 30
OUTLASTED_BLOCKS = 2  # in a row, since one may be a stall of the host

Marks = tuple[Any, Any]  # the two events of a span
Span = Callable[[Callable[[], None]], Marks]


class Launches(Protocol):
    """What is timed."""

    def arrange(self, wanted: int) -> int:
        """Makes room for launches in a row, and returns how many of those wanted a span may have."""
        ...

    def prepare(self, counts: Collection[int]) -> None:
        """Makes spans of these lengths ready to queue."""
        ...

    def queue(self, counts: Sequence[int], span: Span) -> list[Marks]:
        """Queues one sample: a span of each length, and what must come between them."""
        ...


class Cooldown:
    """Until when the GPU must be idle before a burst."""

    def __init__(self) -> None:
        self._until = 0.0

    def after(self, busy_s: float = inf) -> None:
        self._until = max(self._until, time.monotonic() + min(COOLDOWN_S, COOLDOWN_PER_BUSY * busy_s))

    def wait(self) -> None:
        time.sleep(max(0.0, self._until - time.monotonic()))


COOLDOWN = Cooldown()  # a process has one GPU


class StreamBlocker:
    """Blocks the stream until a round of samples is queued, so that the host's pace is not timed.

    Under sustained load that is a rest, which raises the clock. So there a host that keeps up gets only a
    short lead. One that outlasts the block keeps up as well: it is waiting for room in the launch queue.
    """

    def __init__(self, helpers: HelperKernels, mode: str) -> None:
        self._helpers, self._is_sustained = helpers, mode == "sustained"
        self._host_us, self._outlasted = inf, 0

    @contextmanager
    def queuing(self, spans: int, device_us: float) -> Iterator[None]:
        """Surrounds the queuing of so many spans, each of which takes the GPU `device_us`."""
        fills_queue = self._outlasted == OUTLASTED_BLOCKS
        host_us = 0 if fills_queue else self._host_us
        is_blocked = not (self._is_sustained and device_us > 1.5 * host_us)
        if not is_blocked:
            self._helpers.hold(HOLD_US + 2 * host_us)
        began = time.perf_counter()
        with self._helpers.block_stream() if is_blocked else nullcontext():
            yield
        queued_us = 1e6 * (time.perf_counter() - began)
        self._host_us = queued_us / spans
        if is_blocked:
            self._outlasted = self._outlasted + 1 if queued_us >= BLOCK_LIMIT_US else 0


class EventTimer:
    """A sampler. A sample is the mean µs of a batch of launches, which each take about `launch_us`."""

    noise_target = 0.005

    def __init__(
        self,
        context: RunContext,
        launches: Launches,
        launch_us: float,
        mode: str,
        fixed: Timing | None = None,
        is_brief: bool = False,
    ) -> None:
        self._context, self._launches, self._mode, self._fixed = context, launches, mode, fixed
        self._is_brief = is_brief
        wanted = max(1, round((BRIEF_US if is_brief else SAMPLE_US[mode]) / launch_us))
        wanted = (fixed and fixed.launches) or (min(wanted, MAX_IN_A_ROW) if mode == "burst" else wanted)
        self._in_a_row = launches.arrange(min(wanted, MAX_IN_A_ROW))
        enough = ceil(LONG_SPAN_US / launch_us / self._in_a_row) if mode == "burst" else inf
        self._batch = self._in_a_row * int(min(wanted // self._in_a_row, MAX_SPANS[mode], enough))
        self._launch_us, self._blocker = launch_us, StreamBlocker(context.helpers, mode)
        self._clocks: list[float] = []  # of each sample since the warm-up
        self._overhead_us = context.keep(_span_overhead_us, partial(_span_overhead_us, context))

    def run(self, flops: float | None) -> Row:
        """Times by the point's protocol, and returns the columns."""
        self._launches.prepare([self._in_a_row])
        if self._is_brief:
            samples = self.sample(protocol.FIRST_SAMPLES)
        else:
            if self._mode == "burst" and self._launch_us * self._batch > BUSY_US:
                COOLDOWN.wait()
            samples = protocol.collect(self, self._mode, self._fixed)
        if self._mode == "sustained" or self._fixed:
            COOLDOWN.after()
        time_us = protocol.typical(samples, self._mode)
        return {
            "time_us": time_us,
            "event_time_us": time_us,
            "samples_us": samples,
            "noise": protocol.spread(samples),
            "tflops": None if flops is None else flops / time_us / 1e6,
            "sm_clock_mhz": statistics.fmean(self._clocks) if self._clocks else None,
        }

    def figure(self, sample: float) -> float:
        return sample

    def warm_up(self, launches: int | None) -> None:
        if launches != 0:
            self.back_to_back(launches or self._batch)
        self._clocks.clear()

    def sample(self, count: int) -> list[float]:
        return self._time([self._batch] * count)

    def back_to_back(self, launches: int) -> list[float]:
        batches = split(launches, self._in_a_row * MAX_SPANS["sustained"])
        times = [us for at in range(0, len(batches), 3) for us in self._time(batches[at : at + 3])]
        # A fixed protocol has one pair of events around all its launches, so their cost counts once.
        return [statistics.fmean(times, batches) + self._overhead_us / launches]

    def _time(self, batches: Sequence[int]) -> list[float]:
        samples = [split(batch, self._in_a_row) for batch in batches]
        self._launches.prepare({count for counts in samples for count in counts})
        span, clock = spans(self._context, total := sum(map(len, samples)))
        with self._blocker.queuing(total, self._launch_us * self._in_a_row):
            marks = [self._launches.queue(counts, span) for counts in samples]
        times = [sum(elapsed_us(*one) - self._overhead_us for one in found) for found in marks]
        if mhz := clock.mhz():
            self._clocks += [mhz] * len(batches)
        return [us / batch for us, batch in zip(times, batches, strict=True)]


def spans(context: RunContext, count: int) -> tuple[Span, ClockReader]:
    """What queues so many spans, and the clock that is read around each."""
    events, clock = iter(context.events(2 * count)), ClockReader(context, count)

    def span(launch: Callable[[], None]) -> Marks:
        first, last = next(events), next(events)
        with clock.span():
            first.record()
            launch()
            last.record()
        return first, last

    return span, clock


def _span_overhead_us(context: RunContext) -> float:
    """What a span takes beyond its launches' time in a row, from spans of one and of many idle kernels."""

    def idle(count: int) -> None:
        for _ in range(count):
            context.helpers.hold(0)

    series = [graphs.capture(partial(idle, count)).launcher() for count in (1, 1 + IDLE_LAUNCHES)]
    span, _ = spans(context, 2 * IDLE_SPANS)
    with context.helpers.block_stream():
        marks = [list(map(span, series)) for _ in range(IDLE_SPANS)]
    one, many = (statistics.median(elapsed_us(*each) for each in some) for some in zip(*marks, strict=True))
    return one - (many - one) / IDLE_LAUNCHES
