"""Built kernels on disk, shared by the processes of a node."""

import contextlib
import gzip
import itertools
import marshal
import os
import tempfile
import zlib
from pathlib import Path

from filelock import FileLock

from ..errors import Unavailable
from . import compiler
from .compiler import Binary, Kernel
from .sass import Line

FORMAT = 6
DEFAULT_MB = 1000
WRITES_PER_TRIM = 100
_ENTRY = "[0-9a-f]" * 16 + "-*.gz"  # the folder may hold other files
_writes = itertools.count()


def folder() -> Path:
    if chosen := os.environ.get("TCSWEEP_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tcsweep"


def build(kernel: Kernel) -> Binary:
    """The kernel from the cache, or built once while other processes that need it wait."""
    path = folder() / f"{kernel.hash}-{compiler.nvdisasm_version(kernel.target)}-{FORMAT}.gz"
    if binary := _read(path):
        with contextlib.suppress(OSError):
            os.utime(path)
        return binary
    with contextlib.ExitStack() as held:
        # A cache that cannot be written costs time, not the point.
        with contextlib.suppress(OSError):
            held.enter_context(FileLock(path.with_suffix(".lock")))
        if binary := _read(path):
            return binary
        binary = compiler.build(kernel)
        with contextlib.suppress(OSError):
            _write(path, binary)
            if next(_writes) % WRITES_PER_TRIM == 0:
                trim()
        return binary


def trim() -> None:
    """Drops the entries that were used longest ago, until the rest fit in `TCSWEEP_CACHE_MB`."""
    megabytes = os.environ.get("TCSWEEP_CACHE_MB") or str(DEFAULT_MB)
    if not megabytes.isdecimal():
        raise Unavailable(f"TCSWEEP_CACHE_MB is {megabytes!r}; give whole megabytes, such as {DEFAULT_MB}")
    room, entries = 10**6 * int(megabytes), {path: path.stat() for path in folder().glob(_ENTRY)}
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
        room -= entries[path].st_size
        if room < 0:
            path.unlink(missing_ok=True)
            path.with_suffix(".lock").unlink(missing_ok=True)


def _read(path: Path) -> Binary | None:
    """The entry's kernel, or None if it is missing or damaged, which gzip's checksum reveals."""
    try:
        entry = marshal.loads(gzip.decompress(path.read_bytes()))
    except (OSError, EOFError, zlib.error, ValueError):
        return None
    return Binary(**entry | {"code": [Line(*line) for line in entry["code"]]})


def _write(path: Path, binary: Binary) -> None:
    entry = vars(binary) | {"code": list(map(tuple, binary.code))}
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".tmp", delete=False) as file:
        file.write(gzip.compress(marshal.dumps(entry, 4), compresslevel=1))
    Path(file.name).replace(path)
