"""One Parquet part of a run: its rows, and whether it is damaged or merely out of reach."""

import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..lazy import np, pa, pq
from .cache import local_copy
from .fs import Entry, Folder, io_errors, listing, thread_map, threads_for
from .schema import NewerSchema, arrow_schema, check_version, workloads_filling

# Before format 3 there was no column `overlap`, and this instruction's launches always overlapped.
ALWAYS_OVERLAPPED = "wgmma"
# This and a CRC-32 of the rest of the file stand before the footer, where no other reader looks.
CHECKSUM_MARK = b"tcsweep.crc32"
SET_ASIDE = ".damaged"  # ends the name of a part whose rows were measured again
_OPEN_BYTES = 16 * 2**20  # so many stay in memory, where they need not be read and parsed again
_damage_notes: ContextVar[tuple[set[str], ...]] = ContextVar("damage_notes", default=())


class StoreWarning(UserWarning):
    """The store is read as it should be, but holds something that its owner should know of."""


class DamagedFile(StoreWarning):
    """A file of the store was read, makes no sense, and is left out."""


@dataclass(frozen=True, eq=False)
class Part:
    """A part whose bytes match their checksum, or in an older one those of its pages."""

    entry: Entry
    rows: int
    schema: "pa.Schema"
    version: int | None  # this and the next two are None in a part without rows
    run_id: str | None
    first_point_id: str | None
    opened: "pq.ParquetFile | pa.Table | None" = None
    is_counted: "np.ndarray | None" = None  # for each row, where another part has some of them too

    @property
    def path(self) -> Folder:
        return self.entry.path

    def read(self, schema: "pa.Schema") -> "pa.Table":
        """The rows that count, under the schema. A column that the part lacks is null."""
        source: Any = _open(_content(self.entry)) if self.opened is None else self.opened
        select = source.select if isinstance(source, pa.Table) else partial(source.read, use_threads=False)
        stored, names = set(self.schema.names), schema.names
        table = select([name for name in names if name in stored])
        if table.schema != schema:
            columns = dict(zip(table.column_names, table.columns, strict=True))
            if "overlap" in names and "overlap" not in stored and "instruction" in stored:
                workloads = workloads_filling("overlap")
                columns["overlap"] = [
                    row["instruction"] == ALWAYS_OVERLAPPED if row["workload"] in workloads else None
                    for row in select(["workload", "instruction"]).to_pylist()
                ]
            table = pa.table([columns.get(name, pa.nulls(self.rows)) for name in names], schema=schema)
        return table if self.is_counted is None else table.filter(self.is_counted)


def is_part(entry: Entry) -> bool:
    return entry.name.startswith("part-") and entry.name.endswith(".parquet") and not entry.is_dir


def parts(run_dir: Folder) -> list[Folder]:
    return [entry.path for entry in listing(run_dir) if is_part(entry)]


def intact_parts(entries: Iterable[Entry], *, quiet: bool = False) -> list[Part]:
    """The intact parts among the entries. Refuses a newer schema, and only then warns of the others."""
    files = list(filter(is_part, entries))
    is_small = sum(file.size for file in files) <= _OPEN_BYTES
    threads = threads_for((file.folder for file in files), on_disk=1 if is_small else 4)
    found = thread_map(partial(_checked, stays_open=is_small), files, threads)
    for file, outcome in zip(files, found, strict=True):
        if not (isinstance(outcome, Part) or quiet):
            warn_damaged(file.path, outcome)
    return [part for part in found if isinstance(part, Part)]


def encode(table: "pa.Table") -> bytes:
    """A part's bytes, with their checksum."""
    file = pa.BufferOutputStream()
    pq.write_table(table, file, compression="zstd", write_page_checksum=True, row_group_size=32_768)
    data = file.getvalue().to_pybytes()
    footer = _footer_start(data)
    return data[:footer] + CHECKSUM_MARK + zlib.crc32(data).to_bytes(4) + data[footer:]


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


def _content(file: Entry) -> bytes:
    with io_errors(f"read {file.path}"):
        return local_copy(file).read_bytes()


def _open(data: bytes) -> "pq.ParquetFile":
    return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=not _has_checksum(data))


def _footer_start(data: bytes) -> int:
    return len(data) - 8 - int.from_bytes(data[-8:-4], "little")


def _has_checksum(data: bytes) -> bool:
    footer = _footer_start(data)
    return data[footer - 4 - len(CHECKSUM_MARK) : footer - 4] == CHECKSUM_MARK


def _checked(entry: Entry, stays_open: bool) -> Part | Exception:
    """The part, or what is wrong with its bytes. A fault of the disk or the bucket is raised instead."""
    data = _content(entry)
    try:
        part = _described(entry, data)
    except NewerSchema:
        raise
    # Other Arrow errors, such as a lack of memory, say nothing of the file.
    except (OSError, ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowIndexError) as error:
        return error
    return part if stays_open else replace(part, opened=None)


def _described(entry: Entry, data: bytes) -> Part:
    footer, view = _footer_start(data), memoryview(data)
    if _has_checksum(data):
        checksum = zlib.crc32(view[footer:], zlib.crc32(view[: footer - 4 - len(CHECKSUM_MARK)]))
        if checksum != int.from_bytes(view[footer - 4 : footer]):
            raise ValueError("its bytes do not match their checksum")
    file = _open(data)
    schema, rows, table = file.schema_arrow, file.metadata.num_rows, None
    if rows and not _has_checksum(data):
        table = file.read(use_threads=False)
        table.validate(full=True)
    identity = ("schema_version", "run_id", "point_id")
    first = file.read_row_group(0, identity, use_threads=False)[:1].to_pylist()[0] if rows else {}
    part = Part(entry, rows, schema, *map(first.get, identity), opened=file if table is None else table)
    check_version(part.version, entry.path)
    if "point_id" not in schema.names:
        raise ValueError("it holds no tcsweep rows")
    if table is not None:
        part.read(arrow_schema())  # which fails if a column has a type that today's cannot hold
    return part
