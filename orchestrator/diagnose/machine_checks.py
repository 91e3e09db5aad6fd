"""Checks of what measuring needs on this machine. Each returns what it found, or raises a `SetupError`."""

import ctypes
import os
from collections import Counter
from dataclasses import replace
from importlib import metadata
from typing import NamedTuple

from ...kernels.errors import NoMeasurement, Unavailable
from ...kernels.hardware import Gpu, gpus
from ...kernels.point import Point
from ...kernels.toolchain import Kernel, cache, compiler
from ...kernels.workloads import WORKLOADS
from ...workers.actor import open_card

HEADERS = ("cuda_fp16.h", "mma.h", "cuda/barrier")  # each comes with another wheel
EMPTY = 'extern "C" __global__ void empty() {}'
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
SM_COUNT, MAJOR, MINOR = 16, 75, 76  # of CUdevice_attribute
_NO_CARD = "Until then `tcsweep run quickstart --predict h100` and `--store builtin` need no GPU"


class SetupError(Exception):
    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy


class CudaDriver(NamedTuple):
    cuda: int  # the newest CUDA that it runs, as 13000
    cards: list[Gpu]

    def __str__(self) -> str:
        names = Counter(
            f"{gpu.name} ({gpu.arch}, {gpu.sm_count} SMs{'' if gpu.rate_class else ', no tabled peak'})"
            for gpu in self.cards
        )
        counted = (f"{count} × {name}" for name, count in names.items())
        return f"CUDA {self.cuda // 1000}.{self.cuda % 1000 // 10}; {', '.join(counted)}"


def driver() -> CudaDriver:
    """Asks libcuda itself, since its answer decides which CUDA extra, and so which bindings, to install."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise SetupError(
            "libcuda.so.1 was not found",
            f"Install NVIDIA's driver, or start the container with --gpus all. {_NO_CARD}",
        ) from None

    def number(function: str, *arguments: int) -> int:
        found = ctypes.c_int()
        getattr(cuda, function)(ctypes.pointer(found), *arguments)
        return found.value

    code = cuda.cuInit(0)
    if code not in (0, NO_DEVICE):
        raise SetupError(
            f"CUDA does not start: error {code}",
            "See that nvidia-smi works. After an update of the driver, restart the machine",
        )
    cards = []
    for card in range(number("cuDeviceGetCount")):
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), card)
        sm = 10 * number("cuDeviceGetAttribute", MAJOR, card) + number("cuDeviceGetAttribute", MINOR, card)
        if sm >= 70:
            cards.append(
                gpus.identify(name.value.decode(), sm, number("cuDeviceGetAttribute", SM_COUNT, card))
            )
    if not cards:
        hidden = "Check CUDA_VISIBLE_DEVICES, which is set" if "CUDA_VISIBLE_DEVICES" in os.environ else None
        remedy = hidden or "Use a machine, or a job, that has a card of sm_70 or later"
        raise SetupError("the driver shows no GPU with tensor cores", f"{remedy}. {_NO_CARD}")
    version = number("cuDriverGetVersion")
    if version < 12000:
        raise SetupError("the driver is too old for CUDA 12", "Install driver 525 or later")
    return CudaDriver(version, cards)


def _install(found: CudaDriver | None) -> str:
    """The command that installs the right extra. CUDA 13 needs driver 580, and has dropped Volta."""
    extra = "cuda12" if found and (found.cuda < 13000 or found.cards[0].sm < 75) else "cuda13"
    return f'In an environment with no other CuPy, run: pip install "tcsweep[{extra}]"'


def _empty(found: CudaDriver | None) -> Kernel:
    return Kernel(EMPTY, "empty", found.cards[0].target if found else "sm_90a")


def nvrtc(found: CudaDriver | None) -> str:
    kernel = _empty(found)
    try:
        version = compiler.nvrtc_version()
        kernel.compile()
    except (Unavailable, NoMeasurement) as error:
        raise SetupError(str(error).partition("; install")[0], _install(found)) from None
    if found and int(version.partition(".")[0]) > found.cuda // 1000:
        raise SetupError(f"the driver cannot load what NVRTC {version} compiles", _install(found))
    wheels = metadata.packages_distributions().get("cupy")
    if not wheels:
        raise SetupError("CuPy is not installed", _install(found))
    cupy = ", ".join(f"{name} {metadata.version(name)}" for name in wheels)
    return f"NVRTC {version} compiles for {kernel.target}; {cupy}"


def headers(found: CudaDriver | None) -> str:
    for name in HEADERS:
        try:
            replace(_empty(found), source=f"#include <{name}>\n{EMPTY}").compile()
        except NoMeasurement as error:
            cause = str(error).partition("\n")[0]
            raise SetupError(f"own kernels cannot include {name}: {cause}", _install(found)) from None
    return f"{', '.join(HEADERS)} compile"


def disassembler(found: CudaDriver | None) -> str:
    kernel = _empty(found)
    try:
        compiler.build(kernel)
    except (Unavailable, NoMeasurement) as error:
        volta = "Put one of CUDA 12 on PATH, such as conda-forge's cuda-nvdisasm=12"
        remedy = volta if kernel.target == "sm_70" else _install(found)
        raise SetupError(str(error).rpartition("; ")[0] or str(error), remedy) from None
    return f"nvdisasm {compiler.nvdisasm_version(kernel.target)} reads {kernel.target}"


def kernel_cache() -> str:
    folder = cache.folder().absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise SetupError(
            f"{folder} cannot be written, so every run compiles again", "Name another with TCSWEEP_CACHE_DIR"
        )
    return str(folder)


def nvml() -> str:
    """What NVML tells of the first GPU."""
    import pynvml

    try:
        pynvml.nvmlInit()
        version, handle = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlDeviceGetHandleByIndex(0)
    except pynvml.NVMLError as error:
        raise SetupError(
            f"{error}; rows will have no power, temperature or throttle reasons",
            "It comes with the driver. A container needs `utility` in NVIDIA_DRIVER_CAPABILITIES",
        ) from None
    told = {
        "power limit": lambda: f"power limit {pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1e3:.0f} W",
        "power": lambda: f"drawing {pynvml.nvmlDeviceGetPowerUsage(handle) / 1e3:.0f} W",
        "processes": lambda: f"{len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle))} processes seen",
        # In a container the list may lack other containers' processes, whose memory still shows.
        "memory": lambda: f"{int(pynvml.nvmlDeviceGetMemoryInfo(handle).used) / 2**30:.1f} GiB in use",
    }
    parts = [f"driver {version}"]
    for name, ask in told.items():
        try:
            parts.append(ask())
        except pynvml.NVMLError:
            parts.append(f"{name} unknown")
    return ", ".join(parts)


def first_points(gpu: Gpu) -> dict[str, Point]:
    return {
        name: point for workload in WORKLOADS.values() for name, point in workload.smoke_tests(gpu).items()
    }


def verified(point: Point) -> str:
    row = open_card().measure(point)
    if not row.get("verified") or row["status"] != "ok":
        raise SetupError(
            f"{point.axes['shape']} is {row['status']}: {row.get('reason')}",
            "If the checks above passed, the card is faulty or tcsweep has a bug: report it with this output",
        )
    parts = [f"{point.axes['shape']} verified"]
    if tflops := row.get("tflops"):
        parts.append(f"{tflops:.1f} TFLOP/s")
    if fraction := row.get("fraction_of_peak"):
        parts.append(f"{fraction:.0%} of the peak for each cycle")
    if flags := row.get("flags"):
        parts.append(f"flags: {' '.join(flags)}")
    return ", ".join(parts)
