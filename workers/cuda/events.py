"""Times whole launches by CUDA events."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

from ...kernels.point import Timing
from ...kernels.row import Flag, Row
from .. import proof, timing
from .context import elapsed_us
from .tools import Tools

SAMPLE_US = {"burst": 2_000, "sustained": 30_000}
MOST_LAUNCHES = 100  # in a sample, which keeps three samples well inside the driver's launch queue
MOST_QUEUED = 500
# The power controller remembers the last tens of milliseconds, so a burst waits out what came before it.
REST_S = 0.1
BUSY_US = 1_000  # shorter samples draw too little energy to matter


class EventSampler:
    """A sample is the mean time of a batch of launches, in µs. They are queued before the first starts."""

    noise_target = 0.005

    def __init__(self, tools: Tools, launch: Callable[[], None], mode: str) -> None:
        self._tools, self._launch, self._mode = tools, launch, mode
        self._host_us = self._device_us = 0.0
        self._time(1, 1)
        self._batch = max(1, min(MOST_LAUNCHES, round(SAMPLE_US[mode] / self._device_us)))
        self.draws_power = self._device_us * self._batch > BUSY_US

    def figure(self, sample: float) -> float:
        return sample

    def warm_up(self, launches: int | None) -> None:
        for _ in range(self._batch if launches is None else launches):
            self._launch()

    def sample(self, count: int) -> list[float]:
        return self._time(count, self._batch)

    def back_to_back(self, launches: int) -> list[float]:
        batches = split(launches, MOST_QUEUED)
        return [statistics.fmean([self._time(1, batch)[0] for batch in batches], batches)]

    def _time(self, count: int, launches: int) -> list[float]:
        events = self._tools.context.events(count + 1)
        with head_start(self._tools, self._host_us, self._device_us, self._mode):
            events[0].record()
            began = time.perf_counter()
            for event in events[1:]:
                for _ in range(launches):
                    self._launch()
                event.record()
        self._host_us = 1e6 * (time.perf_counter() - began) / (count * launches)
        samples = [elapsed_us(first, last) / launches for first, last in pairwise(events)]
        self._device_us = samples[-1]
        return samples


def split(total: int, most: int) -> list[int]:
    return [min(most, left) for left in range(total, 0, -most)]


def head_start(tools: Tools, host_us: float, device_us: float, mode: str) -> AbstractContextManager[None]:
    """Under sustained load a gate is a rest, which raises the clock, so it is left out if Python keeps up."""
    if mode == "sustained" and device_us > 1.5 * host_us:
        tools.support.hold(30 + 2 * host_us)
        return nullcontext()
    return tools.support.gate()


def time_launches(
    tools: Tools, launch: Callable[[], None], flops: float, mode: str, fixed: Timing | None, row: Row
) -> None:
    time_samples(EventSampler(tools, launch, mode), flops, mode, fixed, row)


def time_samples(
    sampler: timing.Sampler[float], flops: float, mode: str, fixed: Timing | None, row: Row
) -> None:
    if mode == "burst" and sampler.draws_power:
        time.sleep(REST_S)
    samples = timing.collect(sampler, mode, fixed)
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


def bound_by_clock(tools: Tools, row: Row, input_type: str | None, sparsity: int = 1) -> None:
    """With no cycle count, the bound holds the rate against the card at its highest clock."""
    gpu = tools.context.gpu
    ceiling = gpu.ceiling(input_type)
    ceiling_tflops = ceiling and 2 * ceiling * sparsity * gpu.sm_count * tools.highest_clock_mhz / 1e6
    proof.bound(row, row["tflops"] or 0.0, ceiling_tflops, "TFLOP/s")
