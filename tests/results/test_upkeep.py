"""Merging and deleting, which may be killed at any step, and the cache, which may be lost at any time."""

import itertools
import os
import shutil
import threading
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from synthetic import STORE_V1, command, driven, grid, write_run
from tcsweep import results
from tcsweep.kernels.errors import BadInput
from tcsweep.results.store import CopiedRows, DamagedFile, parts
from tcsweep.results.store import part as part_module
from tcsweep.results.store.lock import sole_driver
from tcsweep.results.store.manifest import Manifest
from tcsweep.results.store.part import StoreWarning
from tcsweep.results.store.schema import arrow_schema
from tcsweep.results.store.upkeep import upgrade_older_runs

ROWS = grid()


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("TCSWEEP_CACHE_DIR", str(tmp_path / "cache"))
    driven(tmp_path / "store" / "a", ROWS[:8], ROWS[8:])
    write_run(tmp_path / "store", "b", ROWS[:3], tag="night")
    return tmp_path / "store"


def keys(store):
    """The rows by each way to read them, which must agree."""
    frames = [
        pd.read_parquet(store, columns=["run_id", "point_id"]),
        duckdb.sql(f"SELECT run_id, point_id FROM '{store}/**/*.parquet'").df(),
        results.load(store, columns=["run_id", "point_id"]),
    ]
    first, *others = (sorted(map(tuple, frame.to_numpy())) for frame in frames)
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize("work", [results.upgrade, lambda store: results.delete("a", store)])
def test_after_any_step_plain_readers_see_all_of_a_run_or_none(store, tmp_path, monkeypatch, work):
    before, states, numbers = keys(store), [], itertools.count()

    def noting(step):
        def noted(path, *arguments, **options):
            step(path, *arguments, **options)
            if str(store) in str(path) and store.exists():
                states.append(shutil.copytree(store, tmp_path / str(next(numbers)), symlinks=True))

        return noted

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, noting(getattr(Path, name)))
        work(store)
    after = keys(store)
    assert len(states) > 8 and after in (before, [key for key in before if key[0] == "b"])
    for killed in states:
        assert keys(killed) in (before, after)
        if parts(killed / "a"):
            work(killed)
            assert keys(killed) == after and len(parts(killed / "a")) <= 1
            assert not (killed / "a" / "_merge").exists()


def test_without_links_parts_stay_apart_and_a_run_can_be_deleted(store, monkeypatch):
    before = keys(store)
    monkeypatch.setattr(os, "link", lambda *_: open("/"))  # noqa: PTH123, SIM115
    results.upgrade(store)
    assert keys(store) == before and len(parts(store / "a")) == 2
    assert results.delete("a", store) == ["a"] and not (store / "a").exists()


def test_a_copy_that_left_out_the_links_of_a_merge_gets_its_rows_back(store, tmp_path, monkeypatch):
    before, copies, replace = keys(store), [], Path.replace

    def links(folder, names):
        return [name for name in names if Path(folder, name).is_symlink()]

    def copying(path, target):
        replace(path, target)
        if store in path.parents:
            copies.append(shutil.copytree(store, tmp_path / str(len(copies)), ignore=links))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        results.upgrade(store)
    emptied = [copy for copy in copies if not parts(copy / "a")]
    assert emptied and "halfway through" in command("runs", store=emptied[0])[2]
    for copy in copies:
        assert command("upgrade", store=copy)[0] == 0 and keys(copy) == before


def test_links_whose_rows_were_not_copied_give_no_answer(store):
    (store / "a" / "part-000009-ab.parquet").symlink_to("_merge/now/part-000009-ab")
    assert command("query", "FROM results", store=store)[0] == 3


def test_former_parts_beside_the_merged_one_are_merged_away(store, tmp_path):
    before, backup = keys(store), shutil.copytree(store, tmp_path / "backup")
    results.upgrade(store)
    shutil.copytree(store, backup, dirs_exist_ok=True)
    with pytest.warns(CopiedRows):
        assert len(results.load(backup, "a")) == 16 and results.upgrade(backup).runs == 1
    assert keys(backup) == before


def test_a_merge_drops_no_second_measurement_of_a_point(store):
    driven(store / "a", [ROWS[0] | {"started_at": 1_767_225_600_000_000}])
    with pytest.warns(CopiedRows):
        assert results.upgrade(store).runs == 0 and len(pd.read_parquet(store / "a")) == 17


def test_delete_names_what_it_leaves(store):
    shutil.copytree(store / "b", store / "b.bak")
    (store / "b" / "notes.txt").write_text("mine")
    code, out, err = command("delete", "night", store=store)
    assert (code, out) == (0, "Deleted 1 run: b.\n") and "b.bak is a copy" in err and "notes.txt" in err
    assert [path.name for path in (store / "b").iterdir()] == ["notes.txt"]


def test_a_run_that_pandas_would_skip_is_named(store):
    (store / "a").rename(store / "_old")
    assert "pandas skips" in command("runs", store=store)[2]


