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
from ..parsing.errors import SpecError, under
from ..parsing.fields import ENTRIES, PAIRS, Section, as_list, matching, read_as
from ..parsing.load import read_text, resolve_path
from ..parsing.values import IDENTIFIER, text_of
from .arguments import Argument, Expression, Fraction, Identifier
from .autotune import Autotune
from .live_functions import as_file
from .sources import File, SystemFolder
from .user_files import gather_headers, gather_modules, read_file

MAX_ARGUMENTS = 256
COMPILER = Choice("compiler", "nvcc takes a file that holds host code.", choices=("nvrtc", "nvcc"))
ARRAYS = Choice("arrays", "What the user's functions are handed.", choices=("numpy", "cupy", "torch"))
FUNCTIONS = ("setup", "reference", "check")
_ENTRY = rf"(::)?{IDENTIFIER}(::{IDENTIFIER})* *(<[^;{{}}#\"]*>)? *(\([^;{{}}#\"()]*\))?"
_ONLY_LAUNCHED = ("grid", "block", "cluster", "smem_bytes")
_ONLY_CUDA = ("compiler", "options", "defines", "system_include", *_ONLY_LAUNCHED)
# What an option may not do, since it is done for each point, or would bring in a file that is not hashed.
_RESERVED = {
    "-I|--include-path|-isystem": "name the folder under `include`",
    "--?(pre-)?include|-optf|--options-file": "`#include` the file in the source",
    "--?(arch|gpu-architecture|gencode|generate-code|code)": "each GPU gets its own architecture",
    "-o$|-c$|--?ptx$|--?cubin": "a cubin is made, and kept in the kernel cache",
}


def _options(raw: object) -> list[str]:
    options = [word for text in as_list(raw) for word in shlex.split(text_of(text))]
    for option, (pattern, instead) in product(options, _RESERVED.items()):
        if re.match(pattern, option):
            raise ValueError(f"leave {option} out: {instead}")
    return options


def _folder(name: object, info: ValidationInfo) -> Path:
    folder = _spec_path(text_of(name), info)
    if not os.path.isdir(folder):  # noqa: PTH112 (False for a name that the system refuses)
        raise ValueError(f"there is no folder {folder}")
    return folder


def _system_folder(raw: object, info: ValidationInfo) -> object:
    if not isinstance(raw, str | PurePath):
        return raw
    folder = _folder(raw, info).absolute()
    return {"path": str(folder), "hash": folder_hash(folder)}


Dimensions = Annotated[list[Expression], Field(min_length=1, max_length=3), ENTRIES]
Entry = Annotated[str, matching(_ENTRY, "a C identifier, nor a name such as tiles::gemm<BM, 64>")]
Opcode = Annotated[str, matching(r"[A-Za-z][A-Za-z0-9_.]{0,79}", "a SASS opcode, such as HMMA or HMMA.16816")]
Options = Annotated[list[str], BeforeValidator(_options)]
Names = Annotated[list[Identifier], ENTRIES]
Paths = Annotated[list[Path], ENTRIES, Field(exclude=True)]
Folders = Annotated[list[Annotated[Path, BeforeValidator(_folder)]], ENTRIES, Field(exclude=True)]
Libraries = Annotated[list[Annotated[SystemFolder, BeforeValidator(_system_folder)]], ENTRIES]
Arguments = Annotated[list[Argument], ENTRIES, Field(max_length=MAX_ARGUMENTS)]
Counts = Annotated[dict[Opcode, Expression], PAIRS, Field(max_length=MAX_ARGUMENTS)]


