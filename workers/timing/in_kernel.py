"""The harness of a kernel that stamps its own loop (cuda/timed.cuh)."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...kernels.hardware import ceil_div
from ...kernels.hardware.dtypes import to_bytes
from ...kernels.plan import CHECKED_TRIPS, Analysis, LoopData, LoopPlan
from ...kernels.row import Flag, Row
from .. import checks
from ..checks import CheckedOutput, Evidence
from ..cuda import graphs
from ..cuda.context import POISON, Buffer, address, by_value, elapsed_us, set_bytes, upload
from ..cuda.guard_bands import GuardedBuffer
from ..cuda.helper_kernels import ExpectedValues, read_tallies
from ..cuda.run_context import RunContext
from ..measure import TimingResult
from ..tolerance import Tolerance
from . import events, protocol, timestamps
from .timestamps import STAMP, LaunchTimes

ARGUMENTS = np.dtype(
    [(name, "<u8") for name in ("operands", "initial", "metadata", "out", "stamps", "starts")]
    + [(name, "<u4") for name in ("trips", "lead_cycles", "first_slot", "slot_mask", "zero")],
    align=True,
)
STARTS_BYTES = 8 * 1024  # a word for every SM number
LAUNCHES_AT_ONCE = 16
# Streamed operands span this many times the L2, which keeps a part of any cycle of addresses.
STREAMED_L2S = 32


@dataclass(frozen=True)
class LoopInputs:
    """A loop's data on the card."""

    key: Hashable
    data: LoopData
    operands: Buffer
    initial: Buffer
    metadata: Buffer
    answer: ExpectedValues


def send(data: LoopData, is_exact: bool = False) -> LoopInputs:
    """Uploads the data. An answer that `is_exact` gets the output's type, to be compared bit for bit."""
    answer = ExpectedValues(None, tolerance=Tolerance(floor=np.finfo(float).max))  # any finite value
    if data.answer is not None and is_exact:
        answer = ExpectedValues(upload(to_bytes(data.answer, data.out_type)), data.out_type)
    elif data.answer is not None:
        limits = Tolerance.uniform(data.out_type, data.tolerance, float(abs(data.answer).max()))
        answer = ExpectedValues(upload(data.answer), tolerance=limits)
    operands, initial, metadata = map(upload, (data.operands, data.initial, data.metadata))
    return LoopInputs(object(), data, operands, initial, metadata, answer)


def inputs(context: RunContext, make: Callable[..., LoopData], *arguments: Hashable) -> LoopInputs:
    return context.keep((make, *arguments), lambda: send(make(*arguments)))


class LoopSample(NamedTuple):
    span: LaunchTimes
    event_us: float
    stamps: NDArray[Any]


