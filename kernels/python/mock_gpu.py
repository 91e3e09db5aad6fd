"""Lets a user's torch and Triton code run in a process without a GPU, on tensors without memory.

The libraries are patched for good, so only a process that measures nothing may do this.
"""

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


def mock_triton(gpu: Gpu) -> None:
    """Makes Triton compile for this GPU."""
    target = import_module("triton.backends.compiler").GPUTarget("cuda", gpu.sm, 32)
    import_module("triton").runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_active_torch_device=lambda: import_module("torch").device("cuda", 0),
        )
    )
