"""The timing protocols, and when to stop sampling. How a sample is taken is the sampler's business."""

import statistics
import time
from collections.abc import Callable, Sequence
from math import dist, sqrt
from typing import Generic, Protocol, TypeVar

from ...kernels.point import Timing
from ...kernels.workloads.base import SETTLE_S, SUSTAIN_S

S = TypeVar("S")

FIRST_SAMPLES = 3
MAX_SAMPLES = 15
KEPT_SAMPLES = 400  # of a sustained run
COARSE_TICK_NS = 500  # under this, the timer's step is small beside any loop's fixed costs
MIN_TICKS = 100  # in a launch whose time is known to 1%


class Sampler(Protocol, Generic[S]):
    noise_target: float

    def figure(self, sample: S) -> float:
        """What has to repeat: cycles where they are counted, or else time."""
        ...

    def warm_up(self, launches: int | None) -> None:
        """Launches without timing; with None, as often as this sampler needs to."""
        ...

    def sample(self, count: int) -> list[S]: ...

    def back_to_back(self, launches: int) -> list[S]:
        """Times exactly this many launches."""
        ...


def spread(figures: Sequence[float]) -> float | None:
    """The standard deviation over the mean."""
    if len(figures) < 2:
        return None
    mean = statistics.fmean(figures)  # statistics.stdev works in fractions, and is slow
    return dist(figures, [mean] * len(figures)) / sqrt(len(figures) - 1) / mean


def split(total: int, most: int) -> list[int]:
    return [min(most, left) for left in range(total, 0, -most)]


def typical(values: Sequence[float], mode: str) -> float:
    """The median of a burst, or the mean under sustained load, where slow stretches count."""
    return statistics.fmean(values) if mode == "sustained" else statistics.median(values)


def is_steady(figures: Sequence[float], target: float) -> bool:
    """Whether most samples lie within the target of the median, which one outlier then cannot move.

    A disturbance only ever adds time, so one much quicker sample puts the others in doubt.
    """
    middle = statistics.median(figures)
    is_close = statistics.median(abs(figure - middle) for figure in figures) <= target * middle
    return is_close and min(figures) >= 0.8 * middle


def is_too_short(time_us: float, tick_ns: int) -> bool:
    """Whether a launch's time, and the clock that follows from it, are spoilt by the timer's step."""
    return tick_ns >= COARSE_TICK_NS and 1e3 * time_us < MIN_TICKS * tick_ns


def collect(
    sampler: Sampler[S],
    mode: str,
    fixed: Timing | None = None,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
    load_s: float | None = None,
) -> list[S]:
    """Takes samples by the protocol. Throttled ones are kept, since the row names the throttle."""
    fixed, share = fixed or Timing(), load_s / (SETTLE_S + SUSTAIN_S) if load_s else 1
    if fixed.idle_s:
        sleep(fixed.idle_s)
    if mode == "sustained":
        for_seconds(sampler, share * SETTLE_S, clock)
    sampler.warm_up(fixed.warmup)
    if fixed.launches:
        return sampler.back_to_back(fixed.launches)
    if mode == "sustained":
        return for_seconds(sampler, share * SUSTAIN_S, clock)[-KEPT_SAMPLES:]
    samples = sampler.sample(FIRST_SAMPLES)
    while len(samples) < MAX_SAMPLES and not is_steady(
        list(map(sampler.figure, samples)), sampler.noise_target
    ):
        samples += sampler.sample(2)
    return samples


def for_seconds(sampler: Sampler[S], seconds: float, clock: Callable[[], float] = time.monotonic) -> list[S]:
    end = clock() + seconds
    samples = sampler.sample(FIRST_SAMPLES)
    while clock() < end:
        samples += sampler.sample(FIRST_SAMPLES)
    return samples
