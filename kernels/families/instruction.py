"""The one table of tensor-core instructions. Validation, code generation, audit and tests all read it.

Shapes, types and first targets are those of the PTX ISA manual, "Warp Level Matrix Instructions" and
"Asynchronous Warpgroup Level Matrix Instructions".
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ..axes import Shape
from ..hardware.dtypes import DTYPES, FP8

FAMILIES = ("wmma", "mma", "mma.sp", "wgmma", "wgmma.sp")
FAMILY_ALIASES = {
    "mma.sync": "mma",
    "mma.sp.sync": "mma.sp",
    "wmma.mma": "wmma",
    "wgmma.mma_async": "wgmma",
    "wgmma.mma_async.sp": "wgmma.sp",
}


@dataclass(frozen=True)
class Instruction:
    family: str
    shape: Shape  # a sparse instruction's K is the dense one, twice what A stores
    input_type: str
    accumulate_type: str
    first_sm: int

    def __str__(self) -> str:
        return f"{self.family} {self.shape} {self.input_type} into {self.accumulate_type}"

    @property
    def is_sparse(self) -> bool:
        return self.family.endswith(".sp")

    @property
    def sparsity(self) -> int:
        """Elements of A for each one that is stored, and so its peak over the dense peak."""
        return 2 if self.is_sparse else 1

    @property
    def is_warpgroup(self) -> bool:
        return self.family.startswith("wgmma")

    @property
    def is_quad_pair(self) -> bool:
        """Volta's instruction, in which each quarter of the warp makes a product of its own."""
        return (self.family, self.shape, self.input_type) == ("mma", (8, 8, 4), "f16")

    @property
    def warps(self) -> int:
        """How many warps issue one instruction together."""
        return 4 if self.is_warpgroup else 1

    @property
    def fma(self) -> int:
        """Dense-equivalent multiply-adds in one instruction."""
        m, n, k = self.shape
        return m * n * k * (4 if self.is_quad_pair else 1)

    @property
    def a_row_bytes(self) -> int:
        return self.b_row_bytes // self.sparsity

    @property
    def b_row_bytes(self) -> int:
        return self.shape.k * DTYPES[self.input_type].bits // 8

    def runs_on(self, sm: int) -> bool:
        return sm == 90 if self.is_warpgroup else sm >= self.first_sm

    def padding_on(self, sm: int) -> int:
        """Issued work over useful work. From sm_100 on, 8 rows of integers are run as 16."""
        is_integer = not DTYPES[self.input_type].is_float
        return 2 if sm >= 100 and is_integer and self.shape[:2] == (8, 8) else 1

    def load_copies_on(self, sm: int) -> float:
        """Bytes loaded over the operands' size. Volta really loads the copies that fill wmma's fragments."""
        if self.family == "wmma" and self.input_type == "f16" and sm < 75:
            return 64 / (self.shape.m + self.shape.n)
        return 1

    def is_lowered_on(self, sm: int) -> bool:
        """Whether ptxas builds it from other instructions there, whose products it may then fold.

        This only decides how the kernel is written. The label on a row comes from the machine code.
        """
        if self.is_warpgroup:
            return False
        if self.is_quad_pair:
            return sm >= 80
        if self.input_type in FP8:
            return 90 <= sm < 120
        return (self.input_type == "s4" and sm >= 90) or (self.input_type == "b1" and sm >= 100)


def _rows(family: str, inputs: str, accumulators: str, **first_sm: int) -> Iterator[Instruction]:
    for input_type in inputs.split():
        for accumulate_type in accumulators.split():
            for shape, sm in first_sm.items():
                yield Instruction(family, Shape.parse(shape), input_type, accumulate_type, sm)


def _warpgroup_rows(inputs: str, accumulators: str, k: int, sparse: bool = True) -> Iterator[Instruction]:
    widths = [n for n in range(8, 257, 8) if accumulators != "s32" or n <= 32 or n % 16 == 0]
    yield from _rows("wgmma", inputs, accumulators, **{f"m64n{n}k{k}": 90 for n in widths})
    if sparse:
        yield from _rows("wgmma.sp", inputs, accumulators, **{f"m64n{n}k{2 * k}": 90 for n in widths})


INSTRUCTIONS = (
    *_rows("wmma", "f16", "f16 f32", m16n16k16=70, m8n32k16=70, m32n8k16=70),
    *_rows("wmma", "bf16", "f32", m16n16k16=80, m8n32k16=80, m32n8k16=80),
    *_rows("wmma", "tf32", "f32", m16n16k8=80),
    *_rows("wmma", "f64", "f64", m8n8k4=80),
    *_rows("wmma", "s8 u8", "s32", m16n16k16=72, m8n32k16=72, m32n8k16=72),
    *_rows("wmma", "s4", "s32", m8n8k32=75),
    *_rows("wmma", "b1", "s32", m8n8k128=75),
    *_rows("mma", "f16", "f16 f32", m8n8k4=70, m16n8k8=75, m16n8k16=80),
    *_rows("mma", "bf16", "f32", m16n8k8=80, m16n8k16=80),
    *_rows("mma", "tf32", "f32", m16n8k4=80, m16n8k8=80),
    *_rows("mma", "f64", "f64", m8n8k4=80, m16n8k4=90, m16n8k8=90, m16n8k16=90),
    *_rows("mma", "s8 u8", "s32", m8n8k16=75, m16n8k16=80, m16n8k32=80),
    *_rows("mma", "s4", "s32", m8n8k32=75, m16n8k32=80, m16n8k64=80),
    *_rows("mma", "b1", "s32", m8n8k128=75, m16n8k128=80, m16n8k256=80),
    *_rows("mma", "e4m3 e5m2", "f16 f32", m16n8k16=89, m16n8k32=89),
    *_rows("mma.sp", "f16", "f16 f32", m16n8k16=80, m16n8k32=80),
    *_rows("mma.sp", "bf16", "f32", m16n8k16=80, m16n8k32=80),
    *_rows("mma.sp", "tf32", "f32", m16n8k8=80, m16n8k16=80),
    *_rows("mma.sp", "s8 u8", "s32", m16n8k32=80, m16n8k64=80),
    *_rows("mma.sp", "s4", "s32", m16n8k64=80, m16n8k128=80),
    *_rows("mma.sp", "e4m3 e5m2", "f32", m16n8k64=89),
    *_rows("mma.sp", "e4m3 e5m2", "f16", m16n8k64=120),
    *_warpgroup_rows("f16", "f16 f32", k=16),
    *_warpgroup_rows("bf16", "f32", k=16),
    *_warpgroup_rows("tf32", "f32", k=8),
    *_warpgroup_rows("e4m3 e5m2", "f16 f32", k=32),
    *_warpgroup_rows("s8 u8", "s32", k=32),
    *_warpgroup_rows("b1", "s32", k=256, sparse=False),
)
_BY_NAME = {(row.family, str(row.shape), row.input_type, row.accumulate_type): row for row in INSTRUCTIONS}


def find(family: str, shape: str, input_type: str, accumulate_type: str) -> Instruction | None:
    return _BY_NAME.get((family, shape, input_type, accumulate_type))
