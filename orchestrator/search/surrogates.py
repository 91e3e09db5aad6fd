"""scikit-learn's models of speed, with fixed settings, so that a fit takes a few milliseconds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import sklearn
from scipy.special import ndtr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.tree import ExtraTreeRegressor
from threadpoolctl import ThreadpoolController

from .encoding import Encoding

Array = np.ndarray
Posterior = tuple[Array, Array]  # means, and their standard deviations
Surrogate = Callable[[Encoding, Array, Array, Array], Posterior]  # fitted and asked at once

_TREES = 10
_NOISE = 0.01  # of the targets' variance
_LENGTH = 0.9  # times the root of the number of axes

_THREADS = ThreadpoolController()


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
