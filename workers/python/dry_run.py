"""Calls users' functions without a GPU, on tensors without memory, to fill Triton's cache and to find faults.

Run as a module, it reads points from its input. Each is forked, so a crash or a hang costs nothing.
"""

import functools
import gc
import os
import pickle
import re
import shutil
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...kernels.errors import Failed, NoMeasurement
from ...kernels.hardware import DTYPES, SEED, Gpu
from ...kernels.point import Point
from ...kernels.python import autotune, loader
from ...kernels.python.mock_gpu import mock_torch, mock_triton
from ...kernels.toolchain import cache
from ...kernels.user_kernel import UserKernel
from ...kernels.workloads import WORKLOADS
from ...kernels.workloads.custom.planner import UserPlan, python_values
from .precompile import take
from .setup_buffers import checked, dtype_name, is_array, map_leaves, strides_of
from .triton_machine_code import TritonKernel

PYTHON_LIMIT_S, COMPILER_LIMIT_S = 10, 600
# What stands for a value that is read from a tensor. Triton compiles apart for multiples of 16.
GUESSES = (16, 17)
# These errors, from the user's own line or a call that it got wrong, do not come from the lack of a GPU,
# unless they are about one of the mocks, or what torch leaves out when it has no CUDA.
_MISTAKES = (ArithmeticError, AttributeError, LookupError, NameError, SyntaxError, TypeError, ValueError)
_OWN_FRAME = re.compile(rf"{loader.FOLDER_PREFIX}|numpy/|triton/runtime/jit|torch/__init__|<string>")
_MOCKED = re.compile(r"SimpleNamespace|CompiledKernel|NoneType|torch\.(cuda|_C)\b|CUDA")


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
        functions = {
            key: loader.Function(code)
            for key, code in kernel.functions.items()
            if finds_faults or key == "setup"
        }
        given = python_values(kernel, settings, gpu)
        made = checked(functions["setup"]({"seed": SEED, **given}), plan.arguments) if kernel.setup else {}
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
        entry(given)
        if tuned == []:
            raise Failed(f"{kernel.source.entry} never launches {kernel.autotune}")


def _uses_torch(kernel: UserKernel) -> bool:
    return "torch" in kernel.imports or (kernel.arrays == "torch" and find_spec("torch") is not None)


def _on_gpu(array: Any) -> Any:
    torch, strides = import_module("torch"), [stride // array.itemsize for stride in strides_of(array)]
    fake = torch.empty_strided(array.shape, strides, dtype=getattr(torch, dtype_name(array)), device="cuda")
    return fake.requires_grad_(getattr(array, "requires_grad", False))


def fault_of(gpu: Gpu, point: Point) -> NoMeasurement | None:
    """What is surely wrong with the point's Python. Fake tensors cannot do all that real ones can."""
    try:
        dry_run(gpu, point, finds_faults=True)
    except NoMeasurement as error:
        return error
    except Exception as error:
        is_own = _OWN_FRAME.search(traceback.extract_tb(error.__traceback__)[-1].filename)
        is_mistake = isinstance(error, _MISTAKES) and is_own and not _MOCKED.search(str(error))
        is_triton_error = any(kind.__name__ == "CompilationError" for kind in type(error).__mro__)
        if is_mistake or is_triton_error or isinstance(error, ModuleNotFoundError):
            return Failed(f"its Python failed without a GPU: {loader.described(error)}")
    return None


def precompile(gpu: Gpu, point: Point) -> None:
    """Runs it with each guess, if it reads a value from a tensor."""
    fake, guessed = import_module("torch._subclasses").FakeTensor, []
    for guess in GUESSES:

        def item(tensor: Any, guess: int = guess) -> float:
            guessed.append(guess)
            return float(guess) if tensor.is_floating_point() else guess

        fake.item = fake.__int__ = fake.__index__ = item
        dry_run(gpu, point, finds_faults=False)
        if not guessed:
            return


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


def _orders() -> Iterator[tuple[Gpu, Point, Path, bool]]:
    with suppress(EOFError):
        while True:
            yield pickle.load(sys.stdin.buffer)


def main() -> None:
    os.nice(10)
    free = len(os.sched_getaffinity(0))
    for gpu, point, claim, finds_faults in _orders():
        assert point.kernel
        with suppress(ImportError):  # which comes again in the point's own process
            if _uses_torch(point.kernel):
                _fake_tensors(gpu)
            if point.kernel.uses_triton:
                _warm_up_triton(gpu)
        gc.freeze()  # or each process's collector would copy all of torch's objects
        if not free:
            os.wait()
            free += 1
        if claim.exists():
            continue
        free -= 1
        if not os.fork():
            try:
                with take(claim):
                    if finds_faults:
                        claim.write_bytes(pickle.dumps(fault_of(gpu, point)))
                    else:
                        precompile(gpu, point)
            finally:
                shutil.rmtree(loader.folder(), ignore_errors=True)
                os._exit(0)
    with suppress(ChildProcessError):
        while os.wait():
            pass


if __name__ == "__main__":
    main()
