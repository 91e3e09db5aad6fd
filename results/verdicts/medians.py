"""Folds the repeats of each point on each GPU into medians, of which verdicts are made.

DuckDB cannot spill a median, so rows are copied to a temporary folder and judged in slices of entire points.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from .. import sql
from ..db import Connection, Scratch
from ..queries import ask
from ..store import StoredRun
from ..store.fs import thread_map
from ..store.part import noting_damage
from . import no_measurements, note_lost_manifests

SLICE_ROWS = 500_000

_FIRST_ROW_ID = {"a": 0, "b": 2**40}
_FACTS = ("point_id", "gpu_uuid", "gpu_name", "status", "verified", "by_time", "is_predicted")
MEASURES = ("rate", "work", "clock", "sms", "time_us", "noise")


def copy_rows(
    scratch: Scratch, sides: Mapping[str, Sequence[StoredRun]], columns: Mapping[str, Sequence[str]]
) -> dict[str, int]:
    """Copies the rows, with each side's further `columns`, and counts them."""

    def copy(side: str, connection: Connection) -> int:
        measures = sql.load("verdict_inputs", columns=list(dict.fromkeys([*_FACTS, *columns[side]])))
        return scratch.write(connection, measures, f"{side}.parquet")

    def read(side: str) -> int:
        return ask(sides[side], partial(copy, side), ranks=False, share=1 / len(sides))

    with noting_damage() as damaged:
        note_lost_manifests([run for runs in sides.values() for run in runs])
        counts = dict(zip(sides, thread_map(read, sides), strict=True))
    if counts.get("a") == 0 and not damaged:
        raise no_measurements(sides["a"], has_predictions=False)
    return counts


def rows_view(scratch: Scratch, sides: Iterable[str] = "ab") -> str:
    """SQL that makes `rows`: the copied ones, each with its `side` and a `row_id` in the order of storing."""
    selects = [
        f"SELECT '{side}' AS side, {_FIRST_ROW_ID[side]} + file_row_number AS row_id, * "
        f"FROM {scratch.read(f'{side}.parquet')}"
        for side in sides
    ]
    return f"{sql.load('judging')} CREATE VIEW rows AS {' UNION ALL BY NAME '.join(selects)}"


def pooled(name: str, rows: str, keys: str, measures: Sequence[str], max_dip: float) -> str:
    """SQL that makes the table `name`, with one row of medians for each value of the keys."""
    medians = [f"if(status = 'ok', pool.{one}, NULL) AS {one}" for one in measures if one != "noise"]
    columns = {"measures": "|".join(measures), "medians": medians}
    return sql.load("medians", name=name, rows=rows, keys=keys, max_dip=float(max_dip), **columns)


def slices(
    scratch: Scratch,
    connection: Connection,
    rows: str,
    count: int,
    measures: Sequence[str],
    *more: str,
    max_dip: float,
) -> Iterator[int]:
    """Makes `slice` some of the `count` rows at a time, and `medians` the medians of their `measures`.

    `rows` must have a `point`, all of whose rows come in one slice. Texts are slow, so a slice has their
    hashes instead, and `row_id` leads back to them.
    """
    hashes = [f"hash({name}) AS {name}" for name in ("point", "gpu_name")]
    hashes.append("hash(coalesce(gpu_uuid, gpu_name)) AS gpu_uuid")  # a prediction has none
    columns = ", ".join(["side, row_id, status, verified, by_time, follows_clock", *hashes, *measures, *more])
    narrow = f"SELECT {columns} FROM ({rows})"
    if count <= SLICE_ROWS:
        connection.execute(f"CREATE TABLE only_slice AS {narrow}")
        sources = ["only_slice"]
    else:
        numbered = f"SELECT *, point % {-(-count // SLICE_ROWS)} AS part FROM ({narrow})"
        connection.execute("SET partitioned_write_flush_threshold = 32768")  # stays in the CPU's cache
        scratch.write(connection, numbered, "slices", "PARTITION_BY part")
        sources = [scratch.read(f"slices/{one.name}/*") for one in (scratch.folder / "slices").iterdir()]
    for number, source in enumerate(sources):
        connection.execute(f"CREATE OR REPLACE VIEW slice AS FROM {source}")
        connection.execute(pooled("medians", "slice", "side, point, gpu_uuid", measures, max_dip))
        yield number
