"""torch as a contender: its call for a GEMM's form, on tcsweep's matrices and in CuPy's current stream."""

from collections.abc import Callable

import cupy
import numpy as np
import torch
from tcsweep.kernels.plan import Analysis
from tcsweep.kernels.workloads.gemm.layout import SCALE_BLOCK, Operand
from tcsweep.workers.cuda import graphs
from tcsweep.workers.cuda.run_context import RunContext
from tcsweep.workers.runners.gemm.job import GemmJob
from tcsweep.workers.runners.job import Buffers

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "e4m3": torch.float8_e4m3fn}


class TorchJob(GemmJob):
    def __init__(self, context: RunContext, analysis: Analysis, is_checked: bool = False) -> None:
        """A call that returns its own D has that copied into ours only if it `is_checked`."""
        super().__init__(context, analysis, print, rounds_parts=True)
        self._is_checked, self._one = is_checked, torch.ones((), device="cuda")
        self._ends = torch.tensor(np.cumsum(self._layout.rows), dtype=torch.int32).cuda()

    def begin(self, buffers: Buffers, reset: Callable[[], None]) -> None:
        launch = self.launcher(buffers)
        with graphs.stream():  # for which torch must first allocate its workspace
            launch()

    def launcher(self, buffers: Buffers) -> Callable[[], object]:
        layout, (m, n, k) = self._layout, self._layout.shape
        raw = {name: torch.from_dlpack(buffer) for name, buffer in buffers.items()}
        a = raw["A"].view(TYPES[layout.input_type]).as_strided((m, k), layout.a.steps)
        b_steps = layout.b.pitch * layout.stride, *layout.b.steps
        b = raw["B"].view(a.dtype).as_strided((layout.groups, n, k), b_steps).mT
        d = raw["D"].view(TYPES[layout.output_type]).as_strided((m, n), (layout.d_stride, 1))

        def scales(name: str, operand: Operand, *sizes: tuple[int, int]) -> torch.Tensor:
            return raw[name][layout.scales_at(operand) :].view(torch.float32).as_strided(*sizes)

        both, blocks = (self._one, self._one), layout.scales_along_k
        if layout.scaling == "row":
            both = scales("A", layout.a, (m, 1), (1, 1)), scales("B", layout.b, (1, n), (n, 1))
        if layout.scaling == "block":
            b_sizes = (blocks, -(-n // SCALE_BLOCK)), (1, blocks)
            both = scales("A", layout.a, (m, blocks), (1, m)), scales("B", layout.b, *b_sizes)

        def call() -> torch.Tensor:
            if layout.groups > 1:
                return torch._grouped_mm(a, b, self._ends)
            if layout.element_bytes == 2:
                return torch.matmul(a, b[0], out=d)
            return torch._scaled_mm(
                a, b[0], *both, out_dtype=d.dtype, use_fast_accum=layout.fast_accumulate, out=d
            )

        def launch() -> None:
            with torch.cuda.stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr)):
                answer = call()
                if self._is_checked and answer is not d:
                    d.copy_(answer)

        return launch
