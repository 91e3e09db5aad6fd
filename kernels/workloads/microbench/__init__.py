"""The `microbench` workload: chains of one tensor instruction in a loop."""

from collections.abc import Iterator, Mapping
from typing import Any

from ... import families
from ...axes import Choice, Integer, Settings, ShapeAxis, Switch, Value
from ...families import FAMILIES, FAMILY_ALIASES, INSTRUCTIONS
from ...hardware import Gpu, natural_accumulator
from ...plan import Analysis, Plan
from ...point import Point
from ...row import Row
from ...toolchain import Audit
from ..base import ACCUMULATE_TYPE, BLOCKS, FILL, INPUT_TYPE, MODE, SMEM_PADDING, WARPS, Workload
from . import advice, chains, model


class Microbench(Workload):
    name = "microbench"
    axes = (
        Choice(
            "instruction", "The PTX instruction.", choices=FAMILIES, aliases=FAMILY_ALIASES, required=True
        ),
        ShapeAxis(
            "shape",
            "The instruction's M, N and K. A sparse one's K is the dense K.",
            shapes=tuple(sorted({row.shape for row in INSTRUCTIONS})),
            required=True,
        ),
        INPUT_TYPE,
        ACCUMULATE_TYPE,
        Choice(
            "operands",
            "Where A and B come from in every step. For wgmma, registers is RS and shared is SS.",
            choices=("registers", "shared", "global"),
            aliases={"rs": "registers", "ss": "shared", "register": "registers", "smem": "shared"},
            default="registers",
        ),
        SMEM_PADDING,
        Integer("ilp", "Independent accumulators a warp. A step is one MMA on each.", maximum=64, default=1),
        Switch(
            "warp_barriers",
            "Whether a lone 16-cycle chain on Hopper gets the barriers that keep it from reading 17.",
            default=True,
            is_quiet=True,
        ),
        Integer("iterations", "Steps in a launch. By default the planner chooses.", maximum=2**31 - 1),
        WARPS,
        BLOCKS,
        Integer("grid_blocks", "Blocks in a launch that is timed whole, by CUDA events.", maximum=2**24),
        FILL,
        MODE,
    )
    coupled = ("instruction", "shape", "input_type", "accumulate_type", "operands", "smem_padding")
    compiled = (*coupled, "ilp", "warp_barriers")
    rate = "fma_per_clk_per_sm"

    def defaults(self, axes: Settings) -> dict[str, Value]:
        accumulator = natural_accumulator(axes.get("input_type", "f16"))
        return super().defaults(axes) | {"accumulate_type": accumulator}

    def why_not(self, settings: Settings) -> str | None:
        names = [settings[name] for name in self.coupled[:4]]
        op = families.find(*names)
        if not op:
            return "PTX has no {} {} {} into {}".format(*names)
        if op.is_async and settings["operands"] == "global":
            return f"{op.family.removesuffix('.sp')} cannot take operands from global memory"
        is_padded = settings["operands"] == "shared" and not op.is_async
        if not is_padded and settings["smem_padding"] != SMEM_PADDING.default:
            return "smem_padding applies only to wmma and mma with operands: shared"
        return None

    def plan(self, point: Point, gpu: Gpu) -> Plan:
        return chains.plan(self.settings(point.axes), gpu, blocks_asked="blocks_per_sm" in point.axes)

    def model(self, plan: Plan, gpu: Gpu, audit: Audit, warps_per_sm: int) -> Row:
        assert isinstance(plan, chains.ChainsPlan)
        if found := model.estimate(plan.chains, gpu, audit, warps_per_sm):
            return {"model_fma_per_clk_per_sm": found.fma_per_clk_per_sm, "bound": found.bound}
        return {}

    def explain_model(self, analysis: Analysis, gpu: Gpu, warps_per_sm: int) -> Iterator[str]:
        assert isinstance(analysis.plan, chains.ChainsPlan) and analysis.audit
        if found := model.estimate(analysis.plan.chains, gpu, analysis.audit, warps_per_sm):
            limits = ", ".join(f"{name} {cycles:.1f}" for name, cycles in found.step_cycles.items())
            yield f"The model is bound by {found.bound}. Cycles that a step needs for: {limits}"

    def advise(self, analysis: Analysis, gpu: Gpu, row: Mapping[str, Any]) -> Iterator[str]:
        assert isinstance(analysis.plan, chains.ChainsPlan) and analysis.audit
        if analysis.audit.path == "native":
            return advice.for_native(analysis.plan.chains, gpu, analysis.audit, row["warps_per_sm"])
        return advice.for_lowered(analysis.plan.chains.op, gpu, analysis.audit)
