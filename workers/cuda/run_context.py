"""What a workload's runner has to work with."""

from dataclasses import dataclass

from ...kernels.plan import Analysis
from ...kernels.row import Flag, Row
from .. import checks
from .context import Context, Function, driver
from .helper_kernels import HelperKernels


@dataclass(frozen=True)
class RunContext:
    context: Context
    helpers: HelperKernels

    def load(self, analysis: Analysis, row: Row) -> Function:
        """The point's kernel. Our occupancy is checked against the driver's on the way."""
        plan, binary, smem_bytes = analysis.plan, analysis.binary, analysis.plan.dynamic_smem_bytes
        assert binary
        function = self.context.function(binary.cubin, binary.symbol, smem_bytes)
        fitting = driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, 32 * plan.warps, smem_bytes)
        # A kernel allocates tensor memory as it runs, so the driver does not know how much.
        if fitting != row["max_blocks_per_sm"] and not binary.tensor_memory_columns:
            checks.flag(row, Flag.OCCUPANCY_DIFFERS)
        return function
