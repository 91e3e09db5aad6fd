"""Finds the user's own modules that a Python function needs, so that they can be hashed and sent with it."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from .errors import Fault
from .files import read_text

_NEVER_TRUE = re.compile(r"__name__ == '__main__'|'__main__' == __name__|(\w+\.)?TYPE_CHECKING")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

Package = tuple[str, ...]


def parse(text: str, name: str = "the file") -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Fault(f"{name} is not valid Python: {error}".replace("<unknown>, ", "")) from None


def imports(tree: ast.AST, package: Sequence[str] = ()) -> Iterator[Package]:
    """The dotted names that may be modules, of each `import` that can run when the file is imported."""
    for node in _walk(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            parts = (*above, *(node.module.split(".") if node.module else ()))
            yield from ((*parts, alias.name) for alias in node.names)


def gather_modules(text: str, function: str, folders: Sequence[Path]) -> dict[str, str]:
    """Each one's text, by its path under the first of the folders that has it. The rest are libraries.

    The texts go into the store, so an `import` inside a function counts only if the function can be reached:
    if `function`, or other code that can be, names it.
    """
    found: dict[str, str] = {}
    named = {function}
    waiting: list[tuple[ast.stmt, Package]] = [(node, ()) for node in parse(text).body]
    while reached := [pair for pair in waiting if _is_reached(pair[0], named, waiting)]:
        waiting = [pair for pair in waiting if pair not in reached]
        for node, package in reached:
            named.update(_names(node))
            for path, file in _files(imports(node, package), folders):
                if path not in found:
                    found[path] = read_text(file)
                    parent = PurePosixPath(path).parent.parts
                    waiting += [(statement, parent) for statement in parse(found[path], path).body]
    return dict(sorted(found.items()))


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    is_skipped = isinstance(node, ast.If) and _NEVER_TRUE.fullmatch(ast.unparse(node.test))
    for child in node.orelse if isinstance(node, ast.If) and is_skipped else ast.iter_child_nodes(node):
        yield from _walk(child)


def _is_reached(node: ast.stmt, named: set[str], others: Sequence[tuple[ast.stmt, Package]]) -> bool:
    """A class's body runs on import, and so does a decorator, which may register what it decorates."""
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return True
    own = {other.name for other, _ in others if isinstance(other, _DEFINITIONS)} | named
    decorators = {ast.unparse(getattr(one, "func", one)) for one in node.decorator_list}
    return bool({node.name, "globals"} & named or decorators & own or node.name == "__getattr__")


def _names(node: ast.AST) -> Iterator[str]:
    """Text counts too, for `getattr`."""
    for inner in _walk(node):
        match inner:
            case ast.Name(name) | ast.Attribute(_, name) | ast.alias(name) | ast.Constant(str(name)):
                yield name


def _files(modules: Iterator[Package], folders: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    for parts in modules:
        stems = ["/".join(parts[: count + 1]) for count in range(len(parts))]
        for path in (f"{stem}{ending}" for stem in stems for ending in ("/__init__.py", ".py")):
            if file := next((one / path for one in folders if os.path.isfile(one / path)), None):  # noqa: PTH113
                yield path, file
