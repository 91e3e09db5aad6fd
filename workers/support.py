"""The kernels of cuda/support.cu, as methods."""

from typing import Any

import numpy as np

from ..kernels.analysis import Analyst
from ..kernels.axes import Shape
from ..kernels.compiler import CUDA_DIR, Kernel
from ..kernels.dtypes import DTYPES
from ..kernels.occupancy import ceil_div
from .context import Buffer, Context, address, set_bytes
from .proof import Comparison

TYPES = ("f16", "bf16", "tf32", "f32", "f64", "e4m3", "s8", "s32")
FILLS = ("normal", "uniform", "zeros")
_SOURCE = (CUDA_DIR / "support.cu").read_text(encoding="utf-8")
u64 = np.uint64


class Support:
    def __init__(self, context: Context, analyst: Analyst) -> None:
        self._context = context
        self.built = analyst.build(Kernel(_SOURCE, "compare", context.gpu.target))

    def _launch(self, entry: str, *arguments: Any, blocks: int | None = None, threads: int = 256) -> None:
        function = self._context.function(self.built.result()[0].cubin, entry)
        function((blocks or 8 * self._context.gpu.sm_count,), (threads,), arguments)

    def fill(
        self, to: Buffer, columns: int, stride: int, type_name: str, fill: str, scale: float, seed: int
    ) -> None:
        rows = 8 * to.size // DTYPES[type_name].bits // stride
        kind = np.int32(FILLS.index(fill))
        sizes = u64(rows), u64(columns), u64(stride)
        self._launch("fill", address(to), *sizes, _code(type_name), kind, np.float32(scale), u64(seed))

    def repeat(self, to: Buffer, pattern: Buffer) -> None:
        self._launch("repeat", address(to), u64(to.size // 16), address(pattern), u64(pattern.size // 16))

    def reference(self, to: Buffer, a: Buffer, b: Buffer, shape: Shape, stride: int, type_name: str) -> None:
        blocks = ceil_div(shape.m, 64) * ceil_div(shape.n, 64)
        buffers = address(to), address(a), address(b)
        self._launch("reference", *buffers, *map(u64, shape), u64(stride), _code(type_name), blocks=blocks)

    def compare(
        self, out: Buffer, type_name: str, columns: int, stride: int, answer: Buffer | None
    ) -> Comparison:
        """`out` has rows of `columns` elements. The f64 answer has as many rows, or one that fits all."""
        rows = 8 * out.size // DTYPES[type_name].bits // stride
        answer_stride = columns if answer is not None and answer.size > 8 * columns else 0
        result = self._context.scratch("comparison", 32)
        set_bytes(result, 0)
        sizes = u64(rows), u64(columns), u64(stride)
        self._launch(
            "compare",
            address(result),
            address(out),
            _code(type_name),
            *sizes,
            address(answer),
            u64(answer_stride),
        )
        return Comparison(*result.get().view("f8,f8,u8,u8").item())

    def hold(self, us: float) -> None:
        self._launch("hold", u64(1e3 * us), blocks=1, threads=1)


def _code(type_name: str) -> np.int32:
    return np.int32(TYPES.index(type_name))
