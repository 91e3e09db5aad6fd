"""A spec's `kernel` section: the user's own CUDA source, its arguments, its launch and its work."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from ..kernels import arithmetic
from ..kernels.axes import Choice, Integer, Switch, nearest
from ..kernels.hardware import DTYPES, TYPE_ALIASES
from ..kernels.workloads.base import FILL
from .expansion import Expansion
from .reading.errors import Fault, Keys
from .reading.fields import ENTRIES, PAIRS, Section, decimal, read_as
from .reading.files import plain_newlines, read_text
from .reading.values import IDENTIFIER, text_of

MAX_ARGUMENTS = 256
ARGUMENT_TYPE = Choice(
    "type",
    "The type of a scalar, or of a buffer's elements.",
    choices=tuple(name for name, dtype in DTYPES.items() if dtype.bits >= 8),
    aliases=TYPE_ALIASES,
)


def _identifier(raw: object) -> str:
    if not re.fullmatch(IDENTIFIER, text := text_of(raw)):
        raise ValueError(f"{text!r} is not a C identifier")
    return text


def _expression(raw: object) -> str:
    if not arithmetic.names(text := text_of(raw)):
        arithmetic.evaluate(text, {})
    return arithmetic.canonical(text)


def _dimensions(raw: object) -> object:
    dimensions = raw if isinstance(raw, list | tuple) else [raw]
    if not 1 <= len(dimensions) <= 3:
        raise ValueError(f"a launch has 1 to 3 dimensions, not {len(dimensions)}")
    return dimensions


Identifier = Annotated[str, BeforeValidator(_identifier)]
Expression = Annotated[str, BeforeValidator(_expression)]
Dimensions = Annotated[list[Expression], BeforeValidator(_dimensions)]


class Argument(Section):
    name: Identifier
    type: Annotated[str, read_as(ARGUMENT_TYPE)] = Field(description=ARGUMENT_TYPE.description)
    size: Expression | None = Field(None, description="Makes it a buffer of this many elements.")
    fill: Annotated[str, read_as(FILL)] | None = Field(None, description="A buffer's seeded values.")
    output: Annotated[bool, read_as(Switch("", ""))] = Field(
        False, description="The kernel writes this buffer. Without a fill, it is poisoned before each launch."
    )
    value: Expression | None = Field(None, description="Makes it a scalar with this value.")

    @model_validator(mode="after")
    def _buffer_or_scalar(self) -> Self:
        if (self.size is None) == (self.value is None):
            raise Fault(f"{self.name} needs either a size (a buffer) or a value (a scalar)")
        if self.value is not None and (self.fill or self.output):
            key = "fill" if self.fill else "output"
            raise Fault(f"{self.name} is a scalar, and only a buffer has {key}", key)
        return self

    def definition(self) -> dict[str, Any]:
        if self.value is not None:
            return {"name": self.name, "type": self.type, "value": self.value}
        fill = self.fill or (None if self.output else FILL.default)
        return {"name": self.name, "type": self.type, "size": self.size, "fill": fill, "output": self.output}


class Source(Section):
    """A file's text without its path, so that the sweep is whole and its ids join across machines."""

    text: str

    @field_validator("text")
    @classmethod
    def _normalised(cls, text: str) -> str:
        return plain_newlines(text.removeprefix("\ufeff"))


