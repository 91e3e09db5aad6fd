"""Seeded operand values on the host, and their bytes as a GPU stores them."""

import ml_dtypes  # noqa: F401  (teaches NumPy the narrow floats)
import numpy as np
from numpy.typing import NDArray

from .dtypes import DTYPES

SEED = 20260101
Values = NDArray[np.float64]
Bytes = NDArray[np.uint8]


def rounded(values: Values, type_name: str) -> Values:
    """The values as the type holds them. tf32 drops the low 13 bits of an f32."""
    stored = values.astype(DTYPES[type_name].numpy)
    if type_name == "tf32":
        stored = (stored.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
    return stored.astype(np.float64)


def draw(rng: np.random.Generator, shape: tuple[int, ...], type_name: str, fill: str) -> Values:
    """Integers of up to 8 bits span their whole range under both random fills; wider ones span 8 bits."""
    dtype = DTYPES[type_name]
    if fill == "zeros":
        return np.zeros(shape)
    if not dtype.is_float:
        span = 2 ** min(dtype.bits, 8)
        low = -span // 2 if type_name.startswith("s") else 0
        return rng.integers(low, low + span, shape).astype(np.float64)
    return rounded(
        rng.standard_normal(shape) if fill == "normal" else rng.uniform(-0.5, 0.5, shape), type_name
    )


def to_bytes(values: Values, type_name: str) -> Bytes:
    """Packs the last axis. Of the elements in one byte, the first takes the lowest bits."""
    stored = np.ascontiguousarray(values.astype(DTYPES[type_name].numpy)).view(np.uint8)
    if type_name == "b1":
        return np.packbits(stored, axis=-1, bitorder="little")
    if type_name == "s4":
        return (stored[..., ::2] & 0xF | stored[..., 1::2] << 4).astype(np.uint8)
    return stored
