"""`tcgen05` and `tcgen05.sp`: one thread of Blackwell issues a product that accumulates in tensor memory.

Forms and layouts are those of the PTX ISA manual, "TensorCore 5th Generation Family Instructions".
Tensor memory has 128 lanes of 512 words, and each of a group's four warps reaches 32 of the lanes.
In a pair of blocks, each holds half of the rows of A and D, and half of B.
"""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..axes import Shape
from ..hardware import DTYPES, NARROW, Bytes, Gpu, constant
from . import ptx
from .base import Instruction, TensorOpcode, Words, swizzled

LANES = 128
_KINDS = {"f16": "f16", "bf16": "f16", "tf32": "tf32", "s8": "i8", "u8": "i8"}
_UNITS = {"f16": "UTCHMMA", "tf32": "UTCHMMA", "i8": "UTCIMMA", "f8f6f4": "UTCQMMA", "mxf8f6f4": "UTCQMMA"}
# A and B share the 128-byte rows of one tile, since two tiles would not fit in static shared memory.
A_OFFSET_BYTES = 64
# A K-major tile of 128-byte rows under the 128-byte swizzle, less its address. From the top: the swizzle,
# the version, the stride of 8 rows and the stride along K, both in 16 bytes.
TILE = 2 << 61 | 1 << 46 | 1024 // 16 << 32 | 1 << 16

# By opcode, the types of A and B in the order of their numbers.
_INPUTS = {
    "UTCHMMA": ("f16", "bf16", "tf32"),
    "UTCQMMA": ("e4m3", "e5m2", None, "e2m3", "e3m2", "e2m1"),
    "UTCIMMA": ("u8", "s8"),
    "UTCOMMA": (None, "e2m1"),
}
_ACCUMULATORS = ("f16", "f32", "s32")
_SCALINGS = ("nv", "mx")
# The lowest bit and the width of each field of the manual's "Instruction descriptor". With block scaling,
# `accumulator` selects B's scales instead.
_FIELDS = {"sparse": (2, 1), "accumulator": (4, 2), "a": (7, 3), "b": (10, 3), "n": (17, 6)}
_FIELDS |= {"scaling": (23, 1), "m": (24, 5), "long_k": (31, 1)}


