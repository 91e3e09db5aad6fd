"""For each workload, what supplies a point's buffers, its launch and the expected answer."""

from collections.abc import Callable

from ...kernels.plan import Analysis
from ...kernels.row import Row
from ..cuda.run_context import RunContext
from ..measure import Harness
from .custom import custom_job
from .gemm import gemm_job
from .harness import EventHarness
from .job import Job
from .loops import ldmatrix, microbench
from .outside_workloads import ExternalJob

RUNNERS: dict[str, Callable[[RunContext, Analysis, Row], Job | Harness]] = {
    "microbench": microbench,
    "ldmatrix": ldmatrix,
    "gemm": gemm_job,
    "custom": custom_job,
}


def load(context: RunContext, analysis: Analysis, row: Row) -> Harness:
    supplied = RUNNERS.get(analysis.point.workload, ExternalJob)(context, analysis, row)
    return EventHarness(context, analysis, supplied, row) if isinstance(supplied, Job) else supplied
