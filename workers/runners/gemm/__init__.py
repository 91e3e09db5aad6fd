"""The runner of the `gemm` workload."""

from ....kernels.plan import Analysis
from ....kernels.row import Row
from ...cuda.run_context import RunContext
from .job import GemmJob
from .launch import kernel_job


def gemm_job(tools: RunContext, analysis: Analysis, row: Row) -> GemmJob:
    if analysis.plan.kernel:
        return kernel_job(tools, analysis, row)
    from .cublas_job import cublas_job  # loading cuBLAS takes longer than a short sweep

    return cublas_job(tools, analysis, row)
