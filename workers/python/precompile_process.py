"""Calls users' functions without a GPU, on tensors without memory, so that Triton fills its disk cache.

Run as a module, it reads points from its input. Each is forked, so a crash or a hang costs nothing.
"""

import functools
import gc
import os
import pickle
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...kernels.errors import NoMeasurement
from ...kernels.hardware import DTYPES, Gpu
from ...kernels.point import Point
from ...kernels.toolchain import cache
from ...kernels.workloads import WORKLOADS
from ...kernels.workloads.custom.planner import UserPlan, python_values
from . import loader
from .precompile import take
from .triton_kernels import TritonKernel

PYTHON_LIMIT_S, COMPILER_LIMIT_S = 5, 600

torch: Any = import_module("torch")
triton: Any = import_module("triton")
FakeTensorMode: Any = import_module("torch._subclasses").FakeTensorMode


def mock_gpu(gpu: Gpu) -> None:
    """Answers what Triton and a launcher ask of the card, and makes a launch end after compiling."""
    target = import_module("triton.backends.compiler").GPUTarget("cuda", gpu.sm, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_active_torch_device=lambda: torch.device("cuda", 0),
        )
    )
    torch.cuda.get_device_properties = lambda device=None: SimpleNamespace(
        name=gpu.name, major=gpu.sm // 10, minor=gpu.sm % 10, multi_processor_count=gpu.sm_count
    )
    run = triton.JITFunction.run

    def only_compile(*arguments: Any, **options: Any) -> Any:
        signal.alarm(COMPILER_LIMIT_S)
        made = run(*arguments, **options | {"warmup": True})
        cache.build(TritonKernel.of(made.name, made.metadata_group, made.hash, gpu.target))
        signal.alarm(PYTHON_LIMIT_S)
        return made

    triton.JITFunction.run = only_compile


def precompile(gpu: Gpu, point: Point) -> None:
    workload = WORKLOADS[point.workload]
    with suppress(NoMeasurement), FakeTensorMode(allow_non_fake_inputs=True):
        plan = workload.plan(point, gpu)
        assert isinstance(plan, UserPlan) and point.kernel
        arguments = {
            one.name: torch.empty(one.shape, dtype=getattr(torch, DTYPES[one.type].numpy), device="cuda")
            if one.size
            else one.number
            for one in plan.arguments
        }
        signal.alarm(PYTHON_LIMIT_S)
        function = loader.entry(point.kernel.source)
        function(**python_values(point.kernel, workload.settings(point.axes), gpu) | arguments)


def _orders() -> Iterator[tuple[Gpu, Point, Path]]:
    with suppress(EOFError):
        while True:
            yield pickle.load(sys.stdin.buffer)


@triton.jit
def nothing(x):  # noqa: ANN001, ANN201 (Triton reads annotations as types)
    pass


@functools.cache
def _warm_up(gpu: Gpu) -> None:
    """Does the late imports and finds the compilers, once for all the forked processes."""
    mock_gpu(gpu)
    with FakeTensorMode():
        nothing[(1,)](torch.empty(1, device="cuda").contiguous())
    signal.alarm(0)
    gc.freeze()  # or each process's collector would copy all of torch's objects


def main() -> None:
    os.nice(10)
    free = len(os.sched_getaffinity(0))
    for gpu, point, claim in _orders():
        _warm_up(gpu)
        if not free:
            os.wait()
            free += 1
        if claim.exists():
            continue
        free -= 1
        if not os.fork():
            try:
                with take(claim):
                    precompile(gpu, point)
            finally:
                shutil.rmtree(loader.folder(), ignore_errors=True)
                os._exit(0)
    with suppress(ChildProcessError):
        while os.wait():
            pass


if __name__ == "__main__":
    main()
