"""What the blocks' stamps (cuda/timed.cuh) say of one launch: its cycles, its time, and who ran where."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

STAMP = np.dtype([(name, "<i8") for name in ("sm", "first_cycle", "last_cycle", "first_ns", "last_ns")])


class Placement(NamedTuple):
    sms_used: int
    blocks_per_sm: float  # the most that were seen together on an SM, the mean over SMs
    is_even: bool  # every SM that ran blocks ran as many
    all_overlap: bool  # at some moment each SM held all of its blocks


class LaunchTimes(NamedTuple):
    time_us: float  # from the first block's start to the last one's end
    sm_cycles: int  # summed over SMs, each from its first start to its last end
    block_cycles: float  # the mean over blocks
    clock_mhz: float | None  # None if the launch was shorter than a tick of the timer


def _by_sm(stamps: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """A row of words for each stamp, in order of SM, and where each SM's begin. SM numbers can have gaps."""
    ordered = stamps.view(np.int64).reshape(len(stamps), -1).take(stamps["sm"].argsort(), axis=0)
    sms, is_first = ordered[:, 0], np.empty(len(stamps), bool)
    is_first[0], is_first[1:] = True, sms[1:] != sms[:-1]
    return ordered, is_first.nonzero()[0]


def span(stamps: NDArray[Any]) -> LaunchTimes:
    """Sums up one launch, in few calls to NumPy, since those are a tenth of a burst point's time."""
    ordered, starts = _by_sm(stamps)
    firsts, lasts = ordered[:, 1::2], ordered[:, 2::2]  # each in cycles and ns
    cycles, ns = (np.maximum.reduceat(lasts, starts) - np.minimum.reduceat(firsts, starts)).sum(0).tolist()
    return LaunchTimes(
        int(lasts[:, 1].max() - firsts[:, 1].min()) / 1e3,
        cycles,
        int((lasts[:, 0] - firsts[:, 0]).sum()) / len(stamps),
        1e3 * cycles / ns if ns else None,
    )


def coarse_tick_ns(launches: Iterable[NDArray[Any]]) -> int:
    """The timer's step if these launches show it to be a microsecond, or 0. Two readings may be chance."""
    readings = {ns for stamps in launches for block in stamps[:4].tolist() for ns in block[3:]}
    fitting = (tick for tick in (1000, 1024) if not any(ns % tick for ns in readings))
    return next(fitting, 0) if len(readings) > 2 else 0


def placement(stamps: NDArray[Any]) -> Placement:
    ordered, starts = _by_sm(stamps)
    blocks = [end - start for start, end in pairwise([*starts.tolist(), len(stamps)])]
    # Walk each SM's starts and ends in order. The count is back at 0 before the next SM's begin.
    change = 1 - 2 * (np.arange(2 * len(stamps)) & 1)
    running = change[np.lexsort((change, ordered[:, 1:3].ravel(), ordered[:, 0].repeat(2)))].cumsum()
    together = np.maximum.reduceat(running, 2 * starts).tolist()
    return Placement(len(starts), sum(together) / len(starts), len(set(blocks)) == 1, together == blocks)
