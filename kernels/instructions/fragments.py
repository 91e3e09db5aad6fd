"""Layouts that several families share, from the PTX manual's "Matrix Fragments" sections."""

import numpy as np
from numpy.typing import NDArray

from ..hardware import DTYPES, Bytes


def by_lane(rows: Bytes, word_bytes: int = 4) -> Bytes:
    """Each lane's registers. Four lanes share a row, and a lane's registers go down before they go along."""
    words = rows.reshape(len(rows) // 8, 8, -1, 4, word_bytes)  # down, group, along, member, byte
    return words.transpose(1, 3, 2, 0, 4).reshape(32, -1)


def swizzled(rows: Bytes) -> Bytes:
    """Rows of 128 bytes, in which 16-byte chunk c of row r stands at c xor (r mod 8)."""
    tile = np.zeros((len(rows), 8, 16), np.uint8)
    chunks = rows.reshape(len(rows), -1, 16)
    row = np.arange(len(rows))[:, None]
    tile[row, np.arange(chunks.shape[1]) ^ row % 8] = chunks
    return tile


def by_register(by_thread: NDArray[np.intp], type_name: str) -> NDArray[np.intp]:
    """Elements in the order of memory: register by register, thread by thread."""
    per_register = max(1, 32 // DTYPES[type_name].bits)
    return by_thread.reshape(len(by_thread), -1, per_register).transpose(1, 0, 2).ravel()
