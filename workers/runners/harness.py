"""The harness of a whole kernel: which launches are checked, and what lies between the timed ones."""

import random
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from math import inf
from typing import Any

from numpy.typing import NDArray

from ...kernels.hardware import DTYPES
from ...kernels.plan import Analysis
from ...kernels.row import Flag, Row
from .. import checks
from ..checks import Evidence
from ..cuda.context import elapsed_us
from ..cuda.run_context import RunContext
from ..measure import TimingResult
from ..timing import protocol, timestamps
from ..timing.events import COOLDOWN, SAMPLE_US, EventTimer, Marks, Span
from .buffers import JobBuffers
from .job import InputSet, Job

LONE_LAUNCHES = 9  # on two cases
IN_A_ROW = 4  # on one case, since launches that follow one another closely can race where a lone one does not
SPARE_L2 = 1 / 8  # that a span's copies may take, so that they push nothing out
SPARE_BYTES = 2**30  # that they may take where nothing stays in the L2 anyway; twice as much misses the TLB
MEMORY_MARGIN = 1.1  # by which new inputs may take longer than the same inputs, written again
CACHE_MARGIN = 3  # likewise beside timed launches, whose buffers may stay in the L2
JITTER_US = 3
HOPELESS = 1.15  # times the best of a contest
STAMPED_LAUNCHES = 5  # since one launch's cycles scatter


