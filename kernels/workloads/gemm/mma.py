"""Plans the cp.async GEMM of gemm_mma.cuh."""

from contextlib import suppress

from ...axes import Settings, Shape
from ...errors import Infeasible, Unsupported
from ...hardware import DTYPES, MAX_WARPS_PER_BLOCK, PARTITIONS, REGISTERS_PER_PARTITION, Gpu, ceil_div
from ...instructions.mma import Mma
from ...toolchain import ExpectedWork
from . import tiling
from .layout import Layout
from .tiling import GemmPlan, smem_for, tiles_of

_TILES = ((128, 256), (128, 128), (64, 128), (128, 64), (64, 64), (32, 64), (64, 32), (32, 32))
_LOAD_COST = 48  # of a tile's row, in sums; rough, since only the order of the tiles matters
_SPARE_REGISTERS = 24  # for addresses and counters


def plan(layout: Layout, settings: Settings, gpu: Gpu) -> GemmPlan:
    if gpu.sm < 80:
        raise Unsupported(f"the mma GEMM needs cp.async, from sm_80 on; on this {gpu.arch} GPU, use wmma")
    tiling.require_forms("mma", layout, has=("layout", "batch"))
    if tile := tiling.asked_tile(settings):
        return _plan(layout, settings, gpu, tile)
    tiles = [Shape(m, n, k_bytes // layout.element_bytes) for m, n in _TILES for k_bytes in (128, 64)]
    *better, last = sorted(tiles, key=lambda tile: _cost(layout, tile, gpu))
    for tile in better:
        with suppress(Infeasible):
            return _plan(layout, settings, gpu, tile)
    return _plan(layout, settings, gpu, last)


def _cost(layout: Layout, tile: Shape, gpu: Gpu) -> float:
    """The busiest SM's work: its products, and the loads that a small tile repeats more often."""
    rounds = ceil_div(tiles_of(layout, tile), gpu.sm_count)
    return rounds * (tile.m * tile.n + _LOAD_COST * (tile.m + tile.n))


def _plan(layout: Layout, settings: Settings, gpu: Gpu, tile: Shape) -> GemmPlan:
    op = tiling.instruction(Mma, Shape(16, 8, 32 // layout.element_bytes), layout, gpu)
    k_bytes = tile.k * layout.element_bytes
    if tile.m % 16 or tile.n % 16 or k_bytes not in (64, 128):
        k = 128 // layout.element_bytes
        cause = f"an mma tile has M and N in 16s and K of {k // 2} or {k}"
        raise Infeasible(f"{cause}; tile m128n128k{k} would fit")
    warps, (warp_m, warp_n) = _split(tile, settings.get("warps_per_block"))
    # Two sets of fragments, and the accumulators.
    registers = (warp_m + warp_n) // 2 + warp_m * warp_n * DTYPES[layout.accumulate_type].bits // 1024
    asked_blocks = settings.get("blocks_per_sm")
    blocks_per_sm = asked_blocks or 1
    budget = min(255, REGISTERS_PER_PARTITION // 32 // ceil_div(warps * blocks_per_sm, PARTITIONS))
    if (needed := registers + _SPARE_REGISTERS) > budget:
        cause = f"a warp's {warp_m}×{warp_n} part of {tile} needs about {needed} registers a thread"
        left = f"{warps} warps × {blocks_per_sm} blocks leave {budget}"
        raise Infeasible(f"{cause}, and {left}; a smaller tile would fit")

    stage_bytes = (tile.m + tile.n) * k_bytes
    # A block of few warps leaves room for a second one, which computes while the first waits.
    sharing = asked_blocks or (2 if warps <= 4 and 3 * stage_bytes <= smem_for(gpu, 2) else 1)
    stages = settings.get("stages") or max(3, min(4, smem_for(gpu, sharing) // stage_bytes))
    room = smem_for(gpu, blocks_per_sm)
    if stages * stage_bytes > room:
        remedy = f"stages {room // stage_bytes}" if room >= 2 * stage_bytes else "a smaller tile"
        raise Infeasible(f"{tiling.shortage(stages, stage_bytes, room, blocks_per_sm)}; {remedy} would fit")

    blocks = tiles_of(layout, tile)
    constants = {"TILE_M": tile.m, "TILE_N": tile.n, "TILE_K_BYTES": k_bytes, "STAGES": stages}
    constants |= {"WARP_M": warp_m, "WARP_N": warp_n}
    expected = ExpectedWork(warp_m * warp_n * tile.k, op.input_type, (warp_m + warp_n) * k_bytes)
    kernel = tiling.kernel("gemm_mma", op, layout, constants, [op.issue(gpu.sm)], gpu, warps, blocks_per_sm)
    return GemmPlan(
        kernel=kernel,
        expected=expected,
        grid=(blocks,),
        block=(32 * warps,),
        # Unused shared memory keeps further blocks out.
        dynamic_smem_bytes=room if asked_blocks else stages * stage_bytes,
        blocks_per_sm=asked_blocks,
        layout=layout,
        warp_trips=blocks * warps * ceil_div(layout.shape.k, tile.k),
        k_tiles=ceil_div(layout.shape.k, tile.k),
        columns=tiling.tiling_columns(layout, gpu, tile, tile, warps, blocks)
        | {"stages": stages, "load_bytes_per_instruction": expected.load_bytes * op.fma / expected.fma},
    )


def _split(tile: Shape, asked: int | None) -> tuple[int, tuple[int, int]]:
    """The warps, and the squarest part for each, which loads least.

    By default there is a warp for each partition, and more where a warp's part would pass 64×64.
    """

    def parts(warps: int) -> list[tuple[int, int]]:
        grids = [(down, warps // down) for down in range(1, warps + 1) if warps % down == 0]
        return [(tile.m // m, tile.n // n) for m, n in grids if not (tile.m % (16 * m) or tile.n % (16 * n))]

    # The copy keeps a thread on one column of the swizzle, which takes whole groups of 8 rows at once.
    fitting = list(filter(parts, range(2, MAX_WARPS_PER_BLOCK + 1, 2)))
    if not fitting:
        raise Infeasible(
            f"{tile} cannot be shared by an even number of warps; tile m32n32k{tile.k} would fit"
        )
    usual = next((warps for warps in fitting if warps >= max(4, tile.m * tile.n / 4096)), fitting[-1])
    if asked and asked not in fitting:
        cause = f"{tile} must split into parts of 16s for an even number of warps, and does not for {asked}"
        raise Infeasible(f"{cause}; warps_per_block {usual} would fit")
    return asked or usual, min(parts(asked or usual), key=sum)
