"""Writes one run's rows. A part appears whole or not at all, so the store is readable at every moment."""

import os
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from ...kernels.errors import Unavailable
from ...kernels.row import Row, Status
from . import parts, read_part
from .manifest import Manifest
from .schema import SCHEMA_VERSION, arrow_schema

_CONVERT_ROWS = 1024  # as dictionaries rows take ten times the memory, and a large batch stalls the driver
_PART_ROWS = 50_000


def new_run_id(now: datetime) -> str:
    """Sorts by time, and differs between two runs that begin in the same second."""
    return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def flush_interval_s(age_s: float) -> float:
    """A crash loses at most a twentieth of the work, and a night's run leaves under a thousand parts."""
    return min(max(age_s / 20, 1.0), 60.0)


@contextmanager
def sole_driver(run_dir: Path) -> Iterator[None]:
    """Holds the run's lock, which the operating system lets go of when this process dies."""
    lock = FileLock(run_dir / "_driver.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise Unavailable(f"run {run_dir.name} is still going: its driver is alive") from None
    except OSError as error:
        raise Unavailable(f"cannot write to {run_dir}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def salvage(run_dir: Path) -> Iterator[pa.Table]:
    """The intact parts. A damaged one is set aside, where no reader meets it, for its rows to be redone."""
    for path in parts(run_dir):
        if (table := read_part(path)) is None:
            path.rename(path.with_name(f"_{path.stem}.damaged"))
        else:
            yield table


class WriteError(Unavailable):
    """The disk is full, or has failed. The parts so far are intact."""


class Writer:
    """Use it under `sole_driver`."""

    def __init__(self, run_dir: Path, manifest: Manifest) -> None:
        self._run_dir = run_dir
        self._identity: Row = {
            "schema_version": SCHEMA_VERSION,
            "run_id": manifest.run_id,
            "tag": manifest.tag,
            "sweep": manifest.sweep,
        }
        self._rows: list[Row] = []
        self._batches: list[pa.RecordBatch] = []
        self._unstored: Counter[str] = Counter()
        self.stored: Counter[str] = Counter()  # this writer's rows on disk, by status
        self._began = self._flushed = time.monotonic()
        self._session = secrets.token_hex(2)  # a resumed run never reuses the name of a lost part
        self._number = len(parts(run_dir))

    def begin(self) -> None:
        """Gives a new run an empty part, since DuckDB refuses a pattern that matches no file."""
        if not self._number:
            self._write_part()

    def add(self, rows: Sequence[Row]) -> None:
        self._rows += rows
        self._unstored.update(Status(row["status"]).value for row in rows)
        if len(self._rows) >= _CONVERT_ROWS:
            self._convert()

    def flush_if_due(self) -> None:
        now = time.monotonic()
        overdue = now - self._flushed >= flush_interval_s(now - self._began)
        if overdue or self._unstored.total() >= _PART_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._unstored:
            self._convert()
            self._write_part()
            self.stored += self._unstored
            self._batches, self._unstored, self._flushed = [], Counter(), time.monotonic()

    def _convert(self) -> None:
        self._batches.append(to_batch([row | self._identity for row in self._rows]))
        self._rows = []

    def _write_part(self) -> None:
        draft = self._run_dir / "_part.tmp"
        table = pa.Table.from_batches(self._batches, arrow_schema())
        try:
            with draft.open("wb") as file:
                pq.write_table(table, file, compression="zstd", write_page_checksum=True)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(self._run_dir / f"part-{self._number:06d}-{self._session}.parquet")
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise WriteError(f"cannot write to {self._run_dir}: {error.strerror or error}") from None
        self._number += 1


def to_batch(rows: Sequence[Row]) -> pa.RecordBatch:
    if unknown := set().union(*rows).difference(arrow_schema().names):
        raise ValueError(f"there is no column {min(unknown)!r}")
    return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(arrow_schema())))
