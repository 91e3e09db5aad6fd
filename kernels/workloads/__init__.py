"""The workloads by name. Scheduler, timer and store know none of them."""

from .base import Workload
from .microbench import Microbench

WORKLOADS: dict[str, Workload] = {workload.name: workload for workload in (Microbench(),)}

__all__ = ["WORKLOADS", "Workload"]
