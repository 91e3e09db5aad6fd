"""A reading: one point on one card, with its repeats folded into medians. Verdicts are made of these.

DuckDB cannot spill a median, so rows are copied to a temporary folder and judged in slices of whole points.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import TYPE_CHECKING

from ...kernels.errors import BadInput
from ..best import literal
from ..descriptions import POINT_COLUMNS
from ..queries import ask
from ..scratch import Scratch, bounded
from ..store import StoredRun, read_frame
from ..store.schema import Record

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection as Connection

SLICE_ROWS = 500_000
NOISE_MARGIN = 3  # a change counts when it is this many times the noise of its two readings
LAUNCH_JITTER_US = 0.25  # a whole launch's time moves by this much between healthy runs
_MAD_TO_SIGMA = 1.4826
_STRAY_NOISE = 0.02  # undisturbed samples scatter by less
_WORST_FIRST = ["rejected", "failed", "ok", "infeasible", "unsupported"]
_SIDE_ROWS = 2**40  # B's rows are numbered from here, after A's
# Parquet that is quick to write: it is read at once, and row groups of this size stay in the CPU's cache.
PLAIN = """FORMAT parquet, COMPRESSION uncompressed, WRITE_BLOOM_FILTER false, ROW_GROUP_SIZE 8192,
    DICTIONARY_SIZE_LIMIT 256"""

MACROS = f"""
-- A relative standard deviation that a few outliers do not move. Fewer than three values have none.
CREATE MACRO relative(deviation, centre, size) AS if(size >= 3, {_MAD_TO_SIGMA} * deviation / centre, 0);
CREATE MACRO spread(x) AS relative(mad(x), median(x), count(x));
-- The change that noise or a launch's jitter could explain. A rise is the fall that it would be, seen from B.
CREATE MACRO doubt(change, noise, whole, time_us) AS greatest(
    {NOISE_MARGIN} * noise * greatest(1, 1 + change), if(whole, {LAUNCH_JITTER_US} / time_us, 0));
