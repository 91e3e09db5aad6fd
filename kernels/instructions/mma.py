"""`mma` and `mma.sp`: one warp multiplies fragments that its lanes hold in registers.

Forms and layouts are those of the PTX ISA manual, "Warp Level Matrix Instructions" and its "Block Scaling".
"""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..axes import Shape
from ..hardware import DTYPES, FP8, NARROW, PARTITIONS, SCALE_TYPES, Bytes, Gpu, ceil_div, constant
from .base import Instruction, TensorOpcode, Words, by_lane, by_register
from .ptx import Asm

_SAME_TIMING = {"bf16": "f16", "u8": "s8", "e5m2": "e4m3"}  # one opcode, told apart by a modifier
_LANE = np.arange(32)
_QUAD_PAIR_ROW = _LANE % 4 + 4 * (_LANE // 16)


def bit_operation(sm: int) -> str:
    """How b1 multiplies. Turing has only XOR, and Hopper only AND in hardware."""
    return "and" if sm >= 80 else "xor"


class Mma(Instruction):
    aliases: ClassVar = {"mma.sync": "mma", "mma.sp.sync": "mma.sp"}
    units: ClassVar = {"HMMA": "f16", "IMMA": None, "DMMA": "f64", "BMMA": "b1", "QMMA": None, "OMMA": None}

    @classmethod
    def forms(cls) -> Iterator[Self]:
        yield from cls._forms("mma", "f16", "f16 f32", m8n8k4=70, m16n8k8=75, m16n8k16=80)
        yield from cls._forms("mma", "bf16", "f32", m16n8k8=80, m16n8k16=80)
        yield from cls._forms("mma", "tf32", "f32", m16n8k4=80, m16n8k8=80)
        yield from cls._forms("mma", "f64", "f64", m8n8k4=80, m16n8k4=90, m16n8k8=90, m16n8k16=90)
        yield from cls._forms("mma", "s8 u8", "s32", m8n8k16=75, m16n8k16=80, m16n8k32=80)
        yield from cls._forms("mma", "s4", "s32", m8n8k32=75, m16n8k32=80, m16n8k64=80)
        yield from cls._forms("mma", "b1", "s32", m8n8k128=75, m16n8k128=80, m16n8k256=80)
        yield from cls._forms("mma", "e4m3 e5m2", "f16 f32", m16n8k16=89, m16n8k32=89)
        yield from cls._forms("mma.sp", "f16", "f16 f32", m16n8k16=80, m16n8k32=80)
        yield from cls._forms("mma.sp", "bf16", "f32", m16n8k16=80, m16n8k32=80)
        yield from cls._forms("mma.sp", "tf32", "f32", m16n8k8=80, m16n8k16=80)
        yield from cls._forms("mma.sp", "s8 u8", "s32", m16n8k32=80, m16n8k64=80)
        yield from cls._forms("mma.sp", "s4", "s32", m16n8k64=80, m16n8k128=80)
        yield from cls._forms("mma.sp", "e4m3 e5m2", "f32", m16n8k64=89)
        yield from cls._forms("mma.sp", "e4m3 e5m2", "f16", m16n8k64=120)

    @classmethod
    def decode(cls, opcode: str, descriptor: int | None = None, operands: str = "") -> TensorOpcode:
        found = super().decode(opcode)
        if found.fma and ".STEP" in opcode:  # Volta makes four 8x8x4 products in two steps, or four into f32
            return found._replace(fma=found.fma * (1 if opcode.startswith("HMMA.884.F32") else 2))
        return found

    def padding_on(self, sm: int) -> int:
        """From sm_100 on, 8 rows of integers are run as 16."""
        is_integer = not DTYPES[self.input_type].is_float
        return 2 if sm >= 100 and is_integer and self.shape[:2] == (8, 8) else 1

    def is_lowered_on(self, sm: int) -> bool:
        if self.is_quad_pair:
            return sm >= 80
        if self.input_type in FP8:
            return 90 <= sm < 120
        return (self.input_type == "s4" and sm >= 90) or (self.input_type == "b1" and sm >= 100)

    def opcode(self, sm: int) -> str:
        family = "mma.sp::ordered_metadata" if self.is_sparse else "mma"
        kind = f".kind::{self.narrow_kind}" if self.first_sm == 120 else ""
        types = f"{self._types}.{self.accumulate_type}{self._popc(sm)}"
        if self.scales:
            kind += f".block_scale.scale_vec::{self.scales}X"
            types += f".{SCALE_TYPES[self.scaling]}"
        return f"{family}.sync.aligned.{self.shape}.row.col{kind}.{types}"

    def _popc(self, sm: int) -> str:
        return f".{bit_operation(sm)}.popc" if self.input_type == "b1" else ""

    def issue(self, sm: int) -> str:
        registers, asm = self.registers, Asm()
        d = asm.vector("+", registers.acc, "d", registers.d)
        a = asm.vector("", registers.word, "a", registers.a)
        b = asm.vector("", registers.word, "b", registers.b)
        operands = [d, a, b, d]
        if self.is_sparse:
            operands += [asm.scalar("r", "words.metadata" if self.scales else "metadata"), "0"]
        if self.scales:  # the zeros select the first bytes of the first threads of each four
            operands += [f"{asm.scalar('r', f'words.{name}_scales')}, {{0, 0}}" for name in "ab"]
        last = "ScaleWords words" if self.scales else "unsigned metadata"
        signature = f"issue(Acc* d, const Word* a, const Word* b, {last})"
        return asm.function(signature, f"{self.opcode(sm)} {', '.join(operands)};")

    def loop(self, sm: int, operands: str, pitch_bytes: int) -> tuple[str, list[str]]:
        return "warp_microbench<Op, MmaOperands>", [self.issue(sm)]

    def lay_out(self, operands: str, a_rows: Bytes, b_rows: Bytes) -> list[Bytes]:
        """Vectors of up to 16 bytes, lane by lane. All four products of a quad pair get the same operands."""
        size = self.registers.word_bytes
        held = (one[_QUAD_PAIR_ROW] if self.is_quad_pair else by_lane(one, size) for one in (a_rows, b_rows))
        return [lanes.reshape(32, -1, min(16, lanes.shape[1])).transpose(1, 0, 2) for lanes in held]

    def lay_out_scales(self, a_words: Words, b_words: Words) -> Words:
        """Lane by lane, A's and then B's. Four lanes share a row of B, and two rows of A in turn."""
        return np.concatenate([a_words[_LANE // 4 + 8 * (_LANE % 2)], b_words[_LANE // 4]])

    def accumulator_order(self) -> NDArray[np.intp]:
        if not self.is_quad_pair:
            return super().accumulator_order()
        i, lane = np.arange(8), _LANE[:, None]
        if self.accumulate_type == "f16":
            row, column = _QUAD_PAIR_ROW[:, None], i
        else:
            row, column = (lane & 1) + (i & 2) + 4 * (lane // 16), (i & 4) + (lane & 2) + (i & 1)
        return by_register(row * self.shape.n + column, self.accumulate_type)

    def step_cycles(self, gpu: Gpu, issued: Shape, ilp: int, warps: int) -> dict[str, float] | None:
        # A form may take several opcodes: side by side for a wider tile, and one after another along K.
        input_type, accumulate_type = self.rate_types
        family = "mma.sp" if self.is_sparse else "mma"
        types = f"{_SAME_TIMING.get(input_type, input_type)} {accumulate_type}"
        latency, issue = (
            constant(gpu.rate_class, kind, f"{family} {issued} {types}")
            or constant(gpu.rate_class, kind, f"{family} {types}")
            for kind in ("latency", "issue")
        )
        fma = issued.m * issued.n * issued.k
        if peak := self.peak(gpu):
            issue = max(issue or 0, fma * PARTITIONS / peak)
        if not latency or not issue:
            return None
        chains = ilp * self.shape.m * self.shape.n // (issued.m * issued.n)
        in_order = (chains - 1) * (constant(gpu.rate_class, "latency", "each further chain") or 0)
        return {
            "issue": ceil_div(warps, PARTITIONS) * ilp * self.fma / fma * issue,
            "latency": self.shape.k / issued.k * (latency + in_order),
        }


class MmaSm120(Mma):
    """The forms that only sm_120 and sm_121 have: the 4- and 6-bit floats, and block scaling."""

    last_sm = 121

    @classmethod
    def forms(cls) -> Iterator[Self]:
        for family, k in (("mma", 32), ("mma.sp", 64)):
            short, long = {f"m16n8k{k}": 120}, {f"m16n8k{2 * k}": 120}
            yield from cls._forms(family, "e2m3 e3m2 e2m1", "f16 f32", **short)
            yield from cls._forms(family, " ".join(NARROW), "f32", "mx", **short)
            yield from cls._forms(family, "e2m1", "f32", "mx", **long)
            yield from cls._forms(family, "e2m1", "f32", "nv", **long)


class Fma(Mma):
    """`fma`: the same product on the CUDA cores. It is no tensor instruction, so the table leaves it out.

    A lane has mma's four elements of D, and so two whole rows of A and two of B.
    """

    sources: ClassVar = ("registers",)

    @classmethod
    def forms(cls) -> Iterator[Self]:
        for type_name in ("f32", "f64"):
            yield from cls._forms("fma", type_name, type_name, m16n8k8=70)

    @property
    def matrix_bytes(self) -> tuple[int, int, int]:
        return 64 * self.a_row_bytes, 64 * self.b_row_bytes, super().matrix_bytes[2]

    def peak(self, gpu: Gpu) -> None:
        return None

    def ceiling(self, gpu: Gpu) -> int:
        return gpu.cuda_core_ceiling(self.element_bits)

    def loop(self, sm: int, operands: str, pitch_bytes: int) -> tuple[str, list[str]]:
        return "warp_microbench<CudaCores<Op>, MmaOperands>", []

    def lay_out(self, operands: str, a_rows: Bytes, b_rows: Bytes) -> list[Bytes]:
        held = a_rows[_LANE[:, None] // 4 + [0, 8]], b_rows[_LANE[:, None] % 4 * 2 + [0, 1]]
        return [lanes.reshape(32, -1, 16).transpose(1, 0, 2) for lanes in held]
