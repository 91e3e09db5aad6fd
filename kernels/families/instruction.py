"""What a family of tensor instructions owns. A family is a subclass, and each of its forms an instance."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..axes import Shape
from ..hardware import DTYPES, Bytes, Gpu
from . import fragments
from .ptx import Registers


class TensorOpcode(NamedTuple):
    """What a tensor instruction's SASS says of it. What it does not say is None."""

    shape: Shape | None = None
    fma: int | None = None  # dense-equivalent
    input_type: str | None = None
    sparsity: int = 1


@dataclass(frozen=True)
class Instruction(ABC):
    family: str
    shape: Shape  # a sparse instruction's K is the dense one, twice what A stores
    input_type: str
    accumulate_type: str
    first_sm: int

    aliases: ClassVar[Mapping[str, str]]  # other spellings of the family's names
    units: ClassVar[Mapping[str, str | None]]  # its SASS mnemonics, with the input type that each implies
    warps: ClassVar[int] = 1  # that issue one instruction together
    is_async: ClassVar[bool] = False  # it reads shared memory itself, and its chains need no ilp
    is_opaque: ClassVar[bool] = False  # its fragments come only from its own loads
    last_sm: ClassVar[int | None] = None

    @classmethod
    @abstractmethod
    def forms(cls) -> Iterator[Self]: ...

    @classmethod
    def _forms(cls, family: str, inputs: str, accumulators: str, **first_sm: int) -> Iterator[Self]:
        for input_type in inputs.split():
            for accumulate_type in accumulators.split():
                for shape, sm in first_sm.items():
                    yield cls(family, Shape.parse(shape), input_type, accumulate_type, sm)

    @classmethod
    def decode(cls, opcode: str) -> TensorOpcode:
        """Reads an opcode of one of the family's `units`."""
        sizes = re.search(r"\.(?:(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+))\b", opcode)
        shape = Shape(*map(int, filter(None, sizes.groups()))) if sizes else None
        named = re.search(r"\.(BF16|TF32|E\dM\d|[SU]\d)\b", opcode)
        input_type = named[1].lower() if named else cls.units[opcode.partition(".")[0]]
        return TensorOpcode(shape, shape and prod(shape), input_type, 2 if ".SP." in opcode else 1)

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
        return self.warps == 4

    @property
    def products(self) -> int:
        """Of its shape, in one instruction."""
        return 1

    @property
    def is_quad_pair(self) -> bool:
        return self.products == 4

    @property
    def fma(self) -> int:
        """Dense-equivalent multiply-adds in one instruction."""
        return prod(self.shape) * self.products

    @property
    def a_row_bytes(self) -> int:
        return self.b_row_bytes // self.sparsity

    @property
    def b_row_bytes(self) -> int:
        return self.shape.k * DTYPES[self.input_type].bits // 8

    @property
    def registers(self) -> Registers:
        m, n, _ = self.shape
        word, word_bytes = ("double", 8) if self.input_type == "f64" else ("unsigned", 4)
        acc = {"f32": "float", "f64": "double"}.get(self.accumulate_type, "unsigned")
        sizes = m * self.a_row_bytes, n * self.b_row_bytes, m * n * DTYPES[self.accumulate_type].bits // 8
        a, b, d = (size * self.products // (32 * self.warps * word_bytes) for size in sizes)
        return Registers(word, acc, a, 0 if self.is_async else b, d)

    @property
    def _types(self) -> str:
        return f"{self.accumulate_type}.{self.input_type}.{self.input_type}"

    def runs_on(self, sm: int) -> bool:
        return self.first_sm <= sm <= (self.last_sm or sm)

    def padding_on(self, sm: int) -> int:
        """Issued work over useful work."""
        return 1

    def load_copies_on(self, sm: int) -> float:
        """Bytes loaded over the operands' size."""
        return 1

    def is_lowered_on(self, sm: int) -> bool:
        """Whether ptxas builds it from other instructions there. A row's `path` comes from the SASS."""
        return False

    @abstractmethod
    def loop(self, sm: int, operands: str, pitch_bytes: int) -> tuple[str, list[str]]:
        """The function of microbench.cuh that runs it, and the members of `struct Op` which that needs."""

    @abstractmethod
    def lay_out(self, operands: str, a_rows: Bytes, b_rows: Bytes) -> list[Bytes]:
        """A (M x K, as stored if it is sparse) and B (N x K), as that function reads them."""

    def accumulator_order(self) -> NDArray[np.intp]:
        """For each element of an accumulator in memory, its index in the row-major M x N matrix."""
        m, n, _ = self.shape
        thread, i = np.arange(32 * self.warps)[:, None], np.arange(m * n // (32 * self.warps))
        row = 16 * (thread // 32) + thread % 32 // 4 + 8 * (i // 2 % 2)
        column = 8 * (i // 4) + 2 * (thread % 4) + i % 2
        return fragments.by_register(row * n + column, self.accumulate_type)

    def sparse_patterns(self) -> list[int]:
        """The valid nibbles of metadata: two ascending 2-bit indices into a group of four units of K."""
        if self.input_type == "tf32":  # an element is two units
            return [0b0100, 0b1110]
        return [0b0100, 0b1000, 0b1100, 0b1001, 0b1110, 0b1101]

    def kept_columns(self, pattern: int) -> NDArray[np.bool_]:
        """The K indices that a sparse A stores when all its metadata is this nibble."""
        bits = DTYPES[self.input_type].bits
        unit = np.arange(self.shape.k) * bits // (16 if bits >= 16 else 8) % 4
        return (unit == pattern & 3) | (unit == pattern >> 2)

    @abstractmethod
    def step_cycles(self, gpu: Gpu, issued: Shape, ilp: int, warps: int) -> dict[str, float] | None:
        """The least cycles for a step of an SM's chains, by limit. `issued` is the opcode's shape."""