class Tcgen05(Instruction):
    aliases: ClassVar = {"tcgen05.mma": "tcgen05", "tcgen05.mma.sp": "tcgen05.sp", "umma": "tcgen05"}
    units: ClassVar = dict.fromkeys(("UTCHMMA", "UTCQMMA", "UTCIMMA", "UTCOMMA"))
    sources = ("shared", "tensor_memory")
    header = "tensor_memory.cuh"
    warps = 4
    is_async = True
    last_sm = 110

    def __post_init__(self) -> None:
        super().__post_init__()
        self.kind = self.narrow_kind if self.input_type in NARROW else _KINDS[self.input_type]
        self.rows = self.shape.m // self.cluster  # of A and D in one block
        # In the manual's layout B, the second half of N lies in the upper 64 lanes.
        self.is_folded = (self.cluster, self.rows, self.sparsity) == (2, 64, 1)
        self.d_columns = self.shape.n // 2 if self.is_folded else self.shape.n

    @classmethod
    def forms(cls) -> Iterator[Self]:
        yield from cls._sizes("f16", "f16 f32", k=16)
        yield from cls._sizes("bf16", "f32", k=16)
        yield from cls._sizes("tf32", "f32", k=8)
        yield from cls._sizes(" ".join(NARROW), "f16 f32", k=32)
        yield from cls._sizes("s8 u8", "s32", k=32)
        yield from cls._sizes(" ".join(NARROW), "f32", k=32, scaling="mx")
        yield from cls._sizes("e2m1", "f32", k=64, scaling="mx")
        yield from cls._sizes("e2m1", "f32", k=64, scaling="nv")
        for n in range(16, 257, 16):
            yield cls("tcgen05", Shape(256, n, 96), "e2m1", "f32", 103, "mx", 2)

    @classmethod
    def _sizes(cls, inputs: str, accumulators: str, k: int, scaling: str = "none") -> Iterator[Self]:
        families = {"tcgen05": 1, "tcgen05.sp": 2}
        for (family, sparsity), cluster, rows in product(families.items(), (1, 2), (64, 128)):
            if scaling != "none" and rows == 64 and (cluster, sparsity) != (2, 1):
                continue
            shapes = [
                Shape(cluster * rows, n, k * sparsity)
                for n in range(8 * cluster, 257, 8 * cluster)
                if accumulators != "s32" or n % (16 * cluster) == 0 or (cluster == 1 and n < 32)
            ]
            for input_type, accumulate_type, shape in product(inputs.split(), accumulators.split(), shapes):
                yield cls(family, shape, input_type, accumulate_type, 100, scaling, cluster)

    @classmethod
    def decode(cls, opcode: str, descriptor: int | None = None, operands: str = "") -> TensorOpcode:
        """Reads its descriptor. The operands are A, B, D, the metadata, the descriptor and any scales."""
        unit = opcode.partition(".")[0]
        is_scaled = "tmem[" in operands.partition("idesc[")[2]
        found = None if descriptor is None else _decode(unit, descriptor, is_scaled)
        if not found:
            fastest = {"UTCHMMA": "f16", "UTCQMMA": "e4m3", "UTCIMMA": "s8", "UTCOMMA": "e2m1"}[unit]
            return TensorOpcode(fastest=(fastest, 2))
        source = "tensor_memory" if operands.startswith("tmem[") else "shared"
        return found._replace(cluster=2 if ".2CTA" in opcode else 1, a_source=source)

    def described(self, operands: str) -> TensorOpcode:
        types = self.input_type, self.sparsity, self.accumulate_type, self.scaling
        return TensorOpcode(self.shape, self.fma, *types, self.cluster, operands)

    def runs_on(self, sm: int) -> bool:
        """sm_103 has the longer K of e2m1 in place of the integers."""
        if self.first_sm == 103:
            return sm == 103
        return super().runs_on(sm) and not (sm == 103 and self.kind == "i8")

    @property
    def descriptor(self) -> int:
        return _encode(_UNITS.get(self.kind, "UTCOMMA"), self.described("shared"))

    @property
    def registers(self) -> ptx.Registers:
        return ptx.Registers("unsigned", "unsigned", 0, 0, 0)

    @property
    def lanes(self) -> NDArray[np.intp]:
        """The lanes that hold D, in the order of its rows. In layouts C and F, half are idle."""
        lane = np.arange(LANES)
        return lane[lane % 32 < 16] if self.rows == 64 and not self.is_folded else lane

    def constant_columns(self, operands: str) -> dict[str, int]:
        """What stands in tensor memory beside the accumulators, in this order. Each starts on 4 columns."""
        return {
            "A": self.a_row_bytes // 4 if operands == "tensor_memory" else 0,
            "METADATA": 4 if self.is_sparse else 0,
            "A_SCALES": 4 if self.scales else 0,
            "B_SCALES": 8 if self.scales else 0,
        }

    def tensor_memory_columns(self, operands: str, accumulators: int) -> int:
        """An allocation is a power of two, and at least 32."""
        used = accumulators * self.d_columns + sum(self.constant_columns(operands).values())
        return max(32, 1 << (used - 1).bit_length())

    def issue(self, operands: str) -> str:
        """A tile in shared memory is given by its descriptor, and the rest by address in tensor memory."""
        asm = ptx.Asm()

        def address(name: str) -> str:
            return f"[{asm.scalar('r', name)}]"

        given = [address("d"), asm.scalar("l", "a") if operands == "shared" else address("u32(a)")]
        given.append(asm.scalar("l", "b"))
        if self.is_sparse:
            given.append(address("metadata"))
        given.append(asm.scalar("r", f"{self.descriptor:#010x}u"))
        opcode = "tcgen05.mma.sp" if self.is_sparse else "tcgen05.mma"
        opcode += f".cta_group::{self.cluster}.kind::{self.kind}"
        if self.scales:
            given += [address("a_scales"), address("b_scales")]
            opcode += f".block_scale.block{16 if self.scaling == 'nv' else 32}"
        text = f"{{ .reg .pred adds; setp.eq.b32 adds, 0, 0; {opcode} {', '.join(given)}, adds; }}"
        signature = "issue(u32 d, u64 a, u64 b, u32 metadata, u32 a_scales, u32 b_scales)"
        return asm.function(signature, text, touches_memory=True)

    def loop(self, sm: int, operands: str, pitch_bytes: int) -> tuple[str, list[str]]:
        sizes = {f"{name}_COLUMNS": columns for name, columns in self.constant_columns(operands).items()} | {
            "D_COLUMNS": self.d_columns,
            "D_LANES": len(self.lanes),
            "CLUSTER": self.cluster,
            "TILE_ROWS": max(self.rows, self.shape.n // self.cluster),
            "A_OFFSET": A_OFFSET_BYTES,
        }
        return "tensor_memory_microbench<Op>", [
            *ptx.constants(sizes),
            f"static constexpr u64 TILE = {TILE:#x};",
            f"using Element = {'unsigned short' if self.accumulate_type == 'f16' else 'u32'};",
            self.issue(operands),
        ]

    def lay_out(self, operands: str, a_rows: Bytes, b_rows: Bytes) -> list[Bytes]:
        """Block by block: the tile, and then any columns of A, each lane by lane."""
        parts = []
        for a, b in zip(np.split(a_rows, self.cluster), np.split(b_rows, self.cluster), strict=True):
            tile = np.zeros((max(len(a), len(b)), 128), np.uint8)
            tile[: len(b), : b.shape[1]] = self._for_shared(b)
            tile[: len(a), A_OFFSET_BYTES : A_OFFSET_BYTES + a.shape[1]] = self._for_shared(a)
            parts.append(swizzled(tile))
            if operands == "tensor_memory":
                held = np.zeros((LANES, a.shape[1]), np.uint8)
                held[self.lanes] = np.resize(a, (len(self.lanes), a.shape[1]))  # twice, if folded
                parts.append(held.reshape(LANES, -1, 4).transpose(1, 0, 2))
        return parts

    def _for_shared(self, rows: Bytes) -> Bytes:
        """The rows as shared memory holds them: 16 narrow elements are packed at the start of 16 bytes."""
        bits = DTYPES[self.input_type].bits
        if bits == self.element_bits:
            return rows
        lowered = (rows >> self.container_shift).astype(np.uint8)
        codes = np.unpackbits(lowered[..., None], axis=-1, count=bits, bitorder="little")
        packed = np.packbits(codes.reshape(len(rows), -1, 16 * bits), axis=-1, bitorder="little")
        return np.pad(packed, ((0, 0), (0, 0), (0, 16 - 2 * bits))).reshape(rows.shape)

    def lay_out_scales(self, a_words: Words, b_words: Words) -> Words:
        """Block by block, A's columns and then B's. A column has 32 rows, which each warp's lanes repeat."""
        lane, sizes = np.arange(LANES), self.constant_columns("shared")
        a_row, b_row = (32 * np.arange(sizes[name])[:, None] + lane % 32 for name in ("A_SCALES", "B_SCALES"))
        b_row = b_row % self.d_columns + (self.d_columns * (lane // 64) if self.is_folded else 0)
        blocks = [(a[a_row % self.rows], b_words[b_row]) for a in np.split(a_words, self.cluster)]
        return np.concatenate([columns.ravel() for block in blocks for columns in block])

    def accumulator_order(self) -> NDArray[np.intp]:
        """Block by block, column by column, lane by lane."""
        block, column, place = np.ogrid[: self.cluster, : self.d_columns, : len(self.lanes)]
        fold, row = np.divmod(place, self.rows)
        return ((block * self.rows + row) * self.shape.n + fold * self.d_columns + column).ravel()

    def step_cycles(self, gpu: Gpu, issued: Shape, ilp: int, warps: int) -> dict[str, float] | None:
        """Every kind takes as long over a column of tensor memory as f16 does, idle lanes and all."""
        f16_peak, shortest = gpu.peak("f16", "f32"), constant(gpu.rate_class, "issue", "tcgen05")
        if not (f16_peak and shortest):
            return None
        busy = self.d_columns * LANES * 16 / f16_peak
        return {"issue": warps // self.warps * ilp * max(shortest, busy)}


def _encode(unit: str, what: TensorOpcode) -> int:
    assert what.shape
    fields = {"m": what.shape.m // 16, "n": what.shape.n // 8, "sparse": what.sparsity == 2}
    fields["a"] = fields["b"] = _INPUTS[unit].index(what.input_type)
    if what.scaling == "none":
        fields["accumulator"] = _ACCUMULATORS.index(what.accumulate_type)
    else:
        fields |= {"scaling": _SCALINGS.index(what.scaling), "long_k": what.shape.k == 96}
    return sum(value << _FIELDS[name][0] for name, value in fields.items())


def _decode(unit: str, descriptor: int, is_scaled: bool) -> TensorOpcode | None:
    """What an instruction descriptor says, or None if it names a type or a size that does not exist."""
    fields = {name: descriptor >> low & (1 << width) - 1 for name, (low, width) in _FIELDS.items()}
    a, b = (dict(enumerate(_INPUTS[unit])).get(fields[matrix]) for matrix in "ab")
    accumulator = "f32" if is_scaled else dict(enumerate(_ACCUMULATORS)).get(fields["accumulator"])
    if not (a and b and accumulator and fields["m"] and fields["n"]):
        return None
    sparsity = 1 + fields["sparse"]
    k = 256 // (4 if unit == "UTCOMMA" else max(8, DTYPES[a].bits)) * sparsity
    shape = Shape(16 * fields["m"], 8 * fields["n"], 96 if unit == "UTCOMMA" and fields["long_k"] else k)
    wider = max(a, b, key=lambda name: DTYPES[name].bits)
    scaling = _SCALINGS[fields["scaling"]] if is_scaled else "none"
    found = TensorOpcode(shape, prod(shape), wider, sparsity, accumulator, scaling)
    return found._replace(other_bits=descriptor ^ _encode(unit, found))
