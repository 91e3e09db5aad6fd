"""What a user's Python may set for its whole process, and so for the points after its own."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any

# Under `torch.backends`, what has an `fp32_precision`. Where that is "none", the one above it counts.
_PRECISION_OWNERS = (".cudnn.conv", ".cudnn.rnn", ".cuda.matmul", ".mkldnn.matmul", ".cudnn", "")
# Under `torch`. The older names for TF32 come last, so that they are put back first.
_ATTRIBUTES = [
    *(f"backends{owner}.fp32_precision" for owner in _PRECISION_OWNERS),
    *(f"backends.cuda.matmul.allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")),
    "backends.cuda.matmul.allow_fp16_accumulation",
    *(f"backends.cudnn.{name}" for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
]
_FUNCTIONS = {
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    "get_default_dtype": "set_default_dtype",
    "get_default_device": "set_default_device",
    "is_grad_enabled": "set_grad_enabled",
    "is_autocast_enabled": "set_autocast_enabled",
    "get_deterministic_debug_mode": "set_deterministic_debug_mode",
    **{f"backends.cuda.preferred_{kind}_library": "" for kind in ("blas", "linalg")},  # each does both
    **{
        f"backends.cuda.{kind}_sdp_enabled": f"backends.cuda.enable_{kind}_sdp"
        for kind in ("flash", "mem_efficient", "math", "cudnn")
    },
}
_CONFIGS = ("torch._inductor.config", "torch._dynamo.config")


@contextmanager
def preserved() -> Iterator[None]:
    """Restores the environment and torch's global settings on leaving."""
    with ExitStack() as stack:
        for read, write in _settings():
            with suppress(RuntimeError):  # torch will not say, once its two ways to ask for TF32 disagree
                stack.callback(_restore, read, write, read())
        yield


def turn_off_tf32(torch: Any) -> None:
    """Clears torch's newer settings and sets only the older, since it raises where the two disagree."""
    for owner in _PRECISION_OWNERS:
        attrgetter(f"backends{owner}")(torch).fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def forget_compiled() -> None:
    """Resets `torch.compile`, which generalises over the shapes it has seen and gives up after eight."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()


def _settings() -> Iterator[tuple[Callable[[], Any], Callable[[Any], object]]]:
    yield vars(os.environb)["_data"].copy, _set_environment  # `os.environ.copy` decodes every variable
    if not (torch := sys.modules.get("torch")):
        return
    for path in _ATTRIBUTES:
        owner, _, name = path.rpartition(".")
        yield partial(attrgetter(path), torch), partial(setattr, attrgetter(owner)(torch), name)
    for getter, setter in _FUNCTIONS.items():
        yield attrgetter(getter)(torch), attrgetter(setter or getter)(torch)
    for config in filter(None, map(sys.modules.get, _CONFIGS)):
        yield config.get_config_copy, config.load_config


def _restore(read: Callable[[], Any], write: Callable[[Any], object], value: Any) -> None:
    with suppress(RuntimeError):
        if read() == value:
            return
    write(value)


def _set_environment(variables: dict[bytes, bytes]) -> None:
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update(variables)
