"""The reference for both GEMMs. With `arrays: cupy` it runs on the GPU, once for all the tiles."""

from typing import Any


def reference(a: Any, b: Any) -> Any:
    return a.astype("float32") @ b.astype("float32").T
