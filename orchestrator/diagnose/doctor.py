"""The first minute on a new machine: every check in a process of its own, in words fit for a bug report."""

import ctypes
import getpass
import multiprocessing
import os
import platform
import re
import socket
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pynvml

from ...kernels.errors import NoMeasurement, TcsweepError
from ...kernels.hardware import Gpu, gpus
from ...kernels.point import Point
from ...kernels.toolchain import Kernel, cache, compiler
from ...kernels.workloads import WORKLOADS
from ...results.store import Store
from ...results.store.locations import folders, writable
from ...workers.actor import open_card
from ...workers.cuda.nvml import Telemetry
from ..ray.session import resolve_address, try_a_task

LIMIT_S = 90  # for one check
HEADERS = ("cuda_fp16.h", "mma.h", "cuda/barrier")  # each comes with another wheel
EMPTY = 'extern "C" __global__ void empty() {}'
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
SM_COUNT, MAJOR, MINOR = 16, 75, 76  # of CUdevice_attribute
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|KEY", re.IGNORECASE)
_GET_A_GPU = (
    "Install NVIDIA's driver 580 (525 for cuda12), or give the container --gpus all, until nvidia-smi works. "
    "`--store builtin` needs no GPU, and with the extra cuda13 nor does `run quickstart --predict h100`"
)
_GET_VOLTA_DISASSEMBLER = "Put one of CUDA 12 on PATH, such as conda-forge's cuda-nvdisasm=12"
_GET_NVML = "Rows get no power or temperature. A container needs `utility` in NVIDIA_DRIVER_CAPABILITIES"
_REPORT_IT = "If the checks above passed, the GPU is faulty or tcsweep has a bug: report it with this output"

State = Literal["ok", "warning", "failed", "skipped"]


class Check(NamedTuple):
    check: str
    state: State  # a warning leaves measuring possible
    found: str
    remedy: str | None = None


class CudaDriver(NamedTuple):
    cuda: int  # the newest CUDA that it runs, as 13000
    cards: list[Gpu]

    def __str__(self) -> str:
        names = Counter(
            f"{gpu.name} ({gpu.arch}, {gpu.sm_count} SMs{'' if gpu.rate_class else ', not in the GPU table'})"
            for gpu in self.cards
        )
        counted = (f"{count} × {name}" for name, count in names.items())
        return f"CUDA {self.cuda // 1000}.{self.cuda % 1000 // 10}; {', '.join(counted)}"


def examine(store: Store = "runs", address: str | None = None) -> Iterator[Check]:
    """Runs the checks in turn. Each returns what it found, or raises the cause. The points need no Ray."""
    system = f"Python {platform.python_version()}, {platform.platform()}"
    yield Check("tcsweep", "ok", f"{metadata.version('tcsweep')}; {system}")
    found = yield from _check("driver", driver, _GET_A_GPU)
    target = found.cards[0].target if found else "sm_90a"
    # CUDA 13 needs driver 580, and has dropped Volta.
    extra = "cuda12" if found and (found.cuda < 13000 or target == "sm_70") else "cuda13"
    install = f'In an environment with no other CuPy, run: pip install "tcsweep[{extra}]"'
    reads = compiles = yield from _check("compiler", lambda: nvrtc(target, found), install)
    if compiles:
        yield from _check("headers", lambda: headers(target), install)
        remedy = _GET_VOLTA_DISASSEMBLER if target == "sm_70" else install
        reads = yield from _check("disassembler", lambda: disassembler(target), remedy)
    else:
        yield from (Check(name, "skipped", "the compiler is needed") for name in ("headers", "disassembler"))
    yield from _check("NVML", nvml, _GET_NVML, miss="warning")
    yield from _check("cache", kernel_cache, "Name another with TCSWEEP_CACHE_DIR", miss="warning")
    remedy = "Check the address" if resolve_address(address) else "Run: pip install --force-reinstall ray"
    yield from _check("Ray", lambda: try_a_task(address), remedy if find_spec("ray") else "Install the extra")
    yield from _check("store", lambda: _store(store), "Name another with --store")
    if not (found and reads):
        yield Check("points", "skipped", "they need the driver, the compiler and the disassembler")
        return
    for workload in WORKLOADS.values():
        for name, point in workload.smoke_tests(found.cards[0]).items():
            yield from _check(name, partial(verified, point), _REPORT_IT)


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
    words = {"tflops": "{:.1f} TFLOP/s", "fraction_of_peak": "{:.0%} of the peak per clock"}
    figures = [text.format(row[name]) for name, text in words.items() if row.get(name)]
    return ", ".join([f"{point.axes['shape']} verified", *figures, *row.get("flags", ())])


def _store(store: Store) -> str:
    roots = map(writable, folders(store))
    return ", ".join(f"{root} is {'writable' if isinstance(root, Path) else 'reachable'}" for root in roots)


def _check(
    name: str, ask: Callable[[], Any], remedy: str, miss: State = "failed"
) -> Generator[Check, None, Any]:
    """Runs a check in a child, which a broken driver or wheel may crash or hang, and returns its answer."""
    answers, to_parent = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_answer, args=(to_parent, ask))
    with to_parent:
        child.start()
    try:
        answer, cause = answers.recv() if answers.poll(LIMIT_S) else (None, f"no answer in {LIMIT_S} s")
    except EOFError:
        child.join(1)
        answer, cause = None, f"the check crashed, with exit code {child.exitcode}"
    finally:
        child.kill()
        child.join(5)
    yield Check(name, "ok", redacted(str(answer))) if answer else Check(name, miss, redacted(cause), remedy)
    return answer


def _answer(to_parent: Connection, ask: Callable[[], Any]) -> None:
    for stream in (1, 2):  # what a library prints there could name the user
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        to_parent.send((ask(), None))
    except (TcsweepError, NoMeasurement, OSError) as error:
        to_parent.send((None, str(error).partition("; install")[0]))  # the remedy knows which extra
    except Exception as error:  # whatever is broken is the finding
        to_parent.send((None, f"{type(error).__name__}: {error}"))


def redacted(text: str) -> str:
    """The text without the user's name and home, the host's name, or a secret of the environment or a URL."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 6:
            text = text.replace(value, f"<{name}>")
    text = re.sub(r"[^\s/@]+(?::[^\s/@]*)?@", "<user>@", text)
    home = str(Path.home())
    if len(home) > 1:
        text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w.-])", "~", text)
    text = re.sub(r"(/home|/Users)/[^/\s]+", r"\1/<user>", text)
    text = re.sub(rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])", "<host>", text)
    with suppress(KeyError, OSError):  # a container's user may have no name
        # Only inside paths, since a user may be called `ray`.
        user = rf"(?<![^\W_]){re.escape(getpass.getuser())}(?![^\W_])"
        text = re.sub(r"\S*/\S*", lambda path: re.sub(user, "<user>", path[0]), text)
    return " ".join(text.split())
