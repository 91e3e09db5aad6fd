"""Compiles a user's host function, which launches its own kernels, into a shared library."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from . import compiler
from .compiler import Compiled, Kernel
from .user_compilation import KERNEL, UserSource, kernel_name, without_comments

# The library takes the CUDA runtime from the process. Hidden symbols keep each point's statics its own.
_SHARED = (
    "-shared",
    "-cudart=none",
    "-cudadevrt=none",
    "-Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique",
)


@dataclass(frozen=True)
class HostFunction(UserSource):
    parameter_bytes: tuple[int, ...] = ()  # of the spec's arguments

    def _by_nvcc(self, file: Path, options: list[str]) -> Compiled:
        text = f'#include "{file.name}"\n'
        if self.entry:
            sizes = "".join(f"{size}, " for size in self.parameter_bytes)
            text += f"#define TCSWEEP_ENTRY {self._expression}\n#define TCSWEEP_SIZES {sizes}\n"
            text += '#include "host_function.cuh"\n'
        library, kept = file.with_name("tcsweep.so"), ["--keep", f"--keep-dir={file.parent}"]
        log = self._run_nvcc(text, library, [*_SHARED, *kept, *options])
        cubin = max(file.parent.glob("tcsweep_entry*.cubin"), key=lambda path: path.stat().st_size)
        return Compiled(cubin.read_bytes(), log, "", library.read_bytes())

    def _diagnose_entry(self, text: str, error: str, log: str) -> str:
        return f"the entry {self.entry} does not compile: {log}"


@dataclass(frozen=True)
class LibraryKernel(Kernel):
    """One kernel of such a library, to audit. `source` is the library's hash."""

    cubin: bytes = field(default=b"", compare=False, repr=False)

    @cached_property
    def hash(self) -> str:
        return compiler.digest(repr(self))

    def compile(self) -> Compiled:
        return Compiled(self.cubin, "", self.entry)


def is_host_function(entry: str, texts: Iterable[str]) -> bool:
    """Whether the texts declare the entry with a stream as its last parameter, and not as a kernel too."""
    name = kernel_name(entry)
    code = "\n".join(without_comments(text) for text in texts if name in text)
    is_declared = re.search(rf"\b{name}\s*\([^;{{}}]*\bcudaStream_t\b[\w\s&]*(=[^,(){{}};]*)?\)", code)
    return bool(is_declared) and ("cudaStream_t" in entry or name not in KERNEL.findall(code))
