"""Which configurations of one problem are worth measuring next.

Several ways of choosing take turns, since each fails on spaces where another does well: a Gaussian process
anywhere, it and trees next to the leaders, and hints as far as they prove right.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ...sweeps.search import Config, Space
from .encoding import Encoding
from .priors import Prior, Speeds
from .surrogates import Model, expected_improvement, gaussian_process, trees

Hints = Sequence[tuple[Prior, float]]  # each with the likeness of its problem

_OPENING = 12  # points that are spread over the space
_ENOUGH_TO_OPEN = 0.25  # the hints' weight, from which they replace those
_LED_BY_HINTS = 24  # points; until then they have every other turn
_OPENING_DRAWN = 30  # of which the one farthest from the earlier ones is taken
_DRAWN = 500  # candidates from the whole space
_LEADERS = 4  # whose surroundings are candidates
_MAX_FITTED = 240  # a Gaussian process's cost is cubic
# A model, and whether it looks only next to the leaders.
_WAYS = ((gaussian_process, False), (gaussian_process, True), (gaussian_process, False), (trees, True))


class Measured(NamedTuple):
    """The fastest first. Of many, the best and an even share of the rest."""

    configs: np.ndarray
    speeds: np.ndarray

    @classmethod
    def of(cls, speeds: Speeds) -> "Measured":
        configs, values = np.array(list(speeds), np.int32), np.fromiter(speeds.values(), float)
        order, half = np.argsort(-values, kind="stable"), _MAX_FITTED // 2
        if len(order) > _MAX_FITTED:
            order = order[np.r_[:half, np.linspace(half, len(order) - 1, half, dtype=int)]]
        return cls(configs[order], values[order])

    @property
    def leaders(self) -> list[Config]:
        return list(map(tuple, self.configs[:_LEADERS].tolist()))

    @property
    def places(self) -> np.ndarray:
        """What the models are fitted to. Only the order counts, and the gaps between the first the most."""
        return -np.log(rankdata(-self.speeds))


class Strategy:
    def __init__(self, encoding: Encoding, space: Space, budget: int, seed: Sequence[int]) -> None:
        self._encoding, self._space = encoding, space
        self._draw = np.random.default_rng(seed)
        pool, _, self._is_whole = space.pool()
        self.pool = self._draw.permutation(pool)
        self._opening = min(_OPENING, max(budget // 3, 2))
        self.closed: set[Config] = set()  # proposed or refused
        self._unseen = map(tuple, map(np.ndarray.tolist, self.pool))
        self._around: dict[Config, np.ndarray] = {}
        self._opened = self.pool[:0]
        self._moves = cache(encoding.neighbours)
        self._turns = count()

    def ranked(self, speeds: Speeds, hints: Hints) -> Iterator[Config]:
        """The open configurations, the most promising first. Each is closed as it is taken."""
        for config in chain(self._promising(speeds, hints), self._unseen):
            if config not in self.closed:
                self.closed.add(config)
                yield config

    def _promising(self, speeds: Speeds, hints: Hints) -> Iterator[Config]:
        is_hinted = sum(hint.knowledge * like for hint, like in hints) >= _ENOUGH_TO_OPEN
        is_early = len(speeds) <= self._opening // 2 or not any(speeds.values())
        if not is_hinted and (is_early or len(speeds) < self._opening - 2):  # two more are under way
            return self._spread()
        ways = [partial(self._by_model, model, nearby) for model, nearby in _WAYS]
        if hints:
            hinted = partial(self._by_hints, hints)
            leads = is_hinted and len(speeds) < _LED_BY_HINTS
            ways = [way for other in ways for way in (hinted, other)] if leads else [hinted, *ways]
        return ways[0 if is_early else next(self._turns) % len(ways)](Measured.of(speeds))

    def _by_model(self, model: Model, nearby: bool, measured: Measured) -> Iterator[Config]:
        places = measured.places
        groups = (self._neighbours(leader) for leader in measured.leaders if nearby)
        for candidates in chain(filter(self._any_open, groups), map(self._candidates, [measured.leaders])):
            belief = model(self._encoding, measured.configs, places, candidates)
            yield from _by(expected_improvement(belief, places.max()), candidates)

    def _any_open(self, configs: np.ndarray) -> bool:
        return not self.closed.issuperset(map(tuple, configs.tolist()))

    def _by_hints(self, hints: Hints, measured: Measured) -> Iterator[Config]:
        """The hints' mean, corrected by a model of its errors. A hint that errs more weighs less."""
        candidates = self._candidates(measured.leaders, [hint.leaders for hint, _ in hints])
        weights = np.array([hint.knowledge * like for hint, like in hints])
        both = np.concatenate([candidates, measured.configs.reshape(-1, candidates.shape[1])])
        expected, hinted = np.hsplit(np.array([hint.shares(both) for hint, _ in hints]), [len(candidates)])
        if np.count_nonzero(measured.speeds) < 2:
            return _by(weights @ expected, candidates)
        shares = measured.speeds / measured.speeds.max()
        scales = (shares.sum() / (hinted.sum(axis=1) + 1e-9))[:, None]
        weights /= ((shares - scales * hinted) ** 2).mean(axis=1) + 0.03 / len(shares)
        weights /= weights.sum()
        errors = shares - weights @ (scales * hinted)
        means, deviations = gaussian_process(self._encoding, measured.configs, errors, candidates)
        belief = weights @ (scales * expected) + means, deviations * bool(errors.std())
        return _by(expected_improvement(belief, 1.0), candidates)

    def _spread(self) -> Iterator[Config]:
        while len(self.pool) and len(self._opened) < 4 * _OPENING:  # the planner may refuse many
            drawn = self.pool[self._draw.integers(len(self.pool), size=_OPENING_DRAWN)]
            scores = 0.3 * self._encoding.roundness(drawn)
            if len(self._opened):
                apart = (drawn[:, None] != self._opened).mean(axis=2)
                scores += apart.min(axis=1) + apart.mean(axis=1)
            self._opened = np.vstack([self._opened, drawn[scores.argmax()]])
            yield tuple(self._opened[-1].tolist())

    def _neighbours(self, config: Config) -> np.ndarray:
        if config not in self._around:
            self._around[config] = self._space.allowed(self._moves(config))
        return self._around[config]

    def _candidates(self, leaders: Sequence[Config], more: Sequence[np.ndarray] = ()) -> np.ndarray:
        if self._is_whole and len(self.pool) <= 2 * _DRAWN:
            return self.pool
        near = [self._neighbours(leader) for leader in leaders]
        # Crossing two neighbours of a leader changes two axes, as a condition may require.
        crossed = []
        for leader in leaders:
            moves = self._moves(leader)
            one, other = moves[self._draw.integers(len(moves), size=(2, _DRAWN // 8))]
            crossed.append(np.where(one != leader, one, other))
        drawn = self.pool[self._draw.integers(len(self.pool), size=_DRAWN)]
        unchecked = np.concatenate([*crossed, *more])
        return np.concatenate([self._space.allowed(unchecked), *near, drawn])


def _by(scores: np.ndarray, configs: np.ndarray) -> Iterator[Config]:
    return (tuple(configs[at].tolist()) for at in np.argsort(-scores, kind="stable"))