class Reference(Source):
    function: Identifier = "reference"

    @model_validator(mode="after")
    def _defines_function(self) -> Self:
        try:
            tree = ast.parse(self.text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise Fault(f"the file is not valid Python: {error}".replace("<unknown>, ", "")) from None
        functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        if not any(self.function in _bound_by(node) for node in ast.walk(tree)):
            hint = f"; the nearest is {nearest(self.function, functions)}" if functions else ""
            raise Fault(f"the file has no function {self.function}{hint}")
        return self


class Kernel(Section):
    source: Source = Field(description="A .cu file, relative to the spec.")
    entry: Identifier = Field(description='An extern "C" __global__ function in it.')
    arguments: Annotated[list[Argument], ENTRIES] = Field(
        [], max_length=MAX_ARGUMENTS, description="The entry's parameters, in order."
    )
    grid: Dimensions = Field(["sm_count * blocks_per_sm"], description="Blocks, in up to 3 dimensions.")
    block: Dimensions = Field(["32 * warps_per_block"], description="Threads, in up to 3 dimensions.")
    smem_bytes: Expression = Field("0", description="Dynamic shared memory for one block.")
    flops: Expression = Field(description="The work of one launch.")
    reference: Reference | None = Field(None, description="FILE.py or FILE.py:FUNCTION, the right answer.")
    tolerance: Annotated[float, decimal(0, 1)] = Field(
        0.01, description="The largest error over the largest value. Unless it is stated, integers are exact."
    )
    expect: Annotated[dict[str, Expression], PAIRS] = Field(
        {}, max_length=MAX_ARGUMENTS, description="How often each SASS opcode, by prefix, stands in the loop."
    )

    @field_validator("source", "reference", mode="before")
    @classmethod
    def _read_file(cls, raw: object, info: ValidationInfo) -> object:
        if not isinstance(raw, str | PurePath):
            return raw
        name, data = text_of(raw), {}
        if info.field_name == "reference" and (split := re.fullmatch(f"(.+?)::?({IDENTIFIER})", name)):
            name, data["function"] = split.groups()
        folder: Path = (info.context or {}).get("folder", Path())
        return data | {"text": read_text(folder / name.replace("\\", "/"))}

    @field_validator("expect")
    @classmethod
    def _opcodes(cls, expect: dict[str, str]) -> dict[str, str]:
        for opcode in expect:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.]{0,79}", opcode):
                raise Fault(f"{opcode[:80]!r} is not a SASS opcode, such as HMMA or HMMA.16816", opcode)
        return expect

    @property
    def has_default_tolerance(self) -> bool:
        return "tolerance" not in self.model_fields_set

    def definition(self) -> dict[str, Any]:
        """What every point of the sweep carries as `Point.definition`."""
        return self.model_dump() | {
            "source": self.source.text,
            "arguments": [argument.definition() for argument in self.arguments],
            "reference": self.reference
            and {"source": self.reference.text, "function": self.reference.function},
        }

    def check_names(self, expansion: Expansion) -> None:
        """Raises a `Fault` unless every name in an expression is a number at every point."""
        axes = [*expansion.own, *(axis.name for axis in expansion.workload.axes)]
        for name, keys in expansion.own.items():
            if name == "sm_count":
                raise Fault("sm_count is the GPU's own; give the axis another name", *keys)
            typo = get_close_matches(name.lower(), axes[len(expansion.own) :], n=1, cutoff=0.8)
            if typo and not self._uses(name):
                raise Fault(f"the kernel never uses {name}; the nearest built-in axis is {typo[0]}", *keys)
        numbers = {"sm_count", *_numeric_axes(expansion)}
        taken = {"sm_count", *axes}
        for index, argument in enumerate(self.arguments):
            keys = ("kernel", "arguments", index)
            if argument.name in taken:
                raise Fault(f"the name {argument.name} is taken; give the argument another", *keys, "name")
            key = "size" if argument.value is None else "value"
            self._check(getattr(argument, key), numbers, axes, (*keys, key))
            taken.add(argument.name)
            if argument.value is not None:
                numbers.add(argument.name)
        for keys, expression in self._launch_expressions():
            self._check(expression, numbers, axes, ("kernel", *keys))
        if self.reference and not any(argument.output for argument in self.arguments):
            raise Fault("nothing to check; mark a buffer with `output: true`", "kernel", "reference")

    def warnings(self, expansion: Expansion) -> list[Fault]:
        unused = [(name, keys) for name, keys in expansion.own.items() if not self._uses(name)]
        return [Fault(f"neither the source nor an expression uses {name}", *keys) for name, keys in unused]

    def _launch_expressions(self) -> Iterator[tuple[Keys, str]]:
        for key in ("grid", "block"):
            yield from (((key, index), text) for index, text in enumerate(getattr(self, key)))
        yield ("smem_bytes",), self.smem_bytes
        yield ("flops",), self.flops
        yield from ((("expect", opcode), text) for opcode, text in self.expect.items())

    def _uses(self, name: str) -> bool:
        texts = [self.source.text, *(text for _, text in self._launch_expressions())]
        texts += [argument.size or argument.value or "" for argument in self.arguments]
        return any(_mentions(text, name) for text in texts)

    def _check(self, expression: str, numbers: Collection[str], axes: Collection[str], keys: Keys) -> None:
        for name in sorted(arithmetic.names(expression).difference(numbers)):
            if name in axes:
                raise Fault(f"the axis {name} is not a number at every point", *keys)
            if any(argument.name == name for argument in self.arguments):
                raise Fault(f"{name} is not a scalar argument that comes before this", *keys)
            spellings = {number.lower(): number for number in sorted(numbers)}
            guess = spellings[nearest(name.lower(), spellings)]
            raise Fault(f"unknown name {name!r}; the nearest valid one is {guess}", *keys)


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.FunctionDef(name) | ast.Name(name, ast.Store()):
            return [name]
        case ast.alias(name, asname):
            return [asname or name]
    return []


def _mentions(text: str, name: str) -> bool:
    return name in text and re.search(rf"\b{name}\b", text) is not None


def _numeric_axes(expansion: Expansion) -> Iterator[str]:
    firsts: list[Mapping[str, Any]] = [expansion.axes] if expansion.crossing else []
    for axis in expansion.workload.axes:
        given = all(axis.name in asked for asked in firsts + expansion.include)
        if isinstance(axis, Integer) and (given or axis.default is not None):
            yield axis.name
    for name in expansion.own:
        kinds = set(map(type, expansion.axes.get(name, ()))) | {type(a[name]) for a in expansion.include}
        if str not in kinds:
            yield name
