"""Models of speed, and the searched axes as they see them.

They are scikit-learn's, with fixed settings, so that a fit takes a few milliseconds.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import combinations

import numpy as np
import sklearn
from scipy.special import ndtr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.tree import ExtraTreeRegressor
from threadpoolctl import ThreadpoolController

from ...kernels.axes import Shape, Value
from ...sweeps.search.space import Config

_MAX_WORDS = 16  # of an axis, that get a feature each
_MAX_PRODUCTS = 28
_SHORT_AXIS = 32  # every other value of one is a neighbour
Array = np.ndarray
Posterior = tuple[Array, Array]  # means, and their standard deviations
Surrogate = Callable[["Encoding", Array, Array, Array], Posterior]  # fitted and asked at once

_TREES = 10
_NOISE = 0.01  # of the targets' variance
_LENGTH = 0.9  # times the root of the number of axes

_THREADS = ThreadpoolController()


class Encoding:
    """Features run from 0 to 1. Hardware is sensitive to powers of two and to products, so they have some."""

    def __init__(self, axes: Mapping[str, Sequence[Value]]) -> None:
        self._tables: list[np.ndarray] = []  # for each axis, the features of each value
        self._logs: list[tuple[int, np.ndarray]] = []
        self._powers: list[tuple[int, np.ndarray]] = []  # for the axes in which only some values are
        self._orders: list[np.ndarray] = []
        for at, values in enumerate(axes.values()):
            numbers = as_numbers(values)
            columns = [one for side in numbers for one in _of_numbers(side)] or list(_of_words(len(values)))
            self._tables.append(np.array(columns, np.float32).T)
            self._logs += [(at, np.log2(side)) for side in numbers if 0 < side.min() < side.max()]
            powers = [np.frexp(side)[0] == 0.5 for side in numbers if side.min() >= 1]
            self._powers += [(at, one) for one in powers if len(one) > 4 and not one.all()]
            self._orders.append(np.lexsort(numbers[::-1]) if numbers else np.arange(len(values)))
        self._ranks = [np.argsort(order) for order in self._orders]
        count = len(self._logs)
        terms = [list(pair) for pair in combinations(range(count), 2)][:_MAX_PRODUCTS]
        if count > 2:
            terms.append(list(range(count)))
        self._products = np.array([[at in term for term in terms] for at in range(count)], np.float32)
        self.dimensions = max(sum(len(values) > 1 for values in axes.values()), 1)

    def features(self, configs: np.ndarray) -> np.ndarray:
        return np.hstack([table[configs[:, at]] for at, table in enumerate(self._tables)])

    def with_products(self, configs: np.ndarray) -> np.ndarray:
        """The features and their products, for trees, which cannot multiply a block's dimensions."""
        if len(self._logs) < 2:
            return self.features(configs)
        logs = np.column_stack([log[configs[:, at]] for at, log in self._logs])
        return np.hstack([self.features(configs), (logs @ self._products).astype(np.float32)])

    def roundness(self, configs: np.ndarray) -> np.ndarray:
        """The share of a configuration's numbers that are powers of two."""
        shares = (is_power[configs[:, at]] / len(self._powers) for at, is_power in self._powers)
        return sum(shares, np.zeros(len(configs)))

    def neighbours(self, config: Config) -> np.ndarray:
        """The configurations that differ in one axis. Along a long one, they lie 1, 2, 4 ... values away."""
        parts = []
        for at, order in enumerate(self._orders):
            rank, ranks = self._ranks[at][config[at]], np.arange(min(len(order), _SHORT_AXIS))
            if len(order) > _SHORT_AXIS:
                steps = 2 ** np.arange(len(order).bit_length())
                ranks = np.unique(np.clip(np.concatenate([rank - steps, rank + steps]), 0, len(order) - 1))
            others = ranks[ranks != rank]
            moved = np.tile(np.array(config, np.int32), (len(others), 1))
            moved[:, at] = order[others]
            parts.append(moved)
        return np.concatenate(parts)


def as_numbers(values: Sequence[Value]) -> list[np.ndarray]:
    """One array for numbers, three for shapes, and none for words."""
    if not any(isinstance(value, str) for value in values):
        return [np.array(values, float)]
    with suppress(ValueError):
        return list(np.array([Shape.parse(str(value)) for value in values], float).T)
    return []


def _of_numbers(numbers: np.ndarray) -> Iterator[np.ndarray]:
    distinct, ranks = np.unique(numbers, return_inverse=True)
    yield ranks / max(len(distinct) - 1, 1)
    if len(distinct) < 3 or not np.all((distinct % 1 == 0) & (distinct >= 1) & (distinct < 2**53)):
        return
    whole = numbers.astype(np.int64)
    twos = np.log2(whole & -whole)
    is_power = whole == 2**twos
    if not is_power.all():
        yield is_power * (0.5 if len(distinct) > 4 else 0.3)
        if len(distinct) > 4 and np.ptp(twos):
            yield 0.5 * (twos - twos.min()) / np.ptp(twos)


def _of_words(count: int) -> Iterator[np.ndarray]:
    """Any two words are equally far apart, unless there are too many for a feature each."""
    for feature in range(min(count, _MAX_WORDS)):
        yield (np.arange(count) % _MAX_WORDS == feature) * 0.5**0.5
    if count > _MAX_WORDS:
        yield np.arange(count) / (count - 1)


@contextmanager
def low_overhead() -> Iterator[None]:
    """Turns off checks of arguments and BLAS's threads, which cost more than arithmetic on small arrays."""
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True), _THREADS.limit(limits=1):
        yield


class Forest:
    """Extremely randomised trees. They give a configuration that they were fitted on its own value."""

    def __init__(self, encoding: Encoding, configs: Array, targets: Array) -> None:
        self._encoding = encoding
        features, draw = encoding.with_products(configs), np.random.RandomState(len(configs))
        # ExtraTreesRegressor would spend ten times as long on handing out the work, and on checks.
        trees = (ExtraTreeRegressor(max_features=0.7, random_state=draw) for _ in range(_TREES))
        self._trees = [tree.fit(features, targets, check_input=False).tree_ for tree in trees]

    def predict(self, configs: Array) -> Posterior:
        features = self._encoding.with_products(configs)
        votes = np.array([tree.predict(features).ravel() for tree in self._trees])
        return votes.mean(axis=0), votes.std(axis=0)


def trees(encoding: Encoding, configs: Array, targets: Array, at: Array) -> Posterior:
    return Forest(encoding, configs, targets).predict(at)


def gaussian_process(encoding: Encoding, configs: Array, targets: Array, at: Array) -> Posterior:
    kernel = Matern(_LENGTH * encoding.dimensions**0.5, "fixed")
    model = GaussianProcessRegressor(kernel, alpha=_NOISE, optimizer=None, normalize_y=True)  # pyright: ignore[reportArgumentType]
    model.fit(encoding.features(configs).astype(float), targets)
    means, deviations, *_ = model.predict(encoding.features(at).astype(float), return_std=True)
    return means, np.asarray(deviations)


def expected_improvement(means: Array, deviations: Array | float, best: float) -> Array:
    z = (means - best) / (deviations + 1e-9)
    return (means - best) * ndtr(z) + deviations * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
