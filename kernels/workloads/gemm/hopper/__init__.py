"""Plans the Hopper GEMM: the pipeline of gemm_wgmma.cuh, or the skinny kernel where that is quicker."""

from dataclasses import dataclass
from math import sqrt

from ....axes import Settings, Shape
from ....errors import Infeasible, Unsupported
from ....hardware import Gpu, ceil_div
from ....instructions.wgmma import Wgmma
from ....toolchain import ExpectedWork
from .. import tiling
from ..layout import Layout
from ..tiling import GemmPlan, tiles_of
from . import skinny
from .choice import Tuning, choose
from .config import FEW_ROWS, REGISTERS, Config, Schedule, Split, b_blocks, usual_prefetch, usual_slots
from .cost_model import expected_us, skinny_us
from .refusal_advice import TuningError

_MAX_LEAD = 4  # steps
_CUBLAS_HEAD_START_US = 0.65
_MANY_ROWS = 1024  # of a product, above which one wave's A is no longer in the L2 at the next


@dataclass(frozen=True, kw_only=True)
class HopperPlan(GemmPlan):
    config: Config
    split: Split
    prefetch: int
    band: int
    turns_back: bool


def plan(layout: Layout, settings: Settings, gpu: Gpu) -> GemmPlan:
    if gpu.sm != 90:
        raise Unsupported(f"the wgmma GEMM needs sm_90; this GPU is {gpu.arch}")
    tiling.require_forms("wgmma", layout, has=("layout", "batch", "groups", "scaling"))
    tuning = Tuning(*map(settings.get, Tuning._fields))._replace(tile=tiling.asked_tile(settings))
    overlap, few = bool(settings.get("overlap")), skinny.choose(layout, gpu, tuning)
    if few and tuning.tile:
        return skinny.plan_of(layout, gpu, few, overlap)
    try:
        config, split = choose(layout, gpu, tuning)
    except Infeasible as error:
        raise TuningError(str(error), layout, gpu, tuning) from None
    if few and skinny_us(layout, gpu, *few) < expected_us(layout, gpu, config, split):
        return skinny.plan_of(layout, gpu, few, overlap)
    return plan_of(layout, gpu, config, split, settings.get("prefetch", None if overlap else 0))


