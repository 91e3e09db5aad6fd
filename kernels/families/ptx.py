"""Turns a row of the instruction table into the C++ members that issue it. The kernels are in cuda/."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..hardware.dtypes import DTYPES, FP8
from .instruction import Instruction

_CONSTRAINTS = {"unsigned": "r", "float": "f", "double": "d"}


@dataclass(frozen=True)
class Registers:
    """What one thread holds of an instruction's operands."""

    word: str  # the C++ type of a register of A or B
    acc: str  # and of D
    a: int
    b: int
    d: int

    @classmethod
    def of(cls, op: Instruction) -> "Registers":
        m, n, _ = op.shape
        word = "double" if op.input_type == "f64" else "unsigned"
        acc = {"f32": "float", "f64": "double"}.get(op.accumulate_type, "unsigned")
        # Each quarter of a warp holds a whole quad-pair product.
        lanes = 8 if op.is_quad_pair else 32 * op.warps
        word_bytes = 8 if word == "double" else 4
        a, b = m * op.a_row_bytes // lanes // word_bytes, n * op.b_row_bytes // lanes // word_bytes
        if op.family == "wmma" and op.input_type == "f16":
            a = b = 8  # for every shape: Volta needed copies, and later compilers drop them
        d = m * n * DTYPES[op.accumulate_type].bits // 8 // lanes // word_bytes
        return cls(word, acc, a, 0 if op.is_warpgroup else b, d)


class _Asm:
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


def _types(op: Instruction) -> str:
    return f"{op.accumulate_type}.{op.input_type}.{op.input_type}"


def bit_operation(sm: int) -> str:
    """How b1 multiplies. Turing has only XOR, and Hopper only AND in hardware."""
    return "and" if sm >= 80 else "xor"


def _warp_opcode(op: Instruction, sm: int) -> str:
    popc = f".{bit_operation(sm)}.popc" * (op.input_type == "b1")
    acc = op.accumulate_type
    if op.family == "wmma":
        types = f"{acc}.{acc}" if op.input_type == "f16" else f"{_types(op)}.{acc}"
        return f"wmma.mma{popc}.sync.aligned.row.col.{op.shape}.{types}"
    family = "mma.sp::ordered_metadata" if op.is_sparse else "mma"
    kind = ".kind::f8f6f4" * (op.is_sparse and op.input_type in FP8 and acc == "f16")
    return f"{family}.sync.aligned.{op.shape}.row.col{kind}.{_types(op)}.{acc}{popc}"


def warp_issue(op: Instruction, sm: int) -> str:
    """`issue(d, a, b, metadata)` for wmma and mma."""
    registers, asm = Registers.of(op), _Asm()
    d = asm.vector("+", registers.acc, "d", registers.d)
    a, b = asm.vector("", registers.word, "a", registers.a), asm.vector("", registers.word, "b", registers.b)
    sparse = f", {asm.scalar('r', 'metadata')}, 0" if op.is_sparse else ""
    signature = "issue(Acc* d, const Word* a, const Word* b, unsigned metadata)"
    return asm.function(signature, f"{_warp_opcode(op, sm)} {d}, {a}, {b}, {d}{sparse};")


def warpgroup_issue(op: Instruction, a_in_registers: bool) -> str:
    """`issue(d, a, b, metadata, accumulate)` for wgmma. A shared tile is given by its descriptor."""
    registers, asm = Registers.of(op), _Asm()
    operands = [
        asm.vector("+", registers.acc, "d", registers.d),
        asm.vector("", "unsigned", "a", registers.a) if a_in_registers else asm.scalar("l", "a"),
        asm.scalar("l", "b"),
    ]
    if op.is_sparse:
        operands += [asm.scalar("r", "metadata"), "0"]
    operands.append("p")
    if DTYPES[op.input_type].is_float:
        operands += ["1", "1"]  # the signs of A and B
    if DTYPES[op.input_type].bits == 16:
        operands += ["0"] if a_in_registers else ["0", "0"]  # not transposed
    opcode = f"wgmma.mma_async{'.sp' * op.is_sparse}.sync.aligned.{op.shape}.{_types(op)}"
    opcode += ".and.popc" * (op.input_type == "b1")
    predicate = f".reg .pred p; setp.ne.b32 p, {asm.scalar('r', 'int(accumulate)')}, 0;"
    a_type = "const unsigned*" if a_in_registers else "unsigned long long"
    signature = f"issue(Acc* d, {a_type} a, unsigned long long b, unsigned metadata, bool accumulate)"
    return asm.function(signature, f"{{ {predicate} {opcode} {', '.join(operands)}; }}")


def wmma_load(op: Instruction, matrix: str, space: str, stride: int = 0) -> str:
    """`load_a_shared(a, address, stride)` and its like. `stride` is the default, in elements."""
    registers, asm = Registers.of(op), _Asm()
    fragment = asm.vector("=", registers.word, "to", registers.a if matrix == "a" else registers.b)
    address = asm.scalar("r" if space == "shared" else "l", "from")
    layout = "row" if matrix == "a" else "col"
    opcode = f"wmma.load.{matrix}.sync.aligned.{layout}.{op.shape}.{space}.{op.input_type}"
    pointer = "unsigned" if space == "shared" else "const void*"
    signature = f"load_{matrix}_{space}(Word* to, {pointer} from, unsigned stride = {stride})"
    text = f"{opcode} {fragment}, [{address}], {asm.scalar('r', 'stride')};"
    return asm.function(signature, text, touches_memory=True)


def wmma_load_accumulator(op: Instruction) -> str:
    """`load_c(d, from)`, from a dense row-major tile in global memory."""
    registers, asm = Registers.of(op), _Asm()
    fragment = asm.vector("=", registers.acc, "d", registers.d)
    opcode = f"wmma.load.c.sync.aligned.row.{op.shape}.global.{op.accumulate_type}"
    text = f"{opcode} {fragment}, [{asm.scalar('l', 'from')}], {op.shape.n};"
    return asm.function("load_c(Acc* d, const void* from)", text, touches_memory=True)


def wmma_store(op: Instruction) -> str:
    """`store_d(d, to)`, to a dense row-major tile at a generic address."""
    registers, asm = Registers.of(op), _Asm()
    address, fragment = asm.scalar("l", "to"), asm.vector("", registers.acc, "d", registers.d)
    opcode = f"wmma.store.d.sync.aligned.row.{op.shape}.{op.accumulate_type}"
    text = f"{opcode} [{address}], {fragment}, {op.shape.n};"
    return asm.function("store_d(const Acc* d, void* to)", text, touches_memory=True)


def struct(op: Instruction | None, constants: Mapping[str, int | str], members: Sequence[str] = ()) -> str:
    """`struct Op`: the constants, the instruction's sizes and register types, and the members."""
    lines: list[str] = []
    if op:
        registers = Registers.of(op)
        lines += [f"using Word = {registers.word};", f"using Acc = {registers.acc};"]
        sizes = {"A_REGISTERS": registers.a, "B_REGISTERS": registers.b, "D_REGISTERS": registers.d}
        constants = {"M": op.shape.m, "N": op.shape.n, "K": op.shape.k, **sizes, **constants}
    for name, value in constants.items():
        lines.append(f"static constexpr int {name} = {value if isinstance(value, str) else int(value)};")
    return "struct Op {\n  " + "\n  ".join([*lines, *members]) + "\n};\n"
