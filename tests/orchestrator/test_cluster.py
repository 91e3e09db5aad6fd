"""Runs on real Ray: nodes on loopback, with logical GPUs and stand-in devices."""

import errno
import os
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from unittest import mock

import psutil
import pytest
import ray
from landscape import Landscape
from replay import own_search
from stand_in import NODE_VARIABLE, StandIn, card_of, sweep_of, watts_of
from tcsweep.kernels.errors import Unavailable
from tcsweep.orchestrator import Unfinished, cancel, cards, cluster, resume, run
from tcsweep.orchestrator.errors import CardWarning
from tcsweep.orchestrator.ray import actors, pool
from tcsweep.orchestrator.ray.embedded import LocalNode
from tcsweep.orchestrator.ray.private_api import driver_settings
from tcsweep.results import list_runs, load
from tcsweep.results.store import DamagedFile, parts
from tcsweep.results.store.manifest import Manifest

pytestmark = pytest.mark.hosts

HOST = socket.gethostname()  # Ray's name for every node here


@contextmanager
def node(description, head=None, visible=None):
    gpus = description.count(",") + 1
    # Ray gives up on a silent node after about 15 s, and these three make that 4 s.
    quick = {"period_ms": "1000", "initial_delay_ms": "1000", "failure_threshold": "4"}
    env = {f"RAY_health_check_{name}": value for name, value in quick.items()}
    env |= {NODE_VARIABLE: description, "CUDA_VISIBLE_DEVICES": visible or ",".join(map(str, range(gpus)))}
    with mock.patch.dict(os.environ, env):
        started = LocalNode(gpus, head=head and head.address)
    try:
        assert started.address.startswith("127.0.0.1:")
        yield started
    finally:
        started.stop()


@pytest.fixture(scope="module")
def head():
    """One node, whose two cards of different models are visible in swapped order."""
    with node("head:Alpha,Beta", visible="1,0") as started, driver_settings(), cluster(started.address):
        yield started


@pytest.fixture
def join(head):
    """Adds a node for one test, after which Ray is given the time to miss it."""
    with ExitStack() as stack:
        yield lambda description: stack.enter_context(node(description, head))
    wait_until(lambda: sum(entry["Alive"] for entry in ray.nodes()) == 1)


def wait_until(condition, limit_s=90):
    pause = threading.Event()
    assert any(condition() or pause.wait(0.1) for _ in range(limit_s * 10))


def actors_of(started):
    found = []
    for process in psutil.Process(started.keeper.pid).children(recursive=True):
        with suppress(psutil.Error, IndexError):
            if process.cmdline()[0].startswith("ray::Actor"):
                found.append(process)
    return found


def one_row_each(frame, column, groups, points):
    sizes = frame.groupby([column, "point_id", "repeat"]).size()
    return len(sizes) == len(frame) == groups * points and frame[column].nunique() == groups


def test_three_nodes_with_killed_actors_a_lost_node_and_a_hang(head, join, tmp_path):
    second, third = join("second:Alpha"), join("third:Beta")
    finished = threading.Event()
    killed = []

    def sabotage():
        wait_until(lambda: len(list(tmp_path.glob("*/part-*"))) > 1)
        for victim in random.Random(0).sample(actors_of(head), 1) + actors_of(second):
            victim.kill()
            killed.append(victim)
        third.stop()
        finished.set()

    threading.Thread(target=sabotage).start()
    device = StandIn(point_s=0.02, acts={600: "hang"})
    with pytest.warns(CardWarning, match="retired Stand-in Beta GPU-third-0 on third: its node was lost"):
        done = run(sweep_of(700, timeout_s=2), store=tmp_path, device=device)
    frame = load(tmp_path)
    assert finished.is_set() and len(killed) == 2
    assert one_row_each(frame, "gpu_name", groups=2, points=700)
    assert done.counts == {"ok": 1398, "failed": 2}
    assert set(frame[frame.status == "failed"].iterations) == {600}
    assert [card.host for card in done.retired] == ["third"]
    assert frame.gpu_uuid.nunique() == 4
    assert "GPU-second-0" in set(frame[frame.iterations > 400].gpu_uuid)  # a new actor took the card over


def test_a_search_finds_each_models_own_best(head, tmp_path):
    sweep = own_search({name: {"from": 1, "to": 10} for name in "AB"}, budget=60)
    done = run(sweep, store=tmp_path, device=Landscape(), progress=False)
    frame = load(tmp_path)
    assert not done.pending and not frame.duplicated(["gpu_name", "point_id", "repeat"]).any()
    assert frame.groupby("gpu_name").point_id.nunique().max() <= 60
    assert frame.groupby("gpu_name").time_us.min().tolist() == [10, 10]


