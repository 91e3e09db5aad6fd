"""Folds the repeats of each point on each GPU into medians, of which verdicts are made.

DuckDB cannot spill a median, so rows are copied to a temporary folder and judged in slices of entire points.
"""

import glob
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .. import db, sql
from ..db import Connection
from ..queries import ask
from ..store import StoredRun, noting_damage
from ..store.fs import thread_map
from . import no_measurements, note_lost_manifests

SLICE_ROWS = 500_000

_FIRST_ROW_ID = {"a": 0, "b": 2**40}
_FACTS = ("point_id", "gpu_uuid", "gpu_name", "status", "verified", "by_time", "is_predicted")
MEASURES = ("rate", "work", "clock", "sms", "time_us", "noise")
_SLICED = """side, row_id, status, verified, by_time, follows_clock, hash(point) AS point,
    hash(gpu_name) AS gpu_name, hash(coalesce(gpu_uuid, gpu_name)) AS gpu_uuid"""  # a prediction has no UUID
# Such a file is read at once, and row groups of this size stay in the CPU's cache.
_QUICK_PARQUET = """FORMAT parquet, COMPRESSION uncompressed, WRITE_BLOOM_FILTER false, ROW_GROUP_SIZE 8192,
    DICTIONARY_SIZE_LIMIT 256"""


class Sides:
    """The rows of side `b` and of its baseline `a`, in a temporary folder that lasts as long as this."""

    def __init__(self, runs: Mapping[str, Sequence[StoredRun]], columns: Mapping[str, Sequence[str]]) -> None:
        """Copies each side's rows, with its further `columns`, and counts them."""
        self.folder = Path(tempfile.mkdtemp(prefix="tcsweep-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

        def copy(side: str) -> int:
            rows = sql.load("verdict_inputs", columns=list(dict.fromkeys([*_FACTS, *columns[side]])))
            return ask(runs[side], lambda own: self.write(own, rows, side), ranks=False, share=1 / len(runs))

        with noting_damage() as damaged:
            note_lost_manifests([run for side in runs.values() for run in side])
            self.counts = dict(zip(runs, thread_map(copy, runs), strict=True))
        if self.counts.get("a") == 0 and not damaged:
            raise no_measurements(runs["a"], has_predictions=False)

    def write(self, connection: Connection, query: str, name: str, *options: str) -> int:
        """Writes the query's answer to a Parquet file in the folder, and returns the number of its rows."""
        target = f"{sql.literal(str(self.folder / name))} ({', '.join([_QUICK_PARQUET, *options])})"
        [(count,)] = connection.execute(f"COPY ({query}) TO {target}").fetchall()
        return count

    def pattern(self, name: str) -> str:
        """SQL for a pattern of files in the folder."""
        return sql.literal(f"{glob.escape(str(self.folder))}/{name}")

    def read(self, name: str) -> str:
        return f"read_parquet({self.pattern(name)}, hive_partitioning = false)"

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A database with `rows`, each of which has its `side` and a `row_id` in the order of storing."""
        selects = [
            f"SELECT '{side}' AS side, {first} + file_row_number AS row_id, * FROM {self.read(side)}"
            for side, first in _FIRST_ROW_ID.items()
            if side in self.counts
        ]
        with db.connect() as connection:
            connection.execute(f"CREATE VIEW rows AS {' UNION ALL BY NAME '.join(selects)}")
            yield connection.execute(sql.load("judging"))

    def slices(
        self, connection: Connection, rows: str, measures: Sequence[str], more: Sequence[str], max_dip: float
    ) -> Iterator[int]:
        """Makes `slice` some of the rows at a time, and `medians` the medians of their `measures`.

        `rows` must have a `point`, all of whose rows come in one slice. Texts are slow, so a slice has their
        hashes instead, and `row_id` leads back to them.
        """
        narrow = f"SELECT {', '.join([_SLICED, *measures, *more])} FROM ({rows})"
        count = sum(self.counts.values())
        if count <= SLICE_ROWS:
            connection.execute(f"CREATE TABLE only_slice AS {narrow}")
            sources = ["only_slice"]
        else:
            numbered = f"SELECT *, point % {-(-count // SLICE_ROWS)} AS part FROM ({narrow})"
            connection.execute("SET partitioned_write_flush_threshold = 32768")  # stays in the CPU's cache
            self.write(connection, numbered, "slices", "PARTITION_BY part")
            sources = [self.read(f"slices/{one.name}/*") for one in (self.folder / "slices").iterdir()]
        for number, source in enumerate(sources):
            connection.execute(f"CREATE OR REPLACE VIEW slice AS FROM {source}")
            connection.execute(pooled("medians", "slice", "side, point, gpu_uuid", measures, max_dip))
            yield number


def pooled(name: str, rows: str, keys: str, measures: Sequence[str], max_dip: float) -> str:
    """SQL that makes the table `name`, with one row of medians for each value of the keys."""
    medians = [f"if(status = 'ok', pool.{one}, NULL) AS {one}" for one in measures if one != "noise"]
    columns = {"measures": "|".join(measures), "medians": medians}
    return sql.load("medians", name=name, rows=rows, keys=keys, max_dip=float(max_dip), **columns)
