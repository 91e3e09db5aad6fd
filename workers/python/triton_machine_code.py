"""The machine code of the Triton kernels that this process has loaded."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

from ...kernels.toolchain.compiler import Compiled, Kernel, digest

LOADED: dict[int, "TritonKernel"] = {}  # by the handle of their CUDA function


@dataclass(frozen=True)
class TritonKernel(Kernel):
    """A kernel that Triton has compiled. `source` is the path of its cubin in Triton's cache."""

    key: str = ""  # Triton's hash of its compiler's inputs

    @classmethod
    def of(cls, name: str, files: Mapping[str, str], key: str, target: str) -> "TritonKernel":
        return cls(next(path for path in files.values() if path.endswith(".cubin")), name, target, key)

    @cached_property
    def hash(self) -> str:
        return digest(self.key)

    def compile(self) -> Compiled:
        return Compiled(Path(self.source).read_bytes(), "", self.entry)


@cache
def import_ahead() -> None:
    """Imports torch, while threads hash Triton's compiler and build its glue, as its first launch would.

    That takes over a second. An error here comes again at the point.
    """
    with suppress(Exception), ThreadPoolExecutor() as threads:
        threads.submit(import_module("triton.runtime.cache").triton_key)
        threads.submit(import_module("triton.backends.nvidia.driver").CudaUtils)
        import_module("torch")


@cache
def watch(target: str) -> None:
    def note(_module: int, function: int, name: str, files: Mapping[str, str], key: str) -> None:
        LOADED[function] = TritonKernel.of(name, files, key, target)

    import_module("triton").knobs.runtime.kernel_load_end_hook.add(note)


def is_out_of_resources(error: BaseException) -> bool:
    """Whether a kernel did not fit. It goes by names, since Triton may not be installed."""
    name = type(error).__name__
    return name == "OutOfResources" or (name == "PTXASError" and "register" in str(error).lower())
