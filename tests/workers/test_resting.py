"""What an actor drops between two runs, and when it can serve no other. No Ray is needed."""

import sys
from unittest import mock

import pytest
from measuring import mma, own_points
from stand_in import StandIn, StandInDevice, card_of, sweep_of
from tcsweep.kernels.python import loader
from tcsweep.kernels.user_kernel import Code
from tcsweep.orchestrator.driver.backlog import tasks_of
from tcsweep.workers.actor import Actor, Batch, Task, open_card
from tcsweep.workers.device import DeviceFault
from test_actor import drain, opened

Y = {"name": "y", "type": "f32", "size": 1, "output": True}


@pytest.fixture(autouse=True)
def as_a_new_process(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(loader, "_entered", set())
    monkeypatch.setattr("tcsweep.workers.edited_code._LOADED_AT", float("inf"))
    # Only torch is put back: compiled modules, such as CuPy's, break when they are imported a second time.
    monkeypatch.delitem(sys.modules, "torch", raising=False)


def resting_device():
    device = StandInDevice(StandIn(), card_of(power_limit_w=700.0))
    device.rest, device.wake = mock.Mock(), lambda: setattr(device, "card", card_of(power_limit_w=350.0))
    return device


def measure(actor, point):
    return drain(actor, Batch([Task(point, 0)]))[0][0]


def test_the_device_hears_of_own_kernels_and_the_next_rows_have_the_card_as_it_is_then():
    device = resting_device()
    actor, limits = opened(lambda: device), []
    for point in (mma(), own_points("__global__ void k(float* y) {}", [Y])[0], mma()):
        limits.append(measure(actor, point)["power_limit_w"])
        assert actor.rest() and actor.reopen(60.0).power_limit_w == 350
    assert limits == [700, 350, 350]
    assert [call.kwargs["after_custom_kernels"] for call in device.rest.mock_calls] == [False, True, False]


@pytest.mark.parametrize("act", ["trap", "hang"])
def test_an_actor_that_broke_down_cannot_rest(act):
    actor = opened(StandIn(acts={1: act}), timeout_s=0.1)
    drain(actor, Batch(list(tasks_of(sweep_of(1)))))
    assert not actor.rest()


def test_nor_can_one_whose_card_fails_meanwhile():
    device = resting_device()
    device.rest.side_effect = DeviceFault
    assert not opened(lambda: device).rest()


def test_a_reference_is_imported_anew_with_the_data_that_it_reads(tmp_path):
    actor, found = opened(StandIn()), []
    siblings = {"golden.py": f"VALUE = open({str(tmp_path / 'golden')!r}).read()"}
    for value in "12":
        (tmp_path / "golden").write_text(value)
        found.append(loader.load(Code("reference.py", "from golden import VALUE", "", siblings)).VALUE)
        assert actor.rest()
    assert found == ["1", "2"]


def test_a_timed_function_or_torch_takes_a_new_process():
    with mock.patch.dict(sys.modules, torch=mock.Mock()):
        assert opened(StandIn()).rest()  # no user's code has seen it
        loader.load(Code("reference.py", "", "reference"))
        assert not opened(StandIn()).rest()
    loader.Function(Code("f.py", "def f(): pass", "f"), is_timed=True)
    assert not opened(StandIn()).rest()


def test_an_edit_to_one_of_our_headers_takes_a_new_process(tmp_path, monkeypatch):
    (tmp_path / "a.cuh").touch()
    monkeypatch.setattr("tcsweep.workers.edited_code.KERNELS_DIR", tmp_path)
    monkeypatch.setattr(
        "tcsweep.workers.edited_code._LOADED_AT", (tmp_path / "a.cuh").stat().st_ctime - 0.001
    )
    assert opened(StandIn()).reopen(60.0) is None


@pytest.mark.gpu
def test_a_rested_card_frees_its_memory_and_measures_again():
    import cupy

    (point,) = own_points("__global__ void k(float* y) { *y = 1; }", [Y], "np.ones(1)", grid=1)
    actor = Actor()
    actor.open(open_card, 60.0)
    for _ in range(2):
        assert measure(actor, mma(operands="global"))["status"] == measure(actor, point)["status"] == "ok"
        held = cupy.get_default_memory_pool().total_bytes()
        assert actor.rest() and actor.reopen(60.0)
        assert held - cupy.get_default_memory_pool().total_bytes() > 2**26
