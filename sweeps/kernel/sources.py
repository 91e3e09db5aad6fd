"""The texts that a spec's kernel brings, and what is read from them: signatures and configurations."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from ...kernels.axes import suggest
from ...kernels.python.autotune import as_axis_value, configurations
from ...kernels.user_kernel import Code
from ..expansion import Expansion
from ..parsing.errors import SpecError
from ..parsing.fields import Section
from .arguments import Identifier
from .user_files import imports, parse


class File(Section):
    """A source, `setup`, `reference` or `check` as text, so that a sweep is whole and its ids join anywhere.

    Paths are under the one folder that holds all of its files.
    """

    text: Annotated[str, AfterValidator(lambda text: re.sub("\r\n?", "\n", text.removeprefix("\ufeff")))]
    modules: dict[str, str] | None = None  # the user's own files that a Python file needs
    path: str = "kernel.cu"
    function: Identifier | None = None  # of any but the source
    headers: dict[str, str] | None = None
    search: list[str] | None = None  # the folders that `#include` looks in

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for path in map(PurePath, [self.path, *(self.modules or ()), *self.others, *(self.search or ())]):
            if path.is_absolute() or ".." in path.parts:
                raise SpecError(f"{path} is not within the source's tree")
        if self.function:
            self.require_function(self.function)
        return self

    @property
    def is_python(self) -> bool:
        return bool(self.function) or self.path.lower().endswith(".py")

    @property
    def others(self) -> dict[str, str]:
        return self.modules or self.headers or {}

    @property
    def trees(self) -> list[ast.Module]:
        modules = [text for path, text in self.others.items() if path.endswith(".py")]
        return [parse(text) for text in (self.text, *modules) if self.is_python]

    @property
    def imports(self) -> set[str]:
        return {parts[0] for tree in self.trees for parts in imports(tree)}

    def code(self, entry: str) -> Code:
        return Code(self.path, self.text, entry, self.others, self.search or [], self._parameters(entry))

    def _parameters(self, name: str) -> frozenset[str] | None:
        """The names that a function takes. None if it reads a `**` parameter, or its `def` is not found."""
        for node in (node for tree in self.trees for node in reversed(tree.body)):
            match node:
                case ast.Assign([ast.Name(bound)], ast.Call(args=[ast.Name(inner), *_])) if bound == name:
                    name = inner  # as in `fast = torch.compile(plain)`
                case ast.FunctionDef(name=defined, args=given) if defined == name:
                    used = {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}
                    if given.kwarg and {given.kwarg.arg, "locals"} & used:
                        return None
                    return frozenset(one.arg for one in (*given.args, *given.kwonlyargs))
        return None

    def require_function(self, name: str, *keys: str) -> None:
        nodes = list(ast.walk(tree := parse(self.text)))
        bound = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        if name not in bound | {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}:
            functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
            raise SpecError(f"the file has no function {name}{suggest(name, functions)}", *keys)


class Autotune(Section):
    """The configurations of a `@triton.autotune` kernel in the source, as axes and `exclude` rules."""

    kernel: str
    axes: list[str]
    originals: dict[str, Any] = Field({})  # of the values that are no numbers, by their spelling on an axis
    # A stored spec has them written out as axes and rules, and so needs no import.
    configs: list[dict[str, str]] = Field([], exclude=True)

    @classmethod
    def read(cls, source: File, kernel: str) -> Self:
        if not source.is_python:
            raise ValueError("this names a Triton kernel, and the source is no Python file")
        source.require_function(kernel.partition(".")[0])
        found = configurations(source.code(kernel), kernel)
        values = [value for one in found for value in one.values()]
        words = {as_axis_value(value): value for value in values if type(value) not in (int, float)}
        configs = [{name: as_axis_value(value) for name, value in one.items()} for one in found]
        return cls(kernel=kernel, axes=list(found[0]), originals=words, configs=configs)

    def require_known(self, expansion: Expansion) -> None:
        """Refuses a value that no configuration has, which the rules would cross with all the others."""
        for name, known in self.values().items():
            for value in expansion.values_of(name):
                if str(value) not in known:
                    cause = f"no configuration of {self.kernel} has {name} {value}"
                    raise SpecError(f"{cause}; they have {', '.join(known)}", "axes", name)

    def values(self) -> dict[str, list[str]]:
        names = self.axes if self.configs else ()
        return {name: list(dict.fromkeys(one[name] for one in self.configs)) for name in names}

    def rules(self) -> list[dict[str, Any]]:
        """What leaves only the configurations: after each run of leading values, those that never follow."""
        rules = []
        for at, (name, values) in enumerate(self.values().items()):
            following: dict[tuple[str, ...], set[str]] = defaultdict(set)
            for config in self.configs:
                following[tuple(config[leading] for leading in self.axes[:at])].add(config[name])
            for leading, present in following.items():
                if absent := [value for value in values if value not in present]:
                    rules.append(dict(zip(self.axes, leading, strict=False)) | {name: absent})
        return rules


class SystemFolder(Section):
    """A large library's headers, which every node has at this path."""

    path: str
    hash: str


def require_parameters(code: Code, known: Collection[str], *keys: str) -> None:
    """The function is called with `known` names only. What a decorator makes of it cannot be seen."""
    for node in parse(code.text).body:
        if not (isinstance(node, ast.FunctionDef) and node.name == code.entry):
            continue
        if any(ast.unparse(one).startswith("triton.jit") for one in node.decorator_list):
            raise SpecError(f"{code.entry} is a Triton kernel; name a function that launches it", *keys)
        needed = node.args.args[: len(node.args.args) - len(node.args.defaults)]
        lacking = [one.arg for one in needed if one.arg not in known]
        if lacking and not node.decorator_list:
            cause = f"{code.entry} takes {lacking[0]}, which is no argument or axis"
            raise SpecError(f"{cause}; there are {', '.join(sorted(known))}", *keys)
