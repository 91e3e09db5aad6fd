"""Checks of what measuring needs on this machine. Each returns what it found, or raises the cause."""

import ctypes
import os
from collections import Counter
from contextlib import suppress
from importlib import metadata
from typing import NamedTuple

import pynvml

from ...kernels.hardware import Gpu, gpus
from ...kernels.point import Point
from ...kernels.toolchain import Kernel, cache, compiler
from ...workers.actor import open_card
from ...workers.cuda.nvml import Telemetry

HEADERS = ("cuda_fp16.h", "mma.h", "cuda/barrier")  # each comes with another wheel
EMPTY = 'extern "C" __global__ void empty() {}'
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
SM_COUNT, MAJOR, MINOR = 16, 75, 76  # of CUdevice_attribute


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
    cuda = ctypes.CDLL("libcuda.so.1")

    def number(function: str, *arguments: int) -> int:
        found = ctypes.c_int()
        getattr(cuda, function)(ctypes.pointer(found), *arguments)
        return found.value

    if (code := cuda.cuInit(0)) not in (0, NO_DEVICE):
        raise OSError(f"CUDA does not start: error {code}, as after a driver's update without a restart")
    cards = []
    for index in range(number("cuDeviceGetCount")):
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), index)
        major, minor, sms = (number("cuDeviceGetAttribute", key, index) for key in (MAJOR, MINOR, SM_COUNT))
        if major >= 7:
            cards.append(gpus.identify(name.value.decode(), 10 * major + minor, sms))
    if not cards:
        hidden = ", and CUDA_VISIBLE_DEVICES is set" if "CUDA_VISIBLE_DEVICES" in os.environ else ""
        raise OSError(f"the driver shows no GPU of sm_70 or later{hidden}")
    if (version := number("cuDriverGetVersion")) < 12000:
        raise OSError("the driver is too old for CUDA 12")
    return CudaDriver(version, cards)


def nvrtc(target: str, found: CudaDriver | None) -> str:
    version = compiler.nvrtc_version()
    Kernel(EMPTY, "empty", target).compile()
    if found and int(version.partition(".")[0]) > found.cuda // 1000:
        raise OSError(f"the driver cannot load what NVRTC {version} compiles")
    if not (wheels := metadata.packages_distributions().get("cupy")):
        raise OSError("CuPy is not installed")
    cupy = ", ".join(f"{name} {metadata.version(name)}" for name in wheels)
    return f"NVRTC {version} compiles for {target}; {cupy}"


def headers(target: str) -> str:
    Kernel("".join(f"#include <{name}>\n" for name in HEADERS) + EMPTY, "empty", target).compile()
    return f"{', '.join(HEADERS)} compile"


def disassembler(target: str) -> str:
    compiler.build(Kernel(EMPTY, "empty", target))
    return f"nvdisasm {compiler.nvdisasm_version(target)} reads {target}"


def kernel_cache() -> str:
    folder = cache.folder().absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise OSError(f"{folder} cannot be written, so every run compiles again")
    return str(folder)


def nvml() -> str:
    """What NVML tells of the first GPU. In a container, other containers' processes show only as memory."""
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    telemetry = Telemetry(pynvml.nvmlDeviceGetUUID(handle))
    told = {"driver": telemetry.driver_version, "power_limit_w": telemetry.power_limit_w}
    told |= {name: getattr(telemetry.latest(), name) for name in ("power_w", "temperature_c")}
    with suppress(pynvml.NVMLError):
        told["GiB in use"] = round(int(pynvml.nvmlDeviceGetMemoryInfo(handle).used) / 2**30, 1)
    return ", ".join(f"{name} {'unknown' if value is None else value}" for name, value in told.items())


def verified(point: Point) -> str:
    row = open_card().measure(point)
    if not row.get("verified") or row["status"] != "ok":
        raise OSError(f"{point.axes['shape']} is {row['status']}: {row.get('reason')}")
    parts = [f"{point.axes['shape']} verified"]
    if tflops := row.get("tflops"):
        parts.append(f"{tflops:.1f} TFLOP/s")
    if fraction := row.get("fraction_of_peak"):
        parts.append(f"{fraction:.0%} of the peak for each cycle")
    if flags := row.get("flags"):
        parts.append(f"flags: {' '.join(flags)}")
    return ", ".join(parts)
