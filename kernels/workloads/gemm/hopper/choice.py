"""Chooses the quickest configuration of the Hopper GEMM that agrees with the spec."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from ....axes import Shape
from ....errors import Infeasible
from ....hardware import DTYPES, Gpu, ceil_div
from ....hardware.occupancy import PORTABLE_CLUSTER
from ..layout import Layout
from ..tiling import tiles_of
from .config import CLUSTERS, WARPS, Config, ConfigError, Split, complete, tile_k, tiles, usual_slots
from .cost_model import expected_us


class Tuning(NamedTuple):
    """The axes that a spec may set, in the order in which remedies are sought. None leaves one open."""

    split_k: int | None = None
    prefetch: int | None = None
    stages: int | None = None
    blocks_per_sm: int | None = None
    warps_per_block: int | None = None
    split_in: str | None = None
    cluster: int | None = None
    multicast: str | None = None
    swap: bool | None = None
    tile: Shape | None = None


@lru_cache(4096)
def choose(layout: Layout, gpu: Gpu, tuning: Tuning) -> tuple[Config, Split]:
    if found := list(candidates(layout, gpu, tuning)):
        return min(found, key=lambda one: expected_us(layout, gpu, *one))
    raise Infeasible(_why_no_split(layout, gpu, tuning))


def candidates(layout: Layout, gpu: Gpu, tuning: Tuning) -> Iterator[tuple[Config, Split]]:
    if layout.groups > 1 and tuning.prefetch:
        raise Infeasible("the launch ahead may share out the rows, so no B is known early")
    configs = _configs(layout, gpu, tuning)
    for config in [one for one in configs if not _is_oversized(layout, one)] or configs:
        for split in _splits(layout, gpu, config, tuning.split_k, tuning.split_in):
            yield config, split


def _why_no_split(layout: Layout, gpu: Gpu, tuning: Tuning) -> str:
    configs, parts = _configs(layout, gpu, tuning), tuning.split_k or 2
    steps = ceil_div(layout.shape.k, tile_k(layout))
    clusters = max(usual_slots(config, gpu) for config in configs)
    blocks = parts * min(config.cluster for config in configs)
    if parts > steps and steps <= clusters:
        return f"each part of a split K takes at least a step of {tile_k(layout)}, and this K has {steps}"
    if tuning.split_in != "cluster":
        return f"the parts of a split K run at once, and with these settings this GPU fits {clusters}"
    if blocks > PORTABLE_CLUSTER:
        return f"a cluster has at most {PORTABLE_CLUSTER} blocks, and these {parts} parts take {blocks}"
    return f"the sums of {parts} parts need more stages, or a smaller tile, to fit in one block"


def _is_oversized(layout: Layout, config: Config) -> bool:
    """Whether half of a cluster's tile, or more, would lie beyond every product."""
    (m, n, _), least_m = config.cluster_tile, 8 if config.swap else 64
    least_n = 64 if config.swap else 32
    return m >= 2 * max(*layout.row_counts, least_m) or n >= 2 * max(layout.shape.n, least_n)


def _splits(
    layout: Layout, gpu: Gpu, config: Config, split_k: int | None, split_in: str | None
) -> Iterator[Split]:
    """The splits of K to weigh. Left open, K is whole, or split so that the last wave fills the GPU."""
    tile_count, slots = tiles_of(layout, config.cluster_tile), usual_slots(config, gpu)
    steps = ceil_div(layout.shape.k, config.tile.k)
    if split_k == 1 or not (split_k or split_in):
        yield Split()
    if split_in != "cluster" and not layout.is_callers:
        filling = max(2 if split_in else 1, min(steps, slots // ((tile_count - 1) % slots + 1)))
        counts = [split_k] if split_k else sorted({ceil_div(filling, 2), filling})
        yield from (Split(parts) for parts in counts if 1 < parts <= min(steps, slots))
    if split_in != "l2":
        filling = max(2 if split_in else 1, slots // tile_count)
        counts = [split_k] if split_k else range(2, min(filling, PORTABLE_CLUSTER) + 1)
        yield from (Split(n, True) for n in counts if 1 < n <= steps and _holds_parts(layout, config, n))


def _holds_parts(layout: Layout, config: Config, parts: int) -> bool:
    """Whether a cluster can hold that many parts of K, and a block's stages the sums that the others send."""
    (m, n, _), warps = config.tile, 4 * config.consumers
    warp_bytes = m * n // warps * DTYPES[layout.accumulate_type].bits // 8
    sent_bytes = ceil_div(warps, parts) * (parts - 1) * warp_bytes
    return config.cluster * parts <= PORTABLE_CLUSTER and sent_bytes <= config.stages * 128 * (m + n)


def _configs(layout: Layout, gpu: Gpu, tuning: Tuning) -> list[Config]:
    """Leaves out what no configuration depends on, so that all shapes and splits share one cached list."""
    kind = replace(layout, shape=Shape(1, 1, 1), batch=1, groups=1, routing="even")
    return _configs_of_kind(kind, gpu, tuning._replace(split_k=None, split_in=None))


@lru_cache(4096)
def _configs_of_kind(kind: Layout, gpu: Gpu, tuning: Tuning) -> list[Config]:
    """One for each tile and cluster, with the first number of consumers that fits."""
    warps, prefetch, configs, errors = tuning.warps_per_block, tuning.prefetch or 0, [], []
    if warps and warps not in WARPS:
        raise Infeasible("a block is a producer and 1 to 4 consumers of 4 warps")
    if tuning.stages and prefetch > tuning.stages:
        raise Infeasible(f"only the {tuning.stages} stages can get their B early")
    clusters = [
        one for one in CLUSTERS if tuning.cluster in (None, one[0]) and tuning.multicast in (None, one[1])
    ]
    if not clusters:
        raise Infeasible("a cluster is 1 block, 2 that share A or B, or 4 that share either or both")
    for (tile, swap), (cluster, multicast) in product(_tiles(tuning, tile_k(kind)), clusters):
        for consumers in [warps // 4 - 1] if warps else (2, 3, 1, 4):
            config = Config(tile, swap, consumers, cluster, multicast, tuning.blocks_per_sm or 1)
            try:
                configs.append(complete(config, kind, gpu, tuning.stages, prefetch))
                break
            except ConfigError as error:
                errors.append(error)
    if not configs:
        raise max(errors, key=lambda error: error.nearness)  # the planner's own slips would only mislead
    return configs


def _tiles(tuning: Tuning, k: int) -> list[tuple[Shape, bool]]:
    """The tiles to weigh, each with whether it is swapped. Left open, N is 32 or more."""
    if tuning.tile:
        found = [(tuning.tile, swap) for swap in (tuning.tile.m < 64, tuning.tile.m >= 64)]
    else:
        found = [(tile, swap) for tile, swap in tiles(k) if tile.n >= 32]
    return [(tile, swap) for tile, swap in found if tuning.swap in (None, swap)]
