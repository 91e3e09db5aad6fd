"""This machine's GPUs, and the power, temperature, throttling and health of one. What is unknown is None."""

import ctypes
import os
import statistics
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml

SAMPLE_INTERVAL_S = 0.1
MAX_XIDS = 100  # in one reading, since a failing GPU may report them without end
LAST_INSTANT_SM = 80  # up to GA100 NVML's power is that of an instant; later it is the last second's mean

# CUDA 14 removes the second of each pair, and the oldest drivers of CUDA 12 lack the first.
_TEMPERATURE_QUERIES = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
_THROTTLE_QUERIES = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")

# Bits of nvmlClocksEventReasons. Idle (0x1) is left out: it says nothing about a clock under load.
THROTTLE_REASONS = {
    0x2: "applications_clocks",
    0x4: "sw_power_cap",
    0x8: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "hw_power_brake",
    0x100: "display_clocks",
}

_HEALTH_QUERIES: dict[tuple[str, ...], Callable[[Any], Any]] = {
    ("gpu_index",): lambda gpu: [pynvml.nvmlDeviceGetIndex(gpu)],
    ("pci_address",): lambda gpu: [pynvml.nvmlDeviceGetPciInfo(gpu).busId],
    ("serial",): lambda gpu: [pynvml.nvmlDeviceGetSerial(gpu)],
    ("ecc_corrected", "ecc_uncorrected"): lambda gpu: [
        pynvml.nvmlDeviceGetTotalEccErrors(gpu, kind, pynvml.NVML_VOLATILE_ECC)
        for kind in (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)
    ],
    ("remapped_corrected", "remapped_uncorrected", "remap_pending", "remap_failed"): (
        pynvml.nvmlDeviceGetRemappedRows
    ),
    ("pcie_generation",): lambda gpu: [pynvml.nvmlDeviceGetCurrPcieLinkGeneration(gpu)],
    ("pcie_width",): lambda gpu: [pynvml.nvmlDeviceGetCurrPcieLinkWidth(gpu)],
    ("pcie_replays",): lambda gpu: [pynvml.nvmlDeviceGetPcieReplayCounter(gpu)],
}


@dataclass(frozen=True)
class TelemetrySample:
    power_w: float | None = None
    temperature_c: float | None = None
    throttle_reasons: list[str] | None = None
    other_processes: bool | None = None  # hold a context on the GPU
    is_shared: bool = False  # and were seen running; NVML does not tell this


