"""The time that a configuration of the Hopper GEMM should take, from the shape and the card.

Its constants are fitted to cold launches on an H100 SXM, each after a small kernel, with median
errors of 2.4% for the pipeline and 4% for the skinny kernel. Those of the tensor cores and the power
limit come from large products. No measured column holds its times.
"""

from ....axes import Shape
from ....hardware import PARTITIONS, Gpu, ceil_div, round_up
from ....hardware.occupancy import REGISTERS_PER_PARTITION
from ..layout import Layout
from ..tiling import tiles_of
from .config import Config, Schedule, Split, clustered_sms, usual_slots

# One step of 128 bytes of K, in ns. "Rows" are such steps of A or B.
_SUM_NS = 0.0163  # the tensor cores, for any type
_PROMOTION_NS = 153  # adding the step's sums in f32, while the tensor cores wait
_COPY_ROW_NS = 0.886  # the way into an SM
_MIN_STEP_NS = 106  # the barriers and the issue of a step, however small
_LATENCY_NS = 1090  # of a load, which the other stages must hide
_L2_A_ROW_NS, _L2_B_ROW_NS = 0.00689, 0.0162  # all SMs share the L2, and B is seldom in it yet
# The power limit holds the clock down, so a card's work also takes a time in proportion to its energy.
_SUM_POWER_NS, _WGMMA_ROW_POWER_NS = 0.0000946, 0.00149
_MEMORY_SHARE = 0.895  # of the datasheet's bandwidth, that rows of 128 bytes reach
_REREAD_COST, _MAX_REREADS = 0.109, 4  # each further block that asks for a row while it is on its way
_IDLE_COST = 0.27  # by the square of the idle SMs' share, since the others then load unevenly
_USUAL_GB_PER_S = 3350
# Once a launch, or a tile, in ns.
_LAUNCH_NS, _CLUSTER_NS, _TILE_NS = 2450, 90, 1200
_STORE_NS, _NARROW_BOX_COST, _SWAPPED_STORE_NS = 0.0251, 1.9, 0.0995  # for each output
_L2_SPLIT_NS, _SENT_NS = 1330, 0.000405  # the handshake, and each sum in the L2
_L2_GATHERED_NS, _CLUSTER_GATHERED_NS = 0.205, 0.182  # each sum in its owner
# The skinny kernel.
_SKINNY_LAUNCH_NS, _SKINNY_BLOCK_NS, _SKINNY_SPLIT_NS = 1500, 189, 237
_SKINNY_FIRST_ROWS_NS = 50  # once a launch, for each of A's first 8 rows
_SKINNY_ROUND_NS, _SKINNY_LOAD_NS = 353, 3.57  # a warp waits for a round of loads, and for each row in it
_SKINNY_A_ROW_NS, _SKINNY_B_ROW_NS, _SKINNY_FP8_NS = 0.366, 1.51, 0.109  # in an SM; the last for each sum
_SKINNY_MEMORY_SHARE = 0.943


