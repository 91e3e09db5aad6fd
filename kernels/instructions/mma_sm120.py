"""sm_120's kinds of `mma` and `mma.sp`: the 4- and 6-bit floats, and block scaling.

Forms and layouts are those of the PTX ISA manual, "Warp Level Matrix Instructions" and its "Block Scaling".
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from ..hardware import FP8, NARROW, SCALE_TYPES
from .base import Words
from .mma import Mma
from .ptx import Asm


class MmaKind(Mma):
    aliases: ClassVar = {}
    last_sm = 121

    @classmethod
    def forms(cls) -> Iterator[Self]:
        under_a_byte = " ".join(name for name in NARROW if name not in FP8)
        for family, k in (("mma", 32), ("mma.sp", 64)):
            yield from cls._forms(family, under_a_byte, "f16 f32", **{f"m16n8k{k}": 120})
            for inputs, scaling, depth in (
                (" ".join(NARROW), "mx", k),
                ("e2m1", "mx", 2 * k),
                ("e2m1", "nv", 2 * k),
            ):
                for form in cls._forms(family, inputs, "f32", **{f"m16n8k{depth}": 120}):
                    yield replace(form, scaling=scaling)

    @property
    def targets(self) -> str:
        return "sm_120 or sm_121"

    def opcode(self, sm: int) -> str:
        family = "mma.sp::ordered_metadata" if self.is_sparse else "mma"
        start, types = f"{family}.sync.aligned.{self.shape}.row.col", f"{self._types}.{self.accumulate_type}"
        if not self.scales:
            return f"{start}.kind::f8f6f4.{types}"
        scaled = f"kind::{self.narrow_kind}.block_scale.scale_vec::{self.scales}X"
        return f"{start}.{scaled}.{types}.{SCALE_TYPES[self.scaling]}"

    def issue(self, sm: int) -> str:
        if not self.scales:
            return super().issue(sm)
        asm = Asm()
        matrices = self._matrices(asm, "words.metadata")
        # The zeros select the first bytes of the first threads of each four.
        scales = ", ".join(f"{asm.scalar('r', f'words.{name}_scales')}, {{0, 0}}" for name in "ab")
        signature = "issue(Acc* d, const Word* a, const Word* b, ScaleWords words)"
        return asm.function(signature, f"{self.opcode(sm)} {matrices}, {scales};")

    def loop(self, sm: int, operands: str, pitch_bytes: int) -> tuple[str, list[str]]:
        return f"warp_microbench<Op, {'ScaledOperands' if self.scales else 'MmaOperands'}>", [self.issue(sm)]

    def lay_out_scales(self, a_words: Words, b_words: Words) -> Words:
        """Lane by lane, A's and then B's. Four lanes share a row of B, and two rows of A in turn."""
        lane = np.arange(32)
        return np.concatenate([a_words[lane // 4 + 8 * (lane % 2)], b_words[lane // 4]])
