import pytest
from measuring import mma, point, predictor, row
from tcsweep.kernels import instructions
from tcsweep.kernels.axes import Shape
from tcsweep.kernels.hardware import GPUS
from tcsweep.kernels.workloads.microbench.chains import Chains
from tcsweep.kernels.workloads.microbench.prediction import estimate_native


def modelled(model, asked):
    found = row(predictor(model), asked)
    assert found["status"] == "predicted"
    return found.get("model_fma_per_clk_per_sm"), found.get("bound")


def test_the_a100_arithmetic_of_the_nvidia_forum():
    """One m16n8k8 a partition every 4 cycles: four warps at least, and 352,500 each in 1 ms at 1410 MHz."""
    rates = [
        modelled("a100", mma(shape="m16n8k8", ilp=8, warps_per_block=warps))[0] for warps in (1, 2, 3, 4, 8)
    ]
    assert rates == [256, 512, 768, 1024, 1024]
    cycles_per_instruction = 4 * (16 * 8 * 8) / rates[3]
    assert (cycles_per_instruction, 1410e3 / cycles_per_instruction) == (4, 352_500)


@pytest.mark.parametrize(
    ("asked", "rate", "bound"),
    [
        (mma(), 4 * 2048 / 24.1, "latency"),
        (mma(ilp=4, warps_per_block=8), 4 * 2048 / 6, "issue"),
        (mma(ilp=4, warps_per_block=6), 1024, "partition_imbalance"),
        (mma(operands="shared", warps_per_block=8), 2048 / 6, "shared_memory"),
        (mma(operands="shared", warps_per_block=8, smem_padding=0), 2048 / 48, "shared_memory"),
        (mma(operands="global", warps_per_block=16), 2048 / 768 * 3350e3 / 1830 / 132, "global_memory"),
        (point(instruction="wgmma", shape="m64n256k16"), 2048, "issue"),
        (
            point(instruction="wgmma", shape="m64n32k16", operands="shared"),
            64 * 32 * 16 / 24,
            "shared_memory",
        ),
    ],
)
def test_each_bound_on_an_h100(asked, rate, bound):
    assert modelled("h100", asked) == (pytest.approx(rate), bound)


def test_it_is_null_without_a_constant():
    assert modelled("b200", mma(shape="m8n8k4", input_type="f64")) == (None, None)
    assert modelled("h100", mma(shape="m16n8k32", input_type="e4m3")) == (None, None)


def without_compiling(model, instruction, shape, issued=None, warps=4, ilp=1, operands="registers", **types):
    op = instructions.find(instruction, shape, types.get("input_type", "f16"), "f32")
    chains = Chains(op, operands, 16, ilp, unroll=1, sm=GPUS[model].sm)
    found = estimate_native(chains, GPUS[model], Shape.parse(issued or shape), warps)
    return pytest.approx(found.fma_per_clk_per_sm, rel=0.02), found.bound


def test_the_a100_at_the_knee_and_at_a_small_sparse_k():
    """The first is Sun et al.'s figure, from which no constant was taken."""
    assert without_compiling("a100", "mma.sp", "m16n8k32", ilp=3) == (1791.9, "latency")
    assert without_compiling("a100", "mma.sp", "m16n8k16", warps=8, ilp=2) == (16384 / 12, "issue")
    assert without_compiling("a100", "mma", "m16n8k8", ilp=3, input_type="tf32") == (448, "latency")


def test_volta_and_turing_have_a_model():
    assert without_compiling("v100", "wmma", "m16n16k16", issued="m8n8k4")[0] == 512
    assert without_compiling("v100", "mma", "m8n8k4", warps=2)[0] == 256
    assert without_compiling("t4", "mma", "m16n8k8") == (4096 / 14, "latency")
    loading = without_compiling("t4", "mma", "m16n8k8", warps=8, operands="shared")
    assert loading == (1024 * 64 / 384, "shared_memory")
