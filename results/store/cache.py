"""What was fetched or worked out from a store's files, kept on this machine.

A key names the files as they were listed, so nothing here goes stale. All of it may be deleted at any time.
"""

import gzip
import hashlib
import json
import os
import secrets
import tempfile
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from .fs import BucketPath, Entry, entries, put

_FORMAT = 2  # of the values, and of the rules that give them
_MAX_BYTES = 10**9
_IN_USE_S = 3600  # what was used this recently stays, whatever its size


def key_of(*facts: object, files: Iterable[Entry]) -> str:
    listed = [(str(file.folder), *file[1:]) for file in files]
    return hashlib.sha256(repr((_FORMAT, facts, listed)).encode()).hexdigest()


def recall(key: str) -> Any:
    """The value under the key. None if there is none, or if a file that it rests on is not as it was."""
    with suppress(OSError, EOFError, zlib.error, ValueError):
        value, checksums = json.loads(gzip.decompress(_used(_folder() / key)))
        if all(zlib.crc32(_used(Path(path))) == checksum for path, checksum in checksums.items()):
            return value
    return None


def remember(key: str, value: Any, files: Iterable[str] = ()) -> None:
    with suppress(OSError):  # which costs time, and not the answer
        checksums = {path: zlib.crc32(Path(path).read_bytes()) for path in files}
        _write(_folder() / key, gzip.compress(json.dumps([value, checksums]).encode()))


def keep(data: bytes) -> str:
    """The name of a file with these bytes. If the cache takes none, it lasts as long as this process."""
    name = f"{hashlib.sha256(data).hexdigest()}.parquet"
    try:
        return _write(_folder() / name, data)
    except OSError:
        return _write(Path(_spare().name, name), data)


def local_copy(file: Entry, beside: Sequence[Entry] = ()) -> Path:
    """The file on this machine. A bucket's is fetched once, or until one of the files `beside` it changes."""
    path = file.path
    if not isinstance(path, BucketPath):
        return path
    key = key_of("copy", files=[file, *beside])
    copy = recall(key)
    if not copy:
        copy = keep(path.read_bytes(file.size))
        remember(key, copy, [copy])
    return Path(copy)


def _folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("TCSWEEP_CACHE_DIR") or f"{home}/tcsweep", "stores").absolute()


@cache
def _spare() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="tcsweep-")


def _used(path: Path) -> bytes:
    if path.parent == _folder():
        os.utime(path)
    return path.read_bytes()


def _write(path: Path, data: bytes) -> str:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    _trim(path.parent, int(time.time() // _IN_USE_S))
    put(path, data, secrets.token_hex(8), is_durable=False)
    return str(path)


@cache
def _trim(folder: Path, _hour: int) -> None:
    """Drops the files that were used longest ago, until the rest fit."""
    room = _MAX_BYTES
    for file in sorted(entries(folder), key=lambda file: -file.modified):
        room -= max(file.size, 4096)
        if room < 0 and time.time() - file.modified > _IN_USE_S:
            file.path.unlink(missing_ok=True)
