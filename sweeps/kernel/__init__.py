"""A spec's `kernel` section: the user's own CUDA or Python source, its arguments, its launch and its work."""

import os
import re
import shlex
from collections import ChainMap
from collections.abc import Mapping
from functools import cached_property
from itertools import product
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from ...kernels.axes import Choice
from ...kernels.toolchain.compiler import digest
from ...kernels.toolchain.user_compilation import folder_hash, is_host_function
from ...kernels.user_kernel import NOT_IDENTITY, ArgumentSpec, UserKernel
from ..parsing.errors import SpecError
from ..parsing.fields import ENTRIES, PAIRS, Section, as_list, decimal, read_as
from ..parsing.load import read_text, resolve_path
from ..parsing.values import IDENTIFIER, text_of
from .arguments import Argument, Expression, Identifier
from .autotune import Autotune
from .headers import gather
from .live_functions import as_file
from .python_files import gather_modules, read_file
from .sources import Function, Source, SystemFolder

MAX_ARGUMENTS = 256
COMPILER = Choice("compiler", "nvcc takes a file that holds host code.", choices=("nvrtc", "nvcc"))
ARRAYS = Choice("arrays", "What the user's functions are handed.", choices=("numpy", "cupy", "torch"))
FUNCTIONS = ("setup", "reference", "check")
_ONLY_LAUNCHED = ("grid", "block", "cluster", "smem_bytes")
_ONLY_CUDA = ("compiler", "options", "defines", "system_include", *_ONLY_LAUNCHED)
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


def _folder(name: object, info: ValidationInfo, index: int) -> Path:
    folder = _spec_path(str(name), info)
    if not os.path.isdir(folder):  # noqa: PTH112 (False for a name that the system refuses)
        raise SpecError(f"there is no folder {folder}", index)
    return folder


