"""A store's files: on a disk through pathlib, and in a bucket through `pyarrow.fs`."""

import errno
import os
import re
import resource
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

from ...kernels.errors import BadInput, Unavailable

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

MAX_OUTAGE_S = 120.0  # for which a driver outlasts a bucket that is away
_THREADS = 16
# pyarrow raises a plain OSError for a bucket's every answer, so only its text tells a refusal from an outage.
_OUTAGE = re.compile("AWS Error (?!ACCESS_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT)")


@dataclass(frozen=True, order=True)
class BucketPath:
    """An object or a prefix in a bucket, with as much of `pathlib.Path` as a store needs."""

    key: str  # with the bucket's name first

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def parent(self) -> "BucketPath":
        return BucketPath(self.key.rpartition("/")[0] or self.key)

    @property
    def bucket(self) -> "BucketPath":
        return BucketPath(self.key.partition("/")[0])

    @property
    def fs(self) -> Any:
        settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        return _file_system(self.bucket, settings)

    def exists(self) -> bool:
        return self.fs.get_file_info(self.key).type.name != "NotFound"

    def read_bytes(self) -> bytes:
        while True:
            with self.fs.open_input_file(self.key) as file:
                data = file.read()
            # pyarrow asks for the size first, and so cuts short an object that is replaced just then.
            if len(data) == self.fs.get_file_info(self.key).size:
                return data

    def write_bytes(self, data: bytes) -> None:
        with self.fs.open_output_stream(self.key, compression=None) as file:
            file.write(data)

    def replace(self, target: "Folder") -> None:
        """Copies the object within the bucket, which is atomic, and then deletes it."""
        self.fs.move(self.key, str(target).removeprefix("s3://"))

    def unlink(self, *, missing_ok: bool = False) -> None:
        with suppress(FileNotFoundError) if missing_ok else nullcontext():
            self.fs.delete_file(self.key)


Folder = Path | BucketPath  # or a file in one


@dataclass(frozen=True)
class Entry:
    path: Folder
    is_dir: bool
    size: int
    modified: float  # seconds since 1970


def expanded(name: str | Path) -> Path:
    """Expands `~` as a shell does. pathlib raises for a `~name` that is no user's."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def entries(folder: Folder) -> list[Entry]:
    """What the folder holds, by name. A folder that is not there holds nothing."""
    found = []
    if isinstance(folder, BucketPath):
        from pyarrow.fs import FileSelector  # pyright: ignore[reportPrivateImportUsage]

        for info in folder.fs.get_file_info(FileSelector(folder.key, allow_not_found=True)):
            modified = (info.mtime_ns or 0) / 1e9
            found.append(Entry(folder / info.base_name, not info.is_file, info.size or 0, modified))
    elif folder.is_dir():
        for path in folder.iterdir():
            with suppress(FileNotFoundError):  # a draft that has just been renamed
                stat = path.stat() if path.exists() else path.lstat()
                found.append(Entry(path, path.is_dir(), stat.st_size, stat.st_mtime))
    return sorted(found, key=lambda entry: entry.path.name)


def listing(folder: Folder) -> list[Entry]:
    """As `entries`, but an I/O error becomes a message that names the folder."""
    with io_errors(f"read {folder}"):
        return entries(folder)


def open_file(path: Folder) -> "pa.NativeFile":
    """Opens a file for pyarrow, which by itself would take a name like `runs-07:05/...` for a URI."""
    import pyarrow as pa

    return path.fs.open_input_file(path.key) if isinstance(path, BucketPath) else pa.OSFile(os.fsencode(path))


def put(path: Folder, data: bytes, draft: str) -> None:
    """Writes a file atomically. A bucket does that itself, and a disk needs a draft beside the file."""
    if isinstance(path, BucketPath):
        return path.write_bytes(data)
    try:
        with path.with_name(draft).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        path.with_name(draft).replace(path)
    finally:
        with suppress(OSError):
            path.with_name(draft).unlink()


def save_output(path: Path, data: bytes) -> None:
    """Writes a file that the user named, atomically and through any link."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        put(path.resolve(), data, f".{path.name}.{os.getpid()}.tmp")
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
        raise (Unavailable if is_full else BadInput)(f"cannot write {path}: {error.strerror}") from None


def thread_map(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Maps in many threads, since requests to a bucket mostly wait."""
    if has_address_limit():
        return list(map(work, items))
    with ThreadPoolExecutor(_THREADS) as pool:
        futures = [pool.submit(copy_context().run, work, item) for item in items]
        return [future.result() for future in futures]


def has_address_limit() -> bool:
    """Whether `ulimit -v` is set. Every thread reserves addresses, far more than it uses."""
    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


def with_retries(work: Callable[[], R], max_outage_s: float = MAX_OUTAGE_S) -> R:
    """Does the work again for as long as a bucket is away, so the work must be safe to repeat."""
    deadline = None
    while True:
        try:
            return work()
        except (OSError, Unavailable) as error:
            deadline = deadline or time.monotonic() + max_outage_s
            if not _OUTAGE.search(str(error)) or time.monotonic() >= deadline:
                raise
        time.sleep(0.5)


@contextmanager
def io_errors(action: str, kind: type[Unavailable] = Unavailable) -> Iterator[None]:
    """Turns an I/O error into a message that begins with the action."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        raise kind(f"cannot {action}: {cause}") from error


@cache
def _file_system(bucket: BucketPath, _settings: frozenset[tuple[str, str]]) -> Any:
    """A client for each bucket and state of the AWS_* variables, which pyarrow reads when it makes one."""
    from pyarrow.fs import FileSystem  # pyright: ignore[reportPrivateImportUsage]

    # A delayed open makes a small file one request, of which a killed process leaves no half.
    return FileSystem.from_uri(f"{bucket}?allow_delayed_open=true")[0]
