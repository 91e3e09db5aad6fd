"""The microbenchmark's inputs: those of the verification, of a timed burst, and of sustained load."""

from math import ceil, isqrt, log2

import numpy as np

from ...hardware.dtypes import DTYPES, NARROW, SEED, Bytes, Values, draw, rounded, to_bytes
from ...instructions.base import Instruction, Words
from ...instructions.mma import bit_operation
from ...plan import CHECKED_TRIPS, LoopData
from .chains import Chains

F16_EXACT = 2048  # f16 holds every whole number up to here, and so does Hopper's fp8 accumulator
_FRACTION_BITS = {"f16": 10, "f32": 23, "f64": 52}
NARROW_FRACTION_BITS = 12  # Ada and Hopper sum fp8 with 13
# Few bits, so that scaled whole numbers still add up exactly in f32.
_SCALES = {"mx": (0.5, 1, 2), "nv": (0.5, 1, 1.5, 2)}


def checked(chains: Chains) -> LoopData:
    """Random operands, and the answer after `CHECKED_TRIPS` trips."""
    op, rng = chains.op, np.random.default_rng(SEED)
    steps = CHECKED_TRIPS * chains.unroll
    pattern = op.sparse_patterns()[-1]
    # A narrow accumulator's rounding could hide a missing step, so it gets whole numbers and must be exact.
    is_narrow = op.accumulate_type == "f16" or op.input_type in NARROW
    a, b, c = _draw(chains, rng, "normal")
    if is_narrow:
        a, b, c = (rng.integers(-1, 2, matrix.shape).astype(np.float64) for matrix in (a, b, c))
    a_scales, b_scales, scale_words = _draw_scales(op, rng)
    kept = (b * b_scales)[:, op.kept_columns(pattern) if op.is_sparse else slice(None)]
    while is_narrow and not op.scales and (steps - 1) * np.abs(a @ kept.T).max() + op.shape.k >= F16_EXACT:
        a = a * (rng.random(a.shape) < 0.8)
    answer = _answer(chains, a * a_scales, kept, c, steps)
    # Tensor cores truncate, so each step may lose a few units in the last place.
    unit = 0.0 if is_narrow else {"f32": 2.0**-21, "f64": 2.0**-51}.get(op.accumulate_type, 0.0)
    metadata = np.append(np.full(128, pattern * 0x11111111, np.uint32), scale_words)
    tolerance = (steps + op.shape.k) * unit
    return LoopData(*_inputs(op, chains.operands, a, b, c), metadata, op.accumulate_type, answer, tolerance)


def timed(chains: Chains, fill: str) -> LoopData:
    op, rng = chains.op, np.random.default_rng(SEED + 1)
    a, b, c = _draw(chains, rng, fill)
    if op.accumulate_type == "f16":
        # Above 32768 an f16 ignores addends under 16, so with smaller products it can never overflow.
        while DTYPES[op.input_type].bits < 8 and _largest_product(a, b) >= 15:
            # So few bits would leave A all zeros if it shrank alone.
            a, b = rounded(a / 2, op.input_type), rounded(b / 2, op.input_type)
        largest = _largest_product(a, b)
        if largest >= 15:
            a = rounded(a / 2 ** np.ceil(np.log2(largest / 14)), op.input_type)
    nibbles = rng.choice(op.sparse_patterns(), (128, 8))
    metadata = np.append((nibbles << 4 * np.arange(8)).sum(1).astype(np.uint32), _draw_scales(op, rng)[2])
    return LoopData(*_inputs(op, chains.operands, a, b, c), metadata, op.accumulate_type)


