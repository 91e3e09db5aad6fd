"""Launches, verifies and times a kernel that stamps its own loop (cuda/timed.cuh)."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...kernels.hardware import ceil_div
from ...kernels.plan import CHECKED_TRIPS, Analysis, LoopData, LoopPlan
from ...kernels.row import Flag, Row
from .. import proof, stamps, timing
from ..stamps import STAMP, Span
from . import events
from .context import POISON, Buffer, address, by_value, elapsed_us, set_bytes, upload
from .guards import Guarded, require_no_damage
from .support import TALLIES, Answer
from .tools import Tools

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
class Inputs:
    """A loop's data on the card."""

    key: Hashable
    data: LoopData
    operands: Buffer
    initial: Buffer
    metadata: Buffer
    answer: Buffer | None


def inputs(tools: Tools, make: Callable[..., LoopData], *arguments: Hashable) -> Inputs:
    def send() -> Inputs:
        data = make(*arguments)
        answer = None if data.answer is None else upload(data.answer)
        operands, initial, metadata = map(upload, (data.operands, data.initial, data.metadata))
        return Inputs(key, data, operands, initial, metadata, answer)

    key = (make, *arguments)
    return tools.context.keep(key, send)


class Sample(NamedTuple):
    span: Span
    event_us: float
    stamps: NDArray[Any]


class Loop(timing.Sampler[Sample]):
    """One point's launches. As a sampler, each launch is a sample."""

    noise_target = 0.0002

    def __init__(self, tools: Tools, analysis: Analysis, row: Row, is_streamed: bool) -> None:
        assert isinstance(analysis.plan, LoopPlan)
        self._tools, self._plan, self._is_streamed = tools, analysis.plan, is_streamed
        self._function = tools.load(analysis, row)
        self.guarded = Guarded(tools, "out", self._plan.blocks * self._plan.out_bytes_per_block)
        self._out = self.guarded[0]
        if is_streamed:  # memory refreshes and contends as it likes
            self.noise_target = 0.002
        self.meanwhile: Callable[[], None] = lambda: None  # queues more work behind each batch of samples
        self._launch_bytes = STARTS_BYTES + self._plan.blocks * STAMP.itemsize
        self._arguments = np.zeros(1, ARGUMENTS)
        self._arguments["out"] = address(self._out)
        if not self._plan.fixed_grid:
            # Long enough for the last block of an SM to arrive and fetch its operands.
            self._arguments["lead_cycles"] = 8000 + 1000 * (self._plan.blocks_per_sm or 1)

    def use(self, given: Inputs, trips: int) -> None:
        operands = self._stream(given) if self._is_streamed else given.operands
        self._arguments["operands"] = address(operands)
        self._arguments["initial"] = address(given.initial)
        self._arguments["metadata"] = address(given.metadata)
        self._arguments["trips"] = trips
        self._given = given
        set_bytes(self._out, POISON)

    def _stream(self, given: Inputs) -> Buffer:
        context = self._tools.context
        slot_bytes = self._plan.blocks * self._plan.warps * self._plan.unroll * given.operands.size
        slots = 1 << (ceil_div(STREAMED_L2S * (context.gpu.l2_bytes or 1), slot_bytes) - 1).bit_length()
        self._arguments["slot_mask"] = slots - 1
        return context.filled(
            "stream", slots * slot_bytes, given.key, lambda to: self._tools.support.repeat(to, given.operands)
        )

    def reserve(self, launches: int, name: str = "stamps") -> Buffer:
        """Zeroed room for the starts and stamps of that many launches."""
        self._room = self._tools.context.scratch(name, launches * self._launch_bytes)
        set_bytes(self._room, 0)
        return self._room

    def launch(self, index: int = 0) -> None:
        starts = self._room.data.ptr + index * self._launch_bytes
        self._arguments["starts"], self._arguments["stamps"] = starts, starts + STARTS_BYTES
        self._function(self._plan.grid, self._plan.block, (by_value(self._arguments),))
        if self._is_streamed:  # the next launch goes on where this one ends, away from what the L2 holds
            self._arguments["first_slot"] += self._arguments["trips"]

    def tally(self, to: Buffer, columns: int) -> None:
        out_type, answer = self._given.data.out_type, Answer(self._given.answer)
        self._tools.support.tally(to, self.guarded.copies, out_type, columns, columns, answer)

    def figure(self, sample: Sample) -> float:
        return sample.span.sm_cycles

    def warm_up(self, launches: int | None) -> None:
        self.reserve(1, "unread stamps")
        for _ in range(1 if launches is None else launches):
            self.launch()

    def sample(self, count: int) -> list[Sample]:
        room, marks = self.reserve(count), self._tools.context.events(count + 1)
        marks[0].record()
        for index in range(count):
            self.launch(index)
            marks[index + 1].record()
        self.meanwhile()
        samples = []
        for index, (first, last) in enumerate(pairwise(marks)):  # each is read while the next runs
            event_us, at = elapsed_us(first, last), index * self._launch_bytes
            found = self._tools.context.read(room[at + STARTS_BYTES : at + self._launch_bytes]).view(STAMP)
            samples.append(Sample(stamps.span(found), event_us, found))
        return samples

    def back_to_back(self, launches: int) -> list[Sample]:
        return [sample for count in events.split(launches, LAUNCHES_AT_ONCE) for sample in self.sample(count)]


