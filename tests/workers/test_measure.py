"""The order of a measurement, and the one event timer, with no GPU."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
from measuring import point
from tcsweep.kernels.errors import Failed, Rejected
from tcsweep.kernels.hardware import GPUS
from tcsweep.kernels.plan import Analysis
from tcsweep.kernels.point import Timing
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.workers.checks import CheckedOutput, Evidence, Tallies
from tcsweep.workers.cuda.nvml import TelemetrySample
from tcsweep.workers.measure import TimingResult, measure

RIGHT = Tallies(largest_error=1.0, largest_answer=1000.0, compared=10_000)


def seen(found=RIGHT, **more):
    return Evidence([CheckedOutput("D", "f32", found)], **more)


def measured(row, before=None, after=None, tflops=500.0, reading=None, mode="burst", is_checkable=True):
    asked = point("gemm", instruction="cublas", shape="m4096n4096k4096", mode=mode)
    workload, gpu = WORKLOADS["gemm"], GPUS["h100"]
    harness = mock.Mock(ceiling=gpu.ceiling("f16"), is_checkable=is_checkable)
    harness.check.return_value, harness.check_timed.return_value = [before or seen()], after or seen()
    harness.time.return_value = TimingResult({"tflops": tflops, "time_us": 2 * 4096**3 / tflops / 1e6})
    analysis = Analysis(asked, workload.settings(asked.axes), workload.plan(asked, gpu))
    try:
        measure(lambda: harness, analysis, row, gpu, 1980, lambda: reading or TelemetrySample(power_w=700))
    finally:
        harness.close.assert_called_once()
    return [name for name, *_ in harness.method_calls]


def test_a_row_is_ok_after_every_step():
    assert measured(row := {}) == ["check", "time", "check_timed", "close"]
    assert (row["status"], row["verified"], row["bounded"], row["max_rel_error"]) == ("ok", True, True, 0.001)
    measured(sustained := {}, mode="sustained")
    assert (row.get("power_w"), sustained["power_w"]) == (None, 700)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"before": seen(RIGHT._replace(doubtful=1, wrong=1))}, "verification: D is off"),
        ({"after": seen(RIGHT._replace(doubtful=11))}, "11 failed"),
        ({"after": seen(overruns={"D": (0, 4)})}, "4 bytes past the end of D"),
        ({"before": seen(fresh_us=9, fresh_limit_us=3)}, "reuses"),
        ({"tflops": 1e6}, "bound"),
        ({"reading": TelemetrySample(other_processes=True, is_shared=True)}, "another process"),
    ],
)
def test_a_failed_step_leaves_no_status(fault, words):
    row = {}
    with pytest.raises((Rejected, Failed), match=words):
        measured(row, **fault)
    assert "status" not in row


@pytest.mark.parametrize(
    "given", [dict.fromkeys(("before", "after"), seen(Tallies())), {"is_checkable": False}]
)
def test_with_nothing_compared_a_row_is_not_verified(given):
    measured(row := {}, **given)
    assert (row["status"], row.get("verified"), row["max_rel_error"]) == ("ok", None, None)


@pytest.mark.parametrize("room", [1, 7, 100])
@pytest.mark.parametrize(("fixed", "expected"), [(None, 5.0), (Timing(0, 50, 0.0), 5.0 + 3 / 50)])
def test_the_events_own_cost_is_taken_off_however_many_launches_a_span_has(
    monkeypatch, room, fixed, expected
):
    events = pytest.importorskip("tcsweep.workers.timing.events")
    monkeypatch.setattr(events, "spans", lambda *_: (None, SimpleNamespace(mhz=lambda: 1755.0)))
    monkeypatch.setattr(events, "elapsed_us", lambda count, _: 3.0 + 5.0 * count)
    context = mock.Mock(**{"keep.return_value": 3.0, "helpers.block_stream": nullcontext})
    launches = mock.Mock(arrange=lambda wanted: min(wanted, room))
    launches.queue = lambda counts, _: [(count, None) for count in counts]
    found = events.EventTimer(context, launches, 6.0, "burst", fixed).run(1e9)
    assert (found["time_us"], found["sm_clock_mhz"]) == (pytest.approx(expected), 1755)
    assert found["tflops"] == pytest.approx(1e3 / expected)