def _system_folders(raw: object, info: ValidationInfo) -> list[Any]:
    entries = as_list(raw)
    for index, entry in enumerate(entries):
        if isinstance(entry, str | PurePath):
            folder = _folder(entry, info, index).absolute()
            entries[index] = {"path": str(folder), "hash": folder_hash(folder)}
    return entries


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
    system_include: Annotated[list[SystemFolder], BeforeValidator(_system_folders)] | None = Field(
        None, description="Folders of large libraries, which every node has. They are hashed, and not stored."
    )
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
    flops: Expression | None = Field(
        None, description="The work of one launch. Without it a row has no rate."
    )
    bytes: Expression | None = Field(None, description="Its least traffic. By default the buffers' sizes.")
    setup: Function | None = Field(None, description="FILE.py or FILE.py:FUNCTION, which makes the inputs.")
    reference: Function | None = Field(None, description="FILE.py or FILE.py:FUNCTION, the right answer.")
    check: Function | None = Field(None, description="FILE.py or FILE.py:FUNCTION, a test of the outputs.")
    autotune: Autotune | None = Field(
        None, description="A Triton kernel whose configurations are the points."
    )
    problem: Annotated[list[Identifier], BeforeValidator(as_list)] | None = Field(
        None, description="The axes that state the problem. The kernel's other own axes only tune it."
    )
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
        return [_folder(folder, info, index) for index, folder in enumerate(folders)]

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

    @field_validator(*FUNCTIONS, mode="before")
    @classmethod
    def _read_function(cls, raw: object, info: ValidationInfo) -> object:
        key = str(info.field_name)
        if callable(raw):
            (text, function), path = as_file(raw), _spec_path(f"{key}.py", info)
        elif isinstance(raw, str | PurePath):
            split = re.fullmatch(f"(.+?)::?({IDENTIFIER})", text_of(raw))
            name, function = split.groups() if split else (text_of(raw), key)
            text = read_text(path := _spec_path(name, info))
        else:
            return {"path": f"{key}.py", "function": key, **raw} if isinstance(raw, Mapping) else raw
        modules = gather_modules(text, function, [path.parent, *info.data.get("include", [])])
        return {"text": text, "path": path.name, "function": function, "modules": modules or None}

    @field_validator("autotune", mode="before")
    @classmethod
    def _read_configurations(cls, raw: Any, info: ValidationInfo) -> object:
        name = raw.base_fn.__name__ if hasattr(raw, "base_fn") else raw  # a live kernel
        source = info.data.get("source")
        return Autotune.read(source, name) if source and isinstance(name, str) else raw

    @field_validator("expect")
    @classmethod
    def _opcodes(cls, expect: dict[str, str]) -> dict[str, str]:
        for opcode in expect:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.]{0,79}", opcode):
                raise SpecError(f"{opcode[:80]!r} is not a SASS opcode, such as HMMA or HMMA.16816", opcode)
        return expect

    @model_validator(mode="after")
    def _fits_its_entry(self) -> Self:
        for index, argument in enumerate(self.arguments):
            if argument.kind == "scalar" and not (argument.value or self.setup):
                raise argument.size_error("arguments", index)
            if argument.tensor_map and self.source.is_python:
                raise SpecError("a function makes its own tensor maps", "arguments", index)
            if argument.symbol and (self.source.is_python or self._is_host_function):
                raise SpecError("a function fills its own variables", "arguments", index, "symbol")
        refused = _ONLY_CUDA if self.source.is_python else _ONLY_LAUNCHED if self._is_host_function else ()
        for key in self.model_dump(include=set(refused), exclude_defaults=True):
            raise SpecError("only a CUDA kernel has this; a function makes its own launches", key)
        if self._is_host_function and self.compiler != "nvcc":
            raise SpecError(f"{self.entry} is a host function, which needs `compiler: nvcc`", "entry")
        self._share_modules()
        if self.source.is_python:
            self.source.require_function(self.entry, "entry")
            if self.arrays == "numpy":
                raise SpecError("a function is handed arrays on the GPU: those of torch or cupy", "arrays")
            is_cupy = self.source.imports & {"cupy", "torch"} == {"cupy"}
            vars(self)["arrays"] = self.arrays or ("cupy" if is_cupy else "torch")
        return self

    def _share_modules(self) -> None:
        """Gives the functions of one file the same modules, so that it is imported once."""
        texts = {key: getattr(self, key) for key in ("source", *FUNCTIONS) if getattr(self, key)}
        for key, own in texts.items():
            alike = [other.modules or {} for other in texts.values() if other.text == own.text]
            if len(alike) > 1:
                modules = dict(sorted(ChainMap(*alike).items()))
                vars(self)[key] = own.model_copy(
                    update={"modules": modules if key == "source" else modules or None}
                )

    @cached_property
    def _is_host_function(self) -> bool:
        source = self.source
        return not source.is_python and is_host_function(self.entry, (source.text, *source.headers.values()))

    @cached_property
    def frozen(self) -> UserKernel:
        read_apart = {"source", "entry", "arguments", "autotune", "problem", "system_include", *FUNCTIONS}
        settings = self.model_dump(exclude=read_apart, exclude_none=True)
        if "tolerance" not in self.model_fields_set:
            del settings["tolerance"]
        if self.autotune:
            settings |= {"autotune": self.autotune.kernel, "tuned_axes": self.autotune.axes}
        python = [self.source if self.source.is_python else None, self.setup, self.reference, self.check]
        return UserKernel(
            identity=self._identity(),
            source=self.source.code(self.entry),
            arguments=[ArgumentSpec(**argument.stated()) for argument in self.arguments],
            imports=frozenset(name for text in python if text for name in text.imports),
            is_host_function=self._is_host_function,
            system_include={folder.path: folder.hash for folder in self.system_include or ()},
            **{key: getattr(self, key).code() for key in FUNCTIONS if getattr(self, key)},
            **settings,
        )

    def _identity(self) -> dict[str, Any]:
        """What goes into `point_id`. Stores hold such ids, so this form can only grow."""
        source = self.source
        identity = {"reference": None} | self.model_dump(exclude=NOT_IDENTITY, exclude_none=True)
        identity |= {"source": source.text, "arguments": [argument.stated() for argument in self.arguments]}
        if source.is_python:
            identity["language"] = "python"
        if source.others:
            identity["headers"] = digest(repr((source.others, source.search)))
        if self.system_include:
            identity["system_include"] = [folder.hash for folder in self.system_include]
        for key in FUNCTIONS:
            if function := getattr(self, key):
                named = function.model_dump(exclude={"text", "path"}, exclude_none=True)
                identity[key] = {"source": function.text, **named}
        return identity


def _spec_path(name: str, info: ValidationInfo) -> Path:
    return resolve_path((info.context or {}).get("folder", Path()), name)
