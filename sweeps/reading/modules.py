"""Finds the user's own modules that a Python file imports, so that they can be hashed and sent with it."""

import ast
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from .errors import Fault
from .files import read_text


def parse(text: str, name: str = "the file") -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Fault(f"{name} is not valid Python: {error}".replace("<unknown>, ", "")) from None


def imports(tree: ast.Module, package: Sequence[str] = ()) -> Iterator[tuple[str, ...]]:
    """The dotted names that may be modules, wherever the `import` stands."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            parts = (*above, *(node.module.split(".") if node.module else ()))
            yield from ((*parts, alias.name) for alias in node.names)


def gather_modules(text: str, folders: Sequence[Path]) -> dict[str, str]:
    """Each one's text, by its path under the first of the folders that has it. The rest are libraries."""
    found: dict[str, str] = {}
    unread = list(imports(parse(text)))
    while unread:
        parts = unread.pop()
        stems = ["/".join(parts[: count + 1]) for count in range(len(parts))]
        for path in (f"{stem}{ending}" for stem in stems for ending in ("/__init__.py", ".py")):
            file = next((one / path for one in folders if os.path.isfile(one / path)), None)  # noqa: PTH113
            if file and path not in found:
                found[path] = read_text(file)
                unread += imports(parse(found[path], path), PurePosixPath(path).parent.parts)
    return dict(sorted(found.items()))
