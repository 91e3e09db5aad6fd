"""Schema versions: an older store is read whole and can be upgraded, and a newer one is refused unchanged."""

import itertools
import json
import os
import shutil
import warnings
from pathlib import Path
from unittest.mock import Mock

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from synthetic import STORE_V1, command, driven, grid, write_run
from tcsweep import results
from tcsweep.kernels.errors import BadInput
from tcsweep.results.store import DamagedFile, parts
from tcsweep.results.store.fs import put
from tcsweep.results.store.locations import BUILTIN
from tcsweep.results.store.lock import sole_driver, status
from tcsweep.results.store.manifest import MANIFEST_NAME, Manifest
from tcsweep.results.store.schema import SCHEMA_VERSION, arrow_schema

OLD_RUN = min(STORE_V1.iterdir())


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(OLD_RUN, tmp_path / OLD_RUN.name)


def rows(store):
    with warnings.catch_warnings(action="ignore"):
        return results.load(store).drop(columns="schema_version")


def contents(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


def test_a_mixed_store_is_read_whole_with_one_notice(old, tmp_path):
    before = len(pd.read_parquet(tmp_path))
    assert command("runs", store=tmp_path)[2] == ""
    write_run(tmp_path, "new", grid(columns={"label": "qkv"}))
    code, out, err = command("query", "SELECT count(*), count(label) FROM results", store=tmp_path)
    assert (code, out.split()[-2:]) == (0, [str(before + 16), "16"])
    assert err.count("\n") == 1 and f"tcsweep upgrade --store {tmp_path}" in err


def test_an_older_run_that_was_resumed_is_mixed_too(old, tmp_path):
    driven(old, grid(columns={"repeat": 9}))
    assert command("runs", store=tmp_path)[2].count("tcsweep upgrade") == 1


def test_after_an_upgrade_plain_readers_read_it_whole(old, tmp_path):
    new = write_run(tmp_path, "new", grid(columns={"label": "qkv"}))
    before, untouched = rows(tmp_path), contents(new)
    code, out, _ = command("upgrade", store=tmp_path)
    assert code == 0 and "1 part of 1 run" in out
    plain = pd.read_parquet(tmp_path)
    assert set(plain.pop("schema_version")) == {SCHEMA_VERSION} == {Manifest.read(old).schema_version}
    pd.testing.assert_frame_equal(plain, before)
    assert duckdb.sql(f"SELECT count(label) FROM '{tmp_path}/*/*.parquet'").fetchall() == [(16,)]
    assert contents(new) == untouched and status(old) is None
    assert command("runs", store=tmp_path)[2] == ""
    assert "Nothing to do" in command("upgrade", store=tmp_path)[1]


def test_an_upgrade_may_end_before_any_of_its_steps(tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    before, rename = rows(shutil.copytree(OLD_RUN, tmp_path / "whole" / "run").parent), Path.replace
    for last_step in itertools.count():
        store, steps = shutil.copytree(tmp_path / "whole", tmp_path / str(last_step)), itertools.count()

        def renamed(draft, target, steps=steps, last_step=last_step):
            if next(steps) >= last_step:
                draft.write_bytes(b"half")
                raise Killed
            return rename(draft, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", renamed)
            patch.setattr(Path, "unlink", lambda *_, **__: None)  # a killed process clears nothing away
            try:
                results.upgrade(store)
                break
            except Killed:
                pass
        pd.testing.assert_frame_equal(rows(store), before)
        results.upgrade(store)
        pd.testing.assert_frame_equal(pd.read_parquet(store).drop(columns="schema_version"), before)
    assert last_step > len(parts(OLD_RUN))


def test_an_upgrade_keeps_each_files_mode_and_owner(tmp_path):
    store = shutil.copytree(STORE_V1, tmp_path / "team")
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for path in store.rglob("*"):
        path.chmod(0o757 if path.is_dir() else 0o646)
        os.chown(path, *owner)
    assert results.upgrade(store).runs
    found = [path.stat() for path in store.glob("*/*")]
    assert {(one.st_mode & 0o777, one.st_uid, one.st_gid) for one in found} == {(0o646, *owner)}


@pytest.mark.parametrize(("mode", "is_kept"), [(0o600, True), (0o666, True), (0o660, False)])
def test_a_mode_is_kept_without_its_group_unless_readers_need_that(tmp_path, monkeypatch, mode, is_kept):
    monkeypatch.setattr(os, "fchown", Mock(side_effect=PermissionError))
    (path := tmp_path / "file").touch()
    usual = path.stat().st_mode & 0o777
    path.chmod(mode)
    put(path, b"new", "draft")
    assert path.stat().st_mode & 0o777 == (mode if is_kept else usual)


def test_an_upgrade_keeps_a_column_that_it_does_not_know(tmp_path):
    [part] = parts(write_run(tmp_path, "run", grid()))
    pq.write_table(pq.read_table(part).drop_columns("label").append_column("mine", [range(16)]), part)
    assert results.upgrade(tmp_path).parts == 1
    assert pq.read_schema(part).names == [*arrow_schema().names, "mine"]


def test_an_upgrade_leaves_a_run_that_is_going_and_a_damaged_part(old, tmp_path):
    with sole_driver(old):
        code, _, err = command("upgrade", store=tmp_path)
    assert code == 3 and old.name in err
    assert [part.read_bytes() for part in parts(old)] == [part.read_bytes() for part in parts(OLD_RUN)]
    (damaged := parts(old)[-1]).write_bytes(b"PAR1")
    with pytest.warns(DamagedFile):
        assert results.upgrade(tmp_path).damaged == [str(damaged)]
    assert damaged.read_bytes() == b"PAR1"


def test_the_builtin_store_is_never_upgraded(tmp_path, monkeypatch):
    copy = shutil.copytree(OLD_RUN, tmp_path / "package" / "run").parent
    monkeypatch.setattr("tcsweep.results.store.locations.BUILTIN", copy)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "linked").symlink_to(copy / "run")
    before = contents(copy)
    for name in ("builtin", copy, "mine"):
        with pytest.raises(BadInput, match="read-only"):
            results.upgrade(name)
    assert contents(copy) == before


def newer_manifest(run):
    (run / MANIFEST_NAME).write_text(json.dumps({"schema_version": SCHEMA_VERSION + 1, "other": "keys"}))


def newer_part(run):
    table = pa.table({"schema_version": [SCHEMA_VERSION + 1], "point": [1]})
    pq.write_table(table, run / "part-000009-ffff.parquet")


@pytest.mark.parametrize("make_newer", [newer_manifest, newer_part])
@pytest.mark.parametrize("arguments", [["resume", "new"], ["upgrade"], ["runs"], ["query", "FROM results"]])
def test_a_newer_schema_is_refused_and_nothing_changes(old, tmp_path, make_newer, arguments):
    run = shutil.copytree(max(BUILTIN.glob("2*")), tmp_path / "new")
    (run / "part-000008-ffff.parquet").write_bytes(b"no Parquet that this release can read")
    make_newer(run)
    before = contents(tmp_path)
    code, _, err = command(*arguments, store=tmp_path)
    assert code == 2 and f"schema version {SCHEMA_VERSION + 1}" in err and "damaged" not in err
    assert contents(tmp_path) == before
    assert len(results.load(tmp_path, old.name))
