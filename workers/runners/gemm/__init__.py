"""The runner of the `gemm` workload, with the launch of our own kernels."""

import numpy as np

from ....kernels.plan import Analysis
from ....kernels.row import Row
from ....kernels.workloads.gemm.hopper import HopperPlan
from ....kernels.workloads.gemm.tiling import GemmPlan
from ...cuda.run_context import RunContext
from ...timing.timestamps import STAMP
from .hopper import HopperLaunch
from .job import GemmJob

GEMM = np.dtype(
    [(name, "<u8") for name in ("a", "b", "d", "stamps", "a_scales", "b_scales", "row_bytes", "d_stride")]
    + [(name, "<u4") for name in ("m", "n", "k_tiles", "a_pitch", "b_pitch")],
    align=True,
)


def gemm_job(context: RunContext, analysis: Analysis, row: Row) -> GemmJob:
    if not analysis.plan.kernel:
        from .cublas_job import cublas_job  # loading cuBLAS takes longer than a short sweep

        return cublas_job(context, analysis, row)
    plan, function, hopper = analysis.plan, context.load(analysis, row), None
    assert isinstance(plan, GemmPlan)
    if isinstance(plan, HopperPlan):
        hopper = HopperLaunch(function, plan, context, analysis.settings["overlap"])
        row |= {"grid_blocks": hopper.blocks, "waves": hopper.waves}
    layout, stamps = plan.layout, context.scratch("stamps", row["grid_blocks"] * STAMP.itemsize)
    a_scales, b_scales = layout.scales_at(layout.a), layout.scales_at(layout.b)
    sizes = layout.row_bytes, layout.d_stride, *layout.shape[:2], plan.k_tiles, layout.a.pitch, layout.b.pitch
    gemm = np.zeros(1, GEMM)

    def launch(a: int, b: int, d: int) -> None:
        gemm[0] = (a, b, d, stamps.data.ptr, a + a_scales, b + b_scales, *sizes)
        if hopper:
            hopper(gemm)
        else:
            function(plan.grid, plan.block, (gemm,), plan.dynamic_smem_bytes)

    job = GemmJob(context, analysis, launch)
    job.stamps = stamps
    return job
