"""A store's files: on a disk through pathlib, and in a bucket through `pyarrow.fs`."""

import errno
import os
import re
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from stat import S_ISDIR
from typing import Any, NamedTuple, TypeVar

from ...kernels.errors import BadInput, Unavailable
from ..lazy import pafs

T = TypeVar("T")
R = TypeVar("R")

MAX_OUTAGE_S = 120.0  # for which a driver outlasts a bucket that is away
MERGE_NAME = "_merge"  # in a run's folder, while its parts are being replaced
_THREADS = 16
_MAX_DEPTH = 4  # at which a store within a store is still found
# pyarrow raises a plain OSError for a bucket's every answer, so only its text tells an outage from a refusal.
_OUTAGE = re.compile(
    "AWS Error (NETWORK_CONNECTION|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|SLOW_DOWN|THROTTLING|REQUEST_TIMEOUT)"
    r"|HTTP status (5\d\d|408|429)"
)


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
        # By default writes end in a checksum trailer, which GCS and other servers refuse.
        os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
        settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        return _file_system(self.bucket, settings)

    def exists(self) -> bool:
        return self.fs.get_file_info(self.key).type.name != "NotFound"

    def read_bytes(self, listed_size: int | None = None) -> bytes:
        while True:
            with self.fs.open_input_file(self.key) as file:
                data = file.read()
            # pyarrow asks for the size first, and so cuts short an object that is replaced just then.
            if len(data) == listed_size or len(data) == self.fs.get_file_info(self.key).size:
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

    def rmdir(self) -> None:
        """Deletes the empty object that pyarrow leaves in place of a prefix's last one."""
        self.fs.delete_dir(self.key)


Folder = Path | BucketPath  # or a file in one


class Entry(NamedTuple):
    """A file or folder as it was listed. If the file changes, so does its entry."""

    folder: Folder
    name: str
    is_dir: bool
    size: int
    modified: float  # seconds since 1970
    changed_ns: int = 0  # on a disk, where no program can set it back

    @property
    def path(self) -> Folder:
        return self.folder / self.name


def expanded(name: str | Path) -> Path:
    """Expands `~` as a shell does. pathlib raises for a `~name` that is no user's."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def entries(folder: Folder) -> list[Entry]:
    """What the folder contains, by name. A folder that is not there contains nothing."""
    if isinstance(folder, BucketPath):
        return _objects(folder, recursive=False)[folder]
    found, before = _scan(folder), None
    while None in found and found != before:  # a file went just then, so another may have come
        found, before = _scan(folder), found
    return [entry for entry in found if entry]


def listing(folder: Folder) -> list[Entry]:
    """As `entries`, but an I/O error becomes a message that names the folder."""
    with io_errors(f"read {folder}"):
        return entries(folder)


def tree(root: Folder, depth: int = 0) -> dict[Folder, list[Entry]]:
    """The entries of `root` and of the folders under it. A bucket gives a thousand for one request."""
    if isinstance(root, BucketPath):
        with io_errors(f"read the store {root}"):
            return _objects(root, recursive=True)
    found: dict[Folder, list[Entry]] = {root: listing(root)}
    for entry in found[root]:
        if entry.is_dir and depth < _MAX_DEPTH and entry.name != "lost+found":
            with suppress(Unavailable) if depth else nullcontext():  # deeper folders are no runs of the store
                found |= tree(entry.path, depth + 1)
    return found


def is_merge_link(path: Path) -> bool:
    return (
        path.is_symlink() and path.readlink().parts[0] == MERGE_NAME and path.with_name(MERGE_NAME).exists()
    )


def _scan(folder: Path) -> list[Entry | None]:
    """None stands for a name without a file. Only a merge may leave a link to none, which is no part."""
    found: list[Entry | None] = []
    for name in sorted(os.listdir(folder)) if folder.is_dir() else ():  # noqa: PTH208
        try:
            stat = os.stat(f"{folder}/{name}")  # noqa: PTH116 (pathlib takes three times as long)
            times = stat.st_mtime, stat.st_ctime_ns
            found.append(Entry(folder, name, S_ISDIR(stat.st_mode), stat.st_size, *times))
        except FileNotFoundError:
            is_broken = (folder / name).is_symlink() and not is_merge_link(folder / name)
            found.append(Entry(folder, name, False, 0, 0) if is_broken else None)
    return found


def _objects(root: BucketPath, *, recursive: bool) -> dict[Folder, list[Entry]]:
    found: dict[Folder, list[Entry]] = defaultdict(list)
    infos = root.fs.get_file_info(pafs.FileSelector(root.key, allow_not_found=True, recursive=recursive))
    for info in sorted(infos, key=lambda info: info.path):
        folder, modified = BucketPath(info.path).parent, (info.mtime_ns or 0) / 1e9
        found[folder].append(Entry(folder, info.base_name, not info.is_file, info.size or 0, modified))
    return found


def put(path: Folder, data: bytes, draft: str, *, is_durable: bool = True, like: Path | None = None) -> None:
    """Writes a file atomically. A bucket does that itself, and a disk needs a draft beside the file.

    It inherits from the file that it replaces, or is `like`.
    """
    if isinstance(path, BucketPath):
        return path.write_bytes(data)
    try:
        path.with_name(draft).unlink(missing_ok=True)  # so that the file is new, and no link to another
        with path.with_name(draft).open("xb") as file:
            inherit(file.fileno(), like or path)
            file.write(data)
            file.flush()
            if is_durable:
                os.fsync(file.fileno())
        path.with_name(draft).replace(path)
    finally:
        with suppress(OSError):
            path.with_name(draft).unlink()


def inherit(descriptor: int, like: Path, bits: int = 0o777) -> None:
    """Gives a new file these bits of another's mode, and its group and owner, as far as is allowed."""
    with suppress(OSError):
        other = like.stat()
        needs_group = other.st_mode & 0o044 == 0o040  # without which that mode would lock its readers out
        with nullcontext() if needs_group else suppress(OSError):
            os.fchown(descriptor, -1, other.st_gid)
        os.fchmod(descriptor, other.st_mode & bits)
        os.fchown(descriptor, other.st_uid, -1)


def save_output(path: Path, data: bytes) -> None:
    """Writes a file that the user named, atomically and through any link. A pipe or a device stays one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            put(path.resolve(), data, f".{path.name}.{os.getpid()}.tmp")
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
        raise (Unavailable if is_full else BadInput)(f"cannot write {path}: {error.strerror}") from None


def thread_map(work: Callable[[T], R], items: Iterable[T], threads: int = _THREADS) -> list[R]:
    """Maps in threads: by default many, since requests to a bucket mostly wait."""
    items = list(items)
    if min(threads, len(items)) <= 1 or has_address_limit():
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(copy_context().run, work, item) for item in items]
        return [future.result() for future in futures]


def threads_for(folders: Iterable[Folder], on_disk: int = 1) -> int:
    """On a disk, more threads than there is work without the GIL only wait for it."""
    return _THREADS if any(isinstance(folder, BucketPath) for folder in folders) else on_disk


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
    # A delayed open makes a small file one request, of which a killed process leaves no half.
    return pafs.FileSystem.from_uri(f"{bucket}?allow_delayed_open=true")[0]
