"""Plans the textbook GEMM of gemm_wmma.cuh."""

from math import isqrt, prod

from ...axes import Settings, Shape
from ...errors import Infeasible
from ...hardware import DTYPES, MAX_WARPS_PER_BLOCK, Gpu, ceil_div
from ...instructions.wmma import Wmma
from ...toolchain import ExpectedWork
from . import tiling
from .layout import Layout
from .tiling import GemmPlan, smem_for


def plan(layout: Layout, settings: Settings, gpu: Gpu) -> GemmPlan:
    tiling.require_forms("wmma", layout)
    op = tiling.instruction(Wmma, Shape(16, 16, min(16, 32 // layout.element_bytes)), layout, gpu)
    warps = settings.get("warps_per_block", 16)
    down = next(count for count in range(isqrt(warps), 0, -1) if warps % count == 0)  # the squarest tile
    tile = tiling.asked_tile(settings) or Shape(16 * down, 16 * warps // down, op.shape.k)
    warps = tile.m * tile.n // 256
    if tile.m % 16 or tile.n % 16 or tile.k != op.shape.k or warps > MAX_WARPS_PER_BLOCK:
        cause = f"a wmma tile is at most {MAX_WARPS_PER_BLOCK} fragments of {op.shape}, one for each warp"
        raise Infeasible(f"{cause}, and {tile} is not; tile m64n64k{op.shape.k} would fit")
    if settings.get("warps_per_block", warps) != warps:
        raise Infeasible(f"each warp makes 16×16 of the tile {tile}; warps_per_block {warps} would fit")

    blocks_per_sm = settings.get("blocks_per_sm")
    staged_bytes = warps * 256 * DTYPES[layout.accumulate_type].bits // 8
    blocks = tiling.tiles_of(layout, tile)
    constants = {"TILE_M": tile.m, "TILE_N": tile.n, "TILE_K_BYTES": op.b_row_bytes}
    members = [op.issue(gpu.sm), op.store(), *(op.load(x, "global") for x in "ab")]
    loaded = 32 * op.b_row_bytes
    return GemmPlan(
        kernel=tiling.kernel("gemm_wmma", op, layout, constants, members, gpu, warps),
        expected=ExpectedWork(op.fma, op.input_type, round(loaded * op.load_copies_on(gpu.sm)), "global"),
        grid=(blocks,),
        block=(32 * warps,),
        # Unused shared memory keeps further blocks out.
        dynamic_smem_bytes=max(0, smem_for(gpu, blocks_per_sm) - staged_bytes) if blocks_per_sm else 0,
        blocks_per_sm=blocks_per_sm,
        layout=layout,
        warp_trips=prod(map(ceil_div, layout.shape, op.shape)),
        k_tiles=ceil_div(layout.shape.k, tile.k),
        columns=tiling.tiling_columns(layout, gpu, tile, op.shape, warps, blocks)
        | {"load_bytes_per_instruction": loaded},
    )
