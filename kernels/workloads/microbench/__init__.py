"""The `microbench` workload: chains of one tensor instruction in a loop."""

from typing import TYPE_CHECKING, Any

from ...axes import Choice, Integer, ShapeAxis, Switch, Value
from ...families import instruction
from ...families.instruction import FAMILIES, FAMILY_ALIASES, INSTRUCTIONS
from ...hardware.dtypes import TYPE_ALIASES, natural_accumulator
from ...point import Point
from ..base import BLOCKS, FILL, MODE, SMEM_PADDING, WARPS, Settings, Workload

if TYPE_CHECKING:
    from ...hardware.gpus import Gpu
    from ...plan import Plan
    from ...toolchain.audit import Audit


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
        Choice(
            "input_type",
            "The type of A and B.",
            choices=tuple(dict.fromkeys(row.input_type for row in INSTRUCTIONS)),
            aliases=TYPE_ALIASES,
            default="f16",
        ),
        Choice(
            "accumulate_type",
            "The type of C and D. By default f32, s32 for integers, and f64 for f64.",
            choices=("f16", "f32", "f64", "s32"),
            aliases=TYPE_ALIASES,
        ),
        Choice(
            "operands",
            "Where A and B come from in every step. For wgmma, registers is RS and shared is SS.",
            choices=("registers", "shared", "global"),
            aliases={"rs": "registers", "ss": "shared", "register": "registers", "smem": "shared"},
            default="registers",
        ),
        SMEM_PADDING,
        Integer(
            "ilp",
            "Independent accumulators a warp. A step is one instruction on each.",
            maximum=64,
            default=1,
        ),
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

    def defaults(self, axes: Settings) -> dict[str, Value]:
        accumulator = natural_accumulator(axes.get("input_type", "f16"))
        return super().defaults(axes) | {"accumulate_type": accumulator}

    def why_not(self, settings: Settings) -> str | None:
        names = [settings[name] for name in self.coupled[:4]]
        op = instruction.find(*names)
        if not op:
            return "PTX has no {} {} {} into {}".format(*names)
        if op.is_warpgroup and settings["operands"] == "global":
            return "wgmma cannot take operands from global memory"
        is_padded = settings["operands"] == "shared" and not op.is_warpgroup
        if not is_padded and settings["smem_padding"] != SMEM_PADDING.default:
            return "smem_padding applies only to wmma and mma with operands: shared"
        return None

    def plan(self, point: Point, gpu: "Gpu") -> "Plan":
        from . import chains

        return chains.plan(self.settings(point.axes), gpu, blocks_asked="blocks_per_sm" in point.axes)

    def model(self, plan: "Plan", gpu: "Gpu", audit: "Audit", warps_per_sm: int) -> dict[str, Any]:
        from . import chains, model

        assert isinstance(plan, chains.ChainsPlan)
        estimate = model.estimate(plan.chains, gpu, audit, warps_per_sm)
        return (
            {"model_fma_per_clk_per_sm": estimate.fma_per_clk_per_sm, "bound": estimate.bound}
            if estimate
            else {}
        )
