"""`wmma`: larger tiles in opaque fragments, which ptxas builds from `mma`'s opcodes."""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..hardware import DTYPES, Bytes
from .mma import Mma
from .ptx import Asm, Registers


class Wmma(Mma):
    aliases: ClassVar = {"wmma.mma": "wmma"}
    is_opaque = True

    @classmethod
    def forms(cls) -> Iterator[Self]:
        yield from cls._forms("wmma", "f16", "f16 f32", m16n16k16=70, m8n32k16=70, m32n8k16=70)
        yield from cls._forms("wmma", "bf16", "f32", m16n16k16=80, m8n32k16=80, m32n8k16=80)
        yield from cls._forms("wmma", "tf32", "f32", m16n16k8=80)
        yield from cls._forms("wmma", "f64", "f64", m8n8k4=80)
        yield from cls._forms("wmma", "s8 u8", "s32", m16n16k16=72, m8n32k16=72, m32n8k16=72)
        yield from cls._forms("wmma", "s4", "s32", m8n8k32=75)
        yield from cls._forms("wmma", "b1", "s32", m8n8k128=75)

    @property
    def registers(self) -> Registers:
        """f16 has eight for every shape: Volta needed copies, and later compilers drop them."""
        return super().registers._replace(a=8, b=8) if self.input_type == "f16" else super().registers

    def load_copies_on(self, sm: int) -> float:
        return 64 / (self.shape.m + self.shape.n) if self.input_type == "f16" and sm < 75 else 1

    def opcode(self, sm: int) -> str:
        types = self.accumulate_type if self.input_type == "f16" else self._types
        return f"wmma.mma{self._popc(sm)}.sync.aligned.row.col.{self.shape}.{types}.{self.accumulate_type}"

    def load(self, matrix: str, space: str, stride: int = 0) -> str:
        """`load_a_shared(a, address, stride)` and its like. `stride` is the default, in elements."""
        registers, asm = self.registers, Asm()
        fragment = asm.vector("=", registers.word, "to", registers.a if matrix == "a" else registers.b)
        address = asm.scalar("r" if space == "shared" else "l", "from")
        layout = "row" if matrix == "a" else "col"
        opcode = f"wmma.load.{matrix}.sync.aligned.{layout}.{self.shape}.{space}.{self.input_type}"
        pointer = "unsigned" if space == "shared" else "const void*"
        signature = f"load_{matrix}_{space}(Word* to, {pointer} from, unsigned stride = {stride})"
        text = f"{opcode} {fragment}, [{address}], {asm.scalar('r', 'stride')};"
        return asm.function(signature, text, touches_memory=True)

    def load_accumulator(self) -> str:
        """`load_accumulator(d, from)`, from a dense row-major tile in global memory."""
        registers, asm = self.registers, Asm()
        fragment = asm.vector("=", registers.acc, "d", registers.d)
        opcode = f"wmma.load.c.sync.aligned.row.{self.shape}.global.{self.accumulate_type}"
        text = f"{opcode} {fragment}, [{asm.scalar('l', 'from')}], {self.shape.n};"
        return asm.function("load_accumulator(Acc* d, const void* from)", text, touches_memory=True)

    def store(self) -> str:
        """`store_accumulator(d, to)`, to a dense row-major tile at a generic address."""
        registers, asm = self.registers, Asm()
        address, fragment = asm.scalar("l", "to"), asm.vector("", registers.acc, "d", registers.d)
        opcode = f"wmma.store.d.sync.aligned.row.{self.shape}.{self.accumulate_type}"
        text = f"{opcode} [{address}], {fragment}, {self.shape.n};"
        return asm.function("store_accumulator(const Acc* d, void* to)", text, touches_memory=True)

    def loop(self, sm: int, operands: str, pitch_bytes: int) -> tuple[str, list[str]]:
        shared = ("shared", 8 * pitch_bytes // DTYPES[self.input_type].bits)
        space, stride = shared if operands == "shared" else ("global", self.shape.k)
        loads = (self.load(matrix, space, stride) for matrix in "ab")
        members = [self.issue(sm), self.load_accumulator(), self.store(), *loads]
        return "warp_microbench<Op, WmmaOperands>", members

    def lay_out(self, operands: str, a_rows: Bytes, b_rows: Bytes) -> list[Bytes]:
        return [a_rows, b_rows]

    def accumulator_order(self) -> NDArray[np.intp]:
        return np.arange(self.shape.m * self.shape.n)
