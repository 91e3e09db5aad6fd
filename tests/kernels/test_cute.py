"""Blackwell's descriptors and layouts against CuTe's, on the host.

The bytes that a checked launch is given are read as CuTe says that the hardware reads them, and multiplied.
The result must be the answer that the launch is held to.
"""

import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_header_directory
from tcsweep.kernels.hardware import DTYPES, NARROW
from tcsweep.kernels.instructions import INSTRUCTIONS, tcgen05
from tcsweep.kernels.instructions.mma import MmaSm120
from tcsweep.kernels.instructions.tcgen05 import A_OFFSET_BYTES, Tcgen05
from tcsweep.kernels.plan import CHECKED_TRIPS
from tcsweep.kernels.workloads.microbench import inputs
from tcsweep.kernels.workloads.microbench.chains import Chains

CUTLASS = find_spec("cutlass_library")
pytestmark = pytest.mark.skipif(not (CUTLASS and shutil.which("g++")), reason="needs g++ and nvidia-cutlass")

TCGEN05 = [op for op in INSTRUCTIONS if isinstance(op, Tcgen05)]
# Every width of one type, and one width of every type.
DESCRIBED = [op for op in TCGEN05 if op.shape.n == 96 or (op.input_type, op.is_sparse) == ("bf16", False)]


def in_cute(op):
    name = "padded_e2m1" if op.container_shift else op.input_type
    sizes = f"{op.shape.m}, {op.shape.n}, {int(op.is_sparse)}"
    if op.scales:
        return f"scaled<{name}, {op.scaling}_scale, {sizes}>({int(op.shape.k == 96)})"
    return f"plain<{name}, {op.accumulate_type}, {sizes}>()"


