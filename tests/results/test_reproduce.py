import json
import math
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from synthetic import A100, H200, card, command, unmeasured, write_run
from tcsweep.kernels.errors import BadInput
from tcsweep.kernels.hardware.gpus import GPUS
from tcsweep.orchestrator.reproduce import sweeps_for
from tcsweep.results import judge_run, load, query
from tcsweep.results.published.figures import load_figures
from tcsweep.results.store.schema import point_columns
from tcsweep.sweeps import Sweep

ROOT = Path(__file__).parents[2]
H100_MODEL = ("NVIDIA H100 80GB HBM3", "h100")
LATENCY = "luo-h800-mma.sync-fp16-fp32-m16n8k16-lat"  # 24.1 cycles
LONG_LATENCY = "luo-h800-wgmma-fp16-fp32-m64n256k16-ss-lat"  # 128 cycles
OWN = (
    "id,source,gpu,metric,value,instruction,shape,warps_per_block\nmine,lab,h100,latency,24,mma,m16n8k16,1\n"
)


@pytest.fixture(scope="module")
def figures():
    return {figure.id: figure for figure in load_figures()}


def row_for(figure, value, on=None):
    return {**point_columns(figure.point), **(on or card()), "status": "ok", figure.metric.column: value}


def comparable(figures, *model):
    return [figure for figure in figures.values() if not figure.why_not(*model)]


def test_every_figure_has_a_citation_and_a_card(figures):
    assert all("https://" in figure.citation or figure.source == "datasheet" for figure in figures.values())
    assert all(figure.citation and (figure.gpu or figure.driver_name) for figure in figures.values())


def test_what_is_comparable_on_hopper(figures):
    def kinds(*model):
        return Counter((figure.source, figure.metric.name) for figure in comparable(figures, *model))

    shared = {("luo", "latency"): 48, ("datasheet", "peak"): 6, ("mamf", "tflops"): 2}
    assert kinds("NVIDIA H200", "h200") == shared
    assert kinds(*H100_MODEL) == {**shared, ("fastcu", "tflops"): 2, ("wayne", "tflops"): 3}
    assert kinds("NVIDIA H800 PCIe", "h800-pcie")["luo", "tflops"] == 82
    assert not kinds("NVIDIA H20", None)


def test_rates_per_clock_hold_for_a_class_and_tflops_for_a_card(figures):
    def sources(*model):
        return {figure.id for figure in comparable(figures, *model)}

    assert "sun-rtx3070ti-mma.sync-fp16-fp32-m16n8k16-w8i1" in sources("NVIDIA GeForce RTX 3090", "rtx3090")
    assert all(name.startswith("datasheet") for name in sources("NVIDIA RTX A6000", "rtxa6000"))
    sxm, pcie = sources("NVIDIA A100-SXM4-80GB", "a100"), sources("NVIDIA A100-PCIE-40GB", "a100")
    assert sxm - pcie == {"mamf-a100-sxm-bf16"}
    assert "luo-a100-mma.sync-fp16-fp16-m16n8k8-tput" in pcie - sxm
    assert "mamf-gh200-900w-bf16" in sources("NVIDIA GH200 480GB", None)


def test_a_card_at_its_tabled_peak_meets_its_datasheet(figures):
    peaks = [figure for figure in figures.values() if figure.source == "datasheet"]
    assert len(peaks) > 80
    for figure in peaks:
        row = point_columns(figure.point)
        if rate := figure.gpu.peak(row["input_type"], row["accumulate_type"]):
            assert math.isclose(rate * figure.scale, figure.value, rel_tol=0.02), figure.id


@pytest.mark.parametrize("key", ["h100", "h800-pcie", "a100", "v100", "rtx3070ti", "rtx2080ti"])
def test_the_sweeps_hold_exactly_the_comparable_points(figures, key):
    model = (f"{GPUS[key].name} SXM4", key)
    sweeps = sweeps_for(list(figures.values()), model)
    ids = [point.id for sweep in sweeps for point in sweep.points()]
    assert sorted(ids) == sorted({figure.point.id for figure in comparable(figures, *model)})
    assert len({sweep.name for sweep in sweeps}) == len(sweeps)


