"""Compiles a user's kernel or host function with its headers, by NVRTC or nvcc, and says what went wrong."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from ..errors import Failed, Unavailable
from . import compiler
from .compiler import Compiled, Kernel
from .cubin import Cubin

_POINTER = "tcsweep_entry"  # nvcc has no name expressions, so a variable points at the entry
_ERROR = re.compile(r"^.*\b(?:error|fatal)\b.*(?:\n.*)?", re.MULTILINE)  # and the source line below it
_KERNEL = re.compile(r"__global__\b[^;{]*?\b(?!__|void\b)(\w+)\s*\(")
_NOT_FOUND = re.compile("open source file|No such file or directory")
_HOST_HEADERS = "algorithm|chrono|iostream|memory|random|stdexcept|string|vector|(cublas|cudnn|thrust)[^>]*"
_HOST_CODE = re.compile(rf"<<<|\bmain\s*\(|\bcuda[A-Z]\w*\s*\(|<({_HOST_HEADERS})>")
_IN_ENTRY = re.compile(r"(__nv_name_map|entry)\(")  # the files in which the two compilers meet the entry
_ENTRY_FORMS = "write an instance as k<64>, an overload as k(int), or a host function with a cudaStream_t"
# A library takes the CUDA runtime from the process. Hidden symbols keep each point's statics its own.
_SHARED = ["-shared", "-cudart=none", "-cudadevrt=none"]
_SHARED += ["-Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique"]

_INTEGERS = {"8": "char", "16": "short", "32": "int", "64": "long long", "ptr": "long long"}  # as libcu++'s
_TYPEDEFS = "".join(
    f"typedef signed {kind} int{bits}_t; typedef unsigned {kind} uint{bits}_t;\n"
    for bits, kind in _INTEGERS.items()
)
_NAME = r"u?int(\d+|ptr)_t\b"
_OWN_INTEGER = re.compile(rf"typedef\b[^;]*\b{_NAME}\s*;|using\s+{_NAME}\s*=|#\s*define\s+{_NAME}")
_C = ("assert", "float", "limits", "math", "stddef", "stdint", "stdlib", "string")
_CXX = ("array", "bit", "concepts", "functional", "limits", "numeric", "tuple", "type_traits", "utility")


def _from_libcudacxx(name: str) -> str:
    header = f"<cuda/std/{name}>"
    as_std = "namespace std { using namespace ::cuda::std; }"
    return f"#pragma once\n#if __has_include({header})\n#include {header}\n{as_std}\n#endif\n"


# NVRTC has none of the usual C and C++ headers, so these give the toolkit's libcu++ their names.
_STANDARD_HEADERS = {
    "tcsweep_integers.h": _TYPEDEFS,
    **{name: _from_libcudacxx(name) for name in (*_CXX, *(f"c{name}" for name in _C))},
    **{f"{name}.h": _from_libcudacxx(f"c{name}") for name in _C},
    # NVRTC has printf and assert built in, and the rest of these is for the host.
    **dict.fromkeys(("stdio.h", "cstdio", "stdbool.h"), ""),
}


@dataclass(frozen=True)
class UserSource(Kernel):
    """A user's kernel. `entry` is any C++ expression that names it, and paths are within the user's tree."""

    path: str = "kernel.cu"
    macros: tuple[tuple[str, str], ...] = ()
    options: tuple[str, ...] = ()
    compiler: str = "nvrtc"
    search: tuple[str, ...] = ()  # the folders that `#include` looks in
    headers_hash: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    system_include: tuple[tuple[str, str], ...] = ()  # each folder with its hash
    host_parameter_bytes: tuple[int, ...] | None = None  # where the entry is a host function

    @cached_property
    def hash(self) -> str:
        tool = _nvcc()[1] if self.compiler == "nvcc" else _STANDARD_HEADERS
        return compiler.digest(repr((self, tool, compiler.common_inputs())))

    @property
    def _expression(self) -> str:
        """The entry's address in C++. Parameters' types, as in `k(float*, int)`, pick an overload."""
        if overload := re.fullmatch(r"(.*?[\w>]) *(\([^()]*\))", self.entry):
            return f"(void (*){overload[2]})&{overload[1]}"
        return f"&{self.entry}"

    def compile(self) -> Compiled:
        with tempfile.TemporaryDirectory() as root:
            for folder in self.search:
                Path(root, folder).mkdir(parents=True, exist_ok=True)
            write_files(root, {**self.headers, self.path: self.source})
            options = [f"-I{Path(root, folder)}" for folder in self.search] + list(self.options)
            options += [f"-I{_unchanged(*library)}" for library in self.system_include]
            defines = "".join(f"#define {name} {value}\n" for name, value in self.macros)
            run = self._by_nvcc if self.compiler == "nvcc" else self._by_nvrtc
            try:
                return run(Path(root, self.path), defines, options)
            except Failed as failure:
                raise Failed(self._diagnose(str(failure).replace(f"{root}/", ""))) from None

    def _by_nvrtc(self, file: Path, defines: str, options: list[str]) -> Compiled:
        # `#line` keeps the compiler's messages on the lines of the user's file.
        whole = Kernel(f"{defines}#line 1\n{self.source}\n", self.entry, self.target)
        options = [one for one in options if not re.fullmatch(r"-O\d", one)]  # nvcc's, for host code
        # Under nvcc, uint32_t and its like need no header. A file for NVRTC may define its own.
        if not any(map(_OWN_INTEGER.search, (self.source, *self.headers.values()))):
            options.append("--pre-include=tcsweep_integers.h")
        # cuda.h, and much that users write, has functions that say neither __host__ nor __device__.
        options.append("-default-device")
        with tempfile.TemporaryDirectory() as folder:
            write_files(folder, _STANDARD_HEADERS)
            return compiler.run_nvrtc(whole, str(file), [*options, f"-I{folder}"], self._expression)

    def _by_nvcc(self, file: Path, defines: str, options: list[str]) -> Compiled:
        """A kernel becomes a cubin. A host function, which launches its own, becomes a shared library."""
        names_host_compiler = re.search("ccbin|compiler-bindir", f"{options} {os.environ.keys()}", re.I)
        if not (names_host_compiler or shutil.which("g++")):
            raise Unavailable("`compiler: nvcc` needs g++ on PATH, even for device code; install it")
        pointer = f"__device__ void* {_POINTER} = (void*){self._expression};"
        kind, entry = ["-cubin"], f'#line 1 "entry"\nextern "C" {{ {pointer} }}\n'
        if is_library := self.host_parameter_bytes is not None:
            kind = [*_SHARED, "--keep", f"--keep-dir={file.parent}"]
            sizes = "".join(f"{size}, " for size in self.host_parameter_bytes)
            entry = f"#define TCSWEEP_ENTRY {self._expression}\n#define TCSWEEP_SIZES {sizes}\n"
            entry += '#include "host_function.cuh"\n'
        whole, output = file.with_name("tcsweep_entry.cu"), file.with_name("tcsweep.out")
        whole.write_text(f'{defines}#include "{file.name}"\n{entry}', encoding="utf-8")
        # With a real architecture alone, nvcc would compile a library's device code a second time, to PTX.
        options, virtual = [f"-code={self.target}", *kind, *options], self.target.replace("sm", "compute")
        command = [_nvcc()[0], *compiler.with_defaults(options, virtual), "-o", output, whole]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        if done.returncode:
            raise Failed(f"compile error: {done.stdout.strip()}")
        built = output.read_bytes()
        if is_library:
            cubin = max(file.parent.glob("tcsweep_entry*.cubin"), key=lambda path: path.stat().st_size)
            return Compiled(cubin.read_bytes(), done.stdout, "", built)
        return Compiled(built, done.stdout, Cubin(built).pointed_at(_POINTER) or self.entry)

    def _diagnose(self, log: str) -> str:
        """The log from its first error on. A summary shows only the first line, so remedies go there."""
        log = log.removeprefix("compile error: ")
        first = _ERROR.search(log)
        error, log = (first[0], log[first.start() :]) if first else (log, log)
        head, newline, rest = log.partition("\n")
        text = "\n".join(map(without_comments, (self.source, *self.headers.values())))
        if _IN_ENTRY.match(head):
            cause = f"{self.path} has no kernel {self.entry} ({head.partition('error: ')[2]})"
            kernels = ", ".join(dict.fromkeys(_KERNEL.findall(text))) or "none"
            return f"{cause}; {_ENTRY_FORMS}; its kernels are: {kernels}"
        words = re.findall(r"[\w.]+", error.removeprefix(head))  # nvcc shows a macro's value in its place
        for name, value in self.macros:
            if "expected" in head and (name in words or value in words):
                head += f"; the axis {name} becomes a macro, unless `defines` leaves it out"
        if _NOT_FOUND.search(error):
            head += "; if it is yours, name its folder under `include`"
        if self.compiler != "nvcc" and _HOST_CODE.search(text):
            head += "; a file with host code needs `compiler: nvcc`"
        return f"compile error: {head}{newline}{rest}"


def folder_hash(folder: Path) -> str:
    """A hash of the names and contents of the files under it, without hidden ones such as `.git`."""
    total = hashlib.sha256()
    for path in sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file()):
        if not any(part.startswith(".") for part in path.parts):
            total.update(os.fsencode(path) + hashlib.sha256((folder / path).read_bytes()).digest())
    return total.hexdigest()[:16]


@cache
def _unchanged(folder: str, expected: str) -> str:
    if not Path(folder).is_dir() or folder_hash(Path(folder)) != expected:
        raise Unavailable(f"`system_include` needs {folder} on every node, as it was when the run began")
    return folder


def write_files(root: str | Path, texts: Mapping[str, str]) -> None:
    for path, text in texts.items():
        Path(root, path).parent.mkdir(parents=True, exist_ok=True)
        Path(root, path).write_text(text, encoding="utf-8")


def is_host_function(entry: str, texts: Iterable[str]) -> bool:
    """Whether the texts declare the entry with a stream as its last parameter, and not as a kernel too."""
    name = kernel_name(entry)
    code = "\n".join(without_comments(text) for text in texts if name in text)
    is_declared = re.search(rf"\b{name}\s*\([^;{{}}]*\bcudaStream_t\b[\w\s&]*(=[^,(){{}};]*)?\)", code)
    return bool(is_declared) and ("cudaStream_t" in entry or name not in _KERNEL.findall(code))


def kernel_name(entry: str) -> str:
    """The entry without namespaces and template arguments."""
    return re.split("[<(]", entry)[0].rpartition("::")[2].strip()


def without_comments(text: str) -> str:
    return re.sub(r'("(?:\\.|[^"\\\n])*")|//.*|/\*(?s:.*?)\*/', r"\1", text)


@cache
def _nvcc() -> tuple[str, str]:
    """Its path, and all that tells what it makes: its version, and the flags that it takes from outside."""
    from cuda.pathfinder import find_nvidia_binary_utility

    path = find_nvidia_binary_utility("nvcc") or shutil.which("nvcc")
    if not path:
        raise Unavailable('`compiler: nvcc` needs nvcc on PATH, or else: pip install "tcsweep[nvcc]"')
    banner = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
    return path, f"{banner} {sorted(item for item in os.environ.items() if item[0].startswith('NVCC_'))}"
