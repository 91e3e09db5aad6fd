"""The reference for chains.cu. It is called with every argument and axis by name."""

import numpy as np


def reference(a: np.ndarray, b: np.ndarray, out: np.ndarray, steps: int, ILP: int, **_: object) -> np.ndarray:
    product = a.reshape(16, 8) @ b.reshape(8, 8).T
    one_warp = steps * product + np.arange(ILP)[:, None, None]
    return np.tile(one_warp.ravel(), out.size // one_warp.size)
