"""Writes the C++ that Python adds to a kernel: `struct Op`, and the `asm` statements in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import Instruction

_CONSTRAINTS = {"unsigned": "r", "float": "f", "double": "d"}


@dataclass(frozen=True)
class Registers:
    """What one thread holds of an instruction's operands."""

    word: str  # the C++ type of a register of A or B
    acc: str  # and of D
    a: int
    b: int
    d: int

    @property
    def word_bytes(self) -> int:
        return 8 if self.word == "double" else 4


class Asm:
    """Numbers the operands of one asm statement. Outputs must be named before inputs."""

    def __init__(self) -> None:
        self._outputs: list[str] = []
        self._inputs: list[str] = []

    def scalar(self, constraint: str, expression: str) -> str:
        (self._outputs if constraint[0] in "+=" else self._inputs).append(f'"{constraint}"({expression})')
        return f"%{len(self._outputs) + len(self._inputs) - 1}"

    def vector(self, mode: str, cxx_type: str, name: str, count: int) -> str:
        constraint = mode + _CONSTRAINTS[cxx_type]
        return "{" + ", ".join(self.scalar(constraint, f"{name}[{i}]") for i in range(count)) + "}"

    def function(self, signature: str, text: str, touches_memory: bool = False) -> str:
        operands = f"{', '.join(self._outputs)} : {', '.join(self._inputs)}" + ' : "memory"' * touches_memory
        return (
            f'static __device__ __forceinline__ void {signature} {{ asm volatile("{text}" : {operands}); }}'
        )


def struct(op: "Instruction | None", constants: Mapping[str, int | str], members: Sequence[str] = ()) -> str:
    """`struct Op`: the constants, the instruction's sizes and register types, and the members."""
    lines: list[str] = []
    if op:
        registers = op.registers
        lines += [f"using Word = {registers.word};", f"using Acc = {registers.acc};"]
        sizes = {"A_REGISTERS": registers.a, "B_REGISTERS": registers.b, "D_REGISTERS": registers.d}
        constants = {"M": op.shape.m, "N": op.shape.n, "K": op.shape.k, **sizes, **constants}
    for name, value in constants.items():
        lines.append(f"static constexpr int {name} = {value if isinstance(value, str) else int(value)};")
    return "struct Op {\n  " + "\n  ".join([*lines, *members]) + "\n};\n"
