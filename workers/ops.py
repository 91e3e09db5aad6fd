"""Our Hopper GEMM as a torch operator. Importing this needs torch, and no Ray."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from ..kernels.axes import Shape
from ..kernels.errors import Infeasible
from ..kernels.toolchain.cache import build
from ..kernels.workloads.gemm import hopper
from ..kernels.workloads.gemm.layout import Layout
from .cuda.context import Context, bindings, describe_card
from .cuda.graphs import RELAXED
from .cuda.launch import checked
from .runners.gemm.launch import GemmLaunch, launch_of

torch: Any = import_module("torch")

_TYPES = {torch.float16: "f16", torch.bfloat16: "bf16"}
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_ALIGNMENT = 16  # bytes, of each row, for the copy engine and for wide loads
_preparing = threading.Lock()


def linear(x: Any, weight: Any, bias: Any = None, *, static_weight: bool = False) -> Any:
    """`torch.nn.functional.linear`, by our kernels wherever the planner expects them to be quicker.

    `static_weight` promises that no running kernel writes `weight`, which may then be read early.
    """
    tensors = (x, weight) if bias is None else (x, weight, bias)
    is_plain = all(type(one) in _PLAIN and one.is_cuda and one.layout == torch.strided for one in tensors)
    wants_gradient = is_plain and torch.is_grad_enabled() and any(one.requires_grad for one in tensors)
    if is_plain and not wants_gradient and not x.is_nested and not torch.is_autocast_enabled():
        return _operator(x, weight, bias, static_weight)
    return torch.nn.functional.linear(x, weight, bias)


def _linear(x: Any, weight: Any, bias: Any, static_weight: bool) -> Any:
    if _is_ours(x, weight, bias):
        (n, k), device = weight.shape, x.get_device()
        if launch := _prepared(device, x.numel() // k, n, k, x.dtype, bias is not None, static_weight):
            out = x.new_empty((*x.shape[:-1], n))
            bias_at = 0 if bias is None else bias.data_ptr()
            addresses = x.data_ptr(), weight.data_ptr(), out.data_ptr(), 0, bias_at
            # This thread may have another GPU's context, or none yet.
            bindings.cuCtxPushCurrent(_primary_context(device))
            try:
                launch.on(*addresses)(torch.cuda.current_stream(device).cuda_stream)
            finally:
                bindings.cuCtxPopCurrent()
            return out
    return _by_torch(x, weight, bias, static_weight)


def _by_torch(x: Any, weight: Any, bias: Any, static_weight: bool) -> Any:
    return torch.nn.functional.linear(x, weight, bias).contiguous()


def _is_ours(x: Any, weight: Any, bias: Any) -> bool:
    """Whether they are dense matrices of one 16-bit type, with aligned rows. torch words every refusal."""
    if not (x.dtype in _TYPES and weight.ndim == 2 and x.shape[-1:] == weight.shape[1:] and x.numel()):
        return False
    n, k = weight.shape
    if not n or (2 * n | 2 * k | x.data_ptr() | weight.data_ptr()) % _ALIGNMENT:
        return False
    if bias is not None and bias.shape != (n,):
        return False
    others = (weight,) if bias is None else (weight, bias)
    return x.is_contiguous() and all(
        one.dtype == x.dtype and one.device == x.device and one.is_contiguous() for one in others
    )


@lru_cache(4096)
def _prepared(
    device: int, m: int, n: int, k: int, dtype: Any, has_bias: bool, overlap: bool
) -> GemmLaunch | None:
    """Plans, compiles and loads the kernel for a shape. Gives None where cuBLAS should be as quick."""
    gpu, name = describe_card(device)[0], _TYPES[dtype]
    layout = Layout(Shape(m, n, k), name, "f32", name, True, is_callers=True, has_bias=has_bias)
    if not (plan := hopper.plan_if_quicker(layout, gpu, overlap)):
        return None
    assert plan.kernel
    binary = build(plan.kernel)
    with _preparing, _outside_capture(device):
        function = _modules(device).function(binary.cubin, binary.symbol, plan.dynamic_smem_bytes)
        _loaded.add(function)
        try:
            return launch_of(function, plan, _modules(device), overlap)
        except Infeasible:  # a MIG slice has room for fewer clusters
            return None


_loaded: set[object] = set()  # for good, since a captured graph may launch a kernel at any time


@cache
def _modules(device: int) -> Context:
    return Context(describe_card(device)[0])


@cache
def _primary_context(device: int) -> Any:
    return checked(bindings.cuDevicePrimaryCtxRetain(device))


@contextmanager
def _outside_capture(device: int) -> Iterator[None]:
    """Lets a kernel be loaded on that GPU, even while this thread captures a graph."""
    mode = checked(bindings.cuThreadExchangeStreamCaptureMode(RELAXED))
    bindings.cuCtxPushCurrent(_primary_context(device))
    try:
        yield
    finally:
        bindings.cuCtxPopCurrent()
        bindings.cuThreadExchangeStreamCaptureMode(mode)


# `torch.library.custom_op` would take longer over each call than a small GEMM does.
_library = torch.library.Library("tcsweep", "DEF")
_library.define("linear(Tensor x, Tensor weight, Tensor? bias, bool static_weight) -> Tensor")
_library.impl("linear", _linear, "CUDA")
torch.library.register_fake("tcsweep::linear", _by_torch, lib=_library)
_operator = torch.ops.tcsweep.linear.default