class KernelSection(Section):
    # These three come before `source`, whose reader needs them. Then the paths are of no more use.
    include: Folders = Field([], description="Folders of headers or modules, besides the source's own.")
    files: Paths = Field([], description="What else it is built from, where its code does not name that.")
    entry: Entry = Field(description="A kernel in it, as in gemm<BM, 64>, or a function.")
    source: File = Field(description="A .cu or .py file, relative to the spec.")
    system_include: Libraries | None = Field(None, description="Large libraries' folders, on every node.")
    compiler: Annotated[str, read_as(COMPILER)] | None = Field(None, description=COMPILER.description)
    options: Options | None = Field(None, description="For the compiler.")
    defines: Names | None = Field(None, description="The axes that become macros. By default all its own.")
    arguments: Arguments = Field([], description="The entry's parameters, in order.")
    grid: Dimensions = Field(["sm_count * blocks_per_sm"], description="Blocks, in up to 3 dimensions.")
    block: Dimensions = Field(["32 * warps_per_block"], description="Threads, in up to 3 dimensions.")
    cluster: Dimensions | None = Field(None, description="Blocks in a cluster, in up to 3 dimensions.")
    smem_bytes: Expression = Field("0", description="Dynamic shared memory for one block.")
    flops: Expression | None = Field(None, description="One launch's work. Without it a row has no rate.")
    bytes: Expression | None = Field(None, description="Its least traffic. By default the buffers' sizes.")
    setup: File | None = Field(None, description="FILE.py or FILE.py:FUNCTION, which makes the inputs.")
    reference: File | None = Field(None, description="FILE.py or FILE.py:FUNCTION, the right answer.")
    check: File | None = Field(None, description="FILE.py or FILE.py:FUNCTION, a test of the outputs.")
    autotune: Autotune | None = Field(None, description="A Triton kernel whose configurations are points.")
    problem: Names | None = Field(None, description="The axes that state the problem. The others tune it.")
    arrays: Annotated[str, read_as(ARRAYS)] | None = Field(None, description=ARRAYS.description)
    tolerance: Fraction | None = Field(None, description="The largest error, over the largest value.")
    expect: Counts = Field({}, description="How often each SASS opcode, by prefix, stands in the loop.")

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
        others: dict[str, str] = {}
        for file in (_spec_path(str(name), info) for name in info.data.get("files", [])):
            others |= read_file(os.path.relpath(file, path.parent), file)
        if path.suffix.lower() != ".py":
            tree = gather_headers(path, text, include)
            folder = PurePath(tree["path"]).parent
            return tree | {"headers": tree["headers"] | {str(folder / name): others[name] for name in others}}
        modules = gather_modules(text, info.data.get("entry", ""), [path.parent, *include]) | others
        return {"text": text, "path": path.name, "modules": modules, "headers": {}, "search": []}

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

    @model_validator(mode="after")
    def _fits_its_entry(self) -> Self:
        for index, argument in enumerate(self.arguments):
            with under("arguments", index):
                argument.require_one_kind(has_setup=bool(self.setup))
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
                modules = dict(sorted(ChainMap(*alike).items())) or own.modules
                vars(self)[key] = own.model_copy(update={"modules": modules})

    @cached_property
    def _is_host_function(self) -> bool:
        source = self.source
        return not source.is_python and is_host_function(self.entry, (source.text, *source.others.values()))

    @cached_property
    def frozen(self) -> UserKernel:
        read_apart = {"source", "entry", "arguments", "autotune", "problem", "system_include", *FUNCTIONS}
        settings = self.model_dump(exclude=read_apart, exclude_none=True)
        if self.autotune:
            settings |= {"autotune": self.autotune.kernel, "tuned_axes": self.autotune.axes}
        files = {key: file for key in FUNCTIONS if (file := getattr(self, key))}
        return UserKernel(
            identity=self._identity(files),
            source=self.source.code(self.entry),
            arguments=[ArgumentSpec(**argument.stated()) for argument in self.arguments],
            imports=frozenset(name for file in (self.source, *files.values()) for name in file.imports),
            is_host_function=self._is_host_function,
            system_include={folder.path: folder.hash for folder in self.system_include or ()},
            **{key: file.code(file.function) for key, file in files.items()},
            **settings,
        )

    def _identity(self, functions: Mapping[str, File]) -> dict[str, Any]:
        """What goes into `point_id`. Stores hold such ids, so this form can only grow."""
        source, identity = self.source, self.model_dump(exclude=NOT_IDENTITY, exclude_none=True)
        identity |= {"reference": None, "tolerance": identity.get("tolerance", 0.01)}
        identity |= {"source": source.text, "arguments": [argument.stated() for argument in self.arguments]}
        if source.is_python:
            identity["language"] = "python"
        if source.others:
            identity["headers"] = digest(repr((source.others, source.search or [])))
        if self.system_include:
            identity["system_include"] = [folder.hash for folder in self.system_include]
        for key, file in functions.items():
            identity[key] = {"source": file.text, "function": file.function}
            identity[key] |= {} if file.modules is None else {"modules": file.modules}
        return identity


def _spec_path(name: str, info: ValidationInfo) -> Path:
    return resolve_path((info.context or {}).get("folder", Path()), name)
