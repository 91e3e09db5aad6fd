"""The configurations of the searched axes that rules and conditions leave. They are sampled, never expanded.

A configuration has, for each searched axis, the index of its value. Many of them are the rows of an array.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ...kernels.axes import Settings, Value
from ..grid.filters import ONLY_VALUE, Filters
from ..parsing.conditions import Condition
from ..parsing.values import Axes

Config = tuple[int, ...]

_POOL = 2**15  # configurations that a search draws from
_SMALL_SAMPLE = 2**11  # configurations that a count is estimated from
_MIN_POOL = 2**9  # a pool with fewer is too thin to search from


class Sample(NamedTuple):
    configs: np.ndarray
    size: int  # of the space
    is_whole: bool  # else the size is an estimate


class Space:
    def __init__(
        self, axes: Axes, fixed: Settings, exclude: Sequence[Axes], where: Sequence[Condition]
    ) -> None:
        """`fixed` has the other axes that the rules and conditions name."""
        self.axes, self._fixed = axes, dict.fromkeys(fixed, ONLY_VALUE)
        values = {name: [value] for name, value in fixed.items()} | dict(axes)
        self._filters = Filters(values, exclude, where)
        self._sizes = [len(values) for values in axes.values()]

    def values(self, config: Config) -> dict[str, Value]:
        return {name: values[index] for (name, values), index in zip(self.axes.items(), config, strict=True)}

    def config(self, settings: Settings) -> Config | None:
        """A point's configuration, or None if it lacks a searched axis or has an unlisted value."""
        found = tuple(codes.get(settings.get(name), -1) for name, codes in self._codes.items())
        return None if -1 in found else found

    @cached_property
    def _codes(self) -> dict[str, dict[Value | None, int]]:
        return {name: {value: at for at, value in enumerate(values)} for name, values in self.axes.items()}

    def allowed(self, configs: np.ndarray, strict: bool = False) -> np.ndarray:
        """The configurations that pass the filters. They may lack the last axes, whose filters then wait.

        One at which a condition has no value raises `SpecError` if `strict`, and otherwise is no point.
        """
        codes = self._fixed | dict(zip(self.axes, configs.T, strict=False))
        kept = np.ones(len(configs), bool)
        for one in (*self._filters.rules, *self._filters.conditions):
            if one.axes <= codes.keys() and kept.any():
                kept = self._filters.keep(one, codes, kept, strict)
        return configs[kept]

    def check(self) -> None:
        """Raises the `SpecError` of a condition that has no value somewhere in an even sample."""
        draw = np.random.default_rng(0)
        self.allowed(draw.integers(self._sizes, size=(_SMALL_SAMPLE, len(self._sizes))), strict=True)

    @cached_property
    def size(self) -> int:
        """The number of configurations. It is an estimate, unless the space is small."""
        return self._sample(_SMALL_SAMPLE).size or self.pool().size

    @lru_cache(16)  # noqa: B019 (the problems that share a space are open together)
    def pool(self) -> Sample:
        pool = self._sample(_POOL)
        if pool.is_whole or len(pool.configs) >= _MIN_POOL:
            return pool
        more = [self._sample(_SMALL_SAMPLE)] + [self._sample(_POOL // 4, part) for part in self._corners()]
        configs = np.unique(np.concatenate([one.configs for one in (pool, *more)]), axis=0)
        return Sample(configs, max(pool.size, len(configs)), False)

    def _corners(self) -> Iterator[list[np.ndarray]]:
        """Parts of each axis in which conditions tend to leave points that an even draw misses.

        Hardware bounds sums and products, and asks for sizes that divide one another.
        """
        axes = self.axes.values()
        numbers = [np.ones(len(one)) if str in map(type, one) else np.array(one, float) for one in axes]
        ranks = [np.unique(one, return_inverse=True)[1] for one in numbers]
        for count in (2, 4, 8, 16):
            yield [np.flatnonzero(rank < count) for rank in ranks]
        yield [np.flatnonzero(rank > rank.max() - 4) for rank in ranks]
        powers = [np.frexp(one)[0] == 0.5 for one in numbers]
        yield [np.flatnonzero(is_power | ~is_power.any()) for is_power in powers]

    def _sample(self, limit: int, among: Sequence[np.ndarray] = ()) -> Sample:
        """Adds an axis at a time, thins to `limit` and filters, which also finds a sparse space's points."""
        draw, configs, scale = np.random.default_rng(0), np.zeros((1, 0), np.int32), 1.0
        for codes in among or map(np.arange, self._sizes):
            count = len(configs) * len(codes)
            picks = np.arange(count) if count <= limit else draw.choice(count, limit, replace=False)
            scale *= max(count / limit, 1)
            rows, columns = np.divmod(picks, len(codes))
            configs = self.allowed(np.column_stack([configs[rows], codes[columns].astype(np.int32)]))
        return Sample(configs, round(scale * len(configs)), scale == 1)
