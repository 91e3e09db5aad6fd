"""The time that a configuration of the Hopper GEMM should take, from the shape and the card.

Its constants are a least-squares fit to 4,900 cold launches on H100 SXMs, with a median error of 2.4%.
Only the order that it gives matters: no row holds its times.
"""

from ....hardware import Gpu, ceil_div
from ..layout import Layout
from ..tiling import tiles_of
from .config import Config, Schedule, Split, usual_prefetch, usual_slots

# One step of 128 bytes of K, in ns. "Rows" are such steps of A or B.
_SUM_NS = 0.0163  # the tensor cores, for any type
_PROMOTION_NS = 153  # adding the step's sums in f32, while the tensor cores wait
_COPY_ROW_NS = 0.763  # the way into an SM
_MIN_STEP_NS = 86  # the barriers and the issue of a step, however small
_LATENCY_NS = 1160  # of a load, which the other stages must hide
_L2_A_ROW_NS, _L2_B_ROW_NS = 0.00748, 0.0124  # all SMs share the L2, and B is seldom in it yet
# The power limit holds the clock down, so a card's work also takes a time in proportion to its energy.
_SUM_POWER_NS, _WGMMA_ROW_POWER_NS = 0.0000946, 0.00149
_MEMORY_SHARE = 0.94  # of the datasheet's bandwidth, that rows of 128 bytes reach
_REREAD_COST, _MAX_REREADS = 0.127, 4  # each further block that asks for a row while it is on its way
_IDLE_COST = 0.672  # by the square of the idle SMs' share, since the others then load unevenly
_EARLY_SHARE = 0.398  # that counts, of the B which the next launch fetches on idle SMs
_USUAL_GB_PER_S = 3350
# Once a launch, or a tile, in ns.
_LAUNCH_NS, _CLUSTER_NS, _TILE_NS = 1830, 106, 1200
_STORE_NS, _NARROW_BOX_COST, _SWAPPED_STORE_NS = 0.0266, 1.9, 0.0764  # for each output
_L2_SPLIT_NS, _SENT_NS = 970, 0.000387  # the handshake, and each sum in the L2
_L2_GATHERED_NS, _CLUSTER_GATHERED_NS = 0.194, 0.146  # each sum in its owner


def expected_us(layout: Layout, gpu: Gpu, config: Config, split: Split) -> float:
    work = _Work(layout, gpu, config, split)
    ends_ns = _LAUNCH_NS + _CLUSTER_NS * (config.cluster > 1) + work.store_ns + work.split_ns()
    memory_ns = max(0, work.memory_ns() - min(ends_ns, work.early_ns()))
    return (_slowest(work.sm_ns(), work.power_ns(), memory_ns, sharpness=4) + ends_ns) / 1e3


class _Work:
    """How a configuration shares a problem out, and the time that each part of the card needs for it."""

    def __init__(self, layout: Layout, gpu: Gpu, config: Config, split: Split) -> None:
        self.layout, self.gpu, self.config, self.split = layout, gpu, config, split
        tile, slots = config.cluster_tile, usual_slots(config, gpu, split)
        self.tiles, self.columns = tiles_of(layout, tile), ceil_div(layout.shape.n, tile.n)
        self.steps, self.products = ceil_div(layout.shape.k, tile.k), layout.row_counts.total()
        workers, self.whole_tiles, units = Schedule.of(self.tiles, slots, *split)
        workers = min(workers, slots)
        self.whole_rounds = ceil_div(self.whole_tiles, workers)
        self.split_rounds = ceil_div(units - self.whole_tiles, workers)
        self.blocks = workers * config.cluster
        self.idle_sms = max(0, gpu.sm_count - self.blocks)
        self.gb_per_s = gpu.bandwidth_gb_per_s or _USUAL_GB_PER_S
        # What a block loads on average, since it stops at the edges.
        self.a_rows = layout.d_rows * self.columns / self.tiles / config.cluster
        self.b_rows = layout.shape.n / self.columns / config.cluster
        self.rows = min(config.tile.m, layout.d_rows / self.products)
        boxed_ns = _STORE_NS * (_NARROW_BOX_COST if config.box_n == 16 else 1)
        self.store_ns = self.rows * config.tile.n * (_SWAPPED_STORE_NS if config.swap else boxed_ns)

    def sm_ns(self) -> float:
        config, (m, n, _) = self.config, self.config.tile
        step_ns = _slowest(
            _SUM_NS * m * n + _PROMOTION_NS * (not self.layout.fast_accumulate),
            _COPY_ROW_NS * (self.rows + n),
            _MIN_STEP_NS,
            _LATENCY_NS / (config.stages - 1),
            self.blocks * (_L2_A_ROW_NS * self.a_rows + _L2_B_ROW_NS * self.b_rows),
            sharpness=8,
        )
        steps = self.whole_rounds * self.steps + self.split_rounds * ceil_div(self.steps, self.split.parts)
        between_ns = _TILE_NS + self.store_ns * (not config.defers)
        return step_ns * steps + between_ns * (self.whole_rounds + self.split_rounds - 1)

    def power_ns(self) -> float:
        config, (x, y) = self.config, self.config.sides
        step_ns = _SUM_POWER_NS * x * y + _WGMMA_ROW_POWER_NS * x / 64 * (64 + y)
        return step_ns * self.steps * tiles_of(self.layout, config.consumer_tile) / config.consumers

    def memory_ns(self) -> float:
        layout, down = self.layout, self.tiles / self.columns / self.products
        reread_rows = min(self.columns - 1, _MAX_REREADS) * layout.d_rows
        reread_rows += min(down - 1, _MAX_REREADS) * self.products * layout.shape.n
        moved = layout.traffic_bytes + _REREAD_COST * reread_rows * layout.row_bytes
        unevenness = 1 + _IDLE_COST * (self.idle_sms / self.gpu.sm_count) ** 2
        return moved * unevenness / (_MEMORY_SHARE * self.gb_per_s)

    def early_ns(self) -> float:
        early_rows = usual_prefetch(self.layout, self.config) * self.b_rows * min(self.blocks, self.idle_sms)
        return _EARLY_SHARE * 128 * early_rows / self.gb_per_s

    def split_ns(self) -> float:
        config, (parts, in_cluster) = self.config, self.split
        sums = config.tile.m * config.tile.n * (parts - 1)
        gathered = sums / min(parts, 4 * config.consumers)
        if in_cluster:
            return self.split_rounds * _CLUSTER_GATHERED_NS * gathered
        sent = (self.tiles - self.whole_tiles) * config.cluster * sums
        return self.split_rounds * (_L2_SPLIT_NS + _L2_GATHERED_NS * gathered) + _SENT_NS * sent


def _slowest(*times: float, sharpness: int) -> float:
    """A little over the longest, since limits that are near one another also get in one another's way."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)
