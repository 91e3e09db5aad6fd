"""`wgmma` and `wgmma.sp`: four warps of Hopper issue a product that reads shared memory by itself.

Forms and layouts are those of the PTX ISA manual, "Asynchronous Warpgroup Level Matrix Instructions".
"""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from ..axes import Shape
from ..hardware import DTYPES, Bytes, Gpu, constant
from .base import Instruction, by_lane, swizzled
from .ptx import Asm


class Wgmma(Instruction):
    aliases: ClassVar = {"wgmma.mma_async": "wgmma", "wgmma.mma_async.sp": "wgmma.sp"}
    units: ClassVar = {"HGMMA": "f16", "IGMMA": None, "BGMMA": "b1", "QGMMA": None}
    sources = ("registers", "shared")
    warps = 4
    is_async = True
    last_sm = 90

    @classmethod
    def forms(cls) -> Iterator[Self]:
        types = [("f16", "f16 f32", 16), ("bf16", "f32", 16), ("tf32", "f32", 8)]
        types += [("e4m3 e5m2", "f16 f32", 32), ("s8 u8", "s32", 32), ("b1", "s32", 256)]
        for inputs, accumulators, k in types:
            widths = [n for n in range(8, 257, 8) if accumulators != "s32" or n <= 32 or n % 16 == 0]
            yield from cls._forms("wgmma", inputs, accumulators, **{f"m64n{n}k{k}": 90 for n in widths})
            if inputs != "b1":
                shapes = {f"m64n{n}k{2 * k}": 90 for n in widths}
                yield from cls._forms("wgmma.sp", inputs, accumulators, **shapes)

    def issue(self, a_in_registers: bool, transposed: tuple[bool, bool] = (False, False)) -> str:
        """A shared tile is given by its descriptor. In one that is `transposed`, K is not contiguous."""
        registers, asm = self.registers, Asm()
        operands = [
            asm.vector("+", registers.acc, "d", registers.d),
            asm.vector("", "unsigned", "a", registers.a) if a_in_registers else asm.scalar("l", "a"),
            asm.scalar("l", "b"),
        ]
        if self.is_sparse:
            operands += [asm.scalar("r", "metadata"), "0"]
        operands.append("p")
        if DTYPES[self.input_type].is_float:
            operands += ["1", "1"]  # the signs of A and B
        if DTYPES[self.input_type].bits == 16:
            operands += [str(int(one)) for one in transposed[a_in_registers:]]
        opcode = "wgmma.mma_async.sp" if self.is_sparse else "wgmma.mma_async"
        opcode += f".sync.aligned.{self.shape}.{self._types}"
        if self.input_type == "b1":
            opcode += ".and.popc"
        predicate = f".reg .pred p; setp.ne.b32 p, {asm.scalar('r', 'int(accumulate)')}, 0;"
        a_type = "const unsigned*" if a_in_registers else "unsigned long long"
        signature = f"issue(Acc* d, {a_type} a, unsigned long long b, unsigned metadata, bool accumulate)"
        return asm.function(signature, f"{{ {predicate} {opcode} {', '.join(operands)}; }}")

    def loop(self, sm: int, operands: str, pitch_bytes: int) -> tuple[str, list[str]]:
        return "warpgroup_microbench<Op>", [self.issue(a_in_registers=operands == "registers")]

    def lay_out(self, operands: str, a_rows: Bytes, b_rows: Bytes) -> list[Bytes]:
        if operands == "shared":
            return [swizzled(b_rows), swizzled(a_rows)]
        return [swizzled(b_rows), *map(by_lane, np.split(a_rows, self.warps))]

    def step_cycles(self, gpu: Gpu, issued: Shape, ilp: int, warps: int) -> dict[str, float] | None:
        peak, shortest = self.peak(gpu), constant(gpu.rate_class, "issue", self.family)
        if not peak or not shortest:
            return None
        return {"issue": warps // self.warps * ilp * max(shortest, self.fma / peak)}
