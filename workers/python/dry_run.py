"""Calls users' functions without a GPU, on tensors without memory, to fill Triton's cache and to find faults.

Run as a module, it reads points from its input. Forked workers try them, so a crash costs one point.
"""

import fcntl
import functools
import gc
import os
import pickle
import re
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from ...kernels.errors import Failed, NoMeasurement, Unavailable
from ...kernels.hardware import DTYPES, SEED, Gpu
from ...kernels.hardware.host import usable_cores
from ...kernels.point import Point
from ...kernels.python import autotune, loader
from ...kernels.python.mock_gpu import mock_torch, mock_triton, on_cpu
from ...kernels.toolchain import cache
from ...kernels.user_kernel import UserKernel
from ...kernels.workloads import WORKLOADS
from ...kernels.workloads.custom import UserPlan, python_values
from .precompile import take
from .setup_buffers import NO_OUTPUT, checked, dtype_name, is_array, map_leaves, require_axes_kept, strides_of
from .triton_machine_code import TritonKernel, import_ahead

PYTHON_LIMIT_S, CPU_SETUP_LIMIT_S, COMPILER_LIMIT_S = 10, 30, 600
# What stands for a value that is read from a tensor. Triton compiles apart for multiples of 16.
GUESSES = (16, 17)
# These errors, from the user's own line or a call that it got wrong, do not come from the lack of a GPU,
# unless they are about one of the mocks, or what torch leaves out when it has no CUDA.
_MISTAKES = (ArithmeticError, AssertionError, AttributeError, LookupError, NameError, SyntaxError)
_MISTAKES += (TypeError, ValueError)
_OWN_FRAME = re.compile(rf"{loader.FOLDER_PREFIX}|numpy/|triton/runtime/jit|torch/__init__|<string>")
_MOCKED = re.compile(r"SimpleNamespace|CompiledKernel|NoneType|torch\.(cuda|_C)\b|CUDA")

Order = tuple[Gpu, Point, Path, bool]  # with its claim, and whether to find faults
_launched: list[object] = []  # the Triton kernels that a point has reached
_made_on_cpu: dict[str, object] = {}  # the results of `setup`, as fake tensors


def dry_run(gpu: Gpu, point: Point, finds_faults: bool) -> None:
    """Imports the point's Python, and calls its `setup`, and its entry if that takes torch's arrays."""
    workload, kernel = WORKLOADS[point.workload], point.kernel
    try:
        plan, settings = workload.plan(point, gpu), workload.settings(point.axes)
    except NoMeasurement:
        return
    assert isinstance(plan, UserPlan) and kernel
    signal.alarm(PYTHON_LIMIT_S)
    with ExitStack() as stack:
        if _uses_torch(kernel):
            stack.enter_context(_fake_tensors(gpu))
        entry = loader.Function(kernel.source) if kernel.source.is_python else None
        tried = [key for key in kernel.functions if finds_faults or key == "setup"]
        functions = {key: loader.Function(kernel.functions[key]) for key in tried}
        given = python_values(kernel, settings, gpu)
        made = {}
        if setup := functions.get("setup"):
            made = checked(_set_up(setup, given), plan.arguments)
            require_axes_kept(made, point.axes, setup.takes)
        given |= {one.name: one.number for one in plan.arguments} | made
        for key, function in functions.items():
            if key == "reference" or (key == "check" and kernel.is_declared):
                function.require(given)
        if not entry:
            return
        entry.require(given)
        if kernel.arrays != "torch" or not _uses_torch(kernel):
            return
        torch = import_module("torch")
        given = map_leaves(lambda leaf: _on_gpu(leaf) if is_array(leaf) else leaf, given)
        for one in plan.arguments:
            if one.size:
                dtype = getattr(torch, DTYPES[one.type].numpy)
                given[one.name] = torch.empty(one.shape, dtype=dtype, device="cuda")
        tuned = kernel.autotune and stack.enter_context(
            autotune.pinned(kernel.source, kernel.autotune, settings)
        )
        if entry(given) is None and kernel.functions.keys() > {"setup"} and not kernel.is_declared:
            raise Failed(NO_OUTPUT)
        if tuned == []:
            raise Failed(f"{kernel.source.entry} never launches {kernel.autotune}")


def _set_up(setup: loader.Function, axes: dict[str, Any]) -> object:
    """Calls it on fake tensors. If it needs their values, as `nonzero` does, it runs on the CPU."""
    given = {name: value for name, value in {"seed": SEED, **axes}.items() if setup.takes(name)}
    if (key := repr((setup.code, given))) not in _made_on_cpu:
        try:
            return setup(given)
        except RuntimeError:
            if "torch" not in sys.modules:
                raise
        signal.alarm(CPU_SETUP_LIMIT_S)
        with on_cpu():
            made = setup(given)
        _made_on_cpu[key] = map_leaves(lambda leaf: _on_gpu(leaf) if is_array(leaf) else leaf, made)
    return _made_on_cpu[key]


def _uses_torch(kernel: UserKernel) -> bool:
    return "torch" in kernel.imports or (kernel.arrays == "torch" and find_spec("torch") is not None)


