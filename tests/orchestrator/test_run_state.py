"""Which GPUs may join or resume a run, and how long it has left. No Ray is started."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from unittest.mock import Mock

import pytest
from stand_in import card_of, sweep_of
from synthetic import STORE_V1
from tcsweep.kernels.errors import Unavailable
from tcsweep.orchestrator.driver.loop import RunLoop
from tcsweep.orchestrator.driver.progress import Progress
from tcsweep.orchestrator.driver.run_state import RunState
from tcsweep.orchestrator.driver.scheduler import QueueState
from tcsweep.orchestrator.errors import NODE_LOST, CardWarning
from tcsweep.orchestrator.ray.actors import ActorSlot
from tcsweep.orchestrator.request import RunOptions, new_manifest
from tcsweep.results.store import find_run, parts
from tcsweep.results.store.manifest import Manifest
from tcsweep.sweeps import Sweep


class Started:
    """A run of 10 points that has one GPU, on the host `a`."""

    def __init__(self, run_dir, held, placement="per_model", gpus=None):
        sweep = sweep_of(10, placement=placement)
        self.state = RunState(run_dir, held, {}, new_manifest(sweep, gpus=gpus), sweep)
        self.pool = Mock(nodes={"a": {}}, cards={ActorSlot("a"): card_of("a")}, acquire=lambda *_, **__: [])
        self.loop = RunLoop(self.state, self.pool, RunOptions(None, 0, None, progress=False))
        self.loop.acquire_gpus()
        (self.first,) = self.loop.scheduler.working

    def admits(self, host, index=0, model="Alpha", node=None, **fields):
        slot = ActorSlot(node or host, host)
        self.loop.admit(slot, card_of(host, index, model, **fields))
        return slot in self.loop.scheduler.queues


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(tmp_path, held):
    return lambda *arguments, **options: Started(tmp_path, held, *arguments, **options)


@pytest.mark.parametrize(
    ("placement", "model", "rows"),
    [("per_model", "Alpha", 10), ("per_model", "Beta", 20), ("every_gpu", "Alpha", 20)],
)
def test_a_new_group_brings_the_whole_sweep(start, tmp_path, placement, model, rows):
    run = start(placement)
    assert run.admits("b", model=model)
    run.state.save()
    manifest = Manifest.read(tmp_path)
    assert (manifest.expected_rows, len(manifest.cards)) == (rows, 2)


def test_a_resumed_burn_in_wants_the_gpus_that_have_finished_their_round_too(tmp_path, held):
    sweep = sweep_of(2, placement="every_gpu", duration_s=60, axes={"mode": "sustained"})
    state, cards = RunState(tmp_path, held, {}, new_manifest(sweep), sweep), [card_of("a"), card_of("b")]
    state.begin(cards, [])
    state.backlogs[cards[0].gpu_uuid].take(2)
    state.is_resumed = True
    assert len(state.open_groups()) == 1 and all(map(state.gpu_request().wants, cards))


def test_under_every_gpu_a_card_does_not_join_after_the_rest_of_its_node(start):
    assert not start("every_gpu").admits("a", 1)


def test_under_gpus_a_card_only_replaces_a_lost_one_of_its_model(start):
    run = start(gpus=1)
    assert not run.admits("b")
    run.first.state = QueueState.RETIRED
    assert not run.admits("b", model="Beta") and run.admits("b")


def test_a_retired_card_returns_only_with_a_restarted_node_and_is_counted_once(start):
    run = start("every_gpu")
    run.first.state = QueueState.RETIRED
    assert run.loop.starved_groups() == ["GPU-a-0"]
    assert not run.admits("a") and run.admits("a", node="a again")
    result = run.loop.result()
    assert (run.loop.starved_groups(), result.retired, result.cards) == ([], (), (card_of("a"),))
    assert result.expected_rows == 10


def test_a_card_whose_node_restarted_waits_until_ray_has_missed_the_old_node(start):
    run = start()
    assert not run.admits("a", node="a again") and not run.pool.pass_over.called
    with pytest.warns(CardWarning, match="its node was lost"):
        run.loop.scheduler.on_reply(run.first.slot, NODE_LOST)
    assert run.admits("a", node="a again")


@pytest.mark.parametrize(
    ("model", "name"), [("Alpha", "driver_version"), ("Beta", "kernels_hash"), ("Alpha", "tcsweep_version")]
)
def test_a_card_whose_rows_would_differ_is_told_why(start, model, name):
    with pytest.warns(CardWarning, match=f"{name} was"):
        assert not start().admits("b", 0, model, **{name: "other"})


def test_the_time_left_is_the_slowest_groups(start, monkeypatch):
    run = start()
    assert run.admits("b", model="Beta")
    slow, quick = (
        {"gpu_name": "Stand-in Alpha", "status": "ok"},
        {"gpu_name": "Stand-in Beta", "status": "ok"},
    )
    run.state.add_rows([slow] * 2)
    progress, clock = Progress(run.state, shown=False), Mock(return_value=0.0)
    monkeypatch.setattr("tcsweep.orchestrator.driver.progress.time", Mock(monotonic=clock))
    assert progress.eta_s() is None
    run.state.add_rows([slow])
    run.state.add_rows([quick] * 5)
    clock.return_value = 10.0
    assert progress.eta_s() == 70


@pytest.fixture
def resumed(tmp_path, held):
    """An unfinished run of the first release."""
    run_dir = shutil.copytree(find_run(STORE_V1, "h100-quickstart"), tmp_path / "run")
    parts(run_dir)[-1].unlink()
    return RunState(run_dir, held, {})


def test_a_finished_run_stays_finished_though_all_has_gained_values(tmp_path, held):
    state = RunState(shutil.copytree(find_run(STORE_V1, "h100-instructions"), tmp_path / "run"), held, {})
    assert state.sweep.count() == state.manifest.expected_rows < Sweep.load("instructions").count()
    assert not state.open_groups() and not state.result().pending


def test_what_changes_no_number_may_change(resumed):
    card = replace(resumed.cards[0], tcsweep_version=version("tcsweep"), host="other", gpu_uuid="GPU-another")
    assert card.tcsweep_version != resumed.cards[0].tcsweep_version and resumed.gpu_request().wants(card)
    resumed.begin([card], [])


@pytest.mark.parametrize(
    "name",
    ["kernels_hash", "nvrtc_version", "nvdisasm_version", "driver_version", "power_limit_w", "sm_count"],
)
def test_what_can_change_a_number_is_refused_by_name(resumed, name):
    was = getattr(resumed.cards[0], name)
    with pytest.raises(Unavailable, match=f"{name} was {was} and is now 7 on .*can change a number"):
        resumed.begin([replace(resumed.cards[0], **{name: 7})], [])
