"""Predicted times: for every GPU of the table, without a compiler, and corrected by a store's rows."""

import numpy as np
import pytest
from synthetic import write_run
from tcsweep import results
from tcsweep.kernels.errors import Unavailable
from tcsweep.kernels.hardware import GPUS
from tcsweep.kernels.toolchain import cache
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.orchestrator.calibration import Calibration
from tcsweep.results.store.schema import MEASURED, checked, point_columns
from tcsweep.sweeps import Sweep
from tcsweep.workers.predictor import Predictor


def gemm(shape, **axes):
    return WORKLOADS["gemm"].point({"instruction": "cublas", "shape": shape, **axes})


def row_of(predictor, point):
    return checked(point_columns(point) | predictor.card.columns() | predictor.measure(point))


@pytest.mark.parametrize("key", GPUS)
def test_every_gpu_has_a_time_a_little_under_its_roofs(key):
    predictor = Predictor(key)
    decode, prefill = (row_of(predictor, gemm(f"m{m}n14336k8192")) for m in (1, 8192))
    assert 0.65 < 2 * 14336 * 8192 / decode["model_time_us"] / 1e3 / decode["roof_gb_per_s"] < 1
    assert decode["bound"] == "memory" and 0.05 < decode["model_error"] < 0.4
    assert prefill["model_tflops"] * prefill["model_time_us"] == pytest.approx(2 * 8192 * 14336 * 8192 / 1e6)
    assert 0.25 < prefill["model_tflops"] / (prefill.get("roof_tflops") or 2 * prefill["model_tflops"]) < 1
    assert prefill["bound"] == "compute"
    assert not (decode.keys() | prefill.keys()) & set(MEASURED)


def test_less_evidence_means_a_larger_error():
    def error(key, **axes):
        return row_of(Predictor(key), gemm("m64n8192k8192", **axes))["model_error"]

    assert error("h100") < error("h800") < error("rtx3090")
    assert error("h100") < error("h100", input_type="e4m3") < error("h100", input_type="e4m3", layout="nt")
    assert "model_time_us" not in row_of(Predictor("b300"), gemm("m64n64k64", input_type="s8"))


@pytest.mark.parametrize(("key", "is_cublas"), [("h200", True), ("b200", False), ("l40s", False)])
def test_scales_that_cublas_has_only_on_hopper_are_named_elsewhere(key, is_cublas):
    row = row_of(Predictor(key), gemm("m256n4096k4096", input_type="e4m3", scaling="block"))
    assert row["model_time_us"] and ("stands for another library" in row.get("reason", "")) != is_cublas


def test_the_data_sets_rows_are_near_their_prediction():
    rows, predictor = results.load("builtin", "h100-gemm").query("instruction == 'cublas'"), Predictor("h100")
    found = [predictor.measure(gemm(row.shape, input_type=row.input_type)) for row in rows.itertuples()]
    assert np.median(np.abs([one["model_time_us"] for one in found] / rows.time_us - 1)) < 0.1


def test_a_loop_is_predicted_without_a_compiler(monkeypatch):
    def lack(kernel):
        raise Unavailable("NVRTC cannot be loaded")

    monkeypatch.setattr(cache, "build", lack)
    sweep, predictor = Sweep.load("forum-wmma", ["grid_blocks=1,8000"]), Predictor("v100")
    alone, full = (row_of(predictor, point) for point in list(sweep.points())[:2])
    assert alone["model_tflops"] < 125.3 / 80 and 99 < full["model_tflops"] < 125.3
    assert full["status"] == "predicted" and "NVRTC" in full["reason"]
    assert not full.keys() & {"audited", "registers_per_thread"}
    with pytest.raises(Unavailable):
        predictor.measure(gemm("m64n64k64", instruction="wmma"))


def test_a_gpu_learns_from_its_own_rows_alone(tmp_path):
    predictor, shapes = Predictor("a10"), [f"m{4**at}n4096k{k}" for at in range(7) for k in (2048, 8192)]
    rows = [row_of(predictor, gemm(shape)) for shape in shapes]
    rows = [
        row | {"status": "ok", "gpu_uuid": "GPU-1", "time_us": 1.5 * row["model_time_us"]} for row in rows
    ]
    write_run(tmp_path, "r", rows, spec={"workload": "gemm"})
    before = [row_of(one, gemm("m32n6144k4096")) for one in (predictor, Predictor("l4"))]
    after = [dict(row) for row in before]
    Calibration(tmp_path, ["a10", "l4"]).correct(after)
    assert after[0]["model_time_us"] == pytest.approx(1.5 * before[0]["model_time_us"], rel=0.05)
    assert after[0]["model_error"] < before[0]["model_error"] and "14 points" in after[0]["reason"]
    assert after[1] == before[1]
