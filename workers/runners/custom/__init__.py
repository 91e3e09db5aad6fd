"""The runner of the `custom` workload."""

from ....kernels.plan import Analysis
from ....kernels.row import Row
from ...cuda.run_context import RunContext
from ..job import Job
from .function_jobs import FunctionJob, HostFunctionJob
from .job import KernelJob


def custom_job(context: RunContext, analysis: Analysis, row: Row) -> Job:
    kind = KernelJob if analysis.binary else HostFunctionJob if analysis.plan.kernel else FunctionJob
    return kind(context, analysis, row)
