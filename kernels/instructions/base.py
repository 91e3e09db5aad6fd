"""What a family of tensor instructions owns. A family is a subclass, and each of its forms an instance."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..axes import Shape
from ..hardware.dtypes import DTYPES, FP8, NARROW, Bytes, Values, to_bytes
from ..hardware.gpus import LIMITS, Gpu
from . import ptx

Words = NDArray[np.uint32]
_ACCUMULATORS = {"s32": "^[IB]", "f64": "^D", "f32": r"\.F32", "f16": r"\.F16"}  # as an opcode shows each


class TensorOpcode(NamedTuple):
    """What a tensor instruction's SASS says of it. What it does not say is None."""

    shape: Shape | None = None
    fma: int | None = None  # dense-equivalent
    input_type: str | None = None
    sparsity: int = 1
    accumulate_type: str | None = None
    scaling: str = "none"
    cluster: int = 1
    a_source: str | None = None
    other_bits: int = 0  # of its descriptor: a transposition, a sign, a second input type
    fastest: tuple[str, int] | None = None  # where the type is not known, the type and sparsity that bound it

    def __str__(self) -> str:
        sparse = "sparse " if self.sparsity == 2 else ""
        bits = f", and the bits {self.other_bits:#x}" if self.other_bits else ""
        return f"{sparse}{_describe(self)}, A from {self.a_source}{bits}"


def _describe(op: "TensorOpcode | Instruction") -> str:
    """Its shape, types and variant, in the words of a spec."""
    scaling = f", scaling {op.scaling}" if op.scaling != "none" else ""
    cluster = f", cluster {op.cluster}" if op.cluster != 1 else ""
    return f"{op.shape} {op.input_type} into {op.accumulate_type}{scaling}{cluster}"


