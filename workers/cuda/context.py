"""The CUDA context of the one card that this process sees: its limits, modules, memory and launches."""

import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, TypeVar

import cupy
import numpy as np
from numpy.typing import NDArray

from ...kernels.hardware import Gpu, Limits, gpus

# These compiled modules have no stubs.
driver: Any = cupy.cuda.driver
runtime: Any = cupy.cuda.runtime
bindings: Any = import_module("cuda.bindings.driver")

T = TypeVar("T")
Buffer = Any  # a cupy.ndarray of bytes
Function = Any  # a cupy.cuda.Function

CUDA_ERRORS = (runtime.CUDARuntimeError, driver.CUDADriverError)
POISON = 0xFF  # a NaN in every float type
CLOCK_RATE_KHZ, IS_INTEGRATED, MEMORY_CLOCK_KHZ, MEMORY_BUS_BITS = 13, 18, 36, 37  # of cudaDeviceAttr
REMEMBERED_SHARE = 0.25  # of the card's memory
KEPT = 512  # modules and small inputs


def describe_card(device: int = 0) -> tuple[Gpu, str]:
    """The card's model with its own limits, and its UUID as NVML spells it."""
    found = runtime.getDeviceProperties(device)
    limits = Limits(
        found["maxThreadsPerMultiProcessor"] // 32,
        found["maxBlocksPerMultiProcessor"],
        found["sharedMemPerMultiprocessor"],
        found["reservedSharedMemPerBlock"],
    )
    sm = 10 * found["major"] + found["minor"]
    gpu = gpus.identify(found["name"].decode(), sm, found["multiProcessorCount"], limits)
    gpu = replace(gpu, l2_bytes=found["l2CacheSize"], memory_bytes=found["totalGlobalMem"])
    gpu = replace(gpu, bandwidth_gb_per_s=_bandwidth_gb_per_s(device) or gpu.memory_gb_s)
    return gpu, f"{'MIG' if gpus.is_slice(gpu.name) else 'GPU'}-{_uuid(device)}"


def _bandwidth_gb_per_s(device: int) -> float | None:
    """The memory's bandwidth, or a MIG slice's share. An integrated GPU's clock does not tell it."""
    if runtime.deviceGetAttribute(IS_INTEGRATED, device):
        return None
    transfers_per_s = 2e3 * runtime.deviceGetAttribute(MEMORY_CLOCK_KHZ, device)
    return transfers_per_s * runtime.deviceGetAttribute(MEMORY_BUS_BITS, device) / 8e9


def _uuid(device: int) -> uuid.UUID:
    # CuPy reads the UUID in the device's properties as a C string, which a zero byte cuts short.
    # Before CUDA 13, the plain function gives all of a card's MIG slices that card's UUID.
    read = getattr(bindings, "cuDeviceGetUuid_v2", bindings.cuDeviceGetUuid)
    _, identifier = read(bindings.cuDeviceGet(device)[1])
    return uuid.UUID(bytes=bytes(identifier.bytes))


def highest_clock_mhz(gpu: Gpu) -> float:
    return gpu.highest_clock_mhz(rated_clock_mhz())


def rated_clock_mhz() -> float:
    return runtime.deviceGetAttribute(CLOCK_RATE_KHZ, 0) / 1e3


class Context:
    """Caches modules, buffers and events. Everything but `read` runs on the default stream, in order."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        runtime.free(0)  # creates the context
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()
        self._remembered: OrderedDict[Hashable, tuple[int, Any]] = OrderedDict()
        self._scratch: dict[str, Buffer] = {}
        self._contents: dict[str, Hashable] = {}
        self._events: list[Any] = []
        self._aside = cupy.cuda.Stream(non_blocking=True)

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something small, made once for all the points that use it."""
        if key not in self._kept:
            self._kept[key] = make()
            if len(self._kept) > KEPT:
                self._kept.popitem(last=False)
        self._kept.move_to_end(key)
        return self._kept[key]

    def remember(self, key: Hashable, size: int, make: Callable[[], T]) -> T:
        """Something of `size` bytes on the card. What was used longest ago makes room for it."""
        if key not in self._remembered:
            room = REMEMBERED_SHARE * (self.gpu.memory_bytes or 0) - size
            while self._remembered and sum(held for held, _ in self._remembered.values()) > room:
                self._remembered.popitem(last=False)
            self._remembered[key] = max(size, 2**20), make()  # which also bounds their number
        self._remembered.move_to_end(key)
        return self._remembered[key][1]

    def set_size(self, key: Hashable, size: int) -> None:
        """States the size of something remembered, once it is known."""
        self._remembered[key] = max(size, 2**20), self._remembered[key][1]

    def function(self, cubin: bytes, entry: str, dynamic_smem_bytes: int = 0) -> Function:
        def load() -> Any:
            module = cupy.cuda.Module()
            module.load(cubin)
            return module

        function = self.keep((cubin, entry), lambda: self.keep(cubin, load).get_function(entry))
        if dynamic_smem_bytes:
            attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(function.ptr, attribute, dynamic_smem_bytes)
        return function

    def scratch(self, name: str, size: int) -> Buffer:
        """A buffer that later points reuse. It holds whatever they left."""
        self._contents.pop(name, None)
        if name not in self._scratch or self._scratch[name].size < size:
            self._scratch.pop(name, None)
            self._scratch[name] = cupy.empty(size, np.uint8)
        return self._scratch[name][:size]

    def filled(self, name: str, size: int, contents: Hashable, fill: Callable[[Buffer], None]) -> Buffer:
        """A scratch buffer that is filled again only when its contents are to change."""
        if self._contents.get(name) != (size, contents):
            fill(self.scratch(name, size))
            self._contents[name] = (size, contents)
        return self._scratch[name][:size]

    def read(self, buffer: Buffer) -> NDArray[np.uint8]:
        """Bytes whose writer is known to have ended. This does not wait for the work that is still queued."""
        return buffer.get(self._aside)

    def forget(self) -> None:
        self._kept.clear()

    def release(self) -> None:
        self._remembered.clear()
        self._scratch.clear()
        self._contents.clear()
        cupy.get_default_memory_pool().free_all_blocks()

    def events(self, count: int) -> Sequence[Any]:
        self._events.extend(cupy.cuda.Event() for _ in range(count - len(self._events)))
        return self._events[:count]


def upload(array: NDArray[Any]) -> Buffer:
    return cupy.asarray(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def address(buffer: Buffer | None) -> np.uint64:
    return np.uint64(0 if buffer is None else buffer.data.ptr)


def by_value(record: NDArray[Any]) -> NDArray[np.void]:
    """A struct as a kernel's argument. With its fields in sight, CuPy takes as long over it as to launch."""
    return record.view(f"V{record.itemsize}")


def is_gpu_address(value: int) -> bool:
    kind = bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    return 2**32 < value < 2**63 and not bindings.cuPointerGetAttribute(kind, value)[0]


def set_bytes(buffer: Buffer, value: int) -> None:
    runtime.memsetAsync(buffer.data.ptr, value, buffer.size, 0)


def elapsed_us(first: Any, last: Any) -> float:
    last.synchronize()
    return 1e3 * cupy.cuda.get_elapsed_time(first, last)


def is_usable() -> bool:
    """False after a sticky error, which every later call repeats."""
    try:
        runtime.deviceSynchronize()
    except CUDA_ERRORS:
        return False
    return True
