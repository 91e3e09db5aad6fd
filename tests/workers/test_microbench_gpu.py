from dataclasses import replace

import pytest
from measuring import card, mma, point, row, rows, troubles
from tcsweep.kernels.instructions import INSTRUCTIONS
from tcsweep.kernels.point import Timing
from tcsweep.kernels.workloads.microbench import chains
from tcsweep.results.store.schema import MEASURED
from tcsweep.sweeps import Sweep

pytestmark = pytest.mark.gpu


def table_points(operands):
    for op in INSTRUCTIONS:
        is_sampled = "registers" in op.sources or op.shape.n in (8, 16, 32, 96, 256)
        if op.runs_on(card().builder.gpu.sm) and operands in op.sources and is_sampled:
            yield point(
                instruction=op.family,
                shape=str(op.shape),
                input_type=op.input_type,
                accumulate_type=op.accumulate_type,
                scaling=op.scaling,
                cluster=op.cluster,
                operands=operands,
                ilp=1 if op.shape.n > 96 else 2,
                warps_per_block=8 if "registers" in op.sources or op.shape.n < 256 else 4,
            )


@pytest.mark.parametrize("operands", ["registers", "shared", "global", "tensor_memory"])
def test_every_instruction_of_the_card_passes_its_proof(operands):
    found = rows(card(), table_points(operands))
    assert troubles(found) == []
    assert all(each["audited"] and each["verified"] and each["resident"] for each in found)


def test_every_shared_load_passes_its_proof():
    found = rows(card(), Sweep.load("ldmatrix").points())
    assert troubles(found) == []
    assert all(each["verified"] and each["bounded"] and each["max_rel_error"] == 0 for each in found)


def test_occupancy_is_the_drivers_and_is_observed():
    found = rows(card(), Sweep.load("occupancy").points())
    assert troubles(found, ("ok", "infeasible")) == []
    for each in found:
        assert (each["status"] == "ok") == (each["blocks_per_sm"] <= each["max_blocks_per_sm"])
        assert "occupancy_differs" not in each["flags"]
        if each["status"] == "ok" and "uneven_placement" not in each["flags"]:
            assert each["observed_blocks_per_sm"] == each["blocks_per_sm"]


@pytest.mark.parametrize("accumulate_type", ["f16", "f32"])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"r"(a[0]), "r"(a[1])', '"r"(a[1]), "r"(a[0])'),
        ("{ warp_microbench", "{ if (blockIdx.x != 7) warp_microbench"),
    ],
    ids=["swapped-rows", "idle-block"],
)
def test_a_wrong_answer_is_rejected_though_the_audit_passes(monkeypatch, right, wrong, accumulate_type):
    generate = chains.kernel

    def spoiled(*arguments):
        kernel = generate(*arguments)
        assert right in kernel.source
        return replace(kernel, source=kernel.source.replace(right, wrong))

    monkeypatch.setattr(chains, "kernel", spoiled)
    found = row(card(), mma(shape="m16n8k8", accumulate_type=accumulate_type))
    assert (found["status"], found["audited"], found["verified"]) == ("rejected", True, False)
    assert found["reason"].startswith("verification")
    assert not set(found) & set(MEASURED)


def test_a_fixed_launch_and_protocol_are_kept():
    fixed = point(instruction="wmma", shape="m16n16k16", grid_blocks=10000, iterations=20, warps_per_block=8)
    found = row(card(), fixed)
    assert (found["status"], found["grid_blocks"], found["iterations"]) == ("ok", 10000, 20)
    assert found["tflops"] * found["time_us"] * 1e6 == pytest.approx(2 * 16**3 * 20 * 8 * 10000)
    counted = row(card(), replace(mma(shape="m16n8k8"), timing=Timing(warmup=2, launches=21)))
    assert len(counted["samples_us"]) == 21


def test_a_sustained_row_has_the_cards_telemetry():
    found = row(
        card(), mma(shape="m16n8k8", ilp=4, warps_per_block=8, mode="sustained", accumulate_type="f16")
    )
    assert found["status"] == "ok"
    assert found["pj_per_flop"] == pytest.approx(found["power_w"] / found["tflops"])
    assert 0 < found["temperature_c"] < 110
    assert card().card.gpu_uuid.startswith("GPU-") and card().card.power_limit_w > 0