def expected_us(layout: Layout, gpu: Gpu, config: Config, split: Split) -> float:
    """The slowest of the SMs, the power limit and the memory, and what a launch costs at its ends."""
    (m, n, k), (x, y), cluster_tile = config.tile, config.sides, config.cluster_tile
    tiles, columns = tiles_of(layout, cluster_tile), ceil_div(layout.shape.n, cluster_tile.n)
    steps, products = ceil_div(layout.shape.k, k), layout.row_counts.total()
    slots = usual_slots(config, gpu, split)
    workers, whole_tiles, units = Schedule.of(tiles, slots, *split)
    workers = min(workers, slots)
    whole_rounds, split_rounds = ceil_div(whole_tiles, workers), ceil_div(units - whole_tiles, workers)
    blocks = workers * config.cluster
    # What a block loads on average, since it stops at the edges.
    a_rows = layout.d_rows * columns / tiles / config.cluster
    b_rows = layout.shape.n / columns / config.cluster
    rows = min(m, layout.d_rows / products)

    # The ends: the launch, the last tile's stores, and adding up a split K.
    boxed_ns = _STORE_NS * (_NARROW_BOX_COST if config.box_n == 16 else 1)
    store_ns = rows * n * (_SWAPPED_STORE_NS if config.swap else boxed_ns)
    sums = m * n * (split.parts - 1)
    gathered = sums / min(split.parts, 4 * config.consumers)
    if split.in_cluster:
        split_ns = split_rounds * _CLUSTER_GATHERED_NS * gathered
    else:
        sent = (tiles - whole_tiles) * config.cluster * sums
        split_ns = split_rounds * (_L2_SPLIT_NS + _L2_GATHERED_NS * gathered) + _SENT_NS * sent
    ends_ns = _LAUNCH_NS + (_CLUSTER_NS if config.cluster > 1 else 0) + store_ns + split_ns

    # The busiest SM.
    step_ns = _slowest(
        _SUM_NS * m * n + (0 if layout.fast_accumulate else _PROMOTION_NS),
        _COPY_ROW_NS * (rows + n),
        _MIN_STEP_NS,
        _LATENCY_NS / (config.stages - 1),
        blocks * (_L2_A_ROW_NS * a_rows + _L2_B_ROW_NS * b_rows),
        sharpness=8,
    )
    sm_ns = step_ns * (whole_rounds * steps + split_rounds * ceil_div(steps, split.parts))
    sm_ns += (_TILE_NS + (0 if config.defers else store_ns)) * (whole_rounds + split_rounds - 1)

    # The power limit.
    step_power_ns = _SUM_POWER_NS * x * y + _WGMMA_ROW_POWER_NS * x / 64 * (64 + y)
    power_ns = step_power_ns * steps * tiles_of(layout, config.consumer_tile) / config.consumers

    # The memory.
    gb_per_s, idle_sms = gpu.bandwidth_gb_per_s or _USUAL_GB_PER_S, max(0, gpu.sm_count - blocks)
    reread_rows = min(columns - 1, _MAX_REREADS) * layout.d_rows
    reread_rows += min(tiles / columns / products - 1, _MAX_REREADS) * products * layout.shape.n
    moved = layout.traffic_bytes + _REREAD_COST * reread_rows * layout.row_bytes
    memory_ns = moved * (1 + _IDLE_COST * (idle_sms / gpu.sm_count) ** 2) / (_MEMORY_SHARE * gb_per_s)

    return (_slowest(sm_ns, power_ns, memory_ns, sharpness=4) + ends_ns) / 1e3


def skinny_blocks(layout: Layout, tile: Shape, warps: int) -> int:
    """The skinny kernel's blocks that an SM has registers for: for loads, sums and addresses."""
    steps, sums = tile.k * layout.element_bytes // 128, tile.m * tile.n // 8
    registers = steps * (tile.m + tile.n) + sums * 9 // 8 + tile.m // 4 + tile.n // 2 + 14
    if layout.element_bytes == 1:  # Hopper's mma widens fp8 to f16 first
        registers += steps * tile.m + sums + 16
    return PARTITIONS * (REGISTERS_PER_PARTITION // 32 // round_up(registers, 8)) // warps


def skinny_us(layout: Layout, gpu: Gpu, tile: Shape, warps: int, parts: int) -> float:
    """The same for the skinny kernel: the slower of the memory and the busiest SM."""
    blocks, steps = parts * tiles_of(layout, tile), tile.k * layout.element_bytes // 128
    sms, a_rows = clustered_sms(gpu, parts), min(tile.m, layout.shape.m)
    waves = ceil_div(blocks, skinny_blocks(layout, tile, warps) * sms)
    rounds = ceil_div(layout.row_bytes, 128 * steps * warps * parts)
    waits_ns = rounds * (_SKINNY_ROUND_NS + _SKINNY_LOAD_NS * steps * (a_rows + tile.n))
    sm_ns = waves * (waits_ns + _SKINNY_BLOCK_NS + (_SKINNY_SPLIT_NS if parts > 1 else 0))
    step_ns = _SKINNY_A_ROW_NS * a_rows + _SKINNY_B_ROW_NS * tile.n
    step_ns += _SKINNY_FP8_NS * tile.m * tile.n if layout.element_bytes == 1 else 0
    sm_ns += step_ns * layout.row_bytes / 128 / parts * ceil_div(blocks, sms)
    reads = ceil_div(layout.shape.m, tile.m) if waves > 1 else 1  # of B, which has left the L2 by then
    gb_per_s = _SKINNY_MEMORY_SHARE * (gpu.bandwidth_gb_per_s or _USUAL_GB_PER_S)
    ends_ns = _SKINNY_LAUNCH_NS + _SKINNY_FIRST_ROWS_NS * min(a_rows, 8)
    return (_slowest(reads * layout.traffic_bytes / gb_per_s, sm_ns, sharpness=3) + ends_ns) / 1e3


def _slowest(*times: float, sharpness: int) -> float:
    """A little over the longest, since limits that are near one another also get in one another's way."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)
