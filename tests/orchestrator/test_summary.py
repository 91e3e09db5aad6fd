"""The text after a run, from made-up rows."""

import pytest
from stand_in import card_of
from tcsweep.orchestrator.result import Run, Times
from tcsweep.orchestrator.summary import print_run
from tcsweep.results.store.manifest import Manifest
from tcsweep.results.store.writer import Writer

MMA = {
    "workload": "microbench",
    "instruction": "mma",
    "shape": "m16n8k16",
    "input_type": "f16",
    "accumulate_type": "f32",
    "blocks_per_sm": 1,
}


@pytest.fixture
def summary(tmp_path, capsys):
    def printed(rows, **card):
        card = card_of(**card)
        writer = Writer(tmp_path, Manifest("r", None, "mine", "", {}, "per_model", None, [], len(rows)))
        writer.add(
            [{"point_id": f"p{at}", "status": "ok"} | card.columns() | row for at, row in enumerate(rows)]
        )
        writer.flush()
        print_run(Run("r", tmp_path, writer.stored, len(rows), (card,), times=Times(3.0, 2.0, 0.5, 1.25)))
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return printed


def test_the_best_loop_is_chosen_by_work_per_cycle(summary, tmp_path):
    lines = summary(
        [
            MMA
            | {"warps_per_block": 4, "fma_per_clk_per_sm": 1301, "tflops": 680, "fraction_of_peak": 0.635},
            MMA
            | {"warps_per_block": 8, "fma_per_clk_per_sm": 1363, "tflops": 660, "fraction_of_peak": 0.666},
            MMA | {"warps_per_block": 64, "status": "infeasible", "reason": "too many warps"},
        ]
    )
    assert "Stand-in Alpha mma m16n8k16 f16→f32 8 warps × 1 block 660 1363 66.6%" in lines
    assert "3 rows: 2 ok, 1 infeasible" in lines
    assert f"Rows are in {tmp_path}" in lines
    times = "start-up 3.0 s, first point to last row 2.00 s (waiting for compiles 0.50 s, measuring 1.25 s)"
    assert f"Time: {times}" in lines


def test_predictions_are_labelled_and_may_lack_a_rate(summary):
    predicted = MMA | {"status": "predicted", "peak_fma_per_clk_per_sm": 2048}
    rows = [predicted | {"model_fma_per_clk_per_sm": 1024}, predicted | {"shape": "m16n8k8"}]
    text = "\n".join(summary(rows, gpu_uuid=None))
    assert text.startswith("Predicted by the model, not measured")
    assert "predicted FMA/clk/SM" in text and "1024 50.0%" in text
    assert "TFLOP/s" not in text and text.count("m16n8k8") == 1  # in a note, and not in the table


@pytest.mark.parametrize(
    ("rows", "header", "best"),
    [
        ([{"workload": "custom", "tflops": rate} for rate in (5, 7)], "TFLOP/s", "mine 7"),
        ([MMA | {"workload": "gemm", "tflops": rate} for rate in (700, 600)], "TFLOP/s", "1 block 700"),
        (
            [{"workload": "ldmatrix", "bytes_per_clk_per_sm": rate} for rate in (64, 128)],
            "bytes/clk/SM",
            "128",
        ),
    ],
)
def test_each_workload_shows_the_rate_that_it_has(summary, rows, header, best):
    lines = summary(rows)
    assert lines[2].endswith(header)
    assert lines[4].endswith(best)


def test_reasons_are_counted_cut_and_made_harmless(summary):
    failed = MMA | {"status": "failed", "reason": "compile error: \x1b[2J[bold]\n" + "x" * 5000}
    rejected = [MMA | {"status": "rejected", "reason": f"found {count} HMMA"} for count in range(50)]
    lines = summary([failed] * 3 + rejected)
    assert any(line.startswith(r"3 failed: compile error: \x1b[2J[bold] xxx") for line in lines)
    assert "1 rejected: found 0 HMMA" in lines
    assert len(lines) < 20 and max(map(len, lines)) < 400


def test_a_hundred_kinds_fit_on_a_screen(summary):
    rows = [
        MMA | {"shape": f"m64n{n}k16", "input_type": kind, "fma_per_clk_per_sm": n}
        for n in range(8, 408, 8)
        for kind in ("f16", "bf16")
    ]
    lines = summary(rows)
    assert len(lines) < 15
    assert sum("m64n400k16" in line for line in lines) == 2


@pytest.mark.parametrize("arch", ["sm_90", "sm_100", "sm_120"])
def test_an_architecture_that_was_never_run_is_named(summary, arch):
    lines = summary([MMA | {"fma_per_clk_per_sm": 1}], arch=arch)
    assert any(f"never been run on {arch}" in line for line in lines) == (arch != "sm_90")


@pytest.mark.parametrize("arch", ["sm_90", "sm_100", "sm_120"])
def test_a_card_whose_peak_needs_tcgen05_is_told_so(summary, arch):
    lines = summary([MMA | {"fma_per_clk_per_sm": 1}], arch=arch)
    assert any("the sweep `blackwell`" in line for line in lines) == (arch == "sm_100")


def test_predictions_without_a_rate_are_counted(summary):
    rows = [MMA | {"status": "predicted", "model_fma_per_clk_per_sm": rate} for rate in (512, None, None)]
    assert any(
        "no rate for 2 rows of the Orin (mma m16n8k16)" in line
        for line in summary(rows, gpu_uuid=None, gpu_name="Orin")
    )


@pytest.mark.parametrize("instruction", ["cublas", "wgmma"])
def test_a_prediction_claims_no_audit_of_cublas(summary, instruction):
    row = {"status": "predicted", "workload": "gemm", "instruction": instruction, "shape": "m8n8k8"}
    row["kernel_hash"] = None if instruction == "cublas" else "0" * 16
    printed = " ".join(summary([row], gpu_uuid=None))
    assert ("audits" in printed, "whether cuBLAS" in printed) == (
        instruction == "wgmma",
        instruction == "cublas",
    )


def test_a_prediction_of_experts_says_that_a_server_is_faster(summary):
    row = {"status": "predicted", "workload": "gemm", "instruction": "cublas", "shape": "m8n8k8", "groups": 8}
    assert "a call for each expert" in " ".join(summary([row | {"model_tflops": 1.0}], gpu_uuid=None))


def test_a_gpu_without_a_result_gets_its_reason_beside_one_with_results(summary):
    lacking = MMA | {"status": "unsupported", "reason": "needs sm_80", "gpu_name": "T4"}
    assert "1 unsupported: needs sm_80" in summary([MMA | {"fma_per_clk_per_sm": 1}, lacking])


def test_a_run_without_a_number_says_why(summary):
    assert "1 unsupported: needs sm_90" in summary([MMA | {"status": "unsupported", "reason": "needs sm_90"}])


def test_a_run_that_could_measure_nothing_names_a_sweep_that_would(summary):
    volta = {"arch": "sm_70", "gpu_name": "Tesla V100-SXM2-16GB", "sm_count": 80, "nvrtc_version": "13.0"}
    text = "\n".join(summary([MMA | {"status": "unsupported", "reason": "needs sm_80"}], **volta))
    assert "No point of this sweep can run here" in text and "`quickstart`" in text
