"""The `gemm` workload: a whole matrix product, by cuBLAS or by one of our kernels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil
from typing import Any

from ...axes import Choice, Integer, Settings, Shape, ShapeAxis, Switch, Value
from ...errors import Infeasible, Unsupported
from ...families import FAMILY_ALIASES
from ...hardware import TYPE_ALIASES, Gpu, natural_accumulator
from ...plan import Analysis
from ...point import Point
from ..base import ACCUMULATE_TYPE, FILL, INPUT_TYPE, MODE, NEARLY_ALL, Workload
from . import mma, wgmma, wmma
from .layout import GemmPlan, Layout

_OUTPUTS = {"f16": "f16", "bf16": "bf16", "tf32": "f32", "s8": "s32", "e4m3": "bf16"}
_FORM = ("instruction", "input_type", "accumulate_type", "output_type")
_TUNING = {
    "cublas": (),
    "wmma": ("tile", "warps_per_block", "blocks_per_sm"),
    "mma": ("tile", "warps_per_block", "blocks_per_sm", "stages"),
    "wgmma": ("tile", "warps_per_block", "blocks_per_sm", "stages", "cluster"),
}
_FIRST_SM = {"f16": 70, "s8": 72, "bf16": 80, "tf32": 80, "e4m3": 89}
_PLANNERS = {"wmma": wmma.plan, "mma": mma.plan, "wgmma": wgmma.plan}


class Gemm(Workload):
    name = "gemm"
    axes = (
        ShapeAxis("shape", "The problem's M, N and K.", required=True),
        replace(INPUT_TYPE, choices=tuple(_OUTPUTS)),
        FILL,
        Integer("fill_scale", "A factor on float operands, to find f16's overflow.", maximum=256, default=1),
        replace(ACCUMULATE_TYPE, choices=("f16", "f32", "s32")),
        Choice(
            "output_type",
            "The type of D. By default the input type; bf16 for e4m3, f32 for tf32, s32 for s8.",
            choices=("f16", "bf16", "f32", "s32"),
            aliases=TYPE_ALIASES,
        ),
        Switch(
            "fast_accumulate",
            "For e4m3: sum in the tensor cores alone, with about 14 bits. False adds partial sums in f32.",
            default=True,
        ),
        Choice(
            "cache",
            "Cold rotates through copies of the matrices that span twice the L2.",
            choices=("cold", "warm"),
            default="cold",
        ),
        MODE,
        Choice(
            "instruction",
            "The implementation.",
            choices=tuple(_TUNING),
            aliases=FAMILY_ALIASES,
            required=True,
        ),
        ShapeAxis("tile", "What a block multiplies in one stage. By default the planner chooses."),
        Integer("stages", "The pipeline's depth, for mma and wgmma.", minimum=2, maximum=32),
        Integer("cluster", "Blocks that share their loads, for wgmma: 1, 2 or 4.", maximum=4),
        Integer("warps_per_block", "For wgmma, 4 for the producer and 4 for each consumer.", maximum=1024),
        Integer("blocks_per_sm", "Blocks that an SM holds at once.", maximum=1024),
    )
    coupled = compiled = (*_FORM, "fast_accumulate", *_TUNING["wgmma"])
    problem = (*Workload.problem, "output_type", "fast_accumulate")
    conditions = (*Workload.conditions, "fill_scale")
    baseline = ("cublas", "cuBLAS")
    tuning_changes_flops = False

    def defaults(self, axes: Settings) -> dict[str, Value]:
        input_type = axes.get("input_type", "f16")
        types = {"accumulate_type": natural_accumulator(input_type), "output_type": _OUTPUTS[input_type]}
        return super().defaults(axes) | types

    def why_not(self, settings: Settings) -> str | None:
        name, input_type, accumulator, output = (settings[axis] for axis in _FORM)
        is_narrow = accumulator == "f16" and input_type in ("f16", "e4m3")
        if accumulator != natural_accumulator(input_type) and not is_narrow:
            return f"no tensor core accumulates {input_type} into {accumulator}"
        if (output == "s32") != (input_type == "s8"):
            return "s8 gives s32, and nothing else does"
        if name == "wmma" and input_type == "e4m3":
            return "wmma has no e4m3"
        can_promote = (input_type, accumulator) == ("e4m3", "f32") and name != "mma"
        if not settings["fast_accumulate"] and not can_promote:
            return "fast_accumulate applies only to cublas and wgmma with e4m3 into f32"
        if unused := [axis for axis in _TUNING["wgmma"] if axis in settings and axis not in _TUNING[name]]:
            return f"{name} has no {unused[0]} to set; give it a point of its own under `include`"
        return None

    def burst_s(self, settings: Settings) -> float:
        m, n, k = Shape.parse(settings["shape"]) if "shape" in settings else (0, 0, 0)
        # The rest before a burst, some launches, and the f64 reference.
        return 0.15 + m * n * k * 2e-13

    def plan(self, point: Point, gpu: Gpu) -> GemmPlan:
        return plan(self.settings(point.axes), gpu)

    def advise(self, analysis: Analysis, gpu: Gpu, row: Mapping[str, Any]) -> Iterator[str]:
        if gpu.sm == 90 and row["instruction"] != "wgmma":
            yield "On Hopper only wgmma reaches the peak: use instruction: wgmma."
        elif gpu.sm >= 80 and row["instruction"] == "wmma":
            yield "Each warp reads its own operands from global memory: use instruction: mma."
        if (busy := row["waves"] / ceil(row["waves"])) < NEARLY_ALL:
            yield f"{row['waves']:.2f} waves keep {busy:.0%} of the SMs' time busy: try another tile."
        if row["useful_fraction"] < NEARLY_ALL:
            yield f"{1 - row['useful_fraction']:.0%} of the tensor work is padding: use a smaller tile."


def plan(settings: Settings, gpu: Gpu) -> GemmPlan:
    layout = Layout.of(settings, gpu)
    if gpu.sm < (first := _FIRST_SM[layout.input_type]):
        raise Unsupported(f"a GEMM in {layout.input_type} needs sm_{first} or later; this GPU is {gpu.arch}")
    if gpu.memory_bytes and layout.total_bytes > gpu.memory_bytes:
        raise Infeasible(
            f"the matrices and their f64 reference need {layout.total_bytes / 2**30:.1f} GiB, "
            f"and the card has {gpu.memory_bytes / 2**30:.1f}; a smaller shape would fit"
        )
    if settings["instruction"] == "cublas":
        return GemmPlan(kernel=None, layout=layout, flops=layout.flops, columns=layout.columns(gpu))
    return _PLANNERS[settings["instruction"]](layout, settings, gpu)
