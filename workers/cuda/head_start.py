"""Keeps the host's pace out of a round of samples, by queuing it while the card waits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from math import inf

from .support import GATE_LIMIT_US, Support

HOLD_US = 30
OUTLASTED_GATES = 2  # in a row, since one may be a stall of the host


class HeadStart:
    """A gate waits for the whole round. Under sustained load that is a rest, which raises the clock.

    So there a host that keeps up gets only a short hold. One that outlasts gates keeps up as well: it is
    waiting for room in the launch queue, as it does behind graphs of many nodes.
    """

    def __init__(self, support: Support, mode: str) -> None:
        self._support, self._is_sustained = support, mode == "sustained"
        self._host_us, self._outlasted = inf, 0

    @contextmanager
    def queuing(self, units: int, device_us: float) -> Iterator[None]:
        """For a round of that many units, over each of which the card takes `device_us`."""
        fills_queue = self._outlasted == OUTLASTED_GATES
        host_us = 0 if fills_queue else self._host_us
        is_gated = not (self._is_sustained and device_us > 1.5 * host_us)
        if not is_gated:
            self._support.hold(HOLD_US + 2 * host_us)
        began = time.perf_counter()
        with self._support.gate() if is_gated else nullcontext():
            yield
        queued_us = 1e6 * (time.perf_counter() - began)
        self._host_us = queued_us / units
        if is_gated:
            self._outlasted = self._outlasted + 1 if queued_us >= GATE_LIMIT_US else 0
