"""The rows that a report is made of, with the few derived columns that findings and charts share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from ...kernels.errors import BadInput
from ...kernels.hardware.dtypes import DTYPES
from ...kernels.workloads import WORKLOADS
from ..best import FORM, PLACE, filled
from ..db import Scratch
from ..descriptions import POINT_COLUMNS, describe, number, rate_unit
from ..queries import ask
from ..sql import literal
from ..store import Store, StoredRun
from ..store.schema import Record

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

T = TypeVar("T")

GPU = ["predicted", "gpu_name"]  # a model's predictions never share a group with its measurements
INSTRUCTION = ["instruction", "shape", "input_type", "accumulate_type"]
FMA, BYTES = "fma_per_clk_per_sm", "bytes_per_clk_per_sm"  # a loop's `rate_column`
GEMM_CONDITIONS = [
    "input_type",
    "accumulate_type",
    "output_type",
    "mode",
    "fill",
    "cache",
    "params",
    *FORM,
    "overlap",
]
CONTEST = "(counts AND status = 'ok' AND baseline IS NOT NULL AND tflops IS NOT NULL)"  # as GEMMs have cuBLAS

_COLUMNS = (
    *POINT_COLUMNS,
    *("run_id", "point_id", "repeat", "m", "n", "k", "gpu_uuid", "gpu_name", "arch", "host"),
    *("gpu_model", "tag", "driver_version", "nvrtc_version"),
    *("status", "reason", "path", "warps_per_sm", "occupancy", "bound", "tflops", "time_us"),
    *("whole", "on_zeros", "unverified", "rate_column", "speed", "counts", "kernel"),
    *("peak_fma_per_clk_per_sm", "model_fma_per_clk_per_sm", BYTES, "sm_clock_mhz", "power_w"),
    *("problem_id", "config", "step"),
    *("gb_per_s", "fraction_of_roof", "roof_tflops", "roof_gb_per_s"),
)
_DERIVED = """
    status = 'predicted' OR (gpu_uuid IS NULL AND status <> 'ok') AS predicted,
    CASE status WHEN 'ok' THEN fma_per_clk_per_sm WHEN 'predicted' THEN model_fma_per_clk_per_sm END AS rate,
    nullif(array_to_string(flags, ', '), '') AS flags,
    nullif(array_to_string(throttle_reasons, ', '), '') AS throttle_reasons
"""


def define(connection: "Connection", where: str | None) -> int:
    """Makes the view `rows`, and counts them. `rate` is FMA/clk/SM: the measurement, or the model's on a row
    that is `predicted`. Of any rows, the one with the least `place` is the best."""
    bases = {name: one.baseline[0] for name, one in WORKLOADS.items() if one.baseline}
    baselines = " ".join(f"WHEN {literal(name)} THEN {literal(base)}" for name, base in bases.items())
    columns = ", ".join(f"{filled(name)} AS {name}" if name in FORM else name for name in _COLUMNS)
    connection.execute(
        f"""CREATE VIEW rows AS
        SELECT {columns}, {_DERIVED}, CASE workload {baselines} END AS baseline, {PLACE} AS place
        FROM _ranked"""
    )
    [(count,)] = connection.sql("SELECT count(*) FROM rows").fetchall()
    if not count:
        raise BadInput(f"no row matches {where!r}" if where else "these runs hold no rows yet")
    return count


def frame(connection: "Connection", source: str = "rows") -> pd.DataFrame:
    """The best first, with `place` as a number."""
    table = connection.sql(f"FROM {source}").to_arrow_table().sort_by("place")
    return table.drop_columns("place").to_pandas().assign(place=np.arange(len(table)))


def read(store: Store, runs: Sequence[StoredRun], where: str | None) -> pd.DataFrame:
    """Every row, in memory. The runs know their store."""

    def question(connection: "Connection") -> pd.DataFrame:
        define(connection, where)
        return frame(connection)

    return ask(runs, question, where=where)


@contextmanager
def as_view(rows: pd.DataFrame) -> Iterator["Connection"]:
    """A connection in which these are the `rows`."""
    with Scratch().connect() as connection:
        yield connection.register("given", pa.table(rows)).execute("CREATE TABLE rows AS FROM given")


def best_rows(source: str, keys: str) -> str:
    """`best_of` in SQL, in one pass."""
    return f"SELECT unnest(arg_min(one, place)) FROM {source} one GROUP BY {keys}"


def best_of(rows: pd.DataFrame, keys: Sequence[str], rate: str = "rate") -> pd.DataFrame:
    """Each group's best row among those that have a `rate`, the best first."""
    return rows.loc[rows["counts"]].dropna(subset=[rate]).sort_values("place").drop_duplicates(keys)


def contests(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of CONTEST that a chart can name."""
    return where(rows, status="ok").dropna(subset=["baseline", "instruction", "shape", "m"])


def where(rows: pd.DataFrame, **values: Any) -> pd.DataFrame:
    for name, value in values.items():
        rows = rows.loc[rows[name] == value]
    return rows


def spaced(values: Sequence[T], limit: int) -> list[T]:
    """At most `limit` of the values, evenly spread from the first to the last."""
    if len(values) <= limit:
        return list(values)
    return [values[round(index * (len(values) - 1) / (limit - 1))] for index in range(limit)]


def type_order(name: str | None) -> int:
    return list(DTYPES).index(name) if name in DTYPES else len(DTYPES)


def hover(row: Record) -> dict[str, str]:
    """What the tooltip of a row's mark shows."""
    unit = " FMA/clk/SM"
    lines = {
        "point": row["point_id"],
        "GPU": row["gpu_name"],
        "conditions": describe(row),
        "status": "predicted, not measured" if row["status"] == "predicted" else row["status"],
        "verified": row["unverified"] and "no",
        "reason": row["reason"] and row["reason"][:300],
        "measured": row["status"] == "ok" and row["rate"] and number(row["rate"]) + unit,
        "whole card": row["tflops"] and f"{number(row['tflops'])} {rate_unit(row)}",
        "loads": row["bytes_per_clk_per_sm"] and f"{number(row['bytes_per_clk_per_sm'])} bytes/clk/SM",
        "model": row["model_fma_per_clk_per_sm"] and number(row["model_fma_per_clk_per_sm"]) + unit,
        "time": row["whole"] and row["time_us"] and f"{number(row['time_us'])} µs",
        "traffic": row["gb_per_s"] and f"{number(row['gb_per_s'])} GB/s",
        "of roof": row["fraction_of_roof"] and f"{row['fraction_of_roof']:.0%}",
        "bound": row["bound"],
        "path": row["path"] != "native" and row["path"],
        "occupancy": row["occupancy"] and f"{row['occupancy']:.0%}",
        "clock": row["sm_clock_mhz"] and f"{row['sm_clock_mhz']:.0f} MHz",
        "power": row["power_w"] and f"{row['power_w']:.0f} W",
        "throttled": row["throttle_reasons"],
        "flags": row["flags"],
        "run": row["run_id"],
    }
    return {name: text for name, text in lines.items() if text}
