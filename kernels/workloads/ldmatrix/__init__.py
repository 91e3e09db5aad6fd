"""The `ldmatrix` workload: latency and bandwidth of ldmatrix, beside plain shared loads."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...axes import Choice, Integer, Settings, Switch
from ...hardware import Gpu
from ...plan import Analysis, Plan
from ...point import Point
from ..advice import NEARLY_ALL
from ..base import BLOCKS, MODE, SMEM_PADDING, WARPS, Workload, conflict_ways
from . import load_chains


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
        Integer("ilp", "Independent chains of loads a warp.", maximum=32, default=1),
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

    def plan(self, point: Point, gpu: Gpu) -> Plan:
        return load_chains.plan(self.settings(point.axes), gpu)

    def advise(self, analysis: Analysis, gpu: Gpu, row: Mapping[str, Any]) -> Iterator[str]:
        assert isinstance(analysis.plan, load_chains.LoadChainsPlan)
        pitch_bytes = analysis.plan.loads.pitch_bytes
        ways = conflict_ways(pitch_bytes)
        if ways > 1:
            yield f"Rows {pitch_bytes} bytes apart make {ways}-way bank conflicts: use smem_padding 16."
        rate, most = row["bytes_per_clk_per_sm"], gpu.smem_bytes_per_clk / ways
        if rate and rate < NEARLY_ALL * most:
            yield f"Each load waits for the one before: more ilp or warps approach {most:.0f} bytes/clk/SM."
        elif rate and ways == 1:
            yield "Shared memory delivers all that it can."
