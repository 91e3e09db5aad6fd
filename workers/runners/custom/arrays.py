"""The libraries whose arrays a user's Python is handed on the GPU: CuPy and torch."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from importlib import import_module
from typing import Any

import cupy
import numpy as np

from ....kernels.errors import Unavailable
from ....kernels.hardware import DTYPES
from ....kernels.workloads.custom.arguments import Argument
from ...cuda import graphs
from ...cuda.context import Buffer, bindings
from ...cuda.graphs import Graph


class CupyArrays:
    kind: type = cupy.ndarray

    def view(self, argument: Argument, buffer: Buffer) -> Any:
        """The buffer's own memory. CuPy has no fp8, which stays bytes."""
        dtype = DTYPES[argument.type]
        is_fp8 = dtype.is_float and dtype.bits == 8
        return buffer.view(np.uint8 if is_fp8 else np.dtype(dtype.numpy)).reshape(argument.shape)

    def address(self, array: Any) -> int:
        return array.data.ptr

    def plain(self, array: Any) -> Any:
        """The same memory, which may be written."""
        return array

    def on_stream(self) -> AbstractContextManager[Any]:
        """Makes the stream that is captured the library's current one."""
        return graphs.stream()

    def use_full_precision(self) -> None:
        """Turns TF32 off for a reference, whatever a function has set."""

    def capture(self, work: Callable[[], object]) -> Graph:
        return graphs.capture(work)

    def release(self) -> None:
        """Gives back the memory of graphs that are gone."""


class TorchArrays(CupyArrays):
    def __init__(self) -> None:
        try:
            self._torch: Any = import_module("torch")
        except ImportError as error:
            raise Unavailable(f"`arrays: torch` needs torch on every node: {error}") from None
        if not self._torch.cuda.is_available():
            raise Unavailable(f"torch {self._torch.__version__} cannot use this node's GPU")
        self.kind = self._torch.Tensor
        self._stream = self._torch.cuda.ExternalStream(graphs.stream().ptr)

    def view(self, argument: Argument, buffer: Buffer) -> Any:
        dtype = getattr(self._torch, DTYPES[argument.type].numpy)
        return self._torch.from_dlpack(buffer).view(dtype).view(argument.shape)

    def address(self, array: Any) -> int:
        return array.data_ptr()

    def plain(self, array: Any) -> Any:
        return array.data

    def on_stream(self) -> AbstractContextManager[Any]:
        return self._torch.cuda.stream(self._stream)

    def use_full_precision(self) -> None:
        backends = self._torch.backends
        self._torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        backends.cuda.matmul.fp32_precision = backends.cudnn.conv.fp32_precision = "ieee"
        backends.cudnn.rnn.fp32_precision = "ieee"

    def capture(self, work: Callable[[], object]) -> Graph:
        """Captures through torch, so that its allocator keeps the graph's memory for it."""
        graph = self._torch.cuda.CUDAGraph(keep_graph=True)
        with graphs.stream(), self.on_stream(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_begin(capture_error_mode="relaxed")
            try:
                work()
            except BaseException:
                with suppress(RuntimeError):
                    self._end(graph)
                raise
            self._end(graph)
        return Graph(bindings.CUgraph(graph.raw_cuda_graph()), graph)

    def _end(self, graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # torch's allocator and generator leave a capture only if it ends well, so they get an empty one.
            bindings.cuStreamBeginCapture(graphs.stream().ptr, graphs.RELAXED)
            with suppress(RuntimeError):
                graph.capture_end()
            raise

    def release(self) -> None:
        self._torch.cuda.empty_cache()


@cache
def library(name: str) -> CupyArrays:
    return TorchArrays() if name == "torch" else CupyArrays()
