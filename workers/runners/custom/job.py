"""What a user's CUDA kernel and Python function have in common as jobs, and the CUDA kernel's launch."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from ....kernels.errors import Failed
from ....kernels.hardware import DTYPES, natural_accumulator
from ....kernels.plan import Analysis
from ....kernels.row import Row
from ....kernels.workloads.custom.arguments import Argument, TensorMap
from ....kernels.workloads.custom.planner import UserPlan
from ...cuda.context import address, upload
from ...cuda.launch import Launcher, tensor_map
from ...cuda.run_context import RunContext
from ..job import Buffers, InputSet, Job
from .inputs import UserInputs, array_of


class UserJob(Job):
    remedy = ". If it is right, state the types that it computes in, or a `tolerance`"

    def __init__(self, context: RunContext, analysis: Analysis, row: Row) -> None:
        assert isinstance(analysis.plan, UserPlan)
        self._context, self._settings, self._plan, self._row = context, analysis.settings, analysis.plan, row
        self.arrays = [array_of(one) for one in self._plan.arguments if one.size]
        inputs = sorted((one for one in self._plan.arguments if one.fill), key=lambda one: -one.bytes)
        self.input_type = self._settings.get("input_type") or next((one.type for one in inputs), None)
        self._problem = UserInputs(context, analysis)
        self.cases = self._problem.cases()

    def more_cases(self, changed: Collection[str]) -> Iterator[Sequence[InputSet]]:
        """Gives random values in place of zero-filled operands, on which a wrong kernel may be right."""
        problem, operands = self._problem, self._problem.zeroed_operands()
        names, random = [one.name for one in operands if _may_be_random(one)], None
        try:
            random = problem.cases(names) if names else None
        except Failed:  # the reference has no answer for those
            names = []
        zeroed = [one for one in self._plan.arguments if one.fill == "zeros" and one.name not in changed]
        # A wide integer that the kernel changes is a sum or a count, which may stay zero.
        untried = [
            one for one in operands if one.name not in names and (one in zeroed or _may_be_random(one))
        ]
        self.is_checkable = not untried and not (zeroed and not random and problem.are_equal(*self.cases))
        if any(_may_be_random(one) and (one in operands or not self.cases[0].answers) for one in zeroed):
            self._row["fill"] = "zeros"
        if random:
            yield random

    def finish(self, row: Row) -> None:
        """Adds the peak that its work per cycle is a share of."""
        found, stated = self.audit, self._settings.get("input_type")
        input_type = stated or (found.tensor_type if found else self.input_type)
        if not input_type or (found and not found.tensor_counts):
            return
        accumulator = "f16" if found and found.has_f16_rate else natural_accumulator(input_type)
        if peak := self._context.gpu.peak(input_type, self._settings.get("accumulate_type") or accumulator):
            row["peak_fma_per_clk_per_sm"] = peak * (found.sparsity if found else 1)


class KernelJob(UserJob):
    def __init__(self, context: RunContext, analysis: Analysis, row: Row) -> None:
        super().__init__(context, analysis, row)
        assert analysis.binary
        self.audit, self.has_own_data = analysis.audit, analysis.binary.has_large_variables
        self._launcher = Launcher(context.load(analysis, row), self._plan, self._plan.cluster)

    def launcher(self, buffers: Buffers) -> Callable[[], None]:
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


def _may_be_random(argument: Argument) -> bool:
    """Whether random values are safe. Wide integers may be indices."""
    return DTYPES[argument.type].is_float or DTYPES[argument.type].bits == 8
