"""Which configurations of one problem are worth measuring next.

Several strategies alternate, since each fails on spaces where another does well: a Gaussian process
anywhere, it and trees next to the top k, and priors as far as they prove right.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import chain, count

import numpy as np
from scipy.stats import rankdata

from ...sweeps.search.space import Config, Space
from .priors import Priors, Speeds
from .surrogates import Array, Encoding, Surrogate, expected_improvement, gaussian_process, trees

_INITIAL_DESIGN = 12  # points that are spread over the space
_STRONG_WEIGHT = 0.25  # the priors' weight, from which they replace those
_LED_BY_PRIORS = 24  # points; until then they choose every other time
_INITIAL_DRAWN = 30  # of which the one farthest from the earlier ones is taken
_DRAWN = 500  # candidates from the whole space
_TOP_K = 4  # whose surroundings are candidates
_MAX_FITTED = 240  # a Gaussian process's cost is cubic
# A model, and whether it looks only next to the top k.
_WAYS = ((gaussian_process, False), (gaussian_process, True), (gaussian_process, False), (trees, True))


class Strategy:
    def __init__(self, encoding: Encoding, space: Space, budget: int, seed: Sequence[int]) -> None:
        self._encoding, self._space = encoding, space
        self._rng = np.random.default_rng(seed)
        pool, _, self._is_whole = space.pool()
        self.pool = self._rng.permutation(pool)
        self._initial_points = min(_INITIAL_DESIGN, max(budget // 3, 2))
        self.closed: set[Config] = set()  # proposed or refused
        self._unseen = map(tuple, map(np.ndarray.tolist, self.pool))
        self._initial = self.pool[:0]
        self._moves = moves = cache(encoding.neighbours)
        self._neighbours = cache(lambda config: space.allowed(moves(config)))
        self._choices = count()

    def ranked(self, speeds: Speeds, priors: Priors) -> Iterator[Config]:
        """The open configurations, the most promising first. Each is closed as it is taken."""
        for config in chain(self._promising(speeds, priors), self._unseen):
            if config not in self.closed:
                self.closed.add(config)
                yield config

    def _promising(self, speeds: Speeds, priors: Priors) -> Iterator[Config]:
        has_strong_priors = sum(prior.confidence * like for prior, like in priors) >= _STRONG_WEIGHT
        is_early = len(speeds) <= self._initial_points // 2 or not any(speeds.values())
        in_initial_design = is_early or len(speeds) < self._initial_points - 2  # two more are under way
        if in_initial_design and not has_strong_priors:
            return self._initial_design()
        ways = [partial(self._by_model, model, nearby) for model, nearby in _WAYS]
        if priors:
            by_priors = partial(self._by_priors, priors)
            leads = has_strong_priors and len(speeds) < _LED_BY_PRIORS
            ways = [way for other in ways for way in (by_priors, other)] if leads else [by_priors, *ways]
        return ways[0 if is_early else next(self._choices) % len(ways)](*_to_fit(speeds))

    def _by_model(self, model: Surrogate, nearby: bool, configs: Array, speeds: Array) -> Iterator[Config]:
        scores = -np.log(rankdata(-speeds))  # only the order counts, and the gaps between the first the most
        top_k = _tuples(configs[:_TOP_K])
        groups = (self._neighbours(best) for best in top_k if nearby)
        groups = (group for group in groups if not self.closed.issuperset(_tuples(group)))
        for candidates in chain(groups, map(self._candidates, [top_k])):
            posterior = model(self._encoding, configs, scores, candidates)
            yield from _best_first(expected_improvement(*posterior, scores.max()), candidates)

    def _by_priors(self, priors: Priors, configs: Array, speeds: Array) -> Iterator[Config]:
        """The priors' mean, corrected by a model of its errors. A prior that errs more weighs less."""
        candidates = self._candidates(_tuples(configs[:_TOP_K]), [prior.top_k for prior, _ in priors])
        weights = np.array([prior.confidence * like for prior, like in priors])
        both = np.concatenate([candidates, configs.reshape(-1, candidates.shape[1])])
        predicted = np.array([prior.relative_speeds(both) for prior, _ in priors])
        at_candidates, at_measured = np.hsplit(predicted, [len(candidates)])
        if np.count_nonzero(speeds) < 2:
            return _best_first(weights @ at_candidates, candidates)
        shares = speeds / speeds.max()
        scales = (shares.sum() / (at_measured.sum(axis=1) + 1e-9))[:, None]
        weights /= ((shares - scales * at_measured) ** 2).mean(axis=1) + 0.03 / len(shares)
        weights /= weights.sum()
        errors = shares - weights @ (scales * at_measured)
        corrections, deviations = gaussian_process(self._encoding, configs, errors, candidates)
        means = weights @ (scales * at_candidates) + corrections
        return _best_first(expected_improvement(means, deviations if errors.std() else 0, 1.0), candidates)

    def _initial_design(self) -> Iterator[Config]:
        while len(self.pool) and len(self._initial) < 4 * _INITIAL_DESIGN:  # the planner may refuse many
            drawn = self.pool[self._rng.integers(len(self.pool), size=_INITIAL_DRAWN)]
            scores = 0.3 * self._encoding.roundness(drawn)
            if len(self._initial):
                apart = (drawn[:, None] != self._initial).mean(axis=2)
                scores += apart.min(axis=1) + apart.mean(axis=1)
            self._initial = np.vstack([self._initial, drawn[scores.argmax()]])
            yield tuple(self._initial[-1].tolist())

    def _candidates(self, top_k: Sequence[Config], more: Sequence[Array] = ()) -> Array:
        if self._is_whole and len(self.pool) <= 2 * _DRAWN:
            return self.pool
        near = [self._neighbours(best) for best in top_k]
        # Crossing two neighbours of a configuration changes two axes, as a condition may require.
        crossed = []
        for best in top_k:
            moves = self._moves(best)
            one, other = moves[self._rng.integers(len(moves), size=(2, _DRAWN // 8))]
            crossed.append(np.where(one != best, one, other))
        drawn = self.pool[self._rng.integers(len(self.pool), size=_DRAWN)]
        unchecked = np.concatenate([*crossed, *more])
        return np.concatenate([self._space.allowed(unchecked), *near, drawn])


def _to_fit(speeds: Speeds) -> tuple[Array, Array]:
    """The configurations and speeds, the fastest first: of many, the best and an even share of the rest."""
    configs, values = np.array(list(speeds), np.int32), np.fromiter(speeds.values(), float)
    order, half = np.argsort(-values, kind="stable"), _MAX_FITTED // 2
    if len(order) > _MAX_FITTED:
        order = order[np.r_[:half, np.linspace(half, len(order) - 1, half, dtype=int)]]
    return configs[order], values[order]


def _tuples(configs: Array) -> list[Config]:
    return list(map(tuple, configs.tolist()))


def _best_first(scores: Array, configs: Array) -> Iterator[Config]:
    return (tuple(configs[at].tolist()) for at in np.argsort(-scores, kind="stable"))
