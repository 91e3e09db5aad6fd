"""The `microbench` workload: chains of one tensor instruction in a loop."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ... import instructions
from ...axes import Choice, Integer, Settings, ShapeAxis, Switch, Value
from ...hardware import SCALE_TYPES, Gpu, ceil_div, natural_accumulator
from ...instructions import FAMILIES, FAMILY_ALIASES, INSTRUCTIONS, SOURCES
from ...instructions.base import Instruction
from ...plan import Analysis, Plan
from ...point import Point
from ...roofline import predicted
from ...row import Row
from ...toolchain import Audit
from ..base import ACCUMULATE_TYPE, BLOCKS, FILL, INPUT_TYPE, MODE, SMEM_PADDING, WARPS, Workload
from . import advice, chains, prediction

_SOURCE_WORDS = {"registers": "registers", "global": "global memory", "tensor_memory": "tensor memory"}


def _nearest_variants(variants: Sequence[Instruction], settings: Settings) -> str:
    """The fewest changes of scaling and cluster that lead to a form, in words."""
    asked = f"scaling: {settings['scaling']}", f"cluster: {settings['cluster']}"
    forms = [(f"scaling: {op.scaling}", f"cluster: {op.cluster}") for op in variants]
    changes = [[word for word in form if word not in asked] for form in forms]
    return ", or ".join(" and ".join(change) for change in changes if len(change) == min(map(len, changes)))


class Microbench(Workload):
    name = "microbench"
    axes = (
        Choice(
            "instruction",
            "The PTX instruction. fma makes an m16n8k8 product of f32 or f64 on the CUDA cores.",
            choices=(*FAMILIES, "fma"),
            all_values=FAMILIES,
            aliases=FAMILY_ALIASES,
            required=True,
        ),
        ShapeAxis(
            "shape",
            "The instruction's M, N and K. A sparse one's K is the dense K.",
            shapes=tuple(sorted({row.shape for row in INSTRUCTIONS})),
            required=True,
        ),
        replace(INPUT_TYPE, choices=(*INPUT_TYPE.choices, "f32"), all_values=INPUT_TYPE.choices),
        ACCUMULATE_TYPE,
        Choice(
            "scaling",
            "Block scaling on Blackwell: mx is a ue8m0 for each 32 elements, and nv a ue4m3 for each 16.",
            choices=("none", *SCALE_TYPES),
            default="none",
            is_quiet=True,
        ),
        Integer(
            "cluster",
            "2 for a pair of blocks that make one tcgen05 (`cta_group::2`). The shape is the pair's.",
            maximum=2,
            all_values=(1, 2),
            default=1,
            is_quiet=True,
        ),
        Choice(
            "operands",
            "Where A and B come from in every step. For wgmma, registers is RS and shared is SS. "
            "For tcgen05, shared is SS and the default, and tensor_memory is TS.",
            choices=("registers", "shared", "global", "tensor_memory"),
            aliases={"rs": "registers", "ss": "shared", "register": "registers", "smem": "shared"}
            | {"ts": "tensor_memory", "tmem": "tensor_memory"},
            default="registers",
        ),
        SMEM_PADDING,
        Integer(
            "ilp",
            "Independent accumulators in each warp, or group of four warps. A step is one MMA on each.",
            maximum=64,
            default=1,
        ),
        Switch(
            "warp_barriers",
            "Whether a lone 16-cycle chain on Hopper gets the barriers that keep it from reading 17.",
            default=True,
            is_quiet=True,
        ),
        Integer(
            "steps_per_commit",
            "For tcgen05, steps after which it commits and waits; 1 gives the latency. By default all.",
            maximum=2**20,
        ),
        Integer("iterations", "Steps in a launch. By default the planner chooses.", maximum=2**31 - 1),
        WARPS,
        BLOCKS,
        Integer("grid_blocks", "Blocks in a launch that is timed whole, by CUDA events.", maximum=2**24),
        FILL,
        MODE,
        Integer("load_s", "Seconds of sustained load, with its settling. By default 5.6.", maximum=50),
        Integer("memory_percent", "Of the free memory, checked between sustained launches.", maximum=95),
    )
    coupled = (*chains.FORM, "operands", "smem_padding", "steps_per_commit")
    problem = (*Workload.problem, "scaling")
    compiled = (*coupled, "ilp", "warp_barriers")
    rate = "fma_per_clk_per_sm"

    def defaults(self, axes: Settings) -> dict[str, Value]:
        accumulator = natural_accumulator(axes.get("input_type", "f16"))
        operands = SOURCES[axes.get("instruction", "mma")][0]
        return super().defaults(axes) | {"accumulate_type": accumulator, "operands": operands}

    def why_not(self, settings: Settings) -> str | None:
        # Each axis is read only once those before it agree, which lets a sweep skip most combinations.
        names: list[str] = []
        for axis in self.coupled[:4]:
            names.append(settings[axis])
            if tuple(names) not in instructions.BEGINNINGS:
                return "PTX has no " + " into ".join([" ".join(names[:3]), *names[3:]])
        op = instructions.find(*(settings[axis] for axis in chains.FORM))
        if not op:
            needs = _nearest_variants(instructions.variants(*names), settings)
            return "{} {} {} into {} needs {}".format(*names, needs)
        if settings["operands"] not in op.sources:
            source = _SOURCE_WORDS[settings["operands"]]
            return f"{op.family.removesuffix('.sp')} cannot take operands from {source}"
        is_padded = settings["operands"] == "shared" and not op.is_async
        if not is_padded and settings["smem_padding"] != SMEM_PADDING.default:
            return "smem_padding applies only to wmma and mma with operands: shared"
        if "tensor_memory" not in op.sources and settings.get("steps_per_commit"):
            return "steps_per_commit applies only to tcgen05"
        return None

    def plan(self, point: Point, gpu: Gpu) -> Plan:
        return chains.plan(self.settings(point.axes), gpu, blocks_asked="blocks_per_sm" in point.axes)

    def smoke_tests(self, gpu: Gpu) -> dict[str, Point]:
        """For each family that the GPU has, its largest native f16 form."""
        natives, points = instructions.natives(gpu.sm, "f16", "f32"), {}
        for op in sorted(natives, key=lambda op: FAMILIES.index(op.family)):
            launch = {} if op.is_async else {"ilp": 4, "warps_per_block": 8}
            points.setdefault(
                op.family, self.point({"instruction": op.family, "shape": str(op.shape)} | launch)
            )
        return points

    def model(self, plan: Plan, gpu: Gpu, audit: Audit | None, warps_per_sm: int) -> Row:
        assert isinstance(plan, chains.ChainsPlan)
        if found := prediction.estimate(plan.chains, gpu, audit, warps_per_sm):
            return {"model_fma_per_clk_per_sm": found.fma_per_clk_per_sm, "bound": found.bound}
        return {}

    def predict(self, analysis: Analysis, gpu: Gpu, row: Row) -> Row:
        """The time of the busiest SM, at the datasheet's clock."""
        plan, settings, rate = analysis.plan, analysis.settings, row.get("model_fma_per_clk_per_sm")
        clock_mhz = gpu.rated_clock_mhz(settings["input_type"])
        if not (rate and clock_mhz and plan.flops):
            return {}
        is_fixed = "grid_blocks" in settings
        launch_us, block_cycles = prediction.FIXED_GRID_COSTS if is_fixed else (0, 0)
        cycles = ceil_div(plan.blocks, gpu.sm_count) * (plan.flops / plan.blocks / 2 / rate + block_cycles)
        time_us = launch_us + cycles / clock_mhz
        is_rough = is_fixed or settings["operands"] == "global" or settings["mode"] != "burst"
        return predicted(plan, gpu, row, time_us, prediction.ROUGH_ERROR if is_rough else prediction.ERROR)

    def explain_model(self, analysis: Analysis, gpu: Gpu, warps_per_sm: int) -> Iterator[str]:
        assert isinstance(analysis.plan, chains.ChainsPlan) and analysis.audit
        if found := prediction.estimate(analysis.plan.chains, gpu, analysis.audit, warps_per_sm):
            limits = ", ".join(f"{name} {cycles:.1f}" for name, cycles in found.step_cycles.items())
            yield f"The model is bound by {found.bound}. Cycles that a step needs for: {limits}"

    def advise(self, analysis: Analysis, gpu: Gpu, row: Mapping[str, Any]) -> Iterator[str]:
        assert isinstance(analysis.plan, chains.ChainsPlan) and analysis.audit
        return advice.advise(analysis.plan.chains, gpu, analysis.audit, row["warps_per_sm"])
