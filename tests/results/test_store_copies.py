"""However a run was copied, merged or nested, each of its rows counts once, and the copies are named."""

import shlex
import shutil
import warnings

import pandas as pd
import pytest
from synthetic import card, command, driven, grid, micro, write_run
from tcsweep import results
from tcsweep.kernels.errors import BadInput
from tcsweep.results.store import CopiedRows, find_run, locate, parts
from tcsweep.results.store.part import StoreWarning
from tcsweep.results.store.writer import recover

ROWS = grid()


def counts(store):
    """The number of rows by each way to read them, which must agree."""
    return {
        len(results.load(store)),
        len(results.query("FROM results", store)),
        sum(run["rows"] for run in results.list_runs(store)),
    }


@pytest.fixture
def run(tmp_path):
    return driven(tmp_path / "store" / "run", ROWS[:5], ROWS[5:10])


@pytest.mark.parametrize("name", ["run.bak", "a copy [1]"])
def test_a_copied_folder_is_the_same_run(run, name):
    shutil.copytree(run, run.with_name(name))
    with pytest.warns(CopiedRows):
        assert counts(run.parent) == {10}
    code, out, err = command("runs", "--format", "csv", store=run.parent)
    assert (code, out.count("\n")) == (0, 2)
    assert f"{run.with_name(name)} repeats 10 of the rows of run run" in err
    assert find_run(run.parent, name) == find_run(run.parent, "latest") == run


def test_a_copy_that_has_more_rows_is_not_to_be_deleted(run):
    shutil.copytree(run, run.with_name("later"))
    assert "no repeats" not in command("runs", store=run.parent)[2]
    parts(run)[-1].unlink()
    assert "Do not just delete it: 5 of its rows are no repeats" in command("runs", store=run.parent)[2]


def test_the_parts_that_a_merge_replaced_are_the_copy(run, tmp_path):
    early = shutil.copy(parts(run)[1], tmp_path)
    results.upgrade(run.parent)
    shutil.copy(early, run / "part-000000-0.parquet")
    err = command("runs", store=run.parent)[2]
    assert "in part-000000-0.parquet; " in err and "no repeats" not in err


def test_a_copy_without_its_manifest_is_known_by_its_rows(run):
    shutil.copytree(run, run.with_name("a"), ignore=shutil.ignore_patterns("_*"))
    with pytest.warns(CopiedRows):
        assert [(one["run_id"], one["rows"]) for one in results.list_runs(run.parent)] == [("run", 10)]


@pytest.mark.parametrize("name", ["{} (1).parquet", "{} - Copy.parquet", "part-000007-{session}.parquet"])
def test_a_copied_part_counts_once(run, name):
    part = parts(run)[1]
    copy = shutil.copy(part, run / name.format(part.stem, session=part.stem.split("-")[-1]))
    with pytest.warns(CopiedRows) as told:
        assert counts(run.parent) == {10} == {sum(map(len, recover(run)[0]))}
    assert copy.name in str(told[0].message) and part.name not in str(told[0].message)


@pytest.mark.parametrize(("bring", "left"), [(shutil.copy, 10), (shutil.move, 5)])
def test_a_part_in_another_runs_folder_is_named_and_left_out(run, bring, left):
    other = driven(run.with_name("another"), ROWS[:3])
    bring(parts(run)[1], other)
    for _ in range(2):
        with pytest.warns(StoreWarning, match="has rows of another run, run, and is left out"):
            assert [one["rows"] for one in results.list_runs(run.parent)] == [left, 3]
    with pytest.warns(StoreWarning):
        assert len(results.load(run.parent, "another")) == 3 == sum(map(len, recover(other)[0]))
        assert results.upgrade(run.parent) and len(parts(other)) == 3


