"""A loop under sustained load: its operands keep changing, and every launch is compared bit for bit."""

import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import cupy
import numpy as np

from ...kernels.workloads.microbench.chains import ChainsPlan
from ...results.words import counted
from ..checks import Evidence
from ..cuda.context import runtime, set_bytes, upload
from ..cuda.run_context import RunContext
from .events import Marks
from .in_kernel import STARTS_BYTES, LoopHarness, LoopInputs

REDRAW_S = 0.02  # at least between two sets of operands, so that drawing them never leaves the GPU idle


class MemoryCheck:
    """Patterns in a share of the free memory. Each pass checks the last one's, and writes the next."""

    def __init__(self, context: RunContext, percent: int) -> None:
        self._helpers, self._passes, self._seed = context.helpers, 0, secrets.randbits(63)
        self._words = cupy.empty(runtime.memGetInfo()[0] * percent // 100 // 8, np.uint64)
        self._found = upload(np.zeros(3, np.uint64))

    def queue_pass(self) -> None:
        self._helpers.scrub(self._found, self._words, self._seed, self._passes)
        self._passes += 1

    def objection(self) -> str | None:
        self.queue_pass()
        count, word, bits = self._found.get().view(np.uint64).tolist()
        place = f"byte {8 * word:,} of the {self._words.nbytes / 1e9:.1f} GB checked"
        return f"{counted(count, 'wrong word')} in memory, with bits {bits:#x} at {place}" if count else None


class CheckedLoad(LoopHarness):
    def __init__(self, *loop: Any, draw: Callable[[], LoopInputs], memory_percent: int | None) -> None:
        super().__init__(*loop)
        self._draw, self._drawn_at, self._launches = draw, time.monotonic(), 0
        self._wrong_by_sm = self._context.scratch("wrong words", STARTS_BYTES)
        set_bytes(self._wrong_by_sm, 0)
        self._memory_percent, self._memory = memory_percent, None

    def check(self) -> Iterator[Evidence]:
        self.sample(1)  # first, since this comparison can name the SM
        yield Evidence(verdicts=[self._objection()])
        yield from super().check()
        if self._memory_percent:
            self._memory = MemoryCheck(self._context, self._memory_percent)

    def check_timed(self) -> Evidence:
        verdicts = [self._objection(), self._memory.objection() if self._memory else None]
        return replace(super().check_timed(), verdicts=verdicts)

    def close(self) -> None:
        if self._memory:
            self._memory = None
            self._context.release()

    def warm_up(self, launches: int | None) -> None:
        self.back_to_back(1 if launches is None else launches)

    def _queue_launches(self, count: int) -> list[Marks]:
        events, given = self._context.events(2 * count), self._timed
        marks = list(zip(events[::2], events[1::2], strict=True))
        for index, (first, last) in enumerate(marks):
            self._use(given, self._plan.trips)
            first.record()
            self._launch(index)
            last.record()
            stamps = self._stamps(index)
            self._context.helpers.compare_bits(self._wrong_by_sm, self._out, given.answer.values, stamps)
        self._launches += count
        if self._memory:
            self._memory.queue_pass()
        if time.monotonic() - self._drawn_at > REDRAW_S:  # while the GPU works
            self._timed, self._drawn_at = self._draw(), time.monotonic()
        return marks

    def _objection(self) -> str | None:
        assert isinstance(self._plan, ChainsPlan)
        wrong, op = self._wrong_by_sm.get().view(np.uint64), self._plan.chains.op
        if not wrong.any():
            return None
        sms = ", ".join(map(str, wrong.nonzero()[0].tolist()))
        count = counted(int(wrong.sum()), "wrong word")
        return f"{count} from {op.family} {op.input_type} on SM {sms}, in {self._launches:,} launches"
