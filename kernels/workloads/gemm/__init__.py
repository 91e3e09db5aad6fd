"""The `gemm` workload: a whole matrix product, by cuBLAS or by one of our kernels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...axes import Choice, Integer, Settings, Shape, ShapeAxis, Switch, Value
from ...errors import Infeasible, Unsupported
from ...hardware import FP8, TYPE_ALIASES, Gpu, natural_accumulator
from ...instructions import FAMILY_ALIASES
from ...plan import Analysis, Plan
from ...point import Point, Timing
from ...roofline import predicted
from ...row import Row
from ...user_kernel import UserKernel
from ..base import ACCUMULATE_TYPE, FILL, INPUT_TYPE, MODE, Workload
from . import advice, hopper, llm, mma, time_model, wmma
from .layout import Layout
from .tiling import GemmPlan, peak_column

_OUTPUTS = {"f16": "f16", "bf16": "bf16", "tf32": "f32", "s8": "s32", "e4m3": "bf16", "e5m2": "bf16"}
_FORM = ("instruction", "input_type", "accumulate_type", "output_type")
_HOPPER = ("multicast", "split_k", "split_in", "swap", "prefetch")
_TUNING = {
    "cublas": (),
    "wmma": ("tile", "warps_per_block", "blocks_per_sm"),
    "mma": ("tile", "warps_per_block", "blocks_per_sm", "stages"),
    "wgmma": ("tile", "warps_per_block", "blocks_per_sm", "stages", "cluster", *_HOPPER),
}
_FIRST_SM = {"f16": 70, "s8": 72, "bf16": 80, "tf32": 80, "e4m3": 89, "e5m2": 89}
_PLANNERS = {"wmma": wmma.plan, "mma": mma.plan, "wgmma": hopper.plan}
_PLANNER_ERROR = 0.3  # of wgmma's cost model, by benchmarks/model_error.py


class Gemm(Workload):
    name = "gemm"
    axes = (
        ShapeAxis("shape", "The problem's M, N and K.", required=True),
        Integer("batch", "Independent products of that shape.", maximum=65535, default=1),
        Integer("groups", "Experts: the M rows are shared out over this many Bs.", maximum=65535, default=1),
        Choice(
            "routing",
            "How the rows are shared out. Random is a balanced router; skewed empties an eighth of the Bs.",
            choices=("even", "random", "skewed"),
            default="even",
        ),
        replace(INPUT_TYPE, choices=tuple(_OUTPUTS)),
        Choice(
            "layout",
            "As in BLAS: A is t and B is n where K is contiguous. D is row-major.",
            choices=("tn", "nn", "nt", "tt"),
            default="tn",
        ),
        Choice(
            "scaling",
            "For fp8: an f32 scale for each row of A and of B, or for each 1×128 of A and 128×128 of B.",
            choices=("none", "row", "block"),
            default="none",
        ),
        FILL,
        Integer("fill_scale", "A factor on float operands, to find f16's overflow.", maximum=256, default=1),
        replace(ACCUMULATE_TYPE, choices=("f16", "f32", "s32")),
        Choice(
            "output_type",
            "The type of D. By default the input type; bf16 for fp8, f32 for tf32, s32 for s8.",
            choices=("f16", "bf16", "f32", "s32"),
            aliases=TYPE_ALIASES,
        ),
        Switch(
            "fast_accumulate",
            "For fp8: sum in the tensor cores alone, with about 14 bits. False, which block scales imply, "
            "adds partial sums in f32.",
            default=True,
        ),
        Choice(
            "cache",
            "Cold gives each launch matrices that are not in the L2.",
            choices=("cold", "warm"),
            default="cold",
        ),
        MODE,
        Switch(
            "overlap", "A launch may start before the one ahead has ended. Only wgmma does.", default=False
        ),
        Choice(
            "instruction",
            "The implementation. For few rows, wgmma's planner may take its skinny kernel, made of mma.",
            choices=tuple(_TUNING),
            aliases=FAMILY_ALIASES,
            required=True,
        ),
        ShapeAxis("tile", "What a block multiplies in one stage. By default the planner chooses."),
        Integer("stages", "The pipeline's depth, for mma and wgmma.", minimum=2, maximum=32),
        Integer("cluster", "Blocks that share their loads, for wgmma: 1, 2 or 4.", maximum=4),
        Choice("multicast", "What a cluster's blocks share. Both takes 4.", choices=("a", "b", "both")),
        Integer("split_k", "For wgmma: blocks that share the K of each tile of the last wave.", maximum=256),
        Choice(
            "split_in",
            "For wgmma: where the parts of K are added up. In a cluster, every tile is split.",
            choices=("l2", "cluster"),
        ),
        Switch("swap", "For wgmma: B is the instruction's first operand, so a tile's M can be as low as 8."),
        Integer(
            "prefetch",
            "With `overlap`: stages, up to `stages`, that get their B before the launch ahead has ended.",
            minimum=0,
            maximum=32,
        ),
        Integer(
            "warps_per_block",
            "For wgmma, 4 for the producer and 4 for each consumer; for its skinny kernel, 4 or 8.",
            maximum=1024,
        ),
        Integer("blocks_per_sm", "Blocks that an SM holds at once.", maximum=1024),
    )
    coupled = (*_FORM, "fast_accumulate", "scaling", *_TUNING["wgmma"])
    compiled = tuple(name for name in (*coupled, "layout") if name not in ("split_k", "prefetch"))
    plans_own_tiles = True
    problem = (*Workload.problem, "output_type", "fast_accumulate")
    problem += ("layout", "batch", "groups", "routing", "scaling")
    conditions = (*Workload.conditions, "fill_scale", "overlap")
    baseline = ("cublas", "cuBLAS")
    tuning_changes_flops = False
    unpredicted = "Only a GPU can tell whether cuBLAS takes a type whose peak is not known."

    def defaults(self, axes: Settings) -> dict[str, Value]:
        input_type = axes.get("input_type", "f16")
        types = {"accumulate_type": natural_accumulator(input_type), "output_type": _OUTPUTS[input_type]}
        return super().defaults(axes) | types | {"fast_accumulate": axes.get("scaling") != "block"}

    def point(self, axes: Settings, timing: Timing | None = None, kernel: UserKernel | None = None) -> Point:
        """A wgmma point's id states `overlap` only if false, since formats 1 and 2 always had it."""
        point = super().point(axes, timing, kernel)
        return replace(point, inverted="overlap") if axes.get("instruction") == "wgmma" else point

    def as_stored(self, axes: Settings) -> Settings:
        return {**axes, "overlap": True} if axes.get("instruction") == "wgmma" else axes

    def why_not(self, settings: Settings) -> str | None:
        name, input_type, accumulator, output = (settings[axis] for axis in _FORM)
        is_narrow = accumulator == "f16" and input_type in ("f16", *FP8)
        if accumulator != natural_accumulator(input_type) and not is_narrow:
            return f"no tensor core accumulates {input_type} into {accumulator}"
        if (output == "s32") != (input_type == "s8"):
            return "s8 gives s32, and nothing else does"
        if name == "wmma" and input_type in FP8:
            return f"wmma has no {input_type}"
        is_fp8_into_f32 = input_type in FP8 and accumulator == "f32"
        if settings["scaling"] != "none" and not is_fp8_into_f32:
            return "scaling applies only to e4m3 or e5m2 into f32"
        if settings["scaling"] == "block":
            if settings["fast_accumulate"]:
                return "block scales are applied to partial sums in f32, so fast_accumulate is false"
        elif not settings["fast_accumulate"] and (name == "mma" or not is_fp8_into_f32):
            return "fast_accumulate applies only to cublas and wgmma with e4m3 or e5m2 into f32"
        if unused := [axis for axis in _TUNING["wgmma"] if axis in settings and axis not in _TUNING[name]]:
            return f"{name} has no {unused[0]} to set; give it a point of its own under `include`"
        return None

    def burst_s(self, settings: Settings) -> float:
        m, n, k = Shape.parse(settings["shape"]) if "shape" in settings else (0, 0, 0)
        # The rest before a burst, some launches, and the f64 reference.
        return 0.15 + settings.get("batch", 1) * m * n * k * 2e-13

    def plan(self, point: Point, gpu: Gpu) -> GemmPlan:
        settings = self.settings(point.axes)
        layout = Layout.of(settings)
        name, first = layout.input_type, _FIRST_SM[layout.input_type]
        if gpu.sm < first:
            raise Unsupported(f"a GEMM in {name} needs sm_{first} or later; this GPU is {gpu.arch}")
        if layout.groups > 1 and (layout.batch > 1 or layout.order[0] == "n"):
            cause = "`groups` shares out the rows of one A whose K is contiguous"
            raise Unsupported(f"{cause}: batch 1, layout tn or tt")
        if gpu.memory_bytes and layout.total_bytes > gpu.memory_bytes:
            sizes = f"{layout.total_bytes / 2**30:.1f} GiB, and the GPU has {gpu.memory_bytes / 2**30:.1f}"
            raise Infeasible(f"the matrices and their f64 reference need {sizes}; a smaller shape would fit")
        if settings["instruction"] != "cublas":
            return _PLANNERS[settings["instruction"]](layout, settings, gpu)
        if name == "e5m2":
            raise Unsupported("cuBLAS does not multiply e5m2 by e5m2")
        return GemmPlan(kernel=None, layout=layout, columns=peak_column(layout, gpu))

    def guess_us(self, point: Point, gpu: Gpu) -> float | None:
        return self.plan(point, gpu).expected_us

    def layers(self, config: Any, tensor_parallel: int, **options: Any) -> list[dict[str, Value]]:
        return llm.layers(config, tensor_parallel, **options)

    def predict(self, analysis: Analysis, gpu: Gpu, row: Row) -> Row:
        plan = analysis.plan
        assert isinstance(plan, GemmPlan)
        if plan.expected_us:
            return predicted(plan, gpu, {**analysis.settings, **row}, plan.expected_us, _PLANNER_ERROR)
        return {} if plan.kernel else time_model.model_of(str(gpu.key)).columns(analysis.settings)

    def smoke_tests(self, gpu: Gpu) -> dict[str, Point]:
        return {"cublas": self.point({"instruction": "cublas", "shape": "m2048n2048k2048"})}

    def written_bytes(self, plan: Plan) -> float:
        assert isinstance(plan, GemmPlan)
        return plan.layout.d_bytes

    def advise(self, analysis: Analysis, gpu: Gpu, row: Mapping[str, Any]) -> Iterator[str]:
        assert isinstance(analysis.plan, GemmPlan)
        return advice.advise(analysis.plan, gpu, row)
