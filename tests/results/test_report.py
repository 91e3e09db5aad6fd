"""The report's findings, marks and images. test_report_page.py has the page, in a browser."""

import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from report_stores import H100_NAME, HOSTILE, write_mixed, write_model, write_predicted_model
from synthetic import A100, card, command, gemm, gemm_run, grid, micro, predicted, unmeasured, write_run
from tcsweep.kernels.errors import BadInput
from tcsweep.results import build_report, query
from tcsweep.results.report import rows as report_rows
from tcsweep.results.report.page import CHART_NAMES
from tcsweep.sweeps import Sweep


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_mixed(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def report(store):
    return build_report(store)


def fields(marks, *names):
    return [tuple(mark[name] for name in names) for mark in marks]


def test_findings_give_rate_share_and_saturation(report):
    assert [str(finding) for finding in report.findings] == [
        f"{H100_NAME}: mma m16n8k16 f16→f32 reaches 642 TFLOP/s in a burst: 1,352 FMA/clk/SM, 66.0% of peak. "
        "Least within 95%: 4 warps/SM × ilp 4 (18 tried).",
        "NVIDIA A100-SXM4-80GB: mma m16n8k16 f16→f32 is predicted to reach 1,365 FMA/clk/SM, 66.7% of peak. "
        "Least within 95%: 4 warps/SM × ilp 4 (16 tried).",
        f"{H100_NAME}: gemm wgmma m4096n4096k4096 f16→f32 reaches 735 TFLOP/s in a burst. "
        "On the one case that both ran, it is at 105% of cuBLAS.",
        f"{H100_NAME}: gemm cublas m4096n4096k4096 f16→f32 reaches 700 TFLOP/s in a burst.",
        "Replay: mine reaches 1 TFLOP/s with 4 warps × 1 block, A 3, B 1.",
        f"{H100_NAME}: ldmatrix reaches 128 bytes/clk/SM with 4 warps × 1 block, ilp 1, matrices 4.",
    ]


def test_the_least_launch_is_that_of_the_view():
    found = [str(one) for one in build_report("builtin", "h100-saturation").findings]
    view = query("FROM saturation", "builtin", "h100-saturation")
    launches = {
        f"{row.instruction} {row.shape} {row.input_type}→{row.accumulate_type}": (row.warps_per_sm, row.ilp)
        for row in view.itertuples()
        if row.operands == "registers"
    }
    said = [re.search(r": (.*?) reaches .* 95%: (\d+) warps/SM × ilp (\d+)", text) for text in found]
    assert said and all(launches[match[1]] == (int(match[2]), int(match[3])) for match in said)


def test_of_loops_that_tie_the_wide_accumulator_leads(tmp_path):
    write_run(tmp_path / "tie", "a", [micro(), micro(accumulate_type="f16", work=1.001)])
    write_run(tmp_path / "gain", "a", [micro(), micro(accumulate_type="f16", work=1.01)])
    subjects = [build_report(tmp_path / name).findings[0].subject for name in ("tie", "gain")]
    assert subjects == ["mma m16n8k16 f16→f32", "mma m16n8k16 f16→f16"]


def test_each_chart_has_its_rows_where_they_belong(report):
    charts = report.charts
    assert set(charts) == set(CHART_NAMES) - {"model", "tokens"}
    assert fields(charts["roofline"], "x", "value", "top") == [(256, 204.8, 1000), (128, 102.4, 1000)]
    assert [(mark["x"], mark["guide"] / mark["value"]) for mark in charts["layers"]] == [
        (1024, 0.5),
        (2048, 0.5),
    ]
    assert fields(charts["gemm"][:1], "text", "peak") == [("735 (105%)", 700)]
    assert fields(charts["to-saturate"], "text") == [("4 × 4, mma",)] * 2
    assert fields(charts["accumulators"], "text") == [("1,229",), ("1,352",)]
    cells = {(mark["label"], mark["x"]): (mark["text"], mark["occupancy"]) for mark in charts["occupancy"]}
    assert (cells[16, 1][1], cells[16, 8]) == ("25%", ("×", ""))


def test_gpus_stand_oldest_first_and_a_published_rate_is_no_bar(report):
    ampere, hopper = report.charts["architectures"]
    assert (ampere["label"], ampere["text"]) == ("Ampere · A100-SXM4-80GB, predicted", "≈1,365 mma")
    assert (ampere["published"], "Sun et al." in ampere["source"]) == (1004.2, True)
    assert (hopper["predicted"], hopper["text"], hopper["published"]) == (False, "1,352 mma", None)


def test_a_prediction_says_so_in_its_label(report):
    marks = [mark for marks in report.charts.values() for mark in marks]
    words = [(mark["predicted"], f"{mark['panel']} {mark.get('label')}") for mark in marks]
    assert sum(is_predicted for is_predicted, _ in words) > 16
    assert all(is_predicted == ("A100" in text) == ("predicted" in text) for is_predicted, text in words)


def test_predictions_and_measurements_of_one_name_stay_apart(tmp_path):
    write_run(tmp_path, "both", grid(work=0.5) + [predicted(row) for row in grid()])
    measured, foreseen = build_report(tmp_path).findings
    assert "683 FMA" in measured.rest and (foreseen.predicted, foreseen.rate) == (True, "1,365 FMA/clk/SM")


def test_a_models_totals_stand_side_by_side(tmp_path):
    write_predicted_model(write_model(tmp_path), {"A100": 2000.0, "B200": 500.0})
    report = build_report(tmp_path)
    assert [
        (mark["label"], mark["text"]) for mark in report.charts["model"] if "4 tokens" in mark["panel"]
    ] == [
        ("A100, predicted · cublas", "≈80 ms ±10%"),
        ("B200, predicted · cublas", "≈20 ms ±10%"),
        ("H100 80GB HBM3 · cublas", "48 ms"),
    ]
    assert ">≈80 ms ±10%<" in report.image("model", "svg").decode()
    assert ">B200, predicted · cublas<" in report.image("tokens", "svg").decode()
    some = build_report(tmp_path, where="m = 4 AND gpu_name <> 'A100'").charts["model"]
    assert fields(some, "value") == [(20,), (48,)]


def test_an_own_product_stands_beside_cublas(tmp_path):
    def own(size, tflops, **columns):
        nulls = dict.fromkeys(("output_type", "fill", "accumulate_type"))
        return gemm(None, size, tflops, workload="custom", params='{"cache": "cold"}', **nulls | columns)

    narrow = gemm("cublas", 4096, 800.0, accumulate_type="f16")
    write_run(tmp_path, "base", [gemm("cublas", 1024, 400.0), gemm("cublas", 4096, 700.0), narrow])
    warm = own(1024, 300.0, cache="warm", stages=3)
    rows = [own(1024, 60.0), own(4096, 350.0), own(4096, 70.0, stages=2), warm]
    write_run(tmp_path, "own", rows, sweep="mine")
    report = build_report(tmp_path)
    bars = [mark["text"] for mark in report.charts["gemm"] if "mine" in mark["panel"]]
    assert bars == ["350 (50%)", "60 (15%)", "300"]
    assert str(report.findings[-1]).endswith(
        "with cache cold. Over 2 cases it runs at 27% of cuBLAS (geometric mean; from 15% to 50%)."
    )


def test_a_caption_names_only_the_gpus_that_ran_its_workload_in_vain(tmp_path):
    lacking = unmeasured(micro(), "unsupported", "needs sm_80") | {"gpu_name": "T4", "arch": "sm_75"}
    write_run(tmp_path, "a", [*grid(), lacking, gemm("cublas", 64, 9.0, on=card(0, A100))])
    report = build_report(tmp_path)
    assert "T4 has no result for this chart." in report.image("architectures", "svg").decode()
    assert "has no result for this chart" not in report.image("gemm", "svg").decode()


def test_any_chart_is_saved_as_an_image(report, store, tmp_path, capfd):
    for name in report.charts:
        report.save(tmp_path / f"{name}.svg", name)
        assert not re.search(">(null|undefined|NaN)<", (tmp_path / f"{name}.svg").read_text(encoding="utf-8"))
    assert ">mma m16n8k16 into f16</text>" in (tmp_path / "accumulators.svg").read_text(encoding="utf-8")
    assert (
        command("report", "gemms", "-o", tmp_path / "new" / "g.png", "--chart", "gemm", store=store)[0] == 0
    )
    assert (tmp_path / "new" / "g.png").read_bytes().startswith(b"\x89PNG")
    report.save(tmp_path / "g.PDF", "gemm")
    assert (tmp_path / "g.PDF").read_bytes().startswith(b"%PDF")
    assert capfd.readouterr().err == ""


def test_an_image_of_many_shapes_fits_a_screen_and_says_what_it_has():
    report = build_report("builtin", where="workload = 'gemm'")
    assert max(struct.unpack(">II", report.image("gemm", "png")[16:24])) < 2500
    text = " ".join(re.findall(">([^<]+)<", report.image("gemm", "svg").decode()))
    assert re.search(r"Only rows where workload = 'gemm'\. The first 6 of \d+ panels\.", text)


@pytest.mark.parametrize(
    ("name", "chart", "words"),
    [
        ("a.jpg", None, r"\.html, \.png"),
        ("a.png", "gem", "nearest is gemm"),
        ("a.png", "model", "no model chart; they give saturation"),
        ("a.html", "gemm", "every chart"),
    ],
)
def test_a_wrong_output_is_refused(report, tmp_path, name, chart, words):
    with pytest.raises(BadInput, match=words):
        report.save(tmp_path / name, chart)
    assert not list(tmp_path.iterdir())


def test_the_reports_rows_are_those_that_it_counts(store):
    where = f"gpu_name = '{H100_NAME}' AND run_id IN (SELECT run_id FROM results WHERE m = 2048) -- a remark"
    report = build_report(store, where=where)
    assert report.row_count == len(report.rows) == 5 and set(report.rows["run_id"]) == {"gemms"}


def test_a_sample_keeps_the_findings_and_says_that_it_is_one(report, store, monkeypatch):
    monkeypatch.setitem(report_rows.LIMITS, "max_cells", 2)
    large = build_report(store, ["micro", "gemms"])
    assert set(large.findings) < set(report.findings) and len(large.findings) == 3
    assert 0 < len(large.charts["gemm"]) < len(report.charts["gemm"])
    assert "not every shape" in large.html() and "not every shape" not in report.html()


def test_too_little_address_space_gives_a_page_that_says_why_it_has_no_charts(store, tmp_path):
    limited = ["sh", "-c", 'ulimit -v 67108864; exec "$@"', "sh", Path(sys.executable).with_name("tcsweep")]
    settings = {"cwd": tmp_path, "capture_output": True, "env": os.environ | {"TCSWEEP_CACHE_DIR": tmp_path}}
    done = subprocess.run([*limited, "report", "gemms", "--store", store], **settings)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert done.returncode == 0 and b"ulimit -v" in done.stderr
    assert "105% of cuBLAS" in text and "ulimit -v" in text


def test_the_page_keeps_users_text_as_text(store):
    assert "<img src=x" not in build_report(store, where=f"true -- {HOSTILE}").html()


def test_the_manual_has_every_chart():
    text = (Path(__file__).parents[2] / "docs" / "report.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `(\w[\w-]+)` \|", text, re.MULTILINE) == CHART_NAMES


def test_predictions_without_a_rate_give_a_page_that_says_so(tmp_path):
    row = {name: value for name, value in predicted(micro()).items() if not name.startswith("model_")}
    write_run(tmp_path, "compiled", [row | {"workload": "custom"}], predict=["a100"])
    page = build_report(tmp_path).html()
    assert "only a GPU can give their time" in page and "Where do the rows come from?" in page


def test_two_models_of_one_name_do_not_share_a_panel(tmp_path):
    for run_id, n in (("whole", 128), ("half", 64), ("again", 64)):
        cases = [{"label": "q", "n": n, "k": 64, "layers": 2, "layer_of": "toy"}]
        sweep = Sweep(workload="gemm", cases=cases, axes={"m": 1, "instruction": "cublas"})
        gemm_run(tmp_path, run_id, sweep, lambda row: 10.0 * row["n"])
    bars = {(bar["panel"].partition(",")[0], bar["value"]) for bar in build_report(tmp_path).charts["model"]}
    assert bars == {("toy", 1.28), ("toy of whole", 2.56)}