"""

_WORK = "coalesce(nullif(fma_per_clk_per_sm, 0), nullif(bytes_per_clk_per_sm, 0))"
_SMS = "coalesce(nullif(sms_used, 0), sm_count)"
_MEASURES = {
    "tflops": "nullif(tflops, 0)",
    # Work per second, in a unit that holds within one point.
    "speed": f"""coalesce(
        nullif(tflops, 0), {_WORK} * nullif(sm_clock_mhz, 0) * coalesce({_SMS}, 1),
        1 / nullif(time_us, 0))""",
    "work": _WORK,
    "clock": "nullif(sm_clock_mhz, 0)",
    "time_us": "nullif(time_us, 0)",
    "sms": f"{_SMS}::DOUBLE",
    # A burst's time is a median, which a slow stray sample does not move, though its `noise` would excuse any
    # change. A quick one is no stray: a disturbance only adds time, so then the median itself is in doubt.
    "noise": f"""if(
        noise > {_STRAY_NOISE} AND whole AND len(samples_us) >= 3 AND mode IS DISTINCT FROM 'sustained',
        least(noise, greatest(
            {_STRAY_NOISE},
            relative(list_mad(samples_us), list_median(samples_us), len(samples_us)),
            1 - list_min(samples_us) / list_median(samples_us))),
        coalesce(noise, 0))""",
}
MEASURES = tuple(_MEASURES)
FACTS = ("point_id", "gpu_uuid", "gpu_name", "sass_hash", "sm_count", "status", "verified", "whole")
_HASHED = ("point", "point_id", "gpu_uuid", "gpu_name", "sass_hash")
SOURCES = (
    *("workload", "tflops", "fma_per_clk_per_sm", "bytes_per_clk_per_sm", "sm_clock_mhz", "time_us", "noise"),
    *("sms_used", "event_time_us", "samples_us", "mode", "grid_blocks", "blocks_per_sm"),
)
_CHECKED = (  # the columns whose checksums are verified in a store of any size
    *("point_id", "gpu_uuid", "status", "verified", "tflops", "fma_per_clk_per_sm", "bytes_per_clk_per_sm"),
    *("sm_clock_mhz", "time_us", "noise", "sms_used"),
)
# What a stored row gives to a reading. It needs the column `whole`.
MEASURED = ", ".join(f"CASE WHEN status = 'ok' THEN {sql} END AS {name}" for name, sql in _MEASURES.items())


def pooled(name: str, rows: str, keys: str) -> str:
    """Makes a view with a reading for each value of the keys: the medians, and the rest from the first row of
    the worst status, so that one wrong answer or failure is not outvoted. Lone rows pass straight through."""
    medians = ", ".join(f"median({one}) AS {one}" for one in MEASURES)
    kept = ", ".join(f"if(status = 'ok', pool.{one}, NULL) AS {one}" for one in MEASURES if one != "noise")
    return f"""
    CREATE OR REPLACE TABLE {name}_pooled AS
    WITH several AS MATERIALIZED (SELECT {keys} FROM {rows} GROUP BY ALL HAVING count(*) > 1),
    pool AS (
        SELECT arg_min(place, list_position({_WORST_FIRST}, status) * {2 * _SIDE_ROWS} + place) AS place,
            {medians}, spread(if(whole, speed, coalesce(work, speed))) AS scatter,
            min(gpu_uuid) FILTER (status = 'ok') = max(gpu_uuid) FILTER (status = 'ok') AS is_one_card,
            bool_and(verified IS TRUE) FILTER (status = 'ok') AS verified
        FROM {rows} SEMI JOIN several USING ({keys}) GROUP BY {keys})
    SELECT lead.* REPLACE ({kept}, greatest(pool.noise, scatter) AS noise,
        if(is_one_card OR status <> 'ok', gpu_uuid, NULL) AS gpu_uuid,
        if(status = 'ok', nullif(pool.verified, false), lead.verified) AS verified)
    FROM {rows} lead JOIN pool USING (place);
    CREATE OR REPLACE VIEW {name} AS
    FROM {rows} ANTI JOIN {name}_pooled USING ({keys}) UNION ALL FROM {name}_pooled"""


def copy_rows(
    scratch: Scratch, sides: Mapping[str, Sequence[StoredRun]], more: Sequence[str], b_may_be_empty: bool
) -> dict[str, int]:
    """Copies the rows that real cards wrote, with `more` of their columns, and counts those of each side."""
    columns = ", ".join(dict.fromkeys([*FACTS, *more]))

    def copy(side: str, connection: "Connection") -> int:
        copying = f"""{MACROS}
            COPY (SELECT {columns}, {MEASURED} FROM _ranked
                  WHERE gpu_uuid IS NOT NULL AND status <> 'predicted')
            TO {scratch.path(f"{side}.parquet")} ({PLAIN})"""
        [(count,)] = bounded(connection, share=1 / len(sides)).execute(copying).fetchall()
        if not count:
            has_rows = bool(connection.sql("FROM results LIMIT 1").fetchall())
            _require_rows(sides[side], has_rows, b_may_be_empty and side == "b")
        return count

    # Side by side, because checksums are verified on one core.
    with ThreadPoolExecutor() as pool:
        counts = pool.map(lambda side: ask(sides[side], partial(copy, side), checked=_CHECKED), sides)
        return dict(zip(sides, counts, strict=True))


def rows_view(scratch: Scratch, sides: Iterable[str] = "ab") -> str:
    """Makes `rows`: the copied ones, each with its `side` and its `place` in the order of storing."""
    selects = [
        f"""SELECT {literal(side)} AS side, {_SIDE_ROWS * (side == "b")} + file_row_number AS place, *
            FROM read_parquet({scratch.path(f"{side}.parquet")}, hive_partitioning = false)"""
        for side in sides
    ]
    return f"{MACROS} CREATE VIEW rows AS {' UNION ALL BY NAME '.join(selects)}"


def slices(scratch: Scratch, connection: "Connection", rows: str, count: int) -> Iterator[int]:
    """Makes `slice` some of the `count` rows at a time, and `readings` their readings.

    `rows` must have a `point`, all of whose rows come in one slice. Texts are slow, so a slice has their
    hashes in their stead, and `place` leads back to them.
    """
    hashed = [f"if({name} IS NULL, NULL, hash({name})) AS {name}" for name in _HASHED]
    columns = ", ".join(["side", "place", *hashed, *(one for one in FACTS if one not in _HASHED), *MEASURES])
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
        connection.execute(
            f"""CREATE OR REPLACE VIEW slice AS {source};
            {pooled("readings", "slice", "side, point, gpu_uuid")}"""
        )
        yield number


def read_rows(runs: Sequence[StoredRun], more_columns: Sequence[str] = ()) -> "pd.DataFrame":
    """The rows that real cards wrote, in memory. A run with none is bad input."""
    names = [*POINT_COLUMNS, *FACTS[:-1], *SOURCES, "host", "reason", *more_columns]
    rows = read_frame(runs, names)
    measured = rows.loc[rows["gpu_uuid"].notna() & (rows["status"] != "predicted")]
    if measured.empty:
        _require_rows(runs, not rows.empty, False)
    return measured


def _require_rows(runs: Sequence[StoredRun], has_predictions: bool, may_be_empty: bool) -> None:
    if has_predictions or not may_be_empty:
        holds = "only predictions" if has_predictions else "no rows"
        raise BadInput(f"the run {runs[-1].id} holds {holds}, and a verdict needs measurements")


def middle(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def records(frame: "pd.DataFrame") -> list[Record]:
    """The rows as dictionaries, with None for every null."""
    values = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    names = list(frame.columns)
    return [dict(zip(names, row, strict=True)) for row in values]
