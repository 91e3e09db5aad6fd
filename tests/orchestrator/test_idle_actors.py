"""The actors that one `cluster()` keeps between its runs, on an embedded node with two stand-in cards."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import ray
from ray.util.placement_group import placement_group, remove_placement_group
from stand_in import StandIn, sweep_of
from tcsweep.kernels.errors import BadInput
from tcsweep.orchestrator import cards, cluster, run
from tcsweep.orchestrator.ray import actors
from tcsweep.orchestrator.ray.actors import idle_actors
from tcsweep.orchestrator.ray.pool import ActorPool
from tcsweep.orchestrator.request import GpuRequest
from test_embedded import comes_true

DEVICE = StandIn(tells_pid=True)


@pytest.fixture(scope="module", autouse=True)
def session():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
        with cluster("local", gpus=2, hold_s=0):
            yield


@pytest.fixture
def pids(tmp_path):
    def of_a_run(device=DEVICE, points=4, gpus=1, **fields):
        done = run(sweep_of(points, **fields), store=tmp_path, device=device, gpus=gpus, progress=False)
        assert done.counts == {"ok": points}
        return {int(card.driver_version) for card in done.cards}

    return of_a_run


def are_given_back(pids):
    return comes_true(
        lambda: not any(map(psutil.pid_exists, pids)) and ray.available_resources().get("GPU") == 2,
        limit_s=30,
    )


def test_runs_share_actors_until_the_cluster_ends(pids):
    with cluster():
        both = {int(card.driver_version) for card in cards(device=DEVICE)}
        assert pids(gpus=None) == both and len(both) == 2
        assert pids() < both and pids(gpus=2) == both  # the card that a run does not need stays too
        with ThreadPoolExecutor(3) as threads:
            assert set().union(*threads.map(lambda _: pids(), range(3))) <= both
    assert are_given_back(both)


def test_without_a_cluster_or_after_its_hold_nothing_is_kept(pids):
    assert are_given_back(pids())
    with cluster(hold_s=0.1):
        assert are_given_back(pids())
    for wrong in (-1, None):
        with pytest.raises(BadInput, match="hold_s"), cluster(hold_s=wrong):
            pass


def test_whatever_waits_for_a_gpu_gets_it(pids):
    with cluster():
        pids(gpus=2)
        # Its environment also shows that the embedded node's one real agent works.
        options = {"num_gpus": 1, "num_cpus": 0, "runtime_env": {"env_vars": {"A": "set"}}}
        task = ray.remote(**options)(lambda: os.getenv("A"))
        assert ray.get(task.remote(), timeout=60) == "set"
        pids(gpus=2)
        group = placement_group([{"GPU": 1}])
        assert group.wait(60)
        remove_placement_group(group)


def test_an_actor_is_replaced_if_it_died_or_froze_or_its_code_is_another(pids, tmp_path, monkeypatch):
    (library := tmp_path / "a_library.py").write_text("A = 1")
    device = replace(DEVICE, imports=str(library))
    with cluster():
        (first,) = pids()
        (second,) = pids(device)
        assert pids(device) == {second}
        library.write_text("A = 2")
        (third,) = pids(device)
        psutil.Process(third).kill()
        (fourth,) = pids(device)
        psutil.Process(fourth).suspend()
        monkeypatch.setattr(actors, "REOPEN_LIMIT_S", 0.5)
        assert len({first, second, third, fourth, *pids(device)}) == 5


def test_a_kept_actor_follows_the_working_folder(pids, tmp_path, monkeypatch):
    with cluster():
        (first,) = pids()
        monkeypatch.chdir(tmp_path)
        assert pids() == {first} and psutil.Process(first).cwd() == str(tmp_path)


def test_a_models_new_actor_supersedes_its_old_one():
    with cluster():
        seen = []
        for workload in (None, SimpleNamespace(name="another", is_builtin=False)):
            with ActorPool(GpuRequest(1, None, "", predict=["h100"]), DEVICE, 60.0, workload) as pool:
                pool.acquire()
            seen += [slot.actor for slot in idle_actors.expiries]
        assert len(seen) == len(set(seen)) == 2


def test_a_kept_actor_has_the_next_runs_timeout(pids, tmp_path):
    device = replace(DEVICE, acts={2: "hang"})
    with cluster():
        pids(device, points=1, timeout_s=3600)
        done = run(sweep_of(2, timeout_s=0.2), store=tmp_path, device=device, gpus=1, progress=False)
    assert done.counts == {"ok": 1, "failed": 1}


def test_a_prediction_keeps_its_actor_and_sees_an_edited_header(tmp_path):
    (tmp_path / "k.cu").write_text('#include "k.h"\nextern "C" __global__ void k(float* y) { *y = VALUE; }')
    output = "{name: y, type: f32, size: 1, output: true}"
    kernel = f"{{source: k.cu, entry: k, grid: 1, flops: 1, arguments: [{output}]}}"
    (tmp_path / "spec.yaml").write_text(f"workload: custom\nkernel: {kernel}")
    found, kept = [], set()
    with cluster():
        for value in ("1", "oops", "2", "1"):
            (tmp_path / "k.h").write_text(f"#define VALUE {value}")
            done = run(tmp_path / "spec.yaml", store=tmp_path / "runs", predict="h100", progress=False)
            found += done.to_pandas()[["status", "sass_hash"]].values.tolist()
            kept |= {slot.actor for slot in idle_actors.expiries}
    assert [status for status, _ in found] == ["predicted", "failed", "predicted", "predicted"]
    assert found[0] == found[3] != found[2] and len(kept) == 1
