"""Times a user's kernel as if its launches followed one another, though buffers are put back between them.

A span is a few launches in a row, each on its own copy of the buffers that change, between two events.
Putting back and checking happen between spans. The events' own cost is measured, and taken off.
"""

import random
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

from ....kernels.hardware import ceil_div
from ...cuda import events
from ...cuda.clock import Clock
from ...cuda.context import elapsed_us
from ...cuda.head_start import HeadStart
from ...cuda.tools import Tools
from .inputs import Inputs
from .launches import Launches, NewChange, Program

MOST_SPANS = {"burst": 8, "sustained": 16}  # in a sample, which keeps three inside the driver's launch queue
SPARE_L2 = 1 / 8  # that the copies may take, so that they push nothing out
SPARE_BYTES = 2**31  # that they may take where nothing stays in the L2 anyway
IDLE_SPANS, IDLE_LAUNCHES = 9, 8

Marks = tuple[Any, Any]


class SpanSampler:
    """A sample is the mean time of a batch of launches on one set of inputs, in µs."""

    noise_target = events.EventSampler.noise_target

    def __init__(
        self,
        tools: Tools,
        launches: Launches,
        inputs: Sequence[Inputs],
        mode: str,
        launch_us: float,
        is_cold: bool,
    ) -> None:
        self._tools, self._launches, self._inputs, self._mode = tools, launches, cycle(inputs), mode
        wanted = max(1, min(events.MOST_LAUNCHES, round(events.SAMPLE_US[mode] / launch_us)))
        l2_bytes, each = tools.context.gpu.l2_bytes or 0, max(launches.changed_bytes, 1)
        each += launches.read_bytes * is_cold
        spare = SPARE_BYTES if is_cold or each + launches.read_bytes > 1.5 * l2_bytes else SPARE_L2 * l2_bytes
        self._in_a_row = max(1, min(wanted, int(spare // each)))
        self._batch = min(wanted, MOST_SPANS[mode] * self._in_a_row)
        self.draws_power = launch_us * self._batch > events.BUSY_US
        self._head_start, self._span_us = HeadStart(tools.support, mode), launch_us * self._in_a_row
        self._is_cold, self._needs_lead_in = is_cold, not is_cold and launch_us < events.SAMPLE_US["burst"]
        self._clocks: list[float] = []  # of the calls since the warm-up
        self._overhead_us = _span_overhead_us(tools, launches.program)
        launches.arrange(self._in_a_row, is_cold)

    @property
    def clock_mhz(self) -> float | None:
        return statistics.fmean(self._clocks) if self._clocks else None

    def figure(self, sample: float) -> float:
        return sample

    def warm_up(self, launches: int | None) -> None:
        if launches != 0:
            self.back_to_back(launches or self._batch)
        self._clocks.clear()

    def sample(self, count: int) -> list[float]:
        return self._time([self._batch] * count)

    def back_to_back(self, launches: int) -> list[float]:
        batches = events.split(launches, self._batch)
        times = [us for at in range(0, len(batches), 3) for us in self._time(batches[at : at + 3])]
        # A fixed protocol has one pair of events around all its launches, so their cost counts once.
        return [statistics.fmean(times, batches) + self._overhead_us / launches]

    def _time(self, batches: Sequence[int]) -> list[float]:
        spans = sum(ceil_div(batch, self._in_a_row) for batch in batches)
        counts = {count for batch in batches for count in events.split(batch, self._in_a_row)}
        self._launches.prepare(counts | {1})
        spanner = _Spanner(self._tools, spans)
        with self._head_start.queuing(spans, self._span_us):
            timed = [self._queue(batch, spanner) for batch in batches]

        is_spoilt = self._launches.notice_changes()
        self._launches.settle(are_valid=not is_spoilt)
        if is_spoilt:
            raise NewChange
        self._clocks += [mhz for mhz in [spanner.clock.mhz()] * len(batches) if mhz]
        return [
            sum(elapsed_us(*span) - self._overhead_us for span in found) / batch
            for found, batch in zip(timed, batches, strict=True)
        ]

    def _queue(self, batch: int, span: "_Spanner") -> list[Marks]:
        launches, counts, spans = self._launches, events.split(batch, self._in_a_row), []
        launches.load(next(self._inputs))
        # A check is a rest for the tensor cores, so sustained load gets one in a sample.
        chosen = random.randrange(len(counts))
        is_disturbed = True
        for index, count in enumerate(counts):
            if (
                is_disturbed and self._needs_lead_in
            ):  # an untimed launch leaves the L2 as the kernel leaves it
                launches.put_back(1)
                launches.launch(1)
            launches.put_back(count)
            if self._is_cold:
                self._tools.support.evict()
            spans.append(span(partial(launches.launch, count)))
            if is_disturbed := self._mode == "burst" or index == chosen:
                launches.check(count)
        launches.watch_inputs()
        return spans


class _Spanner:
    """Queues spans: launches between two events, and around those two readings of the clock."""

    def __init__(self, tools: Tools, count: int) -> None:
        self._events, self.clock = iter(tools.context.events(2 * count)), Clock(tools, count)

    def __call__(self, launch: Callable[[], None]) -> Marks:
        first, last = next(self._events), next(self._events)
        with self.clock.span():
            first.record()
            launch()
            last.record()
        return first, last


def _span_overhead_us(tools: Tools, program: Program) -> float:
    """What a span takes beyond its launches' time in a row, from spans of one and of many idle kernels."""
    spanner = _Spanner(tools, 2 * IDLE_SPANS)

    def idle(count: int) -> None:
        for _ in range(count):
            tools.support.hold(0)

    series = [program.queued(partial(idle, count)) for count in (1, 1 + IDLE_LAUNCHES)]
    with tools.support.gate():
        spans = [list(map(spanner, series)) for _ in range(IDLE_SPANS)]
    one, many = (statistics.median(elapsed_us(*each) for each in some) for some in zip(*spans, strict=True))
    return one - (many - one) / IDLE_LAUNCHES