class Telemetry:
    """Samples one GPU, found by its UUID, since every Ray actor sees its own as CUDA device 0.

    Make it once this process holds its CUDA context: any further process on the card is another's.
    A MIG slice has its own processes, and its parent's temperature, throttling and power limit. It has no
    power: the parent's is that of all its slices.
    """

    def __init__(self, uuid: str, sm: int = 90) -> None:
        self._watts: deque[float] = deque(maxlen=round(1 / SAMPLE_INTERVAL_S) if sm <= LAST_INSTANT_SM else 1)
        self._handle = self._slice = self._xid_events = None
        self.driver_version: str | None = None
        try:
            pynvml.nvmlInit()
            self.driver_version = str(pynvml.nvmlSystemGetDriverVersion())
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            if uuid.startswith("MIG-"):
                self._slice = self._handle
                self._handle = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._slice)
        except pynvml.NVMLError as error:
            self._why_closed = str(error)
        self.sample()
        self._closed = threading.Event()
        if self._handle is not None:
            threading.Thread(target=self._keep_sampling, name="telemetry", daemon=True).start()

    @property
    def power_limit_w(self) -> float | None:
        return _from_milli(self._ask(pynvml.nvmlDeviceGetEnforcedPowerLimit))

    def latest(self) -> TelemetrySample:
        """The last background sample. NVML's queries take longer than a burst point does."""
        return self._latest

    def sample(self) -> None:
        """Takes a reading as the latest, with the last second's mean power on every card."""
        watts = None if self._slice else _from_milli(self._ask(pynvml.nvmlDeviceGetPowerUsage))
        self._watts.extend([] if watts is None else [watts])
        temperature = self._ask_first(_TEMPERATURE_QUERIES, pynvml.NVML_TEMPERATURE_GPU)
        bits = self._ask_first(_THROTTLE_QUERIES)
        # Counted, not matched by id: inside a container NVML reports the host's process ids.
        # A list without even this process shows that NVML hides them.
        processes = self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses, of=self._slice)
        self._latest = TelemetrySample(
            power_w=None if watts is None else statistics.fmean(self._watts),
            temperature_c=None if temperature is None else float(temperature),
            throttle_reasons=None if bits is None else [n for b, n in THROTTLE_REASONS.items() if bits & b],
            other_processes=len(processes) > 1 if processes else None,
        )

    def health(self) -> dict[str, Any]:
        """The GPU's place and error counts. What NVML refuses is left out, and `denied` says why."""
        if self._handle is None:
            return {"denied": [f"everything: {self._why_closed}"]}
        found: dict[str, Any] = {"denied": []}
        for names, query in (*_HEALTH_QUERIES.items(), (("xids",), self._new_xids)):
            try:
                found |= zip(names, query(self._handle), strict=True)
            except pynvml.NVMLError as error:
                found["denied"].append(f"{', '.join(names)}: {error}")
        return found

    def _new_xids(self, gpu: Any) -> list[list[int]]:
        """Those since the last call. The first call starts to listen."""
        if self._xid_events is None:
            events = pynvml.nvmlEventSetCreate()
            pynvml.nvmlDeviceRegisterEvents(self._slice or gpu, pynvml.nvmlEventTypeXidCriticalError, events)
            self._xid_events = events
        xids = []
        try:
            while len(xids) < MAX_XIDS:
                xids.append(pynvml.nvmlEventSetWait_v2(self._xid_events, 0).eventData)
        except pynvml.NVMLError as error:
            if not xids and error != pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT):
                raise
        return [xids]

    def close(self) -> None:
        self._closed.set()

    def _keep_sampling(self) -> None:
        while not self._closed.wait(SAMPLE_INTERVAL_S):
            self.sample()

    def _ask_first(self, names: Sequence[str], *arguments: Any) -> Any:
        answers = (self._ask(getattr(pynvml, name), *arguments) for name in names if hasattr(pynvml, name))
        return next((answer for answer in answers if answer is not None), None)

    def _ask(self, query: Callable[..., Any], *arguments: Any, of: Any = None) -> Any:
        if self._handle is None:
            return None
        try:
            return query(of or self._handle, *arguments)
        except pynvml.NVMLError:
            return None


def _from_milli(value: int | None) -> float | None:
    return None if value is None else value / 1000


def visible_gpus() -> list[str]:
    """Each GPU's name in CUDA_VISIBLE_DEVICES. Ray's own count takes a GPU with MIG slices for one."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1", "NoDevFiles"):
        return []
    try:
        gpus = _list_gpus()
    except pynvml.NVMLError:  # a run needs no NVML
        count = ctypes.c_int(0)
        with suppress(OSError):
            driver = ctypes.CDLL("libcuda.so.1")
            if driver.cuInit(0) == 0:
                driver.cuDeviceGetCount(ctypes.byref(count))
        gpus = [[str(index)] for index in range(count.value)]
    by_index = {str(index): names for index, names in enumerate(gpus)}
    asked = visible.split(",") if visible else by_index
    return [name for one in asked for name in by_index.get(one, [one])][: sum(map(len, gpus))]


def _list_gpus() -> list[list[str]]:
    """For each GPU of this machine, its MIG slices' UUIDs, or else its index. It does not start CUDA."""
    pynvml.nvmlInit()  # and no shutdown, which makes the next call quick
    found = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        gpu, slices = pynvml.nvmlDeviceGetHandleByIndex(index), []
        with suppress(pynvml.NVMLError):  # most GPUs have no MIG
            for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
                with suppress(pynvml.NVMLError):  # and most places for a slice may be empty
                    handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, place)
                    slices.append(pynvml.nvmlDeviceGetUUID(handle))
        found.append(slices or [str(index)])
    return found
