"""CUDA source to cubin with NVRTC, and cubin to SASS with nvdisasm. Neither needs a GPU."""

import hashlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import Failed, Unavailable, Unsupported
from . import sass
from .cubin import Cubin

KERNELS_DIR = Path(__file__).parents[1]
CUDA_DIR = KERNELS_DIR / "cuda"  # what the workloads share; each has its own headers beside its planner
SMALL_DATA_BYTES = 2**14
HEADERS = {path.name: path for path in sorted(KERNELS_DIR.rglob("*.cuh"))}
OPTIONS = ("--std=c++17", "--ptxas-options=-v")
_INSTALL = 'install the CUDA extra that fits the driver: pip install "tcsweep[cuda13]" or "tcsweep[cuda12]"'


class Compiled(NamedTuple):
    cubin: bytes
    log: str
    symbol: str  # the entry's name in the cubin
    library: bytes = b""  # in place of a symbol, where the entry is a host function


@dataclass(frozen=True)
class Kernel:
    source: str
    entry: str
    target: str

    @cached_property
    def hash(self) -> str:
        """A hash of every input of the compiler."""
        return digest(repr((self.source, self.entry, self.target, *common_inputs())))

    def compile(self) -> Compiled:
        """Raises `Unsupported` or `Failed`."""
        return run_nvrtc(self, "kernel.cu")


@dataclass(frozen=True)
class LibraryKernel(Kernel):
    """One kernel of a host function's library, to audit. `source` is the library's hash."""

    cubin: bytes = field(default=b"", compare=False, repr=False)

    def compile(self) -> Compiled:
        return Compiled(self.cubin, "", self.entry)


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    code: list[sass.Line]
    registers_per_thread: int
    smem_bytes: int  # static
    spill_bytes: int
    parameter_bytes: Sequence[int] = ()
    symbol: str = ""
    library: bytes = b""

    @cached_property
    def sass_hash(self) -> str:
        return digest("\n".join(map(str, self.code)))

    @property
    def has_large_variables(self) -> bool:
        """Whether its `__device__` variables are worth keeping out of the L2."""
        return Cubin(self.cubin).variable_bytes > SMALL_DATA_BYTES

    @cached_property
    def tensor_memory_columns(self) -> int:
        return sass.tensor_memory_columns(self.code)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def _headers() -> dict[str, str]:
    return {name: path.read_text(encoding="utf-8") for name, path in HEADERS.items()}


def common_inputs() -> tuple[object, ...]:
    return OPTIONS, _headers(), nvrtc_version()


@cache
def _nvrtc() -> Any:
    """The bindings, loaded on first use, since only compiling needs a CUDA extra."""
    try:
        nvrtc = import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise Unavailable(f"NVRTC cannot be loaded ({error}); {_INSTALL}") from error
    return nvrtc


def _checked(result: tuple[Any, ...]) -> Any:
    """The value that a call of NVRTC returns behind its status."""
    if result[0]:
        raise Failed(f"compile error: {result[0].name}")
    return result[-1]


@cache
def nvrtc_version() -> str:
    return "{}.{}".format(*_nvrtc().nvrtcVersion()[1:])


def _sm(target: str) -> int:
    return int(re.sub(r"\D", "", target))


@cache
def _release(nvdisasm: str) -> tuple[int, ...]:
    banner = subprocess.run([nvdisasm, "--version"], capture_output=True, text=True, check=False).stdout
    match = re.search(r"V(\d+(?:\.\d+)*)", banner)
    return tuple(map(int, match[1].split("."))) if match else (0,)


@cache
def _nvdisasm(target: str) -> str:
    """The installed nvdisasm, or else PATH's. One that is older than the compiler misreads its cubins."""
    least = _nvrtc().nvrtcVersion()[1:]
    from cuda.pathfinder import find_nvidia_binary_utility

    found = [path for path in (find_nvidia_binary_utility("nvdisasm"), shutil.which("nvdisasm")) if path]
    if not found:
        raise Unavailable(f"nvdisasm, which the audit needs, was not found; {_INSTALL}")
    if _sm(target) < 75:  # CUDA 13 dropped Volta, and no wheel has an older nvdisasm
        return next((path for path in found if _release(path)[0] == 12), found[0])
    for path in found:
        if _release(path) >= least:
            return path
    raise Unavailable(f"{found[0]} is older than NVRTC {nvrtc_version()}, whose code it misreads; {_INSTALL}")


