"""A user's kernel's arguments at one point, with their expressions worked out."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ... import expressions
from ...axes import Choice, Settings
from ...errors import Failed
from ...hardware import DTYPES, TYPE_ALIASES
from ...user_kernel import ArgumentSpec

MAP_BYTES = 128
MAX_BOX = 256
_CUDA_NAMES = {"__half": "f16", "__nv_bfloat16": "bf16", "nv_bfloat16": "bf16", "bool": "u8"}
_CUDA_NAMES |= {f"__nv_fp8_{name}": name for name in ("e4m3", "e5m2")}
_SIZED = {name: dtype for name, dtype in DTYPES.items() if dtype.bits >= 8}
_CUDA_NAMES |= {f"{dtype.numpy}_t": name for name, dtype in _SIZED.items() if not dtype.is_float}
ARGUMENT_TYPE = Choice(
    "type",
    "The type of a scalar or of a buffer's elements, or an axis whose values are types.",
    choices=tuple(_SIZED),
    aliases=TYPE_ALIASES | _CUDA_NAMES,
)


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    value: float | None = None  # of a scalar
    size: int | None = None  # of a buffer, in elements
    fill: str | None = None
    output: bool = False
    shape: tuple[int, ...] = ()
    tolerance: float | None = None
    passed: bool = True
    symbol: bool = False

    @property
    def bytes(self) -> int:
        return (self.size or 0) * DTYPES[self.type].bits // 8

    @property
    def number(self) -> float:
        """A scalar's value, rounded as the kernel gets it."""
        dtype, value = DTYPES[self.type], self.value or 0
        return np.array(value, dtype.numpy).astype(np.float64).item() if dtype.is_float else value

    @property
    def parameter_bytes(self) -> int:
        return 8 if self.size else DTYPES[self.type].bits // 8


@dataclass(frozen=True)
class TensorMap:
    """Dimensions go from the outermost to the contiguous one, and strides are in elements."""

    name: str
    buffer: Argument
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int
    pointer: bool

    @property
    def parameter_bytes(self) -> int:
        return 8 if self.pointer else MAP_BYTES

    @property
    def error(self) -> str | None:
        """Why it cannot be made. cuTensorMapEncodeTiled itself says only that a value is invalid."""
        element_bytes, rank = DTYPES[self.buffer.type].bits // 8, len(self.shape)
        row_bytes = self.box[-1] * element_bytes
        if not rank == len(self.box) == len(self.strides) <= 5:
            return f"its box {list(self.box)} and shape {list(self.shape)} need as many extents, up to 5"
        if max(self.box) > MAX_BOX:
            return f"its box {list(self.box)} has an extent over {MAX_BOX}"
        if row_bytes % 16:
            return f"a row of its box has {row_bytes} bytes, and must have a multiple of 16"
        if 0 < self.swizzle < row_bytes:
            cause = f"a row of its box has {row_bytes} bytes, more than the swizzle's {self.swizzle}"
            return f"{cause}; a last extent of {self.swizzle // element_bytes} would fit"
        if self.strides[-1] != 1 or any(stride * element_bytes % 16 for stride in self.strides[:-1]):
            return f"its strides {list(self.strides)} must be multiples of 16 bytes, and the last must be 1"
        reach = 1 + sum((extent - 1) * step for extent, step in zip(self.shape, self.strides, strict=True))
        if reach > (self.buffer.size or 0):
            return f"it reaches {reach} elements, and {self.buffer.name} has {self.buffer.size}"
        return None


class Numbers:
    """Works out expressions over a point's axes, and over the scalars that have been read."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.variables = {name: value for name, value in settings.items() if not isinstance(value, str)}

    def number(self, what: str, text: str) -> float:
        try:
            return expressions.evaluate(text, self.variables)
        except ValueError as error:
            raise Failed(f"{what}: {error}") from None

    def whole(self, what: str, text: str, least: int = 1, most: int = 2**62) -> int:
        value = self.number(what, text)
        if value != int(value) or not least <= value <= most:
            raise Failed(f"{what}: {text} is {value}, and must be a whole number from {least} to {most}")
        return int(value)

    def wholes(self, what: str, texts: Sequence[str], most: int = 2**62) -> tuple[int, ...]:
        return tuple(self.whole(what, text, most=most) for text in texts)

    def arguments(self, specs: Sequence[ArgumentSpec]) -> list[Argument | TensorMap]:
        plain = {one.name: self._plain(one) for one in specs if not one.tensor_map}
        return [self._map(one, plain[one.tensor_map]) if one.tensor_map else plain[one.name] for one in specs]

    def _plain(self, spec: ArgumentSpec) -> Argument:
        name, kind = spec.name, spec.type
        dtype = DTYPES[kind if kind in DTYPES else ARGUMENT_TYPE.parse(str(self._settings[kind]))]
        if spec.size or spec.shape:
            shape = self.wholes(f"the size of {name}", [spec.size] if spec.size else spec.shape)
            roles = spec.tolerance, spec.passed and not spec.symbol, spec.symbol
            return Argument(name, dtype.name, None, prod(shape), spec.fill, spec.output, shape, *roles)
        if spec.value is None:  # `setup` gives it
            return Argument(name, dtype.name)
        if dtype.is_float:
            self.variables[name] = self.number(name, spec.value)
        else:
            limits = np.iinfo(dtype.numpy)
            self.variables[name] = self.whole(name, spec.value, limits.min, limits.max)
        return Argument(name, dtype.name, self.variables[name])

    def _map(self, spec: ArgumentSpec, buffer: Argument) -> TensorMap:
        shape = self.wholes(f"the shape of {spec.name}", spec.shape) or buffer.shape
        dense = tuple(prod(shape[after:]) for after in range(1, len(shape) + 1))
        strides = self.wholes(f"the strides of {spec.name}", spec.strides) or dense
        box = self.wholes(f"the box of {spec.name}", spec.box)
        return TensorMap(spec.name, buffer, shape, strides, box, int(spec.swizzle), spec.pointer)
