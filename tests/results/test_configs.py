"""`export` and `best_config`: the verified winners' tuning axes."""

import json
import os
import stat

import pytest
from synthetic import A100, H100, card, command, gemm_run, write_run
from tcsweep import results
from tcsweep.kernels.errors import BadInput
from tcsweep.results.store.schema import point_columns
from tcsweep.sweeps import Sweep

TEXT = """def layer(x, BLOCK, SPLIT, warps_per_block): pass
def setup(seed, M, E, DTYPE): pass"""


def store_run(store, outcome=lambda **_: {}, models=(H100,), lost=0, name="run", **axes):
    """The fastest BLOCK is the one nearest to M, and the fastest warps_per_block 8."""
    axes = {
        "M": [256, 1, 16],
        "E": 8,
        "DTYPE": "half",
        "BLOCK": [16, 64],
        "SPLIT": "true",
        "cache": "cold",
    } | axes
    kernel = {
        "source": {"text": TEXT, "path": "moe.py"},
        "entry": "layer",
        "setup": {"text": TEXT},
        "problem": ["M", "DTYPE"],
    }
    sweep = Sweep.from_data(
        {"workload": "custom", "kernel": kernel, "axes": axes | {"warps_per_block": [4, 8]}}
    )
    rows = []
    for model in models:
        for point in sweep.points():
            time_us = 10 + abs(point.axes["BLOCK"] - point.axes["M"]) - point.axes.get("warps_per_block", 4)
            measured = {"status": "ok", "verified": True, "time_us": time_us, "warps_per_block": 12}
            rows.append(point_columns(point) | card(model=model) | measured | outcome(**point.axes))
    return write_run(store, name, rows[lost:], spec=sweep.to_data(), expected_rows=len(rows))


def config(block):
    return {"BLOCK": block, "SPLIT": True, "warps_per_block": 8}


def test_a_key_that_is_no_text_is_spelt_as_json_spells_it(tmp_path):
    axes = {"instruction": "cublas", "shape": "m64n64k64", "input_type": "e4m3"}
    sweep = Sweep.from_data({"workload": "gemm", "axes": axes | {"fast_accumulate": [True, False]}})
    gemm_run(tmp_path, "run", sweep, lambda _: 10.0)
    out = command("export", "run", "--key", "fast_accumulate", store=tmp_path)[1]
    assert list(json.loads(out)) == ["false", "true"]


def test_the_file_maps_each_size_in_order_to_the_tuning_axes_as_they_were_asked(tmp_path):
    store_run(tmp_path / "s")
    assert command("export", "latest", "--key", "M", "-o", tmp_path / "f.json", store=tmp_path / "s")[0] == 0
    written = json.loads((tmp_path / "f.json").read_text())
    assert list(written.items()) == [("1", config(16)), ("16", config(16)), ("256", config(64))]
    assert [results.best_config("run", tmp_path / "s", M=m) for m in (0, 130, 140)] == [
        config(16),
        config(16),
        config(64),
    ]


def test_one_problem_needs_no_key(tmp_path):
    store_run(tmp_path / "one", M=256)
    assert json.loads(command("export", "run", store=tmp_path / "one")[1]) == config(64)
    store_run(tmp_path / "three")
    code, _, err = command("export", "run", store=tmp_path / "three")
    assert code == 2 and "differ in M" in err and "--key" in err


def test_a_linked_file_is_written_where_it_lies(tmp_path):
    store_run(tmp_path / "s")
    (link := tmp_path / "link.json").symlink_to(served := tmp_path / "served.json")
    assert command("export", "run", "--key", "M", "-o", link, store=tmp_path / "s")[0] == 0
    assert link.is_symlink() and json.loads(served.read_text())["256"] == config(64)


