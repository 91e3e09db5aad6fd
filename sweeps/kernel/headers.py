"""Finds the user's own headers that a source includes, so that they can be hashed and sent along with it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...kernels.toolchain.user_compilation import without_comments
from ..parsing.load import read_text

MAX_MIB = 64
_NAMED = r'(?:"([^"\n]+)"|<([^>\n]+)>)'
# A macro that holds a header's name may be what an `#include` names.
_MACRO = r'define\s+\w+\s+(?=["<][^">\n]+\.(?:cuh?|h|hh|hpp|hxx|inc|inl)[">])'
_INCLUDE = re.compile(rf"(?:^\s*#\s*(?:include\s*|{_MACRO})|__has_include\s*\(\s*){_NAMED}", re.MULTILINE)


def gather(path: Path, text: str, include: Sequence[Path]) -> dict[str, Any]:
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