def test_the_forum_sweeps_are_the_forum_launches(figures):
    in_registers, with_loads = Sweep.load("forum-wmma").points()
    assert in_registers.id == figures["forum-wmma-v100-time"].point.id
    assert with_loads.axes == {**in_registers.axes, "operands": "shared"}
    flops = (
        2
        * 16**3
        * math.prod(in_registers.axes[name] for name in ("grid_blocks", "warps_per_block", "iterations"))
    )
    assert flops / 132.16e6 == pytest.approx(figures["forum-wmma-v100-tput"].value, abs=0.05)
    cublas = [point_columns(point) for point in Sweep.load("forum-cublas").points()]
    assert [row["accumulate_type"] for row in cublas] == ["f16", "f32"]
    assert json.loads(cublas[0]["params"])["timing"] == {"warmup": 20, "launches": 200}


@pytest.mark.parametrize(
    ("name", "value", "verdict"),
    [
        (LATENCY, 25.1, "reproduced"),
        (LATENCY, 25.2, "differs"),
        (LONG_LATENCY, 131.8, "reproduced"),
        (LONG_LATENCY, 124.0, "differs"),
        ("datasheet-h100-f16_f32", 2048 * 0.951, "reproduced"),
        ("datasheet-h100-f16_f32", 2048 * 0.949, "differs"),
        ("datasheet-h100-f64", 128, "reproduced"),
        ("mamf-h100-sxm-bf16", 716, "reproduced"),
        ("mamf-h100-sxm-bf16", 714, "differs"),
        ("mamf-h100-sxm-bf16", 880, "differs"),
        ("mamf-h200-sxm-fp8", 1453.4, "not_comparable"),
    ],
)
def test_tolerances_follow_from_the_kind_of_figure(figures, tmp_path, name, value, verdict):
    write_run(tmp_path, "run", [row_for(figures[name], value)])
    outcome = judge_run("run", tmp_path)
    assert outcome.figures.set_index("id").loc[name, "verdict"] == verdict
    assert outcome.exit_code == {"differs": 1, "not_comparable": 4}.get(verdict, 0)


def test_a_figure_whose_point_breaks_is_a_miss(figures, tmp_path):
    write_run(tmp_path, "run", [unmeasured(row_for(figures[LATENCY], 0), "rejected", "a chain is gone")])
    lines = judge_run("run", tmp_path).figures.set_index("id")
    assert lines.loc[LATENCY, ["verdict", "reason"]].tolist() == [
        "differs",
        "its point is rejected: a chain is gone",
    ]
    assert lines.loc[LONG_LATENCY, "reason"] == "the run did not measure its point"


def test_the_command_judges_the_runs_of_a_tag_on_each_model(figures, tmp_path):
    latencies = [row_for(figures[LATENCY], 24.05, card(0, model)) for model in (H200, A100)]
    write_run(tmp_path, "one", latencies, tag="t", sweep="reproduce-h200-1")
    write_run(
        tmp_path,
        "two",
        [row_for(figures["mamf-h200-sxm-bf16"], 600, card(0, H200))],
        tag="t",
        sweep="reproduce-h200-2",
    )
    code, out, _ = command("reproduce", "--run", "latest", "--format", "json", store=tmp_path)
    judged = {(line["id"], line["gpu_name"]): line for line in json.loads(out) if line["measured"]}
    assert code == 1
    assert judged[LATENCY, "NVIDIA H200"]["ratio"] == pytest.approx(24.05 / 24.1)
    assert judged["mamf-h200-sxm-bf16", "NVIDIA H200"]["verdict"] == "differs"
    assert (LATENCY, A100["gpu_name"]) not in judged
    code, out, _ = command("reproduce", "--run", "t", "--source", "Sun", store=tmp_path)
    assert code == 0 and "1 reproduced" in out and "for other GPUs" in out
    assert "class sm_80" in command("reproduce", "--run", "t", "--source", "sun", "--all", store=tmp_path)[1]
    assert command("reproduce", "--run", "t", "--source", "lou", store=tmp_path)[0] == 2
    assert command("reproduce", "--run", "t", "--gpus", "1", store=tmp_path)[0] == 2


