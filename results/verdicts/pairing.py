"""Which reading of one run stands against which of another."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, product, starmap
from typing import Any, NamedTuple

from ...kernels.errors import BadInput
from ...kernels.workloads import WORKLOADS, traits
from ..store import StoredRun
from ..store.schema import Record, point_columns
from .readings import Reading

Points = dict[Hashable, list[Reading]]


class Pair(NamedTuple):
    a: Reading | None
    b: Reading | None
    elsewhere: bool = False  # B has no reading on A's card, but has the point on another card of that model


def pairs(points_a: Points, points_b: Points) -> Iterator[Pair]:
    """Each point on the same card, else on the same model, else on models that the other run lacks."""
    names_a, names_b = ({one.gpu_name for one in chain(*side.values())} for side in (points_a, points_b))
    shared = names_a & names_b
    for point in points_a | points_b:
        all_a, all_b = points_a.get(point, []), points_b.get(point, [])
        cards_a, cards_b = ({reading.gpu_uuid: reading for reading in side} for side in (all_a, all_b))
        for uuid in [uuid for uuid in cards_a if uuid in cards_b]:
            yield Pair(cards_a.pop(uuid), cards_b.pop(uuid))
        models_a, models_b = _by_model(list(cards_a.values())), _by_model(list(cards_b.values()))
        for name in [name for name in models_a | models_b if name in shared]:
            before, after = models_a.pop(name, None), models_b.pop(name, None)
            elsewhere = after is None and any(reading.gpu_name == name for reading in all_b)
            # A card that is new in B is held against A's cards of its model, even if each has its own pair.
            yield Pair(before or _by_model(all_a).get(name), after, elsewhere)
        if models_a or models_b:
            yield from starmap(Pair, product(models_a.values() or [None], models_b.values() or [None]))


def points(runs: Sequence[StoredRun], a: Sequence[Reading], b: Sequence[Reading]) -> tuple[Points, Points]:
    """Each side's readings by point. An own kernel's id hashes its source, so versions meet by their axes."""
    unmatched = {one.point_id for one in a} ^ {one.point_id for one in b}
    own = [[one.row for one in side if traits(one.row["workload"]).has_kernel_section] for side in (a, b)]
    # Two lone kernels are versions of each other under any names. Among several, the name must match too.
    by_name = any(len({row["sweep"] for row in rows}) > 1 for rows in own)
    edited = [row for row in chain(*own) if row["point_id"] in unmatched]
    asked = _asked(runs) if edited else {}
    keys = {row["point_id"]: _axes(row | asked.get(row["point_id"], {}), by_name) for row in edited}
    points_a, points_b = (_grouped(side, lambda one: keys.get(one.point_id, one.point_id)) for side in (a, b))
    return points_a, points_b


def _axes(row: Record, by_name: bool) -> Hashable:
    names = [axis.name for axis in WORKLOADS[row["workload"]].axes]
    return row["workload"], by_name and row["sweep"], row["params"], *(row.get(name) for name in names)


def _asked(runs: Sequence[StoredRun]) -> dict[str, Record]:
    """The axes of own kernels' points, from the specs: a row has the launch's warps and blocks instead."""
    from ...sweeps import Sweep

    asked = {}
    for run in runs:
        if "kernel" in run.spec:
            with suppress(BadInput):  # as without a manifest, the rows' columns stand in
                for point in Sweep.from_data(run.spec).points():
                    unset = dict.fromkeys(axis.name for axis in WORKLOADS[point.workload].axes)
                    asked[point.id] = unset | point_columns(point)
    return asked


def _by_model(readings: Sequence[Reading]) -> dict[str, Reading]:
    models = _grouped(readings, lambda reading: reading.gpu_name)
    return {name: Reading.pooled(group) for name, group in models.items()}


def _grouped(readings: Sequence[Reading], key: Callable[[Reading], Any]) -> dict[Any, list[Reading]]:
    groups = defaultdict(list)
    for reading in readings:
        groups[key(reading)].append(reading)
    return groups
