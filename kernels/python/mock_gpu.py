"""Lets a user's torch and Triton code run in a process without a GPU, on tensors without memory.

The libraries are patched for good, so only a process that measures nothing may do this.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from ..hardware import Gpu


def mock_torch(gpu: Gpu) -> Any:
    """Answers what a launcher asks of the GPU. Returns the mode, a context, in which tensors are fake."""
    torch: Any = import_module("torch")
    torch.cuda.get_device_properties = lambda device=None: SimpleNamespace(
        name=gpu.name, major=gpu.sm // 10, minor=gpu.sm % 10, multi_processor_count=gpu.sm_count
    )
    torch.cuda.current_device = lambda: 0
    torch.cuda.synchronize = lambda device=None: None
    mode = import_module("torch._subclasses").FakeTensorMode(allow_non_fake_inputs=True)

    class HostGenerator(torch.Generator):
        def __new__(cls, device: object = None) -> Any:
            return super().__new__(cls)

    torch.Generator = HostGenerator
    return mode


@contextmanager
def on_cpu() -> Iterator[None]:
    """Inside the mode of fake tensors, makes real ones, and on the CPU whatever device they are asked for."""
    torch: Any = import_module("torch")

    def moved(value: object) -> object:
        return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

    class OnCpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
            if function is torch.Tensor.cuda:
                return args[0]
            return function(*map(moved, args), **{name: moved(one) for name, one in (kwargs or {}).items()})

    with import_module("torch._subclasses.fake_tensor").unset_fake_temporarily(), OnCpu():
        yield


def mock_triton(gpu: Gpu) -> None:
    """Makes Triton compile for this GPU."""
    target = import_module("triton.backends.compiler").GPUTarget("cuda", gpu.sm, 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_active_torch_device=lambda: import_module("torch").device("cuda", 0),
    )
    import_module("triton").runtime.driver.set_active(driver)
