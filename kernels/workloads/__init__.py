"""The workloads by name. This is the one registry; whatever needs to know of a workload asks it."""

from .base import Workload
from .custom import Custom
from .gemm import Gemm
from .ldmatrix import Ldmatrix
from .microbench import Microbench

WORKLOADS: dict[str, Workload] = {
    workload.name: workload for workload in (Microbench(), Ldmatrix(), Gemm(), Custom())
}

__all__ = ["WORKLOADS", "Workload", "traits"]


def traits(name: str) -> Workload | type[Workload]:
    """For stored rows, whose workload this program may lack. It then gets the defaults."""
    return WORKLOADS.get(name, Workload)