def test_the_keys_must_tell_the_problems_apart_and_several_nest(tmp_path):
    store_run(tmp_path, models=(H100, A100), DTYPE=["half", "float"])
    export = ("export", "run", "--key", "DTYPE")
    assert "differ in M" in command(*export, "--gpu-model", "h100", store=tmp_path)[2]
    assert "choose a GPU model" in command(*export, "--key", "M", store=tmp_path)[2]
    code, text, _ = command(*export, "--key", "M", "--gpu-model", "A100 SXM4", store=tmp_path)
    assert code == 0 and json.loads(text)["float"]["256"] == config(64)
    assert results.best_config("run", tmp_path, M=300, DTYPE="half", gpu_model="h100") == config(64)
    with pytest.raises(BadInput, match="BLOCK is no axis of the run's problems"):
        results.best_config("run", tmp_path, BLOCK=3)


@pytest.mark.parametrize(
    ("outcome", "lost", "code", "words"),
    [
        ({"status": "rejected", "time_us": None}, 0, 1, "M 16 (none of its points is ok"),
        ({"verified": None}, 0, 4, "M 16 (no answer was checked"),
        ({}, 1, 4, "not finished"),
    ],
)
def test_without_a_verified_winner_nothing_is_written(tmp_path, outcome, lost, code, words):
    store_run(tmp_path / "s", lambda M, **_: outcome if M == 16 else {}, lost=lost)
    (file := tmp_path / "f.json").write_text("earlier")
    found = command("export", "run", "--key", "M", "-o", file, store=tmp_path / "s")
    assert found[0] == code and words in found[2] and file.read_text() == "earlier"
    with pytest.raises(LookupError):
        results.best_config("run", tmp_path / "s", M=20)


def test_a_wrong_or_unchecked_point_is_passed_over(tmp_path):
    wrong = {16: {"status": "rejected", "time_us": None}, 1: {"verified": None}}
    store_run(tmp_path, lambda M, BLOCK, **_: wrong.get(M, {}) if BLOCK == 16 else {})
    assert [results.best_config("run", tmp_path, M=m) for m in (1, 16)] == [config(64)] * 2


def test_a_bundled_workloads_winners_are_exported_too():
    found = results.best_config("h100-gemm-tuning", "builtin", instruction="wgmma", m=4096, n=4096, k=4096)
    assert found.keys() >= {"tile", "stages"}


def test_runs_without_flops_are_compared_and_reported(tmp_path):
    store_run(tmp_path / "a")
    store_run(tmp_path / "b", lambda **_: {"time_us": 1000.0})
    assert command("compare", "run", "run", "--store-a", tmp_path / "a", store=tmp_path / "b")[0] == 1
    assert results.build_report(tmp_path / "a").row_count == 12


@pytest.mark.parametrize("order", [1, -1])
def test_a_point_that_another_run_rejected_is_not_exported(tmp_path, order):
    def wrong(BLOCK, **_):
        return {"status": "rejected", "time_us": None} if BLOCK == 16 else {}

    for name, outcome in [("lucky", lambda **_: {}), ("caught", wrong)][::order]:
        store_run(tmp_path, outcome, name=name)
    assert results.best_config("lucky", tmp_path, M=1) == config(64)


@pytest.mark.parametrize("size", [None, float("nan")])
def test_a_size_must_be_a_number(tmp_path, size):
    store_run(tmp_path)
    with pytest.raises(BadInput, match="give a number"):
        results.best_config("run", tmp_path, M=size)


def test_a_pipe_stays_a_pipe_and_a_private_file_private(tmp_path):
    store_run(tmp_path / "s")
    pipe, private = tmp_path / "pipe", tmp_path / "private.json"
    os.mkfifo(pipe)
    private.touch(0o600)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for path in (pipe, private):
            assert command("export", "run", "--key", "M", "-o", path, store=tmp_path / "s")[0] == 0
        assert reader.read() == private.read_bytes()
    assert pipe.is_fifo() and stat.S_IMODE(private.stat().st_mode) == 0o600
