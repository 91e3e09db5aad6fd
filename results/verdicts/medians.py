"""Readings, of which verdicts are made: one point on one card, with its repeats folded into medians.

DuckDB cannot spill a median, so rows are copied to a temporary folder and judged in slices of whole points.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ...kernels.errors import BadInput, Exit
from .. import sql
from ..db import Scratch
from ..queries import ask
from ..sql import literal
from ..store import StoredRun
from ..store.fs import thread_map

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

SLICE_ROWS = 500_000
LAUNCH_JITTER_US = 0.25  # a whole launch's time moves by this much between healthy runs
# Parquet that is quick to write: it is read at once, and row groups of this size stay in the CPU's cache.
PLAIN = """FORMAT parquet, COMPRESSION uncompressed, WRITE_BLOOM_FILTER false, ROW_GROUP_SIZE 8192,
    DICTIONARY_SIZE_LIMIT 256"""

_SIDE_ROWS = 2**40  # B's rows are numbered from here, after A's
_MEASURES = ("rate", "per_cycle", "work", "clock", "sms", "tflops", "time_us", "noise")
_TEXTS = ("point_id", "gpu_uuid", "gpu_name")
_FACTS = ("sm_count", "status", "verified", "whole")


class Verdict:
    """What `compare`, `fleet` and `reproduce` return."""

    @property
    def exit_code(self) -> Exit:
        raise NotImplementedError

    @property
    def passed(self) -> bool:
        return self.exit_code == Exit.PASSED


def require_fraction(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise BadInput(f"the {name} is {value}; give a fraction, such as 0.05 for 5%")


def copy_rows(
    scratch: Scratch, sides: Mapping[str, Sequence[StoredRun]], more: Sequence[str]
) -> dict[str, int]:
    """Copies the rows that real cards wrote, with `more` of their columns, and counts those of each side."""
    measures = sql.load("measures", columns=", ".join(dict.fromkeys([*_TEXTS, *_FACTS, *more])))

    def copy(side: str, connection: "Connection") -> int:
        copying = f"COPY ({measures}) TO {scratch.path(f'{side}.parquet')} ({PLAIN})"
        [(count,)] = connection.execute(copying).fetchall()
        has_predictions = not count and bool(connection.sql("FROM results LIMIT 1").fetchall())
        if has_predictions or (not count and side == "a"):
            raise no_measurements(sides[side][-1], has_predictions)
        return count

    counts = thread_map(
        lambda side: ask(sides[side], partial(copy, side), ranks=False, share=1 / len(sides)), sides
    )
    return dict(zip(sides, counts, strict=True))


def no_measurements(run: StoredRun, has_predictions: bool) -> BadInput:
    holds = "only predictions" if has_predictions else "no rows"
    return BadInput(f"the run {run.id} holds {holds}, and a verdict needs measurements")


def rows_view(scratch: Scratch, sides: Iterable[str] = "ab") -> str:
    """Makes `rows`: the copied ones, each with its `side` and its `place` in the order of storing."""
    selects = [
        f"""SELECT {literal(side)} AS side, {_SIDE_ROWS * (side == "b")} + file_row_number AS place, *
            FROM read_parquet({scratch.path(f"{side}.parquet")}, hive_partitioning = false)"""
        for side in sides
    ]
    macros = sql.load("judging", launch_jitter_us=LAUNCH_JITTER_US)
    return f"{macros} CREATE VIEW rows AS {' UNION ALL BY NAME '.join(selects)}"


def pooled(name: str, rows: str, keys: str) -> str:
    """Makes the view `name`, with a reading for each value of the keys."""
    medians = ", ".join(f"if(status = 'ok', pool.{one}, NULL) AS {one}" for one in _MEASURES[:-1])
    return sql.load("medians", name=name, rows=rows, keys=keys, measures=list(_MEASURES), medians=medians)


def slices(
    scratch: Scratch, connection: "Connection", rows: str, count: int, more: Sequence[str] = ()
) -> Iterator[int]:
    """Makes `slice` some of the `count` rows at a time, and `readings` their readings.

    `rows` must have a `point`, all of whose rows come in one slice. Texts are slow, so a slice has their
    hashes in their stead, and `place` leads back to them.
    """
    hashed = [f"if({name} IS NULL, NULL, hash({name})) AS {name}" for name in ("point", "sass_hash", *_TEXTS)]
    columns = ", ".join(["side", "place", *hashed, *_FACTS, *_MEASURES, "follows_clock", *more])
    sources = ["FROM whole"]
    if count <= SLICE_ROWS:
        connection.execute(f"CREATE TABLE whole AS SELECT {columns} FROM ({rows})")
    else:
        connection.execute(
            f"""COPY (SELECT *, point % {-(-count // SLICE_ROWS)} AS part
                  FROM (SELECT {columns} FROM ({rows})))
            TO {scratch.path("slices")} ({PLAIN}, PARTITION_BY part)"""
        )
        sources = [
            f"FROM read_parquet({literal(str(folder / '*'))}, hive_partitioning = false)"
            for folder in (scratch.folder / "slices").iterdir()
        ]
    for number, source in enumerate(sources):
        connection.execute(f"CREATE OR REPLACE VIEW slice AS {source}")
        connection.execute(pooled("readings", "slice", "side, point, gpu_uuid"))
        yield number
