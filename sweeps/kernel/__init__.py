"""A spec's `kernel` section: the user's own CUDA or Python source, its arguments, its launch and its work."""

import os
import re
import shlex
from collections.abc import Mapping
from functools import cached_property
from itertools import product
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from ...kernels.axes import Choice
from ...kernels.toolchain.compiler import digest
from ...kernels.user_kernel import ArgumentSpec, UserKernel
from ..parsing.errors import SpecError
from ..parsing.fields import ENTRIES, PAIRS, Section, as_list, decimal, read_as
from ..parsing.load import read_text, resolve_path
from ..parsing.values import IDENTIFIER, text_of
from .arguments import Argument, Expression, Identifier
from .headers import gather
from .live_functions import as_file
from .python_files import gather_modules, imports, read_file
from .sources import Reference, Source

MAX_ARGUMENTS = 256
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
    options = [word for text in as_list(raw) for word in shlex.split(text_of(text))]
    for option, (pattern, instead) in product(options, _RESERVED.items()):
        if re.match(pattern, option):
            raise ValueError(f"leave {option} out: {instead}")
    return options


def _dimensions(raw: object) -> object:
    dimensions = as_list(raw)
    if not 1 <= len(dimensions) <= 3:
        raise ValueError(f"a launch has 1 to 3 dimensions, not {len(dimensions)}")
    return dimensions


Dimensions = Annotated[list[Expression], BeforeValidator(_dimensions)]


class KernelSection(Section):
    # These three come before `source`, whose reader needs them. Then the paths are of no more use.
    include: Annotated[list[Path], BeforeValidator(as_list)] = Field(
        [], exclude=True, description="Folders of headers or modules, besides the source's own."
    )
    files: Annotated[list[Path], BeforeValidator(as_list)] = Field(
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
    defines: Annotated[list[Identifier], BeforeValidator(as_list)] | None = Field(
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
        found = [_spec_path(str(folder), info) for folder in folders]
        for index, folder in enumerate(found):
            if not os.path.isdir(folder):  # noqa: PTH112 (False for a name that the system refuses)
                raise SpecError(f"there is no folder {folder}", index)
        return found

    @field_validator("source", mode="before")
    @classmethod
    def _read_source(cls, raw: object, info: ValidationInfo) -> object:
        if isinstance(raw, str | PurePath):
            text = read_text(path := _spec_path(text_of(raw), info))
        elif isinstance(raw, Mapping) and set(raw) <= {"text", "path"} and isinstance(raw.get("text"), str):
            text, path = raw["text"], _spec_path(text_of(raw.get("path", "kernel.cu")), info)
        else:
            return raw
        include = info.data.get("include", [])
        files = [_spec_path(str(name), info) for name in info.data.get("files", [])]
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
            (text, function), path = as_file(raw), _spec_path("reference.py", info)
        elif isinstance(raw, str | PurePath):
            split = re.fullmatch(f"(.+?)::?({IDENTIFIER})", text_of(raw))
            name, function = split.groups() if split else (text_of(raw), "reference")
            text = read_text(path := _spec_path(name, info))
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

    @cached_property
    def frozen(self) -> UserKernel:
        source, reference = self.source, self.reference
        settings = self.model_dump(exclude={"source", "entry", "reference", "arguments"}, exclude_none=True)
        if "tolerance" not in self.model_fields_set:
            del settings["tolerance"]
        return UserKernel(
            identity=self._identity(),
            source=source.code(self.entry),
            reference=reference and reference.code(reference.function),
            arguments=[ArgumentSpec(**argument.stated()) for argument in self.arguments],
            uses_triton=source.is_python and "triton" in self._imports(),
            **settings,
        )

    def _identity(self) -> dict[str, Any]:
        """What goes into `point_id`. Stores hold such ids, so this form can only grow."""
        source, unset = self.source, {key for key in _LATER_KEYS if getattr(self, key) is None}
        identity = self.model_dump(exclude=unset) | {"source": source.text}
        identity["arguments"] = [argument.stated() for argument in self.arguments]
        if source.is_python:
            identity["language"] = "python"
        if source.others:
            identity["headers"] = digest(repr((source.others, source.search)))
        if self.reference:
            named = self.reference.model_dump(exclude={"text", "path"}, exclude_none=True)
            identity["reference"] = {"source": self.reference.text, **named}
        return identity


def _spec_path(name: str, info: ValidationInfo) -> Path:
    return resolve_path((info.context or {}).get("folder", Path()), name)
