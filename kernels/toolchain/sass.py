"""Machine code as nvdisasm prints it: its instructions, its loops, and the bytes that an opcode moves."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_FUNCTION = re.compile(r"^\s*\.section\s+\.text\.([^,\s]+)", re.MULTILINE)
_LINE = re.compile(r"^(?:(\S+):$|\s+/\*([0-9a-f]+)\*/\s+(@\S+\s+)?([A-Z][\w.]*)\s*([^;]*);)", re.MULTILINE)
_LABEL = re.compile(r"`\(([^)]+)\)")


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
    lines: list[Line] = []
    positions: dict[str, int] = {}
    for label, address, predicate, opcode, operands in _LINE.findall(text):
        if label:
            positions[label] = len(lines)
        else:
            lines.append(Line(int(address, 16), predicate.strip(), opcode, operands.strip()))
    addresses = {label: hex(lines[index].address) for label, index in positions.items() if index < len(lines)}
    for index, line in enumerate(lines):
        if "`" in line.operands:
            operands = _LABEL.sub(lambda match: addresses.get(match[1], match[1]), line.operands)
            lines[index] = line._replace(operands=operands)
    return lines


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
    counts: Counter[str] = Counter()
    for line in body:
        if line.never_runs:
            continue
        counts[line.opcode] += 1
        if line.opcode.startswith("CALL") and line.target is not None:
            counts += _subroutine(code, line.target)
    return counts


def _subroutine(code: Sequence[Line], first: int) -> Counter[str]:
    returns = (line for line in code if line.address >= first and line.opcode.startswith("RET"))
    last = next((line.address for line in returns if not line.predicate), first)
    return Counter(line.opcode for line in between(code, first, last))


def count_opcodes(counts: Counter[str], prefix: str) -> int:
    """How many of the counted instructions have an opcode that begins with these whole parts."""
    return sum(count for opcode, count in counts.items() if f"{opcode}.".startswith(f"{prefix}."))


def load_bytes(opcode: str, space: str) -> int:
    """The bytes that a warp reads with this opcode from `shared` or `global` memory."""
    unit, *modifiers = opcode.split(".")
    if unit == "LDSM" and space == "shared":
        return 128 * (int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 1)
    if unit == {"shared": "LDS", "global": "LDG"}[space]:
        return 32 * access_bytes(opcode)
    return 0


def access_bytes(opcode: str) -> int:
    """What one thread moves with an ordinary load or store."""
    widths = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
    return next((widths[name] for name in opcode.split(".") if name in widths), 4)
