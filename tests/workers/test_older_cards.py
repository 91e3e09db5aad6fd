"""Simulated: a timer that ticks each microsecond, a clock that idles, and NVML as older cards answer it."""

import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pynvml
import pytest
from measuring import mma, point
from stand_in import fake_nvml
from tcsweep.kernels.analysis import Analysis
from tcsweep.kernels.hardware import GPUS
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.workers.cuda.nvml import Telemetry
from tcsweep.workers.timing import timestamps
from tcsweep.workers.timing.clock import PATIENCE_S, ClockWarmUp

MHZ, STEP_CYCLES = 1410, 16


def measured(monkeypatch, model, tick_ns, seed, **axes):
    """The row of a loop whose launches take a known time, as the card's timer would stamp them."""
    in_kernel = pytest.importorskip("tcsweep.workers.timing.in_kernel")
    gpu, asked, rng = GPUS[model], mma(shape="m16n8k8", **axes), np.random.default_rng(seed)
    plan = WORKLOADS["microbench"].plan(asked, gpu)
    cycles = plan.steps * STEP_CYCLES

    def launch():
        found = np.zeros(plan.blocks, timestamps.STAMP)
        began = int(rng.integers(10**12)) + rng.integers(0, 200, plan.blocks)
        found["sm"], found["last_cycle"] = range(plan.blocks), cycles
        found["first_ns"] = began // tick_ns * tick_ns
        found["last_ns"] = (began + 1000 * cycles // MHZ) // tick_ns * tick_ns
        return in_kernel.LoopSample(timestamps.span(found), cycles / MHZ + 10, found)

    monkeypatch.setattr(in_kernel, "GuardedBuffer", mock.MagicMock())
    monkeypatch.setattr(in_kernel, "address", lambda _: 0)
    given, row = SimpleNamespace(data=SimpleNamespace(answer=np.zeros(1))), {"flags": []}
    loop = in_kernel.LoopHarness(
        mock.Mock(), Analysis(asked, {"mode": "burst"}, plan), row, given, given, None
    )
    loop.sample, loop.warm_up, loop._use = lambda count: [launch() for _ in range(count)], print, print
    row |= loop.time().columns
    assert row["fma_per_clk_per_sm"] == plan.fma_per_step / STEP_CYCLES  # cycles are exact under any timer
    return row, plan.flops * MHZ / cycles / 1e6


@pytest.mark.parametrize(("model", "tick_ns"), [("t4", 1000), ("a100", 1024), ("h100", 1000), ("b200", 1024)])
@pytest.mark.parametrize("iterations", [20, 200, 2_000, 8_000, 10_000, 50_000])
def test_a_row_is_right_or_flagged_under_a_coarse_timer(monkeypatch, model, tick_ns, iterations):
    for seed in range(5):
        row, tflops = measured(monkeypatch, model, tick_ns, seed, iterations=iterations)
        assert row["flags"] == ["coarse_timer"] * (iterations < 10_000)
        if not row["flags"]:
            assert (row["tflops"], row["sm_clock_mhz"]) == pytest.approx((tflops, MHZ), rel=0.011)


def test_the_planner_makes_a_launch_long_enough_for_a_coarse_timer(monkeypatch):
    row, tflops = measured(monkeypatch, "t4", 1024, 0)
    assert (row["flags"], row["tflops"]) == ([], pytest.approx(tflops, rel=0.001))


def test_hoppers_timer_flags_nothing(monkeypatch):
    assert not any(measured(monkeypatch, "h100", 32, seed, iterations=200)[0]["flags"] for seed in range(50))


class Governed:
    """A card whose clock climbs a step for each 50 ms of load. A probe takes 1 ms."""

    def __init__(self, *steps_mhz):
        self.steps_mhz, self.busy_ms, self.ms = steps_mhz, 0, 0
        self.ramp = ClockWarmUp(self.probe, 1590, lambda: self.ms / 1000)

    def probe(self):
        self.busy_ms, self.ms = self.busy_ms + 1, self.ms + 1
        return self.steps_mhz[min(self.busy_ms // 50, len(self.steps_mhz) - 1)]

    def waited_ms(self):
        began = self.ms
        self.ramp.wait()
        return self.ms - began

    def flags(self, **row):
        self.ramp.check(row := {"flags": []} | row)
        return row["flags"]


def test_a_burst_waits_for_the_clock_whenever_the_card_has_rested():
    card = Governed(585, 585, 900, 1200, 1590)
    assert (card.waited_ms(), card.waited_ms(), card.flags(sm_clock_mhz=1575)) == (200, 1, [])
    card.busy_ms = 0
    assert card.flags() == card.flags(sm_clock_mhz=585) == ["low_clock"]
    assert card.waited_ms() > 190 and card.flags() == []


def test_a_locked_clock_is_waited_for_once():
    card = Governed(1005)
    assert card.waited_ms() == pytest.approx(1000 * PATIENCE_S, abs=3)
    assert (card.waited_ms(), card.flags(sm_clock_mhz=1005)) == (1, [])


def test_a_clock_that_cannot_be_read_is_not_waited_for():
    card = Governed(None)
    assert (card.waited_ms(), card.flags()) == (1, [])


def stopped(uuid="GPU-x-0", sm=80):
    telemetry = Telemetry(uuid, sm)
    telemetry.close()
    return telemetry


@pytest.mark.parametrize(("sm", "watts"), [(70, 250), (80, 250), (86, 400), (90, 400)])
def test_power_is_averaged_where_nvml_does_not_do_it(sm, watts):
    milliwatts = itertools.chain([60_000] * 6, itertools.cycle([100_000, 400_000]))
    with fake_nvml(), mock.patch.object(pynvml, "nvmlDeviceGetPowerUsage", lambda _: next(milliwatts)):
        with mock.patch("threading.Thread"):
            telemetry = stopped(sm=sm)
        for _ in range(15):
            telemetry.sample()
    assert telemetry.latest().power_w == watts


def test_a_process_list_that_lacks_our_own_says_nothing():
    with fake_nvml(processes=0):
        assert stopped().latest().other_processes is None


def test_a_slice_without_the_right_to_ask_has_nulls():
    refused = mock.Mock(side_effect=pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION))
    queries = ("ComputeRunningProcesses", "EnforcedPowerLimit", "CurrentClocksEventReasons")
    answers = {f"nvmlDeviceGet{name}": refused for name in queries}
    answers["nvmlDeviceGetDeviceHandleFromMigDeviceHandle"] = lambda _: "GPU-x-0"
    with fake_nvml(), mock.patch.multiple(pynvml, **answers):
        telemetry = stopped("MIG-3")
    reading = telemetry.latest()
    assert reading.temperature_c == 40
    assert {reading.power_w, reading.throttle_reasons, reading.other_processes, telemetry.power_limit_w} == {
        None
    }


@pytest.mark.parametrize(
    ("model", "mode", "time_us", "mhz", "flags"),
    [
        ("t4", "burst", 500, 1590, []),
        ("t4", "burst", 8, 585, ["coarse_timer"]),
        ("t4", "burst", 500, 585, ["low_clock"]),
        ("t4", "sustained", 500, 585, []),
        ("h100", "burst", 8, 585, []),
    ],
)
def test_the_device_flags_any_runners_row(model, mode, time_us, mhz, flags):
    cuda_device = pytest.importorskip("tcsweep.workers.cuda_device")
    gpu, probe = GPUS[model], mock.Mock(return_value=1590)
    parts = {
        "describe_card": lambda: (gpu, "GPU-x-0"),
        "RunContext": lambda builder: SimpleNamespace(gpu=gpu),
        "Precompiler": mock.Mock(),
        **dict.fromkeys(("highest_clock_mhz", "rated_clock_mhz"), lambda *_: 1590),
        "Telemetry": stopped,
        "busy_mhz": probe,
        "measure": lambda _, __, row, *___: row.update(time_us=time_us, sm_clock_mhz=mhz),
    }
    with mock.patch.multiple(cuda_device, **parts):
        row = cuda_device.CudaDevice().measure(
            point("gemm", instruction="cublas", shape="m64n64k64", mode=mode)
        )
    assert [flag for flag in row["flags"] if flag != "untried"] == flags
    assert probe.called == ((model, mode) == ("t4", "burst"))
