"""The value that a register must hold at an instruction, found by walking every path back to its writes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from .sass import Line

_COPIES = ("UMOV", "MOV", "R2UR", "IMAD.MOV.U32")  # of their last operand
_DESTINATION = re.compile(r"(?:!?U?P[T\d], )?(U?R)(\d+)\b")
_JUMPS = ("BRA", "EXIT", "RET")


class RegisterValues:
    def __init__(self, code: Sequence[Line]) -> None:
        self._code = code

    @cached_property
    def _earlier(self) -> dict[int, list[Line]]:
        """By address, the instructions that can run just before."""
        earlier = defaultdict(list)
        for line, following in pairwise(self._code):
            is_certain = not line.predicate and "," not in line.operands
            if not (line.opcode.startswith(_JUMPS) and is_certain):
                earlier[following.address].append(line)
        for line in self._code:
            if line.target is not None:
                earlier[line.target].append(line)
        return earlier

    def before(self, line: Line, register: str) -> int | None:
        """The register's value before the line, if every path brings the same constant through copies."""
        values: set[int] = set()
        pending = [(line.address, register)]
        seen = set(pending)
        while pending:
            address, wanted = pending.pop()
            for earlier in self._earlier[address]:
                writes = _writes(earlier, wanted)
                sources = [wanted] if earlier.predicate or not writes else []
                if writes:
                    source = earlier.operands.rpartition(", ")[2].removesuffix(".reuse")
                    if earlier.opcode not in _COPIES:
                        return None
                    if re.fullmatch(r"U?R\d+", source):
                        sources.append(source)
                    elif re.fullmatch(r"-?0x\w+|U?RZ", source):
                        values.add(0 if source.endswith("RZ") else int(source, 16) % 2**32)
                    else:
                        return None
                steps = {(earlier.address, source) for source in sources} - seen
                seen |= steps
                pending += steps
        return values.pop() if len(values) == 1 else None


def tensor_memory_columns(code: Sequence[Line]) -> int:
    """The kernel's largest allocation whose size is a constant. The hardware counts in 32 columns."""
    registers = RegisterValues(code)
    asks = (line for line in code if line.opcode.startswith("UTCATOMSWS") and "FIND_AND_SET" in line.opcode)
    return 32 * max((registers.before(ask, ask.operands.rpartition(", ")[2]) or 0 for ask in asks), default=0)


def _writes(line: Line, register: str) -> bool:
    """Whether the line writes the register. A wide instruction names only the first that it writes."""
    first = _DESTINATION.match(line.operands)
    if line.never_runs or not first:
        return False
    modifiers = line.opcode.split(".")
    count = 4 if "128" in modifiers else 2 if {"64", "WIDE", "U64", "S64", "CS2UR"} & set(modifiers) else 1
    return register in (f"{first[1]}{int(first[2]) + i}" for i in range(count))
