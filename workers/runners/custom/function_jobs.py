"""A user's Python function, and a host function in a CUDA file, as jobs."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ....kernels.errors import Failed, Unavailable
from ....kernels.plan import Analysis
from ....kernels.python import autotune, loader
from ....kernels.row import Row
from ....kernels.toolchain import Kernel
from ....kernels.toolchain.cache import build
from ....kernels.toolchain.compiler import LibraryKernel
from ....kernels.workloads.custom.arguments import Argument
from ...cuda import graphs
from ...cuda.graphs import KernelLaunch
from ...cuda.run_context import RunContext
from ...edited_code import require_unchanged
from ...python import global_state, triton_machine_code
from ...python.setup_buffers import NO_OUTPUT, TYPE_NAMES, Layout, dtype_name, is_array, leaves
from ..job import Buffers
from .captured_calls import CapturedJob
from .inputs_and_answers import UserInputs


class FunctionJob(CapturedJob):
    def __init__(self, context: RunContext, analysis: Analysis, row: Row) -> None:
        assert analysis.point.kernel
        self._kernel = kernel = analysis.point.kernel
        self._settings = analysis.settings
        self._open(kernel.arrays)
        require_unchanged(kernel.source)
        with self._blamed():
            try:
                self._function = loader.Function(kernel.source, is_timed=True)
                if kernel.uses_triton or "triton" in sys.modules:
                    triton_machine_code.watch(context.gpu.target)
            except ModuleNotFoundError as error:
                lack = f"{kernel.source.path} needs {error.name}, which is not installed"
                raise Unavailable(lack) from None
        self._inputs = UserInputs(context, analysis, self._function.takes)
        global_state.forget_compiled()
        if not kernel.is_declared:
            self._find_outputs()
        super().__init__(context, analysis, row, self._inputs)

    def _find_outputs(self) -> None:
        """Calls the function once, on copies of the inputs, to see what it returns."""
        inputs, values = self._inputs, self._inputs.values(0)
        copies = {one.name: values[one.name].copy() for one in inputs.buffers}
        with self._settled():
            returned = self._run(self._bound(copies))
        is_named = isinstance(returned, Mapping)
        inputs.output_order = list(returned) if is_named else self._names_of(_in_order(returned), copies)
        for name, array in self._by_name(returned).items():
            if is_array(array) and prod(shape := tuple(array.shape)):
                dtype = dtype_name(array)
                if dtype not in TYPE_NAMES and dtype != "bool":
                    raise Failed(
                        f"{name} is returned as {dtype}; return a view of it in a type of `arguments`"
                    )
                type_name = TYPE_NAMES.get(dtype, "u8")
                output = Argument(name, type_name, None, prod(shape), output=True, shape=shape)
                inputs.add_output(output, Layout(name, dtype, shape))
            elif not is_array(array) and any(is_array(leaf) for _, leaf in leaves(array)):
                raise Failed(
                    f"{name} is a {type(array).__name__} of arrays; return them in one flat tuple or dict"
                )
        if self._kernel.functions.keys() > {"setup"} and not inputs.outputs:
            raise Failed(NO_OUTPUT)
        if inputs.check and not any(map(inputs.check.takes, inputs.outputs)):
            raise Failed(f"the check takes none of the outputs, which are {', '.join(inputs.outputs)}")

    def _names_of(self, returned: Sequence[Any], buffers: Buffers) -> list[str]:
        """The check's parameters that nothing else explains. If too few, an input keeps its name."""
        check, known = self._inputs.check, self._inputs.names
        unexplained = [name for name in check.required if name not in known] if check else []
        by_address = {
            buffers[one.buffer].data.ptr + one.offset: name
            for name, one in (known.items() if check and len(unexplained) < len(returned) else ())
            if isinstance(one, Layout) and one.buffer in buffers
        }
        spare = iter(unexplained)
        names = [by_address.pop(is_array(one) and self._arrays.address(one), None) for one in returned]
        return [name or next(spare, f"output {at}") for at, name in enumerate(names)]

    @contextmanager
    def _settled(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(global_state.preserved())
            if name := self._kernel.autotune:
                self._tuned = stack.enter_context(autotune.pinned(self._kernel.source, name, self._settings))
            yield

    def _run(self, call: Callable[[], Any]) -> Any:
        returned = super()._run(call)
        if self._kernel.autotune and not self._tuned:
            raise Failed(f"{self._kernel.source.entry} never launches {self._kernel.autotune}")
        return returned

    def _bound(self, buffers: Buffers) -> Callable[[], Any]:
        taken = {name: value for name, value in self._inputs.names.items() if self._function.takes(name)}
        given = self._arrays.resolve(taken, buffers.__getitem__)
        return lambda _kept=buffers: self._function(given)

    def _by_name(self, returned: Any) -> Mapping[str, Any]:
        if isinstance(returned, Mapping):
            return returned
        return dict(zip(self._inputs.output_order, _in_order(returned), strict=False))

    def _elsewhere(self, buffers: Buffers, returned: Any) -> Iterator[tuple[Any, Any]]:
        returned = self._by_name(returned)
        for name, layout in self._inputs.outputs.items():
            theirs = returned.get(name)
            if not hasattr(theirs, "shape"):
                continue
            ours = self._arrays.view(layout, buffers[name])
            if type(theirs) is not self._arrays.kind or theirs.device != ours.device:
                self._refuse(
                    f"it returns {name} as a {type(theirs).__name__}, not as a plain array on the GPU"
                )
            is_misshapen = theirs.ndim == ours.ndim and theirs.shape != ours.shape
            if theirs.dtype != ours.dtype or is_misshapen or prod(theirs.shape) != prod(ours.shape):
                raise Failed(
                    f"the function returned {theirs.dtype} {list(theirs.shape)} for {name}, "
                    f"which is {ours.dtype} {list(ours.shape)}"
                )
            ours = ours.reshape(theirs.shape)
            if not self._arrays.is_same(ours, theirs):
                yield ours, self._arrays.plain(theirs)

    def _machine_code(self, launch: KernelLaunch) -> Kernel | None:
        return triton_machine_code.LOADED.get(launch.function)


class HostFunctionJob(CapturedJob):
    def __init__(self, context: RunContext, analysis: Analysis, row: Row) -> None:
        assert analysis.plan.kernel
        self._source = analysis.plan.kernel
        self._open("cupy")
        self._call, self._cubin = _loaded(self._source)
        super().__init__(context, analysis, row, UserInputs(context, analysis))

    def _bound(self, buffers: Buffers) -> Callable[[], Any]:
        parameters, in_memory = self._parameters(buffers)
        parameters.append(np.array([graphs.stream().ptr], np.uint64))
        places = np.array([one.ctypes.data for one in parameters], np.uint64)

        def call(_kept: object = (parameters, in_memory)) -> None:
            status = ctypes.c_longlong()
            if error := self._call(places.ctypes, ctypes.byref(status)):
                raise RuntimeError(error.decode())
            if status.value:
                raise Failed(f"{self._source.entry} reported an error: its status is {status.value}")

        return call

    def _machine_code(self, launch: KernelLaunch) -> Kernel | None:
        if launch.symbol and b".text." + launch.symbol + b"\0" in self._cubin:
            return LibraryKernel(self._source.hash, launch.symbol.decode(), self._source.target, self._cubin)
        return None


def _in_order(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, tuple | list) else [returned]


@cache
def _loaded(source: Kernel) -> tuple[Any, bytes]:
    """The library's `tcsweep_call` of host_function.cuh, and its kernels."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    binary, path = build(source), Path(loader.folder(), f"{source.hash}.so")
    path.write_bytes(binary.library)
    for needed in (load_nvidia_dynamic_lib("cudart").abs_path, "libcuda.so.1"):
        ctypes.CDLL(needed, ctypes.RTLD_GLOBAL)
    try:
        call = ctypes.CDLL(str(path)).tcsweep_call
    except OSError as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise Failed(
            f"the host function cannot be loaded: {cause}; link what it needs under `options`"
        ) from None
    call.restype = ctypes.c_char_p
    return call, binary.cubin
