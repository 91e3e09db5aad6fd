"""How far an output value may be from its expected value. docs/method.md states the rule.

This works out the limits for one output, and `compare` in helper_kernels.cu applies them to each value.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from math import inf, sqrt

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ..kernels.hardware import DTYPES

NEIGHBOURS = 32  # consecutive values of a row. Mirrored in helper_kernels.cu.
MIN_ROW = 8  # shorter rows are taken together
OUTLIER = 4  # times the next level of magnitudes, above which the largest neighbour does not count in full
STRAGGLERS = 1e-3  # the share of values that may need the size of the output's largest neighbours
F32_STRAGGLER = 8  # times that size, as where the sine of a large angle is taken
UNDEFINED = np.uint64(0x7FF8_0000_0BAD_F00D)  # the NaN that stands for a masked value. Mirrored likewise.

# What a few roundings of intermediate values cost, relative to the neighbours. f32's admits fast math, and
# f16's a short sum in f16. fp8 is multiplied exactly, and summed with about 14 bits.
WORKING_ERRORS = {"f64": 2.0**-36, "f32": 2.0**-14, "tf32": 2.0**-9, "f16": 0.012, "bf16": 2.0**-6}
NARROW_ERROR = 2.0**-5
# What a sum costs for the square root of its length, in any order.
SUMMING_ERRORS = {"f64": 2.0**-50, "f32": 2.0**-21, "f16": 2.0**-11}


@dataclass(frozen=True, eq=False)
class Tolerance:
    """A value may be off by a step of its type + `floor` + min(`error` × max(|expected|, size), `cap`).

    The default is an exact comparison.
    """

    step: float = 0.0  # at 1
    floor: float = 0.0
    error: float = 0.0
    cap: float = inf
    size: float = 0.0  # of the neighbours: the largest of `sizes`, or that of all where there are none
    highest: float = inf  # of the type, beyond which an infinity is the right rounding
    sizes: NDArray[np.float64] | None = field(default=None, repr=False)  # for each row and group in it

    @classmethod
    def uniform(cls, type_name: str, error: float, size: float) -> "Tolerance":
        """The limits for an output whose values are all drawn alike, with neighbours of one size."""
        if not (error and DTYPES[type_name].is_float):
            return cls(error=error, size=size)
        limits = ml_dtypes.finfo(DTYPES[type_name].numpy)
        # Subnormal values of f32's range may be flushed to zero.
        least = limits.smallest_subnormal if limits.maxexp < 128 else limits.smallest_normal
        return cls(float(limits.eps), float(least), error, size=size)

    @classmethod
    def of(
        cls,
        levels: Sequence[NDArray[np.float64]],
        type_name: str,
        input_types: Collection[str],
        terms: float,
        accumulate_type: str | None = None,
        stated: float | None = None,
        is_type_stated: bool = True,
    ) -> "Tolerance":
        """The limits for an output whose values are each a sum of about `terms`.

        `levels` has `HelperKernels.levels` of its expected values for each set of inputs.
        A type that the kernel chose, and not the spec, explains only the last rounding.
        """
        dtype = DTYPES[type_name]
        is_quantised = dtype.bits == 8 and any(DTYPES[name].is_float for name in input_types)
        if not (dtype.is_float or stated or is_quantised):
            return cls()
        working, summing = _errors(type_name, input_types, terms, accumulate_type, is_type_stated)
        tops, next_levels = np.stack(levels, 1)
        if not (dtype.is_float or stated):  # a straggler may be a tie that rounds the other way
            return cls(error=2.0**-30, size=2.0**30 if tops.max() > 1 else 0, sizes=np.zeros_like(tops[0]))
        sizes = np.where(next_levels > 0, np.minimum(tops, OUTLIER * next_levels), tops)
        # A group of equal values, as of a mask, says nothing of the size of the others.
        telling = sizes[next_levels > 0] if next_levels.any() else sizes
        plain = cls.uniform(type_name, max(working + summing, stated or 0), float(telling.max()))
        # What is zero or tiny by cancellation still has the accumulator's error at the output's usual size.
        noise = min(working, WORKING_ERRORS["f32"]) * float(np.median(telling))
        cap = inf if stated is None else stated * float(tops.max())
        size = plain.size * (F32_STRAGGLER if working == WORKING_ERRORS["f32"] else 1)
        highest = float(ml_dtypes.finfo(dtype.numpy).max) if dtype.is_float else inf
        return replace(
            plain, floor=plain.floor + noise, cap=cap, size=size, highest=highest, sizes=sizes.max(0)
        )


def row_length(shape: Sequence[int]) -> int:
    """The length of an output's rows: its last extent, with those before it if that is short."""
    length = 1
    for extent in reversed(shape):
        if length < MIN_ROW:
            length *= extent
    return length


def _errors(
    type_name: str,
    input_types: Collection[str],
    terms: float,
    accumulate_type: str | None,
    is_type_stated: bool,
) -> tuple[float, float]:
    """The errors that the coarsest float type explains, and the accumulator. Integers are exact."""
    if not DTYPES[type_name].is_float:
        return 0.0, 0.0
    errors = [WORKING_ERRORS.get(name, NARROW_ERROR) for name in input_types if DTYPES[name].is_float]
    if is_type_stated:  # an fp8 output is rounded once, at the end, which `step` allows for
        errors.append(WORKING_ERRORS.get(type_name, WORKING_ERRORS["f32"]))
    working = max(errors, default=WORKING_ERRORS["f32"])
    usual = "f64" if working == WORKING_ERRORS["f64"] else "f32"
    return working, SUMMING_ERRORS.get(accumulate_type or usual, SUMMING_ERRORS[usual]) * sqrt(terms)
