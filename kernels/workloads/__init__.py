"""The workloads by name. This is the one registry; whatever needs to know of a workload asks it."""

from ..axes import Choice, Integer
from ..plan import Plan
from ..toolchain import Kernel
from .base import Output, Workload
from .custom import Custom
from .gemm import Gemm
from .ldmatrix import Ldmatrix
from .microbench import Microbench

DEFAULT = Microbench()  # of a spec that names none
WORKLOADS: dict[str, Workload] = {one.name: one for one in (DEFAULT, Ldmatrix(), Gemm(), Custom())}

__all__ = ["DEFAULT", "WORKLOADS", "Choice", "Integer", "Kernel", "Output", "Plan", "Workload", "traits"]


def traits(name: str) -> Workload | type[Workload]:
    """A stored row's workload, or the defaults if this program lacks it."""
    return WORKLOADS.get(name, Workload)
