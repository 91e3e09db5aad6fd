"""A user's Python function, as a job.

Its calls are captured in CUDA graphs, and only those are launched. So no Python is timed, and whatever a call
does outside its graph is missing from the outputs that are checked.
"""

import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from typing import Any, NoReturn

from ....kernels.analysis import build_and_audit, code_columns, require_audited
from ....kernels.errors import Failed, Infeasible, NoMeasurement, Rejected, Unavailable
from ....kernels.plan import Analysis
from ....kernels.row import Row
from ....kernels.toolchain.compiler import SMALL_DATA_BYTES
from ....kernels.workloads.custom.labels import check_labels
from ....kernels.workloads.custom.planner import python_values
from ...cuda import graphs
from ...cuda.context import is_usable, runtime
from ...cuda.graphs import Graph, KernelLaunch
from ...cuda.run_context import RunContext
from ...device import DeviceFault
from ...python import global_state, loader, triton_kernels
from ..job import Buffers, LaunchSeries
from .arrays import library
from .job import UserJob

THREAD_WAIT_S = 1.0
_CAPTURE_ERRORS = {
    "unjoined": "it leaves work on another stream that the current one does not wait for",
    "implicit": "it uses the default stream, and not the current one",
    "legacy stream": "it uses the default stream, and not the current one",
    "captur": "it does what a CUDA graph cannot hold, such as waiting for the GPU or reading a value from it",
}
# The libraries' kernels that are known to have no tensor instruction.
_SCALAR_KERNEL = re.compile(
    r"^cupy_|^triton_(poi|red|per)_|at::native::.*(elementwise|reduce|softmax|norm)", re.I
)
_TIMEABLE = {"memcpy", "memset", "empty", "mem_alloc", "mem_free"}  # beside kernels


