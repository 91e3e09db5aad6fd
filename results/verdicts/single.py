"""Readings as objects, for programs that judge a few themselves. The rules are those of the SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..best import with_whole
from ..scratch import Scratch, fetch
from ..store.schema import Record, arrow_schema
from .readings import FACTS, MACROS, MEASURED, MEASURES, SOURCES, pooled, records
from .rules import CHANGES, Thresholds, judged

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, slots=True)
class Reading:
    row: Record  # the repeat whose status stands for them all
    gpu_uuid: str | None  # None when several cards are pooled
    tflops: float | None
    speed: float | None
    work: float | None
    clock: float | None
    noise: float
    time_us: float | None = None
    sms: float | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in ("point_id", "gpu_name", "sm_count", "status"):
            raise AttributeError(name)
        return self.row[name]

    @classmethod
    def of(cls, row: Record) -> "Reading":
        return _read([row], "FROM rows")[0]

    @classmethod
    def pooled(cls, group: Sequence["Reading"]) -> "Reading":
        sql = f"{pooled('folded', '(SELECT *, 0 AS one FROM rows)', 'one')}; FROM folded"
        return _read([one.row for one in group], sql, group)[0]


def readings(rows: "pd.DataFrame") -> list[Reading]:
    return _read(
        records(rows), f"{pooled('folded', 'rows', 'point_id, gpu_uuid')}; FROM folded ORDER BY place"
    )


def judge(a: Reading | None, b: Reading | None, limits: Thresholds) -> tuple[str, str | None]:
    """The verdict on B against A, and its cause."""
    given = [one for one in (a, b) if one]
    sides = (
        f"(FROM rows WHERE {bool(a)} AND place = 0) a FULL JOIN (FROM rows WHERE place = {int(bool(a))}) b"
    )
    sql = judged(f"(SELECT {CHANGES} FROM {sides} ON true)", limits)
    [line] = _ask([one.row for one in given], sql, given)
    return line["verdict"], line["cause"]


def spread(values: Sequence[float]) -> float:
    return _ask(
        [{"tflops": value, "status": "ok"} for value in values], "SELECT spread(tflops) AS it FROM rows"
    )[0]["it"]


def _read(rows: Sequence[Record], sql: str, given: Sequence[Reading] = ()) -> list[Reading]:
    made = []
    for line in _ask(rows, sql, given):
        measures = {name: line[name] for name in MEASURES} | {"noise": line["noise"] or 0.0}
        made.append(Reading(rows[line["place"]], line["gpu_uuid"], **measures))
    return made


def _ask(rows: Sequence[Record], sql: str, given: Sequence[Reading] = ()) -> list[Record]:
    """`rows` in the SQL has the rows' measures, or those of the readings that are `given` for them."""
    import pyarrow as pa

    schema = pa.schema([field for field in arrow_schema() if field.name in (*FACTS, *SOURCES)])
    table = pa.Table.from_pylist(list(rows), schema).append_column(
        "place", pa.array(range(len(rows)), "int64")
    )
    for name in MEASURES if given else ():
        table = table.append_column(
            f"given_{name}", pa.array([getattr(one, name) for one in given], "float64")
        )
    measures = ", ".join(f"given_{name} AS {name}" for name in MEASURES) if given else MEASURED
    with Scratch().connect() as connection:
        made = f"SELECT place, {', '.join(FACTS)}, {measures} FROM ({with_whole()})"
        connection.register("results", table).execute(f"{MACROS} CREATE TABLE rows AS {made}")
        return fetch(connection, sql)
