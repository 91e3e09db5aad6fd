"""The `ldmatrix` workload: latency and bandwidth of ldmatrix, beside plain shared loads."""

from typing import TYPE_CHECKING

from ...axes import Choice, Integer, Switch
from ...point import Point
from ..base import BLOCKS, MODE, SMEM_PADDING, WARPS, Settings, Workload

if TYPE_CHECKING:
    from ...hardware.gpus import Gpu
    from ...plan import Plan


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

    def why_not(self, settings: Settings) -> str | None:
        is_plain = not settings["transpose"] and settings["smem_padding"] == SMEM_PADDING.default
        if settings["instruction"] == "ld.shared" and not is_plain:
            return "transpose and smem_padding apply only to ldmatrix"
        return None

    def plan(self, point: Point, gpu: "Gpu") -> "Plan":
        from . import load_chains

        return load_chains.plan(self.settings(point.axes), gpu)
