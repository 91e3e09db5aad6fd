"""Which cards may join a run that is under way, and how long it has left. No Ray is started."""

from dataclasses import asdict, replace

import pytest
from stand_in import card_of, sweep_of
from tcsweep.orchestrator.driver.progress import Pace
from tcsweep.orchestrator.driver.resume_state import ResumeState
from tcsweep.orchestrator.driver.state import RunState
from tcsweep.orchestrator.ray.pool import ActorSlot
from tcsweep.orchestrator.request import new_manifest
from tcsweep.orchestrator.scheduling.scheduler import State


def slot(host, index=0, model="Alpha", node=None, **fields):
    return ActorSlot(None, node or host, host, card=card_of(host, index, model, **fields))


@pytest.fixture
def roster_of(tmp_path):
    def begin(placement="per_model", gpus=None):
        sweep, first = sweep_of(10, placement=placement), slot("a")
        manifest = new_manifest(sweep, address=None, gpus=gpus, gpu_model=None, predict=None, tag=None)
        manifest = replace(manifest, cards=[asdict(first.card)])
        roster = RunState(sweep, manifest, ResumeState.read(tmp_path, manifest, sweep), grows=not gpus)
        roster.enlist(first)
        roster.begin(["a"], [])
        return roster

    return begin


@pytest.mark.parametrize(
    ("placement", "model", "rows"),
    [("per_model", "Alpha", 10), ("per_model", "Beta", 20), ("every_gpu", "Alpha", 20)],
)
def test_a_new_group_brings_the_whole_sweep(roster_of, placement, model, rows):
    roster, new = roster_of(placement), slot("b", model=model)
    assert roster.has_room(new) and not roster.objection(new.card)
    roster.enlist(new)
    assert (roster.manifest.expected_rows, len(roster.manifest.cards)) == (rows, 2)


def test_under_every_gpu_a_card_does_not_join_after_the_rest_of_its_node(roster_of):
    assert not roster_of("every_gpu").has_room(slot("a", 1))


def test_under_gpus_a_card_only_replaces_a_lost_one_of_its_model(roster_of):
    roster = roster_of(gpus=1)
    assert not roster.has_room(slot("b"))
    roster.queues[0].state = State.RETIRED
    assert roster.has_room(slot("b")) and not roster.has_room(slot("b", model="Beta"))


def test_a_retired_card_returns_only_with_a_restarted_node_and_is_counted_once(roster_of):
    roster, back = roster_of("every_gpu"), slot("a", node="a again")
    assert roster.twin(back) is roster.queues[0]
    roster.queues[0].state = State.RETIRED
    assert (roster.starved(), roster.has_room(slot("a")), roster.has_room(back)) == (["GPU-a-0"], False, True)
    roster.enlist(back)
    assert (roster.starved(), roster.retired, roster.cards) == ([], (), (back.card,))
    assert roster.manifest.expected_rows == 10


@pytest.mark.parametrize(
    ("model", "name"), [("Alpha", "driver_version"), ("Beta", "kernels_hash"), ("Alpha", "tcsweep_version")]
)
def test_a_card_whose_rows_would_differ_is_told_why(roster_of, model, name):
    assert f"{name} was" in roster_of().objection(card_of("b", 0, model, **{name: "other"}))


def test_the_time_left_is_the_slowest_groups(monkeypatch):
    monkeypatch.setattr("time.monotonic", iter([0.0, 10.0]).__next__)
    pace = Pace(100, {"slow": 20})
    assert pace.eta_s(["slow", "quick"]) is None
    pace.add("slow", 10)
    pace.add("quick", 50)
    assert pace.eta_s(["slow", "quick"]) == 70
