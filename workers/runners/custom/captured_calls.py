"""A user's function that makes its own launches, as a job.

Its calls are captured in CUDA graphs, and only those are launched. So no host code is timed, and whatever a
call does outside its graph is missing from the outputs that are checked.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NoReturn

from ....kernels.analysis import code_columns, require_audited
from ....kernels.errors import Failed, Infeasible, NoMeasurement, Rejected, Unavailable
from ....kernels.python import loader
from ....kernels.toolchain import Kernel
from ....kernels.toolchain.compiler import SMALL_DATA_BYTES
from ....kernels.workloads.custom.type_checks import check_labels
from ...cuda import graphs
from ...cuda.context import is_usable, runtime
from ...cuda.graphs import Graph, KernelLaunch
from ...device import DeviceFault
from ...python import triton_machine_code
from ...python.setup_buffers import strides_of
from ..job import Buffers, LaunchSeries
from .array_libraries import library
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


class CapturedJob(UserJob):
    def _open(self, arrays: str) -> None:
        """Comes before the first call, and so before there are buffers for `__init__`."""
        self._arrays = library(arrays)
        self._one_call: Counter[KernelLaunch | str] = Counter()
        self._graphs: list[Graph] = []  # a library may free its workspace with any of them
        self._threads, self._on_close = set(threading.enumerate()), ExitStack()

    def _bound(self, buffers: Buffers) -> Callable[[], Any]:
        """One call on these buffers, which lives as long as whatever else the call is handed."""
        raise NotImplementedError

    def _machine_code(self, launch: KernelLaunch) -> Kernel | None:
        """The kernel to audit, unless it is a library's."""
        raise NotImplementedError

    def _elsewhere(self, buffers: Buffers, returned: Any) -> Iterable[tuple[Any, Any]]:
        """Our array and the function's, for each output that it returned and did not write in place."""
        return ()

    def _settled(self) -> AbstractContextManager[None]:
        """Surrounds a point's calls, so that the next point inherits nothing from them."""
        return nullcontext()

    def _run(self, call: Callable[[], Any]) -> Any:
        with self._blamed(), graphs.stream(), self._arrays.on_stream():
            returned = call()
            runtime.deviceSynchronize()
        return returned

    def begin(self, buffers: Buffers, reset: Callable[[], None]) -> None:
        """Runs one call, which compiles, tunes and allocates, and captures more to see what they launch."""
        self._on_close.enter_context(self._settled())
        reset()
        self._run(self._bound(buffers))
        self._one_call = self._capture(self._bound(buffers)).work
        if not self._one_call:
            self._refuse("a call queues nothing on the current stream, or on one that it waits for")
        if others := [kind for kind in self._one_call if isinstance(kind, str) and kind not in _TIMEABLE]:
            self._refuse(f"a call queues a {others[0]} node, whose work cannot be seen")
        reset()
        call = self._bound(buffers)
        longest, self._row["kernel_count"] = graphs.longest_kernel(self._context, call, self._capture)
        self._describe(longest)
        names = [one.name or "" for one in self._one_call if isinstance(one, KernelLaunch)]
        check_labels(*self._plan.labels, self._inputs.buffers, self.audit, " ".join(names))
        self.is_scalar = all(map(_SCALAR_KERNEL.search, names))
        if self._row["cache"] == "cold":
            self.has_own_data = loader.bytes_held_on_gpu() > SMALL_DATA_BYTES

    def bind(self, calls: Sequence[Buffers]) -> LaunchSeries:
        bound = list(map(self._bound, calls))
        returned: list[Any] = []
        graph = self._capture(lambda: returned.extend(call() for call in bound))
        if graph.work != Counter({work: count * len(calls) for work, count in self._one_call.items()}):
            self._refuse(
                f"its calls differ: one launched {self._one_call.total()} kernels and copies, "
                f"and the next {len(calls)} launched {graph.work.total()}, or others"
            )
        pairs = [pair for one in zip(calls, returned, strict=True) for pair in self._elsewhere(*one)]
        launch = graph.launcher(len(calls), keep=(bound, returned))
        if not pairs:
            return LaunchSeries(launch)
        # An array that was returned is poisoned and checked through our buffer, outside the timed span.
        # A view of an input must keep its values, and a broadcast cannot be written.
        spans = [range(one.data.ptr, one.data.ptr + one.size) for call in calls for one in call.values()]

        def may_poison(array: Any) -> bool:
            steps = zip(strides_of(array), array.shape, strict=True)
            is_broadcast = any(not stride and extent != 1 for stride, extent in steps)
            return not is_broadcast and not any(self._arrays.address(array) in span for span in spans)

        poisoned = [(theirs, ours) for ours, theirs in pairs if may_poison(theirs)]
        before, after = (self._capture(partial(_copy, some)).launcher() for some in (poisoned, pairs))
        return LaunchSeries(launch, before, after)

    def close(self) -> None:
        self._on_close.close()
        self._graphs.clear()
        if is_usable():
            self._arrays.release()

    def _describe(self, longest: KernelLaunch | None) -> None:
        row, expected = self._row, self._plan.expected
        row |= longest.columns(self._context.gpu) if longest else {}
        if kernel := longest and self._machine_code(longest):
            binary, found = self._context.builder.build(kernel, expected).result()
            row |= code_columns(kernel, binary, found, row["flags"])
            require_audited(row, expected, found)
            if found.has_tensor_code or row["kernel_count"] == 1:  # or else another kernel may have it
                self.audit = found
        elif expected:
            name = row.get("kernel_name")
            raise Failed(
                f"`expect` audits kernels that you compile, and the longest kernel, {name}, is a library's"
            )

    def _capture(self, work: Callable[[], object]) -> Graph:
        threads = set(threading.enumerate())
        with self._blamed(is_capturing=True):
            self._graphs.append(self._arrays.capture(work))
        if set(threading.enumerate()) - threads:
            self._refuse("it starts a thread, and does not wait for it")
        return self._graphs[-1]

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
            if triton_machine_code.is_out_of_resources(error) or type(error).__name__ == "OutOfMemoryError":
                raise Infeasible(text.partition("\n")[0]) from error
            for word, why in _CAPTURE_ERRORS.items():
                if is_capturing and word in said:
                    self._refuse(f"{why}. {text}")
            raise Failed(f"the function failed: {text}") from error


def _copy(pairs: Sequence[tuple[Any, Any]]) -> None:
    for to, source in pairs:
        to[...] = source
