import csv
import io
import json
import re
import struct
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from synthetic import A100, card, command, gemm, grid, micro, predicted, unmeasured, write_run
from tcsweep import results
from tcsweep.kernels.errors import BadInput
from tcsweep.results.store import DamagedFile, find_run, locations
from tcsweep.results.store.part import encode
from tcsweep.results.store.schema import arrow_schema


@pytest.fixture
def store(tmp_path):
    # Glob and Hive characters in the path must stay plain text.
    folder = tmp_path / "it's [a] store*" / "status=lost"
    write_run(folder, "b-first", grid(), tag="before", parts=2)
    write_run(folder, "a-second", grid(work=0.5), tag="nightly", parts=2)
    write_run(
        folder, "a-third", [predicted(row) for row in grid(card(0, A100))], tag="nightly", expected_rows=17
    )
    return folder


@pytest.mark.parametrize(
    ("ref", "run_id"),
    [
        ("b-first", "b-first"),
        ("b", "b-first"),
        ("before", "b-first"),
        ("latest", "a-third"),
        ("nightly", "a-third"),
    ],
)
def test_a_run_is_found_by_id_prefix_tag_or_latest(store, ref, run_id):
    assert find_run(store, ref) == store / run_id


@pytest.mark.parametrize(
    ("ref", "words"), [("a-", "2 runs"), ("befor", "nearest is 'before'"), ("", "no run")]
)
def test_an_unclear_run_is_refused(store, ref, words):
    with pytest.raises(BadInput, match=words):
        find_run(store, ref)


def test_load_gives_what_plain_readers_give(tmp_path):
    write_run(tmp_path, "one", grid(), parts=3)
    write_run(tmp_path, "two", [gemm("cublas", 4096, 700.0)])
    pd.testing.assert_frame_equal(results.load(tmp_path), pd.read_parquet(tmp_path))
    assert duckdb.sql(f"SELECT count(*) FROM '{tmp_path}/*/*.parquet'").fetchall() == [(17,)]


def test_load_takes_runs_and_columns(store):
    rows = results.load(store, "nightly", columns=["run_id"])
    assert rows["run_id"].value_counts().to_dict() == {"a-second": 16, "a-third": 16}
    with pytest.raises(BadInput, match="nearest is tflops"):
        results.load(store, columns=["tflop"])


def truncated(data):
    return data[: len(data) // 2]


def overwritten(data):
    pages = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    return data[:4] + b"\xff" * (pages - 4) + data[pages:]


@pytest.mark.parametrize("damage", [truncated, overwritten, lambda data: b""])
def test_a_damaged_part_is_named_and_the_rest_is_read(store, damage):
    part = store / "b-first" / "part-00001.parquet"
    part.write_bytes(damage(part.read_bytes()))
    with pytest.warns(DamagedFile, match="b-first.part-00001"):
        assert len(results.load(store)) == 40
    code, out, err = command("query", "SELECT count(DISTINCT (run_id, point_id)) FROM results", store=store)
    assert (code, out.split()[-1]) == (1, "40")
    assert err.startswith("warning:") and str(part) in err and "lacks 1 damaged file" in err
    with pytest.warns(DamagedFile):
        assert results.compare("b-first", "b-first", store).exit_code == 1


def test_one_flipped_bit_is_found_in_a_store_of_any_size(tmp_path):
    rates = np.random.default_rng(0).uniform(1, 2, 2_500_000)
    part = write_run(tmp_path, "run", []) / "part-000000.parquet"
    data = bytearray(encode(pa.table({"point_id": pa.repeat("p", len(rates)), "tflops": rates})))
    data[len(data) // 2] ^= 0x40
    part.write_bytes(data)
    code, out, err = command("query", "SELECT count(tflops) FROM results", store=tmp_path)
    assert len(data) > 16 * 2**20 and (code, out.split()[-1]) == (1, "0") and "damaged" in err


def test_a_flipped_bit_in_a_footer_is_found_too(tmp_path):
    part = write_run(tmp_path, "run", [gemm("cublas", 4096, 123.456)]) / "part-00000.parquet"
    data = encode(pq.read_table(part))
    for at in np.random.default_rng(0).integers(len(data) // 2, len(data), 40):
        part.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.warns(DamagedFile, match="part-00000"):
            assert results.query("SELECT tflops FROM results", tmp_path).empty


def test_a_flipped_bit_is_not_read_as_a_number(tmp_path):
    part = write_run(tmp_path, "run", [gemm("cublas", 4096, 123.456)]) / "part-00000.parquet"
    pq.write_table(pq.read_table(part), part, compression="none", write_page_checksum=True)
    part.write_bytes(part.read_bytes().replace(struct.pack("<d", 123.456), struct.pack("<d", 246.912), 1))
    with pytest.warns(DamagedFile, match="part-00000"):
        assert results.query("SELECT tflops FROM results", tmp_path).empty


def test_a_run_with_a_damaged_manifest_keeps_its_rows(store):
    (store / "b-first" / "_manifest.json").write_text("{")
    with pytest.warns(DamagedFile, match="_manifest.json"):
        assert len(results.load(store, "b-first")) == 16


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"tag": 2030}, "tag: .* string"),
        ({"expected_rows": None}, "expected_rows: .* integer"),
        ({"spec": "quickstart"}, "spec: .* dictionary"),
        ({"cards": [{}]}, "cards: each needs gpu_name"),
        ({"unopened": [{}]}, "unopened: each needs gpu_uuid"),
    ],
)
def test_a_manifest_that_was_edited_wrongly_is_named_with_its_key(store, edit, cause):
    path = store / "b-first" / "_manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    for arguments in (["runs"], ["query", "FROM cards"]):
        code, _, err = command(*arguments, store=store)
        assert code == 1 and re.search(f"b-first/_manifest.json is damaged and is left out: {cause}", err)