def _on_gpu(array: Any) -> Any:
    torch, strides = import_module("torch"), [stride // array.itemsize for stride in strides_of(array)]
    fake = torch.empty_strided(array.shape, strides, dtype=getattr(torch, dtype_name(array)), device="cuda")
    return fake.requires_grad_(getattr(array, "requires_grad", False))


def fault_of(gpu: Gpu, point: Point) -> NoMeasurement | str | None:
    """What is surely wrong with the point's Python. Fake tensors cannot do all that real ones can."""
    _launched.clear()
    try:
        dry_run(gpu, point, finds_faults=True)
    except NoMeasurement as error:
        return error
    except Unavailable as error:
        return Failed(str(error))
    except Exception as error:
        is_own = _OWN_FRAME.search(traceback.extract_tb(error.__traceback__)[-1].filename)
        is_mistake = isinstance(error, _MISTAKES) and is_own and not _MOCKED.search(str(error))
        is_triton_error = any(kind.__name__ == "CompilationError" for kind in type(error).__mro__)
        if is_mistake or is_triton_error or isinstance(error, ModuleNotFoundError):
            return Failed(f"its Python failed in a dry run: {loader.described(error)}")
        return _obstacle(point, error)
    return None


def _obstacle(point: Point, error: Exception) -> str | None:
    """The error in a line, if it kept a dry run from all of the point's Triton kernels."""
    is_in_the_way = point.kernel and point.kernel.uses_triton and not isinstance(error, NoMeasurement)
    return loader.described(error).partition("\n")[0] if is_in_the_way and not _launched else None


def precompile(gpu: Gpu, point: Point) -> str | None:
    """Runs it with each guess, if it reads a value from a tensor."""
    guessed = []
    _launched.clear()
    try:
        fake = import_module("torch._subclasses").FakeTensor
        for guess in GUESSES:

            def item(tensor: Any, guess: int = guess) -> float:
                guessed.append(guess)
                return float(guess) if tensor.is_floating_point() else guess

            fake.item = fake.__int__ = fake.__index__ = item
            dry_run(gpu, point, finds_faults=False)
            if not guessed:
                break
    except Exception as error:
        return _obstacle(point, error)
    return None


@functools.cache
def _fake_tensors(gpu: Gpu) -> Any:
    return mock_torch(gpu)


@functools.cache
def _warm_up_triton(gpu: Gpu) -> None:
    """Makes a launch end after compiling, and finds the compilers, once for all the forked processes."""
    mock_triton(gpu)
    triton: Any = import_module("triton")
    run, tuner = triton.JITFunction.run, triton.runtime.Autotuner

    def only_compile(*arguments: Any, **options: Any) -> Any:
        signal.alarm(COMPILER_LIMIT_S)
        _launched.append(arguments[0])
        made = run(*arguments, **options | {"warmup": True})
        cache.build(TritonKernel.of(made.name, made.metadata_group, made.hash, gpu.target))
        signal.alarm(PYTHON_LIMIT_S)
        return made

    def untimed(_tuner: Any, call: Any, quantiles: Any) -> list[float]:
        call()
        return [1.0] * len(quantiles)

    triton.JITFunction.run = only_compile
    # An autotuner then compiles each of its configurations, and stores no time.
    tuner.do_bench = untimed
    tuner.check_disk_cache = lambda self, key, configs, bench: bench()
    with _fake_tensors(gpu):
        triton.jit(nothing)[(1,)](import_module("torch").empty(1, device="cuda").contiguous())
    signal.alarm(0)


def nothing(x):  # noqa: ANN001, ANN201 (Triton reads annotations as types)
    pass


def _orders(lock: IO[bytes]) -> Iterator[Order]:
    """The points on the input, which all the workers share."""
    orders = Connection(os.dup(0))
    with suppress(EOFError):
        while True:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            order = orders.recv()
            fcntl.lockf(lock, fcntl.LOCK_UN)
            yield order
    fcntl.lockf(lock, fcntl.LOCK_UN)


def _import_libraries(gpu: Gpu, kernel: UserKernel | None) -> None:
    assert kernel
    with suppress(ImportError, Unavailable):  # which come again in the dry run
        if kernel.uses_triton:
            import_ahead()
            loader.require_recent()
            _warm_up_triton(gpu)
        if _uses_torch(kernel):
            _fake_tensors(gpu)


def _work(orders: Iterable[Order]) -> None:
    for gpu, point, claim, finds_faults in orders:
        if not claim.exists():
            with take(claim):
                _import_libraries(gpu, point.kernel)
                claim.write_bytes(pickle.dumps((fault_of if finds_faults else precompile)(gpu, point)))
                signal.alarm(0)


def main() -> None:
    """Forks a worker whenever a point waits and a core is free."""
    os.nice(10)
    free = usable_cores()
    with tempfile.TemporaryFile() as lock:
        for order in _orders(lock):
            _import_libraries(order[0], order[1].kernel)
            gc.freeze()  # or each worker's collector would copy all of torch's objects
            if not os.fork():
                try:
                    _work(chain([order], _orders(lock)))
                finally:
                    os._exit(0)
            free -= 1
            if not free:
                os.wait()
                free = 1
    shutil.rmtree(tempfile.gettempdir(), ignore_errors=True)  # the folder of the claims


if __name__ == "__main__":
    main()
