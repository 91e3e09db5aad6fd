"""MIG slices, against a mock of NVML and CUDA. No real one has been run."""

import os
import uuid
from types import SimpleNamespace
from unittest import mock

import pynvml
import pytest
import ray
from stand_in import fake_nvml
from tcsweep.kernels.hardware.gpus import GPUS, identify
from tcsweep.orchestrator.ray import session
from tcsweep.orchestrator.ray.session import local_gpus
from tcsweep.workers.cuda.nvml import Telemetry

NAME = "NVIDIA A100-SXM4-40GB MIG 1g.5gb"
SLICES = [f"MIG-{number}" for number in range(7)]
TWO_SLICES = """
import pynvml
pynvml.nvmlInit = pynvml.nvmlDeviceGetCount = pynvml.nvmlDeviceGetHandleByIndex = lambda *_: 1
pynvml.nvmlDeviceGetMaxMigDeviceCount = lambda _: 2
pynvml.nvmlDeviceGetMigDeviceHandleByIndex = lambda _, place: f"MIG-{place}"
pynvml.nvmlDeviceGetUUID = str
"""


@pytest.fixture
def machine():
    """GPU 0 has seven slices, GPU 1 has no MIG, and GPU 2 has one slice, in its last place."""

    def places(gpu):
        if gpu == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return 7

    def slice_at(gpu, index):
        if gpu == 2 and index < 6:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return "last" if gpu == 2 else index

    with mock.patch.multiple(
        pynvml,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 3,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetMaxMigDeviceCount=places,
        nvmlDeviceGetMigDeviceHandleByIndex=slice_at,
        nvmlDeviceGetUUID=lambda handle: f"MIG-{handle}",
    ):
        yield


@pytest.mark.parametrize(
    ("visible", "cards"),
    [(None, [*SLICES, "1", "MIG-last"]), ("0", SLICES), ("1", ["1"]), (",".join(SLICES), SLICES), ("", [])],
)
def test_each_visible_slice_is_a_card(machine, monkeypatch, visible, cards):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    if visible is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert local_gpus() == cards


def test_the_embedded_node_offers_the_slices_by_name(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(TWO_SLICES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with session.cluster("local", gpus=2):
        names = ray.remote(num_gpus=2)(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        assert sorted(ray.get(names.remote()).split(",")) == SLICES[:2]


def test_a_slice_has_its_parents_peak_for_each_sm_and_none_of_its_totals():
    gpu = identify(NAME, 80, 14)
    assert gpu.peak("f16", "f32") == GPUS["a100"].peak("f16", "f32") == 1024
    assert (gpu.sm_count, gpu.key, gpu.memory_gb_s, gpu.datasheet_tflops) == (14, None, None, {})
    assert identify("NVIDIA A100-SXM4-40GB", 80, 14).peak("f16", "f32") is None


def test_a_slice_has_its_share_of_the_bus_and_its_own_uuid_as_nvml_spells_it(monkeypatch):
    context = pytest.importorskip("tcsweep.workers.cuda.context")
    parent, own = uuid.uuid4(), uuid.uuid4()
    limits = ("maxThreadsPerMultiProcessor", "maxBlocksPerMultiProcessor", "sharedMemPerMultiprocessor")
    sizes = dict.fromkeys([*limits, "reservedSharedMemPerBlock", "l2CacheSize", "totalGlobalMem"], 1024)
    found = {"name": NAME.encode(), "major": 8, "minor": 0, "multiProcessorCount": 14} | sizes
    attributes = {context.MEMORY_CLOCK_KHZ: 1_215_000, context.MEMORY_BUS_BITS: 640}
    runtime = SimpleNamespace(getDeviceProperties=lambda _: found, deviceGetAttribute=attributes.get)
    monkeypatch.setattr(context, "runtime", runtime)
    cuda = SimpleNamespace(
        cuDeviceGet=lambda _: (0, 0),
        cuDeviceGetUuid=lambda _: (0, parent),
        cuDeviceGetUuid_v2=lambda _: (0, own),
    )
    monkeypatch.setattr(context, "bindings", cuda)
    gpu, spelt = context.describe_card()
    assert (spelt, gpu.bandwidth_gb_per_s) == (f"MIG-{own}", pytest.approx(1555.2 / 8))


def test_a_slice_has_its_own_processes_and_no_power():
    of_slices = {
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": lambda _: "GPU-a-0",
        "nvmlDeviceGetComputeRunningProcesses": lambda handle: [0] * {"MIG-3": 1, "GPU-a-0": 7}[handle],
        "nvmlDeviceGetTemperatureV": lambda handle, _: {"GPU-a-0": 55}[handle],
    }
    with fake_nvml(), mock.patch.multiple(pynvml, **of_slices):
        telemetry = Telemetry("MIG-3")
        telemetry.close()
    reading = telemetry.latest()
    assert (reading.power_w, reading.temperature_c, reading.other_processes) == (None, 55, False)
