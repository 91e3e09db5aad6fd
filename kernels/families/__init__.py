"""The one table of tensor-core instructions. Validation, code generation, audit and tests all read it."""

from functools import cache

from .instruction import Instruction, TensorOpcode
from .mma import Mma
from .wgmma import Wgmma
from .wmma import Wmma

FAMILY_CLASSES: tuple[type[Instruction], ...] = (Wmma, Mma, Wgmma)

INSTRUCTIONS = tuple(form for family in FAMILY_CLASSES for form in family.forms())
FAMILIES = tuple(dict.fromkeys(form.family for form in INSTRUCTIONS))
FAMILY_ALIASES = {alias: name for family in FAMILY_CLASSES for alias, name in family.aliases.items()}
INPUT_TYPES = tuple(dict.fromkeys(form.input_type for form in INSTRUCTIONS))
_BY_NAME = {(row.family, str(row.shape), row.input_type, row.accumulate_type): row for row in INSTRUCTIONS}


def find(family: str, shape: str, input_type: str, accumulate_type: str) -> Instruction | None:
    return _BY_NAME.get((family, shape, input_type, accumulate_type))


def largest(sm: int, input_type: str, accumulate_type: str, is_sparse: bool = False) -> Instruction | None:
    """Of the architecture's own instructions for these operands, the one that does most."""
    natives = (
        op
        for op in INSTRUCTIONS
        if (op.input_type, op.accumulate_type, op.is_sparse) == (input_type, accumulate_type, is_sparse)
        and op.runs_on(sm)
        and not (op.is_opaque or op.is_lowered_on(sm))
    )
    return max(natives, key=lambda op: (op.fma, not op.is_quad_pair), default=None)


@cache
def decode(opcode: str) -> TensorOpcode | None:
    """None for anything but a matrix instruction. `HFMA2.MMA`, despite its name, is a scalar one."""
    unit = opcode.partition(".")[0]
    known = (family.decode(opcode) for family in FAMILY_CLASSES if unit in family.units)
    return next(known, TensorOpcode() if unit.endswith("MMA") else None)
