"""This machine's cards, for the embedded node. Ray's own count takes a GPU with MIG slices for one card."""

import ctypes
import os
from contextlib import suppress
from typing import Any


def local_gpu_count() -> int:
    return len(local_gpus())


def local_gpus() -> list[str]:
    """Each card's name in CUDA_VISIBLE_DEVICES. NVML is asked, which does not start CUDA, or else CUDA."""
    import pynvml

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        pynvml.nvmlInit()
        gpus = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        slices = {str(index): _slices(gpu) for index, gpu in enumerate(gpus)}
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        count = _cuda_gpu_count()
        return visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    if visible in ("", "-1", "NoDevFiles"):
        return []
    names = visible.split(",") if visible else slices
    cards = [card for name in names for card in slices.get(name) or [name]]
    return cards[: sum(len(found) or 1 for found in slices.values())]


def _slices(gpu: Any) -> list[str]:
    import pynvml

    found = []
    with suppress(pynvml.NVMLError):  # most GPUs have no MIG
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
            with suppress(pynvml.NVMLError):  # and most places for a slice may be empty
                found.append(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)))
    return found


def _cuda_gpu_count() -> int:
    count = ctypes.c_int(0)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value
