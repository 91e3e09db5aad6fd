"""A spec's `kernel` section with its files read: all that planners and workers know of a user's kernel.

Sizes and counts are expressions over a point's axes. docs/custom-kernels.md explains each field.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

NOT_IDENTITY = {"problem"}  # the keys of the section that change neither its points nor its version
UNSET = "unset"  # the value of an axis that one of an autotuner's configurations leaves out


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
    symbol: bool = False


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
    setup: Code | None = None
    reference: Code | None = None
    check: Code | None = None
    arguments: Sequence[ArgumentSpec]
    expect: Mapping[str, str]
    grid: Sequence[str]
    block: Sequence[str]
    smem_bytes: str
    cluster: Sequence[str] = ()
    flops: str | None = None
    bytes: str | None = None
    tolerance: float | None = None
    compiler: str = "nvrtc"
    options: Sequence[str] = ()
    defines: Sequence[str] | None = None
    arrays: str = "numpy"
    imports: frozenset[str] = frozenset()  # the top-level modules that its Python names
    is_host_function: bool = False
    autotune: str | None = None  # the kernel whose configurations are the points
    tuned_axes: Sequence[str] = ()  # that those configurations bring
    system_include: Mapping[str, str] = field(default_factory=dict)  # each folder's hash, by its path

    @property
    def functions(self) -> dict[str, Code]:
        """The user's untimed functions, by their keys."""
        named = {"setup": self.setup, "reference": self.reference, "check": self.check}
        return {key: code for key, code in named.items() if code}

    @property
    def uses_triton(self) -> bool:
        return self.source.is_python and "triton" in self.imports

    @property
    def is_declared(self) -> bool:
        """Whether `arguments` describe its buffers. Otherwise `setup` and the entry's result do."""
        return bool(self.arguments or not (self.setup and self.source.is_python))
