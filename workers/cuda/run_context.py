"""The context that runners work in: the GPU's memory and modules, with our helper kernels."""

from ...kernels.analysis import KernelBuilder
from ...kernels.plan import Analysis
from ...kernels.row import Flag, Row
from .. import checks
from .context import Context, Function, driver
from .helper_kernels import HelperKernels


class RunContext(Context):
    def __init__(self, builder: KernelBuilder) -> None:
        super().__init__(builder.gpu)
        self.builder, self.helpers = builder, HelperKernels(self, builder)
        self.fastest_us: dict[str | None, float] = {}  # the best row of each contest of this run

    def load(self, analysis: Analysis, row: Row) -> Function:
        """Loads the point's kernel, and checks our occupancy against the CUDA driver's."""
        plan, binary, smem_bytes = analysis.plan, analysis.binary, analysis.plan.dynamic_smem_bytes
        assert binary
        function = self.function(binary.cubin, binary.symbol, smem_bytes)
        fitting = driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, 32 * plan.warps, smem_bytes)
        # A kernel allocates tensor memory as it runs, so the driver does not know how much.
        if fitting != row["max_blocks_per_sm"] and not binary.tensor_memory_columns:
            checks.flag(row, Flag.OCCUPANCY_DIFFERS)
        return function
