from itertools import pairwise

import numpy as np


def reference(values, offsets):
    return np.array([values[first:end].sum() for first, end in pairwise(offsets)])


def setup(seed, VALUES, SEGMENTS):
    cuts = np.sort(np.random.default_rng(seed).integers(0, VALUES, SEGMENTS - 1))
    return {"offsets": np.concatenate([[0], cuts, [VALUES]])}
