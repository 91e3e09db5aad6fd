"""Element types under their PTX names, seeded values of them, and their bytes as a GPU stores them."""

from dataclasses import dataclass

import ml_dtypes  # noqa: F401  (teaches NumPy the narrow floats)
import numpy as np
from numpy.typing import NDArray

SEED = 20260101
Values = NDArray[np.float64]
Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class DType:
    name: str
    bits: int
    numpy: str  # what holds one element on the host: a name in NumPy or ml_dtypes
    aliases: tuple[str, ...] = ()

    @property
    def is_float(self) -> bool:
        return "float" in self.numpy


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f16", 16, "float16", ("fp16", "half", "float16")),
        DType("bf16", 16, "bfloat16", ("bfloat16",)),
        DType("tf32", 32, "float32", ("tfloat32", "tensorfloat32")),
        DType("f32", 32, "float32", ("fp32", "float", "float32", "single")),
        DType("f64", 64, "float64", ("fp64", "double", "float64")),
        DType("e4m3", 8, "float8_e4m3fn", ("fp8_e4m3", "fp8e4m3", "e4m3fn", "float8_e4m3fn", "float8_e4m3")),
        DType("e5m2", 8, "float8_e5m2", ("fp8_e5m2", "fp8e5m2", "float8_e5m2")),
        DType("e2m3", 6, "float6_e2m3fn", ("fp6_e2m3", "fp6e2m3", "float6_e2m3fn")),
        DType("e3m2", 6, "float6_e3m2fn", ("fp6_e3m2", "fp6e3m2", "float6_e3m2fn")),
        DType("e2m1", 4, "float4_e2m1fn", ("fp4", "fp4_e2m1", "fp4e2m1", "float4_e2m1fn")),
        DType("s8", 8, "int8", ("int8", "i8")),
        DType("u8", 8, "uint8", ("uint8",)),
        DType("s4", 4, "int8", ("int4", "i4")),
        DType("b1", 1, "uint8", ("binary", "int1", "bit")),
        DType("s16", 16, "int16", ("int16", "i16", "short")),
        DType("u16", 16, "uint16", ("uint16",)),
        DType("s32", 32, "int32", ("int32", "i32", "int")),
        DType("u32", 32, "uint32", ("uint32", "unsigned")),
        DType("s64", 64, "int64", ("int64", "i64")),
        DType("u64", 64, "uint64", ("uint64",)),
    )
}
TYPE_ALIASES = {alias: dtype.name for dtype in DTYPES.values() for alias in dtype.aliases}
TYPE_ALIASES |= {home + alias: name for alias, name in TYPE_ALIASES.items() for home in ("torch.", "c10::")}
FP8 = ("e4m3", "e5m2")
NARROW = (*FP8, "e2m3", "e3m2", "e2m1")
# The factors of each kind of block scaling. ue4m3 is an e4m3 that is never negative.
SCALE_TYPES = {"mx": "ue8m0", "nv": "ue4m3"}


def natural_accumulator(input_type: str) -> str:
    if input_type == "f64":
        return "f64"
    return "f32" if DTYPES[input_type].is_float else "s32"


def rounded(values: Values, type_name: str) -> Values:
    """The values as the type holds them. tf32 drops the low 13 bits of an f32."""
    stored = values.astype(DTYPES[type_name].numpy)
    if type_name == "tf32":
        stored = (stored.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
    return stored.astype(np.float64)


def draw(rng: np.random.Generator, shape: tuple[int, ...], type_name: str, fill: str) -> Values:
    """Random values of a type. Under both fills, integers span their whole range, up to 8 bits."""
    dtype = DTYPES[type_name]
    if fill == "zeros":
        return np.zeros(shape)
    if not dtype.is_float:
        span = 2 ** min(dtype.bits, 8)
        low = -span // 2 if type_name.startswith("s") else 0
        return rng.integers(low, low + span, shape).astype(np.float64)
    values = rng.standard_normal(shape) if fill == "normal" else rng.uniform(-0.5, 0.5, shape)
    return rounded(values, type_name)


def to_bytes(values: Values, type_name: str) -> Bytes:
    """Packs the last axis. Of the elements in one byte, the first takes the lowest bits."""
    stored = np.ascontiguousarray(values.astype(DTYPES[type_name].numpy)).view(np.uint8)
    if type_name == "b1":
        return np.packbits(stored, axis=-1, bitorder="little")
    if type_name == "s4":
        return (stored[..., ::2] & 0xF | stored[..., 1::2] << 4).astype(np.uint8)
    return stored
