"""The ldmatrix workload's kernel: random walks through a table of addresses in shared memory."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from . import ptx
from .audit import Expected
from .chains import SMEM_ROW_BYTES
from .compiler import Kernel
from .errors import Unsupported
from .gpus import Gpu
from .model import SMEM_BYTES_PER_CLK, conflict_ways
from .plan import LoopPlan, choose_trips
from .problems import CHECKED_TRIPS, SEED, Problem
from .workloads.base import Settings

TILES = 8  # places that a lane can go to; all of one lane's are on the same banks
_LANE = np.arange(32)


@dataclass(frozen=True)
class Walks:
    is_matrix: bool
    words: int
    transpose: bool
    pitch_bytes: int
    ilp: int

    @property
    def unroll(self) -> int:
        return max(1, 32 // self.ilp)

    @property
    def tile_bytes(self) -> int:
        return 8 * self.pitch_bytes if self.is_matrix else 128 * self.words


@dataclass(frozen=True, kw_only=True)
class WalksPlan(LoopPlan):
    walks: Walks


@cache
def kernel(walks: Walks, target: str) -> Kernel:
    constants = {
        "MATRIX": walks.is_matrix,
        "WORDS": walks.words,
        "TRANSPOSE": walks.transpose,
        "TABLE_BYTES": TILES * walks.tile_bytes,
        "ILP": walks.ilp,
        "UNROLL": walks.unroll,
    }
    entry = 'extern "C" __global__ void ldmatrix_walk(const Arguments args) { shared_loads<Op>(args); }\n'
    return Kernel(
        '#include "shared_loads.cuh"\n' + ptx.struct(None, constants) + entry, "ldmatrix_walk", target
    )


def plan(settings: Settings, gpu: Gpu) -> WalksPlan:
    is_matrix = settings["instruction"] == "ldmatrix"
    if is_matrix and gpu.sm < 75:
        raise Unsupported(f"ldmatrix needs sm_75 or later; this GPU is {gpu.arch}")
    pitch = SMEM_ROW_BYTES + settings["smem_padding"]
    walks = Walks(is_matrix, int(settings["matrices"][1]), settings["transpose"], pitch, settings["ilp"])
    warps, blocks = settings["warps_per_block"], settings["blocks_per_sm"]
    step_bytes = 128 * walks.words * walks.ilp
    step_cycles = max(30, warps * blocks * step_bytes * conflict_ways(pitch) / SMEM_BYTES_PER_CLK)
    trips = choose_trips(settings["mode"], walks.unroll * step_cycles)
    return WalksPlan(
        kernel=kernel(walks, gpu.target),
        expected=Expected(load_bytes=walks.unroll * step_bytes, clocked=True),
        grid=(gpu.sm_count * blocks,),
        block=(32 * warps,),
        blocks_per_sm=blocks,
        trips=trips,
        warp_trips=gpu.sm_count * blocks * warps * trips,
        unroll=walks.unroll,
        ilp=walks.ilp,
        load_bytes_per_step=warps * step_bytes,
        out_bytes_per_block=warps * step_bytes,
        walks=walks,
        columns={
            "grid_blocks": gpu.sm_count * blocks,
            "iterations": trips * walks.unroll,
            "smem_padding": settings["smem_padding"] if is_matrix else None,
            "load_bytes_per_instruction": 128 * walks.words,
        },
    )


def problem(walks: Walks) -> Problem:
    """A random table, each chain's first addresses, and the words that its last load must return."""
    rng = np.random.default_rng(SEED)
    home = _LANE % 8 * walks.pitch_bytes if walks.is_matrix else _LANE * 4 * walks.words
    table = rng.integers(0, 256, TILES * walks.tile_bytes, dtype=np.uint8)
    # Each lane's tiles form one cycle. Walks that could merge would forget their start and their length.
    order = rng.permuted(np.tile(np.arange(TILES)[:, None], 32), axis=0)
    following = np.take_along_axis(np.roll(order, -1, axis=0), order.argsort(axis=0), axis=0)
    for tile in range(TILES):
        onward = (home + walks.tile_bytes * following[tile]).astype("<u4")
        table[_sources(walks, home + tile * walks.tile_bytes)[0]] = onward[:, None].view(np.uint8)
    initial = (home + walks.tile_bytes * rng.integers(0, TILES, (walks.ilp, 32))).astype("<u4")
    answer = []
    for first in initial:
        words = first[None]
        for _ in range(CHECKED_TRIPS * walks.unroll):
            words = np.ascontiguousarray(table[_sources(walks, words[0].astype(np.intp))]).view("<i4")[..., 0]
        answer.append(words)
    return Problem(
        table, initial.view(np.uint8), np.zeros(1, np.uint32), "s32", np.ravel(answer).astype(float)
    )


def _sources(walks: Walks, addresses: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where a load takes each byte from, by word, lane and byte."""
    word, lane, byte = np.arange(walks.words)[:, None, None], _LANE[:, None], np.arange(4)
    if not walks.is_matrix:
        return addresses[lane] + 4 * word + byte
    if walks.transpose:
        return addresses[8 * word + 2 * (lane % 4) + byte // 2] + 2 * (lane // 4) + byte % 2
    return addresses[8 * word + lane // 4] + 4 * (lane % 4) + byte