@pytest.mark.parametrize("merged", [True, False])
def test_two_resumed_copies_give_each_row_once(run, merged):
    copy = shutil.copytree(run, run.with_name("run 2"))
    driven(run, ROWS[10:14])
    driven(copy, grid(card(1), work=0.9)[12:])  # another card of the model, so the same rows
    if merged:
        shutil.copytree(copy, run, dirs_exist_ok=True)
        shutil.rmtree(copy)
    with pytest.warns(CopiedRows):
        loaded = results.load(run.parent).sort_values("point_id", ignore_index=True)
        asked = results.query("FROM results ORDER BY point_id", run.parent)
        assert results.list_runs(run.parent)[0]["progress"] == "100%"
    assert sorted(loaded["point_id"]) == sorted(row["point_id"] for row in ROWS)
    assert list(asked.columns) == list(loaded.columns)
    pd.testing.assert_series_equal(asked["tflops"], loaded["tflops"])


def test_other_cards_and_repeats_of_a_resumed_run_are_no_copies(tmp_path):
    driven(tmp_path / "run", [micro(card(0))], placement="every_gpu")
    driven(tmp_path / "run", [micro(card(1)), micro(card(0), columns={"repeat": 1})])
    driven(tmp_path / "again", [micro(card(0))])
    with warnings.catch_warnings(action="error"):
        assert counts(tmp_path) == {4}


def test_a_sound_copy_stands_in_for_a_damaged_part(run):
    shutil.copytree(run, run.with_name("run.bak"))
    part = parts(run)[1]
    data = bytearray(part.read_bytes())
    data[len(data) - 12 - int.from_bytes(data[-8:-4], "little")] ^= (
        0xFF  # in the last column, which is no key
    )
    part.write_bytes(data)
    with pytest.warns(StoreWarning):
        assert counts(run.parent) == {10}


@pytest.mark.parametrize("inside", ["old", "old/2029", "run"])
def test_a_nested_store_is_named_and_left_out(run, inside):
    write_run(run.parent / inside, "deep", grid())
    code, out, err = command("query", "SELECT count(*) FROM results", store=run.parent)
    assert (code, out.split()[-1], err.count("\n")) == (0, "10", 1)
    assert f"--store {run.parent / inside}" in err


def test_the_advice_for_a_nested_store_can_be_pasted_and_ends_the_warning(run):
    write_run(run.parent / "last year's", "deep", grid())
    advice = shlex.split(command("runs", store=run.parent)[2].partition("to read it, add")[2])
    code, out, err = command("query", "SELECT count(*) FROM results", *advice, store=run.parent)
    assert (code, out.split()[-1], err) == (0, "26", "")


def test_a_folder_of_stores_points_to_one(run):
    with pytest.raises(BadInput, match=f"use --store {run.parent}"):
        results.load(run.parent.parent)


def test_a_parquet_file_that_is_no_part_is_named(run):
    shutil.copy(parts(run)[1], run / "Copy of part.parquet")
    with pytest.warns(StoreWarning, match="Copy of part"):
        assert counts(run.parent) == {10}


def test_several_stores_are_read_together(run, tmp_path):
    write_run(tmp_path / "other", "later", grid(work=0.5))
    (tmp_path / "link").symlink_to(run.parent)
    with warnings.catch_warnings(action="error"):
        assert counts([run.parent, tmp_path / "other", tmp_path / "link"]) == {26}
    assert command("compare", "later", "run", "--store", run.parent, store=tmp_path / "other")[0] == 4
    shutil.copytree(run, tmp_path / "other" / "run")
    with pytest.warns(CopiedRows):
        assert counts([run.parent, tmp_path / "other"]) == {26}


@pytest.mark.parametrize("arguments", [["run", "quickstart"], ["resume", "latest"], ["upgrade"]])
def test_a_command_that_writes_takes_one_store(run, tmp_path, arguments):
    code, _, err = command(*arguments, "--store", run.parent, store=tmp_path / "other")
    assert code == 2 and "takes one --store" in err
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("name", ["runs-07:05", "a:b", "s3", "what?#%20", "~no such user"])
def test_a_folder_may_have_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    run = driven(locate(name) / "run", ROWS)
    with warnings.catch_warnings(action="error"):
        assert counts(name) == {16} == {sum(map(len, recover(run)[0]))}


@pytest.mark.parametrize("name", ["gs://bucket/runs", "s3://", "s3://user:key@host/runs", "s3://b/../c"])
def test_a_url_is_never_taken_for_a_folder(name):
    with pytest.raises(BadInput, match="s3://BUCKET/PATH"):
        locate(name)
