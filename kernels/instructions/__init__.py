"""The one table of tensor-core instructions. Validation, code generation, audit and tests all read it."""

from collections.abc import Sequence
from functools import cache

from .base import Instruction, TensorOpcode
from .mma import Mma
from .mma_sm120 import MmaKind
from .tcgen05 import Tcgen05
from .wgmma import Wgmma
from .wmma import Wmma

FAMILY_CLASSES: tuple[type[Instruction], ...] = (Wmma, Mma, Wgmma, MmaKind, Tcgen05)

INSTRUCTIONS = tuple(form for family in FAMILY_CLASSES for form in family.forms())
FAMILIES = tuple(dict.fromkeys(form.family for form in INSTRUCTIONS))
FAMILY_ALIASES = {alias: name for family in FAMILY_CLASSES for alias, name in family.aliases.items()}
INPUT_TYPES = tuple(dict.fromkeys(form.input_type for form in INSTRUCTIONS))
SOURCES = {form.family: form.sources for form in INSTRUCTIONS}
_BY_NAME: dict[tuple[str, str, str, str], list[Instruction]] = {}
for _op in INSTRUCTIONS:
    _BY_NAME.setdefault((_op.family, str(_op.shape), _op.input_type, _op.accumulate_type), []).append(_op)
BEGINNINGS = {name[:length] for name in _BY_NAME for length in (1, 2, 3, 4)}  # of those names


def variants(family: str, shape: str, input_type: str, accumulate_type: str) -> Sequence[Instruction]:
    """The forms of this name, which differ in scaling and cluster."""
    return _BY_NAME.get((family, shape, input_type, accumulate_type), ())


def find(
    family: str, shape: str, input_type: str, accumulate_type: str, scaling: str = "none", cluster: int = 1
) -> Instruction | None:
    named = variants(family, shape, input_type, accumulate_type)
    return next((op for op in named if (op.scaling, op.cluster) == (scaling, cluster)), None)


def largest(
    sm: int, input_type: str, accumulate_type: str, is_sparse: bool = False, scaling: str = "none"
) -> Instruction | None:
    """Of the architecture's own instructions for these operands, the one that does most in one block."""
    natives = (
        op
        for op in INSTRUCTIONS
        if (op.input_type, op.accumulate_type, op.is_sparse) == (input_type, accumulate_type, is_sparse)
        and (op.scaling, op.cluster) == (scaling, 1)
        and op.runs_on(sm)
        and not (op.is_opaque or op.is_lowered_on(sm))
    )
    return max(natives, key=lambda op: (op.fma, not op.is_quad_pair), default=None)


@cache
def decode(opcode: str, descriptor: int | None = None, operands: str = "") -> TensorOpcode | None:
    """None for anything but a matrix instruction. `HFMA2.MMA`, despite its name, is a scalar one."""
    unit = opcode.partition(".")[0]
    known = (family.decode(opcode, descriptor, operands) for family in FAMILY_CLASSES if unit in family.units)
    return next(known, TensorOpcode() if unit.endswith("MMA") else None)
