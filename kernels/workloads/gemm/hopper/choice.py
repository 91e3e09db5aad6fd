"""Chooses the quickest configuration of the Hopper GEMM that agrees with the spec."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from operator import attrgetter
from typing import NamedTuple

from ....axes import Settings, Shape
from ....errors import Infeasible
from ....hardware import Gpu, ceil_div
from ....hardware.occupancy import PORTABLE_CLUSTER
from ..layout import Layout
from ..tiling import asked_tile, tiles_of
from .config import (
    CLUSTERS,
    WARPS,
    WHOLE,
    Config,
    Misfit,
    Options,
    Split,
    configure,
    holds_parts,
    tile_k,
    tiles,
    usual_slots,
)
from .cost_model import expected_us
from .remedies import Refusal


class Asked(NamedTuple):
    """The axes that shape the kernel. None leaves one to the planner."""

    tile: Shape | None
    swap: bool | None
    warps_per_block: int | None
    cluster: int | None
    multicast: str | None
    blocks_per_sm: int | None
    stages: int | None
    prefetch: int | None


def choose(layout: Layout, gpu: Gpu, settings: Settings) -> tuple[Config, Split]:
    try:
        return _choose(layout, gpu, *_asked(settings))
    except Infeasible as error:
        raise Refusal(str(error), settings, tile_k(layout), partial(_fits, layout, gpu)) from None


def candidates(layout: Layout, gpu: Gpu, settings: Settings) -> Iterator[tuple[Config, Split]]:
    return _candidates(layout, gpu, *_asked(settings))


def _asked(settings: Settings) -> tuple[Asked, int | None, str | None]:
    kernel_axes = Asked(asked_tile(settings), *map(settings.get, Asked._fields[1:]))
    return kernel_axes, settings.get("split_k"), settings.get("split_in")


def _fits(layout: Layout, gpu: Gpu, settings: Settings) -> bool:
    try:
        return any(candidates(layout, gpu, settings))
    except Infeasible:
        return False


@lru_cache(4096)
def _choose(
    layout: Layout, gpu: Gpu, asked: Asked, split_k: int | None, split_in: str | None
) -> tuple[Config, Split]:
    if found := list(_candidates(layout, gpu, asked, split_k, split_in)):
        return min(found, key=lambda one: expected_us(layout, gpu, *one))
    raise Infeasible(_why_no_split(layout, gpu, _configs(_kind(layout), gpu, asked), split_k or 2, split_in))


def _why_no_split(layout: Layout, gpu: Gpu, configs: list[Config], parts: int, split_in: str | None) -> str:
    steps = ceil_div(layout.shape.k, tile_k(layout))
    clusters = max(usual_slots(config, gpu) for config in configs)
    blocks = parts * min(config.cluster for config in configs)
    if parts > steps and steps <= clusters:
        return f"each part of a split K takes at least a step of {tile_k(layout)}, and this K has {steps}"
    if split_in != "cluster":
        return f"the parts of a split K run at once, and with these settings this card holds {clusters}"
    if blocks > PORTABLE_CLUSTER:
        return f"a cluster has at most {PORTABLE_CLUSTER} blocks, and these {parts} parts take {blocks}"
    return f"the sums of {parts} parts need more stages, or a smaller tile, to fit in one block"


def _candidates(
    layout: Layout, gpu: Gpu, asked: Asked, split_k: int | None, split_in: str | None
) -> Iterator[tuple[Config, Split]]:
    if layout.groups > 1 and asked.prefetch:
        raise Infeasible("the launch ahead may share out the rows, so no B is known early")
    configs = _configs(_kind(layout), gpu, asked)
    for config in [one for one in configs if not _is_oversized(layout, one)] or configs:
        for split in _splits(layout, gpu, config, split_k, split_in):
            yield config, split


def _is_oversized(layout: Layout, config: Config) -> bool:
    """Whether half of a cluster's tile, or more, would lie beyond every product."""
    (m, n, _), least_m = config.cluster_tile, 8 if config.swap else 64
    least_n = 64 if config.swap else 32
    return m >= 2 * max(*layout.row_counts, least_m) or n >= 2 * max(layout.shape.n, least_n)


def _splits(
    layout: Layout, gpu: Gpu, config: Config, split_k: int | None, split_in: str | None
) -> Iterator[Split]:
    """Left open, K is whole, or split so that the last wave fits the card; in clusters, the only one."""
    tile_count, slots = tiles_of(layout, config.cluster_tile), usual_slots(config, gpu)
    steps = ceil_div(layout.shape.k, config.tile.k)
    if split_k == 1 or not (split_k or split_in):
        yield WHOLE
    if split_in != "cluster":
        filling = max(2 if split_in else 1, min(steps, slots // ((tile_count - 1) % slots + 1)))
        counts = [split_k] if split_k else sorted({ceil_div(filling, 2), filling})
        yield from (Split(parts) for parts in counts if 1 < parts <= min(steps, slots))
    if split_in != "l2":
        filling = max(2 if split_in else 1, slots // tile_count)
        counts = [split_k] if split_k else range(2, min(filling, PORTABLE_CLUSTER) + 1)
        yield from (Split(n, True) for n in counts if 1 < n <= steps and holds_parts(layout, config, n))


def _kind(layout: Layout) -> Layout:
    """All that a configuration depends on, so that every shape shares one list of them."""
    return replace(layout, shape=Shape(1, 1, 1), batch=1, groups=1, routing="even")


@lru_cache(4096)
def _configs(kind: Layout, gpu: Gpu, asked: Asked) -> list[Config]:
    """One for each tile and cluster, with the first number of consumers that fits."""
    warps, configs, refusals = asked.warps_per_block, [], []
    if warps and warps not in WARPS:
        raise Infeasible("a block is a producer and 1 to 4 consumers of 4 warps")
    blocks_per_sm, prefetch = asked.blocks_per_sm or 1, asked.prefetch or 0
    if asked.stages and prefetch > asked.stages:
        raise Infeasible(f"only the {asked.stages} stages can get their B early")
    for (tile, swap), (cluster, multicast) in product(_tiles(asked, tile_k(kind)), _clusters(asked)):
        for consumers in [warps // 4 - 1] if warps else (2, 3, 1, 4):
            options = Options(
                tile, swap, consumers, cluster, multicast, blocks_per_sm, asked.stages, prefetch
            )
            try:
                configs.append(configure(kind, gpu, options))
                break
            except Misfit as refusal:
                refusals.append(refusal)
    if not configs:
        raise max(refusals, key=attrgetter("nearness"))  # the planner's own slips would only mislead
    return configs


def _tiles(asked: Asked, k: int) -> list[tuple[Shape, bool]]:
    """Each with whether it is swapped. Left open, N is 32 or more."""
    if asked.tile:
        found = [(asked.tile, swap) for swap in (asked.tile.m < 64, asked.tile.m >= 64)]
    else:
        found = [(tile, swap) for tile, swap in tiles(k) if tile.n >= 32]
    return [(tile, swap) for tile, swap in found if asked.swap in (None, swap)]


def _clusters(asked: Asked) -> list[tuple[int, str | None]]:
    if found := [
        one for one in CLUSTERS if asked.cluster in (None, one[0]) and asked.multicast in (None, one[1])
    ]:
        return found
    raise Infeasible("a cluster is 1 block, 2 that share A or B, or 4 that share either or both")
