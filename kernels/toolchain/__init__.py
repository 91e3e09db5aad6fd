"""From CUDA source to audited machine code. None of it needs a GPU."""

# ruff: noqa: F401 (the names that the rest of the package uses)
from .audit import Audit, ExpectedWork
from .compiler import Binary, Kernel
