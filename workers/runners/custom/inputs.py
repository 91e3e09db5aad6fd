"""The values that a user's kernel is given, and their right answers. Both are kept for the next points."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import cupy
import numpy as np

from ....kernels.errors import Failed
from ....kernels.hardware import DTYPES, SEED, draw
from ....kernels.plan import Analysis
from ....kernels.workloads.custom.arguments import Argument
from ....kernels.workloads.custom.planner import UserPlan, python_values
from ...cuda.context import POISON, Buffer, set_bytes, upload
from ...cuda.helper_kernels import Copies, ExpectedValues
from ...cuda.run_context import RunContext
from ...timing.events import COOLDOWN
from ..job import BufferSpec, InputSet, answers_of, output_array
from .reference import Reference

DRAWN_ON_GPU = ("f16", "bf16", "tf32", "f32")  # which every GPU can round to, far quicker than the host


def array_of(buffer: Argument) -> BufferSpec:
    if buffer.output:
        return output_array(buffer.name, buffer.type, buffer.shape)
    return BufferSpec(buffer.name, buffer.type, buffer.bytes)


class UserInputs:
    """A point's arguments and reference."""

    def __init__(self, context: RunContext, analysis: Analysis) -> None:
        plan, settings, kernel = analysis.plan, analysis.settings, analysis.point.kernel
        assert isinstance(plan, UserPlan) and kernel
        self._context, self._arguments = context, plan.arguments
        self._known = python_values(kernel, settings, context.gpu)
        self._asked = kernel.reference, kernel.arrays
        self._reference = kernel.reference and Reference(kernel.reference, kernel.arrays)
        inputs = [one for one in plan.arguments if one.fill]
        # The rest of `answers_of`'s arguments.
        self._rounding = (
            [array_of(one) for one in plan.arguments if one.output],
            sorted({*(one.type for one in inputs), *filter(None, [settings.get("input_type")])}),
            max(sum(one.size or 0 for one in inputs), (plan.flops or 0) / 2),
            settings.get("accumulate_type"),
            {
                one.name: kernel.tolerance if one.tolerance is None else one.tolerance
                for one in plan.arguments
            },
        )

    def cases(self, random: Collection[str] = ()) -> list[InputSet]:
        """Two sets of values by the spec's fills, except that the buffers in `random` are not zeros."""
        arguments = [replace(one, fill="normal") if one.name in random else one for one in self._arguments]
        return [
            InputSet(
                {one.name: self._values(at, one, number) for at, one in enumerate(arguments) if one.fill},
                answers,
            )
            for number, answers in enumerate(self._answers(arguments))
        ]

    def zeroed_operands(self) -> list[Argument]:
        """The zero-filled buffers that the answer depends on. The others are counters and workspaces."""
        reference = self._reference
        read = [one for one in self._arguments if reference and reference.reads(one.name)]
        zeroed = {one.name: one for one in read if one.fill == "zeros"}

        def case(random: Collection[str]) -> InputSet | None:
            try:
                return self.cases(random)[0]
            except Failed:
                return None

        if not zeroed or self.are_equal(full := case(zeroed), case(())):
            return []
        # One at a time among random others, since a product of two zero matrices depends on neither alone.
        return [zeroed[name] for name in zeroed if not self.are_equal(case(zeroed.keys() - {name}), full)]

    def are_equal(self, first: InputSet | None, second: InputSet | None) -> bool:
        """Whether they have the same answers."""
        if not (first and second and first.answers):
            return False
        differ = self._context.scratch("differ", 1)
        set_bytes(differ, 0)
        for name, (values, *_) in first.answers.items():
            assert values is not None
            self._context.helpers.notice_change(
                differ, Copies(values.data.ptr, values.size), second.answers[name].values
            )
        return not differ.get()[0]

    def _values(self, index: int, argument: Argument, number: int) -> Buffer:
        if not argument.fill:
            set_bytes(poisoned := cupy.empty(argument.bytes, np.uint8), POISON)
            return poisoned
        drawn = (index, argument.size, argument.type, argument.fill, number)
        return self._context.remember(drawn, argument.bytes, partial(_drawn, self._context, *drawn))

    def _answers(self, arguments: list[Argument]) -> list[dict[str, ExpectedValues]]:
        """Runs the reference on both sets, unless it has run on all that it reads of this point."""
        if not (reference := self._reference):
            return [{}, {}]
        outputs = [one for one in arguments if one.output]
        known = {name: value for name, value in self._known.items() if reference.reads(name)}
        read = {index: one for index, one in enumerate(arguments) if reference.reads(one.name)}

        def expected(number: int) -> Mapping[str, object]:
            given = {
                one.name: reference.handed(one, self._values(index, one, number)) if one.size else one.number
                for index, one in read.items()
            }
            return reference.answers(known | given, outputs)

        def work_out() -> list[dict[str, ExpectedValues]]:
            answers = answers_of([expected(0), expected(1)], *self._rounding)
            COOLDOWN.after()
            return answers

        key = repr((self._asked, known, read, self._rounding))
        return self._context.remember(key, sum(16 * (output.size or 0) for output in outputs), work_out)


def _drawn(context: RunContext, index: int, size: int, type_name: str, fill: str, number: int) -> Buffer:
    if type_name in DRAWN_ON_GPU:
        values = cupy.empty(size * DTYPES[type_name].bits // 8, np.uint8)
        context.helpers.fill(values, size, size, type_name, fill, 1, seed=SEED + 2 * index + number)
        return values
    rng = np.random.default_rng([SEED, index, number])
    return upload(draw(rng, (size,), type_name, fill).astype(DTYPES[type_name].numpy))
