"""`wait` and `cancel` tell a run's true end, whatever was done to its folder. No Ray is started."""

import pickle
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import Mock

import pytest
from stand_in import card_of
from synthetic import MAIN, command, driven, grid, write_run
from tcsweep.kernels.errors import Exit, Unavailable
from tcsweep.orchestrator import Interrupted, Run, Unfinished, api, cancel, wait
from tcsweep.orchestrator.driver.run_state import RunState
from tcsweep.orchestrator.jobs import detached, follow
from tcsweep.orchestrator.ray.session import split_credentials
from tcsweep.orchestrator.request import new_manifest
from tcsweep.results import list_runs
from tcsweep.results.store import lock, parts
from tcsweep.results.store.lock import sole_driver
from tcsweep.results.store.manifest import MANIFEST_NAME
from tcsweep.sweeps import Sweep

pytestmark = pytest.mark.filterwarnings("ignore::tcsweep.results.store.CopiedRows")

ROWS, CARDS = grid(), [vars(card_of())]


@pytest.fixture
def run(tmp_path):
    """Has 5 of its 16 rows."""
    return driven(write_run(tmp_path / "store", "run", [], cards=CARDS, expected_rows=16), ROWS[:5])


@pytest.fixture
def both(run, tmp_path):
    """The store, after a backup of it."""
    return [shutil.copytree(run.parent, tmp_path / "backup"), run.parent]


def test_a_backup_does_not_hide_the_live_driver(run, both):
    with ThreadPoolExecutor() as pool:
        with ExitStack() as held:
            sweep = Sweep.load("quickstart")
            state = RunState(run, held, {}, new_manifest(sweep), sweep)
            state.lock()
            assert list_runs(both)[0]["state"] == "waiting"
            cancelled = pool.submit(cancel, store=both)
            assert state.stop.wait(30)
            state.lock().publish(exit_code=130)
        assert (cancelled.result().path, cancelled.result().exit_code) == (run, 130)


def test_a_backup_does_not_hide_the_end(run, both):
    driven(run, ROWS[5:])
    done = wait(store=both)
    assert (done.path, done.counts, done.exit_code) == (run, {"ok": 16}, 0)


def test_wait_counts_the_rows_of_all_copies_as_runs_does(run, both):
    driven(both[0] / "run", ROWS[5:9])
    driven(run, ROWS[9:])
    assert (list_runs(both)[0]["state"], wait(store=both).exit_code) == ("finished", 0)


def test_a_run_that_vanishes_under_wait_has_not_succeeded(run, monkeypatch):
    monkeypatch.setattr(follow, "say", lambda *_: run.rename(run.with_name("elsewhere")))
    with sole_driver(run), pytest.raises(Unavailable, match="moved or deleted"):
        wait(store=run.parent)


def test_a_run_with_only_its_rows_has_not_succeeded(run):
    for path in [run / MANIFEST_NAME, *run.glob("_driver*")]:
        path.unlink()
    code, _, err = command("wait", "latest", store=run.parent)
    assert code == 3 and "is stopped, and has no manifest" in err


def test_a_run_without_a_record_is_stopped_as_runs_says(run):
    for path in run.glob("_driver*"):
        path.unlink()
    done = wait(store=run.parent)
    assert (done.cause, done.exit_code) == (list_runs(run.parent)[0]["state"], 3)


def test_missing_rows_are_exit_3_whatever_the_driver_ended_with(run):
    with sole_driver(run) as driver:
        driver.publish(exit_code=1)
    parts(run)[-1].unlink()
    assert wait(store=run.parent).exit_code == 3


@pytest.mark.filterwarnings("ignore::tcsweep.results.store.DamagedFile")
def test_a_damaged_page_of_any_column_fails_wait(run):
    driven(run, ROWS[5:])
    assert wait(store=run.parent).exit_code == 0
    data = bytearray(parts(run)[-1].read_bytes())
    data[30] ^= 1
    parts(run)[-1].write_bytes(data)
    code, _, err = command("wait", "latest", store=run.parent)
    assert code == 1 and "1 damaged file" in err and "tcsweep resume" in err