def test_rows_are_read_whole_though_their_parts_were_merged_after_the_listing(store):
    report = results.build_report(store)
    results.upgrade(store)
    shutil.rmtree(os.environ["TCSWEEP_CACHE_DIR"])
    assert len(report.rows) == 19


def test_a_writer_upgrades_the_older_runs_first(store):
    shutil.copytree(STORE_V1, store, dirs_exist_ok=True)
    with sole_driver(store / "a") as lock, pytest.warns(StoreWarning, match="upgrading"):
        upgrade_older_runs(store / "a", lock, threading.Event())
    plain = pd.read_parquet(store)
    assert list(plain.columns) == arrow_schema().names and len(plain) == 19 + len(results.load(STORE_V1))
    assert command("runs", store=store)[2] == ""


def test_delete_takes_only_what_was_named(store, tmp_path):
    shutil.copytree(store / "a", store / "a.bak")
    (store / "link").symlink_to(write_run(tmp_path / "elsewhere", "link", ROWS))
    write_run(store / "b" / "inner", "deep", ROWS)
    write_run(store, "c", ROWS, tag="night")
    with pytest.warns(StoreWarning):
        assert results.delete([], store) == []
        assert results.delete(["a.bak", "link", "night"], store) == ["a.bak", "link", "b", "c"]
        assert len(results.load([store, tmp_path / "elsewhere", store / "b" / "inner"])) == 48
    with pytest.raises(BadInput, match="read-only"):
        results.delete("latest", "builtin")


@pytest.mark.parametrize("denied", ["b", "b/_driver.lock"])
def test_nothing_is_deleted_if_one_run_may_not_be(store, monkeypatch, denied):
    (store / "b/_driver.lock").touch()
    monkeypatch.setattr(os, "access", lambda path, mode: mode == os.F_OK or Path(path) != store / denied)
    before = keys(store)
    with pytest.raises(BadInput, match=f"{denied}: permission is denied"):
        results.delete(["a", "b"], store)
    assert keys(store) == before


def test_an_upgrade_changes_no_file_that_a_link_in_the_run_leads_to(store, tmp_path):
    (other := tmp_path / "other").write_text("mine")
    other.chmod(0o600)
    for name in ("_driver.lock", "_manifest.json.tmp"):
        (store / "a" / name).unlink(missing_ok=True)
        (store / "a" / name).symlink_to(other)
    results.upgrade(store)
    Manifest.read(store / "a").write(store / "a")
    assert (other.read_text(), other.stat().st_mode & 0o777) == ("mine", 0o600)


def test_delete_spares_the_rows_of_another_run(store):
    shutil.move(parts(store / "b")[0], store / "a")
    with pytest.raises(BadInput, match="also has rows of the run b"):
        results.delete("a", store)


def test_a_part_is_opened_once_until_it_changes(store, monkeypatch):
    part = parts(write_run(store, "c", ROWS, parts=8))[0]
    expected = results.load(store)
    with monkeypatch.context() as patch:
        patch.setattr(part_module, "_content", None)
        pd.testing.assert_frame_equal(results.load(store), expected)
    times = part.stat()
    part.write_bytes(bytes(times.st_size))
    os.utime(part, ns=(times.st_atime_ns, times.st_mtime_ns))
    for _ in range(2):
        with pytest.warns(DamagedFile):
            assert len(results.load(store)) == len(expected) - 2


def test_a_damaged_or_unwritable_cache_changes_no_answer(store, tmp_path, monkeypatch):
    write_run(store, "c", ROWS, parts=8)
    expected = command("query", "FROM results", store=store)
    for pattern in ("*.parquet", "*"):
        for file in (tmp_path / "cache" / "stores").glob(pattern):
            data = bytearray(file.read_bytes())
            data[len(data) // 3] ^= 1
            file.write_bytes(data)
        assert command("query", "FROM results", store=store) == expected
    monkeypatch.setenv("TCSWEEP_CACHE_DIR", "/dev/null/cache")
    assert command("query", "FROM results", store=store) == expected


def test_a_repeated_delete_spares_the_backup_and_files_named_like_ours(store):
    shutil.copytree(store / "b", store / "backup")
    shutil.copy(store / "b" / "_manifest.json", store / "b" / "_manifest.json.bak")
    assert command("delete", "night", store=store)[0] == 0
    assert [file.name for file in (store / "b").iterdir()] == ["_manifest.json.bak"]
    with pytest.raises(BadInput, match="delete it as 'backup'"):
        results.delete("night", store)
    assert results.delete("backup", store) == ["backup"]


def test_a_run_without_its_manifest_keeps_its_place_by_its_id(tmp_path):
    for run_id in ("20290101-000000-aaaaaa", "20400101-000000-bbbbbb"):
        write_run(tmp_path, run_id, [row | {"started_at": 0} for row in ROWS])
    (tmp_path / run_id / "_manifest.json").unlink()
    assert results.delete("latest", tmp_path) == [run_id]
