"""What is slow to import, loaded on first use. Most commands need only some of it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any


class _Library:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._name), name)


if TYPE_CHECKING:
    import duckdb
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq
    import pydantic
else:
    duckdb, np, pd, pydantic = map(_Library, ("duckdb", "numpy", "pandas", "pydantic"))
    pa, pq = map(_Library, ("pyarrow", "pyarrow.parquet"))
pafs = _Library("pyarrow.fs")  # which has no types
