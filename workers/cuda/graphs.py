"""CUDA graphs: work that was captured on a stream, to be looked into and launched without its caller."""

import ctypes
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from math import prod
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from ...kernels.analysis import as_launched, room_for
from ...kernels.hardware import Footprint, Gpu, ceil_div
from ...kernels.row import Row
from .context import bindings, driver
from .launch import checked
from .run_context import RunContext

RELAXED = bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED  # which allows allocating


class KernelLaunch(NamedTuple):
    function: int  # its handle
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    dynamic_smem_bytes: int

    @property
    def symbol(self) -> bytes | None:
        with suppress(RuntimeError):  # drivers before CUDA 12.3 cannot say
            return checked(bindings.cuFuncGetName(self.function))

    @property
    def name(self) -> str | None:
        return _demangled(self.symbol) if self.symbol else None

    def columns(self, gpu: Gpu) -> Row:
        registers = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_NUM_REGS, self.function)
        static_bytes = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, self.function)
        warps, blocks = ceil_div(prod(self.block), 32), prod(self.grid)
        row = room_for(gpu, Footprint(warps, registers, static_bytes + self.dynamic_smem_bytes))
        row |= as_launched(gpu, warps, blocks, max(1, row["max_blocks_per_sm"]))
        return row | {"kernel_name": self.name, "grid_blocks": blocks, "warps_per_block": warps}


class Graph:
    def __init__(self, handle: Any, owner: object = None) -> None:
        """If there is an `owner`, it destroys the handle and keeps the memory that the work uses."""
        self._handle, self._owner = handle, owner
        if owner is None:
            weakref.finalize(self, bindings.cuGraphDestroy, handle)
        _, _, count = bindings.cuGraphGetNodes(handle, 0)
        self._nodes = checked(bindings.cuGraphGetNodes(handle, count)) if count else []

    @cached_property
    def kernels(self) -> dict[Any, KernelLaunch]:
        """The kernel launch of each node that is one."""
        return {node: _launched(node) for node in self._nodes if _kind(node) == "kernel"}

    @cached_property
    def work(self) -> Counter[KernelLaunch | str]:
        """Each kernel, and each other kind of node, such as `memcpy`."""
        return Counter(self.kernels.get(node) or _kind(node) for node in self._nodes)

    def _end_overlaps(self, calls: int) -> None:
        """Makes each of so many equal calls wait for the end of the one before it.

        A programmatic launch may start early, and its edge in the graph says so. cuda.bindings is not used
        here, since its signatures for edges differ between CUDA 12 and 13.
        """
        library, handle = _driver_library(), ctypes.c_void_p(int(self._handle))
        if calls < 2 or not hasattr(library, "cuGraphGetEdges_v2"):  # an older driver has no such edges
            return

        def call(function: Any, edges: NDArray[np.uint64] | None, count: Any) -> None:
            columns = [None] * 3 if edges is None else [column.ctypes for column in edges]
            checked((bindings.CUresult(function(handle, *columns, count)),))

        count = ctypes.c_size_t()
        call(library.cuGraphGetEdges_v2, None, ctypes.byref(count))
        edges = np.zeros((3, count.value), np.uint64)  # from, to, and a kind that is 0 for a plain edge
        if count.value:
            call(library.cuGraphGetEdges_v2, edges, ctypes.byref(count))
        call_of = {int(node): at * calls // len(self._nodes) for at, node in enumerate(self._nodes)}
        early = [edge for edge in edges.T.tolist() if edge[2] and call_of[edge[0]] != call_of[edge[1]]]
        if early:
            edges, count = np.array(early, np.uint64).T.copy(), ctypes.c_size_t(len(early))
            call(library.cuGraphRemoveDependencies_v2, edges, count)
            edges[2] = 0
            call(library.cuGraphAddDependencies_v2, edges, count)

    def launcher(self, calls: int = 1, keep: object = None) -> Callable[[], None]:
        """Gives what launches the graph, whose `calls` may not overlap. `keep` lives as long as that."""
        self._end_overlaps(calls)
        executable = checked(bindings.cuGraphInstantiate(self._handle, 0))
        checked(bindings.cuGraphUpload(executable, 0))

        def launch(_kept: object = (self, keep)) -> None:
            checked(bindings.cuGraphLaunch(executable, 0))

        weakref.finalize(launch, bindings.cuGraphExecDestroy, executable)
        return launch

    def durations_ms(self) -> dict[KernelLaunch, float]:
        """Runs it once with an event after each node. A kernel lasts from the end of what it waits for."""
        waits = {int(node): _dependencies(node) for node in self.kernels}
        ends = {int(node): cupy.cuda.Event() for node in self._nodes}
        for node in self._nodes:
            checked(bindings.cuGraphAddEventRecordNode(self._handle, [node], 1, ends[int(node)].ptr))
        self.launcher()()
        cupy.cuda.Device().synchronize()
        timed = [
            (min(cupy.cuda.get_elapsed_time(ends[int(one)], ends[int(node)]) for one in before), kernel)
            for node, kernel in self.kernels.items()
            if (before := waits[int(node)])
        ]
        return {kernel: ms for ms, kernel in sorted(timed)}


Capture = Callable[[Callable[[], object]], Graph]


@cache
def stream() -> Any:
    """The stream for captures. It blocks on the default stream, so a launch there is then an error."""
    return cupy.cuda.Stream()


def capture(work: Callable[[], object]) -> Graph:
    """What `work` queues on CuPy's current stream. None of it runs."""
    with stream():
        checked(bindings.cuStreamBeginCapture(stream().ptr, RELAXED))
        try:
            work()
        finally:
            ended = bindings.cuStreamEndCapture(stream().ptr)
    return Graph(checked(ended))


def longest_kernel(
    context: RunContext, call: Callable[[], object], by: Capture = capture
) -> tuple[KernelLaunch | None, int]:
    """The longest kernel of a call, and their number. If there are several, the call is run."""
    graph = by(lambda: (context.helpers.hold(20), call()))  # the others are timed from the first one's end
    kernels = [kernel for node, kernel in graph.kernels.items() if _dependencies(node)]
    if len(set(kernels)) < 2:
        return next(iter(kernels), None), len(kernels)
    durations = graph.durations_ms()
    return max(durations, key=durations.__getitem__), len(kernels)


def _kind(node: Any) -> str:
    return checked(bindings.cuGraphNodeGetType(node)).name.removeprefix("CU_GRAPH_NODE_TYPE_").lower()


def _dependencies(node: Any) -> list[Any]:
    count = bindings.cuGraphNodeGetDependencies(node, 0)[-1]
    return checked(bindings.cuGraphNodeGetDependencies(node, count)) if count else []


def _launched(node: Any) -> KernelLaunch:
    found = checked(bindings.cuGraphKernelNodeGetParams(node))
    function = int(found.func) or int(checked(bindings.cuKernelGetFunction(found.kern)))
    grid = found.gridDimX, found.gridDimY, found.gridDimZ
    block = found.blockDimX, found.blockDimY, found.blockDimZ
    return KernelLaunch(function, grid, block, found.sharedMemBytes)


@cache
def _driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def _demangled(symbol: bytes) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return ((symbol.startswith(b"_Z") and demangle(symbol, None, None, None)) or symbol).decode()
