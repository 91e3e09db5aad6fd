"""Operands whose product every accumulator and output type holds exactly, however long K is.

No element is zero. Along K, a run of columns adds to every element of D, and the next run takes the same
away, so no partial sum passes 4 × a run's length. A few columns are never cancelled, and make the answer.
A slice of K that is dropped or doubled leaves some run without its twin, or takes from the answer.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...hardware import round_up
from .layout import Layout

# Primes, which no tile divides. Their sums stay under 2,048, where f16 and Hopper's fp8 sums are exact.
RUNS = (251, 241)
KEPT = 61  # or one more. Products are at most 4, and bf16 holds every whole number up to 256
# For an algorithm that rounds partial sums to the output type: all of them stay within those 256.
SHORT_RUNS, FEW_KEPT = (31, 29), 31


class Columns(NamedTuple):
    """For each column of A and of B, its sign times a number that stands for its sizes in all rows."""

    a: NDArray[np.int16]
    b: NDArray[np.int16]
    kept: range


def columns(k: int, variant: int, is_short: bool = False) -> Columns:
    """The columns for a K. The two variants have runs of different lengths, and keep opposite ends."""
    run, least = (SHORT_RUNS[variant], FEW_KEPT) if is_short else (RUNS[variant], KEPT)
    kept = min(k, least + (k - least) % 2)
    whole, rest = divmod((k - kept) // 2, run)

    def pair(length: int) -> NDArray[np.int16]:
        return np.outer([1, -1], np.arange(1, length + 1)).astype(np.int16).ravel()

    b = np.concatenate([np.tile(pair(run), whole), pair(rest), run + pair(kept)[:kept]])
    if variant:
        b = b[::-1]
    # A sign that A and B share leaves their product alone, unless a kernel pairs the wrong columns.
    shared = np.random.default_rng(variant).integers(0, 2, k, np.int16) * 2 - 1
    return Columns(shared * abs(b), shared * b, range(kept) if variant else range(k - kept, k))


def scales(layout: Layout, seed: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Powers of two for A and for B. Along K, B's undo A's, so that the runs still cancel."""
    rng, blocks = np.random.default_rng(seed), layout.scales_along_k
    along_k = 2.0 ** rng.integers(-1, 2, round_up(blocks, 4) if layout.scaling == "block" else 1)
    a = [np.outer(along_k[:blocks], rng.integers(1, 3, round_up(rows, 4))).ravel() for rows in layout.rows]
    b = np.outer(rng.integers(1, 3, layout.b.scales // len(along_k)), 1 / along_k)
    return np.concatenate(a).astype(np.float32), b.ravel().astype(np.float32)