@dataclass(eq=False)  # each form exists once
class Instruction(ABC):
    family: str
    shape: Shape  # a sparse instruction's K is the dense one, twice what A stores
    input_type: str
    accumulate_type: str
    first_sm: int
    scaling: str = "none"
    cluster: int = 1  # blocks that make one product together; `shape` is that of all

    aliases: ClassVar[Mapping[str, str]]  # other spellings of the family's names
    units: ClassVar[Mapping[str, str | None]]  # its SASS mnemonics, with the input type that each implies
    sources: ClassVar[tuple[str, ...]] = ("registers", "shared", "global")  # of operands, the default first
    header: ClassVar[str] = "microbench.cuh"  # which has its loop
    warps: ClassVar[int] = 1  # that issue one instruction together
    is_async: ClassVar[bool] = False  # it reads shared memory itself, and its chains need no ilp
    is_opaque: ClassVar[bool] = False  # its fragments come only from its own loads
    last_sm: ClassVar[int | None] = None

    def __post_init__(self) -> None:
        m, n, k = self.shape
        self._types = f"{self.accumulate_type}.{self.input_type}.{self.input_type}"  # as PTX lists them
        self.is_sparse = self.family.endswith(".sp")
        self.sparsity = 2 if self.is_sparse else 1  # elements of A for each one stored, and its peak's factor
        # In Volta's instruction, each quarter of the warp makes a product of its own.
        self.is_quad_pair = self.shape == (8, 8, 4) and self.input_type == "f16"
        self.fma = m * n * k * (4 if self.is_quad_pair else 1)  # dense-equivalent, in one instruction
        stored = k // self.sparsity
        # A narrow float has a byte, but for e2m1 at its longer K.
        self.element_bits = 8 if self.input_type in NARROW and stored <= 32 else DTYPES[self.input_type].bits
        # An e2m1 stands in the middle of its byte, and the 6-bit types at the bottom.
        self.container_shift = 2 if self.input_type == "e2m1" and self.element_bits == 8 else 0
        self.a_row_bytes, self.b_row_bytes = stored * self.element_bits // 8, k * self.element_bits // 8
        # The factors of each row of A and of B. One covers 32 or 16 of the elements that A stores.
        self.scales = 0 if self.scaling == "none" else stored // (32 if self.scaling == "mx" else 16)

    @classmethod
    @abstractmethod
    def forms(cls) -> Iterator[Self]: ...

    @classmethod
    def _forms(
        cls, family: str, inputs: str, accumulators: str, scaling: str = "none", /, **first_sm: int
    ) -> Iterator[Self]:
        """A form for each of the input types, accumulators and shapes. A shape is given as a keyword."""
        for input_type, accumulate_type, shape in product(inputs.split(), accumulators.split(), first_sm):
            yield cls(family, Shape.parse(shape), input_type, accumulate_type, first_sm[shape], scaling)

    @classmethod
    def decode(cls, opcode: str, descriptor: int | None = None, operands: str = "") -> TensorOpcode:
        """Reads an opcode of one of the family's `units`, and its descriptor if it has one that is known."""
        sizes = re.search(r"\.(?:(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+))\b", opcode)
        shape = Shape(*map(int, filter(None, sizes.groups()))) if sizes else None
        named = re.search(r"\.(BF16|TF32|E\dM\d|[SU]\d)\b", opcode)
        input_type = named[1].lower() if named else cls.units[opcode.partition(".")[0]]
        scaling = "none" if ".SF." not in opcode else "nv" if ".UE4M3" in opcode else "mx"
        sparsity = 2 if ".SP." in opcode else 1
        accumulator = next((name for name, mark in _ACCUMULATORS.items() if re.search(mark, opcode)), None)
        return TensorOpcode(shape, shape and prod(shape), input_type, sparsity, accumulator, scaling)

    def described(self, operands: str) -> TensorOpcode | None:
        """What its descriptor must say, if it has one."""
        return None

    def __str__(self) -> str:
        return f"{self.family} {_describe(self)}"

    @property
    def narrow_kind(self) -> str:
        """PTX's `kind` for a narrow float."""
        if self.element_bits == 8:
            return "f8f6f4" if self.scaling == "none" else "mxf8f6f4"
        return "mxf4" if self.scaling == "mx" else "mxf4nvf4"

    @property
    def rate_types(self) -> tuple[str, str]:
        """The types whose peak is its own. GeForce cards halve every narrow float into f32 but scaled fp8."""
        if self.input_type in NARROW and self.element_bits == 8:
            return "e4m3", "f16" if self.scales and self.input_type in FP8 else self.accumulate_type
        return self.input_type, self.accumulate_type

    def peak(self, gpu: Gpu) -> int | None:
        """Its peak on that GPU, in dense-equivalent FMA/clk/SM."""
        dense = gpu.peak(*self.rate_types)
        return dense and dense * self.sparsity

    def ceiling(self, gpu: Gpu) -> int | None:
        """The highest dense peak that any GPU of that architecture has for it."""
        return gpu.ceiling(self.rate_types[0])

    @property
    def matrix_bytes(self) -> tuple[int, int, int]:
        """The sizes of A, B and D in one instruction."""
        (m, n, _), copies = self.shape, self.fma // prod(self.shape)
        d_bytes = m * n * DTYPES[self.accumulate_type].bits // 8
        return copies * m * self.a_row_bytes, copies * n * self.b_row_bytes, copies * d_bytes

    @property
    def registers(self) -> ptx.Registers:
        word, word_bytes = ("double", 8) if self.input_type == "f64" else ("unsigned", 4)
        acc = {"f32": "float", "f64": "double"}.get(self.accumulate_type, "unsigned")
        a, b, d = (size // (32 * self.warps * word_bytes) for size in self.matrix_bytes)
        return ptx.Registers(word, acc, a, 0 if self.is_async else b, d, word_bytes)

    def struct(self, constants: Mapping[str, int | str], members: Sequence[str]) -> str:
        """A kernel's `struct Op`: the instruction's register types and sizes, and then the kernel's own."""
        (m, n, k), (word, acc, a, b, d, _) = self.shape, self.registers
        sizes = {"M": m, "N": n, "K": k, "A_REGISTERS": a, "B_REGISTERS": b, "D_REGISTERS": d}
        types = [f"using Word = {word};", f"using Acc = {acc};"]
        return ptx.struct([*types, *ptx.constants({**sizes, **constants}), *members])

    def runs_on(self, sm: int) -> bool:
        return self.first_sm <= sm <= (self.last_sm or sm)

    @property
    def targets(self) -> str:
        """The architectures that have it, in words."""
        if self.last_sm:
            return " or ".join(f"sm_{sm}" for sm in LIMITS if self.runs_on(sm))
        return f"sm_{self.first_sm} or later"

    def tensor_memory_columns(self, operands: str, accumulators: int) -> int:
        """The columns of tensor memory that a block allocates."""
        return 0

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
        """The function of `header` that runs it, and the members of `struct Op` which that needs."""

    def to_bytes(self, matrix: Values) -> Bytes:
        """The rows of A or B, with `element_bits` for each element."""
        codes = to_bytes(matrix, self.input_type)
        if self.input_type == "e2m1" and self.element_bits == 4:
            return (codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8)
        return (codes << self.container_shift).astype(np.uint8)

    @abstractmethod
    def lay_out(self, operands: str, a_rows: Bytes, b_rows: Bytes) -> list[Bytes]:
        """A (M x K, as stored if it is sparse) and B (N x K), as that function reads them."""

    def lay_out_scales(self, a_words: Words, b_words: Words) -> Words:
        """The scales as the kernel reads them, behind the metadata. A row's are the start of its word."""
        raise NotImplementedError(f"{self.family} has no block scaling")

    def accumulator_order(self) -> NDArray[np.intp]:
        """For each element of an accumulator in memory, its index in the row-major M x N matrix."""
        m, n, _ = self.shape
        thread, i = np.arange(32 * self.warps)[:, None], np.arange(m * n // (32 * self.warps))
        row = 16 * (thread // 32) + thread % 32 // 4 + 8 * (i // 2 % 2)
        column = 8 * (i // 4) + 2 * (thread % 4) + i % 2
        return by_register(row * n + column, self.accumulate_type)

    def sparse_patterns(self) -> list[int]:
        """The valid nibbles of metadata: two ascending 2-bit indices into a group of four units of K."""
        if self.input_type == "tf32":  # an element is two units
            return [0b0100, 0b1110]
        return [0b0100, 0b1000, 0b1100, 0b1001, 0b1110, 0b1101]

    def kept_columns(self, pattern: int) -> NDArray[np.bool_]:
        """The K indices that a sparse A stores when all its metadata is this nibble."""
        bits = self.element_bits
        unit = np.arange(self.shape.k) * bits // (16 if bits >= 16 else 8) % 4
        return (unit == pattern & 3) | (unit == pattern >> 2)

    @abstractmethod
    def step_cycles(self, gpu: Gpu, issued: Shape, ilp: int, warps: int) -> dict[str, float] | None:
        """The least cycles for a step of an SM's chains, by limit. `issued` is the opcode's shape."""


# Layouts that several families share, from the PTX manual's "Matrix Fragments" sections.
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
