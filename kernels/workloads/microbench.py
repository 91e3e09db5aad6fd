"""The `microbench` workload: chains of one tensor instruction in a loop."""

from .. import instructions
from ..axes import Choice, Integer, ShapeAxis, Value
from ..dtypes import TYPE_ALIASES, natural_accumulator
from ..instructions import FAMILIES, FAMILY_ALIASES, INSTRUCTIONS
from .base import FILL, MODE, Settings, Workload


class Microbench(Workload):
    name = "microbench"
    axes = (
        Choice(
            "instruction", "The PTX instruction.", choices=FAMILIES, aliases=FAMILY_ALIASES, required=True
        ),
        ShapeAxis(
            "shape",
            "The instruction's M, N and K.",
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
            "The type of C and D.",
            choices=("f16", "f32", "f64", "s32"),
            aliases=TYPE_ALIASES,
        ),
        Choice(
            "operands",
            "Where A and B come from.",
            choices=("registers", "shared", "global"),
            default="registers",
        ),
        Integer("smem_padding", "Bytes.", minimum=0, maximum=256, multiple_of=16, default=16),
        Integer("ilp", "Independent accumulators a warp.", maximum=64, default=1),
        Integer("iterations", "Steps.", maximum=2**31 - 1),
        Integer("warps_per_block", "Warps.", maximum=1024, default=4),
        Integer("blocks_per_sm", "Blocks.", maximum=1024, default=1),
        Integer("grid_blocks", "Blocks.", maximum=2**24),
        FILL,
        MODE,
    )
    coupled = ("instruction", "shape", "input_type", "accumulate_type", "operands", "smem_padding")
    compiled = (*coupled, "ilp")

    def defaults(self, axes: Settings) -> dict[str, Value]:
        return super().defaults(axes) | {
            "accumulate_type": natural_accumulator(axes.get("input_type", "f16"))
        }

    def why_not(self, settings: Settings) -> str | None:
        names = [settings[name] for name in self.coupled[:4]]
        return None if instructions.find(*names) else "PTX has no {} {} {} into {}".format(*names)

    def plan(self, point, gpu):
        raise NotImplementedError
