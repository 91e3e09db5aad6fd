import numpy as np
import pytest
from tcsweep.kernels.instructions import INSTRUCTIONS, find
from tcsweep.kernels.plan import CHECKED_TRIPS
from tcsweep.kernels.workloads.microbench import inputs
from tcsweep.kernels.workloads.microbench.chains import Chains

OPS = [op for op in INSTRUCTIONS if op.shape.n in (8, 16, 32, 256) and "registers" in op.sources]
OPS += [op for op in INSTRUCTIONS if op.shape.n == 32 and "tensor_memory" in op.sources]


def chains_of(op):
    return Chains(op, op.sources[0], 16, 1, 32 if op.is_async else 64, 90)


def test_an_accumulators_layout_holds_every_element():
    for op in OPS:
        copies = 4 if op.is_quad_pair else 1
        assert np.bincount(op.accumulator_order()).tolist() == [copies] * op.shape.m * op.shape.n


def test_one_missing_step_would_exceed_the_tolerance():
    for op in OPS:
        chains = chains_of(op)
        problem = inputs.checked(chains)
        assert problem.tolerance < 0.1 / (CHECKED_TRIPS * chains.unroll), op
        assert np.abs(problem.answer).max() >= chains.unroll, op
        if op.accumulate_type == "f16":
            assert np.abs(problem.answer).max() <= inputs.F16_EXACT, op


@pytest.mark.parametrize("fill", ["normal", "uniform"])
def test_an_f16_accumulator_stays_finite_for_ever(fill):
    operands = inputs.timed(chains_of(find("wmma", "m16n16k16", "f16", "f16")), fill).operands
    a, b = operands.view(np.float16).reshape(2, 16, 16).astype(np.float32)
    sums = np.zeros((16, 16), np.float16)
    for _ in range(6000):
        before, sums = sums, (sums + a @ b.T).astype(np.float16)
    assert np.isfinite(sums).all() and (sums == before).all() and sums.any()


def test_four_bit_operands_are_not_shrunk_to_zeros():
    operands = inputs.timed(chains_of(find("mma.sp", "m16n8k64", "e2m1", "f16")), "normal").operands
    has_magnitude = operands & 0b11100 > 0
    assert all(matrix.mean() > 0.1 for matrix in np.split(has_magnitude, 2))
