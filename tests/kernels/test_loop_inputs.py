from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from measuring import point, predictor, row
from tcsweep.kernels.hardware import DTYPES, NARROW
from tcsweep.kernels.hardware.dtypes import draw, rounded, to_bytes
from tcsweep.kernels.instructions import INSTRUCTIONS, find
from tcsweep.kernels.plan import CHECKED_TRIPS
from tcsweep.kernels.workloads import ldmatrix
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


def drawn(op, steps, seed, fill="normal"):
    """Sustained load's data, with the matrices behind it: A, the columns of B that A meets, and C."""
    with mock.patch.object(inputs, "_inputs", wraps=inputs._inputs) as lay_out:
        data = inputs.exact(chains_of(op), fill, steps, np.random.default_rng(seed))
    a, b, c = lay_out.call_args.args[2:]
    b = b[:, op.kept_columns(data.metadata[0] & 15)] if op.is_sparse else b
    for matrix, type_name in ((a, op.input_type), (b, op.input_type), (c, op.accumulate_type)):
        assert (rounded(matrix, type_name) == matrix).all()
    return data, a, b, c.reshape(op.shape[:2])


def tensor_step(a, b, d, bits, out_bits):
    """The least exact tensor core: four products at a time, each cut to `bits` below the largest term."""

    def cut(values, largest, bits):
        unit = 2.0 ** (np.frexp(largest)[1] - 1 - bits)
        return np.trunc(values / unit) * unit

    for k in range(0, a.shape[1], 4):
        terms = np.dstack([a[:, None, k : k + 4] * b[:, k : k + 4], d])
        total = cut(terms, abs(terms).max(2, keepdims=True), bits).sum(2)
        d = cut(total, total, out_bits)
    return d


def test_a_tensor_core_that_truncates_gives_the_exact_answer_and_keeps_a_flipped_bit():
    forms = [op for op in OPS if op.accumulate_type in ("f16", "f32") and not op.scales and op.shape.n < 256]
    has_drifted = set()
    for seed, op in enumerate(forms):
        steps, fill = (7, 1000, 600_000)[seed % 3], ("normal", "uniform")[seed % 2]
        data, a, b, c = drawn(op, steps, seed, fill)
        bits = 13 if op.input_type in NARROW else 23
        out_bits = 10 if op.accumulate_type == "f16" else bits
        change = tensor_step(a, b, c, bits, out_bits) - c
        last = c + steps * change
        assert (last.ravel()[op.accumulator_order()] == data.answer).all(), op
        assert (np.frexp(last)[1] == np.frexp(c)[1][0, 0]).all() and (last * c > 0).all(), op
        flipped = last - change + 2.0 ** (np.frexp(c)[1] - 1 - out_bits)
        assert (tensor_step(a, b, flipped, bits, out_bits) - flipped == change).all(), op
        has_drifted |= {op.input_type} if change.any() else set()
    assert has_drifted == {"f16", "bf16", "tf32"}


@pytest.mark.parametrize("type_name", ["f32", "f64"])
@pytest.mark.parametrize("seed", range(8))
def test_fmas_on_each_lanes_registers_give_the_exact_answer(type_name, seed):
    op, dtype = find("fma", "m16n8k8", type_name, type_name), DTYPES[type_name].numpy
    data = drawn(op, 3, seed)[0]
    vectors = data.operands.reshape(2, -1, 32, 16).transpose(0, 2, 1, 3)
    a, b = vectors.reshape(2, 32, -1).view(dtype).reshape(2, 32, 2, 8).tolist()
    for (i, lane), first in np.ndenumerate(data.initial.view(dtype).reshape(4, 32)):
        unit, d = Fraction(float(np.spacing(abs(first)))), Fraction(float(first))
        for x, y in list(zip(a[lane][i // 2], b[lane][i % 2], strict=True)) * 3:
            d = round((d + Fraction(x) * Fraction(y)) / unit) * unit
        assert d == data.answer[32 * i + lane]


def test_integers_wrap():
    data, a, b, c = drawn(find("mma", "m16n8k32", "s8", "s32"), 2**20, 0)
    wrapped = c.astype(np.int32) + (a @ b.T).astype(np.int32) * np.int32(2**20)
    assert sorted(wrapped.ravel()) == sorted(data.answer)


@pytest.mark.parametrize("type_name", ["f16", "bf16", "tf32", "e4m3", "e5m2", "s8"])
def test_the_operands_toggle_as_many_bits_as_random_ones(type_name):
    op = next(op for op in OPS if (op.family, op.shape.n, op.input_type) == ("wgmma", 256, type_name))

    def toggled(matrices):
        rows = to_bytes(np.concatenate(matrices), type_name)
        return np.unpackbits(rows[1:] ^ rows[:-1]).mean()

    ours = toggled([drawn(op, 80_000, seed)[2] for seed in range(24)])
    random = toggled([draw(np.random.default_rng(0), (4096, op.shape.k), type_name, "normal")])
    assert ours == pytest.approx(random, rel=0.05)


@pytest.mark.parametrize("type_name", ["f32", "f64"])
@pytest.mark.parametrize("model", ["t4", "h100"])
def test_the_cuda_cores_loop_passes_its_audit(type_name, model):
    asked = point(instruction="fma", shape="m16n8k8", input_type=type_name, ilp=2, warps_per_block=16)
    found = row(predictor(model), asked)
    assert (found["audited"], found["path"], found["spill_bytes"]) == (True, "cuda_cores", 0)


@pytest.mark.parametrize("is_matrix", [False, True])
@pytest.mark.parametrize("transpose", [False, True])
def test_chains_of_loads_repeat_after_a_few(is_matrix, transpose):
    loads, period = ldmatrix.LoadChains(is_matrix, 2, transpose, 144, 3, 10, 1152), ldmatrix.TILES
    for steps in range(period, 2 * period):
        assert (
            ldmatrix.loop_data(loads, steps).answer == ldmatrix.loop_data(loads, steps + period).answer
        ).all()
