"""Where each element of A, B and D stands in the memory that cuda/microbench.cuh reads and writes.

The layouts are those of the PTX manual's "Matrix Fragments" sections. A is M x K and B is N x K.
"""

import numpy as np
from numpy.typing import NDArray

from ..hardware.dtypes import DTYPES
from ..hardware.values import Bytes, Values, to_bytes
from ..workloads.microbench.chains import Chains
from .instruction import Instruction

_LANE = np.arange(32)
_QUAD_PAIR_ROW = _LANE % 4 + 4 * (_LANE // 16)


def operand_bytes(chains: Chains, a: Values, b: Values) -> Bytes:
    """A (as stored, if it is sparse) and B."""
    op = chains.op
    a_rows, b_rows = to_bytes(a, op.input_type), to_bytes(b, op.input_type)
    if op.family == "wmma":
        parts = [a_rows, b_rows]
    elif not op.is_warpgroup:
        parts = [_vectors(_lane_bytes(op, rows)) for rows in (a_rows, b_rows)]
    elif chains.operands == "shared":
        parts = [_swizzled(b_rows), _swizzled(a_rows)]
    else:
        parts = [_swizzled(b_rows), *(_lane_bytes(op, rows) for rows in np.split(a_rows, 4))]
    return np.concatenate([part.ravel() for part in parts])


def _lane_bytes(op: Instruction, rows: Bytes) -> Bytes:
    """Each lane's registers. Four lanes share a row, and a lane's registers go down before they go along."""
    if op.is_quad_pair:  # all four products get the same operands
        return rows[_QUAD_PAIR_ROW]
    word_bytes = 8 if op.input_type == "f64" else 4
    words = rows.reshape(len(rows) // 8, 8, -1, 4, word_bytes)  # down, group, along, member, byte
    return words.transpose(1, 3, 2, 0, 4).reshape(32, -1)


def _vectors(lanes: Bytes) -> Bytes:
    width = min(16, lanes.shape[1])
    return lanes.reshape(32, -1, width).transpose(1, 0, 2)


def _swizzled(rows: Bytes) -> Bytes:
    """Rows of 128 bytes, in which 16-byte chunk c of row r stands at c xor (r mod 8)."""
    tile = np.zeros((len(rows), 8, 16), np.uint8)
    chunks = rows.reshape(len(rows), -1, 16)
    row = np.arange(len(rows))[:, None]
    tile[row, np.arange(chunks.shape[1]) ^ row % 8] = chunks
    return tile


def accumulator_order(op: Instruction) -> NDArray[np.intp]:
    """For each element of an accumulator in memory, its index in the row-major M x N matrix."""
    m, n, _ = op.shape
    if op.family == "wmma":
        return np.arange(m * n)
    if op.is_quad_pair:
        i, lane = np.arange(8), _LANE[:, None]
        if op.accumulate_type == "f16":
            row, column = _QUAD_PAIR_ROW[:, None], i
        else:
            row, column = (lane & 1) + (i & 2) + 4 * (lane // 16), (i & 4) + (lane & 2) + (i & 1)
    else:
        thread, i = np.arange(32 * op.warps)[:, None], np.arange(m * n // (32 * op.warps))
        row = 16 * (thread // 32) + thread % 32 // 4 + 8 * (i // 2 % 2)
        column = 8 * (i // 4) + 2 * (thread % 4) + i % 2
    index = row * n + column
    per_register = max(1, 32 // DTYPES[op.accumulate_type].bits)
    return index.reshape(len(index), -1, per_register).transpose(1, 0, 2).ravel()


def sparse_patterns(op: Instruction) -> list[int]:
    """The valid nibbles of metadata: two ascending 2-bit indices into a group of four units of K."""
    if op.input_type == "tf32":  # an element is two units
        return [0b0100, 0b1110]
    return [0b0100, 0b1000, 0b1100, 0b1001, 0b1110, 0b1101]


def kept_columns(op: Instruction, pattern: int) -> NDArray[np.bool_]:
    """The K indices that a sparse A stores when all its metadata is this nibble."""
    bits = DTYPES[op.input_type].bits
    unit = np.arange(op.shape.k) * bits // (16 if bits >= 16 else 8) % 4
    return (unit == pattern & 3) | (unit == pattern >> 2)