def exact(chains: Chains, fill: str, steps: int, rng: np.random.Generator) -> LoopData:
    """Random operands, and the answer after any number of steps, to the last bit."""
    op, pattern = chains.op, int(rng.choice(chains.op.sparse_patterns()))
    a, b, c = _draw(chains, rng, fill)
    a_scales, b_scales, scale_words = _draw_scales(op, rng)
    stored = op.kept_columns(pattern) if op.is_sparse else slice(None)
    if op.accumulate_type == "s32" or fill == "zeros":
        answer = (_answer(chains, a, b[:, stored], c, steps) + 2**31) % 2**32 - 2**31  # integers wrap
    else:
        a, kept = _cancelling(op, a, b[:, stored], rng)
        largest_sum = (abs(a) @ abs(kept).T).max() * a_scales.max() * b_scales.max() / 2
        # An accumulator keeps one exponent, above every product's. So its last bit has one worth, the unit,
        # and an error in any bit, in any step, is still there at the end.
        bits = _FRACTION_BITS[op.accumulate_type]
        bits = min(bits, NARROW_FRACTION_BITS) if op.input_type in NARROW else bits
        exponent, eighth = ceil(log2(4 * largest_sum)) - bits, 2 ** (bits - 3)
        units = rng.choice([-1, 1], c.shape) * rng.integers(11 * eighth, 13 * eighth, c.shape)
        # In a quarter of the sets two columns add a few units in each step, which shows a step left out.
        most = 0 if op.input_type in NARROW or rng.random() > 0.25 else min(127, isqrt(eighth // steps))
        at = 2 * rng.integers(a.shape[1] // 2) + np.arange(2 if most else 0)
        p, q = (rng.integers(-most, most + 1, (len(one), len(at))) for one in (a, b))
        p, q = np.ldexp(p, exponent // 2), np.ldexp(q, exponent - exponent // 2)
        a[:, at], kept[:, at] = p, q
        b[:, stored], c = kept, np.ldexp(units, exponent) - steps // 2 * (p @ q.T).ravel()
        answer = _answer(chains, p, q, c, steps)
    metadata = np.append(np.full(128, pattern * 0x11111111, np.uint32), scale_words)
    return LoopData(*_inputs(op, chains.operands, a, b, c), metadata, op.accumulate_type, answer)


def _cancelling(op: Instruction, a: Values, b: Values, rng: np.random.Generator) -> tuple[Values, Values]:
    """Makes each odd column's products the negatives of its neighbour's, with every mantissa still random.

    A tensor core cuts each product toward zero and adds neighbours exactly, so the two cancel. An FMA rounds
    to nearest, which is as even-handed but for a tie, and no product of two odd mantissas is one.
    """
    if op.input_type == "f32":
        a, b = ((one.astype("f4").view("u4") | 1).view("f4").astype(float) for one in (a, b))
    signs = rng.choice([-1, 1], a.shape[1] // 2)
    a[:, 1::2], b[:, 1::2] = signs * a[:, ::2], -signs * b[:, ::2]
    return a, b


def _answer(chains: Chains, a: Values, b: Values, c: Values, steps: int) -> Values:
    """C + steps × A × Bᵀ, in the order of memory."""
    product = a @ b.T
    if chains.op.input_type == "b1" and bit_operation(chains.sm) == "xor":
        product = a.sum(1)[:, None] + b.sum(1) - 2 * product
    return (c + steps * product.ravel())[:, chains.op.accumulator_order()].ravel()


def _largest_product(a: Values, b: Values) -> float:
    return np.linalg.norm(a, axis=1).max() * np.linalg.norm(b, axis=1).max()


def _draw(chains: Chains, rng: np.random.Generator, fill: str) -> tuple[Values, Values, Values]:
    op = chains.op
    m, n, k = op.shape
    stored_k = k // op.sparsity
    a, b = draw(rng, (m, stored_k), op.input_type, fill), draw(rng, (n, k), op.input_type, fill)
    return a, b, draw(rng, (chains.ilp, m * n), op.accumulate_type, fill)


def _draw_scales(op: Instruction, rng: np.random.Generator) -> tuple[Values, Values, Words]:
    """The factor of each stored element of A and of B, and the words that the kernel is given."""
    if not op.scales:
        return np.ones(1), np.ones(1), np.zeros(0, np.uint32)
    m, n, k = op.shape
    a, b = (rng.choice(_SCALES[op.scaling], (rows, op.scales)).astype(np.float64) for rows in (m, n))
    words = op.lay_out_scales(*(scale_words(scales, op.scaling) for scales in (a, b)))
    return a.repeat(k // op.sparsity // op.scales, axis=1), b.repeat(k // op.scales, axis=1), words


def scale_words(scales: Values, scaling: str) -> Words:
    codes = scales.astype("float8_e8m0fnu" if scaling == "mx" else "float8_e4m3fn").view(np.uint8)
    return np.pad(codes, ((0, 0), (0, 4 - codes.shape[1]))).view(np.uint32).ravel()


def _inputs(op: Instruction, operands: str, a: Values, b: Values, c: Values) -> tuple[Bytes, Bytes]:
    """The bytes of the operands, and of the accumulators' first values."""
    parts = op.lay_out(operands, op.to_bytes(a), op.to_bytes(b))
    initial = to_bytes(c[:, op.accumulator_order()], op.accumulate_type)
    return np.concatenate([part.ravel() for part in parts]), initial.ravel()