@pytest.fixture(scope="module")
def cute(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cute")
    (folder / "descriptors.inc").write_text(",\n".join(map(in_cute, DESCRIBED)))
    headers = [Path(CUTLASS.origin).parent / "source/include", folder]
    headers += map(find_nvidia_header_directory, ("cudart", "nvcc", "cccl"))
    source = Path(__file__).with_name("cute_layouts.cpp")
    subprocess.run(
        ["g++", "-std=c++17", "-w", *(f"-I{path}" for path in headers), source], cwd=folder, check=True
    )
    printed = subprocess.run([folder / "a.out"], capture_output=True, text=True, check=True).stdout
    lines = (line.split(":") for line in printed.splitlines() if not line.startswith("ERROR"))
    return {
        name: np.array(numbers.split(), float).astype(float if name.endswith("values") else int)
        for name, numbers in lines
    }


def test_instruction_descriptors(cute):
    assert [op.descriptor for op in DESCRIBED] == cute["instruction descriptors"].tolist()


def test_tile_descriptors(cute):
    """On the host every address is 0. A slice is 32 bytes along K."""
    theirs = [int(low) | int(high) << 32 for low, high in cute["tile descriptors"].reshape(4, 2)]
    assert theirs[0] == tcgen05.TILE
    assert theirs[A_OFFSET_BYTES // 32] == tcgen05.TILE + A_OFFSET_BYTES // 16


def unpacked(cute, rows, bits, every):
    """The codes in rows of bytes, where 16 elements are packed at the start of `every` bytes."""
    groups = np.unpackbits(rows.reshape(len(rows), -1, every), axis=-1, bitorder="little")
    return (groups[..., cute[f"{bits} bits"].reshape(16, bits)] @ (1 << np.arange(bits))).reshape(
        len(rows), -1
    )


def elements(cute, op, rows, is_shared=False):
    rows, name = np.ascontiguousarray(rows), op.input_type
    if name not in NARROW:
        return rows.view(DTYPES[name].numpy).astype(float)
    bits = DTYPES[name].bits
    if op.element_bits == 4:
        rows = unpacked(cute, rows, 4, every=8)
    elif bits < 8:
        rows = (
            unpacked(cute, rows, bits, every=16) if is_shared else rows >> 2 * (name == "e2m1")
        )  # fp4_shift_A
    return cute[f"{name} values"][rows]


def product(op, a, b, a_scales, b_scales, metadata):
    """A sparse A is spread out as the PTX manual's "Sparse Matrices" has it."""
    if op.is_sparse:
        nibble, unit = int(metadata[0]) & 0xF, 2 if op.element_bits == 4 else 1
        assert (metadata[:128] == nibble * 0x11111111).all()
        places, group = ([nibble // 2 % 2], 2) if op.input_type == "tf32" else ([nibble % 4, nibble // 4], 4)
        dense = np.zeros((len(a), op.shape.k // group // unit, group, unit))
        dense[:, :, places] = a.reshape(len(a), -1, len(places), unit)
        a = dense.reshape(len(a), -1)
    if op.scales:
        a, b = (
            a * a_scales.repeat(op.shape.k // op.scales, 1),
            b * b_scales.repeat(op.shape.k // op.scales, 1),
        )
    return a @ b.T


def one_copy(copies, rows):
    copies = copies.reshape(-1, rows, copies.shape[1])
    assert (copies == copies[0]).all()
    return copies[0]


def bytes_at(columns, places):
    """Of tensor memory that is given column by column, at CuTe's places for 8-bit elements."""
    lane, byte = np.divmod(places, 1 << 18)
    return columns.view(np.uint8).reshape(-1, 128, 4)[byte // 4, lane, byte % 4]


def assert_answer(op, data, added):
    initial = data.initial.view(DTYPES[op.accumulate_type].numpy).astype(float)
    assert np.abs(added).max() > 0
    assert np.abs(initial + CHECKED_TRIPS * added - data.answer).max() < 1e-9, op


@pytest.mark.parametrize("operands", Tcgen05.sources)
def test_tcgen05_operands_give_the_answer(cute, operands):
    ops = [op for op in TCGEN05 if op.shape.n == 256 and op.input_type not in ("bf16", "u8")]
    ops = [op for op in ops if op.accumulate_type != "f16" or op.input_type == "f16"]
    for op in ops:
        data = inputs.checked(Chains(op, operands, 16, ilp=1, unroll=1, sm=100))
        rows, b_rows = op.shape.m // op.cluster, 256 // op.cluster
        # The manual gives a sparse pair of 128 rows the layout of one block of 64. CuTe lacks it.
        layout = "1x64" if op.is_sparse and rows == 64 else f"{op.cluster}x{rows}"
        blocks, tile_rows = np.split(data.operands, op.cluster), max(rows, b_rows)
        tiles = [block[cute["tile offsets"].reshape(256, 128)[:tile_rows]] for block in blocks]
        b = np.concatenate([elements(cute, op, tile[:b_rows, : op.b_row_bytes], True) for tile in tiles])
        added = []
        for block, tile, words in zip(blocks, tiles, np.split(data.metadata[128:], op.cluster), strict=True):
            if operands == "shared":
                a = elements(cute, op, tile[:rows, A_OFFSET_BYTES:][:, : op.a_row_bytes], True)
            else:
                places = cute[f"{layout} a"].reshape(-1, 32)[:, :1] + np.arange(op.a_row_bytes)
                assert (places[:, :32].ravel() == cute[f"{layout} a"]).all()
                a = elements(cute, op, one_copy(bytes_at(block[128 * tile_rows :], places), rows))
            scales = [None, None]
            for i, (name, count, first) in enumerate((("a", rows, 0), ("b", 256, 4)) if op.scales else ()):
                codes = bytes_at(words[128 * first :], cute[f"{layout} {name}_scales"].reshape(-1, 4))
                scales[i] = cute[f"{op.scaling} values"][one_copy(codes, count)[:, : op.scales]]
            lane, column = np.divmod(cute[f"{layout} d"], 1 << 16)
            assert (np.unique(lane).tolist(), column.max() + 1) == (op.lanes.tolist(), op.d_columns)
            added.append(product(op, a, b, *scales, data.metadata).ravel()[np.argsort(128 * column + lane)])
        assert_answer(op, data, np.concatenate(added))
    assert len({op.kind for op in ops}) == 7


def from_lanes(held, places, rows):
    """The matrix whose column-major places the lanes hold. Lanes that share a place must agree."""
    places = places.reshape(held.shape)
    matrix = np.full(places.max() + 1, np.nan)
    matrix[places] = held
    assert (matrix[places] == held).all()
    return matrix.reshape(-1, rows).T


@pytest.mark.parametrize("op", [op for op in INSTRUCTIONS if isinstance(op, MmaSm120)], ids=str)
def test_sm_120_fragments_give_the_answer(cute, op):
    data = inputs.checked(Chains(op, "registers", 16, ilp=1, unroll=1, sm=120))
    name, matrices, scales = f"{op.family} {op.shape.k}", [], []
    parts = np.split(data.operands, [16 * op.a_row_bytes])
    for matrix, rows, part, first in zip("ab", (16, 8), parts, (128, 160), strict=True):
        held, places = elements(cute, op, part.reshape(32, -1)), cute[f"{name} {matrix}"]
        if op.is_sparse and matrix == "a":  # CuTe counts the elements that are not stored too
            k, row = np.divmod(places[::2], 16)
            places = k // 2 * 16 + row
        matrices.append(from_lanes(held, places, rows))
        if op.scales:
            codes = data.metadata[first : first + 32].view(np.uint8).reshape(32, 4)[:, : op.scales]
            held = cute[f"{op.scaling} values"][codes].repeat(op.shape.k // op.scales, 1)
            scales.append(
                from_lanes(held, cute[f"{name} {matrix}_scales"], rows)[:, :: op.shape.k // op.scales]
            )
    by_lane = product(op, *matrices, *(scales or (None, None)), data.metadata).T.ravel()[cute[f"{name} d"]]
    per_register = 32 // DTYPES[op.accumulate_type].bits
    assert_answer(op, data, by_lane.reshape(32, -1, per_register).transpose(1, 0, 2).ravel())
