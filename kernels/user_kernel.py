"""A spec's `kernel` section with its files read: all that planners and workers know of a user's kernel.

Sizes and counts are expressions over a point's axes. docs/own-kernels.md explains each field.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ArgumentSpec:
    name: str
    type: str = ""
    value: str | None = None
    size: str | None = None
    shape: Sequence[str] = ()
    fill: str | None = None
    output: bool = False
    tolerance: float | None = None
    passed: bool = True
    tensor_map: str | None = None
    box: Sequence[str] = ()
    strides: Sequence[str] = ()
    swizzle: str = "0"
    pointer: bool = False


@dataclass(frozen=True)
class Code:
    """A file, the function or kernel in it, and the user's other files that it needs, by their paths."""

    path: str
    text: str
    entry: str
    files: Mapping[str, str] = field(default_factory=dict)
    search: Sequence[str] = ()  # the folders that `#include` looks in
    parameters: frozenset[str] | None = None  # of a Python function, unless it may read any name

    @property
    def is_python(self) -> bool:
        return self.path.lower().endswith(".py")


@dataclass(frozen=True, kw_only=True)
class UserKernel:
    identity: Mapping[str, Any]  # the JSON data that goes into `point_id`
    source: Code
    reference: Code | None
    arguments: Sequence[ArgumentSpec]
    flops: str
    expect: Mapping[str, str]
    grid: Sequence[str]
    block: Sequence[str]
    smem_bytes: str
    cluster: Sequence[str] = ()
    bytes: str | None = None
    tolerance: float | None = None
    compiler: str = "nvrtc"
    options: Sequence[str] = ()
    defines: Sequence[str] | None = None
    arrays: str = "numpy"
    uses_triton: bool = False
