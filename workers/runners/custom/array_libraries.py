"""The libraries whose arrays a user's Python is handed: NumPy on the host, and CuPy and torch on the GPU."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from importlib import import_module
from typing import Any

import cupy
import numpy as np

from ....kernels.errors import Unavailable
from ....kernels.python.loader import require_recent
from ...cuda import graphs
from ...cuda.context import Buffer, bindings, upload
from ...cuda.graphs import Graph
from ...python import global_state
from ...python.setup_buffers import AddressTable, Layout, map_leaves, span_bytes, strides_of

KEPT_SHARE = 1 / 16  # of the GPU's memory, that torch's allocator may keep between points


class NumpyArrays:
    def resolve(self, tree: Any, buffer_of: Callable[[str], Buffer], *, is_timed: bool = True) -> Any:
        """The tree with arrays in place of their layouts. Only a timed function's are sure to be views."""

        def array(leaf: Any) -> Any:
            if isinstance(leaf, AddressTable):
                table = upload(leaf.values(lambda name: buffer_of(name).data.ptr))
                return self.view(Layout("", leaf.dtype, leaf.shape), table)
            if isinstance(leaf, Layout):
                return (self.view if is_timed else self.values)(leaf, buffer_of(leaf.buffer))
            return leaf

        return map_leaves(array, tree)

    def view(self, layout: Layout, buffer: Buffer) -> Any:
        return np.ndarray(layout.shape, layout.dtype, buffer.get(), layout.offset, layout.strides)

    def values(self, layout: Layout, buffer: Buffer) -> Any:
        """For a reference: f64 or int64, so that its rounding does not count."""
        array = self.view(layout, buffer)
        wide = float if "float" in layout.dtype else np.int64
        return array if array.dtype.kind in "bc" else array.astype(wide)

    def use_full_precision(self) -> None:
        """Turns TF32 off for a reference, whatever a function has set."""


class CupyArrays(NumpyArrays):
    kind: type = cupy.ndarray

    def view(self, layout: Layout, buffer: Buffer) -> Any:
        """The buffer's own memory. CuPy has no fp8, which stays bytes."""
        dtype = np.uint8 if "float8" in layout.dtype else np.dtype(layout.dtype)
        return self.kind(layout.shape, dtype, buffer.data + layout.offset, layout.strides)

    def values(self, layout: Layout, buffer: Buffer) -> Any:
        if "float8" in layout.dtype:  # f16 holds all of it
            return cupy.asarray(NumpyArrays().view(layout, buffer).astype(np.float16))
        return self.view(layout, buffer)

    def address(self, array: Any) -> int:
        return array.data.ptr

    def is_same(self, first: Any, second: Any) -> bool:
        """Whether two arrays of one shape have the same elements in memory."""
        return self.address(first) == self.address(second) and strides_of(first) == strides_of(second)

    def plain(self, array: Any) -> Any:
        """The same memory, which may be written."""
        return array

    def on_stream(self) -> AbstractContextManager[Any]:
        """Makes the stream that is captured the library's current one."""
        return graphs.stream()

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
        require_recent()
        if not self._torch.cuda.is_available():
            raise Unavailable(f"torch {self._torch.__version__} cannot use this node's GPU")
        self.kind, self._kept_bytes = self._torch.Tensor, KEPT_SHARE * self._torch.cuda.mem_get_info()[1]
        self._stream = self._torch.cuda.ExternalStream(graphs.stream().ptr)
        self._pool_owner: Any = None  # the graph that keeps the memory of all captures for the next points

    def view(self, layout: Layout, buffer: Buffer) -> Any:
        dtype = getattr(self._torch, layout.dtype)
        if not all(layout.shape):
            return self._torch.empty(layout.shape, dtype=dtype, device="cuda")
        if layout.strides is None:
            return self._torch.from_dlpack(buffer).view(dtype).view(layout.shape)
        span = buffer[layout.offset :][: span_bytes(layout.shape, layout.strides, dtype.itemsize)]
        strides = [stride // dtype.itemsize for stride in layout.strides]
        array = self._torch.from_dlpack(span).view(dtype).as_strided(layout.shape, strides)
        return array.detach().requires_grad_(layout.requires_grad)

    def values(self, layout: Layout, buffer: Buffer) -> Any:
        return self.view(layout, buffer)

    def address(self, array: Any) -> int:
        return array.data_ptr()

    def plain(self, array: Any) -> Any:
        return array.data

    def on_stream(self) -> AbstractContextManager[Any]:
        return self._torch.cuda.stream(self._stream)

    def use_full_precision(self) -> None:
        global_state.turn_off_tf32(self._torch)

    def capture(self, work: Callable[[], object]) -> Graph:
        """Captures through torch, so that its allocator keeps the graph's memory for it."""
        graph = self._torch.cuda.CUDAGraph(keep_graph=True)
        with graphs.stream(), self.on_stream(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_begin(self._pool_owner and self._pool_owner.pool(), capture_error_mode="relaxed")
            try:
                work()
            except BaseException:
                with suppress(RuntimeError):
                    self._end(graph)
                raise
            self._end(graph)
        self._pool_owner = self._pool_owner or graph
        return Graph(bindings.CUgraph(graph.raw_cuda_graph()), graph)

    def _end(self, graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            self._pool_owner = None
            # torch's allocator and generator leave a capture only if it ends well, so they get an empty one.
            bindings.cuStreamBeginCapture(graphs.stream().ptr, graphs.RELAXED)
            with suppress(RuntimeError):
                graph.capture_end()
            raise

    def release(self) -> None:
        """Keeps a little, since asking the CUDA driver for it again takes as long as a short point."""
        if self._torch.cuda.memory_reserved() > self._kept_bytes:
            self._pool_owner = None
            self._torch.cuda.empty_cache()


@cache
def library(name: str) -> Any:
    return {"numpy": NumpyArrays, "cupy": CupyArrays, "torch": TorchArrays}[name]()
