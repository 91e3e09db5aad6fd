"""The package's data set, and the runs of each released schema version, which must open whole."""

import json
import shutil
import warnings

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from synthetic import STORE_V1, command
from tcsweep import results
from tcsweep.kernels.hardware.gpus import LIMITS
from tcsweep.results.store.locations import BUILTIN
from tcsweep.results.store.schema import SCHEMA_VERSION, arrow_schema, point_columns
from tcsweep.sweeps import Sweep
from tcsweep.sweeps.spec import stored_spec

STORE_V2 = STORE_V1.with_name("store_v2")
EACH = pytest.mark.parametrize(
    "store", [BUILTIN, STORE_V1, STORE_V2], ids=["builtin", "version 1", "version 2"]
)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("store", "version"), [(BUILTIN, SCHEMA_VERSION), (STORE_V1, 1), (STORE_V2, 2)])
def test_it_opens_whole(store, version):
    with warnings.catch_warnings(action="error"):
        rows = results.load(store)
    runs = results.list_runs(store)
    assert len(rows) == len(pd.read_parquet(store)) == sum(run["expected_rows"] for run in runs)
    assert set(rows["schema_version"]) == {version}
    assert duckdb.sql(f"SELECT count(*) FROM (FROM '{store}/*/*.parquet')").fetchall() == [(len(rows),)]
    assert rows.loc[rows["status"] != "ok", ["tflops", "fma_per_clk_per_sm"]].isna().all().all()
    assert rows.loc[rows["status"] == "ok", "gpu_uuid"].notna().all()


def test_every_architecture_has_a_rate_and_only_hopper_a_measured_one():
    rows = results.load("builtin").dropna(subset=["model_fma_per_clk_per_sm"])
    assert set(rows["arch"]) == {f"sm_{sm}" for sm in LIMITS}
    assert ((rows["status"] == "ok") == (rows["arch"] == "sm_90")).all()


@EACH
def test_its_columns_keep_their_types(store):
    today = {field.name: field.type for field in arrow_schema()}
    for part in store.glob("*/*.parquet"):
        assert all(today[field.name] == field.type for field in pq.read_schema(part)), part


@EACH
def test_its_specs_give_the_points_that_it_stored(store):
    """So the specs, the ids and the `params` of the release that measured it are unchanged."""
    for manifest in store.glob("*/_manifest.json"):
        stored = pq.read_table(manifest.parent, columns=["point_id", "params"]).to_pylist()
        data = json.loads(manifest.read_bytes())
        points = map(
            point_columns, Sweep.from_data(stored_spec(data["spec"], data["schema_version"])).points()
        )
        found = {(row["point_id"], row.get("params")) for row in points}
        assert found == {(row["point_id"], row["params"]) for row in stored}, manifest


@pytest.mark.parametrize("store", [STORE_V1, STORE_V2])
def test_older_wgmma_rows_overlapped_before_and_after_an_upgrade(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    for _ in ("as stored", "upgraded"):
        rows = results.query("FROM results WHERE workload = 'gemm'", copy)
        assert list(rows.overlap.fillna(False)) == list(rows.instruction == "wgmma")
        test_its_specs_give_the_points_that_it_stored(copy)
        assert command("upgrade", store=copy)[0] == 0


def test_it_is_under_3_mb():
    assert sum(path.stat().st_size for path in BUILTIN.rglob("*")) < 3_000_000


def test_an_image_says_which_chart_it_holds():
    code, out, err = command("report", "h100-quickstart", "-o", "one.svg", store=BUILTIN)
    assert code == 0 and "It holds the chart saturation. --chart chooses another" in out + err


@EACH
def test_the_commands_read_it(store, tmp_path):
    code, out, _ = command("query", "SELECT gpu_name FROM best", store=store)
    assert code == 0 and "NVIDIA" in out
    assert command("report", store=store)[0] == 0
    assert "TFLOP/s" in (tmp_path / "report.html").read_text(encoding="utf-8")
