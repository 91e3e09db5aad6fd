"""A store in a real bucket, and one driver for each run, there and on a disk."""

import itertools
import re
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from bucket import Bucket, needs_minio
from synthetic import STORE_V1, command, driven, grid, manifest_of
from tcsweep import results
from tcsweep.kernels.errors import BadInput, Unavailable
from tcsweep.results.store import BucketPath, CopiedRows, DamagedFile, locate, lock, parts, writable
from tcsweep.results.store.fs import entries, with_retries
from tcsweep.results.store.lock import Replaced, sole_driver, status
from tcsweep.results.store.writer import Writer, recover, set_aside

ROWS = grid()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Bucket(tmp_path_factory.mktemp("minio")) as bucket, pytest.MonkeyPatch.context() as patch:
        for name, value in bucket.env.items():
            patch.setenv(name, value)
        yield bucket


@pytest.fixture
def remote(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield locate(f"{server.url}/{uuid.uuid4().hex}/it's [a] store#1/")
    assert not (tmp_path / "s3:").exists()


@pytest.fixture(params=["tmp_path", pytest.param("remote", marks=needs_minio)])
def store(request):
    return request.getfixturevalue(request.param)


def plain(store):
    return (
        pd.read_parquet(store.key, filesystem=store.fs)
        if isinstance(store, BucketPath)
        else pd.read_parquet(store)
    )


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def state(store):
    [run] = results.list_runs(store)
    return run["state"], run["eta_s"], run["exit_code"]


@needs_minio
def test_the_commands_read_a_bucket_as_they_read_a_disk(remote, tmp_path, monkeypatch):
    for root in (remote, tmp_path / "local"):
        monkeypatch.setattr("synthetic._minutes", itertools.count())  # for runs of the same age in both
        driven(root / "a", ROWS[:8], ROWS[8:])
        driven(root / "b", grid(work=0.5))
    for arguments in (["query", "FROM best"], ["compare", "a", "b"], ["fleet", "a"]):
        assert command(*arguments, store=remote) == command(*arguments, store=tmp_path / "local")
    pd.testing.assert_frame_equal(results.load(str(remote)), plain(remote))
    with pytest.warns(CopiedRows):
        assert len(results.query("FROM results", [Path(str(remote)), tmp_path / "local"])) == 32


@needs_minio
def test_rows_that_two_drivers_stored_count_once(remote):
    driven(remote / "run", ROWS[:10])
    driven(remote / "run", ROWS[6:])
    with pytest.warns(CopiedRows, match="repeats 4"):
        assert len(results.query("FROM results", remote)) == 16


@needs_minio
def test_what_is_missing_or_refused_is_named(remote, monkeypatch):
    with pytest.raises(BadInput, match="no store at s3://"):
        results.load(remote)
    with pytest.raises(BadInput, match="no bucket s3://absent"):
        writable("s3://absent/runs")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-one")
    for use in (writable, results.load):
        with pytest.raises(Unavailable, match="SIGNATURE_DOES_NOT_MATCH"):
            use(remote)


@needs_minio
def test_a_bucket_is_upgraded_in_place(remote):
    old = min(STORE_V1.iterdir())
    for path in old.iterdir():
        (remote / old.name / path.name).write_bytes(path.read_bytes())
    assert results.upgrade(remote).parts == len(parts(old))
    upgraded = plain(remote)
    assert set(upgraded.pop("schema_version")) == {3}
    pd.testing.assert_frame_equal(upgraded, results.load(STORE_V1, old.name).drop(columns="schema_version"))


def test_a_corrupt_part_is_set_aside(store):
    victim = parts(driven(store / "run", ROWS[:6], ROWS[6:]))[1]
    victim.write_bytes(victim.read_bytes()[:500])
    with pytest.warns(DamagedFile, match=victim.name):
        tables, [damaged] = recover(victim.parent)
    set_aside(damaged)
    assert sum(map(len, tables)) == len(plain(store)) == 10


@pytest.mark.parametrize(
    "error", [PermissionError(13, "Permission denied"), OSError(5, "Input/output error")]
)
def test_a_part_that_cannot_be_read_is_not_called_damaged(tmp_path, monkeypatch, error):
    before = parts(run := driven(tmp_path / "run", ROWS))
    read_bytes = Path.read_bytes

    def failing(path):
        if path.suffix == ".parquet":
            raise error
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", failing)
    for read in (lambda: list(recover(run)[0]), lambda: results.query("FROM results", tmp_path)):
        with pytest.raises(Unavailable, match=error.strerror):
            read()
    assert parts(run) == before


def test_a_driver_tells_its_state_before_there_are_rows(store, monkeypatch):
    monkeypatch.setenv("TCSWEEP_LEASE_S", "6")
    with pytest.raises(KeyboardInterrupt), sole_driver(store / "run") as driver:
        assert state(store) == ("waiting", None, None)
        driver.publish(state="running", eta_s=12.3)
        eventually(lambda: state(store) == ("running", 12, None))
        with pytest.raises(Unavailable, match="driver is alive"), sole_driver(store / "run"):
            pass
        raise KeyboardInterrupt
    assert state(store) == ("stopped", None, 130)
    driven(store / "run", ROWS)
    assert state(store) == ("finished", None, 0)


def test_a_killed_driver_is_lost_and_can_be_followed_at_once(store):
    script = """
import os, sys
from tcsweep.results.store import lock, locate
with lock.sole_driver(locate(sys.argv[1]) / "run"):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script, str(store)]).returncode == -9
    assert state(store) == ("lost", None, None)
    with sole_driver(store / "run"):
        assert status(store / "run").state == "waiting"


@needs_minio
@pytest.mark.filterwarnings("ignore:the driver of run is silent")
@pytest.mark.parametrize("stalls", ["before its check", "after its check"])
def test_a_driver_that_was_cut_off_and_returns_doubles_no_row(remote, monkeypatch, stalls):
    monkeypatch.setenv("TCSWEEP_LEASE_S", "0.5")
    monkeypatch.setattr(lock.WriteLock, "_beat", lambda _: None)
    run, move = remote / "run", BucketPath.replace

    def take_over_and_move(draft, target):
        monkeypatch.setattr(BucketPath, "replace", move)
        driven(run, ROWS)
        move(draft, target)

    with sole_driver(run) as driver:
        writer = Writer(run, manifest_of("run"), driver)
        writer.add(ROWS)
        eventually(lambda: status(run).state == "lost")
        if stalls == "before its check":
            driven(run, ROWS)
        else:
            monkeypatch.setattr(BucketPath, "replace", take_over_and_move)
        with pytest.raises(Replaced, match="taken it over"):
            writer.flush()
        driver.publish(exit_code=3)
    assert (len(plain(remote)), writer.stored, state(remote)) == (16, {}, ("finished", None, 0))
    assert not [entry for entry in entries(run) if entry.path.name.endswith(".tmp")]


@needs_minio
def test_of_drivers_that_begin_together_one_writes(remote, monkeypatch):
    monkeypatch.setenv("TCSWEEP_LEASE_S", "6")
    together, wrote = threading.Barrier(4, timeout=60), []

    def drive():
        driver = None
        with ExitStack() as stack:
            with suppress(Unavailable):
                driver = stack.enter_context(sole_driver(remote / "run"))
            together.wait()
            with suppress(Replaced):
                if driver:
                    manifest_of("run").write(remote / "run", driver)
                    wrote.append(driver)
            together.wait()

    with ThreadPoolExecutor(4) as pool:
        for done in [pool.submit(drive) for _ in range(4)]:
            done.result()
    assert len(wrote) == 1


@needs_minio
def test_a_driver_outlasts_a_bucket_that_is_away(remote, server, monkeypatch):
    monkeypatch.setattr("tcsweep.results.store.writer.flush_interval_s", lambda _: 0)
    with sole_driver(remote / "run") as driver:
        writer = Writer(remote / "run", manifest_of("run"), driver)
        with server.away():
            for row in ROWS:
                writer.add([row])
                writer.flush_if_due()
            with pytest.raises(Unavailable, match="cannot read the store"):
                results.load(remote)
            assert not writer.stored
        writer.flush()
    assert len(plain(remote)) == writer.stored.total() == 16


@needs_minio
def test_requests_follow_what_is_asked_and_nothing_is_fetched_twice(remote, server, monkeypatch):
    for number in range(4):
        driven(remote / f"run-{number}", ROWS[:8], ROWS[8:])
    with server.watched() as (env, requests):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        assert len(results.load(remote, "run-3")) == 16
        assert all("run-3" in request for request in requests) and len(requests) < 12
        assert len(results.query("FROM results", remote)) == 64 and results.list_runs(remote)
        requests.clear()
        assert len(results.query("FROM results", remote)) == 64 and results.list_runs(remote)
        assert len(requests) == 2  # the listings
        driven(remote / "run-4", ROWS)
        assert not [request for request in requests if re.search("aws-chunked|x-amz-trailer", request)]
        requests.clear()
        assert len(results.query("FROM results", remote)) == 80
        assert all("run-4" in request for request in requests[1:])


def test_a_refusal_is_not_waited_for_as_an_outage(monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(400)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refusing) as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        for name, value in Bucket("unused", port=mock.server_port).env.items():
            monkeypatch.setenv(name, value)
        write = Mock(wraps=lambda: BucketPath("bucket/file").write_bytes(b"rows"))
        with pytest.raises(OSError, match="400"):
            with_retries(write, max_outage_s=2)
        assert write.call_count == 1
        mock.shutdown()


def test_delete_takes_whole_runs_and_none_if_one_has_a_driver(store):
    for name in ("a", "b", "c"):
        driven(store / name, ROWS[:8], ROWS[8:])
    with sole_driver(store / "b"):
        code, _, err = command("delete", "a", "b", store=store)
    assert code == 3 and "driver is alive" in err
    assert command("delete", "a", "nothing", store=store)[0] == 2 and len(plain(store)) == 48
    assert command("delete", "a", "latest", store=store)[:2] == (0, "Deleted 2 runs: a, c.\n")
    assert [entry.name for entry in entries(store)] == ["b"]
    assert set(plain(store).run_id) == set(results.query("FROM results", store).run_id) == {"b"}


@needs_minio
def test_a_driver_that_was_cut_off_does_not_bring_a_deleted_run_back(remote, monkeypatch):
    monkeypatch.setenv("TCSWEEP_LEASE_S", "0.5")
    monkeypatch.setattr(lock.WriteLock, "_beat", lambda _: None)
    with sole_driver(remote / "run") as driver:
        eventually(lambda: status(remote / "run").state == "lost")
        results.delete("run", remote)
        with pytest.raises(Replaced, match="deleted"):
            manifest_of("run").write(remote / "run", driver)
    assert not entries(remote / "run")
