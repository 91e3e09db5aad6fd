"""Writes the C++ that Python adds to a kernel: `struct Op`, and the `asm` statements in it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

_CONSTRAINTS = {"unsigned": "r", "float": "f", "double": "d"}


class Registers(NamedTuple):
    """What one thread holds of an instruction's operands."""

    word: str  # the C++ type of a register of A or B
    acc: str  # and of D
    a: int
    b: int
    d: int
    word_bytes: int = 4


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
        operands = f"{', '.join(self._outputs)} : {', '.join(self._inputs)}"
        if touches_memory:
            operands += ' : "memory"'
        statement = f'asm volatile("{text}" : {operands});'
        return f"static __device__ __forceinline__ void {signature} {{ {statement} }}"


def constants(values: Mapping[str, int | str]) -> list[str]:
    """Their declarations in a struct. A text is the name of a C++ constant."""
    spelled = {name: value if isinstance(value, str) else int(value) for name, value in values.items()}
    return [f"static constexpr int {name} = {value};" for name, value in spelled.items()]


def struct(members: Iterable[str]) -> str:
    return "struct Op {\n  " + "\n  ".join(members) + "\n};\n"
