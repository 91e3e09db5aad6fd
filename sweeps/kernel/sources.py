"""The texts that a spec's kernel brings: its source, its functions, and the user's files that they need."""

import ast
import re
from collections.abc import Collection
from pathlib import PurePath
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from ...kernels.axes import suggest
from ...kernels.user_kernel import Code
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
