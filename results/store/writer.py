"""Writes one run's rows. Each part is written atomically, so the store is readable at every moment."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import pyarrow as pa

from ...kernels.row import Row
from .duplicates import deduplicate
from .fs import Entry, Folder, io_errors, put, with_retries
from .lock import WriteError, WriteLock
from .manifest import Manifest, StoredRun
from .part import SET_ASIDE, encode, intact_parts, parts
from .schema import SCHEMA_VERSION, arrow_schema

_CONVERT_ROWS = 1024  # as dictionaries rows take ten times the memory, and a large batch stalls the driver
_PART_ROWS = 50_000


def flush_interval_s(age_s: float) -> float:
    """The time between parts. A crash loses a twentieth of the work, and a night leaves under 1,000 parts."""
    return min(max(age_s / 20, 1.0), 60.0)


def recover(run_dir: Folder) -> tuple[Iterator[pa.Table], set[Entry]]:
    """The run's own rows, each once, and its damaged parts."""
    run = with_retries(partial(StoredRun.read, run_dir))
    intact = with_retries(partial(intact_parts, run.files))
    tables = (part.read(arrow_schema()) for part in deduplicate(run, intact))
    return tables, set(run.part_files) - {part.entry for part in intact}


def set_aside(damaged: Entry) -> None:
    """Hides a part whose rows are about to be measured again. Until then, every answer says that it lacks."""
    with io_errors(f"set {damaged.path} aside"):
        aside = damaged.folder / f"_{damaged.name.removesuffix('.parquet')}{SET_ASIDE}"
        with_retries(partial(damaged.path.replace, aside))  # pyright: ignore[reportArgumentType]


class Writer:
    """Collects rows into parts. The lock keeps it from writing to a bucket after its driver was replaced."""

    def __init__(self, run_dir: Folder, manifest: Manifest, lock: WriteLock | None = None) -> None:
        self._run_dir = run_dir
        self._put = lock.put if lock else put
        names: Row = {"run_id": manifest.run_id, "tag": manifest.tag, "sweep": manifest.sweep}
        self._identity: Row = names | {"schema_version": SCHEMA_VERSION}
        self._rows: list[Row] = []
        self._batches: list[pa.RecordBatch] = []
        # A sealed part keeps its name and rows. A write that failed may have arrived, and is safe to repeat.
        self._sealed: list[tuple[Folder, pa.Table]] = []
        self._background = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self.stored: Counter[str] = Counter()  # this writer's rows in the store, by status
        self._began = self._flushed = time.monotonic()
        self._session = secrets.token_hex(4)  # a resumed run never reuses the name of a lost part
        self._number = len(with_retries(lambda: parts(run_dir)))

    def begin(self) -> None:
        """Gives a new run an empty part, since DuckDB refuses a pattern that matches no file."""
        if not self._number:
            self._seal()
            self._write_sealed()

    def add(self, rows: Sequence[Row]) -> None:
        self._rows += rows
        if len(self._rows) >= _CONVERT_ROWS:
            self._convert()

    def flush_if_due(self) -> None:
        """Writes in a thread, so that the cards keep working while a bucket is slow or away."""
        if self._writing and not self._writing.done():
            return
        self._collect()
        now, rows = time.monotonic(), len(self._rows) + sum(map(len, self._batches))
        if rows >= _PART_ROWS or (rows and now - self._flushed >= flush_interval_s(now - self._began)):
            self._seal()
            self._writing = self._background.submit(self._write_sealed)

    def flush(self) -> None:
        self._collect()
        if self._rows or self._batches:
            self._seal()
        self._write_sealed()

    def _collect(self) -> None:
        """Waits for the thread's write, and raises its error."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _convert(self) -> None:
        self._batches.append(to_batch([row | self._identity for row in self._rows]))
        self._rows = []

    def _seal(self) -> None:
        self._convert()
        path = self._run_dir / f"part-{self._number:06d}-{self._session}.parquet"
        self._sealed.append((path, pa.Table.from_batches(self._batches, arrow_schema())))
        self._batches, self._flushed = [], time.monotonic()
        self._number += 1

    def _write_sealed(self) -> None:
        while self._sealed:
            path, table = self._sealed[0]
            with io_errors(f"write to {self._run_dir}", WriteError):
                self._put(path, encode(table), "_part.tmp")
            self.stored = self.stored + Counter(table["status"].to_pylist())
            del self._sealed[0]


def to_batch(rows: Sequence[Row]) -> pa.RecordBatch:
    if unknown := set().union(*rows).difference(arrow_schema().names):
        raise ValueError(f"there is no column {min(unknown)!r}")
    return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(arrow_schema())))