@pytest.mark.filterwarnings("ignore:the store .* mixes schema versions")
def test_a_part_without_a_later_column_reads_it_as_null(tmp_path):
    part = write_run(tmp_path, "old", grid()) / "part-00000.parquet"
    pq.write_table(pq.read_table(part).drop_columns("pj_per_flop"), part)
    assert list(results.load(tmp_path).columns) == arrow_schema().names
    assert results.query("SELECT count(pj_per_flop) AS n FROM results", tmp_path)["n"].tolist() == [0]
    write_run(tmp_path, "then", [micro(columns={"pj_per_flop": 1.0})])
    assert results.query("SELECT count(pj_per_flop) AS n FROM results", tmp_path)["n"].tolist() == [1]


def test_runs_shows_progress_and_counts(store):
    write_run(store, "begun", [], expected_rows=5)
    listed = json.loads(command("runs", "--format", "json", store=store)[1])
    assert [(run["run_id"], run["progress"], run["ok"], run["predicted"]) for run in listed] == [
        ("b-first", "100%", 16, 0),
        ("a-second", "100%", 16, 0),
        ("a-third", "94%", 0, 16),
        ("begun", "0%", 0, 0),
    ]
    assert "94%       16 predicted" in command("runs", store=store)[1]


def test_best_is_the_fastest_measured_row(store):
    write_run(store, "gemms", [gemm("wgmma", 4096, 600.0, stages=3), gemm("wgmma", 4096, 700.0, stages=4)])
    best = results.query("FROM best", store).set_index("workload")
    assert len(best) == 2
    assert best.loc["gemm", "stages"] == 4
    assert best.loc["microbench", "fma_per_clk_per_sm"] == pytest.approx(
        682.67, abs=0.01
    )  # the slower of two


def test_saturation_is_the_least_warps_times_ilp_near_the_best(store):
    assert results.query("SELECT warps_per_sm, ilp FROM saturation", store).values.tolist() == [[4, 4]]


def test_query_keeps_types_and_columns_of_one_name(store):
    sql = "SELECT a.ilp, b.ilp, a.started_at, a.flags, a.reason, 1.50 AS d FROM results a, results b LIMIT 1"
    [row] = json.loads(command("query", sql, "--format", "json", store=store)[1])
    assert len(row) == 6
    assert row["started_at"].endswith("+00:00")
    assert (row["flags"], row["reason"], row["d"]) == ([], None, 1.5)


def test_users_text_stays_text(tmp_path):
    name = '=HYPERLINK("x") [red]\x1b[2J'
    write_run(tmp_path, "run", [unmeasured(micro(), "failed", "-1+1,\n@x")], sweep=name)
    sql = "SELECT sweep, reason, -1.5 AS number FROM results"
    table = command("query", sql, store=tmp_path)[1]
    assert "[red]\\x1b[2J" in table and table.count("\n") == 3
    cells = list(csv.reader(io.StringIO(command("query", sql, "--format", "csv", store=tmp_path)[1])))[1]
    assert cells == ["'" + name.replace("\x1b", "\\x1b"), "'-1+1,\n@x", "-1.5"]
    assert json.loads(command("query", sql, "--format", "json", store=tmp_path)[1])[0]["sweep"] == name


@pytest.mark.parametrize(
    "arguments", [["runs"], ["query", "SELECT 1"], ["report"], ["compare", "a", "b"], ["fleet", "a"]]
)
@pytest.mark.parametrize(("folder", "words"), [("absent", "no store at"), (".", "holds no runs")])
def test_a_missing_or_empty_store_is_one_line(tmp_path, arguments, folder, words):
    code, out, err = command(*arguments, store=tmp_path / folder)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert words in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["query", "SELEC 1"], "syntax error"),
        (["query", "SELECT tflop FROM results"], '"tflops"'),
        (["query", "FROM result"], "results"),
        (["query", "SELECT shape::INT FROM results"], "m16n8k16"),
        (["query", " "], "empty"),
        (["report", "nope"], "no run 'nope'"),
        (["report", "--where", "ilp >"], "syntax error"),
        (["report", "--where", "ilp > 9"], "no row matches"),
        (["compare", "before", "nope"], "no run 'nope'"),
        (["fleet", "a-third"], "only predictions"),
        (["compare", "before", "before", "--work-threshold", "2"], "fraction"),
        (["fleet", "nope"], "no run 'nope'"),
    ],
)
def test_bad_input_is_one_line(store, arguments, words):
    code, out, err = command(*arguments, store=store)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert words in err


def test_a_run_given_as_the_store_gets_a_hint(store):
    with pytest.raises(BadInput, match="is one run, not a store"):
        results.load(store / "b-first")


def test_builtin_names_the_package_store_unless_a_folder_has_the_name(store, tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "BUILTIN", store)
    monkeypatch.chdir(tmp_path)
    assert len(results.load("builtin")) == 48
    write_run(tmp_path / "builtin", "mine", grid())
    assert len(results.load("builtin")) == 16


def test_reading_needs_neither_ray_nor_cuda(store, tmp_path):
    script = f"""
import sys
sys.modules.update(ray=None, cupy=None, pynvml=None)
from tcsweep import results
from tcsweep.orchestrator import cli
assert not {{"pandas", "pyarrow", "duckdb", "altair"}} & set(sys.modules)
store = {str(store)!r}
print(results.compare("before", "a-second", store).passed, results.fleet("before", store).passed)
print(len(results.build_report(store).findings))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.split() == ["False", "False", "2"], done.stderr
