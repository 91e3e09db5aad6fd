"""Operands whose product every accumulator and output type holds exactly, however long K is.

No element is zero. Along K, a run of columns adds to every element of D, and the next run takes the same
away, so no partial sum passes 4 × a run's length. A few columns are never cancelled, and make the answer.
A slice of K that is dropped or doubled leaves some run without its twin, or takes from the answer.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Primes, which no tile divides. Their sums stay under 2,048, where f16 and Hopper's fp8 sums are exact.
RUNS = (251, 241)
KEPT = 61  # or one more. Products are at most 4, and bf16 holds every whole number up to 256


class Columns(NamedTuple):
    """For each column of A and of B, its sign times a number that stands for its sizes in all rows."""

    a: NDArray[np.int16]
    b: NDArray[np.int16]
    kept: range


def columns(k: int, variant: int) -> Columns:
    """The two variants have runs of different lengths, and keep opposite ends of K."""
    run = RUNS[variant]
    kept = min(k, KEPT + (k - KEPT) % 2)
    whole, rest = divmod((k - kept) // 2, run)

    def pair(length: int) -> NDArray[np.int16]:
        return np.outer([1, -1], np.arange(1, length + 1)).astype(np.int16).ravel()

    b = np.concatenate([np.tile(pair(run), whole), pair(rest), run + pair(kept)[:kept]])
    if variant:
        b = b[::-1]
    # A sign that A and B share leaves their product alone, unless a kernel pairs the wrong columns.
    shared = np.random.default_rng(variant).integers(0, 2, k, np.int16) * 2 - 1
    return Columns(shared * abs(b), shared * b, range(kept) if variant else range(k - kept, k))
