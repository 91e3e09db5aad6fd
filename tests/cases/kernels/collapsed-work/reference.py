import numpy as np


def reference(x, w, used):
    return np.stack(
        [np.maximum(rows[: max(count, 0)] @ w, 0).sum(0) for rows, count in zip(x, used, strict=True)]
    )
