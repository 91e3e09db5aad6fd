"""Plans the cp.async GEMM of gemm_mma.cuh."""

from ...axes import Settings, Shape
from ...errors import Infeasible, Unsupported
from ...hardware import DTYPES, PARTITIONS, Gpu, ceil_div
from ...hardware.occupancy import MAX_WARPS_PER_BLOCK, REGISTERS_PER_PARTITION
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
        raise Unsupported(
            f"the mma GEMM needs cp.async, from sm_80 on; this GPU is {gpu.arch}, where wmma runs"
        )
    tiling.require_forms("mma", layout, has=("layout", "batch"))
    if tile := tiling.asked_tile(settings):
        return _plan(layout, settings, gpu, tile)
    tiles = [Shape(m, n, k_bytes // layout.element_bytes) for m, n in _TILES for k_bytes in (128, 64)]
    errors = []
    for tile in sorted(tiles, key=lambda tile: _cost(layout, tile, gpu)):
        try:
            return _plan(layout, settings, gpu, tile)
        except Infeasible as error:
            errors.append(error)
    raise errors[-1]


def _cost(layout: Layout, tile: Shape, gpu: Gpu) -> float:
    """The busiest SM's work: its products, and the loads that a small tile repeats more often."""
    rounds = ceil_div(tiles_of(layout, tile), gpu.sm_count)
    return rounds * (tile.m * tile.n + _LOAD_COST * (tile.m + tile.n))


def _plan(layout: Layout, settings: Settings, gpu: Gpu, tile: Shape) -> GemmPlan:
    op = tiling.instruction(Mma, Shape(16, 8, 32 // layout.element_bytes), layout, gpu)
    k_bytes = tile.k * layout.element_bytes
    if tile.m % 16 or tile.n % 16 or k_bytes not in (64, 128):
        k = 128 // layout.element_bytes
        raise Infeasible(
            f"an mma tile has M and N in 16s and K of {k // 2} or {k}; tile m128n128k{k} would fit"
        )
    warps = settings.get("warps_per_block") or _default_warps(tile)
    warp_m, warp_n = _warp_tile(tile, warps)
    # Two sets of fragments, and the accumulators.
    registers = (warp_m + warp_n) // 2 + warp_m * warp_n * DTYPES[layout.accumulate_type].bits // 1024
    asked_blocks = settings.get("blocks_per_sm")
    blocks_per_sm = asked_blocks or 1
    budget = min(255, REGISTERS_PER_PARTITION // 32 // ceil_div(warps * blocks_per_sm, PARTITIONS))
    if registers + _SPARE_REGISTERS > budget:
        raise Infeasible(
            f"a warp's {warp_m}×{warp_n} part of {tile} needs about {registers + _SPARE_REGISTERS} "
            f"registers a thread, and {warps} warps × {blocks_per_sm} blocks leave {budget}; "
            "a smaller tile would fit"
        )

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
    return GemmPlan(
        kernel=tiling.kernel(
            "gemm_mma", op, layout, constants, [op.issue(gpu.sm)], gpu, warps, blocks_per_sm
        ),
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


def _warp_tiles(tile: Shape, warps: int) -> list[tuple[int, int]]:
    # The copy keeps a thread on one column of the swizzle, which takes whole groups of 8 rows at once.
    if warps > MAX_WARPS_PER_BLOCK or warps % 2:
        return []
    splits = [(down, warps // down) for down in range(1, warps + 1) if warps % down == 0]
    return [
        (tile.m // x, tile.n // y) for x, y in splits if tile.m % (16 * x) == 0 and tile.n % (16 * y) == 0
    ]


def _default_warps(tile: Shape) -> int:
    """A warp for each partition, and more where a warp's part would pass 64×64."""
    fitting = [warps for warps in range(2, MAX_WARPS_PER_BLOCK + 1) if _warp_tiles(tile, warps)]
    if not fitting:
        raise Infeasible(
            f"{tile} cannot be shared by an even number of warps; tile m32n32k{tile.k} would fit"
        )
    return next((warps for warps in fitting if warps >= max(4, tile.m * tile.n / 4096)), fitting[-1])


def _warp_tile(tile: Shape, warps: int) -> tuple[int, int]:
    """The squarest split, which loads least."""
    parts = _warp_tiles(tile, warps)
    if not parts:
        raise Infeasible(
            f"{tile} must split into parts of 16s for an even number of warps, and does not for {warps}; "
            f"warps_per_block {_default_warps(tile)} would fit"
        )
    return min(parts, key=sum)
