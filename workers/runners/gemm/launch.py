"""One way to launch any implementation of a GEMM."""

import numpy as np

from ....kernels.plan import Analysis
from ....kernels.row import Row
from ....kernels.workloads.gemm.tiling import GemmPlan
from ....kernels.workloads.gemm.wgmma import HopperPlan
from ...cuda.context import Buffer, Context, Function
from ...cuda.tools import Tools
from ...stamps import STAMP
from .hopper import HopperLaunch
from .matrices import Launch, Matrices

GEMM = np.dtype(
    [(name, "<u8") for name in ("a", "b", "d", "stamps", "a_scales", "b_scales", "row_bytes", "d_stride")]
    + [(name, "<u4") for name in ("m", "n", "k_tiles", "a_pitch", "b_pitch")],
    align=True,
)


def own_launch(tools: Tools, analysis: Analysis, row: Row) -> tuple[Launch, Buffer]:
    """The launch of one of our kernels, and the stamps that its blocks write."""
    assert isinstance(analysis.plan, GemmPlan)
    return plan_launch(tools.context, tools.load(analysis, row), analysis.plan, row)


def plan_launch(context: Context, function: Function, plan: GemmPlan, row: Row) -> tuple[Launch, Buffer]:
    layout = plan.layout
    hopper = HopperLaunch(function, plan, context) if isinstance(plan, HopperPlan) else None
    if hopper:
        row |= {"grid_blocks": hopper.blocks, "waves": hopper.waves}
    stamps = context.scratch("stamps", row["grid_blocks"] * STAMP.itemsize)
    a_scales, b_scales = layout.scales_at(layout.a), layout.scales_at(layout.b)
    sizes = layout.row_bytes, layout.d_stride, *layout.shape[:2], plan.k_tiles, layout.a.pitch, layout.b.pitch
    gemm = np.zeros(1, GEMM)

    def launch(a: int, b: int, d: int) -> None:
        gemm[0] = (a, b, d, stamps.data.ptr, a + a_scales, b + b_scales, *sizes)
        if hopper:
            hopper(gemm)
        else:
            function(plan.grid, plan.block, (gemm,), plan.dynamic_smem_bytes)

    return launch, stamps


def cublas_launch(tools: Tools, matrices: Matrices, row: Row) -> Launch:
    from .baseline import quickest_launch  # loading cuBLAS takes longer than a short sweep

    return quickest_launch(tools, matrices, row)
