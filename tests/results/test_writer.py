import errno
from unittest.mock import patch

import duckdb
import pandas as pd
import pytest
from tcsweep.kernels.errors import BadInput, Unavailable
from tcsweep.results.store import DamagedFile, parts
from tcsweep.results.store.lock import WriteError, sole_driver
from tcsweep.results.store.manifest import MANIFEST_NAME, Manifest
from tcsweep.results.store.schema import COLUMNS
from tcsweep.results.store.writer import Writer, flush_interval_s, recover, set_aside

MANIFEST = Manifest("r1", "night", "demo", "2026-01-01T00:00:00+00:00", {}, "per_model", None, [], 3)


def rows(*ids):
    return [{"point_id": id, "status": "ok", "started_at": 1_767_225_600_000_000} for id in ids]


@pytest.fixture
def run_dir(tmp_path):
    (tmp_path / "r1").mkdir()
    MANIFEST.write(tmp_path / "r1")
    return tmp_path / "r1"


def written(run_dir, *batches):
    writer = Writer(run_dir, MANIFEST)
    writer.begin()
    for batch in batches:
        writer.add(batch)
        writer.flush()
    return writer


def plain_ids(store):
    """The ids that pandas reads, which DuckDB must agree with."""
    ids = sorted(pd.read_parquet(store).point_id)
    query = duckdb.execute("select point_id from read_parquet(?) order by 1", [f"{store}/*/*.parquet"])
    assert [id for (id,) in query.fetchall()] == ids
    return ids


def test_plain_readers_read_a_run_that_has_no_rows_yet(run_dir):
    with sole_driver(run_dir):
        written(run_dir)
        assert plain_ids(run_dir.parent) == []


def test_rows_get_the_runs_identity_and_the_whole_schema(run_dir):
    written(run_dir, rows("a"))
    frame = pd.read_parquet(run_dir.parent)
    assert list(frame.columns) == [column.name for column in COLUMNS]
    assert frame.loc[0, ["schema_version", "run_id", "tag", "sweep"]].tolist() == [3, "r1", "night", "demo"]
    assert frame.started_at[0] == pd.Timestamp("2026-01-01", tz="UTC")
    assert frame.tflops.isna().all()


def test_a_later_writer_adds_parts_and_replaces_none(run_dir):
    written(run_dir, rows("a"), rows("b"))
    parts(run_dir)[1].unlink()
    written(run_dir, rows("c"))
    assert plain_ids(run_dir.parent) == ["b", "c"]


def test_a_full_disk_leaves_the_store_readable_and_the_rows_uncounted(run_dir):
    writer = written(run_dir, rows("a"))
    writer.add(rows("b"))
    is_full = patch("os.fsync", side_effect=OSError(errno.ENOSPC, ""))
    with is_full, pytest.raises(WriteError, match="No space left"):
        writer.flush()
    assert (plain_ids(run_dir.parent), writer.stored) == (["a"], {"ok": 1})
    writer.flush()
    assert (plain_ids(run_dir.parent), writer.stored) == (["a", "b"], {"ok": 2})


def test_a_damaged_part_is_named_and_set_aside(run_dir):
    written(run_dir, rows("a"), rows("b"))
    victim = parts(run_dir)[1]
    victim.write_bytes(victim.read_bytes()[:500])
    with pytest.warns(DamagedFile, match=victim.name):
        tables, [damaged] = recover(run_dir)
    assert sum(map(len, tables)) == 1 and victim.exists()
    set_aside(damaged)
    assert plain_ids(run_dir.parent) == ["b"]
    assert len(list(run_dir.glob("_*.damaged"))) == 1


def test_a_run_has_one_driver(run_dir):
    with sole_driver(run_dir), pytest.raises(Unavailable, match="driver is alive"), sole_driver(run_dir):
        pass


def test_flushes_thin_out_from_a_second_to_a_minute():
    assert [flush_interval_s(age) for age in (0, 200, 86_400)] == [1, 10, 60]


def test_the_manifest_survives_the_disk_and_damage_is_named(run_dir):
    assert Manifest.read(run_dir) == MANIFEST
    (run_dir / MANIFEST_NAME).write_text('{"run_id": "r1"')
    with pytest.raises(BadInput, match=MANIFEST_NAME):
        Manifest.read(run_dir)
