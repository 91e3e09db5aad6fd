"""The arguments of a spec's kernel: scalars, buffers, and tensor maps of buffers."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ...kernels import expressions
from ...kernels.axes import Choice, Switch
from ...kernels.hardware import DTYPES
from ...kernels.workloads.base import FILL
from ...kernels.workloads.custom.arguments import ARGUMENT_TYPE
from ..parsing.errors import SpecError
from ..parsing.fields import Section, as_list, decimal, matching, read_as
from ..parsing.values import IDENTIFIER, resolve_commas, text_of

_SWIZZLES = {"none": "0", "32b": "32", "64b": "64", "128b": "128"}
SWIZZLE = Choice("", "The bytes that a swizzle spans.", choices=(*_SWIZZLES.values(),), aliases=_SWIZZLES)
# The keys that each kind of argument may have, beside its name.
_KEYS = {
    "buffer": ("type", "size", "shape", "fill", "output", "tolerance", "passed", "symbol"),
    "tensor map": ("tensor_map", "box", "swizzle", "pointer", "shape", "strides"),
    "scalar": ("type", "value"),
}


def _type(raw: object) -> str:
    """A type, or a name that must turn out to be an axis."""
    try:
        return ARGUMENT_TYPE.parse(text_of(raw))
    except ValueError:
        if re.fullmatch(IDENTIFIER, text := text_of(raw)) and text not in DTYPES:
            return text
        raise


def _expression(raw: object) -> str:
    if not expressions.names(text := resolve_commas(text_of(raw))):
        expressions.evaluate(text, {})
    return expressions.canonical(text)


Identifier = Annotated[str, matching(IDENTIFIER, "a C identifier")]
Expression = Annotated[str, BeforeValidator(_expression)]
Extents = Annotated[list[Expression], BeforeValidator(as_list), Field(min_length=1, max_length=32)]
Fraction = Annotated[float, decimal(0, 1)]
YesOrNo = Annotated[bool, read_as(Switch("", ""))]


class Argument(Section):
    name: Identifier
    type: Annotated[str, BeforeValidator(_type)] | None = Field(None, description=ARGUMENT_TYPE.description)
    size: Expression | None = Field(None, description="Makes it a buffer of this many elements.")
    shape: Extents | None = Field(None, description="Makes it a row-major buffer, or is a tensor map's view.")
    fill: Annotated[str, read_as(FILL)] | None = Field(None, description="A buffer's seeded values.")
    output: YesOrNo = Field(False, description="The kernel writes it. Without a fill, it starts poisoned.")
    tolerance: Fraction | None = Field(None, description="This output's own.")
    passed: YesOrNo | None = Field(None, description="False for a buffer that only a tensor map leads to.")
    symbol: YesOrNo | None = Field(None, description="It is the source's variable of that name.")
    value: Expression | None = Field(None, description="Makes it a scalar with this value.")
    tensor_map: Identifier | None = Field(None, description="Makes it a TMA descriptor of this buffer.")
    box: Extents | None = Field(None, description="What one copy moves, in the order of `shape`.")
    strides: Extents | None = Field(None, description="Of a view, in elements. The last is 1.")
    swizzle: Annotated[str, read_as(SWIZZLE)] | None = Field(None, description=SWIZZLE.description)
    pointer: YesOrNo | None = Field(None, description="The descriptor is in memory, and not passed by value.")

    @property
    def kind(self) -> str:
        return "tensor map" if self.tensor_map else "buffer" if self.size or self.shape else "scalar"

    def require_one_kind(self, has_setup: bool) -> None:
        given = self.model_dump(exclude_defaults=True)
        is_from_setup = has_setup and given.keys() <= {"name", "type"}  # a scalar whose value `setup` gives
        if not (self.tensor_map or is_from_setup) and [self.size, self.shape, self.value].count(None) != 2:
            raise SpecError(f"{self.name} needs either a size or shape (a buffer) or a value (a scalar)")
        for key in given:
            if key not in ("name", *_KEYS[self.kind]):
                owner = next(kind for kind, keys in _KEYS.items() if key in keys)
                raise SpecError(f"{self.name} is a {self.kind}, and only a {owner} has {key}", key)
        if not getattr(self, key := "box" if self.tensor_map else "type"):
            raise SpecError(f"the key {key} is missing")
        if self.tolerance is not None and not self.output:
            raise SpecError(f"{self.name} is no output, so it has no tolerance", "tolerance")

    def stated(self) -> dict[str, Any]:
        given = self.model_dump(exclude_defaults=True)
        if self.kind != "buffer":
            return given
        return given | {"fill": self.fill or (None if self.output else FILL.default), "output": self.output}
