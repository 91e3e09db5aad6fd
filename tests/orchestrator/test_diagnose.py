"""`explain` on the package's measured rows, and `profile`."""

import pytest
from measuring import mma, point
from synthetic import command, micro, predicted, unmeasured, write_run
from tcsweep.kernels.errors import BadInput, Unavailable
from tcsweep.kernels.toolchain import cache
from tcsweep.orchestrator.diagnose import profiler
from tcsweep.orchestrator.diagnose.point_lookup import find_point


def explain(text):
    return command("explain", text, store="builtin")


def test_explain_shows_the_loop_the_partitions_and_a_remedy():
    code, out, _ = explain(mma(ilp=4, warps_per_block=6).id[:10])
    assert code == 0
    for words in (
        "64 HMMA.16816.F32",
        "Warps per sub-partition: 2, 2, 1, 1",
        "measured",
        "partition_imbalance",
    ):
        assert words in out
    assert "With 8 warps per SM, the model expects 1365" in out


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (mma(operands="shared", smem_padding=0), "With smem_padding 16"),
        (mma(shape="m8n8k4"), "does not use the tensor cores"),
        (mma(shape="m16n8k256", input_type="b1", ilp=4, warps_per_block=16), "Try wgmma m64n256k256 b1"),
        (mma(shape="m16n8k8", warps_per_block=32, blocks_per_sm=4), "An SM holds 2 blocks, limited by warps"),
        (point("gemm", instruction="wgmma", shape="m4096n4096k4096", input_type="bf16"), "4 HGMMA.64x256x16"),
        (point("gemm", instruction="cublas", shape="m4096n4096k4096", input_type="bf16"), "TFLOP/s"),
        (point("ldmatrix"), "32 LDSM"),
    ],
)
def test_explain_knows_each_kind_of_point(asked, words):
    code, out, _ = explain(asked.id)
    assert code == 0 and words in out


def test_explain_shows_a_predicted_time(tmp_path):
    row = predicted(micro()) | {"model_time_us": 12.5, "model_tflops": 400.0, "model_error": 0.15}
    write_run(tmp_path, "run", [row], spec={"axes": {"instruction": "mma", "shape": "m16n8k16"}})
    _, out, _ = command("explain", row["point_id"], store=tmp_path)
    assert "12.5 µs, 400.0 TFLOP/s, within 15% nine times in ten" in out


def test_a_prediction_comes_before_a_newer_run_that_lacks_the_instruction(tmp_path):
    row, spec = micro(), {"axes": {"instruction": "mma", "shape": "m16n8k16"}}
    write_run(tmp_path, "older", [predicted(row)], spec=spec)
    write_run(tmp_path, "newer", [unmeasured(row, "unsupported")], spec=spec)
    assert [row["run_id"] for row in find_point(tmp_path, row["point_id"])[1]] == ["older"]


@pytest.mark.parametrize(
    "asked",
    [
        mma(ilp=4, warps_per_block=6),
        mma(shape="m8n8k4"),
        mma(shape="m16n8k32", input_type="e4m3", ilp=4, warps_per_block=16),
        point("gemm", instruction="wgmma", shape="m4096n4096k4096", input_type="bf16"),
        point("ldmatrix"),
    ],
)
def test_explain_without_a_compiler_lacks_only_the_machine_code(asked, monkeypatch):
    def no_nvrtc(kernel):
        raise Unavailable("install the CUDA extra")

    def from_the_launch(out):
        return [text.partition("As launched")[2] for text in out.split("\n\n\n")]

    _, whole, _ = explain(asked.id)
    monkeypatch.setattr(cache, "build", no_nvrtc)
    code, out, _ = explain(asked.id)
    assert code == 0 and "left out: install the CUDA extra" in out and "One iteration:" not in out
    assert "Audit, as stored: contains the counted work" in out
    assert "An SM holds" in out and all(from_the_launch(out))
    assert from_the_launch(out) == from_the_launch(whole)


@pytest.mark.parametrize(("text", "words"), [("zz", "no point"), ("a", "give more of it")])
def test_a_bad_id_is_bad_input(text, words):
    code, _, err = explain(text)
    assert code == 2 and words in err


@pytest.mark.parametrize(
    ("version", "output", "words"),
    [
        (None, "", "ncu is not on PATH"),
        ("2020.1.2.0", "", "2020.1.2 does not count LDSM"),
        ("2025.3.1.0", "==ERROR== ERR_NVGPUCTRPERM - no permission", "may not read the GPU's counters"),
        ("2025.3.1.0", "==ERROR== something else", "ncu gave no counters: ==ERROR== something else"),
    ],
)
def test_profile_names_what_is_wrong_with_ncu(tmp_path, monkeypatch, version, output, words):
    monkeypatch.setenv("PATH", str(tmp_path))
    if version:
        script = (
            f'#!/bin/sh\nif [ "$1" = --version ]; then echo "Version {version}"; else echo "{output}"; fi\n'
        )
        (tmp_path / "ncu").write_text(script)
        (tmp_path / "ncu").chmod(0o755)
    with pytest.raises(Unavailable, match=words):
        profiler.profile(mma())


def test_profile_refuses_a_point_that_has_no_kernel_of_ours():
    with pytest.raises(BadInput, match="for a library or a Python function"):
        profiler.profile(point("gemm", instruction="cublas", shape="m64n64k64"))


@pytest.mark.parametrize(("scalar", "left"), [(None, 1500), ("n/a", 1500), ("0", 1500), ("1,100", 400)])
def test_scalar_work_on_the_tensor_pipe_is_not_a_tensor_instruction(scalar, left):
    report = f'"Metric Name","Metric Value"\n"{profiler.METRICS[profiler.TENSOR]}","1,500"\n'
    if scalar:
        report += f'"{profiler.SCALAR_METRIC}","{scalar}"\n'
    tensor, *others = profiler.compare({profiler.TENSOR: 400}, profiler.parse_report(report))
    assert (tensor["audit"], tensor["ncu"]) == (400, left)
    assert (profiler.SCALAR_METRIC in tensor["metric"]) == (left != 1500)
    assert [each["ncu"] for each in others] == [None] * 4


@pytest.mark.gpu
def test_ncu_agrees_with_the_audit_on_a_shape_that_left_the_tensor_cores():
    try:
        tensor, *_ = profiler.profile(mma(shape="m8n8k4"))
    except Unavailable as lack:
        pytest.skip(str(lack))
    assert tensor["ncu"] is not None and tensor["audit"] == tensor["ncu"]


@pytest.mark.gpu
def test_ncu_counts_what_the_audit_counts_and_sees_the_conflicts():
    try:
        padded, unpadded = (
            {
                each["counter"]: each
                for each in profiler.profile(mma(shape="m16n8k8", operands="shared", smem_padding=pad))
            }
            for pad in (16, 0)
        )
    except Unavailable as lack:
        pytest.skip(str(lack))
    for counters in (padded, unpadded):
        for name in (profiler.TENSOR, profiler.LDSM):
            assert counters[name]["audit"] == counters[name]["ncu"] > 0
    assert padded[profiler.CONFLICTS]["ncu"] < 0.01 * padded[profiler.LDSM]["ncu"]
    assert unpadded[profiler.CONFLICTS]["ncu"] > 7 * unpadded[profiler.LDSM]["ncu"]
