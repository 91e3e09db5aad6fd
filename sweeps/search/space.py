"""The configurations of the searched axes that rules and conditions leave. It is sampled, never expanded.

A configuration has, for each searched axis, the index of its value. Many of them are the rows of an array.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ...kernels.axes import Settings, Value
from ..combinations import Axes
from ..parsing.conditions import Condition, axes_named
from ..parsing.errors import SpecError
from ..where import Where

Config = tuple[int, ...]

POOL = 2**15  # configurations that a search draws from
GLANCE = 2**11  # and that a count is estimated from
_SPARSE = 2**9  # a pool with fewer is too thin to search from


class Sample(NamedTuple):
    configs: np.ndarray
    size: int  # of the space
    is_whole: bool  # else that is an estimate


class Space:
    def __init__(
        self, axes: Axes, fixed: Settings, exclude: Sequence[Axes], where: Sequence[Condition]
    ) -> None:
        """`fixed` has the other axes that the rules and conditions name."""
        self.axes, self._fixed, self._where = axes, fixed, where
        self._values = [np.array(values, dtype=object) for values in axes.values()]
        self.sizes = np.array([len(values) for values in self._values])
        self._rules = [
            {at: np.isin(np.arange(len(axes[name])), self._places(name, rule[name])) for at, name in named}
            for rule in exclude
            if all(fixed.get(name) in values for name, values in rule.items() if name not in axes)
            and (named := [(at, name) for at, name in enumerate(axes) if name in rule])
        ]

    def values(self, config: Config) -> dict[str, Value]:
        return {name: values[index] for (name, values), index in zip(self.axes.items(), config, strict=True)}

    def config(self, settings: Mapping[str, Value | None]) -> Config | None:
        """None if a searched axis is missing, or has a value that the spec does not list."""
        found = tuple(places.get(settings.get(name), -1) for name, places in self._index.items())
        return None if -1 in found else found

    @cached_property
    def _index(self) -> dict[str, dict[Value | None, int]]:
        return {name: {value: at for at, value in enumerate(values)} for name, values in self.axes.items()}

    def _places(self, name: str, values: Sequence[Value]) -> list[int]:
        return [self._index[name][value] for value in values if value in self._index[name]]

    def allowed(self, configs: np.ndarray) -> np.ndarray:
        return self._filtered(configs, self._where)

    @cached_property
    def size(self) -> int:
        """An estimate, unless the space is small."""
        return self._sample(GLANCE).size or self.pool().size

    @lru_cache(16)  # noqa: B019 (the problems that share a space are open together)
    def pool(self) -> Sample:
        pool = self._sample(POOL)
        if pool.is_whole or len(pool.configs) >= _SPARSE:
            return pool
        more = [self._sample(GLANCE), *(self._sample(POOL // 4, corner) for corner in self._corners())]
        configs = np.unique(np.concatenate([one.configs for one in (pool, *more)]), axis=0)
        return Sample(configs, max(pool.size, len(configs)), False)

    def _corners(self) -> Iterator[list[np.ndarray]]:
        """Parts of each axis in which conditions tend to leave points that an even draw misses.

        Hardware bounds sums and products, and asks for sizes that divide one another.
        """
        numbers = [
            np.ones(len(values)) if any(isinstance(one, str) for one in values) else np.array(values, float)
            for values in self.axes.values()
        ]
        ranks = [np.unique(one, return_inverse=True)[1] for one in numbers]
        for count in (2, 4, 8, 16):
            yield [np.flatnonzero(rank < count) for rank in ranks]
        yield [np.flatnonzero(rank > rank.max() - 4) for rank in ranks]
        powers = [np.frexp(one)[0] == 0.5 for one in numbers]
        yield [np.flatnonzero(is_power | ~is_power.any()) for is_power in powers]

    def _sample(self, most: int, among: Sequence[np.ndarray] = ()) -> Sample:
        """Adds an axis at a time and filters as soon as it can, which also finds a sparse space's points."""
        draw, configs, scale = np.random.default_rng(0), np.zeros((1, 0), np.int32), 1.0
        names, waiting = list(self.axes), list(self._where)
        for at, places in enumerate(among or map(np.arange, self.sizes)):
            crossed = len(configs) * (size := len(places))
            picks = np.arange(crossed) if crossed <= most else draw.choice(crossed, most, replace=False)
            scale *= max(crossed / most, 1)
            configs = np.column_stack([configs[picks // size], places[picks % size].astype(np.int32)])
            ready = [one for one in waiting if axes_named([one]).isdisjoint(names[at + 1 :])]
            waiting = [one for one in waiting if all(one is not other for other in ready)]
            configs = self._filtered(configs, ready)
        return Sample(configs, round(scale * len(configs)), scale == 1)

    def check(self) -> None:
        """Raises the `SpecError` of a condition that has no value at one of some evenly drawn crossings."""
        configs = np.random.default_rng(0).integers(self.sizes, size=(GLANCE, len(self.sizes)))
        self._holding(self._filtered(configs, ()), self._where)

    def _filtered(self, configs: np.ndarray, conditions: Sequence[Condition]) -> np.ndarray:
        """`configs` may lack the last axes, which the conditions then do not name."""
        for rule in self._rules:
            if max(rule) < configs.shape[1]:
                configs = configs[~np.all([hit[configs[:, at]] for at, hit in rule.items()], axis=0)]
        try:
            return self._holding(configs, conditions)
        except SpecError:  # as by a division by zero that `check` did not meet: such a crossing is no point
            return configs[[self._holds(config, conditions) for config in configs.tolist()]]

    def _holding(self, configs: np.ndarray, conditions: Sequence[Condition]) -> np.ndarray:
        if not (conditions and len(configs)):
            return configs
        named = axes_named(conditions)
        columns = {name: (0, [self._fixed.get(name)]) for name in named} | {
            name: (1, self._values[at][configs[:, at]].tolist())
            for at, name in enumerate(self.axes)
            if name in named
        }
        kept = np.ones((1, len(configs)), dtype=bool)
        sum(Where(conditions, columns, kept.ndim).clear(kept))
        return configs[kept[0]]

    def _holds(self, config: Sequence[int], conditions: Sequence[Condition]) -> bool:
        values = {name: values[at] for (name, values), at in zip(self.axes.items(), config, strict=False)}
        try:
            return all(condition.holds({**self._fixed, **values}) for condition in conditions)
        except SpecError:
            return False
