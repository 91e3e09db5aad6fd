"""A comparison's table, and the pairs that it hands out."""

import json
import pickle
import shutil
import tempfile

from synthetic import (
    A100,
    H200,
    card,
    command,
    grid,
    unmeasured,
    write_run,
)
from tcsweep.orchestrator.cli import verdicts
from tcsweep.results import compare
from tcsweep.results.verdicts import medians


def test_the_command_lists_what_changed(tmp_path):
    write_run(tmp_path, "a", grid())
    write_run(tmp_path, "b", grid(card(driver_version="590.2"), work=0.95, columns={"sass_hash": "bbbb"}))
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert code == 1
    for words in ("16 slower", "-5.0%", "driver_version: 580.1 -> 590.2", "SASS changed in 16 of 16"):
        assert words in out
    pair = json.loads(command("compare", "a", "b", "--format", "json", store=tmp_path)[1])[0]
    assert (pair["sass_changed"], pair["environment_changed"]) == (True, ["driver_version"])
    code, out, _ = command("compare", "a", "a", store=tmp_path)
    assert code == 0 and "SASS did not change" in out


def test_slices_give_the_pairs_of_the_whole(tmp_path, monkeypatch):
    write_run(tmp_path, "a", grid() + grid(card(1))[:9] + grid(card(0, A100))[4:])
    write_run(tmp_path, "b", grid(work=0.9)[2:] + grid(card(2)) * 2 + grid(card(0, H200))[:6])
    whole = compare("a", "b", tmp_path, strict=True).pairs
    monkeypatch.setattr(medians, "SLICE_ROWS", 40)
    sliced = compare("a", "b", tmp_path, strict=True).pairs
    assert sliced.map(str).equals(whole.map(str)) and len(set(whole["verdict"])) > 2


def test_a_long_table_keeps_the_failures_and_says_what_it_leaves_out(tmp_path, monkeypatch):
    write_run(tmp_path, "a", grid())
    write_run(tmp_path, "b", [*grid(work=1.2)[1:], unmeasured(grid()[0], "failed")])
    monkeypatch.setattr(verdicts, "MAX_PAIRS", 3)
    out = command("compare", "a", "b", store=tmp_path)[1]
    assert "failed in B" in out and "... and 13 more" in out
    assert len(command("compare", "a", "b", "--format", "csv", store=tmp_path)[1].splitlines()) == 17


def test_a_comparison_outlives_its_store_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write_run(tmp_path / "runs", "a", grid())
    comparison = compare("a", "a", tmp_path / "runs")
    shutil.rmtree(tmp_path / "runs")
    copy = pickle.loads(pickle.dumps(comparison))
    del comparison
    assert (len(copy.pairs), copy.counts["same"], copy.passed) == (16, 16, True)
    assert not list(tmp_path.iterdir())
