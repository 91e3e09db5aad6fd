"""Finds the user's own headers and modules that a source needs, to be hashed and sent along with it."""

import ast
import glob
import hashlib
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

from ...kernels.toolchain.user_compilation import without_comments
from ..parsing.errors import SpecError
from ..parsing.load import read_bytes, read_text

MAX_MIB = 64
_NAMED = r'(?:"([^"\n]+)"|<([^>\n]+)>)'
# A macro that holds a header's name may be what an `#include` names.
_MACRO = r'define\s+\w+\s+(?=["<][^">\n]+\.(?:cuh?|h|hh|hpp|hxx|inc|inl)[">])'
_INCLUDE = re.compile(rf"(?:^\s*#\s*(?:include\s*|{_MACRO})|__has_include\s*\(\s*){_NAMED}", re.MULTILINE)
_NEVER_TRUE = re.compile(r"(__name__ == '__main__'|'__main__' == __name__|(\w+\.)?TYPE_CHECKING)( and .*)?")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SOURCE = re.compile(r"[\w./*-]*\.(cuh?|c|cc|cpp|h|hpp|inl|ptx)")
_BINARY = re.compile(r"[\w./*-]*\.(so|cubin|fatbin)")

Package = tuple[str, ...]


def gather_headers(path: Path, text: str, include: Sequence[Path]) -> dict[str, Any]:
    """The source's and its headers' texts, and where they stand under the one folder that holds them all.

    An `#include` counts whatever `#if` it is under. One that is not found is left to the compiler.
    """
    source, folders = _plain(path), [_plain(folder) for folder in (path.parent, *include)]
    texts, unread, size = {source: text}, [source], 0
    passed = {folders[0]}  # an `#include` may leave the tree by `..` and come back
    reached: dict[Path, Path] = {}
    while unread:
        file = unread.pop()
        for quoted, angled in _INCLUDE.findall(without_comments(texts[file])):
            name = (quoted or angled).replace("\\", "/")
            places = [file.parent, *folders, Path.cwd()] if quoted else folders
            if not (place := next((one for one in places if os.path.isfile(one / name)), None)):  # noqa: PTH113
                continue
            header = _plain(place / name)
            if Path(name).is_absolute():  # it would be read on the node, unhashed
                place, relative = file.parent, os.path.relpath(header, file.parent)
                texts[file], name = texts[file].replace(name, relative), relative
            if place not in (file.parent, *folders):
                folders.append(place)
            passed |= {place, *(_plain(place / step) for step in Path(name).parents)}
            if header not in texts:
                # `#pragma once` knows a file by whichever link it is reached.
                if (first := reached.setdefault((place / name).resolve(), header)) != header:
                    texts[header] = f'#include "{os.path.relpath(first, header.parent)}"\n'
                    continue
                texts[header] = read_text(place / name, MAX_MIB)
                unread.append(header)
                if (size := size + len(texts[header])) > MAX_MIB * 2**20:
                    cause = f"the headers that {path.name} includes are over the limit of {MAX_MIB} MiB"
                    raise ValueError(f"{cause}; name a large library under `system_include`")

    root = Path(os.path.commonpath(passed))
    main = {"text": texts.pop(source), "path": source.relative_to(root).as_posix()}
    headers = {file.relative_to(root).as_posix(): texts[file] for file in sorted(texts)}
    search = [folder.relative_to(root).as_posix() for folder in dict.fromkeys(folders) if folder in passed]
    return main | {"headers": headers, "search": search}