def test_under_every_gpu_a_lost_nodes_points_wait_for_resume(head, join, tmp_path):
    spot = join("spot:Gamma")
    device = StandIn(once={50: "lose_node"}, marks=tmp_path)
    sweep = sweep_of(100, placement="every_gpu")
    with pytest.warns(CardWarning, match="node was lost"), pytest.raises(Unfinished) as stopped:
        run(sweep, store=tmp_path / "runs", gpu_model="gamma", device=device)
    first = stopped.value.run
    assert stopped.value.exit_code == first.exit_code == 3
    assert "GPU-spot-0" in str(stopped.value) and f"tcsweep resume {first.id}" in str(stopped.value)
    assert first.pending > 50 and "failed" not in first.counts

    spot.stop()
    join("spot:Gamma")
    done = resume(first.id, store=tmp_path / "runs", device=device)
    assert done.counts == {"ok": 100}
    assert one_row_each(done.to_pandas(), "gpu_uuid", groups=1, points=100)


def test_each_row_carries_its_own_cards_uuid_and_telemetry(head, tmp_path):
    # Both actors are replaced at once, and each must come back on its own card.
    device = StandIn(nvml=True, acts={5: "trap"})
    frame = run(sweep_of(20, placement="every_gpu"), store=tmp_path, device=device).to_pandas()
    assert one_row_each(frame, "gpu_uuid", groups=2, points=20)
    names = {"GPU-head-0": "Stand-in Alpha", "GPU-head-1": "Stand-in Beta"}
    assert (frame.gpu_name == frame.gpu_uuid.map(names)).all()
    ok, failed = frame[frame.status == "ok"], frame[frame.status == "failed"]
    assert (ok.power_w == ok.gpu_uuid.map(watts_of)).all()
    assert failed.iterations.tolist() == [5, 5] and failed.tflops.isna().all()
    assert set(failed.reason) == {"an illegal instruction was encountered (2 tries)"}


def test_a_dead_or_frozen_process_fails_only_its_own_point(head, tmp_path, monkeypatch):
    monkeypatch.setattr(actors, "SILENCE_S", 2.0)
    device = StandIn(acts={3: "die"}, once={20: "freeze"}, marks=tmp_path)
    done = run(sweep_of(30, timeout_s=1), store=tmp_path / "runs", gpus=1, device=device)
    frame = done.to_pandas()
    assert done.counts == {"ok": 29, "failed": 1} and done.exit_code == 1
    assert frame[frame.status == "failed"].iterations.tolist() == [3]


def test_a_broken_card_is_retired_and_blames_no_point(head, tmp_path):
    with (
        pytest.warns(CardWarning, match="retired Stand-in Beta GPU-head-1 on head: uncorrectable ECC"),
        pytest.raises(Unfinished, match="no GPU is left for the points of Stand-in Beta") as stopped,
    ):
        run(sweep_of(10), store=tmp_path, device=StandIn(broken=("GPU-head-1",)))
    assert (stopped.value.run.counts, stopped.value.run.pending) == ({"ok": 10}, 10)


def unopened_of(done):
    return sorted((card["host"], card["reason"]) for card in Manifest.read(done.path).unopened)


def test_a_run_that_waits_tries_a_slow_card_again(head, tmp_path, monkeypatch):
    opened, opening = [], actors.ActorSlot.open

    def too_slow_at_first(slot, *arguments):
        monkeypatch.setattr(actors, "OPEN_LIMIT_S", 120 if opened else 0)
        opened.append(slot)
        return opening(slot, *arguments)

    monkeypatch.setattr(actors.ActorSlot, "open", too_slow_at_first)
    done = run(sweep_of(3), store=tmp_path, gpus=1, wait_s=60, device=StandIn())
    assert (done.counts, unopened_of(done), opened) == ({"ok": 3}, [], opened[:1] * 2)


def test_a_card_that_does_not_open_is_recorded_and_resume_keeps_the_record(head, tmp_path):
    sweep = sweep_of(3, placement="every_gpu")
    with pytest.warns(CardWarning, match=r"without 1 GPU\(s\) on .*: nvdisasm was not found"):
        done = run(sweep, store=tmp_path, device=StandIn(shut={"GPU-head-1": "lack"}))
    entry = {"host": HOST, "reason": "nvdisasm was not found", "gpu_uuid": None, "gpu_name": None}
    assert Manifest.read(done.path).unopened == [entry]
    parts(done.path)[-1].unlink()
    assert set(resume(store=tmp_path, device=StandIn()).to_pandas().gpu_uuid) == {"GPU-head-0"}
    assert Manifest.read(done.path).unopened == [entry]