class LoopHarness:
    """Samples a loop launch by launch. A fixed grid is timed whole instead, by the event timer."""

    is_checkable = True

    def __init__(
        self,
        context: RunContext,
        analysis: Analysis,
        row: Row,
        checked: LoopInputs,
        timed: LoopInputs,
        ceiling: float | None,
    ) -> None:
        assert isinstance(analysis.plan, LoopPlan) and checked.data.answer is not None
        self._context, self._plan, self._row, self.ceiling = context, analysis.plan, row, ceiling
        self._checked, self._timed, self._columns = checked, timed, checked.data.answer.size
        self._mode, self._fixed = analysis.settings["mode"], analysis.point.timing
        self._is_streamed = analysis.settings.get("operands") == "global"
        self._load_s = analysis.settings.get("load_s")
        # Memory refreshes and contends as it likes.
        self.noise_target = 0.002 if self._is_streamed else 0.0002
        # A plain burst's checks are queued behind its samples and read with them, since a wait for the GPU
        # takes as long as a launch. Anything else is disturbed by nothing between samples.
        self._is_plain = self._mode == "burst" and not (
            self._fixed or self._plan.fixed_grid or self._is_streamed
        )
        self._function = context.load(analysis, row)
        self._guarded = GuardedBuffer(context, "out", self._plan.blocks * self._plan.out_bytes_per_block)
        self._out = self._guarded[0]
        self._tallies = context.helpers.tallies(3)  # the checked launch, the last timed one, the guard bands
        self._graphs: dict[int, Callable[[], None]] = {}
        self._launch_bytes = STARTS_BYTES + self._plan.blocks * STAMP.itemsize
        self._arguments = np.zeros(1, ARGUMENTS)
        self._arguments["out"] = address(self._out)
        if not self._plan.fixed_grid:
            # Long enough for the last block of an SM to arrive and fetch its operands.
            self._arguments["lead_cycles"] = 8000 + 1000 * (self._plan.blocks_per_sm or 1)

    def check(self) -> Iterator[Evidence]:
        if not self._is_plain:
            self._queue_checked_launch()
            yield self._evidence()

    def time(self) -> TimingResult:
        plan, mode = self._plan, self._mode
        self._use(self._timed, plan.trips)
        if plan.fixed_grid:
            launch_us = min(sample.event_us for sample in self.sample(2))
            events.COOLDOWN.after()
            columns = events.EventTimer(self._context, self, launch_us, mode, self._fixed).run(plan.flops)
            samples = self.sample(protocol.FIRST_SAMPLES)
            figures, noisy_at = columns["samples_us"], 4 * events.EventTimer.noise_target
        else:
            samples = protocol.collect(self, mode, self._fixed, load_s=self._load_s)
            columns = _times(samples, plan, mode)
            figures, noisy_at = list(map(self.figure, samples)), 10 * self.noise_target
        if not protocol.is_steady(figures, noisy_at):
            checks.flag(self._row, Flag.NOISY)
        typical = sorted(samples, key=self.figure)[len(samples) // 2]
        if protocol.is_too_short(
            typical.span.time_us, timestamps.coarse_tick_ns(one.stamps for one in samples[:3])
        ):
            checks.flag(self._row, Flag.COARSE_TIMER)
        clocks = [sample.span.clock_mhz for sample in samples if sample.span.clock_mhz]
        steps_per_clk = plan.blocks * plan.steps / typical.span.sm_cycles
        columns |= {
            "sm_clock_mhz": protocol.typical(clocks, mode) if clocks else None,
            "cycles_per_instruction": typical.span.block_cycles / (plan.steps * plan.ilp),
            "bytes_per_clk_per_sm": steps_per_clk * plan.load_bytes_per_step,
        }
        if plan.fma_per_step:
            columns["fma_per_clk_per_sm"] = steps_per_clk * plan.fma_per_step
        return TimingResult(columns, timestamps.placement(typical.stamps))

    def check_timed(self) -> Evidence:
        if not self._is_plain:
            self._tally(1)
            self._guarded.count_damage(self._tallies[2])
        return self._evidence()

    def close(self) -> None:
        self._graphs.clear()

    def _queue_checked_launch(self) -> None:
        self._use(self._checked, CHECKED_TRIPS)
        self._reserve(1, "unread stamps")
        self._launch()
        self._tally(0)

    def _evidence(self) -> Evidence:
        found, out_type = read_tallies(self._tallies), self._checked.data.out_type
        outputs = [
            CheckedOutput("the output", out_type, found[0]),
            CheckedOutput("the timed output", out_type, found[1]),
        ]
        return Evidence(outputs, {"its output": np.array(found[2][:2]).view("u8").tolist()})

    def _use(self, given: LoopInputs, trips: int) -> None:
        operands = self._stream(given) if self._is_streamed else given.operands
        self._arguments["operands"] = address(operands)
        self._arguments["initial"] = address(given.initial)
        self._arguments["metadata"] = address(given.metadata)
        self._arguments["trips"] = trips
        self._given = given
        set_bytes(self._out, POISON)

    def _stream(self, given: LoopInputs) -> Buffer:
        context = self._context
        slot_bytes = self._plan.blocks * self._plan.warps * self._plan.unroll * given.operands.size
        slots = 1 << (ceil_div(STREAMED_L2S * (context.gpu.l2_bytes or 1), slot_bytes) - 1).bit_length()
        self._arguments["slot_mask"] = slots - 1
        return context.filled(
            "stream",
            slots * slot_bytes,
            given.key,
            lambda to: self._context.helpers.repeat(to, given.operands),
        )

    def _reserve(self, launches: int, name: str = "stamps") -> None:
        """Makes zeroed room for the starts and stamps of that many launches."""
        self._room = self._context.scratch(name, launches * self._launch_bytes)
        set_bytes(self._room, 0)

    def _launch(self, index: int = 0) -> None:
        starts = self._room.data.ptr + index * self._launch_bytes
        self._arguments["starts"], self._arguments["stamps"] = starts, starts + STARTS_BYTES
        self._function(self._plan.grid, self._plan.block, (by_value(self._arguments),))
        if self._is_streamed:  # the next launch goes on where this one ends, away from what the L2 holds
            self._arguments["first_slot"] += self._arguments["trips"]

    def _tally(self, slot: int) -> None:
        out_type, columns = self._given.data.out_type, self._columns
        self._context.helpers.tally(
            self._tallies[slot], self._guarded.copies, out_type, columns, columns, self._given.answer
        )

    def figure(self, sample: LoopSample) -> float:
        return sample.span.sm_cycles

    def warm_up(self, launches: int | None) -> None:
        self._reserve(1, "unread stamps")
        for _ in range(1 if launches is None else launches):
            self._launch()

    def _stamps(self, index: int) -> Buffer:
        return self._room[index * self._launch_bytes + STARTS_BYTES : (index + 1) * self._launch_bytes]

    def _queue_launches(self, count: int) -> list[events.Marks]:
        marks = self._context.events(count + 1)
        marks[0].record()
        for index in range(count):
            self._launch(index)
            marks[index + 1].record()
        return list(pairwise(marks))

    def sample(self, count: int) -> list[LoopSample]:
        self._reserve(count)
        marks, stamps = self._queue_launches(count), list(map(self._stamps, range(count)))
        if self._is_plain:
            self._tally(1)
            self._queue_checked_launch()
            self._guarded.count_damage(self._tallies[2])
            self._use(self._timed, self._plan.trips)
        samples = []
        for (first, last), written in zip(marks, stamps, strict=True):  # each is read while the next runs
            event_us, found = elapsed_us(first, last), self._context.read(written).view(STAMP)
            samples.append(LoopSample(timestamps.span(found), event_us, found))
        return samples

    def back_to_back(self, launches: int) -> list[LoopSample]:
        counts = protocol.split(launches, LAUNCHES_AT_ONCE)
        return [sample for count in counts for sample in self.sample(count)]

    def arrange(self, wanted: int) -> int:
        self._reserve(1, "unread stamps")
        return wanted

    def prepare(self, counts: Collection[int]) -> None:
        for count in set(counts) - self._graphs.keys():
            graph = graphs.capture(lambda count=count: [self._launch() for _ in range(count)])
            self._graphs[count] = graph.launcher()

    def queue(self, counts: Sequence[int], span: events.Span) -> list[events.Marks]:
        marks = []
        for count in counts:
            if self._is_streamed:  # a graph reads the same operands each time
                self._context.helpers.evict()
            marks.append(span(self._graphs[count]))
        return marks


def _times(samples: list[LoopSample], plan: LoopPlan, mode: str) -> Row:
    times = [sample.span.time_us for sample in samples]
    time_us = protocol.typical(times, mode)
    return {
        "time_us": time_us,
        "samples_us": times,
        "event_time_us": protocol.typical([sample.event_us for sample in samples], mode),
        "noise": protocol.spread([sample.span.sm_cycles for sample in samples]),
        "tflops": plan.flops / time_us / 1e6 if plan.flops and time_us else None,
    }
