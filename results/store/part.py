"""One part of a run: what its footer says, its rows, and whether it is corrupt or merely out of reach."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ...kernels.axes import near
from ...kernels.errors import BadInput
from .files import BucketPath, Entry, Folder, each, entries, failing_as, open_file
from .schema import SCHEMA_VERSION, arrow_schema, check_version

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

T = TypeVar("T")
F = TypeVar("F", Entry, "Part")

OLDER_OVERLAP = "if(workload = 'gemm', instruction = 'wgmma', NULL) AS overlap"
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
        """Checks every page, and warns if the part is damaged."""
        try:
            parse(self.path, lambda file: file.read(use_threads=False).validate(full=True))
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
    with failing_as(f"read {run_dir}"):
        return [entry for entry in entries(run_dir) if is_part(entry)]


def parts(run_dir: Folder) -> list[Folder]:
    return [entry.path for entry in part_files(run_dir)]


def sound_parts(files: Iterable[Entry], *, quiet: bool = False) -> list[Part]:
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
    return each(work, files) if is_remote(files) else [work(file) for file in files]


def is_remote(files: Sequence[F]) -> bool:
    return any(isinstance(file.path, BucketPath) for file in files)


def part_columns(run_dir: Folder) -> dict[Folder, list[str]]:
    return {part.path: list(part.columns) for part in sound_parts(part_files(run_dir))}


def read_part(path: Folder, columns: Sequence[str] | None = None) -> "pa.Table | None":
    """One part under today's schema, or None and a warning if it is damaged."""
    try:
        return parse(path, partial(rows_of, schema=schema_of(columns)))
    except Corrupt as error:
        return warn_damaged(path, error)


def parse(path: Folder, read: Callable[["pq.ParquetFile"], T]) -> T:
    """Raises `Corrupt` for the file's own fault, and `Unavailable` for that of the disk or the bucket."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Not every ArrowException: a lack of memory or of threads says nothing about the file.
    faults = (OSError, ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowIndexError)
    try:
        with open_file(path) as file:
            return read(pq.ParquetFile(file, page_checksum_verification=True))
    except faults:
        # pyarrow raises OSError for both. Once the bytes are in memory, only they can be at fault.
        data = content(path)
    try:
        return read(pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True))
    except faults as error:
        raise Corrupt(str(error)) from error


def content(path: Folder) -> bytes:
    with failing_as(f"read {path}"):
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
    return file.getvalue().to_pybytes()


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
        part = parse(file.path, partial(_footer, file))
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