@pytest.mark.filterwarnings("ignore::tcsweep.orchestrator.errors.CardWarning")
def test_a_second_node_cannot_hide_a_card_or_share_one(head, join, tmp_path):
    join("other:Gamma,Gamma")
    device = StandIn(shut={"GPU-other-1": "die", "GPU-head-1": "lack"})
    done = run(sweep_of(1), store=tmp_path, gpu_model="gamma", device=device)
    assert unopened_of(done) == [(HOST, "the worker process died")]  # the head's other card is no Gamma

    twins = StandIn(card={"gpu_uuid": "GPU-twin-0"})
    with pytest.raises(Unavailable, match="two actors have the GPU GPU-twin-0"):
        cards(device=twins)


def test_a_bug_while_a_card_opens_keeps_its_traceback_and_blames_no_card(head, tmp_path):
    device = StandIn(
        shut={"GPU-head-1": "bug"}, once={2: "trap"}, reopening={"GPU-head-0": "bug"}, marks=tmp_path
    )
    with pytest.warns(CardWarning, match="in _misbehave"), pytest.raises(Unfinished) as stopped:
        run(sweep_of(3), store=tmp_path / "runs", device=device)
    done = stopped.value.run
    assert (done.counts, done.retired) == ({"ok": 1}, ())
    unopened = Manifest.read(done.path).unopened
    assert [card["gpu_uuid"] for card in unopened] == [None, "GPU-head-0"]
    for card in unopened:
        assert card["flags"] == ["internal_error"]
        assert card["reason"].startswith("ZeroDivisionError: division by zero\n")
        assert "in _misbehave" in card["reason"] and "\x1b" not in card["reason"]


def test_a_row_that_ray_cannot_carry_is_a_bug(head, tmp_path):
    done = run(sweep_of(3), store=tmp_path, gpus=1, device=StandIn(acts={2: "unsendable"}))
    (failed,) = done.to_pandas().query("status == 'failed'").itertuples()
    assert (done.counts["ok"], failed.iterations, list(failed.flags)) == (2, 2, ["internal_error"])


def test_a_shared_uuid_names_both_hosts():
    with pytest.raises(Unavailable, match="GPU-a-0, one on a and one on b"):
        pool.check_agreement([card_of("a"), card_of("c"), card_of("b", gpu_uuid="GPU-a-0")])


def test_a_held_card_is_recorded_unless_the_run_has_the_number_that_it_asked_for(head, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "RESERVE_LIMIT_S", 2.0)
    other = ray.util.placement_group([{"GPU": 1}])
    try:
        assert other.wait(60)
        with pytest.warns(CardWarning, match="held by another Ray job"):
            done = run(sweep_of(1), store=tmp_path, device=StandIn())
        assert unopened_of(done) == [(HOST, "held by another Ray job")]
        assert unopened_of(run(sweep_of(1), store=tmp_path, gpus=1, device=StandIn())) == []
    finally:
        ray.util.remove_placement_group(other)


def test_sustained_points_start_on_all_cards_before_any_ends(head, join, tmp_path):
    join("late:Alpha")
    device = StandIn(point_s=1.0, compile_s={"late": 2.0})
    sweep = sweep_of(1, placement="every_gpu", axes={"mode": "sustained"})
    started = run(sweep, store=tmp_path, device=device).to_pandas().started_at
    assert len(started) == 3
    assert (started.max() - started.min()).total_seconds() < device.point_s


def test_cards_are_chosen_by_number_and_model(head):
    assert [card.gpu_uuid for card in cards(gpu_model="BETA", device=StandIn())] == ["GPU-head-1"]
    assert len(cards(gpus=1, device=StandIn())) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpus": 3}, "asked for 3 GPUs, but the cluster has 2"),
        ({"gpus": 2, "gpu_model": "alpha"}, "2 GPUs of the model 'alpha', but found .*1 × Stand-in Beta"),
        ({"device": StandIn(card={"tcsweep_version": "0.0.1"})}, "driver has tcsweep .*, but head has 0.0.1"),
    ],
)
def test_a_refusal_names_what_was_asked_and_found(head, tmp_path, options, message):
    with pytest.raises(Unavailable, match=message):
        run(sweep_of(1), store=tmp_path, **{"device": StandIn()} | options)
    assert not list(tmp_path.iterdir())


def test_cards_held_by_another_job_are_not_waited_for(head, monkeypatch):
    monkeypatch.setattr(pool, "RESERVE_LIMIT_S", 1.0)
    other = ray.util.placement_group([{"GPU": 2}])
    try:
        assert other.wait(60)
        with pytest.raises(Unavailable, match=r"2 GPU\(s\) on .*: held by another Ray job"):
            cards(device=StandIn())
    finally:
        ray.util.remove_placement_group(other)


