"""The `custom` workload: a user's kernel, as the spec's `kernel` section describes it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ... import expressions
from ...axes import Settings
from ...hardware import DTYPES, Gpu
from ...plan import Analysis, Plan
from ...point import Point
from .. import advice
from ..base import ACCUMULATE_TYPE, BLOCKS, INPUT_TYPE, MODE, WARPS, Workload
from . import planner

_FOR_THE_PEAK = "For the peak and the bound. By default read from the SASS."


class Custom(Workload):
    name = "custom"
    has_kernel_section = True
    axes = (
        replace(INPUT_TYPE, description=_FOR_THE_PEAK, default=None),
        replace(ACCUMULATE_TYPE, description="Its accumulator."),
        WARPS,
        BLOCKS,
        MODE,
    )
    problem = ("input_type", "accumulate_type")
    unpredicted = "A prediction tries a Python function on tensors without values; only a card can check it."

    def problem_axes(self, spec: Mapping[str, Any]) -> set[str]:
        """Those that `problem` lists, or else those of `flops` and of a random input's size and type."""
        kernel = spec.get("kernel", {})
        if "problem" in kernel:
            return {*self.problem, *kernel["problem"]}
        arguments = kernel.get("arguments", [])
        inputs = [one for one in arguments if not one.get("output") and one.get("fill") != "zeros"]
        sizes = [one.get("shape") or [one.get("size")] for one in inputs if "tensor_map" not in one]
        texts = [kernel.get("flops"), *(text for extents in sizes for text in extents)]
        used = {name for text in texts if text for name in expressions.names(str(text))}
        used |= {one["type"] for one in inputs if one.get("type", "f32") not in DTYPES}
        for scalar in reversed(arguments):  # its value may name the scalars before it
            if scalar["name"] in used:
                used = used - {scalar["name"]} | expressions.names(str(scalar["value"]))
        return set(self.problem) | used - {"sm_count", WARPS.name, BLOCKS.name}

    def burst_s(self, settings: Settings) -> float:
        return 0.15

    def plan(self, point: Point, gpu: Gpu) -> Plan:
        assert point.kernel, "a custom sweep has a kernel section"
        settings = self.settings(point.axes)
        own_axes = [name for name in settings if name not in {axis.name for axis in self.axes}]
        return planner.plan(point.kernel, settings, own_axes, gpu)

    def written_bytes(self, plan: Plan) -> float | None:
        assert isinstance(plan, planner.UserPlan)
        return sum(one.bytes for one in plan.arguments if one.output or one.fill == "zeros") or None

    def advise(self, analysis: Analysis, gpu: Gpu, row: Mapping[str, Any]) -> Iterator[str]:
        return advice.advise(analysis, gpu, row)
