"""What the plans of the GEMM's implementations have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ... import instructions
from ...axes import Settings, Shape
from ...errors import Unsupported
from ...hardware import Gpu, ceil_div, round_up
from ...instructions.base import Instruction
from ...plan import Plan
from ...row import Row
from ...toolchain import Kernel
from .layout import Layout

Form = TypeVar("Form", bound=Instruction)


@dataclass(frozen=True, kw_only=True)
class GemmPlan(Plan):
    layout: Layout
    k_tiles: int = 0
    cluster: int = 0  # the blocks of each, if it is launched in clusters
    has_stamps: bool = True
    expected_us: float | None = None  # by the planner's cost model, where it has one

    def __post_init__(self) -> None:
        object.__setattr__(self, "flops", self.layout.flops)
        object.__setattr__(self, "bytes", self.layout.traffic_bytes)


def require_forms(name: str, layout: Layout, *, has: Sequence[str] = ()) -> None:
    """Refuses what the axes ask for beyond a plain product, unless the implementation `has` it."""
    asked = {"layout": layout.order != "tn", "batch": layout.batch > 1, "groups": layout.groups > 1}
    asked["scaling"] = layout.scaling != "none"
    if lacking := [axis for axis, is_asked in asked.items() if is_asked and axis not in has]:
        others = "cublas, mma and wgmma" if lacking[0] in ("layout", "batch") else "cublas and wgmma"
        raise Unsupported(f"the {name} GEMM has no `{lacking[0]}`; {others} have")
    if asked["layout"] and layout.element_bytes != 2:
        raise Unsupported(f"{name} transposes only 16-bit operands, so {layout.input_type} needs layout tn")


def instruction(family: type[Form], shape: Shape, layout: Layout, gpu: Gpu) -> Form:
    name = family.__name__.lower()
    op = instructions.find(name, str(shape), layout.input_type, layout.accumulate_type)
    if not isinstance(op, family) or not op.runs_on(gpu.sm):
        raise Unsupported(f"this GEMM is built on {name} {shape} {layout.input_type}, which {gpu.arch} lacks")
    return op


def tiles_of(layout: Layout, tile: Shape) -> int:
    """How many such tiles cover all products."""
    down = sum(ceil_div(rows, tile.m) * count for rows, count in layout.row_counts.items())
    return down * ceil_div(layout.shape.n, tile.n)


def asked_tile(settings: Settings) -> Shape | None:
    return Shape.parse(settings["tile"]) if "tile" in settings else None


def peak_column(layout: Layout, gpu: Gpu) -> Row:
    return {"peak_fma_per_clk_per_sm": gpu.peak(layout.input_type, layout.accumulate_type)}


def tiling_columns(layout: Layout, gpu: Gpu, tile: Shape, issued: Shape, warps: int, blocks: int) -> Row:
    """The columns of any tiled kernel. `issued` is the unit to which the tensor work is padded."""
    padded = tiles_of(layout, issued) * issued.m * issued.n * round_up(layout.shape.k, issued.k)
    launch: Row = {"tile": str(tile), "warps_per_block": warps, "grid_blocks": blocks}
    return peak_column(layout, gpu) | launch | {"useful_fraction": layout.flops / (2 * padded)}


def smem_for(gpu: Gpu, blocks_per_sm: int) -> int:
    """The most shared memory that each of that many blocks can have."""
    return gpu.limits.smem_per_sm // blocks_per_sm // 256 * 256 - gpu.limits.smem_reserved


def shortage(stages: int, stage_bytes: int, room: int, blocks_per_sm: int, purpose: str = "") -> str:
    """Why the stages do not fit in `room`."""
    sharing = f" with {blocks_per_sm} blocks per SM" if blocks_per_sm > 1 else ""
    needed = f"{stages * stage_bytes / 1024:g} KiB of shared memory{purpose}"
    return f"{stages} stages need {needed}, and {room // 1024} are free{sharing}"


def kernel(
    name: str,
    op: Instruction,
    layout: Layout,
    constants: Mapping[str, int],
    members: Sequence[str],
    gpu: Gpu,
    warps: int,
    blocks_per_sm: int = 1,
    structs: Sequence[str] = ("Gemm",),
) -> Kernel:
    """The kernel of `name`.cuh, whose parameters are the `structs`. It serves every shape."""
    types = {"ACCUMULATOR": layout.accumulate_type.upper(), "OUTPUT": layout.output_type.upper()}
    form = {"A_ACROSS": layout.a.across > 1, "B_ACROSS": layout.b.across > 1, "BATCHED": layout.batch > 1}
    form["BIAS"] = layout.has_bias
    struct = op.struct({**types, **form, "THREADS": 32 * warps, **constants}, members)
    parameters = ", ".join(f"const __grid_constant__ {one} {one.lower()}" for one in structs)
    head = f'extern "C" __global__ void __launch_bounds__({32 * warps}, {blocks_per_sm}) gemm({parameters})'
    body = f"{name}<Op>({', '.join(structs).lower()});"
    return Kernel(f'#include "{name}.cuh"\n{struct}{head} {{ {body} }}\n', "gemm", gpu.target)
