"""A configuration of the Hopper GEMM: what it needs of an SM, and how it shares out a problem."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd
from typing import NamedTuple

from ....axes import Shape
from ....errors import Infeasible
from ....hardware import DTYPES, Gpu, ceil_div
from ....hardware.occupancy import REGISTERS_PER_PARTITION
from ..layout import SCALE_BLOCK, Layout
from ..tiling import shortage, smem_for

# Blocks down and across, by a cluster's size and the operands that it shares.
CLUSTERS = {
    (1, None): (1, 1),
    (2, "b"): (2, 1),
    (2, "a"): (1, 2),
    (4, "both"): (2, 2),
    (4, "b"): (4, 1),
    (4, "a"): (1, 4),
}
WARPS = (8, 12, 16, 20)  # of a block: a producer and 1 to 4 consumers
# What setmaxnreg gives the producer and each consumer, by the number of consumers.
REGISTERS = {2: (40, 232), 3: (32, 160), 4: (24, 112)}
_SPARE_REGISTERS = 30  # for addresses, descriptors and counters
_BARRIER_BYTES = 640  # two barriers of 8 bytes for each of up to 32 stages, and one for each consumer warp
FEW_ROWS = 64  # up to which the memory alone sets the pace
_GPC_SMS = 16  # a cluster stays within a GPC
_FEW_STAGES = 4  # up to which a stage is worth more than a second box of output
_MAX_STAGES = 12  # that the planner chooses: with more loads in flight, some SMs fall behind the others


class ConfigError(Infeasible):
    """Of several, the one that passed most checks and then missed by least came closest to a kernel."""

    def __init__(self, reason: str, checks_passed: int, excess: int = 0) -> None:
        super().__init__(reason)
        self.nearness = checks_passed, -excess


class Split(NamedTuple):
    """A split of K. Its parts are added up in the L2, or in the shared memory of one cluster."""

    parts: int = 1
    in_cluster: bool = False

    @property
    def place(self) -> str | None:
        return "cluster" if self.in_cluster else "l2" if self.parts > 1 else None


WHOLE = Split()


class Schedule(NamedTuple):
    """How clusters share out the tiles. gemm_schedule.cuh walks it."""

    workers: int
    whole_tiles: int
    units: int  # whole tiles, and the parts of the others

    @classmethod
    def of(cls, tiles: int, slots: int, split_k: int, in_cluster: bool = False) -> "Schedule":
        if in_cluster:  # a worker for each unit, which the card starts when it has room
            return cls(tiles * split_k, 0, tiles * split_k)
        waves = ceil_div(tiles, slots)
        if split_k == 1:
            # The fewest blocks that need no more waves: the SMs left idle leave their power to the others.
            return cls(ceil_div(tiles, waves), tiles, tiles)
        whole = (waves - 1) * slots
        units = whole + (tiles - whole) * split_k
        return cls(min(slots, units), whole, units)


@dataclass(frozen=True)
class Config:
    tile: Shape
    swap: bool
    consumers: int
    cluster: int
    multicast: str | None
    blocks_per_sm: int
    # `complete` fills these in.
    stages: int = 0
    boxes: int = 0  # of output, for each consumer warp; 0 where it is stored from registers
    defers: bool = False  # there are registers to keep a finished tile in, while it is stored during the next

    @cached_property
    def box_n(self) -> int:
        """The columns of a box of output."""
        return gcd(self.tile.n, 64)

    @property
    def sides(self) -> tuple[int, int]:
        """The tile's rows of wgmma's first operand, and of its second."""
        return (self.tile.n, self.tile.m) if self.swap else (self.tile.m, self.tile.n)

    @property
    def cluster_sides(self) -> tuple[int, int]:
        return CLUSTERS[self.cluster, self.multicast]

    @cached_property
    def cluster_tile(self) -> Shape:
        down, across = self.cluster_sides
        return Shape(down * self.tile.m, across * self.tile.n, self.tile.k)

    @property
    def load_rows(self) -> tuple[int, int]:
        """The rows of A and of B that one block loads."""
        down, across = self.cluster_sides
        return self.tile.m // across, self.tile.n // down

    @cached_property
    def consumer_tile(self) -> Shape:
        m, n, k = self.tile
        return Shape(m, n // self.consumers, k) if self.swap else Shape(m // self.consumers, n, k)

    def slots(self, gpu: Gpu) -> int:
        """Blocks that run at once."""
        return gpu.sm_count * self.blocks_per_sm // self.cluster * self.cluster

    def launched_cluster(self, split: Split) -> int:
        return self.cluster * (split.parts if split.in_cluster else 1)


def clustered_sms(gpu: Gpu, cluster: int) -> int:
    """Clusters of over 2 blocks find only 120 of an H100 SXM's 132 SMs."""
    return gpu.sm_count * 10 // 11 if cluster > 2 else gpu.sm_count


