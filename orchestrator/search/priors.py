"""What is known of a problem before it is measured. A prior guides a search, and never stands in a row."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from heapq import nlargest
from typing import Any

import numpy as np

from ...sweeps.search.space import Config, Space
from .surrogates import Encoding, Forest, as_numbers

Speeds = Mapping[Config, float]  # in any one unit. 0 is a point that gave no number

_TOP_K = 24
_MAX_FITTED = 20_000
_HALF_CONFIDENT = 16  # points, with which a prior has half of its weight
_GUESSED = 160  # configurations drawn for a workload's guess, and as many again on the climb from there


class Prior:
    """The speeds of some configurations, on a similar problem or by a model, extended to all the others."""

    def __init__(self, encoding: Encoding, speeds: Speeds) -> None:
        self._encoding, self._speeds = encoding, dict(speeds)
        self.count = len(speeds)
        self.confidence = self.count / (self.count + _HALF_CONFIDENT) if any(speeds.values()) else 0.0

    @cached_property
    def top_k(self) -> np.ndarray:
        return np.array(nlargest(_TOP_K, self._speeds, key=self._speeds.__getitem__), np.int32)

    @cached_property
    def _forest(self) -> Forest:
        configs, speeds = np.array(list(self._speeds)), np.fromiter(self._speeds.values(), float)
        kept = np.argsort(-speeds, kind="stable")[:: math.ceil(len(speeds) / _MAX_FITTED)]
        return Forest(self._encoding, configs[kept], speeds[kept] / speeds.max())

    def relative_speeds(self, configs: np.ndarray) -> np.ndarray:
        """The expected speeds, as shares of the best that it knows."""
        return self._forest.predict(configs)[0]


Priors = Sequence[tuple[Prior, float]]  # each with the similarity of its problem


def similarity(one: Mapping[str, Any], other: Mapping[str, Any]) -> float:
    """How alike two problems are, from 0 to 1. A factor of 4 in a size costs half as much as another word."""
    return math.exp(-sum(_distance(one.get(name), other.get(name)) for name in sorted({*one, *other})))


@lru_cache(2**16)
def _distance(one: Any, other: Any) -> float:
    if one == other:
        return 0
    sides = [] if one is None or other is None else as_numbers([one, other])
    if not sides or min(side.min() for side in sides) <= 0:
        return 0.5
    return sum(abs(math.log2(a / b)) / 8 for a, b in sides)


def planner_prior(
    encoding: Encoding, space: Space, pool: np.ndarray, guess: Callable[[Config], float | None]
) -> Priors:
    """A prior from a workload's guesses, if it has any. `guess` gives a speed, or 0 for a refused point.

    Planning takes too long to rank a large space, so this climbs from the best of a sample.
    """
    speeds: dict[Config, float] = {}
    climbed: set[Config] = set()
    ahead = pool[: 2 * _GUESSED if len(pool) <= 2 * _GUESSED else _GUESSED]
    while True:
        for config in (one for one in map(tuple, ahead.tolist()) if one not in speeds):
            if (speed := guess(config)) is None:
                return []
            speeds[config] = speed
        tops = [config for config in speeds if config not in climbed and speeds[config]]
        if not tops or len(speeds) >= min(len(pool), 2 * _GUESSED):
            break
        top = max(tops, key=speeds.__getitem__)
        climbed.add(top)
        ahead = space.allowed(encoding.neighbours(top))
    feasible = {config: speed for config, speed in speeds.items() if speed}
    return [(Prior(encoding, feasible), 1.0)] if feasible else []
