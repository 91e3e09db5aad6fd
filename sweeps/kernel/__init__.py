"""A spec's `kernel` section: the user's own CUDA or Python source, its arguments, its launch and its work."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from itertools import product
from pathlib import Path, PurePath
from typing import Annotated, Any, Self, cast

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from ...kernels import expressions
from ...kernels.axes import Choice, Integer, suggest
from ...kernels.errors import Failed
from ...kernels.toolchain.compiler import digest
from ...kernels.workloads.custom.arguments import Numbers, TensorMap
from ...kernels.workloads.custom.planner import CACHE_MODES
from ..expansion import Expansion
from ..parsing.errors import Keys, SpecError, unknown
from ..parsing.fields import ENTRIES, PAIRS, Section, decimal, read_as
from ..parsing.load import beside, read_text
from ..parsing.values import IDENTIFIER, text_of
from .arguments import ARGUMENT_TYPE, Argument, Expression, Identifier, listed  # noqa: F401 (a released name)
from .headers import gather
from .live_functions import as_file
from .python_files import gather_modules, imports, read_file
from .sources import Reference, Source

MAX_ARGUMENTS = 256
MAX_TRIED = 5_000  # points, in search of one whose tensor maps are right
COMPILER = Choice("compiler", "nvcc takes a file that holds host code.", choices=("nvrtc", "nvcc"))
ARRAYS = Choice(
    "arrays", "What the reference, and a Python entry, are handed.", choices=("numpy", "cupy", "torch")
)
_LATER_KEYS = ("compiler", "options", "defines", "cluster", "arrays", "bytes")  # in an id only if given
_ONLY_CUDA = ("compiler", "options", "defines", "grid", "block", "cluster", "smem_bytes")
# What an option may not do, since it is done for each point, or would bring in a file that is not hashed.
_RESERVED = {
    "-I|--include-path|-isystem": "name the folder under `include`",
    "--?(pre-)?include|-optf|--options-file": "`#include` the file in the source",
    "--?(arch|gpu-architecture|gencode|generate-code|code)": "each card gets its own architecture",
    "-o$|-c$|--?ptx$|--?cubin": "a cubin is made, and kept in the kernel cache",
}


def _entry(raw: object) -> str:
    if not re.fullmatch(
        rf"(::)?{IDENTIFIER}(::{IDENTIFIER})* *(<[^;{{}}#\"]*>)? *(\([^;{{}}#\"()]*\))?",
        text := " ".join(text_of(raw).split()),
    ):
        raise ValueError(f"{text!r} is not a C identifier, nor a name such as tiles::gemm<BM, 64>")
    return text


def _options(raw: object) -> list[str]:
    options = [word for text in cast(list[object], listed(raw)) for word in shlex.split(text_of(text))]
    for option, (pattern, instead) in product(options, _RESERVED.items()):
        if re.match(pattern, option):
            raise ValueError(f"leave {option} out: {instead}")
    return options


def _dimensions(raw: object) -> object:
    dimensions = cast(list[object], listed(raw))
    if not 1 <= len(dimensions) <= 3:
        raise ValueError(f"a launch has 1 to 3 dimensions, not {len(dimensions)}")
    return dimensions


Dimensions = Annotated[list[Expression], BeforeValidator(_dimensions)]


class Kernel(Section):
    # These three come before `source`, whose reader needs them. Then the paths are of no more use.
    include: Annotated[list[Path], BeforeValidator(listed)] = Field(
        [], exclude=True, description="Folders of headers or modules, besides the source's own."
    )
    files: Annotated[list[Path], BeforeValidator(listed)] = Field(
        [], exclude=True, description="What else a function is built from, where its code does not name it."
    )
    entry: Annotated[str, BeforeValidator(_entry)] = Field(
        description="A kernel in it, as in gemm<BM, 64>, or a function."
    )
    source: Source = Field(description="A .cu or .py file, relative to the spec.")
    compiler: Annotated[str, read_as(COMPILER)] | None = Field(None, description=COMPILER.description)
    options: Annotated[list[str], BeforeValidator(_options)] | None = Field(
        None, description="For the compiler."
    )
    defines: Annotated[list[Identifier], BeforeValidator(listed)] | None = Field(
        None, description="The axes that become macros. By default all of the kernel's own."
    )
    arguments: Annotated[list[Argument], ENTRIES] = Field(
        [], max_length=MAX_ARGUMENTS, description="The entry's parameters, in order."
    )
    grid: Dimensions = Field(["sm_count * blocks_per_sm"], description="Blocks, in up to 3 dimensions.")
    block: Dimensions = Field(["32 * warps_per_block"], description="Threads, in up to 3 dimensions.")
    cluster: Dimensions | None = Field(None, description="Blocks in a cluster, in up to 3 dimensions.")
    smem_bytes: Expression = Field("0", description="Dynamic shared memory for one block.")
    flops: Expression = Field(description="The work of one launch.")
    bytes: Expression | None = Field(None, description="Its least traffic. By default the buffers' sizes.")
    reference: Reference | None = Field(None, description="FILE.py or FILE.py:FUNCTION, the right answer.")
    arrays: Annotated[str, read_as(ARRAYS)] | None = Field(None, description=ARRAYS.description)
    tolerance: Annotated[float, decimal(0, 1)] = Field(
        0.01, description="If stated, it widens the rule for each value, and limits the largest error."
    )
    expect: Annotated[dict[str, Expression], PAIRS] = Field(
        {}, max_length=MAX_ARGUMENTS, description="How often each SASS opcode, by prefix, stands in the loop."
    )

    @model_validator(mode="before")
    @classmethod
    def _live_function(cls, raw: Any) -> Any:
        """From Python, the function itself may stand as the entry or as the source."""
        if not isinstance(raw, Mapping):
            return raw
        for key in ("entry", "source"):
            if callable(raw.get(key)):
                text, name = as_file(raw[key])
                return {**raw, "source": {"text": text, "path": "function.py"}, "entry": name}
        return raw

    @field_validator("include")
    @classmethod
    def _folders(cls, folders: list[Path], info: ValidationInfo) -> list[Path]:
        found = [_beside_spec(str(folder), info) for folder in folders]
        for index, folder in enumerate(found):
            if not os.path.isdir(folder):  # noqa: PTH112 (False for a name that the system refuses)
                raise SpecError(f"there is no folder {folder}", index)
        return found

    @field_validator("source", mode="before")
    @classmethod
    def _read_source(cls, raw: object, info: ValidationInfo) -> object:
        if isinstance(raw, str | PurePath):
            text = read_text(path := _beside_spec(text_of(raw), info))
        elif isinstance(raw, Mapping) and set(raw) <= {"text", "path"} and isinstance(raw.get("text"), str):
            text, path = raw["text"], _beside_spec(text_of(raw.get("path", "kernel.cu")), info)
        else:
            return raw
        include = info.data.get("include", [])
        files = [_beside_spec(str(name), info) for name in info.data.get("files", [])]
        others = {
            name: text
            for file in files
            for name, text in read_file(os.path.relpath(file, path.parent), file).items()
        }
        if path.suffix.lower() != ".py":
            tree = gather(path, text, include)
            folder = PurePath(tree["path"]).parent
            return tree | {"headers": tree["headers"] | {str(folder / name): others[name] for name in others}}
        modules = gather_modules(text, info.data.get("entry", ""), [path.parent, *include]) | others
        return {"text": text, "path": path.name, "modules": modules}

    @field_validator("reference", mode="before")
    @classmethod
    def _read_reference(cls, raw: object, info: ValidationInfo) -> object:
        if callable(raw):
            (text, function), path = as_file(raw), _beside_spec("reference.py", info)
        elif isinstance(raw, str | PurePath):
            split = re.fullmatch(f"(.+?)::?({IDENTIFIER})", text_of(raw))
            name, function = split.groups() if split else (text_of(raw), "reference")
            text = read_text(path := _beside_spec(name, info))
        else:
            return raw
        modules = gather_modules(text, function, [path.parent, *info.data.get("include", [])])
        return {"text": text, "path": path.name, "function": function, "modules": modules or None}

    @field_validator("expect")
    @classmethod
    def _opcodes(cls, expect: dict[str, str]) -> dict[str, str]:
        for opcode in expect:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.]{0,79}", opcode):
                raise SpecError(f"{opcode[:80]!r} is not a SASS opcode, such as HMMA or HMMA.16816", opcode)
        return expect

    @model_validator(mode="after")
    def _fits_a_function(self) -> Self:
        if not self.source.is_python:
            return self
        self.source.require_function(self.entry, "entry")
        if given := self.model_dump(include=set(_ONLY_CUDA), exclude_defaults=True):
            raise SpecError(
                "only a CUDA kernel has this; a function makes its own launches", next(iter(given))
            )
        for index, argument in enumerate(self.arguments):
            if argument.tensor_map:
                raise SpecError("a function makes its own tensor maps", "arguments", index)
        if self.arrays == "numpy":
            raise SpecError("a function is handed arrays on the GPU: those of torch or cupy", "arrays")
        if self.reference and self.reference.text == self.source.text:  # so that it is imported once
            modules = dict(sorted((self.source.others | (self.reference.modules or {})).items()))
            vars(self)["source"] = self.source.model_copy(update={"modules": modules})
            vars(self)["reference"] = self.reference.model_copy(update={"modules": modules or None})
        imported = self._imports()
        vars(self)["arrays"] = self.arrays or (
            "cupy" if imported & {"cupy", "torch"} == {"cupy"} else "torch"
        )
        return self

    def _imports(self) -> set[str]:
        return {parts[0] for tree in self.source.trees for parts in imports(tree)}

    @property
    def has_default_tolerance(self) -> bool:
        return "tolerance" not in self.model_fields_set

    def definition(self) -> dict[str, Any]:
        """What every point of the sweep carries as `Point.definition`."""
        source, unset = self.source, {key for key in _LATER_KEYS if getattr(self, key) is None}
        reference = self.reference and self.reference.model_dump(exclude={"text", "path"}, exclude_none=True)
        return self.model_dump(exclude={"source", *unset}) | {
            "source": source.text,
            **({"language": "python"} if source.is_python else {}),
            **({"headers": digest(repr((source.others, source.search)))} if source.others else {}),
            "arguments": [argument.definition() for argument in self.arguments],
            "reference": self.reference and {"source": self.reference.text, **(reference or {})},
        }

    def stored_files(self) -> list[str]:
        names = [self.source.path, *self.source.others]
        if self.reference:
            names += [self.reference.path, *(self.reference.modules or ())]
        return list(dict.fromkeys(names))

    def attached(self) -> dict[str, Any]:
        """And as `Point.attached`."""
        source = self.source
        tree = (
            {"modules": source.others, "imports": self._imports()}
            if source.is_python
            else {"headers": source.headers, "search": tuple(source.search)}
        )
        return tree | {"path": source.path, "has_default_tolerance": self.has_default_tolerance}

    def names(self) -> list[str]:
        """What its expressions, macros and entry may take from the axes."""
        texts = [text for _, text in self._launch_expressions()]
        texts += [text for argument in self.arguments for _, text in argument.expressions()]
        arguments = {argument.name for argument in self.arguments if argument.value != argument.name}
        named = {name for text in texts for name in expressions.names(text)} - arguments - {"sm_count"}
        return [*sorted(named), *(self.defines or ()), *re.findall(IDENTIFIER, self.entry.partition("<")[2])]

    def check_names(self, expansion: Expansion) -> None:
        """Raises a `SpecError` unless every name in an expression is a number at every point."""
        axes = [*expansion.own, *(axis.name for axis in expansion.workload.axes)]
        for name, keys in expansion.own.items():
            if name == "sm_count":
                raise SpecError("sm_count is the GPU's own; give the axis another name", *keys)
            typo = get_close_matches(name.lower(), axes[len(expansion.own) :], n=1, cutoff=0.8)
            if typo and not self._uses(name, expansion):
                raise SpecError(
                    f"the kernel never uses {name}; the nearest built-in axis is {typo[0]}", *keys
                )
        numbers = {"sm_count", *_numeric_axes(expansion)}
        taken = {"sm_count", *axes}
        buffers = [argument.name for argument in self.arguments if argument.kind == "buffer"]
        for index, name in enumerate(self.defines or ()):
            if name not in axes:
                raise SpecError(unknown(name, axes, "axis"), "kernel", "defines", index)
        for index, argument in enumerate(self.arguments):
            keys = ("kernel", "arguments", index)
            if argument.name in taken and argument.value != argument.name:
                raise SpecError(
                    f"the name {argument.name} is taken; give the argument another", *keys, "name"
                )
            for inner, expression in argument.expressions():
                self._check(expression, numbers, axes, (*keys, *inner))
            if argument.tensor_map and argument.tensor_map not in buffers:
                cause = f"there is no buffer {argument.tensor_map} among: {', '.join(buffers)}"
                raise SpecError(cause, *keys, "tensor_map")
            taken.add(argument.name)
            if argument.value is not None:
                numbers.add(argument.name)
        for keys, expression in self._launch_expressions():
            self._check(expression, numbers, axes, ("kernel", *keys))
        if self.reference and not any(argument.output for argument in self.arguments):
            raise SpecError("nothing to check; mark a buffer with `output: true`", "kernel", "reference")
        if self.reference:
            self.reference.require_parameters(self.reference.function, taken, "kernel", "reference")
        if self.source.is_python:
            self.source.require_parameters(self.entry, taken, "kernel", "entry")
        self._check_maps(expansion)

    def check_received(self, expansion: Expansion) -> None:
        """An axis that does not reach a Python entry would have one kernel timed under several labels."""
        taken = self.source.parameters(self.entry) if self.source.is_python else None
        if taken is None:
            return
        for argument in reversed(self.arguments):
            if argument.kind == "buffer" or argument.name in taken:
                taken |= {name for _, text in argument.expressions() for name in expressions.names(text)}
        is_cache = all(str(value).lower() in CACHE_MODES for value in expansion.values_of("cache"))
        axes = {name: ("axes", name) for name in expansion.axes if name != "mode"} | expansion.own
        for name, keys in axes.items():
            is_label = name in expansion.workload.problem and len(expansion.axes[name]) == 1
            # A constant, or a column of the cases, may serve `flops` or the reference alone.
            is_constant = len(expansion.axes.get(name, ())) < 2 and self._describes(name, expansion)
            if not (name in taken or is_label or is_constant or (name == "cache" and is_cache)):
                raise SpecError(
                    f"{self.entry} never receives {name}; add it to its parameters, or drop the axis", *keys
                )

    def _describes(self, name: str, expansion: Expansion) -> bool:
        texts = [self.flops, self.bytes or "", *self.expect.values()]
        read = self.reference.parameters(self.reference.function) if self.reference else set()
        is_compared = any(name in condition.variables for condition in expansion.where)
        return read is None or name in read or is_compared or any(_mentions(text, name) for text in texts)

    def _check_maps(self, expansion: Expansion) -> None:
        """One that is wrong at every point is the spec's mistake, and else makes points infeasible."""
        given, objections = [argument.definition() for argument in self.arguments], []
        if not any(argument.tensor_map for argument in self.arguments) or expansion.count > MAX_TRIED:
            return
        for asked in expansion.extra_points if expansion.searched else expansion:
            try:
                found = Numbers(expansion.workload.settings(asked)).arguments(given)
            except Failed:  # it may need the card's sm_count
                return
            whys = [one.objection() if isinstance(one, TensorMap) else None for one in found]
            if not any(whys):
                return
            objections = objections or [(index, why) for index, why in enumerate(whys) if why]
        index, why = objections[0]
        raise SpecError(f"{self.arguments[index].name} cannot be made: {why}", "kernel", "arguments", index)

    def warnings(self, expansion: Expansion) -> list[SpecError]:
        # `cache: cold` is for tcsweep itself.
        caches = {
            *expansion.values_of("cache"),
            *(asked.get("cache", "warm") for asked in expansion.include),
        }
        ours = {"cache"} if all(str(value).lower() in CACHE_MODES for value in caches) else set()
        return [
            SpecError(
                f"neither the source nor an expression uses {name}"
                + ", and it is not cold or warm" * (name == "cache"),
                *keys,
            )
            for name, keys in expansion.own.items()
            if name not in ours and not self._uses(name, expansion)
        ]

    def _launch_expressions(self) -> Iterator[tuple[Keys, str]]:
        for key in ("grid", "block", "cluster"):
            yield from (((key, index), text) for index, text in enumerate(getattr(self, key) or ()))
        yield ("smem_bytes",), self.smem_bytes
        yield ("flops",), self.flops
        if self.bytes:
            yield ("bytes",), self.bytes
        yield from ((("expect", opcode), text) for opcode, text in self.expect.items())

    def _uses(self, name: str, expansion: Expansion) -> bool:
        if any(name in condition.variables for condition in expansion.where):
            return True
        texts = [self.source.text, self.entry, *self.source.others.values()]
        texts += [self.reference.text] if self.reference else []
        texts += [text for _, text in self._launch_expressions()]
        texts += [text for argument in self.arguments for _, text in argument.expressions()]
        return any(_mentions(text, name) for text in texts)

    def _check(self, expression: str, numbers: Collection[str], axes: Collection[str], keys: Keys) -> None:
        for name in sorted(expressions.names(expression).difference(numbers)):
            if name in axes:
                raise SpecError(f"the axis {name} is not a number at every point", *keys)
            if any(argument.name == name for argument in self.arguments):
                raise SpecError(f"{name} is not a scalar argument that comes before this", *keys)
            raise SpecError(f"unknown name {name!r}{suggest(name, sorted(numbers), 'valid one')}", *keys)


def _beside_spec(name: str, info: ValidationInfo) -> Path:
    return beside((info.context or {}).get("folder", Path()), name)


def _mentions(text: str, name: str) -> bool:
    return name in text and re.search(rf"\b{name}\b", text) is not None


def _numeric_axes(expansion: Expansion) -> Iterator[str]:
    firsts: list[Mapping[str, Any]] = [{**expansion.axes, **case.axes} for case in expansion.cases]
    firsts = firsts or [expansion.axes] * bool(expansion.grid)
    for axis in expansion.workload.axes:
        given = all(axis.name in asked for asked in firsts + expansion.include)
        if isinstance(axis, Integer) and (given or axis.default is not None):
            yield axis.name
    for name in expansion.own:
        kinds = set(map(type, expansion.values_of(name))) | {type(a[name]) for a in expansion.include}
        if str not in kinds:
            yield name
