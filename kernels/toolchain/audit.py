"""The first step of the proof: the timed loop's machine code holds the work that is counted.

`asm volatile` does not bind ptxas. It deletes chains whose result is not stored, and hoists loads and
emulated products out of loops, and the output can still be right.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..hardware import FP8
from ..instructions import decode
from ..instructions.base import TensorOpcode
from . import sass
from .sass import Line, RegisterValues, count_opcodes

Work = Counter[tuple[str, TensorOpcode]]  # tensor instructions, by opcode and what they do


@dataclass(frozen=True)
class ExpectedWork:
    """One trip of the timed loop, for one warp (for wgmma and tcgen05, one group of four)."""

    fma: int = 0
    input_type: str | None = None
    load_bytes: int = 0
    space: str = "shared"  # where the loads read
    opcodes: tuple[tuple[str, int], ...] = ()  # counts by prefix, from a user's kernel, instead of `fma`
    clocked: bool = False  # the loop stands between two readings of the cycle counter
    described: TensorOpcode | None = None  # what every tensor instruction's descriptor must say


@dataclass
class Audit:
    loop: list[Line]
    counts: Counter[str]
    path: str | None
    mismatch: str | None  # how the loop differs from the expected work
    tensors: tuple[TensorOpcode, ...] = ()  # what the tensor instructions do, in the order of their opcodes
    has_tensor_code: bool = True  # anywhere in the kernel

    def __post_init__(self) -> None:
        tensors = self.tensors
        self.tensor_counts = {opcode: self.counts[opcode] for opcode in sorted(self.counts) if decode(opcode)}
        self.tensor_type = tensors[0].input_type if tensors else None  # what the tensor cores really see
        self.accumulate_types = {one.accumulate_type for one in tensors if one.accumulate_type}
        self.sparsity = max((one.sparsity for one in tensors), default=1)
        # The type and sparsity that bound it, also where a descriptor is known only at run time.
        bounds = (one.fastest for one in tensors if one.fastest)
        self.fastest = next(bounds, (self.tensor_type, self.sparsity))
        # Block-scaled fp8 has the peak of an f16 accumulator too.
        is_scaled = all(one.scaling != "none" and one.input_type in FP8 for one in tensors)
        self.has_f16_rate = is_scaled or all(one.accumulate_type == "f16" for one in tensors)


def audit(code: Sequence[Line], expected: ExpectedWork) -> Audit:
    loop = _timed_loop(code, expected)
    body = loop or list(code)
    counts = sass.executed(code, body)
    work = _tensor_work(code, body, counts)
    tensors = tuple(found for _, found in work)
    types = {found.input_type for found in tensors}
    if None in types:
        path = None
    elif types:
        path = "native" if expected.input_type is None or types == {expected.input_type} else "emulated"
    else:
        path = "cuda_cores" if _scalar_fma(counts) else None
    has_tensor_code = any(map(decode, {line.opcode for line in code}))
    return Audit(body, counts, path, _mismatch(loop, counts, work, expected), tensors, has_tensor_code)


def _tensor_work(code: Sequence[Line], body: Sequence[Line], counts: Counter[str]) -> Work:
    """Counts the tensor instructions by what they do, which their opcode or their descriptor says."""
    work: Work = Counter()
    registers, plain = RegisterValues(code), counts.copy()
    for line in body:
        register = re.search(r"idesc\[(\w+)\]", line.operands)
        if not register or line.never_runs:
            continue
        spaces = re.sub(r"\d", "", line.operands)  # since `decode` keeps every answer
        if found := decode(line.opcode, registers.before(line, register[1]), spaces):
            work[line.opcode, found] += 1
            plain[line.opcode] -= 1
    for opcode, count in (+plain).items():
        if found := decode(opcode):
            work[opcode, found] += count
    return Counter(dict(sorted(work.items(), key=lambda entry: entry[0][0])))


def _tensor_fma(counts: Counter[str]) -> int:
    """The tensor instructions' multiply-adds. One whose work is unknown counts 1, to mark its loop."""
    return sum((found.fma or 1) * count for opcode, count in counts.items() if (found := decode(opcode)))


def _scalar_fma(counts: Counter[str]) -> int:
    return 32 * sum(count_opcodes(counts, opcode) for opcode in ("FFMA", "FMUL", "DFMA"))


def _timed_loop(code: Sequence[Line], expected: ExpectedWork) -> list[Line]:
    """Of the innermost loops that do the expected kind of work, the one that does most. Or no lines."""
    loops = sass.loops(code)
    if expected.clocked:
        clocks = [line.address for line in code if "SR_CLOCKLO" in line.operands] or [0]
        loops = [loop for loop in loops if clocks[0] < loop[0].address and loop[-1].address < clocks[-1]]
    measures = [_tensor_fma]
    if expected.opcodes:
        prefixes = dict(expected.opcodes)
        measures.insert(0, lambda counts: sum(count_opcodes(counts, prefix) for prefix in prefixes))
    if expected.fma:
        measures.append(_scalar_fma)
    if expected.load_bytes:
        measures.append(lambda counts: sass.load_bytes(counts, expected.space))
    counted = [(sass.executed(code, loop), loop) for loop in loops]
    for measure in measures:
        working = [(measure(counts), set(loop), loop) for counts, loop in counted if measure(counts)]
        innermost = [one for one in working if not any(other[1] < one[1] for other in working)]
        if innermost:
            return max(innermost, key=lambda one: one[0])[2]
    return []


def _mismatch(loop: list[Line], counts: Counter[str], work: Work, expected: ExpectedWork) -> str | None:
    for prefix, count in expected.opcodes:
        found = count_opcodes(counts, prefix)
        if found != count:
            where = "the loop" if loop else "the kernel, which has no loop with any"
            return f"expected {count} {prefix} in {where}, found {found}"
    if not loop and (expected.fma or expected.load_bytes):
        return "no timed loop with the counted work was found in the machine code"
    for opcode, does in work:
        if expected.fma and not does.fma:
            cause = ": its descriptor is no constant, or no valid one" if does.fastest else ""
            return f"the work of {opcode} is not known{cause}"
        if expected.described and does != expected.described:
            return f"expected {expected.described} in the timed loop, but its {opcode} is {does}"
    fma = sum((does.fma or 0) * count for (_, does), count in work.items()) or _scalar_fma(counts)
    if expected.fma and fma != expected.fma:
        if len(work) == 1:
            [((opcode, _), count)] = work.items()
            return f"expected {expected.fma * count / fma:g} {opcode} in the timed loop, found {count}"
        return f"expected {expected.fma} multiply-adds in one iteration of the timed loop, found {fma}"
    loaded = expected.load_bytes and sass.load_bytes(counts, expected.space)
    if loaded != expected.load_bytes:
        loads = f"loads of {expected.load_bytes} bytes from {expected.space} memory"
        return f"expected {loads} in one iteration of the timed loop, found {loaded}"
    return None
