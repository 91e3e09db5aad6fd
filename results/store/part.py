"""One part of a run: what its footer says, its rows, and whether it is corrupt or merely out of reach."""

import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ...kernels.axes import near
from ...kernels.errors import BadInput
from .fs import BucketPath, Entry, Folder, entries, io_errors, open_file, thread_map
from .schema import SCHEMA_VERSION, arrow_schema, check_version

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

T = TypeVar("T")
F = TypeVar("F", Entry, "Part")

OLDER_OVERLAP = "if(workload = 'gemm', instruction = 'wgmma', NULL) AS overlap"
# With a CRC-32 of the rest of the file, it stands before the footer, where no other reader looks.
CHECKSUM_MARK = b"tcsweep.crc32"
_OVERLAP_FROM = ("workload", "instruction")
_damage_notes: ContextVar[tuple[set[str], ...]] = ContextVar("damage_notes", default=())


class StoreWarning(UserWarning):
    """The store is read as it should be, but holds something that its owner should know of."""


class DamagedFile(StoreWarning):
    """A file of the store was read, makes no sense, and is left out."""


class Corrupt(Exception):
    """All of the file's bytes were read, and they are no sound Parquet."""


@dataclass(frozen=True)
class Part:
    """A part whose footer is sound."""

    path: Folder
    size: int
    rows: int
    columns: tuple[str, ...]
    version: int | None  # this and the next two are None in a part without rows
    run_id: str | None
    least_point_id: str | None
    repeated: Sequence[int] = ()  # the places of the rows that another part has too

    @property
    def is_outdated(self) -> bool:
        lacks_columns = not set(self.columns).issuperset(arrow_schema().names)
        return lacks_columns or (self.version or SCHEMA_VERSION) < SCHEMA_VERSION

    def is_intact(self) -> bool:
        """Warns if it is not. An older part has no checksum but those of its pages."""
        try:
            if not _has_checksum(data := content(self.path)):
                _parse_bytes(data, lambda file: file.read(use_threads=False).validate(full=True))
        except Corrupt as error:
            warn_damaged(self.path, error)
            return False
        return True

    def read(self, columns: Sequence[str] | None = None) -> "pa.Table | None":
        """The rows that count, or None and a warning if the part is damaged."""
        import numpy as np

        table = read_part(self.path, columns)
        if table is None or not self.repeated:
            return table
        return table.take(np.delete(np.arange(len(table)), self.repeated))


def is_part(entry: Entry) -> bool:
    return fnmatchcase(entry.path.name, "part-*.parquet") and not entry.is_dir


def part_files(run_dir: Folder) -> list[Entry]:
    with io_errors(f"read {run_dir}"):
        return [entry for entry in entries(run_dir) if is_part(entry)]


def parts(run_dir: Folder) -> list[Folder]:
    return [entry.path for entry in part_files(run_dir)]


def valid_parts(files: Iterable[Entry], *, quiet: bool = False) -> list[Part]:
    """Those whose footer can be read, as a truncated one's cannot. Warns of the others, and refuses a
    newer schema."""
    files = list(files)
    found = across(files, _describe)
    for file, fault in zip(files, found, strict=True):
        if isinstance(fault, str) and not quiet:
            warn_damaged(file.path, fault)
    return [part for part in found if isinstance(part, Part)]


def across(files: Sequence[F], work: Callable[[F], T]) -> list[T]:
    """Side by side in a bucket. On a disk that would gain nothing, and hold more parts in memory."""
    return thread_map(work, files) if is_remote(files) else [work(file) for file in files]


def is_remote(files: Sequence[F]) -> bool:
    return any(isinstance(file.path, BucketPath) for file in files)


def part_columns(run_dir: Folder) -> dict[Folder, list[str]]:
    return {part.path: list(part.columns) for part in valid_parts(part_files(run_dir))}


def read_part(path: Folder, columns: Sequence[str] | None = None) -> "pa.Table | None":
    """One part under today's schema, or None and a warning if it is damaged."""
    try:
        # To count statuses is not worth fetching a bucket's every byte.
        opened = peek if columns == ["status"] else parse
        return opened(path, partial(rows_of, schema=schema_of(columns)))
    except Corrupt as error:
        return warn_damaged(path, error)


def parse(path: Folder, read: Callable[["pq.ParquetFile"], T]) -> T:
    """Raises `Corrupt` for the file's own fault, and `Unavailable` for that of the disk or the bucket."""
    _has_checksum(data := content(path))
    return _parse_bytes(data, read)


def _parse_bytes(data: bytes, read: Callable[["pq.ParquetFile"], T]) -> T:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return read(pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True))
    except _faults() as error:
        raise Corrupt(str(error)) from error


def peek(path: Folder, read: Callable[["pq.ParquetFile"], T]) -> T:
    """As `parse`, but fetches only the footer and the pages that are read."""
    import pyarrow.parquet as pq

    # pyarrow raises OSError for a disk's faults too. Once the bytes are in memory, only they are at fault.
    with suppress(*_faults()), open_file(path) as file:
        return read(pq.ParquetFile(file, page_checksum_verification=True))
    return parse(path, read)


