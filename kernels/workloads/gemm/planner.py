"""Planners of the `gemm` workload: one for each implementation, over one layout of the matrices."""

from ...errors import Infeasible, Unsupported
from ...hardware.gpus import Gpu
from ..base import Settings
from . import mma, wgmma, wmma
from .layout import GemmPlan, Layout

_FIRST_SM = {"f16": 70, "s8": 72, "bf16": 80, "tf32": 80, "e4m3": 89}
_PLANNERS = {"wmma": wmma.plan, "mma": mma.plan, "wgmma": wgmma.plan}


def plan(settings: Settings, gpu: Gpu) -> GemmPlan:
    layout = Layout.of(settings, gpu)
    if gpu.sm < (first := _FIRST_SM[layout.input_type]):
        raise Unsupported(f"a GEMM in {layout.input_type} needs sm_{first} or later; this GPU is {gpu.arch}")
    if gpu.memory_bytes and layout.total_bytes > gpu.memory_bytes:
        raise Infeasible(
            f"the matrices and their f64 reference need {layout.total_bytes / 2**30:.1f} GiB, "
            f"and the card has {gpu.memory_bytes / 2**30:.1f}; a smaller shape would fit"
        )
    if settings["instruction"] == "cublas":
        return GemmPlan(kernel=None, layout=layout, flops=layout.flops, columns=layout.columns(gpu))
    return _PLANNERS[settings["instruction"]](layout, settings, gpu)
