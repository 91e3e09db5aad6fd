"""What `explain` proposes has to exist on the card, and to be faster there."""

import pytest
from measuring import mma, point
from tcsweep.kernels.analysis import KernelBuilder
from tcsweep.kernels.hardware.gpus import GPUS
from tcsweep.orchestrator.diagnose.explain import advise
from tcsweep.results.store.schema import point_columns

SATURATED = {"ilp": 4, "warps_per_block": 8}


def advice(model, asked, **measured):
    row = point_columns(asked) | {"bytes_per_clk_per_sm": None}
    analysis = KernelBuilder(GPUS[model]).analyse(asked, row)
    return list(advise(analysis, GPUS[model], row | measured))


@pytest.mark.parametrize(
    ("model", "asked", "proposal"),
    [
        ("h100", mma(**SATURATED), "wgmma m64n256k16 f16 into f32, the model expects 2048"),
        ("h100", mma(shape="m8n8k4", input_type="f64", **SATURATED), "mma m16n8k16 f64 into f64"),
        ("h100", point(instruction="wgmma", shape="m64n8k16"), "wgmma m64n256k16 f16"),
        ("h100", mma(shape="m16n8k32", input_type="e4m3"), "wgmma m64n256k32 e4m3"),
        ("h100", mma(shape="m16n8k32", input_type="s4"), "wgmma m64n256k32 s8"),
        ("a100", mma(shape="m8n8k4"), "mma m16n8k16 f16 into f32, the model expects 1024"),
        ("b200", mma(shape="m16n8k32", input_type="e4m3"), "With tcgen05 m128n256k32 e4m3 into f32"),
        ("b200", mma(ilp=4), "tcgen05 m128n256k16 f16 into f32, the model expects 4096"),
        ("h100", point("gemm", instruction="mma", shape="m4096n4096k4096"), "use instruction: wgmma"),
        ("a100", point("gemm", instruction="wmma", shape="m4096n4096k4096"), "use instruction: mma"),
    ],
)
def test_a_faster_instruction_is_one_that_the_card_has(model, asked, proposal):
    assert proposal in advice(model, asked)[-1]


def test_at_the_peak_nothing_is_proposed():
    assert advice("a100", mma(shape="m16n8k8", **SATURATED)) == [
        "The tensor cores take this instruction as fast as they can."
    ]


def test_the_smallest_change_that_saturates_is_proposed():
    assert advice("h100", mma()) == [
        "With ilp 4, the model expects 1360 FMA/clk/SM.",
        "With 16 warps per SM, the model expects 1360 FMA/clk/SM.",
    ]


def test_no_rate_is_promised_where_the_model_has_no_constants():
    (line,) = advice("b200", mma(shape="m16n8k16", input_type="f64"))
    assert "no constants" in line


@pytest.mark.parametrize(
    ("padding", "rate", "words"),
    [(0, 16, "8-way bank conflicts"), (16, 17, "more ilp or warps"), (16, 128, "all that it can")],
)
def test_a_shared_load_is_judged_against_its_banks(padding, rate, words):
    (line,) = advice("h100", point("ldmatrix", smem_padding=padding), bytes_per_clk_per_sm=rate)
    assert words in line