class FunctionJob(UserJob):
    def __init__(self, context: RunContext, analysis: Analysis, row: Row) -> None:
        kernel = analysis.point.kernel
        assert kernel
        self._arrays = library(kernel.arrays)
        self._one_call: Counter[KernelLaunch | str] = Counter()
        self._graphs: list[Graph] = []  # a library may free its workspace with any of them
        with self._blamed():
            try:
                self._function = loader.entry(kernel.source)
                if kernel.uses_triton or "triton" in sys.modules:
                    triton_kernels.watch(context.gpu.target)
            except ModuleNotFoundError as error:
                raise Unavailable(
                    f"{kernel.source.path} needs {error.name}, which is not installed"
                ) from None
        super().__init__(context, analysis, row)
        self._known = python_values(kernel, analysis.settings, context.gpu)
        self._known |= {one.name: one.number for one in self._plan.arguments if not one.size}
        self._threads, self._on_close = set(threading.enumerate()), ExitStack()

    def begin(self, buffers: Buffers, reset: Callable[[], None]) -> None:
        """Runs one call, which compiles, tunes and allocates, and captures more to see what they launch."""
        global_state.forget_compiled()
        self._on_close.enter_context(global_state.preserved())
        call = partial(self._call, self._handed(buffers))
        reset()
        with self._blamed(), graphs.stream(), self._arrays.on_stream():
            call()
            runtime.deviceSynchronize()
        self._one_call = self._capture(call).work
        if not self._one_call:
            self._refuse("a call queues nothing on the current stream, or on one that it waits for")
        if others := [kind for kind in self._one_call if isinstance(kind, str) and kind not in _TIMEABLE]:
            self._refuse(f"a call queues a {others[0]} node, whose work cannot be seen")
        reset()
        longest, self._row["kernel_count"] = graphs.longest_kernel(self._context, call, self._capture)
        self._describe(longest)
        names = [one.name or "" for one in self._one_call if isinstance(one, KernelLaunch)]
        check_labels(*self._plan.labels, self._plan.arguments, self.audit, " ".join(names))
        self.is_scalar = all(map(_SCALAR_KERNEL.search, names))
        if self._row["cache"] == "cold":
            self.has_own_data = loader.bytes_held_on_gpu() > SMALL_DATA_BYTES

    def bind(self, calls: Sequence[Buffers]) -> LaunchSeries:
        handed = list(map(self._handed, calls))
        returned: list[Any] = []
        graph = self._capture(lambda: returned.extend(self._call(arrays) for arrays in handed))
        if graph.work != Counter({work: count * len(calls) for work, count in self._one_call.items()}):
            self._refuse(
                f"its calls differ: one launched {self._one_call.total()} kernels and copies, "
                f"and the next {len(calls)} launched {graph.work.total()}, or others"
            )
        pairs = [pair for one in zip(handed, returned, strict=True) for pair in self._elsewhere(*one)]
        launch = graph.launcher(len(calls), keep=returned)
        if not pairs:
            return LaunchSeries(launch)
        # An array that was returned is poisoned and checked through our buffer, outside the timed span.
        spans = [
            range(one.data.ptr, one.data.ptr + one.size) for buffers in calls for one in buffers.values()
        ]
        poisoned = [
            (theirs, ours)
            for ours, theirs in pairs
            if not any(self._arrays.address(theirs) in span for span in spans)
        ]
        before, after = (self._capture(partial(_copy, some)).launcher() for some in (poisoned, pairs))
        return LaunchSeries(launch, before, after)

    def close(self) -> None:
        self._on_close.close()
        self._graphs.clear()
        if is_usable():
            self._arrays.release()

    def _handed(self, buffers: Buffers) -> dict[str, Any]:
        return {
            one.name: self._arrays.view(one, buffers[one.name]) for one in self._plan.arguments if one.size
        }

    def _call(self, arrays: Mapping[str, Any]) -> Any:
        return self._function(**self._known, **arrays)

    def _describe(self, longest: KernelLaunch | None) -> None:
        row, expected = self._row, self._plan.expected
        row |= longest.columns(self._context.gpu) if longest else {}
        if kernel := longest and triton_kernels.LOADED.get(longest.function):
            binary, found = build_and_audit(kernel, expected)
            row |= code_columns(kernel, binary, found, row["flags"])
            require_audited(row, expected, found)
            if found.has_tensor_code or row["kernel_count"] == 1:  # or else another kernel may have it
                self.audit = found
        elif expected:
            name = row.get("kernel_name")
            raise Failed(f"`expect` audits Triton's kernels, and the longest kernel, {name}, is not one")

    def _capture(self, work: Callable[[], object]) -> Graph:
        threads = set(threading.enumerate())
        with self._blamed(is_capturing=True):
            self._graphs.append(self._arrays.capture(work))
        if set(threading.enumerate()) - threads:
            self._refuse("it starts a thread, and does not wait for it")
        return self._graphs[-1]

    def _elsewhere(self, handed: Mapping[str, Any], returned: Any) -> Iterator[tuple[Any, Any]]:
        """Our array and the function's, for each output that it returned and did not write in place."""
        names = [one.name for one in self._plan.arguments if one.output]
        if not isinstance(returned, Mapping):
            returned = dict(
                zip(names, returned if isinstance(returned, tuple | list) else [returned], strict=False)
            )
        for name in names:
            ours, theirs = handed[name], returned.get(name)
            if theirs is None or theirs is ours or not hasattr(theirs, "shape"):
                continue
            if type(theirs) is not self._arrays.kind or theirs.device != ours.device:
                self._refuse(
                    f"it returns {name} as a {type(theirs).__name__}, not as a plain array on the GPU"
                )
            is_shaped = theirs.ndim == ours.ndim
            if theirs.dtype != ours.dtype or (
                theirs.shape != ours.shape if is_shaped else prod(theirs.shape) != prod(ours.shape)
            ):
                raise Failed(
                    f"the function returned {theirs.dtype} {list(theirs.shape)} for {name}, "
                    f"which is {ours.dtype} {list(ours.shape)}"
                )
            yield ours.reshape(theirs.shape), self._arrays.plain(theirs)

    def _refuse(self, why: str) -> NoReturn:
        # Work that it has left behind must not land in the next point's buffers.
        for thread in set(threading.enumerate()) - self._threads:
            thread.join(THREAD_WAIT_S)
        runtime.deviceSynchronize()
        raise Rejected(f"the function cannot be timed honestly: {why}")

    @contextmanager
    def _blamed(self, is_capturing: bool = False) -> Iterator[None]:
        """Makes an exception of the user's code the point's outcome."""
        try:
            yield
        except (NoMeasurement, Unavailable):
            raise
        except (Exception, SystemExit) as error:
            text, said = loader.described(error), str(error).lower()
            if not is_usable():
                raise DeviceFault(f"CUDA error: {text}") from error
            if triton_kernels.is_out_of_resources(error) or type(error).__name__ == "OutOfMemoryError":
                raise Infeasible(text.partition("\n")[0]) from error
            if why := is_capturing and next(
                (why for word, why in _CAPTURE_ERRORS.items() if word in said), None
            ):
                self._refuse(f"{why}. {text}")
            raise Failed(f"the function failed: {text}") from error


def _copy(pairs: Sequence[tuple[Any, Any]]) -> None:
    for to, source in pairs:
        to[...] = source
