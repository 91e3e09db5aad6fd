"""The actor as a plain object, without Ray."""

from functools import partial

import pytest
from stand_in import StandIn, StandInDevice, sweep_of
from tcsweep.kernels.hardware.gpus import GPUS
from tcsweep.kernels.python.loader import FOLDER_PREFIX
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.orchestrator.driver.backlog import tasks_of
from tcsweep.orchestrator.ray.actors import CONTROL
from tcsweep.workers.actor import Actor, Batch, Cause, open_predictor
from tcsweep.workers.device import DeviceFault

UNITS = list(tasks_of(sweep_of(6)))


@pytest.fixture(autouse=True)
def first_card(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


def opened(script, timeout_s=60.0):
    actor = Actor()
    actor.open(script, timeout_s)
    return actor


def drain(actor, order):
    """The reports until the actor has nothing left, or has broken down."""
    reports = [actor.exchange(order)]
    while reports[-1].unfinished and not reports[-1].failure:
        reports.append(actor.exchange(Batch()))
    return [row for report in reports for row in report.rows], reports


def test_a_row_holds_the_point_the_card_and_the_outcome():
    (row,), _ = drain(opened(StandIn()), Batch(UNITS[2:3]))
    assert row["point_id"] == UNITS[2].point.id
    assert (row["iterations"], row["repeat"], row["gpu_uuid"], row["tflops"]) == (3, 0, "GPU-here-0", 103.0)


def test_a_points_own_error_is_its_row():
    (row,), reports = drain(opened(StandIn(acts={1: "wrong"})), Batch(UNITS[:1]))
    assert (row["status"], row["reason"], row.get("flags")) == ("rejected", "the answer is wrong", None)
    assert "tflops" not in row
    assert reports[-1].failure is None


def test_a_bug_is_a_flagged_row_with_its_traceback():
    (row, sound), reports = drain(opened(StandIn(acts={1: "bug"})), Batch(UNITS[:2]))
    assert (row["status"], row["flags"], sound["status"]) == ("failed", ["internal_error"], "ok")
    assert row["reason"].startswith("ZeroDivisionError: division by zero\nTraceback")
    assert "in _misbehave" in row["reason"] and "tflops" not in row
    assert reports[-1].failure is None


def test_a_bug_outside_the_device_is_not_the_machines_fault(monkeypatch):
    monkeypatch.setattr("tcsweep.workers.actor.point_columns", lambda point: ["no row"])
    _, reports = drain(opened(StandIn()), Batch(UNITS[:1]))
    assert reports[-1].failure.cause is Cause.BUG
    assert "in _do_next" in reports[-1].failure.message


@pytest.mark.parametrize(
    ("outcome", "mistake"),
    [
        ({"status": "ok", "tflop": 1.0}, "tflop"),
        ({"status": "okay"}, "okay"),
        ({"status": "ok", "flags": ["overheated"]}, "overheated"),
    ],
)
def test_a_devices_bad_row_is_a_failed_row_that_names_the_mistake(monkeypatch, outcome, mistake):
    monkeypatch.setattr(StandInDevice, "measure", lambda self, point: outcome)
    (row,), reports = drain(opened(StandIn()), Batch(UNITS[:1]))
    assert (row["status"], row["flags"], reports[-1].failure) == ("failed", ["internal_error"], None)
    assert mistake in row["reason"].partition("Traceback")[0]


def test_a_bug_in_the_control_point_is_told_and_keeps_the_card():
    actor = Actor()
    actor.open(StandIn(acts={0: "bug"}), 60.0, CONTROL)
    (row,), reports = drain(actor, Batch(UNITS[:1]))
    assert row["status"] == "ok"
    assert "control point: ZeroDivisionError: division by zero\nTraceback" in reports[0].warning


@pytest.mark.parametrize(
    ("act", "cause", "words"),
    [
        ("trap", Cause.FAULT, "illegal"),
        ("hang", Cause.FAULT, "timeout_s"),
        ("lack", Cause.MACHINE, "nvdisasm"),
    ],
)
def test_a_breakdown_keeps_the_rows_before_it(act, cause, words):
    rows, reports = drain(opened(StandIn(acts={3: act}), timeout_s=0.5), Batch(UNITS))
    assert [row["iterations"] for row in rows] == [1, 2]
    assert reports[-1].failure.cause is cause
    assert words in reports[-1].failure.message


def test_compiling_does_not_count_against_the_timeout():
    rows, reports = drain(opened(StandIn(compile_s={"here": 0.7}), timeout_s=0.3), Batch(UNITS[:1]))
    assert [row["status"] for row in rows] == ["ok"]
    assert sum(report.compiling_s for report in reports) >= 0.7


def test_units_behind_a_slow_one_are_given_back():
    report = opened(StandIn(acts={2: "hang"})).exchange(Batch(UNITS))
    assert (len(report.rows), report.unfinished, report.failure) == (1, 1, None)


def test_a_rehearsal_measures_nothing():
    rows, reports = drain(opened(StandIn(acts={1: "trap"})), Batch(UNITS[:1], precompile=True))
    assert (rows, reports[-1].failure) == ([], None)


def test_a_broken_card_fails_the_control_point():
    with pytest.raises(DeviceFault, match="ECC"):
        Actor().open(StandIn(broken=("GPU-here-0",)), 60.0, CONTROL)


@pytest.mark.parametrize(("act", "status"), [("wrong", "rejected"), ("unsupported", "unsupported")])
def test_the_control_point_must_be_ok(act, status):
    assert Actor().open(StandIn(), 60.0, CONTROL).gpu_uuid == "GPU-here-0"
    with pytest.raises(DeviceFault, match=f"its control point is {status}: the"):
        Actor().open(StandIn(acts={0: act}), 60.0, CONTROL)


@pytest.mark.parametrize("model", GPUS)
def test_every_gpu_has_the_control_point(model):
    plan = WORKLOADS[CONTROL.workload].plan(CONTROL, GPUS[model])
    assert plan.kernel and plan.expected


@pytest.mark.parametrize("model", ["v100", "h100"])
def test_a_predicting_actor_can_be_replaced(model):
    assert Actor().open(partial(open_predictor, model), 60.0, CONTROL).gpu_model == model


@pytest.mark.parametrize(
    ("place", "is_excused"), [("/site/triton/compiler/compiler.py", True), (None, False)]
)
def test_a_compiler_that_a_users_function_calls_is_not_timed(place, is_excused):
    work = compile("import time; time.sleep(1)", place or f"/tmp/{FOLDER_PREFIX}x/mine.py", "exec")

    class Compiling(StandInDevice):
        def measure(self, point):
            exec(work)
            return super().measure(point)

    rows, reports = drain(
        opened(lambda: Compiling(StandIn(), StandIn()().card), timeout_s=0.3), Batch(UNITS[:1])
    )
    assert (len(rows), reports[-1].failure is None) == (int(is_excused), is_excused)
