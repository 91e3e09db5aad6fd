"""Compiles a user's kernel among its own headers, by NVRTC or nvcc, and says what went wrong."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from ..errors import Failed, Unavailable
from . import compiler, standard_headers
from . import cubin as elf
from .compiler import Compiled, Kernel

_POINTER = "tcsweep_entry"  # nvcc has no name expressions, so a variable points at the entry
_ERROR = re.compile(r"^.*\b(?:error|fatal)\b.*(?:\n.*)?", re.MULTILINE)  # and the source line below it
_KERNEL = re.compile(r"__global__\b[^;{]*?\b(?!__|void\b)(\w+)\s*\(")
_NOT_FOUND = re.compile("open source file|No such file or directory")
_HOST_HEADERS = "algorithm|chrono|iostream|memory|random|stdexcept|string|vector|(cublas|cudnn|thrust)[^>]*"
_HOST_CODE = re.compile(rf"<<<|\bmain\s*\(|\bcuda[A-Z]\w*\s*\(|<({_HOST_HEADERS})>")
_HEAD = (
    r"(?:template\s*<[^;{{}}]*>\s*)?(?:\w+\s+)*__global__\b[^;{{]*?\b{}\s*\([^;{{]*"  # of a kernel so named
)


@dataclass(frozen=True)
class UserSource(Kernel):
    """`entry` is any C++ expression that names a kernel. Paths are within the tree of the user's files."""

    path: str = "kernel.cu"
    macros: tuple[tuple[str, str], ...] = ()
    options: tuple[str, ...] = ()
    compiler: str = "nvrtc"
    search: tuple[str, ...] = ()  # the folders that `#include` looks in
    headers_hash: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def hash(self) -> str:
        tool = _nvcc()[1] if self.compiler == "nvcc" else standard_headers.TEXTS
        return compiler.digest(repr((self, tool, compiler.common_inputs())))

    @property
    def _defines(self) -> str:
        return "".join(f"#define {name} {value}\n" for name, value in self.macros)

    @property
    def _expression(self) -> str:
        """An entry with parameters' types, as in `k(float*, int)`, picks one of several overloads."""
        if overload := re.fullmatch(r"(.*?[\w>]) *(\([^()]*\))", self.entry):
            return f"(void (*){overload[2]})&{overload[1]}"
        return self.entry and f"&{self.entry}"

    def compile(self) -> Compiled:
        try:
            return self._compile()
        except Failed as failure:
            raise Failed(self._diagnosis(str(failure))) from None

    def _compile(self) -> Compiled:
        with tempfile.TemporaryDirectory() as root:
            for folder in self.search:
                Path(root, folder).mkdir(parents=True, exist_ok=True)
            for path, text in {**self.headers, self.path: self.source}.items():
                Path(root, path).parent.mkdir(parents=True, exist_ok=True)
                Path(root, path).write_text(text, encoding="utf-8")
            options = [f"-I{Path(root, folder)}" for folder in self.search] + list(self.options)
            try:
                return (self._by_nvcc if self.compiler == "nvcc" else self._by_nvrtc)(
                    Path(root, self.path), options
                )
            except Failed as failure:
                raise Failed(str(failure).replace(f"{root}/", "")) from None

    def _by_nvrtc(self, file: Path, options: list[str]) -> Compiled:
        # `#line` keeps the compiler's messages on the lines of the user's file.
        whole = Kernel(f"{self._defines}#line 1\n{self.source}\n", self.entry, self.target)
        options = [one for one in options if not re.fullmatch(r"-O\d", one)]  # nvcc's, for host code
        with standard_headers.provided([self.source, *self.headers.values()]) as more:
            # cuda.h, and much that users write, has functions that say neither __host__ nor __device__.
            return compiler.run_nvrtc(
                whole, str(file), [*options, *more, "-default-device"], self._expression
            )

    def _by_nvcc(self, file: Path, options: list[str]) -> Compiled:
        if not (
            shutil.which("g++") or re.search("ccbin|compiler-bindir", f"{options} {os.environ.keys()}", re.I)
        ):
            raise Unavailable("`compiler: nvcc` needs g++ on PATH, even for device code; install it")
        text = f'{self._defines}#include "{file.name}"\n'
        if self.entry:
            pointer = f"__device__ void* {_POINTER} = (void*){self._expression};"
            text += f'#line 1 "entry"\nextern "C" {{ {pointer} }}\n'
        file = file.with_name("tcsweep_entry.cu")
        file.write_text(text, encoding="utf-8")
        cubin = file.with_name("tcsweep.cubin")
        options = compiler.with_defaults(options, self.target)
        command = [_nvcc()[0], "-cubin", *options, "-o", cubin, file]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        if done.returncode:
            raise Failed(f"compile error: {done.stdout.strip()}")
        built = cubin.read_bytes()
        return Compiled(built, done.stdout, elf.pointed_at(built, _POINTER) or self.entry)

    def _errors(self) -> str:
        try:
            self._compile()
        except Failed as failure:
            return str(failure)
        return ""

    def _diagnosis(self, log: str) -> str:
        """The cause first, since a summary shows only the start. It is found by compiling with less."""
        error = _first_error(log)
        log = "compile error: " + log[log.index(error) :].removeprefix("compile error: ")
        place = error.partition(":")[0]
        for name, value in self.macros:
            # nvcc shows the line with the macro's value in it.
            is_suspect = "expected" in error and re.search(rf"\b({name}|{re.escape(value)})\b", error)
            others = tuple(one for one in self.macros if one[0] != name)
            if is_suspect and f"{place}: error" not in replace(self, macros=others)._errors():
                return (
                    f"the axis {name} becomes the macro `#define {name} {value}`, which breaks {place}; "
                    f"list only the axes that are to be macros under `defines`, which may be []. {log}"
                )
        texts = [without_comments(text) for text in (self.source, *self.headers.values())]
        if not replace(self, entry="")._errors():
            names = dict.fromkeys(name for text in texts for name in _KERNEL.findall(text))
            if kernel_name(self.entry) in names:
                return self._misfit(error, log.removeprefix("compile error: "), texts)
            return f"{self.path} has no kernel {self.entry}; its kernels are: {', '.join(names) or 'none'}"
        hints = ["if it is yours, name its folder under `include`"] * bool(_NOT_FOUND.search(error))
        if self.compiler != "nvcc" and any(map(_HOST_CODE.search, texts)):
            hints.append("a file with host code needs `compiler: nvcc`")
        head, newline, rest = log.partition("\n")
        return "; ".join([head, *hints]) + newline + rest

    def _misfit(self, error: str, log: str, texts: list[str]) -> str:
        if "cannot determine which instance" not in error:
            return f"the entry {self.entry} does not compile: {log}"
        found = (head for text in texts for head in re.findall(_HEAD.format(kernel_name(self.entry)), text))
        heads = "; ".join(" ".join(head.split()) for head in found)
        remedy = "parameter types, as in k(float*, int)" if "overloaded" in error else "template arguments"
        return (
            f"the entry {self.entry} does not compile: it needs the right {remedy}. The source has: {heads}"
        )


def kernel_name(entry: str) -> str:
    """Without namespaces and template arguments."""
    return re.split("[<(]", entry)[0].rpartition("::")[2].strip()


def without_comments(text: str) -> str:
    return re.sub(r'("(?:\\.|[^"\\\n])*")|//.*|/\*(?s:.*?)\*/', r"\1", text)


def _first_error(log: str) -> str:
    found = _ERROR.search(log.removeprefix("compile error: "))
    return found[0] if found else log


@cache
def _nvcc() -> tuple[str, str]:
    """Its path, and all that tells what it makes: its version, and the flags that it takes from outside."""
    from cuda.pathfinder import find_nvidia_binary_utility

    if not (path := find_nvidia_binary_utility("nvcc") or shutil.which("nvcc")):
        raise Unavailable('`compiler: nvcc` needs nvcc on PATH, or else: pip install "tcsweep[nvcc]"')
    banner = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
    return path, f"{banner} {sorted(item for item in os.environ.items() if item[0].startswith('NVCC_'))}"
