"""The values that a user's kernel is given, and their right answers. Both are kept for the next points."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import cupy
import numpy as np

from ....kernels.axes import suggest
from ....kernels.errors import Failed, Rejected
from ....kernels.hardware import DTYPES, SEED, draw
from ....kernels.plan import Analysis
from ....kernels.workloads.custom import UserPlan, python_values
from ....kernels.workloads.custom.arguments import Argument
from ...cuda.context import POISON, Buffer, set_bytes, upload
from ...cuda.helper_kernels import Copies, ExpectedValues
from ...cuda.run_context import RunContext
from ...python.setup_buffers import FROM_SETUP, Layout, buffers_under, require_axes_kept
from ...timing.events import COOLDOWN
from ..job import Buffers, BufferSpec, InputSet, answers_of, output_array
from .setup_reference_check import NO_SETUP, Check, Reference, Setup, UntimedFunction

DRAWN_ON_GPU = ("f16", "bf16", "tf32", "f32")  # which every GPU can round to, far quicker than the host


def array_of(buffer: Argument) -> BufferSpec:
    if buffer.output:
        return output_array(buffer.name, buffer.type, buffer.shape)
    return BufferSpec(buffer.name, buffer.type, buffer.bytes)


class UserInputs:
    """A point's arguments, with what `setup` made of them, and its reference and check."""

    def __init__(
        self, context: RunContext, analysis: Analysis, entry_takes: Callable[[str], bool] = lambda _: False
    ) -> None:
        plan, kernel = analysis.plan, analysis.point.kernel
        assert isinstance(plan, UserPlan) and kernel
        self._context, self._analysis, self._kernel = context, analysis, kernel
        self._declared = plan.arguments
        self._reference = kernel.reference and Reference(kernel.reference, kernel.arrays)
        self.check = kernel.check and Check(kernel.check, kernel.arrays)
        self.outputs = {one.name: Layout.of(one) for one in plan.arguments if one.output}
        self.output_order = list(self.outputs)  # of a tuple that a function returns

        # What the user's functions may take by name. An array stands there as its place in a buffer.
        self.names = python_values(kernel, analysis.settings, context.gpu)
        setup = kernel.setup and Setup(kernel.setup, kernel.arrays)
        self._made = made = setup.made(context, self.names, plan.arguments) if setup else NO_SETUP
        if setup:
            require_axes_kept(made.tree, analysis.point.axes, setup.takes)
        others = [one for one in plan.arguments if one.name not in made.tree]
        self.names |= {one.name: Layout.of(one) if one.size else one.number for one in others} | made.tree
        self._buffers = {one.name: one for one in others if one.size}
        self._buffers |= {one.name: replace(one, fill=FROM_SETUP) for one in made.buffers}

        listed = {one.name for one in plan.arguments}
        passed = {name: value for name, value in self.names.items() if name in listed or entry_takes(name)}
        self._launched = buffers_under(passed)
        for name, value in made.tree.items() if listed else ():
            is_read = any(one.takes(name) for one in (self._reference, self.check) if one)
            if not (name in passed or is_read or buffers_under([value]) & self._launched):
                raise Failed(f"setup returns {name}, which nothing takes{suggest(name, listed, 'argument')}")

    @property
    def buffers(self) -> list[Argument]:
        """Those of a launch."""
        return [one for one in self._buffers.values() if one.name in self._launched]

    def add_output(self, output: Argument, layout: Layout) -> None:
        self._buffers[output.name], self.outputs[output.name] = output, layout
        self._launched.add(output.name)

    def values(self, number: int, random: Collection[str] = ()) -> dict[str, Buffer]:
        """One of the two sets, by `setup` and the fills. The buffers in `random` are not zeros."""
        values = dict(self._made.values[number])
        for index, one in enumerate(self._declared):
            if one.fill and one.name in self._buffers.keys() - values.keys():
                drawn = (index, one.size, one.type, "normal" if one.name in random else one.fill, number)
                values[one.name] = self._context.remember(drawn, one.bytes, partial(self._drawn, *drawn))
        return values

    def cases(self, random: Collection[str] = ()) -> list[InputSet]:
        sets = [self.values(number, random) for number in (0, 1)]
        return list(map(InputSet, sets, self._answers(sets, random)))

    def judge(self, case: InputSet, outputs: Buffers) -> str | None:
        """What the user's check has against these outputs of a launch."""
        assert self.check
        given = self._given(self.check, self.names | self.outputs, {**case.values, **outputs})
        return self.check.objection(given)

    def zeroed_operands(self) -> list[Argument]:
        """The zero-filled buffers that the answer depends on. The others are counters and workspaces."""
        zeros = [one for one in self.buffers if one.fill == "zeros"]
        checked = [one for one in zeros if self.check and self.check.takes(one.name) and not one.output]
        read = [one for one in zeros if self._reference and self._reference.takes(one.name)]
        zeroed = {one.name: one for one in read if one not in checked}

        def case(random: Collection[str]) -> InputSet | None:
            try:
                return self.cases(random)[0]
            except Failed:
                return None

        if not zeroed or self.are_equal(full := case(zeroed), case(())):
            return checked
        # One at a time among random others, since a product of two zero matrices depends on neither alone.
        needed = [name for name in zeroed if not self.are_equal(case(zeroed.keys() - {name}), full)]
        return checked + [zeroed[name] for name in needed]

    def are_equal(self, first: InputSet | None, second: InputSet | None) -> bool:
        """Whether they have the same answers."""
        if not (first and second and first.answers):
            return False
        pairs = [(one.values, second.answers[name].values) for name, one in first.answers.items()]
        return self._are_same(pairs)

    def ignores_seed(self, first: InputSet, second: InputSet) -> bool:
        """Whether `setup` leaves a launch the same inputs twice, on which it could remember its answer."""
        pairs = [(first.values[name], second.values[name]) for name in first.values.keys() & self._launched]
        return bool(self._kernel.setup) and self._are_same(pairs)

    def _are_same(self, pairs: list[tuple[Buffer, Buffer]]) -> bool:
        differ = self._context.scratch("differ", 1)
        set_bytes(differ, 0)
        for first, second in pairs:
            self._context.helpers.notice_change(differ, Copies(first.data.ptr, first.size), second.data.ptr)
        return not differ.get()[0]

    def _given(self, function: UntimedFunction, names: Mapping[str, Any], values: Buffers) -> dict[str, Any]:
        """What the function takes, in copies that it may change."""

        @cache
        def copy(name: str) -> Buffer:
            if name in values:
                return values[name].copy()
            set_bytes(poisoned := cupy.empty(self._buffers[name].bytes, np.uint8), POISON)
            return poisoned

        self._latest_copies = copy  # a table of addresses does not keep its targets alive
        return {name: function.handed(value, copy) for name, value in names.items() if function.takes(name)}

    def _answers(
        self, sets: list[dict[str, Buffer]], random: Collection[str]
    ) -> list[dict[str, ExpectedValues]]:
        """Runs the reference on both sets, unless it has run on all that it reads of this point."""
        if not (reference := self._reference):
            return [{}, {}]
        settings, stated = self._analysis.settings, self._kernel.tolerance
        inputs = [one for one in self.buffers if one.fill]
        outputs = {name: self._buffers[name] for name in self.outputs}
        rounding = (
            sorted({*(one.type for one in inputs), *filter(None, [settings.get("input_type")])}),
            max(sum(one.size or 0 for one in inputs), (self._analysis.plan.flops or 0) / 2),
            settings.get("accumulate_type"),
            {one.name: stated if one.tolerance is None else one.tolerance for one in outputs.values()},
            self._kernel.is_declared,
        )

        def answers_to(values: Buffers) -> dict[str, Any]:
            given = self._given(reference, self.names, values)
            answers = reference.answers(given, outputs, self.output_order)
            lacking, extra = outputs.keys() - answers.keys(), answers.keys() - outputs.keys()
            if lacking and (extra or not (self.check and answers)):  # a check may stand in for some
                raise Failed(
                    f"the reference gave no {min(lacking)}; return it, or a dict of the outputs by name"
                )
            if extra and not self._kernel.is_declared:
                raise Rejected(
                    f"verification: the function returns no array for the reference's {min(extra)}"
                )
            return {
                name: reference.values(outputs[name], answers[name]) for name in answers if name in outputs
            }

        def work_out() -> list[dict[str, ExpectedValues]]:
            expected = list(map(answers_to, sets))
            answered = [array_of(one) for one in outputs.values() if one.name in expected[0]]
            answers = answers_of(self._context.helpers, expected, answered, *rounding)
            COOLDOWN.after()
            return answers

        read = {name: value for name, value in self.names.items() if reference.takes(name)}
        fills = [(at, one, one.name in random) for at, one in enumerate(self._declared) if one.name in read]
        asked = self._kernel.reference, self._kernel.arrays, bool(self.check), self.output_order
        key = repr((asked, self._made.serial, read, fills, outputs, rounding))
        return self._context.remember(key, sum(16 * (one.size or 0) for one in outputs.values()), work_out)

    def _drawn(self, index: int, size: int, type_name: str, fill: str, number: int) -> Buffer:
        if type_name in DRAWN_ON_GPU:
            values = cupy.empty(size * DTYPES[type_name].bits // 8, np.uint8)
            self._context.helpers.fill(values, size, size, type_name, fill, 1, seed=SEED + 2 * index + number)
            return values
        rng = np.random.default_rng([SEED, index, number])
        return upload(draw(rng, (size,), type_name, fill).astype(DTYPES[type_name].numpy))
