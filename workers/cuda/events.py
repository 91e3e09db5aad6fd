"""Times whole launches by CUDA events."""

import statistics
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import inf

from ...kernels.point import Timing
from ...kernels.row import Flag, Row
from .. import proof, timing
from .context import elapsed_us
from .head_start import HeadStart
from .tools import Tools

SAMPLE_US = {"burst": 2_000, "sustained": 30_000}
MOST_LAUNCHES = 100  # in a sample, which keeps three samples well inside the driver's launch queue
MOST_QUEUED = 500
# The power controller remembers the last tens of milliseconds, so a burst waits out what came before it.
REST_S = 0.1
REST_PER_BUSY = 4  # after a short load, which then fills a fifth of what it remembers
BUSY_US = 1_000  # shorter samples draw too little energy to matter


class Rest:
    """Until when the card must be idle before a burst."""

    def __init__(self) -> None:
        self._until = 0.0

    def after(self, busy_s: float = inf) -> None:
        self._until = max(self._until, time.monotonic() + min(REST_S, REST_PER_BUSY * busy_s))

    def wait(self) -> None:
        time.sleep(max(0.0, self._until - time.monotonic()))


REST = Rest()  # a process has one card


class EventSampler:
    """A sample is the mean time of a batch of launches, in µs. They are queued before the first starts."""

    noise_target = 0.005

    def __init__(self, tools: Tools, launch: Callable[[], None], mode: str) -> None:
        self._tools, self._launch, self._mode = tools, launch, mode
        self._head_start, self._device_us = HeadStart(tools.support, mode), 0.0
        self._time(1, 1)
        self._batch = self._batch_near(max(1, round(SAMPLE_US[mode] / self._device_us)))
        self.draws_power = self._device_us * self._batch > BUSY_US

    def _batch_near(self, launches: int) -> int:
        return min(MOST_LAUNCHES, launches)

    def _prepare(self, launches: int) -> Sequence[Callable[[], None]]:
        """The calls that queue the next so many launches. Each is made once, in order."""
        return [self._launch] * launches

    def figure(self, sample: float) -> float:
        return sample

    def warm_up(self, launches: int | None) -> None:
        for call in self._prepare(self._batch if launches is None else launches):
            call()

    def sample(self, count: int) -> list[float]:
        return self._time(count, self._batch)

    def back_to_back(self, launches: int) -> list[float]:
        batches = split(launches, MOST_QUEUED)
        return [statistics.fmean([self._time(1, batch)[0] for batch in batches], batches)]

    def _time(self, count: int, launches: int) -> list[float]:
        events, batches = (
            self._tools.context.events(count + 1),
            [self._prepare(launches) for _ in range(count)],
        )
        with self._head_start.queuing(count * launches, self._device_us):
            events[0].record()
            for event, batch in zip(events[1:], batches, strict=True):
                for call in batch:
                    call()
                event.record()
        samples = [elapsed_us(first, last) / launches for first, last in pairwise(events)]
        self._device_us = samples[-1]
        return samples


def split(total: int, most: int) -> list[int]:
    return [min(most, left) for left in range(total, 0, -most)]


def time_launches(
    tools: Tools, launch: Callable[[], None], flops: float, mode: str, fixed: Timing | None, row: Row
) -> None:
    time_samples(EventSampler(tools, launch, mode), flops, mode, fixed, row)


def time_samples(
    sampler: timing.Sampler[float],
    flops: float,
    mode: str,
    fixed: Timing | None,
    row: Row,
    busy_s: float = inf,
) -> None:
    """`busy_s` is how long the card has worked on the point so far, where that is known."""
    if mode == "burst" and sampler.draws_power:
        REST.after(busy_s)
        REST.wait()
    samples = timing.collect(sampler, mode, fixed)
    if mode == "sustained" or fixed:
        REST.after()
    time_us = timing.typical(samples, mode)
    row |= {
        "time_us": time_us,
        "event_time_us": time_us,
        "samples_us": samples,
        "noise": timing.spread(samples),
        "tflops": flops / time_us / 1e6,
    }
    if mode == "burst" and not timing.is_steady(samples, 4 * sampler.noise_target):
        proof.flag(row, Flag.NOISY)


def bound_by_clock(tools: Tools, row: Row, input_type: str | None, is_sparse: bool = False) -> None:
    """With no cycle count, the bound holds the rate against the card at its highest clock."""
    gpu = tools.context.gpu
    ceiling = gpu.ceiling(input_type)
    ceiling_tflops = ceiling and 2 * ceiling * (1 + is_sparse) * gpu.sm_count * tools.highest_clock_mhz / 1e6
    proof.bound(row, row["tflops"] or 0.0, ceiling_tflops, "TFLOP/s")
