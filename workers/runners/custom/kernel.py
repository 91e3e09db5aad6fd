"""A user's CUDA kernel, as the program that is proved and timed."""

from collections.abc import Callable, Sequence

import numpy as np

from ....kernels.plan import Analysis
from ....kernels.row import Row
from ....kernels.workloads.custom.arguments import TensorMap
from ....kernels.workloads.custom.planner import UserPlan
from ...cuda.context import address, upload
from ...cuda.launch import Launcher, tensor_map
from ...cuda.tools import Tools
from .launches import Buffers, Program, Series


class CudaKernel(Program):
    def __init__(self, tools: Tools, analysis: Analysis, plan: UserPlan, row: Row) -> None:
        self._plan, self.audit = plan, analysis.audit
        self._launcher = Launcher(tools.load(analysis, row), plan, plan.cluster)

    def bind(self, calls: Sequence[Buffers]) -> Series:
        launches = list(map(self._bound, calls))

        def launch() -> None:
            for one in launches:
                one()

        return Series(launch)

    def _bound(self, buffers: Buffers) -> Callable[[], None]:
        parameters, in_memory = [], []
        for one in self._plan.parameters:
            if isinstance(one, TensorMap):
                start = buffers[one.buffer.name].data.ptr
                value = tensor_map(start, one.buffer.type, one.shape, one.strides, one.box, one.swizzle)
                if one.pointer:
                    in_memory.append(upload(value))
                    value = np.array([address(in_memory[-1])])
            else:
                value = np.array([address(buffers[one.name])]) if one.size else one.scalar
            parameters.append(value)
        return self._launcher.bind(parameters, keep=in_memory)