def test_neither_command_claims_what_it_does_not_know(run):
    with pytest.raises(Unavailable), sole_driver(run):
        raise Unavailable("no GPU is left")
    code, out, _ = command("wait", "latest", store=run.parent)
    assert code == 3 and "5 rows" in out and "Nothing was left" not in out
    assert "has ended: no GPU is left; 11 of 16" in command("cancel", "latest", store=run.parent)[1]


def test_a_tag_s_runs_are_all_followed_and_the_worst_decides(run):
    for name, rows in (("cut", ROWS[:1]), ("whole", ROWS)):
        write_run(run.parent, name, rows, tag="night", sweep=name, cards=CARDS, expected_rows=16)
    assert wait("night", store=run.parent).id == "cut"
    code, out, err = command("wait", "night", store=run.parent)
    assert code == 3 and "Run whole has finished" in out and "tcsweep resume cut" in err
    assert "Run cut has ended" in command("cancel", "night", store=run.parent)[1]


def test_cancel_gives_up_on_a_frozen_driver_and_its_request_stays(run, monkeypatch):
    monkeypatch.setenv("TCSWEEP_LEASE_S", "0.2")
    monkeypatch.setattr(lock.WriteLock, "_beat", lambda _: None)
    with sole_driver(run):
        code, _, err = command("cancel", "latest", store=run.parent)
    assert code == 3 and "has been silent" in err and (run / "_cancel").exists()


def test_the_request_stays_for_a_driver_that_only_seems_lost(run):
    (run / "_driver-000009-ab.json").write_text('{"state": "running"}')
    assert "lost" in cancel(store=run.parent).cause and (run / "_cancel").exists()


@pytest.mark.parametrize(("cause", "code"), [("no GPU is left", 3), ("interrupted", 130)])
def test_a_job_tells_why_its_rows_are_pending(tmp_path, monkeypatch, capsys, cause, code):
    def stop(_):
        run = Run("r", tmp_path / "r", {"ok": 5}, 16, cause=cause, reported=Exit(code))
        error = Interrupted(run) if code == 130 else Unfinished(run)
        raise pickle.loads(pickle.dumps(error))  # as from a pool of processes

    monkeypatch.setattr(detached, "_carry_out", stop)
    detached._tell(began="r", store=str(tmp_path))
    assert detached.main(tmp_path) == code
    job = Mock(follow.RayJob, log=Mock(return_value=capsys.readouterr().out))
    monkeypatch.setattr(follow.RayJob, "all", lambda _: [job])
    done = wait("r", store=tmp_path, address="http://127.0.0.1:1")
    assert (done.path, done.pending, done.cause, done.exit_code) == (tmp_path / "r", 11, cause, code)


def test_a_password_in_an_address_is_neither_stored_nor_printed(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"http://alice:p%40ss/word@127.0.0.1:{probe.getsockname()[1]}"
    stored = []
    with monkeypatch.context() as patch:
        patch.setattr(api, "start_driver", lambda _, manifest, *__: stored.append(manifest))
        patch.setattr(api, "drive", lambda _, __, manifest, sweep: stored.append(manifest))
        for start in (api.run, api.submit):
            start("quickstart", store=tmp_path, address=address)
    assert len(stored) == 2 and "alice" not in repr(stored)
    # Without a token Ray gives up before it tries the port, and a process keeps the first that it reads.
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    submit = [*MAIN, "submit", "quickstart", "--address", address, "--store", tmp_path]
    done = subprocess.run(submit, capture_output=True, text=True, check=False)
    code, out, err = done.returncode, done.stdout, done.stderr
    assert code == 3 and "no Ray job server answers at http://127" in err and "word" not in out + err
    assert split_credentials(address)[1] == ("alice", "p@ss/word")