def _faults() -> tuple[type[Exception], ...]:
    """Not every ArrowException: a lack of memory or of threads says nothing about the file."""
    import pyarrow as pa

    return OSError, ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowIndexError


def _footer_start(data: bytes) -> int:
    return len(data) - 8 - int.from_bytes(data[-8:-4], "little")


def _has_checksum(data: bytes) -> bool:
    """Raises `Corrupt` if it has a wrong one."""
    footer, view = _footer_start(data), memoryview(data)
    start = footer - 4 - len(CHECKSUM_MARK)
    if data[start : footer - 4] != CHECKSUM_MARK:
        return False
    if zlib.crc32(view[footer:], zlib.crc32(view[:start])) != int.from_bytes(view[footer - 4 : footer]):
        raise Corrupt("its bytes do not match their checksum")
    return True


def content(path: Folder) -> bytes:
    with io_errors(f"read {path}"):
        return path.read_bytes()


def rows_of(file: "pq.ParquetFile", schema: "pa.Schema") -> "pa.Table":
    """The file's rows under the schema. A column that it lacks is null."""
    import pyarrow as pa

    present = set(file.schema_arrow.names)
    is_older = "overlap" in schema.names and "overlap" not in present and present >= set(_OVERLAP_FROM)
    table = file.read(
        [name for name in present if name in schema.names or (is_older and name in _OVERLAP_FROM)]
    )
    if is_older:
        table, present = table.append_column("overlap", _older_overlap(table)), {*present, "overlap"}
    arrays = [
        table[name].cast(type) if name in present else pa.nulls(len(table), type)
        for name, type in zip(schema.names, schema.types, strict=True)
    ]
    table = pa.table(arrays, schema=schema)
    table.validate(full=True)
    return table


def _older_overlap(table: "pa.Table") -> "pa.Array":
    """Before format 3, the wgmma GEMM always overlapped its launches. OLDER_OVERLAP is the same in SQL."""
    import pyarrow as pa

    pairs = zip(*(table[name].to_pylist() for name in _OVERLAP_FROM), strict=True)
    return pa.array([name == "wgmma" if workload == "gemm" else None for workload, name in pairs], pa.bool_())


def encode(table: "pa.Table") -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pa.BufferOutputStream()
    pq.write_table(table, file, compression="zstd", write_page_checksum=True)
    data = file.getvalue().to_pybytes()
    footer = _footer_start(data)
    return data[:footer] + CHECKSUM_MARK + zlib.crc32(data).to_bytes(4) + data[footer:]


def schema_of(columns: Sequence[str] | None) -> "pa.Schema":
    import pyarrow as pa

    schema = arrow_schema()
    if columns is None:
        return schema
    if unknown := [name for name in columns if schema.get_field_index(name) < 0]:
        guess = near(unknown[0], schema.names)
        hint = f"the nearest is {guess}" if guess else '`tcsweep query "DESCRIBE results"` lists them'
        raise BadInput(f"there is no column {unknown[0]!r}; {hint}")
    return pa.schema([schema.field(name) for name in dict.fromkeys(columns)])


def warn(message: str, category: type[StoreWarning] = StoreWarning) -> None:
    warnings.warn(message, category, stacklevel=1)


@contextmanager
def noting_damage() -> Iterator[set[str]]:
    """Collects the damaged files that are met inside. An answer that was given without them cannot pass."""
    found: set[str] = set()
    token = _damage_notes.set((*_damage_notes.get(), found))
    try:
        yield found
    finally:
        _damage_notes.reset(token)


def warn_damaged(path: Folder, error: BaseException | str) -> None:
    for found in _damage_notes.get():
        found.add(str(path))
    cause = str(error).strip().partition("\n")[0]
    warn(f"{path} is damaged and is left out: {cause}", DamagedFile)


def _describe(file: Entry) -> Part | str:
    """The part, or what is wrong with it."""
    try:
        part = peek(file.path, partial(_footer, file))
    except Corrupt as error:
        return str(error)
    check_version(part.version, file.path)
    return part if "point_id" in part.columns else "it holds no tcsweep rows"


def _footer(entry: Entry, file: "pq.ParquetFile") -> Part:
    footer, leaves = file.metadata, file.schema.names

    def least(name: str) -> Any:
        if not (footer.num_rows and name in leaves):
            return None
        statistics = footer.row_group(0).column(leaves.index(name)).statistics
        return statistics.min if statistics else None

    version, run_id, point_id = map(least, ("schema_version", "run_id", "point_id"))
    if isinstance(version, int) and version > SCHEMA_VERSION:
        with suppress(OSError, ValueError):  # a footer has no checksum, so the rows must agree
            version = file.read_row_group(0, ["schema_version"])[0][0].as_py()
    return Part(
        entry.path, entry.size, footer.num_rows, tuple(file.schema_arrow.names), version, run_id, point_id
    )