def usual_slots(config: Config, gpu: Gpu, split: Split = WHOLE) -> int:
    """Units that run at once."""
    size = config.launched_cluster(split)
    if size <= 2:
        return config.slots(gpu) // size * size // config.cluster
    gpcs, rest = divmod(clustered_sms(gpu, size), _GPC_SMS)
    clusters = gpcs * (_GPC_SMS * config.blocks_per_sm // size) + rest * config.blocks_per_sm // size
    return max(1, clusters) * size // config.cluster


def usual_prefetch(layout: Layout, config: Config) -> int:
    """The stages that get B early. A queues behind them, which matters where tensor cores set the pace."""
    if layout.groups > 1:
        return 0
    m = layout.shape.m
    return config.stages if m <= FEW_ROWS else min(4, config.stages) if m <= 2 * FEW_ROWS else 1


def tile_k(layout: Layout) -> int:
    return 128 // layout.element_bytes


def tiles(k: int) -> list[tuple[Shape, bool]]:
    """Every tile that wgmmas can make up, and whether it is swapped."""
    firsts, seconds = range(64, 257, 64), range(16, 257, 16)
    plain = [(Shape(m, n, k), False) for m in firsts for n in seconds]
    return plain + [(Shape(m, n, k), True) for m in (8, *seconds) for n in firsts]


def b_blocks(tile: Shape) -> int:
    """The most blocks of B's scales that one tile touches."""
    return ceil_div(SCALE_BLOCK - gcd(tile.n, SCALE_BLOCK) + tile.n, SCALE_BLOCK)


def complete(config: Config, layout: Layout, gpu: Gpu, stages: int | None, prefetch: int) -> Config:
    """Checks a configuration, and shares out its shared memory. It never reads the layout's shape."""
    _require_tile(config, layout)
    spare_registers = _spare_registers(config, layout)

    tile, consumers = config.tile, config.consumers
    is_boxed = layout.output_bytes == 2 and not config.swap
    box_bytes = 4 * consumers * 16 * 2 * config.box_n if is_boxed else 0  # one for every consumer warp
    scale_bytes = 4 * tile.m + 16 * b_blocks(tile) if layout.scaling == "block" else 0
    stage_bytes = 128 * (tile.m + tile.n) + scale_bytes
    room = smem_for(gpu, config.blocks_per_sm) - _BARRIER_BYTES
    free = room - box_bytes
    usual = max(min(_FEW_STAGES, free // stage_bytes), min(_MAX_STAGES, (free - box_bytes) // stage_bytes))
    stages = stages or max(2, prefetch, usual)
    if stages * stage_bytes > free:
        reason = shortage(stages, stage_bytes, free, config.blocks_per_sm, f" for tile {tile}")
        raise ConfigError(reason, checks_passed=4, excess=stages * stage_bytes - free)
    if not is_boxed:
        return replace(config, stages=stages)
    boxes = min(
        tile.m // 64 // consumers * tile.n // config.box_n, (room - stages * stage_bytes) // box_bytes
    )
    defers = layout.fast_accumulate and tile.m // consumers * tile.n // 256 <= spare_registers
    return replace(config, stages=stages, boxes=boxes, defers=defers)


def _require_tile(config: Config, layout: Layout) -> None:
    tile, (x, y), k = config.tile, config.sides, tile_k(layout)
    is_narrowest = config.swap and y == 8 and layout.accumulate_type != "f16"
    if x % 64 or (y % 16 and not is_narrowest) or max(x, y) > 256 or tile.k != k:
        rule = "wgmma tile has M in 64s and N in 16s"
        if config.swap:
            rule = "swapped wgmma tile has M of 8 or in 16s and N in 64s"
        raise ConfigError(f"a {rule}, up to 256, and K of {k}", checks_passed=0)
    if x % (64 * config.consumers):
        side = "N" if config.swap else "M"
        raise ConfigError(
            f"each of {config.consumers} consumers takes 64s of {tile}'s {side}", checks_passed=1
        )
    down, across = config.cluster_sides
    for name, rows, operand in (("A", tile.m / across, layout.a), ("B", tile.n / down, layout.b)):
        unit = 64 if operand.across > 1 else 8
        if rows % unit:
            rule = f"in layout {layout.order} a block loads {name} in {unit}s of rows"
            raise ConfigError(f"{rule}, and its share of {tile} is {rows:g}", checks_passed=2)


def _spare_registers(config: Config, layout: Layout) -> int:
    tile, consumers, width = config.tile, config.consumers, config.sides[1]
    words = DTYPES[layout.accumulate_type].bits / 32 / 128  # of a thread, for each sum of its warpgroup
    one_wgmma = int(64 * width * words)
    needed = int(tile.m * tile.n // consumers * words) + _SPARE_REGISTERS
    if not layout.fast_accumulate:
        needed += one_wgmma
    if config.swap and layout.scaling == "block":
        needed += width // 4
    budget = min(255, REGISTERS_PER_PARTITION // 32 // ((consumers + 1) * config.blocks_per_sm) // 8 * 8)
    # ptxas wants one wgmma's accumulators to fit in what the block starts with, before setmaxnreg.
    if config.blocks_per_sm == 1 and consumers in REGISTERS and one_wgmma + _SPARE_REGISTERS <= budget:
        budget = REGISTERS[consumers][1]
    if needed > budget:
        need = f"{tile} in a block of {4 * consumers + 4} warps needs about {needed} registers a thread"
        raise ConfigError(f"{need}, and there are {budget}", checks_passed=3, excess=needed - budget)
    return budget - needed
