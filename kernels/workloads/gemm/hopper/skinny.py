"""Plans the GEMM of gemm_skinny.cuh, which is quicker than a pipeline where A has few rows."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from ....axes import Shape
from ....hardware import FP8, Gpu, ceil_div
from ....instructions.mma import Mma
from ....toolchain import ExpectedWork
from .. import tiling
from ..layout import Layout
from ..tiling import GemmPlan, tiles_of
from .choice import Tuning
from .cost_model import skinny_blocks, skinny_us

# M, N, and the steps of 128 bytes that a warp loads at once. Of all that fit the registers, these win most.
_TILES = ((8, 4, 2), (8, 4, 4), (8, 8, 1), (8, 8, 4), (16, 8, 2), (16, 16, 2))
_MAX_ROWS = 128  # in several tiles, which suits a B that the L2 holds
_MAX_ROW_BYTES = 2**27  # so that offsets within a tile have 32 bits
_MAX_COLUMNS = 65535  # of tiles, in a grid


class Config(NamedTuple):
    tile: Shape
    warps: int
    parts: int  # of K, each a block of one cluster


@lru_cache(4096)
def choose(layout: Layout, gpu: Gpu, tuning: Tuning) -> Config | None:
    return min(candidates(layout, tuning), key=lambda one: skinny_us(layout, gpu, *one), default=None)


def candidates(layout: Layout, tuning: Tuning) -> Iterator[Config]:
    """Without a tile of this kernel's, any other setting asks for the pipeline."""
    is_plain = (layout.order, layout.batch, layout.groups, layout.scaling) == ("tn", 1, 1, "none")
    has_types = layout.input_type in ("f16", "bf16", *FP8) and layout.accumulate_type == "f32"
    has_types &= layout.output_bytes == 2
    split_in = None if tuning.split_in == "cluster" else tuning.split_in
    own = Tuning(tuning.split_k, warps_per_block=tuning.warps_per_block, tile=tuning.tile)
    is_asked = tuning._replace(split_in=split_in) == own if tuning.tile else tuning == Tuning()
    if not (is_plain and has_types and is_asked and layout.row_bytes <= _MAX_ROW_BYTES):
        return
    for (m, n, steps), warps, parts in product(_TILES, (4, 8), (1, 2, 4, 8)):
        tile = Shape(m, n, steps * 128 // layout.element_bytes)
        is_sensible = layout.shape.m <= _MAX_ROWS and (m == 8 or layout.shape.m > 8)
        is_wanted = tile == tuning.tile if tuning.tile else is_sensible
        fits_grid = max(layout.shape.n / n, layout.shape.m / m) <= _MAX_COLUMNS
        is_allowed = tuning.warps_per_block in (None, warps) and tuning.split_k in (None, parts)
        if is_wanted and fits_grid and is_allowed:
            yield Config(tile, warps, parts)


def plan_of(layout: Layout, gpu: Gpu, config: Config, starts_early: bool = False) -> GemmPlan:
    (tile, warps, parts), (m, n, _) = config, layout.shape
    op = tiling.instruction(Mma, Shape(16, 8, 32 // layout.element_bytes), layout, gpu)
    constants = {"TILE_M": tile.m, "TILE_N": tile.n, "STEPS": tile.k * layout.element_bytes // 128}
    constants |= {"PARTS": parts, "STARTS_EARLY": starts_early}
    blocks, resident = parts * tiles_of(layout, tile), skinny_blocks(layout, tile, warps)
    columns = tiling.tiling_columns(layout, gpu, tile, tile, warps, blocks)
    columns["useful_fraction"] /= 2  # the products of unlike halves are thrown away
    return GemmPlan(
        kernel=tiling.kernel("gemm_skinny", op, layout, constants, [op.issue(gpu.sm)], gpu, warps, resident),
        expected=ExpectedWork(2 * tile.m * tile.n * tile.k, op.input_type),
        grid=(parts, ceil_div(n, tile.n), ceil_div(m, tile.m)),
        block=(32 * warps,),
        layout=layout,
        cluster=parts if parts > 1 else 0,
        has_stamps=False,
        expected_us=skinny_us(layout, gpu, *config),
        columns=columns | {"split_k": parts, "split_in": "cluster" if parts > 1 else None},
    )
