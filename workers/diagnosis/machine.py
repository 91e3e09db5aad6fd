"""Checks of what measuring needs on this machine. Each returns what it found, or raises a `Fault`."""

import ctypes
import os
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from typing import NamedTuple

from ...kernels.errors import NoMeasurement, Unavailable
from ...kernels.hardware import Gpu, gpus
from ...kernels.instructions import FAMILIES, INSTRUCTIONS
from ...kernels.point import Point
from ...kernels.toolchain import Kernel, cache, compiler
from ...kernels.workloads import WORKLOADS
from ..actor import open_card

HEADERS = ("cuda_fp16.h", "mma.h", "cuda/barrier")  # each comes with another wheel
EMPTY = 'extern "C" __global__ void empty() {}'
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
SM_COUNT, MAJOR, MINOR = 16, 75, 76  # of CUdevice_attribute
_NO_CARD = "Until then `tcsweep run quickstart --predict h100` and `--store builtin` need no GPU"


class Fault(Exception):
    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy


class Driver(NamedTuple):
    cuda: int  # the newest CUDA that it runs, as 13000
    cards: list[Gpu]

    def __str__(self) -> str:
        names = [
            f"{gpu.name} ({gpu.arch}, {gpu.sm_count} SMs{', no tabled peak' * (not gpu.rate_class)})"
            for gpu in self.cards
        ]
        counted = (f"{names.count(name)} × {name}" for name in dict.fromkeys(names))
        return f"CUDA {self.cuda // 1000}.{self.cuda % 1000 // 10}; {', '.join(counted)}"

    @property
    def extra(self) -> str:
        """CUDA 13 needs driver 580, and has dropped Volta."""
        return "cuda12" if self.cuda < 13000 or self.cards[0].sm < 75 else "cuda13"


def driver() -> Driver:
    """Through libcuda alone, so that it answers whatever else is broken."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Fault(
            "libcuda.so.1 was not found",
            f"Install NVIDIA's driver, or start the container with --gpus all. {_NO_CARD}",
        ) from None

    def number(function: str, *arguments: int) -> int:
        found = ctypes.c_int()
        getattr(cuda, function)(ctypes.pointer(found), *arguments)
        return found.value

    if (code := cuda.cuInit(0)) not in (0, NO_DEVICE):
        raise Fault(
            f"CUDA does not start: error {code}",
            "See that nvidia-smi works. After an update of the driver, restart the machine",
        )
    cards = []
    for card in range(number("cuDeviceGetCount")):
        cuda.cuDeviceGetName(name := ctypes.create_string_buffer(256), len(name), card)
        major, minor, sm_count = (
            number("cuDeviceGetAttribute", key, card) for key in (MAJOR, MINOR, SM_COUNT)
        )
        if major < 7:
            continue
        cards.append(gpus.identify(name.value.decode(), 10 * major + minor, sm_count))
    if not cards:
        hidden = "Check CUDA_VISIBLE_DEVICES, which is set" if "CUDA_VISIBLE_DEVICES" in os.environ else None
        remedy = hidden or "Use a machine, or a job, that has a card of sm_70 or later"
        raise Fault("the driver shows no GPU with tensor cores", f"{remedy}. {_NO_CARD}")
    if (version := number("cuDriverGetVersion")) < 12000:
        raise Fault("the driver is too old for CUDA 12", "Install driver 525 or later")
    return Driver(version, cards)


def _install(found: Driver | None) -> str:
    extra = found.extra if found else "cuda13"
    return f'In an environment with no other CuPy, run: pip install "tcsweep[{extra}]"'


def _empty(found: Driver | None) -> Kernel:
    return Kernel(EMPTY, "empty", found.cards[0].target if found else "sm_90a")


def nvrtc(found: Driver | None) -> str:
    try:
        version = compiler.nvrtc_version()
        (kernel := _empty(found)).compile()
    except (Unavailable, NoMeasurement) as error:
        raise Fault(str(error).partition("; install")[0], _install(found)) from None
    if found and int(version.partition(".")[0]) > found.cuda // 1000:
        raise Fault(f"the driver cannot load what NVRTC {version} compiles", _install(found))
    cupy = ", ".join(f"{name} {metadata.version(name)}" for name in metadata.packages_distributions()["cupy"])
    return f"NVRTC {version} compiles for {kernel.target}; {cupy}"


def headers(found: Driver | None) -> str:
    for name in HEADERS:
        try:
            replace(_empty(found), source=f"#include <{name}>\n{EMPTY}").compile()
        except NoMeasurement as error:
            cause = str(error).partition("\n")[0]
            raise Fault(f"own kernels cannot include {name}: {cause}", _install(found)) from None
    return f"{', '.join(HEADERS)} compile"


def disassembler(found: Driver | None) -> str:
    kernel = _empty(found)
    try:
        compiler.build(kernel)
    except (Unavailable, NoMeasurement) as error:
        volta = "Put one of CUDA 12 on PATH, such as conda-forge's cuda-nvdisasm=12"
        remedy = volta if kernel.target == "sm_70" else _install(found)
        raise Fault(str(error).rpartition("; ")[0] or str(error), remedy) from None
    return f"nvdisasm {compiler.nvdisasm_version(kernel.target)} reads {kernel.target}"


def kernel_cache() -> str:
    folder = cache.folder().absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise Fault(
            f"{folder} cannot be written, so every run compiles again", "Name another with TCSWEEP_CACHE_DIR"
        )
    return str(folder)


def nvml() -> str:
    """What it tells of the first GPU."""
    import pynvml

    try:
        pynvml.nvmlInit()
        version, handle = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlDeviceGetHandleByIndex(0)
    except pynvml.NVMLError as error:
        raise Fault(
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
    """For each family that the card has, its largest native f16 form. Then cuBLAS."""
    workload, points = WORKLOADS["microbench"], {}
    natives = [
        op
        for op in INSTRUCTIONS
        if (op.input_type, op.accumulate_type) == ("f16", "f32")
        and op.runs_on(gpu.sm)
        and not op.is_lowered_on(gpu.sm)
    ]
    for op in sorted(natives, key=lambda op: (FAMILIES.index(op.family), -op.fma, op.is_quad_pair)):
        launch = {} if op.is_async else {"ilp": 4, "warps_per_block": 8}
        point = workload.point({"instruction": op.family, "shape": str(op.shape)} | launch)
        if op.family not in points and not workload.why_not(workload.settings(point.axes)):
            with suppress(NoMeasurement):
                workload.plan(point, gpu)
                points[op.family] = point
    return points | {"cublas": WORKLOADS["gemm"].point({"instruction": "cublas", "shape": "m2048n2048k2048"})}


def verified(point: Point) -> str:
    row = open_card().measure(point)
    if not row.get("verified") or row["status"] != "ok":
        raise Fault(
            f"{point.axes['shape']} is {row['status']}: {row.get('reason')}",
            "If the checks above passed, the card is faulty or tcsweep has a bug: report it with this output",
        )
    fraction, flags = row.get("fraction_of_peak"), row.get("flags")
    parts = [
        f"{point.axes['shape']} verified",
        f"{row.get('tflops') or 0:.1f} TFLOP/s" * bool(row.get("tflops")),
        f"{fraction:.0%} of the peak for each cycle" if fraction else "",
        f"flags: {' '.join(flags)}" if flags else "",
    ]
    return ", ".join(filter(None, parts))
