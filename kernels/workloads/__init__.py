"""The workloads by name. Scheduler, timer and store know none of them."""

from .base import Workload
from .custom import Custom
from .gemm import Gemm
from .ldmatrix import Ldmatrix
from .microbench import Microbench

WORKLOADS: dict[str, Workload] = {
    workload.name: workload for workload in (Microbench(), Ldmatrix(), Gemm(), Custom())
}

__all__ = ["WORKLOADS", "Workload"]