def nvdisasm_version(target: str = "sm_75") -> str:
    return ".".join(map(str, _release(_nvdisasm(target))))


@cache
def _toolkit_folders() -> list[str]:
    """The folders of the runtime's headers, of mma.h's helpers, and of libcu++."""
    from cuda.pathfinder import find_nvidia_header_directory

    return list(dict.fromkeys(filter(None, map(find_nvidia_header_directory, ("cudart", "nvcc", "cccl")))))


def with_defaults(options: Sequence[str], target: str) -> list[str]:
    """Our options, less a standard that these replace, and our headers after theirs."""
    has_standard = any(re.match("--?std", option) for option in options)
    ours = [option for option in OPTIONS if not (has_standard and option.startswith("--std"))]
    folders = dict.fromkeys(f"-I{path.parent}" for path in HEADERS.values())
    return [f"-arch={target}", *ours, *options, *folders]


def run_nvrtc(kernel: Kernel, name: str, options: Sequence[str] = (), expression: str = "") -> Compiled:
    """Compiles to a cubin. `expression` names the entry in C++, and makes an instance of a template."""
    nvrtc, sm = _nvrtc(), _sm(kernel.target)
    if sm not in _checked(nvrtc.nvrtcGetSupportedArchs()):
        extra = "cuda12" if sm < 75 else "cuda13"
        raise Unsupported(f"NVRTC {nvrtc_version()} cannot compile for sm_{sm}; install the {extra} extra")
    toolkit = [f"-I{folder}" for folder in _toolkit_folders()]
    flags = [flag.encode() for flag in with_defaults(options, kernel.target) + toolkit]
    program = _checked(nvrtc.nvrtcCreateProgram(kernel.source.encode(), name.encode(), 0, [], []))
    try:
        if expression:
            _checked(nvrtc.nvrtcAddNameExpression(program, expression.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = _output(program, "ProgramLog").decode(errors="replace").strip("\0\n")
        if status:
            raise Failed(f"compile error: {log or status.name}")
        symbol = expression and _checked(nvrtc.nvrtcGetLoweredName(program, expression.encode())).decode()
        return Compiled(_output(program, "CUBIN"), log, symbol or kernel.entry)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, name: str) -> bytes:
    buffer = bytearray(_checked(getattr(_nvrtc(), f"nvrtcGet{name}Size")(program)))
    _checked(getattr(_nvrtc(), f"nvrtcGet{name}")(program, buffer))
    return bytes(buffer)


def disassemble(cubin: bytes, target: str) -> dict[str, list[sass.Line]]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [_nvdisasm(target), "--print-code", "--no-dataflow", file.name]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode < 0:
        raise Unavailable(f"nvdisasm was ended by signal {-done.returncode}")
    if done.returncode:
        refusal = f"nvdisasm {nvdisasm_version(target)} cannot read {target} ({done.stderr.strip()})"
        if _sm(target) < 75:
            raise Unsupported(f"{refusal}; put a CUDA 12 nvdisasm on PATH")
        raise Failed(refusal)
    return sass.parse(done.stdout)


def extract(entry: str, cubin: bytes, functions: dict[str, list[sass.Line]]) -> Binary:
    """One entry point of a compiled file, with its resources."""
    entries = Cubin(cubin).kernels()
    if entry not in entries:
        raise Failed(f"the source has no kernel {entry}; its kernels are: {', '.join(entries) or 'none'}")
    code, (registers, smem_bytes, spills, parameters) = functions[entry], entries[entry]
    spill_bytes = sum(sass.access_bytes(line.opcode) for line in code if line.address in spills)
    return Binary(cubin, code, registers, smem_bytes, spill_bytes, parameters, entry)


def build(kernel: Kernel) -> Binary:
    cubin, _, symbol, library = kernel.compile()
    if library:  # only a call shows which of its kernels run
        return Binary(cubin, [], 0, 0, 0, library=library)
    return extract(symbol, cubin, disassemble(cubin, kernel.target))
