"""What the plans of the GEMM's implementations have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...axes import Settings, Shape
from ...errors import Infeasible, Unsupported
from ...hardware import Gpu, ceil_div, round_up
from ...instructions import ptx
from ...instructions.base import Instruction
from ...plan import Plan
from ...row import Row
from ...toolchain import Kernel
from .layout import Layout


@dataclass(frozen=True, kw_only=True)
class GemmPlan(Plan):
    layout: Layout
    k_tiles: int = 0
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


def tiles_of(layout: Layout, tile: Shape) -> int:
    """Over all products."""
    down = sum(ceil_div(rows, tile.m) * count for rows, count in layout.row_counts.items())
    return down * ceil_div(layout.shape.n, tile.n)


def asked_tile(settings: Settings) -> Shape | None:
    return Shape.parse(settings["tile"]) if "tile" in settings else None


def tiling_columns(layout: Layout, gpu: Gpu, tile: Shape, issued: Shape, warps: int, blocks: int) -> Row:
    """`issued` is the unit to which the tensor work is padded."""
    padded = tiles_of(layout, issued) * issued.m * issued.n * round_up(layout.shape.k, issued.k)
    return layout.columns(gpu) | {
        "tile": str(tile),
        "warps_per_block": warps,
        "grid_blocks": blocks,
        "useful_fraction": layout.flops / (2 * padded),
    }


def smem_for(gpu: Gpu, blocks_per_sm: int) -> int:
    """The most shared memory that each of that many blocks can have."""
    return gpu.limits.smem_per_sm // blocks_per_sm // 256 * 256 - gpu.limits.smem_reserved


def shortage(stages: int, stage_bytes: int, room: int, blocks_per_sm: int, purpose: str = "") -> str:
    """Why the stages do not fit in `room`."""
    sharing = f" with {blocks_per_sm} blocks an SM" * (blocks_per_sm > 1)
    return (
        f"{stages} stages need {stages * stage_bytes / 1024:g} KiB of shared memory{purpose}, and "
        f"{room // 1024} are free{sharing}"
    )


def require_stages(stages: int, stage_bytes: int, room: int, blocks_per_sm: int) -> None:
    if stages * stage_bytes > room:
        fitting = room // stage_bytes
        remedy = f"stages {fitting}" if fitting >= 2 else "a smaller tile"
        raise Infeasible(f"{shortage(stages, stage_bytes, room, blocks_per_sm)}; {remedy} would fit")


def kernel(
    name: str,
    op: Instruction,
    layout: Layout,
    constants: Mapping[str, int],
    members: Sequence[str],
    gpu: Gpu,
    *,
    threads: int,
    blocks_per_sm: int,
    cluster: int | None = None,
) -> Kernel:
    """The shape is no part of the source, so one kernel serves every shape with its settings."""
    types = {"ACCUMULATOR": layout.accumulate_type.upper(), "OUTPUT": layout.output_type.upper()}
    form = {"A_ACROSS": layout.a.across > 1, "B_ACROSS": layout.b.across > 1, "BATCHED": layout.batch > 1}
    struct = ptx.struct(op, {**types, **form, "THREADS": threads, **constants}, members)
    attributes = f"__launch_bounds__({threads}, {blocks_per_sm})"
    parameters, arguments = "const __grid_constant__ Gemm gemm", "gemm"
    if cluster:  # the Hopper GEMM, whose launch gives the size
        parameters += ", const __grid_constant__ Schedule schedule, const __grid_constant__ Maps maps"
        arguments += ", schedule, maps"
    source = (
        f'#include "{name}.cuh"\n{struct}'
        f'extern "C" __global__ void {attributes} gemm({parameters}) {{ {name}<Op>({arguments}); }}\n'
    )
    return Kernel(source, "gemm", gpu.target)
