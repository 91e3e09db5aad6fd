"""Machine code as nvdisasm prints it: its instructions, loops, loads, and the constants in its registers."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

_FUNCTION = re.compile(r"^\s*\.section\s+\.text\.([^,\s]+)", re.MULTILINE)
_LINE = re.compile(r"^\s+/\*([0-9a-f]+)\*/\s+(?:(@\S+)\s+)?([A-Z][\w.]*)\s*([^;]*);", re.MULTILINE)
_PLACE = re.compile(r"^(\S+):$(?=(?s:.*?)/\*([0-9a-f]+)\*/)", re.MULTILINE)  # a label, and the next address
_LABEL = re.compile(r"`\(([^)]+)\)")
_COPIES = ("UMOV", "MOV", "R2UR", "IMAD.MOV.U32")  # of their last operand
_DESTINATION = re.compile(r"(?:!?U?P[T\d], )?(U?R)(\d+)\b")
_JUMPS = ("BRA", "EXIT", "RET")


class Line(NamedTuple):
    address: int
    predicate: str
    opcode: str
    operands: str  # a label is replaced by its address

    def __str__(self) -> str:
        return f"{self.address:04x}  {self.predicate:>6} {self.opcode} {self.operands}"

    @property
    def target(self) -> int | None:
        """Where a branch or call goes."""
        match = self.opcode.startswith(("BRA", "CALL")) and re.search(r"0x([0-9a-f]+)$", self.operands)
        return int(match[1], 16) if match else None

    @property
    def never_runs(self) -> bool:
        """Whether its predicate is never true, as in the instructions with which ptxas pads its schedule."""
        return self.predicate in ("@!PT", "@!UPT")


def parse(listing: str) -> dict[str, list[Line]]:
    """Each function's code, with the subroutines that ptxas appended to it."""
    _, *parts = _FUNCTION.split(listing)
    return {name: _parse_function(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}


def _parse_function(text: str) -> list[Line]:
    addresses = {label: hex(int(address, 16)) for label, address in _PLACE.findall(text)}
    lines = _LINE.findall(_LABEL.sub(lambda match: addresses.get(match[1], match[1]), text))
    return [Line(int(at, 16), predicate, opcode, rest.strip()) for at, predicate, opcode, rest in lines]


def between(code: Sequence[Line], first: int, last: int) -> list[Line]:
    return [line for line in code if first <= line.address <= last]


def loops(code: Sequence[Line]) -> list[list[Line]]:
    """The body of every backward branch, shortest first."""
    branches = [(line.target, line.address) for line in code if line.opcode.startswith("BRA")]
    bodies = [between(code, first, last) for first, last in branches if first is not None and first < last]
    # A wait that ptxas moved behind the kernel's end branches back too, but that is no loop.
    closed = [body for body in bodies if all(line.opcode != "EXIT" or line.predicate for line in body)]
    return sorted(closed, key=len)


def executed(code: Sequence[Line], body: Sequence[Line]) -> Counter[str]:
    """The opcodes of one pass through `body`, with those of the subroutines that it calls."""
    lines = [line for line in body if not line.never_runs]
    for first in [line.target for line in lines if line.opcode.startswith("CALL") and line.target]:
        returns = (line for line in code if line.address >= first and line.opcode.startswith("RET"))
        lines += between(code, first, next((line.address for line in returns if not line.predicate), first))
    return Counter(line.opcode for line in lines)


def count_opcodes(counts: Counter[str], prefix: str) -> int:
    """How many of the counted instructions have an opcode that begins with these whole parts."""
    return sum(count for opcode, count in counts.items() if f"{opcode}.".startswith(f"{prefix}."))


def load_bytes(counts: Counter[str], space: str) -> int:
    """The bytes that a warp reads with the counted instructions from `shared` or `global` memory."""
    total = 0
    for opcode, count in counts.items():
        unit, *modifiers = opcode.split(".")
        if unit == "LDSM" and space == "shared":
            total += count * 128 * (int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 1)
        elif unit == {"shared": "LDS", "global": "LDG"}[space]:
            total += count * 32 * access_bytes(opcode)
    return total


def access_bytes(opcode: str) -> int:
    """What one thread moves with an ordinary load or store."""
    widths = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
    return next((widths[name] for name in opcode.split(".") if name in widths), 4)


class RegisterValues:
    """The value that a register must hold at an instruction, by every path back to its writes."""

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
