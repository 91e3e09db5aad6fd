"""The one table of tensor-core instructions. Validation, code generation, audit and tests all read it."""

from collections.abc import Sequence
from functools import cache

from .base import Instruction, TensorOpcode
from .mma import Fma, Mma, MmaSm120
from .tcgen05 import Tcgen05
from .wgmma import Wgmma
from .wmma import Wmma

FAMILY_CLASSES: tuple[type[Instruction], ...] = (Wmma, Mma, Wgmma, MmaSm120, Tcgen05)

INSTRUCTIONS = tuple(form for family in FAMILY_CLASSES for form in family.forms())
FAMILIES = tuple(dict.fromkeys(form.family for form in INSTRUCTIONS))
FAMILY_ALIASES = {alias: name for family in FAMILY_CLASSES for alias, name in family.aliases.items()}
INPUT_TYPES = tuple(dict.fromkeys(form.input_type for form in INSTRUCTIONS))
SOURCES = {form.family: form.sources for form in (*INSTRUCTIONS, *Fma.forms())}
_BY_NAME: dict[tuple[str, str, str, str], list[Instruction]] = {}
for _op in (*INSTRUCTIONS, *Fma.forms()):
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


def natives(sm: int, input_type: str, accumulate_type: str, scaling: str = "none") -> list[Instruction]:
    """The forms for these operands that one block of the architecture runs natively, the largest first."""
    forms = (op for op in INSTRUCTIONS if op.input_type == input_type and op.cluster == 1 and op.runs_on(sm))
    wanted = accumulate_type, scaling
    found = (op for op in forms if (op.accumulate_type, op.scaling) == wanted and not op.is_lowered_on(sm))
    return sorted(found, key=lambda op: (-op.fma, op.is_quad_pair))


def largest(
    sm: int, input_type: str, accumulate_type: str, is_sparse: bool = False, scaling: str = "none"
) -> Instruction | None:
    """The largest native form that is one instruction of the hardware, as wmma's are not."""
    forms = natives(sm, input_type, accumulate_type, scaling)
    return next((op for op in forms if op.is_sparse == is_sparse and not op.is_opaque), None)


@cache
def decode(opcode: str, descriptor: int | None = None, operands: str = "") -> TensorOpcode | None:
    """What a SASS instruction does, or None unless it is a tensor one. `HFMA2.MMA` is a scalar one."""
    unit = opcode.partition(".")[0]
    known = (family.decode(opcode, descriptor, operands) for family in FAMILY_CLASSES if unit in family.units)
    return next(known, TensorOpcode() if unit.endswith("MMA") else None)
