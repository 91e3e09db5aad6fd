"""The `ldmatrix` workload: latency and bandwidth of ldmatrix, beside plain shared loads.

Its kernel is chains of loads, each of which finds the next one's address.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...axes import Choice, Integer, Settings, Switch
from ...errors import Unsupported
from ...hardware import SEED, Gpu
from ...instructions import ptx
from ...plan import Analysis, LoopData, LoopPlan, choose_trips
from ...point import Point
from ...toolchain import ExpectedWork, Kernel
from ..advice import NEARLY_ALL
from ..base import BLOCKS, MODE, SMEM_PADDING, SMEM_ROW_BYTES, WARPS, Workload, conflict_ways

TILES = 8  # places that a lane can go to; all of one lane's are on the same banks
_LANE = np.arange(32)


class LoadChains(NamedTuple):
    is_matrix: bool
    words: int
    transpose: bool
    pitch_bytes: int
    ilp: int
    unroll: int
    tile_bytes: int


@dataclass(frozen=True, kw_only=True)
class LoadChainsPlan(LoopPlan):
    loads: LoadChains


class Ldmatrix(Workload):
    name = "ldmatrix"
    axes = (
        Choice("instruction", "The load.", choices=("ldmatrix", "ld.shared"), default="ldmatrix"),
        Choice(
            "matrices",
            "8×8 matrices in one load. For ld.shared, as many 32-bit words a thread: the same bytes.",
            choices=("x1", "x2", "x4"),
            aliases={"1": "x1", "2": "x2", "4": "x4"},
            default="x4",
        ),
        Switch("transpose", "Whether ldmatrix transposes.", default=False),
        SMEM_PADDING,
        Integer("ilp", "Independent chains of loads in each warp.", maximum=32, default=1),
        WARPS,
        BLOCKS,
        MODE,
    )
    coupled = ("instruction", "transpose", "smem_padding")
    compiled = (*coupled, "matrices", "ilp")
    rate = "bytes_per_clk_per_sm"

    def why_not(self, settings: Settings) -> str | None:
        is_plain = not settings["transpose"] and settings["smem_padding"] == SMEM_PADDING.default
        if settings["instruction"] == "ld.shared" and not is_plain:
            return "transpose and smem_padding apply only to ldmatrix"
        return None

    def plan(self, point: Point, gpu: Gpu) -> LoadChainsPlan:
        settings = self.settings(point.axes)
        is_matrix = settings["instruction"] == "ldmatrix"
        if is_matrix and gpu.sm < 75:
            raise Unsupported(f"ldmatrix needs sm_75 or later; this GPU is {gpu.arch}")
        pitch = SMEM_ROW_BYTES + settings["smem_padding"]
        words, ilp = int(settings["matrices"][1]), settings["ilp"]
        tile_bytes = 8 * pitch if is_matrix else 128 * words
        loads = LoadChains(is_matrix, words, settings["transpose"], pitch, ilp, max(1, 32 // ilp), tile_bytes)
        warps, blocks = settings["warps_per_block"], settings["blocks_per_sm"]
        step_bytes = 128 * loads.words * loads.ilp
        step_cycles = max(30, warps * blocks * step_bytes * conflict_ways(pitch) / gpu.smem_bytes_per_clk)
        trips = choose_trips(settings["mode"], loads.unroll * step_cycles, gpu.timer_tick_ns)
        return LoadChainsPlan(
            kernel=kernel(loads, gpu.target),
            expected=ExpectedWork(load_bytes=loads.unroll * step_bytes, clocked=True),
            grid=(gpu.sm_count * blocks,),
            block=(32 * warps,),
            blocks_per_sm=blocks,
            trips=trips,
            warp_trips=gpu.sm_count * blocks * warps * trips,
            unroll=loads.unroll,
            ilp=loads.ilp,
            load_bytes_per_step=warps * step_bytes,
            out_bytes_per_block=warps * step_bytes,
            loads=loads,
            columns={
                "grid_blocks": gpu.sm_count * blocks,
                "iterations": trips * loads.unroll,
                "smem_padding": settings["smem_padding"] if is_matrix else None,
                "load_bytes_per_instruction": 128 * loads.words,
            },
        )

    def advise(self, analysis: Analysis, gpu: Gpu, row: Mapping[str, Any]) -> Iterator[str]:
        assert isinstance(analysis.plan, LoadChainsPlan)
        pitch_bytes = analysis.plan.loads.pitch_bytes
        ways = conflict_ways(pitch_bytes)
        if ways > 1:
            yield f"Rows {pitch_bytes} bytes apart make {ways}-way bank conflicts: use smem_padding 16."
        rate, most = row["bytes_per_clk_per_sm"], gpu.smem_bytes_per_clk / ways
        if rate and rate < NEARLY_ALL * most:
            yield f"Each load waits for the one before: more ilp or warps approach {most:.0f} bytes/clk/SM."
        elif rate and ways == 1:
            yield "Shared memory delivers all that it can."


@cache
def kernel(loads: LoadChains, target: str) -> Kernel:
    constants = {"MATRIX": loads.is_matrix, "WORDS": loads.words, "TRANSPOSE": loads.transpose}
    constants |= {"TABLE_BYTES": TILES * loads.tile_bytes, "ILP": loads.ilp, "UNROLL": loads.unroll}
    entry = 'extern "C" __global__ void ldmatrix_walk(const Arguments args) { shared_loads<Op>(args); }\n'
    source = '#include "shared_loads.cuh"\n' + ptx.struct(ptx.constants(constants)) + entry
    return Kernel(source, "ldmatrix_walk", target)


def loop_data(loads: LoadChains, steps: int) -> LoopData:
    """A random table, each chain's first addresses, and the words that its last load must return."""
    rng = np.random.default_rng(SEED)
    home = _LANE % 8 * loads.pitch_bytes if loads.is_matrix else _LANE * 4 * loads.words
    table = rng.integers(0, 256, TILES * loads.tile_bytes, dtype=np.uint8)
    # Each lane's tiles form one cycle. Chains that could merge would forget their start and their length.
    order = rng.permuted(np.tile(np.arange(TILES)[:, None], 32), axis=0)
    following = np.take_along_axis(np.roll(order, -1, axis=0), order.argsort(axis=0), axis=0)
    for tile in range(TILES):
        onward = (home + loads.tile_bytes * following[tile]).astype("<u4")
        table[_sources(loads, home + tile * loads.tile_bytes)[0]] = onward[:, None].view(np.uint8)
    initial = (home + loads.tile_bytes * rng.integers(0, TILES, (loads.ilp, 32))).astype("<u4")
    answer = []
    for first in initial:
        words = first[None]
        for _ in range(steps):
            words = np.ascontiguousarray(table[_sources(loads, words[0].astype(np.intp))]).view("<i4")[..., 0]
        answer.append(words)
    metadata = np.zeros(1, np.uint32)
    return LoopData(table, initial.view(np.uint8), metadata, "s32", np.ravel(answer).astype(float))


def _sources(loads: LoadChains, addresses: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where a load takes each byte from, by word, lane and byte."""
    word, lane, byte = np.arange(loads.words)[:, None, None], _LANE[:, None], np.arange(4)
    if not loads.is_matrix:
        return addresses[lane] + 4 * word + byte
    if loads.transpose:
        return addresses[8 * word + 2 * (lane % 4) + byte // 2] + 2 * (lane // 4) + byte % 2
    return addresses[8 * word + lane // 4] + 4 * (lane % 4) + byte
