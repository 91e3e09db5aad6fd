"""The runner of the `gemm` workload."""

from ....kernels.plan import Analysis
from ....kernels.row import Row
from ....kernels.workloads.gemm.tiling import GemmPlan
from ...cuda.context import address
from ...cuda.run_context import RunContext
from ...timing.timestamps import STAMP
from .job import GemmJob
from .launch import launch_of


def gemm_job(context: RunContext, analysis: Analysis, row: Row) -> GemmJob:
    if not analysis.plan.kernel:
        from .cublas_job import cublas_job  # loading cuBLAS takes longer than a short sweep

        return cublas_job(context, analysis, row)
    plan = analysis.plan
    assert isinstance(plan, GemmPlan)
    launch = launch_of(context.load(analysis, row), plan, context, analysis.settings["overlap"])
    row |= launch.columns
    stamps = context.scratch("stamps", launch.blocks * STAMP.itemsize) if plan.has_stamps else None
    job = GemmJob(context, analysis, lambda a, b, d: launch.on(a, b, d, address(stamps))())
    job.stamps = stamps
    return job
