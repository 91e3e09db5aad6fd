"""What a workload's runner has to work with."""

from dataclasses import dataclass

from ...kernels.plan import Analysis
from ...kernels.row import Flag, Row
from .. import proof
from .context import Context, Function
from .support import Support


@dataclass(frozen=True)
class Tools:
    context: Context
    support: Support
    highest_clock_mhz: float

    def load(self, analysis: Analysis, row: Row) -> Function:
        """The point's kernel. Our occupancy is checked against the driver's on the way."""
        plan, binary = analysis.plan, analysis.binary
        assert plan.kernel and binary
        function = self.context.function(binary.cubin, plan.kernel.entry, plan.dynamic_smem_bytes)
        if (
            self.context.max_blocks(function, 32 * plan.warps, plan.dynamic_smem_bytes)
            != row["max_blocks_per_sm"]
        ):
            proof.flag(row, Flag.OCCUPANCY_DIFFERS)
        return function