def test_two_runs_share_a_store_at_the_same_time(head, tmp_path):
    options = {"store": tmp_path, "gpus": 1, "device": StandIn(point_s=0.02), "progress": False}
    threads = [threading.Thread(target=run, args=[sweep_of(100)], kwargs=options) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert one_row_each(load(tmp_path), "run_id", groups=2, points=100)


def groups_in(state):
    """The bundles of each placement group that asks for GPUs."""
    groups = [group for group in ray.util.placement_group_table().values() if group["state"] == state]
    return [list(group["bundles"].values()) for group in groups if "GPU" in group["bundles"][0]]


def state_of(store):
    return list(store.glob("*/_manifest.json")) and list_runs(store)[-1]["state"]


def test_runs_that_each_need_every_card_take_turns_and_hold_no_more_than_they_need(head, tmp_path):
    options = {"store": tmp_path, "device": StandIn(), "progress": False}
    with ThreadPoolExecutor() as threads:
        both = [threads.submit(run, sweep_of(5), gpus=2, **options) for _ in range(2)]
        assert [future.result().counts for future in both] == [{"ok": 10}] * 2
        actors.idle_actors.release()
        wait_until(lambda: not groups_in("CREATED"))
        one, most = threads.submit(run, sweep_of(5), gpus=1, **options), 0
        while not one.done():
            most = max(most, len(groups_in("CREATED") + groups_in("PENDING")))
    assert (most, one.result().counts) == (1, {"ok": 5})


def test_a_run_that_waits_states_its_demand_and_can_be_cancelled_and_resumed(head, tmp_path):
    options = {"store": tmp_path, "device": StandIn()}
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(run, sweep_of(5), gpus=3, wait_s=100, **options)
        wait_until(lambda: groups_in("PENDING") == [[{"GPU": 1.0}] * 3])
        assert (state_of(tmp_path), groups_in("CREATED")) == ("waiting", [])
        stopped = cancel(store=tmp_path)
        assert (stopped.exit_code, stopped.pending, waiting.exception().run.id) == (130, 5, stopped.id)
    assert (state_of(tmp_path), groups_in("PENDING")) == ("stopped", [])
    with pytest.raises(Unfinished, match=r"3 GPUs and waited 0\.1 s, but the cluster has 2 .*tcsweep resume"):
        resume(wait_s=0.1, **options)


def test_a_card_that_is_freed_joins_and_a_new_model_gets_the_whole_sweep(head, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "RESERVE_LIMIT_S", 0.5)
    other = ray.util.placement_group([{"GPU": 1}])
    assert other.wait(60)
    store, device = tmp_path / "runs", StandIn(acts={10: "pause"}, marks=tmp_path)
    with ThreadPoolExecutor() as threads, pytest.warns(CardWarning, match="held by another Ray job"):
        going = threads.submit(run, sweep_of(300), store=store, device=device)
        wait_until(lambda: state_of(store))
        ray.util.remove_placement_group(other)
        wait_until(lambda: list_runs(store)[0]["expected_rows"] == 600)
        (tmp_path / "go on").touch()
        done = going.result()
    manifest = Manifest.read(done.path)
    assert (manifest.expected_rows, len(manifest.cards), manifest.unopened) == (600, 2, [])
    assert one_row_each(done.to_pandas(), "gpu_name", groups=2, points=300)


def test_resume_finishes_after_a_full_disk_and_a_damaged_part(head, tmp_path, monkeypatch):
    writes, fsync = count(), os.fsync

    def filling(descriptor):
        is_part = os.path.realpath(f"/proc/self/fd/{descriptor}").endswith("_part.tmp")
        if is_part and next(writes) > 1:  # the empty part and one with rows
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        with pytest.raises(Unfinished, match=r"No space left.*tcsweep resume") as stopped:
            run(sweep_of(200, repeats=2), store=tmp_path, gpus=1, tag="night", device=StandIn(point_s=0.01))
    first = stopped.value.run
    assert 0 < len(load(tmp_path)) == 400 - first.pending < 400

    with pytest.raises(Unavailable, match=r"kernels_hash was .* and is now changed on head"):
        resume("night", store=tmp_path, device=StandIn(card={"kernels_hash": "changed"}))
    assert resume("night", store=tmp_path, device=StandIn()).counts == {"ok": 400}
    assert resume("night", store=tmp_path, device=None).counts == {"ok": 400}  # nothing is opened

    [victim] = parts(first.path)
    victim.write_bytes(victim.read_bytes()[:-9])
    with pytest.warns(DamagedFile, match=victim.name):
        resume("latest", store=tmp_path, device=StandIn())
    frame = load(tmp_path)
    assert one_row_each(frame, "gpu_name", groups=1, points=400)
    assert set(frame.tag) == {"night"}


def test_a_session_that_the_caller_opened_stays_open(head):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with cluster(f"127.0.0.1:{unused.getsockname()[1]}"):
            pass
    assert ray.is_initialized()
