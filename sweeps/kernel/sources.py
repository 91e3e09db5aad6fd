"""The texts that a spec's kernel brings: its source, its functions, and the user's files that they need."""

import ast
from collections.abc import Collection
from pathlib import PurePath
from typing import Self

from pydantic import Field, field_validator, model_validator

from ...kernels.axes import suggest
from ...kernels.user_kernel import Code
from ..parsing.errors import SpecError
from ..parsing.fields import Section
from ..parsing.load import plain_newlines
from .arguments import Identifier
from .python_files import imports, parse


class Text(Section):
    """A file's text without its path, so that the sweep is whole and its ids join across machines."""

    text: str
    modules: dict[str, str] | None = None  # the user's own files that a Python file needs

    @field_validator("text")
    @classmethod
    def _normalised(cls, text: str) -> str:
        return plain_newlines(text.removeprefix("\ufeff"))

    def _paths(self) -> list[str]:
        return list(self.modules or ())

    @model_validator(mode="after")
    def _stays_in_its_tree(self) -> Self:
        for path in map(PurePath, self._paths()):
            if path.is_absolute() or ".." in path.parts:
                raise SpecError(f"{path} is not within the source's tree")
        return self

    @property
    def trees(self) -> list[ast.Module]:
        modules = [text for path, text in (self.modules or {}).items() if path.endswith(".py")]
        return [parse(text) for text in (self.text, *modules)]

    @property
    def imports(self) -> set[str]:
        return {parts[0] for tree in self.trees for parts in imports(tree)}

    def _parameters(self, name: str) -> frozenset[str] | None:
        """The names that a function takes. None if it reads a `**` parameter, or its `def` is not found."""
        for node in (node for tree in self.trees for node in reversed(tree.body)):
            match node:
                case ast.Assign([ast.Name(id=bound)], ast.Call(args=[ast.Name(id=inner), *_])) if (
                    bound == name
                ):
                    name = inner  # as in `fast = torch.compile(plain)`
                case ast.FunctionDef(name=defined, args=given) if defined == name:
                    used = {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}
                    if given.kwarg and {given.kwarg.arg, "locals"} & used:
                        return None
                    return frozenset(one.arg for one in (*given.args, *given.kwonlyargs))
        return None

    def require_function(self, name: str, *keys: str) -> None:
        tree = parse(self.text)
        functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        if not any(name in _bound_by(node) for node in ast.walk(tree)):
            raise SpecError(f"the file has no function {name}{suggest(name, functions)}", *keys)


class Source(Text):
    """With the headers that it includes. Paths are under the one folder that holds them all."""

    path: str = "kernel.cu"
    headers: dict[str, str] = Field({})
    search: list[str] = Field([])  # the folders that `#include` looks in

    @property
    def is_python(self) -> bool:
        return self.path.lower().endswith(".py")

    @property
    def others(self) -> dict[str, str]:
        return self.modules or self.headers

    def code(self, entry: str) -> Code:
        parameters = self._parameters(entry) if self.is_python else None
        return Code(self.path, self.text, entry, self.others, self.search, parameters)

    def _paths(self) -> list[str]:
        return [self.path, *super()._paths(), *self.headers, *self.search]


class Function(Text):
    """A `setup`, `reference` or `check`."""

    path: str = "reference.py"
    function: Identifier = "reference"

    @model_validator(mode="after")
    def _defines_function(self) -> Self:
        self.require_function(self.function)
        return self

    def code(self) -> Code:
        parameters = self._parameters(self.function)
        return Code(self.path, self.text, self.function, self.modules or {}, parameters=parameters)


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


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.FunctionDef(name) | ast.Name(name, ast.Store()):
            return [name]
        case ast.alias(name, asname):
            return [asname or name]
    return []
