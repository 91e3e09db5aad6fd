"""A fleet's check from the run to the verdicts, on real Ray with mock GPUs."""

import os
import socket
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
from ray import cloudpickle
from stand_in import StandIn, StandInDevice, sweep_of
from tcsweep.orchestrator import Interrupted, Unfinished, cancel, cluster, resume, run
from tcsweep.orchestrator.errors import CardWarning
from tcsweep.orchestrator.ray import actors
from tcsweep.orchestrator.ray.private_api import driver_settings
from tcsweep.results import fleet, list_runs, query
from tcsweep.results.store.manifest import Manifest
from tcsweep.sweeps import Sweep
from test_cluster import node, wait_until

cloudpickle.register_pickle_by_value(sys.modules[__name__])

SUSTAINED = {"placement": "every_gpu", "axes": {"mode": "sustained"}}
STEADY = {"time_us": 50.25, "noise": 0.001}


@dataclass
class Fleet(StandIn):
    odd: dict = field(default_factory=dict)  # by UUID: what it does at one point, the first time

    def __call__(self):
        card = super().__call__().card
        return FleetDevice(self, replace(card, host=socket.gethostname()))  # as Ray names every node here


class FleetDevice(StandInDevice):
    def measure(self, point):
        act, mark = (
            self.script.odd.get(self.card.gpu_uuid),
            Path(self.script.marks or "") / self.card.gpu_uuid,
        )
        if not act or point.axes["instruction"] != "wmma" or mark.exists():
            return super().measure(point) | STEADY
        mark.touch()
        self._misbehave(act)
        return super().measure(point) | STEADY | {"tflops": 80.0}

    def health(self):
        return {"gpu_index": int(os.environ["CUDA_VISIBLE_DEVICES"]), "ecc_corrected": 3, "xids": []}


def started(stack, hosts, gpus):
    head = None
    for number in range(hosts):
        one = stack.enter_context(node(f"h{number}:{','.join(['Alpha'] * gpus)}", head))
        head = head or one
    stack.enter_context(driver_settings())
    stack.enter_context(cluster(head.address))


def causes(verdicts):
    return {line.gpu_uuid: line.cause for line in verdicts.cards.itertuples() if line.verdict != "ok"}


@pytest.mark.parametrize(("hosts", "gpus"), [(1, 7), pytest.param(8, 8, marks=pytest.mark.hosts)])
def test_fleet_names_the_dead_the_slow_the_faulting_and_the_wrong_gpu(tmp_path, monkeypatch, hosts, gpus):
    monkeypatch.setattr(actors, "OPEN_LIMIT_S", 900)  # 64 processes start on one machine
    dead, slow, faulting, wrong = (f"GPU-h{index % hosts}-{index}" for index in (1, 3, 4, 6))
    device = Fleet(shut={dead: "lack"}, odd={slow: "slow", faulting: "trap", wrong: "wrong"}, marks=tmp_path)
    store, total, points = tmp_path / "runs", hosts * gpus, Sweep.load("fleet-check").count()
    with ExitStack() as stack:
        started(stack, hosts, gpus)
        with pytest.warns(CardWarning):
            done = run("fleet-check", store=store, gpus=total, wait_s=600, device=device, progress=False)
    verdicts = fleet(done.id, store)
    named = verdicts.cards.fillna({"gpu_uuid": "unnamed"}).set_index("gpu_uuid")
    assert (named.verdict[slow], named.cause["unnamed"]) == ("slow", "not opened: nvdisasm was not found")
    assert causes(verdicts)[faulting] == "1 fault: an illegal instruction was encountered"
    assert causes(verdicts)[wrong] == f"rejected in 1 of {points} rows: the answer is wrong"
    assert verdicts.counts == {"failed": 3, "slow": 1, "inconclusive": 0, "too_few": 0, "ok": total - 4}
    assert (done.exit_code, done.pending, verdicts.exit_code) == (1, 0, 1)
    cards = query("FROM cards WHERE gpu_uuid IS NOT NULL", store).set_index("gpu_uuid")
    assert cards.ok_rows.drop(wrong).tolist() == [points] * (total - 2)
    assert cards.faults.map(len).sum() == len(cards.faults[faulting]) == 1
    assert (cards.ecc_corrected_after == 3).all() and cards.gpu_index[slow] == 3


@pytest.fixture(scope="class")
def three_gpus():
    with ExitStack() as stack:
        started(stack, 1, 3)
        yield


@pytest.mark.usefixtures("three_gpus")
class TestThreeGpus:
    def test_gpus_says_how_many_to_expect_and_leaves_none_out(self, tmp_path):
        sweep = sweep_of(2, **SUSTAINED)
        done = run(sweep, store=tmp_path, gpus=2, device=Fleet())
        assert (done.counts, done.exit_code, fleet(done.id, tmp_path).exit_code) == ({"ok": 6}, 0, 0)
        with pytest.warns(CardWarning, match="expected 4 GPUs, and going on with 3"):
            done = run(sweep, store=tmp_path, gpus=4, wait_s=1, device=Fleet())
        assert (done.counts, done.exit_code) == ({"ok": 6}, 1) and done.times.startup_s > 1
        assert list(causes(fleet(done.id, tmp_path)).values()) == ["missing: --gpus was 4, and 3 were found"]

    def test_a_gpu_that_dies_in_a_burn_in_leaves_the_others_to_finish(self, tmp_path):
        sweep, device = sweep_of(2, duration_s=1, **SUSTAINED), Fleet(point_s=0.1, broken=("GPU-h0-1",))
        with pytest.warns(CardWarning, match="retired"), pytest.raises(Unfinished, match="GPU-h0-1"):
            run(sweep, store=tmp_path, device=device)
        lines = fleet("latest", tmp_path).cards
        assert lines.verdict.tolist() == ["failed", "too_few", "too_few"]
        assert lines.cause[0] == "4 faults: uncorrectable ECC error"

    def test_a_burn_in_goes_round_and_an_interrupted_one_blames_nobody(self, tmp_path):
        def interrupt():
            wait_until(lambda: any(tmp_path.glob("*/part-000001*")) and list_runs(tmp_path)[0]["rows"] > 12)
            cancel(store=tmp_path)

        (other := threading.Thread(target=interrupt)).start()
        with pytest.raises(Interrupted) as stopped:
            run(
                sweep_of(4, **SUSTAINED),
                overrides=["duration_s=4"],
                store=tmp_path,
                device=Fleet(point_s=0.1),
            )
        other.join()
        assert fleet("latest", tmp_path).counts["failed"] == 0 and stopped.value.run.counts["ok"] > 12
        assert stopped.value.run.exit_code == 130
        done = resume(store=tmp_path, device=Fleet(point_s=0.1))
        rounds_s, rows = Manifest.read(done.path).rounds_s, done.to_pandas()
        assert sum(rounds_s) < 4 and len(rows) == 12 * (len(rounds_s) + 1) > stopped.value.run.counts["ok"]
        assert not rows.duplicated(["gpu_uuid", "point_id", "repeat"]).any()
        assert fleet("latest", tmp_path).passed
