"""What a user's CUDA kernel and Python function have in common as jobs, and the CUDA kernel's launch."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....kernels.errors import Failed
from ....kernels.hardware import DTYPES, natural_accumulator
from ....kernels.plan import Analysis
from ....kernels.row import Row
from ....kernels.workloads.custom import UserPlan, symbol_of
from ....kernels.workloads.custom.arguments import Argument, TensorMap
from ...cuda.context import Buffer, address, runtime, upload
from ...cuda.launch import Launcher, tensor_map
from ...cuda.run_context import RunContext
from ...python.setup_buffers import AddressTable
from ..job import Buffers, InputSet, Job, LaunchSeries
from .inputs_and_answers import UserInputs, array_of


class UserJob(Job):
    remedy = ". If it is right, state the types that it computes in, or a `tolerance`"

    def __init__(self, context: RunContext, analysis: Analysis, row: Row, inputs: UserInputs) -> None:
        assert isinstance(analysis.plan, UserPlan)
        self._context, self._settings, self._plan, self._row = context, analysis.settings, analysis.plan, row
        self._inputs, self.arrays = inputs, list(map(array_of, inputs.buffers))
        filled = sorted((one for one in inputs.buffers if one.fill), key=lambda one: -one.bytes)
        self.input_type = self._settings.get("input_type") or next((one.type for one in filled), None)
        self.cases = inputs.cases()
        self.judge = inputs.judge if inputs.check else None

    def more_cases(self, changed: Collection[str]) -> Iterator[Sequence[InputSet]]:
        """Gives random values in place of zero-filled operands, on which a wrong kernel may be right."""
        problem, operands = self._inputs, self._inputs.zeroed_operands()
        names, random = [one.name for one in operands if _may_be_random(one)], None
        try:
            random = problem.cases(names) if names else None
        except Failed:  # the reference has no answer for those
            names = []
        zeroed = [one for one in problem.buffers if one.fill == "zeros" and one.name not in changed]
        # A wide integer that the kernel changes is a sum or a count, which may stay zero.
        untried = [
            one for one in operands if one.name not in names and (one in zeroed or _may_be_random(one))
        ]
        self.is_checkable = not untried and not (zeroed and not random and problem.are_equal(*self.cases))
        self.is_checkable &= not problem.ignores_seed(*self.cases)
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

    def _parameters(self, buffers: Buffers) -> tuple[list[NDArray[Any]], list[Buffer]]:
        """The bytes of each parameter of a CUDA entry, and other memory that they lead to."""
        parameters, in_memory = [], []

        def uploaded(values: NDArray[Any]) -> NDArray[Any]:
            in_memory.append(upload(values))
            return np.array([address(in_memory[-1])])

        for one in self._plan.parameters:
            if isinstance(one, TensorMap):
                start = buffers[one.buffer.name].data.ptr
                value = tensor_map(start, one.buffer.type, one.shape, one.strides, one.box, one.swizzle)
                parameters.append(uploaded(value) if one.pointer else value)
            elif isinstance(value := self._inputs.names[one.name], AddressTable):
                parameters.append(uploaded(value.values(lambda name: buffers[name].data.ptr)))
            elif one.size:
                parameters.append(np.array([address(buffers[one.name])]))
            else:
                parameters.append(np.array([value], DTYPES[one.type].numpy))
        return parameters, in_memory


class KernelJob(UserJob):
    def __init__(self, context: RunContext, analysis: Analysis, row: Row) -> None:
        super().__init__(context, analysis, row, UserInputs(context, analysis))
        assert analysis.binary
        self.audit, self.has_own_data = analysis.audit, analysis.binary.has_large_variables
        self._launcher = Launcher(context.load(analysis, row), self._plan, self._plan.cluster)
        symbols = {one.name: symbol_of(one, analysis.binary) for one in self._plan.arguments if one.symbol}
        self.variables = {name: self._launcher.variable(symbol) for name, symbol in symbols.items()}

    def launcher(self, buffers: Buffers) -> Callable[[], None]:
        return self._launcher.bind(*self._parameters(buffers))

    def bind(self, calls: Sequence[Buffers]) -> LaunchSeries:
        """A variable is filled from its buffer before the launches, and read back into it after them."""

        def copy(is_back: bool) -> None:
            for name, variable in self.variables.items():
                buffer = calls[0][name]
                to, source = (buffer.data.ptr, variable) if is_back else (variable, buffer.data.ptr)
                runtime.memcpyAsync(to, source, buffer.size, runtime.memcpyDeviceToDevice, 0)

        return super().bind(calls)._replace(before=partial(copy, False), after=partial(copy, True))


def _may_be_random(argument: Argument) -> bool:
    """Whether random values are safe. Wide integers may be indices."""
    return DTYPES[argument.type].is_float or DTYPES[argument.type].bits == 8