class EventHarness:
    def __init__(self, context: RunContext, analysis: Analysis, job: Job, row: Row) -> None:
        self._context, self._analysis, self._job, self._row = context, analysis, job, row
        self._mode, self._is_cold = analysis.settings.get("mode", "burst"), analysis.cache == "cold"
        # Checks are rests for the tensor cores, which would change a sustained rate or another's protocol.
        self._is_unbroken = job.is_pure and bool(self._mode == "sustained" or analysis.point.timing)
        self._buffers = JobBuffers(context, job)
        self._launch_us = self._busy_us = self._time_us = 0.0
        self._stays_cold = False
        self._timed_cases = cycle(job.cases)

    @property
    def is_checkable(self) -> bool:
        return self._job.is_checkable

    @property
    def ceiling(self) -> float | None:
        job, gpu = self._job, self._context.gpu
        if job.is_scalar or (job.audit and not job.audit.has_tensor_code):
            return gpu.cuda_core_ceiling(min((DTYPES[array.type].bits for array in job.arrays), default=8))
        seen, sparsity = job.audit.fastest if job.audit else (None, 1)
        ceiling = gpu.ceiling(seen or ("tf32" if job.input_type == "f32" else job.input_type))
        if not (ceiling or seen):  # nothing says what a library multiplies
            ceiling = gpu.ceiling("s8") or gpu.ceiling("f16")
        return ceiling and ceiling * sparsity

    def close(self) -> None:
        self._job.close()

    def check(self) -> Iterator[Evidence]:
        self._buffers.begin()
        yield from self._check(self._job.cases)
        for cases in self._job.more_cases(self._buffers.changed):
            yield from self._check(cases)

    def _check(self, cases: Sequence[InputSet]) -> Iterator[Evidence]:
        """Checks launches on one set, or on two twice in turn, which shows a kernel that remembers."""
        buffers, is_pair = self._buffers, len(cases) > 1
        is_lone = is_pair or not buffers.may_repeat or IN_A_ROW * buffers.changed_bytes > SPARE_BYTES
        count = 1 if is_lone else IN_A_ROW
        if count not in buffers.series:
            buffers.make_copies(count)
            buffers.bind([count])
        events = self._context.events(2 * (LONE_LAUNCHES if is_pair else 1))
        marks = list(zip(events[::2], events[1::2], strict=True))
        for number, (first, last) in enumerate(marks):
            buffers.load(cases[(number + 1) // 2 % len(cases)], again=True)
            buffers.restore_outputs(count)
            with self._context.helpers.block_stream():
                first.record()
                buffers.series[count].launch()
                last.record()
            buffers.compare(count)
            if is_pair and not number:  # most wrong kernels are spared the rest
                yield buffers.evidence()
        evidence, times = buffers.evidence(), [elapsed_us(*span) / count for span in marks]
        self._launch_us, self._busy_us = min(times), self._busy_us + count * sum(times)
        if is_pair:
            limit_us = MEMORY_MARGIN * statistics.median(times[2::2]) + JITTER_US
            evidence = replace(evidence, fresh_us=min(times[1::2]), fresh_limit_us=limit_us)
        yield evidence

    def try_out(self) -> float:
        """A launch's time in µs, roughly."""
        next(self.check())
        return self._launch_us

    def timer(self, launch_us: float, is_brief: bool = False) -> EventTimer:
        self._launch_us = launch_us
        return EventTimer(self._context, self, launch_us, self._mode, self._analysis.point.timing, is_brief)

    def _run_timer(self) -> Row:
        """Times the point, and only briefly if that shows it to be far slower than its contest's best."""
        point, flops = self._analysis.point, self._analysis.plan.flops
        hopeless_us = HOPELESS * self._context.fastest_us.get(point.contest, inf)
        if self._mode == "burst" and not point.timing and self._launch_us > hopeless_us + JITTER_US:
            columns = self.timer(self._launch_us, is_brief=True).run(flops)
            if min(columns["samples_us"]) > hopeless_us:
                checks.flag(self._row, Flag.BRIEF)
                return columns
        return self.timer(self._launch_us).run(flops)

    def time(self) -> TimingResult:
        COOLDOWN.after(self._busy_us / 1e6)
        columns = self._run_timer()
        if self._buffers.notice_changes():  # then its launches did not all start alike
            self._buffers.evidence()
            return self.time()
        is_steady = protocol.is_steady(columns["samples_us"], 4 * EventTimer.noise_target)
        if self._mode == "burst" and not is_steady:
            checks.flag(self._row, Flag.NOISY)
        self._time_us, row = columns["time_us"], self._row
        if len(self._buffers.changed) > sum(array.rows > 0 for array in self._job.arrays):
            checks.flag(row, Flag.CHANGES_INPUT)
        self._job.finish(row)
        if not (flops := self._analysis.plan.flops):
            return TimingResult(columns)
        if self._job.stamps is not None:
            launches = [self._stamped_launch() for _ in range(STAMPED_LAUNCHES)]
            cycles = statistics.median(timestamps.span(blocks).sm_cycles for blocks in launches)
            columns["fma_per_clk_per_sm"] = flops / 2 / cycles
            return TimingResult(columns, timestamps.placement(launches[0]))
        # Blocks are dealt out over the SMs, so as many SMs run as there are blocks, up to all of them.
        sm_count = self._context.gpu.sm_count
        sms = min(row.get("grid_blocks", sm_count), sm_count) if row.get("kernel_count") == 1 else sm_count
        if mhz := columns["sm_clock_mhz"]:
            columns["fma_per_clk_per_sm"] = flops / 2 / (columns["time_us"] * mhz * sms)
        return TimingResult(columns)

    def _stamped_launch(self) -> NDArray[Any]:
        assert self._job.stamps is not None
        if self._is_cold:
            self._context.helpers.evict()
        self._buffers.series[1].launch()
        return self._job.stamps.get().view(timestamps.STAMP)

    def check_timed(self) -> Evidence:
        if not self._job.is_pure:
            return self._buffers.evidence()
        # Its outputs were not poisoned before every launch.
        limit_us = CACHE_MARGIN * self._time_us + JITTER_US
        return replace(self._buffers.evidence(), fresh_us=self._launch_us, fresh_limit_us=limit_us)

    def arrange(self, wanted: int) -> int:
        """Gives each launch of a span its own copy of the buffers that change, and if cold of all."""
        gpu, job = self._context.gpu, self._job
        total, l2_bytes = sum(array.bytes for array in job.arrays), gpu.l2_bytes or 0
        spare = min(SPARE_BYTES, (gpu.memory_bytes or 0) // 16)
        if self._is_cold:
            count = 1 if job.has_own_data else spare // max(total, 1)
        elif job.is_pure:
            count = wanted
        else:
            room = spare if total > 1.5 * l2_bytes else SPARE_L2 * l2_bytes
            count = room // max(self._buffers.changed_bytes, 1)
        count = max(1, min(wanted, int(count))) if self._buffers.may_repeat else 1
        self._buffers.make_copies(1 if job.is_pure and not self._is_cold else count, self._is_cold)
        self._stays_cold = self._is_unbroken and count * (self._analysis.plan.bytes or 0) > 2 * l2_bytes
        return count

    def prepare(self, counts: Collection[int]) -> None:
        is_lone_unused = self._is_cold and not self._job.is_pure  # no lead-in, and no stamps
        self._buffers.bind(counts if is_lone_unused else {1, *counts})

    def queue(self, counts: Sequence[int], span: Span) -> list[Marks]:
        self._buffers.load(next(self._timed_cases))
        if self._is_unbroken:
            return self._queue_unbroken(counts, span)
        chosen = random.randrange(len(counts))  # sustained load gets one check in a sample
        # A kernel that must be exact under load is there to test the GPU, so each of its launches is checked.
        kernel = self._analysis.point.kernel
        is_test = self._mode == "sustained" and kernel and kernel.tolerance == 0
        needs_lead_in = not (self._is_cold or is_test) and self._launch_us < SAMPLE_US["burst"]
        marks, is_disturbed = [], True
        for index, count in enumerate(counts):
            if is_disturbed and needs_lead_in:  # an untimed launch leaves the L2 as the kernel leaves it
                self._buffers.restore_outputs(1)
                self._buffers.series[1].launch()
            self._buffers.restore_outputs(count)
            if self._is_cold:
                self._context.helpers.evict()
            marks.append(span(self._buffers.series[count].launch))
            if is_disturbed := self._mode == "burst" or is_test or index == chosen:
                self._buffers.compare(count)
        return marks

    def _queue_unbroken(self, counts: Sequence[int], span: Span) -> list[Marks]:
        self._buffers.restore_outputs(1)
        marks = []
        for count in counts:
            # The copies push one another out, but not what was there before, if their loads are evict-first.
            if self._is_cold and not (self._stays_cold and marks):
                self._context.helpers.evict()
            marks.append(span(self._buffers.series[count].launch))
        self._buffers.compare(1)
        return marks


def timers_for(context: RunContext, analysis: Analysis, jobs: Sequence[Job]) -> list[EventTimer]:
    """Timers that may take turns, for pure jobs with equal buffers. Their outputs are not judged."""
    harnesses = [EventHarness(context, analysis, job, {}) for job in jobs]
    launch_us = min(harness.try_out() for harness in harnesses)  # one for all, so that they share the copies
    return [harness.timer(launch_us) for harness in harnesses]
