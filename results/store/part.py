"""One Parquet part of a run: its footer, its rows, and whether it is damaged or merely out of reach."""

import warnings
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .fs import Entry, Folder, io_errors, listing, open_file, thread_map
from .schema import SCHEMA_VERSION, check_version, schema_of, workloads_filling

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

T = TypeVar("T")

# Before format 3 there was no column `overlap`, and this instruction's launches always overlapped.
ALWAYS_OVERLAPPED = "wgmma"
# This and a CRC-32 of the rest of the file stand before the footer, where no other reader looks.
CHECKSUM_MARK = b"tcsweep.crc32"
_damage_notes: ContextVar[tuple[set[str], ...]] = ContextVar("damage_notes", default=())


class StoreWarning(UserWarning):
    """The store is read as it should be, but holds something that its owner should know of."""


class DamagedFile(StoreWarning):
    """A file of the store was read, makes no sense, and is left out."""


class Corrupt(Exception):
    """All of the file's bytes were read, and they are not valid Parquet."""


@dataclass(frozen=True)
class Part:
    """A part whose footer is valid."""

    path: Folder
    size: int
    rows: int
    columns: tuple[str, ...]
    version: int | None  # this and the next two are None in a part without rows
    run_id: str | None
    least_point_id: str | None
    repeated: Sequence[int] = ()  # the indices of the rows that another part has too

    def read(self, columns: Sequence[str] | None = None) -> "pa.Table | None":
        """The rows that count, under today's schema. Warns and returns None if the part is damaged."""
        import numpy as np

        decode = peek if columns == ["status"] else parse  # counting is not worth a bucket's every byte
        try:
            table = decode(self.path, partial(rows_of, schema=schema_of(columns)))
        except Corrupt as error:
            return warn_damaged(self.path, error)
        return table.take(np.delete(np.arange(len(table)), self.repeated)) if self.repeated else table

    def is_intact(self) -> bool:
        """Checks the file's checksum, or in an older part those of its pages. Warns if one is wrong."""
        try:
            data = _content(self.path)
            if not _has_checksum(data):
                _decode(data, lambda file: file.read(use_threads=False).validate(full=True))
        except Corrupt as error:
            warn_damaged(self.path, error)
            return False
        return True


def is_part(entry: Entry) -> bool:
    return fnmatchcase(entry.path.name, "part-*.parquet") and not entry.is_dir


def part_files(run_dir: Folder) -> list[Entry]:
    return [entry for entry in listing(run_dir) if is_part(entry)]


def parts(run_dir: Folder) -> list[Folder]:
    return [entry.path for entry in part_files(run_dir)]


def valid_parts(files: Sequence[Entry], *, quiet: bool = False) -> list[Part]:
    """The parts whose footer can be read. Refuses a newer schema, and only then warns of the others."""
    found = thread_map(_describe, files)
    for file, outcome in zip(files, found, strict=True):
        if isinstance(outcome, Corrupt) and not quiet:
            warn_damaged(file.path, outcome)
    return [part for part in found if isinstance(part, Part)]


def intact_parts(parts: Sequence[Part]) -> list[Part]:
    verdicts = thread_map(Part.is_intact, parts)
    return [part for part, is_intact in zip(parts, verdicts, strict=True) if is_intact]


def encode(table: "pa.Table") -> bytes:
    """A part's bytes, with their checksum."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pa.BufferOutputStream()
    pq.write_table(table, file, compression="zstd", write_page_checksum=True)
    data = file.getvalue().to_pybytes()
    footer = _footer_start(data)
    return data[:footer] + CHECKSUM_MARK + zlib.crc32(data).to_bytes(4) + data[footer:]


def parse(path: Folder, read: Callable[["pq.ParquetFile"], T]) -> T:
    """Raises `Corrupt` for the file's own fault, and `Unavailable` for that of the disk or the bucket."""
    data = _content(path)
    _has_checksum(data)
    return _decode(data, read)


def peek(path: Folder, read: Callable[["pq.ParquetFile"], T]) -> T:
    """As `parse`, but fetches only the footer and the pages that are read."""
    import pyarrow.parquet as pq

    # pyarrow raises OSError for a disk's faults too. Once the bytes are in memory, only they are at fault.
    with suppress(*_format_errors()), open_file(path) as file:
        return read(pq.ParquetFile(file, page_checksum_verification=True))
    return parse(path, read)


def rows_of(file: "pq.ParquetFile", schema: "pa.Schema") -> "pa.Table":
    """The file's rows under the schema. A column that it lacks is null."""
    import pyarrow as pa

    stored = set(file.schema_arrow.names)
    table = file.read([name for name in schema.names if name in stored])
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if "overlap" in schema.names and lacks_overlap(stored):
        workloads = workloads_filling("overlap")
        columns["overlap"] = [
            row["instruction"] == ALWAYS_OVERLAPPED if row["workload"] in workloads else None
            for row in file.read(["workload", "instruction"]).to_pylist()
        ]
    table = pa.table([columns.get(name, pa.nulls(len(table))) for name in schema.names], schema=schema)
    table.validate(full=True)
    return table


def lacks_overlap(columns: Collection[str]) -> bool:
    return "overlap" not in columns and "instruction" in columns


def warn(message: str, category: type[StoreWarning] = StoreWarning) -> None:
    warnings.warn(message, category, stacklevel=1)


def warn_damaged(path: Folder, error: BaseException) -> None:
    for found in _damage_notes.get():
        found.add(str(path))
    cause = str(error).strip().partition("\n")[0]
    warn(f"{path} is damaged and is left out: {cause}", DamagedFile)


@contextmanager
def noting_damage() -> Iterator[set[str]]:
    """Collects the damaged files that are met inside. An answer that was given without them cannot pass."""
    found: set[str] = set()
    token = _damage_notes.set((*_damage_notes.get(), found))
    try:
        yield found
    finally:
        _damage_notes.reset(token)


def _content(path: Folder) -> bytes:
    with io_errors(f"read {path}"):
        return path.read_bytes()


def _decode(data: bytes, read: Callable[["pq.ParquetFile"], T]) -> T:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return read(pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True))
    except _format_errors() as error:
        raise Corrupt(str(error)) from error


def _format_errors() -> tuple[type[Exception], ...]:
    """What bad bytes can raise. Other Arrow errors, such as a lack of memory, say nothing of the file."""
    import pyarrow as pa

    return OSError, ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowIndexError


def _footer_start(data: bytes) -> int:
    return len(data) - 8 - int.from_bytes(data[-8:-4], "little")


def _has_checksum(data: bytes) -> bool:
    """Whether the bytes carry a checksum. Raises `Corrupt` if it is wrong."""
    footer, view = _footer_start(data), memoryview(data)
    start = footer - 4 - len(CHECKSUM_MARK)
    if data[start : footer - 4] != CHECKSUM_MARK:
        return False
    if zlib.crc32(view[footer:], zlib.crc32(view[:start])) != int.from_bytes(view[footer - 4 : footer]):
        raise Corrupt("its bytes do not match their checksum")
    return True


def _describe(file: Entry) -> Part | Corrupt:
    try:
        part = peek(file.path, partial(_from_footer, file))
    except Corrupt as error:
        return error
    check_version(part.version, file.path)
    return part if "point_id" in part.columns else Corrupt("it holds no tcsweep rows")


def _from_footer(entry: Entry, file: "pq.ParquetFile") -> Part:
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
    columns = tuple(file.schema_arrow.names)
    return Part(entry.path, entry.size, footer.num_rows, columns, version, run_id, point_id)
