"""The runner of a workload that has none of its own: the plan's kernel, on `Workload.arguments`."""

from collections.abc import Callable

import numpy as np

from ...kernels.errors import Failed
from ...kernels.hardware import SEED
from ...kernels.plan import Analysis
from ...kernels.row import Row
from ...kernels.workloads import WORKLOADS, Output
from ..cuda.context import address, upload
from ..cuda.launch import Launcher
from ..cuda.run_context import RunContext
from ..python.setup_buffers import TYPE_NAMES
from .job import Buffers, BufferSpec, InputSet, Job, answers_of, output_array


class ExternalJob(Job):
    def __init__(self, context: RunContext, analysis: Analysis, row: Row) -> None:
        workload, plan = WORKLOADS[analysis.point.workload], analysis.plan
        sets = [workload.arguments(analysis.settings, plan, np.random.default_rng([SEED, n])) for n in (0, 1)]
        self._arguments = given = sets[0]
        inputs = {name: one for name, one in given.items() if isinstance(one, np.ndarray)}
        outputs = {name: one for name, one in given.items() if isinstance(one, Output)}
        if not (analysis.binary and outputs):
            raise Failed(f"{workload.name} needs a kernel in its plan, and an `Output` among its `arguments`")
        sizes = [8 if name in inputs | outputs else np.asarray(one).nbytes for name, one in given.items()]
        if sizes != list(analysis.binary.parameter_bytes):
            taken = list(analysis.binary.parameter_bytes)
            raise Failed(f"the kernel's parameters have {taken} bytes, and the workload's arguments {sizes}")

        read = [
            BufferSpec(name, TYPE_NAMES.get(one.dtype.name, "u8"), one.nbytes) for name, one in inputs.items()
        ]
        written = [output_array(name, one.type, np.shape(one.expected)) for name, one in outputs.items()]
        self.arrays, self.audit = [*read, *written], analysis.audit
        self.has_own_data = analysis.binary.has_large_variables
        expected = [{name: getattr(one[name], "expected", None) for name in outputs} for one in sets]
        types = {*(array.type for array in read), *filter(None, [analysis.settings.get("input_type")])}
        terms = max(sum(one.size for one in inputs.values()), (plan.flops or 0) / 2)
        answers = answers_of(
            context.helpers, expected, written, types, terms, analysis.settings.get("accumulate_type")
        )
        values = [{name: upload(np.asarray(one[name])) for name in inputs} for one in sets]
        self.cases = list(map(InputSet, values, answers))
        self._launcher = Launcher(context.load(analysis, row), plan)

    def launcher(self, buffers: Buffers) -> Callable[[], None]:
        values = [address(buffers[name]) if name in buffers else one for name, one in self._arguments.items()]
        return self._launcher.bind([np.array([value]) for value in values])