def _plain(path: Path) -> Path:
    """Without `..`, and with its links as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


@lru_cache(64)
def parse(text: str, name: str = "the file") -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise SpecError(f"{name} is not valid Python: {error}".replace("<unknown>, ", "")) from None


def imports(tree: ast.AST, package: Sequence[str] = ()) -> Iterator[Package]:
    """The dotted names that may be modules, of each import that can run when the file is imported."""
    for node in _walk(tree):
        match node:
            case ast.Import(names):
                yield from (tuple(alias.name.split(".")) for alias in names)
            case ast.ImportFrom(module, names, level):
                above = package[: len(package) + 1 - level] if level else ()
                yield from ((*above, *(module.split(".") if module else ()), alias.name) for alias in names)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield tuple(name.split("."))


def gather_modules(text: str, function: str, folders: Sequence[Path]) -> dict[str, str]:
    """Each file's text, by its path under the first of the folders that has it. The rest are libraries.

    The texts go into the store, so a function's imports and file names count only if it can be reached:
    if `function`, or other code that can be, names it.
    """
    found: dict[str, str] = {}
    named, modules = {function}, set()
    waiting = _statements(text, "the file")
    while reached := [pair for pair in waiting if _is_reached(pair[0], named, waiting)]:
        waiting = [pair for pair in waiting if pair not in reached]
        for node, package in reached:
            named.update(_names(node))
            modules.update(imported := list(imports(node, package)))
            for path, file in _files(imported, folders):
                if path not in found:
                    found[path] = read_text(file)
                    waiting += _statements(found[path], path)
    places = {"", *(PurePosixPath(path).parent.as_posix() for path in found)}
    extensions = {f"{'/'.join(parts[:count])}.*so" for parts in modules for count in (1, len(parts))}
    return dict(sorted((found | _built_from(named, extensions, places, folders)).items()))


def read_file(name: str, file: Path) -> dict[str, str]:
    """A file by that name, with its headers. Of a binary only the hash is kept."""
    if _BINARY.fullmatch(file.name):
        return {f"{name}.sha256": hashlib.sha256(read_bytes(file)).hexdigest()}
    tree = gather_headers(file, text := read_text(file), [])
    texts = {tree["path"]: text, **tree["headers"]}
    there, here = PurePosixPath(tree["path"]).parent, PurePosixPath(name).parent
    paths = {os.path.normpath(here / os.path.relpath(path, there)): text for path, text in texts.items()}
    return {path.replace("../", "up/").lstrip("/"): text for path, text in paths.items()}


def _built_from(
    texts: Collection[str], extensions: Collection[str], places: Collection[str], folders: Sequence[Path]
) -> dict[str, str]:
    """The CUDA sources and binaries that these texts name, in any folder that they name too."""
    names = [text for text in texts if _SOURCE.fullmatch(text) or _BINARY.fullmatch(text)]
    names += [name for text in texts for name in re.findall(r'#\s*include\s*"([\w./-]+)"', text)]
    inner = [text for text in texts if names and re.fullmatch(r"[\w-]+(/[\w-]+)*/?", text)]
    patterns = [*extensions]
    for place, folder, name in product(places, ["", *inner], names):
        # Only the ending is left of a name that is put together, such as f"{kind}.cu".
        patterns.append(Path(place, folder, f"*{name}" if re.fullmatch(r"\.\w+", name) else name).as_posix())
    found: dict[str, str] = {}
    for folder, pattern in product([Path(), *reversed(folders)], dict.fromkeys(patterns)):
        for name in sorted(glob.glob(pattern, root_dir=folder)):  # noqa: PTH207 (it may be absolute)
            if (folder / name).is_file() and not (folder / name).resolve().is_relative_to(sys.prefix):
                found |= read_file(name, folder / name)
    return found


def _statements(text: str, path: str) -> list[tuple[ast.stmt, Package]]:
    return [(node, PurePosixPath(path).parent.parts) for node in parse(text, path).body]


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    is_skipped = isinstance(node, ast.If) and _NEVER_TRUE.fullmatch(ast.unparse(node.test))
    for child in node.orelse if isinstance(node, ast.If) and is_skipped else ast.iter_child_nodes(node):
        yield from _walk(child)


def _is_reached(node: ast.stmt, named: set[str], others: Sequence[tuple[ast.stmt, Package]]) -> bool:
    """A decorator or a base class of the user's runs on import, and may register what it is given."""
    if not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return True
    own = {other.name for other, _ in others if isinstance(other, (*_FUNCTIONS, ast.ClassDef))} | named
    runs = {ast.unparse(getattr(one, "func", one)) for one in node.decorator_list}
    if isinstance(node, ast.ClassDef):
        runs |= set(map(ast.unparse, node.bases))
        if any(any(imports(one)) for one in node.body if not isinstance(one, _FUNCTIONS)):
            return True
    return bool({node.name, "globals"} & named or runs & own or node.name == "__getattr__")


def _names(node: ast.AST) -> set[str]:
    """Those that may stand for something outside it. Text counts too, for `getattr`."""
    names, local = set(), set()
    for inner in _walk(node):
        match inner:
            case ast.Name(name, ast.Store()) | ast.arg(name) if isinstance(node, _FUNCTIONS):
                local.add(name)
            case ast.Attribute(_, name) | ast.alias(name) | ast.Constant(str(name)):
                names.add(name)
    outside = [*getattr(node, "decorator_list", ()), *([node.args] if isinstance(node, _FUNCTIONS) else ())]
    names |= {one.id for part in outside for one in ast.walk(part) if isinstance(one, ast.Name)}
    return names | {one.id for one in _walk(node) if isinstance(one, ast.Name)} - local


def _files(modules: Sequence[Package], folders: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    for parts in modules:
        stems = ["/".join(parts[: count + 1]) for count in range(len(parts))]
        for path in (f"{stem}{ending}" for stem in stems for ending in ("/__init__.py", ".py")):
            if file := next((one / path for one in folders if os.path.isfile(one / path)), None):  # noqa: PTH113
                yield path, file