def test_own_figures_read_the_same_however_they_were_saved(tmp_path):
    (tmp_path / "clean.csv").write_text(OWN)
    messy = "\ufeffID, Source,GPU,metric,value,instruction,shape,warps_per_block,,\r\n,,,\r\n\r\n"
    messy += 'mine,lab,H100, Latency,24.0,mma.sync, "16 × 8 × 16",1,,\r\n'
    (tmp_path / "messy.csv").write_bytes(messy.encode())
    assert load_figures(tmp_path / "messy.csv") == load_figures(tmp_path / "clean.csv")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("h100", "h1000", ":2: no GPU model .* nearest is h100"),
        ("h100", "", ":2: .*names no GPU"),
        ("latency", "speed", ":2: metric: 'speed' is not one of"),
        (",24,", ",nan,", ":2: value: 'nan' is not a number"),
        (",24,", ",24,5,", ":2: .*more cells"),
        ("m16n8k16", "m64n8k16", ":2: PTX has no"),
        ("warps_per_block", "warps", ":2: .*nearest column is"),
        ("warps_per_block", "tolerance", ":2: .*no axis 'tolerance'"),
        (",24,", ",,", ":2: it has no value"),
        ("k16,1\n", "k16,1\nmine,lab,h100,rate,1,mma,m16n8k8,1\n", ":3: .*used twice"),
    ],
)
def test_a_bad_figure_is_refused_with_its_line(tmp_path, old, new, words):
    (tmp_path / "own.csv").write_text(OWN.replace(old, new))
    with pytest.raises(BadInput, match=words):
        load_figures(tmp_path / "own.csv")


def test_a_figures_timing_is_read_as_a_specs_is(tmp_path):
    path = tmp_path / "own.csv"
    path.write_text(OWN.replace("warps_per_block", "launches"))
    sweep = Sweep(axes={"instruction": "mma", "shape": "m16n8k16"}, timing={"launches": 1})
    assert [figure.point for figure in load_figures(path)] == list(sweep.points())
    path.write_text(path.read_text().replace(",1\n", ",0\n"))
    with pytest.raises(BadInput, match=":2: launches: 0 must be from 1"):
        load_figures(path)


def test_without_a_gpu_it_says_what_would_work(tmp_path, monkeypatch):
    monkeypatch.setattr("tcsweep.orchestrator.ray.session.local_gpus", list)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    code, _, err = command("reproduce", store=tmp_path)
    assert code == 3 and "--run" in err


def test_a_mixed_fleet_is_measured_through_ray_and_judged_again_from_the_store(tmp_path):
    (tmp_path / "own.csv").write_text(
        "id,source,driver_name,metric,value,instruction,shape,iterations,launches\n"
        "near,lab,Alpha,tflops,100,mma,m16n8k16,5,\n"
        "far,lab,Alpha,tflops,100,mma,m16n8k16,50,3\n"
        "other,lab,Beta,tflops,100,mma,m16n8k16,1,\n"
    )
    script = """
from stand_in import StandIn
from tcsweep.orchestrator import cluster
from tcsweep.orchestrator.reproduce import reproduce

with cluster(gpus=2):
    print(reproduce(figures="own.csv", device=StandIn()).figures.to_json())
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "STAND_IN_NODE": "here:Alpha,Beta"}
    for name in ("RAY_ADDRESS", "CUDA_VISIBLE_DEVICES"):
        environment.pop(name, None)
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0 and b"clock some 3% lower" in done.stderr, done.stderr.decode()
    rows = load(tmp_path / "runs")
    assert (len(rows), rows["run_id"].nunique(), rows["tag"].nunique()) == (3, 3, 1)
    again = judge_run("latest", tmp_path / "runs", figures=tmp_path / "own.csv").figures
    assert json.loads(again.to_json()) == json.loads(done.stdout)
    judged = again.dropna(subset="measured")
    assert sorted(zip(judged["id"], judged["gpu_name"], judged["verdict"], strict=True)) == [
        ("far", "Stand-in Alpha", "differs"),
        ("near", "Stand-in Alpha", "reproduced"),
        ("other", "Stand-in Beta", "reproduced"),
    ]


def test_a_rate_that_is_scaled_to_a_datasheet_s_clock_is_not_called_measured():
    lines = judge_run("h100-reproduce", "builtin", sources=["datasheet"]).figures.set_index("id")
    line = lines.loc["datasheet-h100-bf16"]
    sql = f"SELECT tflops FROM results WHERE point_id = '{line['point_id']}' AND tag = 'h100-reproduce'"
    assert line["measured"] == query(sql, "builtin")["tflops"].median() < 950
    assert line["at_datasheet_clock"] == pytest.approx(989, abs=1)


def test_nothing_comparable_is_not_a_pass():
    code, out, _ = command("reproduce", "--run", "h100-ldmatrix", "--source", "mamf", store="builtin")
    assert code == 4 and "No figure could be compared" in out
