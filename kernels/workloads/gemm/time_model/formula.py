"""A library GEMM's time from a GPU's datasheet and some fitted constants: see README.md."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....hardware import Gpu

Array = NDArray[np.float64]

# The kernels that a library chooses from: a tile's M and N, and the parts into which K is split.
_TILES = ((16, 64), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128))
_TILE_M, _TILE_N, _SPLITS = np.array([(*tile, split) for tile in _TILES for split in (1, 2, 4)]).T[..., None]
_COPIES = 6  # of its matrices, that a published time goes round


class Constants(NamedTuple):
    launch_us: float
    peak_share: float  # of the tensor cores' peak, that a large tile reaches
    bandwidth_share: float
    feed_bytes: float  # that an SM with a peak of 1,024 loads in a cycle, which holds small tiles back
    tile_k: float  # a tile's prologue and epilogue, as a length of K
    split_k: float  # the same for adding up the parts of a split K
    whole_waves: float  # the share of a last wave's idle SMs that costs time
    tflop_per_joule: float  # at the power limit, on SMs with a peak of 512
    droop: float  # the share by which a long launch slows down as the clock falls
    knee: float  # how sharply the time turns from the memory's to the tensor cores'
    l2_mb: float  # matrices under this size are read three times as fast


class Work(NamedTuple):
    """Any number of GEMMs. One of another type stands as the bf16 GEMM that has as many bytes along K."""

    m: Array
    n: Array
    k: Array
    bytes: Array
    peak: float  # in FMA/clk/SM of that bf16 GEMM


def estimate(constants: Constants, gpu: Gpu, work: Work) -> tuple[Array, Array, Array]:
    """The time in µs, and the shares of it that the tensor cores and the memory would need alone."""
    clock_mhz, ceiling = gpu.rated_clock_mhz(), gpu.peak("f16", "f16") or work.peak
    assert clock_mhz and gpu.memory_gb_s and gpu.power_w, "every GPU of the table has these"

    blocks = np.ceil(work.m / _TILE_M) * np.ceil(work.n / _TILE_N) * _SPLITS / gpu.sm_count
    waves = np.maximum(1, blocks + constants.whole_waves * (np.ceil(blocks) - blocks))
    steps = work.k / _SPLITS + constants.tile_k + np.where(_SPLITS > 1, constants.split_k, 0)
    math_cycles = _TILE_M * _TILE_N / (work.peak * constants.peak_share)
    load_cycles = 2 * (_TILE_M + _TILE_N) / (constants.feed_bytes * (ceiling / 1024) ** 0.5)
    tiles_us = (waves * steps * np.maximum(math_cycles, load_cycles)).min(axis=0) / clock_mhz

    # Larger tensor cores use each operand more often, and so need less energy.
    tflops = constants.tflop_per_joule * (ceiling / 512) ** 0.4 * gpu.power_w
    power_us = 2 * work.m * work.n * work.k / tflops / 1e6
    compute_us = np.maximum(tiles_us, power_us) * (1 + constants.droop * power_us / (power_us + 1000))

    cached = constants.l2_mb**12 / (constants.l2_mb**12 + (_COPIES * work.bytes / 1e6) ** 12)
    memory_us = work.bytes / (gpu.memory_gb_s * 1e3 * constants.bandwidth_share * (1 + 2 * cached))

    busy_us = (compute_us**constants.knee + memory_us**constants.knee) ** (1 / constants.knee)
    time_us = constants.launch_us + busy_us
    return time_us, compute_us / time_us, memory_us / time_us
