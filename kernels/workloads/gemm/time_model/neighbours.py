"""Measured times as corrections: how far off the formula was on the GEMMs that are most like a given one."""

import json
from functools import cache, cached_property
from math import exp
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....hardware import GPUS, Gpu
from .formula import Array, Constants, Work, estimate

FOLDER = Path(__file__).parent
COUNT = 24
BLUR = 0.1  # added to each squared distance, so that one noisy time does not decide alone
REACH = 10.0  # the distance at which neighbours say little


class Correction(NamedTuple):
    shift: float  # of the time's logarithm
    spread: float  # the neighbours' mean deviation from that
    distance: float  # their mean distance

    @property
    def trust(self) -> float:
        return exp(-((self.distance / REACH) ** 2))


class Neighbours:
    def __init__(self, places: Array, shifts: Array) -> None:
        """`places` has a row of coordinates for each GEMM, and `shifts` its log(measured / modelled)."""
        self._places, self._shifts, self._squares = places, shifts, (places**2).sum(axis=1)

    def at(self, place: Array) -> Correction:
        """The median of the nearest shifts, weighted by their inverse squared distance."""
        squares = self._squares - np.einsum("ij,j", self._places, 2 * place) + place @ place
        nearest = np.argpartition(squares, min(COUNT, len(squares)) - 1)[:COUNT]
        nearest = nearest[np.argsort(self._shifts[nearest])]
        shifts, squares = self._shifts[nearest], np.abs(squares[nearest])
        weights = 1 / (squares + BLUR)
        weights /= weights.sum()
        shift = float(np.interp(0.5, weights.cumsum() - weights / 2, shifts))
        return Correction(shift, weights @ np.abs(shifts - shift), weights @ np.sqrt(squares))


class Published:
    """One GPU's constants, and the published times that correct them."""

    def __init__(self, gpu: Gpu, constants: Constants, shapes: Array, times_us: Array) -> None:
        m, n, k = shapes
        self.gpu, self.constants, self.times_us = gpu, constants, times_us
        self.work = Work(m, n, k, 2 * (m * k + n * k + m * n), gpu.peak("bf16", "f32") or 0)

    @cached_property
    def neighbours(self) -> Neighbours:
        time_us, compute, memory = estimate(self.constants, self.gpu, self.work)
        return Neighbours(places(self.work, compute, memory), np.log(self.times_us / time_us))


def places(work: Work, compute: Array, memory: Array) -> Array:
    """The tiles along M and N decide which kernel cuBLAS takes, so they count for more than K."""
    sizes = np.log2([*(np.ceil(work.m / tile) for tile in (8, 32, 128)), work.n, work.k])
    return np.array([*sizes, compute, memory]).T * [2, 2, 16, 4, 1, 3, 4]


@cache
def published_times() -> dict[str, Published]:
    """By GPU model. NOTICE.txt says whose they are."""
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(FOLDER / "published.parquet").read().combine_chunks()
    # Any other way to NumPy would import pandas.
    columns = {name: np.from_dlpack(table[name].chunk(0)).astype(float) for name in table.column_names}
    shapes = np.array([columns[name] for name in "mnk"])
    fitted = json.loads((FOLDER / "constants.json").read_text(encoding="utf-8"))
    return {key: Published(GPUS[key], Constants(**one), shapes, columns[key]) for key, one in fitted.items()}