def measure(
    tools: Tools, analysis: Analysis, row: Row, checked: Inputs, timed: Inputs, is_streamed: bool = False
) -> float:
    """Verifies, times and observes residency. Returns the steps that an SM's blocks made per cycle."""
    plan, mode = analysis.plan, analysis.settings["mode"]
    assert isinstance(plan, LoopPlan) and checked.data.answer is not None
    columns = checked.data.answer.size
    loop = Loop(tools, analysis, row, is_streamed)
    # The checks are read together at the end, since a wait for the card takes as long as a launch.
    checks = tools.support.tallies(3)

    def check_answer() -> None:
        loop.use(checked, CHECKED_TRIPS)
        loop.warm_up(1)
        loop.tally(checks[0], columns)

    def check_all() -> None:
        set_bytes(checks, 0)
        loop.tally(checks[1], columns)
        check_answer()
        loop.guarded.count_damage(checks[2])
        loop.use(timed, plan.trips)

    # A plain burst's checks are queued while it runs. Anything else is disturbed by nothing between samples.
    is_plain = mode == "burst" and not (analysis.point.timing or plan.fixed_grid or is_streamed)
    if is_plain:
        loop.meanwhile = check_all
    else:
        check_answer()
    loop.use(timed, plan.trips)
    if plan.fixed_grid:
        events.time_launches(tools, loop.launch, plan.flops or 0.0, mode, analysis.point.timing, row)
        samples = loop.sample(timing.FIRST_SAMPLES)
    else:
        samples = timing.collect(loop, mode, analysis.point.timing)
        row |= _times(samples, plan, mode)
        if not timing.is_steady(list(map(loop.figure, samples)), 10 * loop.noise_target):
            proof.flag(row, Flag.NOISY)
    if not is_plain:
        loop.tally(checks[1], columns)
        loop.guarded.count_damage(checks[2])

    typical = sorted(samples, key=loop.figure)[len(samples) // 2]
    seen = stamps.placement(typical.stamps)
    found = checks.get()
    first, last = (proof.Comparison(*one) for one in found[:2].ravel().view(TALLIES).tolist())
    proof.verify(row, first, checked.data.tolerance)
    proof.require_finite(row, last, "the timed launch's output")
    require_no_damage(row, found[2].view("u8"), "its output")
    if plan.blocks_per_sm:
        proof.residency(row, seen, plan.blocks_per_sm, tools.context.gpu.sm_count)
    else:
        proof.within_occupancy(row, seen)
    seen_tick_ns = stamps.coarse_tick_ns(sample.stamps for sample in samples[:3])
    if timing.is_too_short(typical.span.time_us, max(seen_tick_ns, tools.context.gpu.timer_tick_ns)):
        proof.flag(row, Flag.COARSE_TIMER)
    clocks = [sample.span.clock_mhz for sample in samples if sample.span.clock_mhz]
    row |= {
        "sms_used": seen.sms_used,
        "observed_blocks_per_sm": seen.blocks_per_sm,
        "sm_clock_mhz": timing.typical(clocks, mode) if clocks else None,
        "cycles_per_instruction": typical.span.block_cycles / (plan.steps * plan.ilp),
    }
    return plan.blocks * plan.steps / typical.span.sm_cycles


def _times(samples: list[Sample], plan: LoopPlan, mode: str) -> Row:
    times = [sample.span.time_us for sample in samples]
    time_us = timing.typical(times, mode)
    return {
        "time_us": time_us,
        "samples_us": times,
        "event_time_us": timing.typical([sample.event_us for sample in samples], mode),
        "noise": timing.spread([sample.span.sm_cycles for sample in samples]),
        "tflops": plan.flops / time_us / 1e6 if plan.flops and time_us else None,
    }