def plan_of(
    layout: Layout, gpu: Gpu, config: Config, split: Split, prefetch: int | None = None
) -> HopperPlan:
    prefetch = usual_prefetch(layout, config) if prefetch is None else prefetch
    tile, (x, y), warps = config.tile, config.sides, 4 * (config.consumers + 1)
    op = tiling.instruction(Wgmma, Shape(64, y, 32 // layout.element_bytes), layout, gpu)
    tile_count, k_tiles = tiles_of(layout, config.cluster_tile), ceil_div(layout.shape.k, tile.k)
    # A card's runner asks the driver how many clusters fit, and makes the schedule again.
    slots = usual_slots(config, gpu, split)
    schedule = Schedule.of(tile_count, slots, *split)
    blocks = schedule.workers * config.cluster
    registers = REGISTERS.get(config.consumers, (0, 0)) if config.blocks_per_sm == 1 else (0, 0)
    constants = {
        "TILE_M": tile.m,
        "TILE_N": tile.n,
        "SWAP": config.swap,
        "SLABS": x // 64 // config.consumers,
        "STAGES": config.stages,
        "CONSUMERS": config.consumers,
        "CLUSTER_M": config.cluster_sides[0],
        "CLUSTER_N": config.cluster_sides[1],
        "IN_CLUSTER": split.in_cluster,
        "LEAD": _lead(layout, config, split),
        "STREAMS_B": _streams_b(layout, config, schedule),
        "GROUPED": layout.groups > 1,
        "BOX_N": config.box_n,
        "BOXES": config.boxes,
        "DEFER": config.defers and schedule.units > schedule.workers,
        "PROMOTE": not layout.fast_accumulate,
        "SCALING": ("none", "row", "block").index(layout.scaling),
        "B_BLOCKS": b_blocks(tile),
        "PRODUCER_REGISTERS": registers[0],
        "CONSUMER_REGISTERS": registers[1],
    }
    a_across, b_across = layout.a.across > 1, layout.b.across > 1
    members = [op.issue(False, (b_across, a_across) if config.swap else (a_across, b_across))]
    launch = warps, config.blocks_per_sm, ("Gemm", "Schedule", "Maps")
    return HopperPlan(
        kernel=tiling.kernel("gemm_wgmma", op, layout, constants, members, gpu, *launch),
        expected=ExpectedWork(tile.m * tile.n * tile.k // config.consumers, op.input_type),
        grid=(blocks,),
        block=(32 * warps,),
        dynamic_smem_bytes=tiling.smem_for(gpu, config.blocks_per_sm),
        blocks_per_sm=config.blocks_per_sm,
        warp_multiple=4,
        layout=layout,
        k_tiles=k_tiles,
        cluster=config.launched_cluster(split),
        expected_us=expected_us(layout, gpu, config, split),
        config=config,
        split=split,
        prefetch=prefetch,
        band=_band(config, tile_count, slots),
        turns_back=max(layout.row_counts) > _MANY_ROWS,
        columns=tiling.tiling_columns(layout, gpu, tile, config.consumer_tile, warps, blocks)
        | {
            "stages": config.stages,
            "cluster": config.cluster,
            "multicast": config.multicast,
            "split_k": split.parts,
            "split_in": split.place,
            "swap": config.swap,
            "prefetch": prefetch,
            "waves": schedule.units / slots,
            "load_bytes_per_instruction": 32 * (64 + y),
        },
        warp_trips=tiles_of(layout, config.consumer_tile) * 4 * k_tiles,
    )


def _lead(layout: Layout, config: Config, split: Split) -> int:
    """The last steps in which the first consumer goes ahead. That pays where tensor cores set the pace."""
    helps = config.consumers == 2 and layout.d_rows > 2 * FEW_ROWS * layout.row_counts.total()
    return min(_MAX_LEAD, config.stages - 1) if helps and not split.in_cluster else 0


def _streams_b(layout: Layout, config: Config, schedule: Schedule) -> bool:
    """Whether all blocks that need a piece of B read it at one time, so that the L2 need not keep it."""
    is_plain = (layout.order, layout.batch, layout.groups) == ("tn", 1, 1)
    is_one_wave = schedule.units <= schedule.workers and layout.shape.m <= _MANY_ROWS
    return is_plain and (is_one_wave or layout.shape.m <= config.cluster_tile.m)


def _band(config: Config, tile_count: int, slots: int) -> int:
    """The rows of a band of tiles. Those that run together should form a square, which reads least."""
    (m, n, _), (down, across) = config.cluster_tile, config.cluster_sides
    return slots if tile_count <= slots else max(1, round(sqrt(slots * (m / n if down > across else n / m))))


def plan_if_quicker(layout: Layout, gpu: Gpu, overlap: bool) -> GemmPlan | None:
    """The plan, or None where cuBLAS should be as quick.

    cuBLAS is taken to be our pipeline with K whole, a little quicker to start, and slower to stream B where
    A has few rows. With more, it splits K too, and ours is used only if it has a clear lead.
    """
    if gpu.sm != 90 or layout.shape.m > _MANY_ROWS:
        return None
    ours = plan(layout, {"overlap": overlap}, gpu)
    whole_us = expected_us(layout, gpu, *choose(layout, gpu, Tuning(split_k=1)))
    cublas_us = whole_us * (1.06 if layout.shape.m <= 2 * FEW_ROWS else 0.93) - _CUBLAS_HEAD_START_US
    return ours if (ours.expected_us or 0) < cublas_us else None
