"""The crossing of a spec's axes, less what no GPU has and what rules and conditions remove, as booleans.

An axis that has several values and is not coupled is free. It is one dimension of the array, with an index
for each group of values that no rule tells apart. The rows are the combinations of the other axes that exist.
So a cell stands for many points, a filter clears cells, and a large sweep is counted without a visit.
A condition tells all the values of its axes apart.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import compress, groupby, product
from math import prod

import numpy as np

from ..kernels.axes import Value
from ..kernels.workloads import Workload
from .combinations import Axes, verdicts
from .parsing.conditions import Condition, axes_named
from .parsing.errors import SpecError
from .where import Columns, Where, blocks

MAX_POINTS = 2_000_000
TOO_MANY = f"the sweep expands past the limit of {MAX_POINTS:,} points; split it, or shorten an axis"
# These bound the time and the memory that it takes to refuse a spec.
_MAX_TRIED = 150_000
_MAX_CELLS = 50_000_000
_MAX_CLEARED = 2_000 * MAX_POINTS  # room for 2,000 rules that each match every point
_MAX_FREE = 48  # NumPy has 64 dimensions, and each free axis at least doubles the cells or the points

Values = tuple[Value, ...]


class Grid:
    def __init__(
        self, workload: Workload, axes: Axes, exclude: Sequence[Axes], where: Sequence[Condition] = ()
    ) -> None:
        """`axes` is in the order of expansion."""
        self.workload = workload
        self.axes = axes
        self.free = [name for name in axes if name not in workload.coupled and len(axes[name]) > 1]
        self.coupled = [name for name in axes if name not in self.free]  # and those with one value
        self.left_out: Counter[str] = Counter()  # crossings by the reason that no GPU has them
        each = prod(len(axes[name]) for name in self.free)
        self._rows = list(self._existing(each))
        related = axes_named(where)
        self._groups: dict[str, Sequence[Sequence[Value]]] = {
            name: list(zip(axes[name])) if name in related else _groups(name, axes[name], exclude)
            for name in self.free
        }
        shape = (len(self._rows), *map(len, self._groups.values()))
        _refuse_over(_MAX_FREE, len(self.free))
        if where and prod(shape) > _MAX_CELLS:
            cause = f"the conditions would be tried on {prod(shape):,} crossings"
            raise SpecError(
                f"{cause}, and the limit is {_MAX_CELLS:,}; split the sweep, or shorten an axis", "where"
            )
        _refuse_over(_MAX_CELLS, prod(shape))

        self._kept = np.ones(shape, dtype=bool)
        self._matches = self._clear_excluded(exclude)
        self.combinations = list(compress(self._rows, self._live(0)))  # the rows that the rules leave
        self._row_of = self._clear_repeated_rows()
        self._allowed = {name: self._live(dimension) for dimension, name in enumerate(self.free, 1)}
        allowed = self.count_over(self.free) if where else 0
        self.emptied: SpecError | None = None  # says so if the conditions leave no point
        if allowed:
            self._clear_failing(where)

        _refuse_over(MAX_POINTS, int(np.count_nonzero(self._kept)))
        self._sizes = self._points_in_kept_cells()
        self.count = int(self._sizes.sum())
        _refuse_over(MAX_POINTS, self.count)
        self.removed_by_where = allowed - self.count if where else 0
        self.excluded = len(self._row_of) * each - self.removed_by_where - self.count

    def _existing(self, each: int) -> Iterator[Values]:
        may_be_too_large = prod(map(len, self.axes.values())) > MAX_POINTS
        coupled = {name: self.axes[name] for name in self.coupled}
        for tried, (asked, reason, covered) in enumerate(verdicts(self.workload, coupled)):
            if may_be_too_large:
                _refuse_over(_MAX_TRIED, tried)
            if reason:
                self.left_out[reason] += each * covered
            else:
                yield tuple(asked.values())

    def _row_points(self) -> Iterator[Mapping[str, Value]]:
        return (self.workload.point(dict(zip(self.coupled, row, strict=True))).axes for row in self._rows)

    def _columns(self, names: set[str]) -> Columns:
        """For a filter on these axes, each one's dimension and its values along it, defaults included."""
        by_row: dict[str, list[Value | None]] = {name: [] for name in names.difference(self.free)}
        for settings in map(self.workload.settings, self._row_points()) if by_row else ():
            for name, column in by_row.items():
                column.append(settings.get(name))
        return {name: (0, column) for name, column in by_row.items()} | {
            name: (dimension, [group[0] for group in self._groups[name]])
            for dimension, name in enumerate(self.free, 1)
            if name in names
        }

    def _clear_excluded(self, rules: Sequence[Axes]) -> list[int]:
        """Gives the number of cells that each rule matches."""
        columns = self._columns({name for rule in rules for name in rule})
        matches = []
        for rule in rules:
            hits: dict[int, np.ndarray] = {}
            for name, values in rule.items():
                dimension, column = columns[name]
                hit = np.fromiter(map(set(values).__contains__, column), dtype=bool)
                hits[dimension] = hit & hits.get(dimension, True)
            # Indexing only the dimensions that the rule names lets NumPy clear the others as slices.
            cells = np.moveaxis(self._kept, list(hits), range(len(hits)))
            matches.append(prod(int(hit.sum()) for hit in hits.values()) * prod(cells.shape[len(hits) :]))
            if sum(matches) > _MAX_CLEARED:
                raise SpecError("these rules overlap in too many ways to count; use fewer", "exclude")
            cells[np.ix_(*hits.values())] = False
        return matches

    def _clear_failing(self, conditions: Sequence[Condition]) -> None:
        where = Where(conditions, self._columns(axes_named(conditions)), self._kept.ndim)
        cells = 0
        for left in where.clear(self._kept):
            _refuse_over(MAX_POINTS, cells := cells + left)
        if not cells:
            others = " that the conditions before it leave" if where.last.index else ""
            cause = f"no point is left: {where.last.text!r} is false at every crossing{others}"
            self.emptied = where.last.fault(cause)

    def _clear_repeated_rows(self) -> dict[tuple[Value | None, ...], int]:
        """Several rows are one point where the workload ignores an axis. Gives each point's first row."""
        row_of = {}
        for row, asked in enumerate(self._row_points()):
            if row_of.setdefault(tuple(map(asked.get, self.coupled)), row) != row:
                self._kept[row] = False
        return row_of

    def _points_in_kept_cells(self) -> np.ndarray:
        """As floats, since a product of integers could wrap around."""
        lengths = [np.fromiter(map(len, groups), dtype=float) for groups in self._groups.values()]
        factors = np.ix_(np.ones(len(self._rows)), *lengths)
        return np.asarray(prod(np.broadcast_to(factor, self._kept.shape)[self._kept] for factor in factors))

    def count_over(self, names: Collection[str]) -> int:
        """The points that differ in their row or in these free axes. Exact, however many they are."""
        others = tuple(dimension for dimension, name in enumerate(self.free, 1) if name not in names)
        kept = np.asarray(self._kept.any(axis=others)) if others else self._kept
        kind = np.int64 if prod(map(len, self.axes.values())) < 2**63 else object
        lengths = [np.ones(len(self._rows), kind)]
        lengths += [np.array(list(map(len, self._groups[name])), kind) for name in self.free if name in names]
        return sum(
            int(
                reduce(
                    np.dot, [one[part] for one, part in zip(lengths, block, strict=True)][::-1], kept[block]
                )
            )
            for block in blocks(kept.shape)
        )

    def _live(self, dimension: int) -> np.ndarray:
        """For each index along a dimension, whether it has points."""
        return np.any(self._kept, axis=tuple(set(range(self._kept.ndim)) - {dimension}))

    def unused(self, name: str) -> set[Value]:
        """The values of an axis that are in no point, even without the conditions."""
        if name in self.free:
            return set().union(*compress(self._groups[name], ~self._allowed[name]))
        position = self.coupled.index(name)
        return set(self.axes[name]) - {row[position] for row in self.combinations}

    def idle_rules(self) -> list[int]:
        """The indices of the exclude rules that match nothing."""
        return [index for index, matches in enumerate(self._matches) if not matches]

    def has(self, asked: Mapping[str, Value]) -> bool:
        """Whether the point with these axes, as `Workload.point` gives them, is in the crossing."""
        settings = self.workload.settings(asked)
        groups = (self._group_of[name].get(settings.get(name)) for name in self.free)
        cell = (self._row_of.get(tuple(map(asked.get, self.coupled))), *groups)
        return asked.keys() <= self.axes.keys() and None not in cell and bool(self._kept[cell])

    @cached_property
    def _group_of(self) -> dict[str, dict[Value | None, int]]:
        return {
            name: {value: index for index, group in enumerate(groups) for value in group}
            for name, groups in self._groups.items()
        }

    @cached_property
    def _group_at(self) -> dict[str, np.ndarray]:
        """The group of each of an axis's values, in their order."""
        return {
            name: np.array([self._group_of[name][value] for value in self.axes[name]]) for name in self.free
        }

    def __iter__(self) -> Iterator[dict[str, Value]]:
        # A last axis with one value or one group goes with any values of the others, and needs no walk.
        leading, tails = list(self.axes), []
        while leading and len(self._groups.get(leading[-1], self.axes[leading[-1]])) == 1:
            tails.insert(0, self.axes[leading.pop()])
        for head in self._heads((), leading, np.flatnonzero(self._live(0)).tolist(), self._kept):
            for tail in product(*tails):
                yield dict(zip(self.axes, head + tail, strict=True))

    def _heads(self, head: Values, names: list[str], rows: list[int], kept: np.ndarray) -> Iterator[Values]:
        """Extends `head` by values of `names` that have points. `rows` and `kept` are what it leads to."""
        if not rows:
            return
        if not names:
            yield head
        elif (name := names[0]) in self.free:
            has_points = np.any(kept[rows], axis=tuple(range(2, kept.ndim)))
            groups = self._group_at[name]
            # Conditions may leave few of a long axis's values, so only those are visited.
            (places,) = has_points.any(axis=0)[groups].nonzero()
            live = groups[places]
            for place, group, column in zip(places.tolist(), live.tolist(), has_points.T[live], strict=True):
                ahead = list(compress(rows, column.tolist()))
                yield from self._heads((*head, self.axes[name][place]), names[1:], ahead, kept[:, group])
        else:
            position = self.coupled.index(name)
            for value, run in groupby(rows, lambda row: self._rows[row][position]):
                yield from self._heads((*head, value), names[1:], list(run), kept)

    def sample(self, size: int) -> Iterator[dict[str, Value]]:
        """Points drawn evenly, the same ones each time."""
        draw = random.Random(0)
        drawn = self._sizes.cumsum().searchsorted(draw.choices(range(self.count), k=size), side="right")
        for cell in np.flatnonzero(self._kept)[drawn]:
            row, *indices = np.unravel_index(cell, self._kept.shape)
            free = (draw.choice(self._groups[name][i]) for name, i in zip(self.free, indices, strict=True))
            yield dict(zip(self.coupled + self.free, (*self._rows[row], *free), strict=True))


def _refuse_over(limit: int, count: int) -> None:
    if count > limit:
        raise SpecError(TOO_MANY, "axes")


def _groups(name: str, values: Sequence[Value], rules: Sequence[Axes]) -> list[Sequence[Value]]:
    """An axis's values, with those that the same rules name together."""
    naming: dict[Value, tuple[int, ...]] = defaultdict(tuple)
    for index, rule in enumerate(rules):
        for value in rule.get(name, ()):
            naming[value] += (index,)
    if not naming:
        return [values]
    groups: dict[object, list[Value]] = defaultdict(list)
    for value in values:
        groups[naming.get(value)].append(value)
    return list(groups.values())
