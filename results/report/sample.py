"""The rows that the charts of a large store are drawn from, chosen in DuckDB."""

from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from ..best import LOOP_RATES
from .custom_kernels import CANDIDATES, any_guest
from .rows import BYTES, CONTEST, GEMM_CONDITIONS, GPU, INSTRUCTION, best_rows, frame

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

MAX_PANELS = 2_000
MAX_CELLS = 60_000  # in all panels
PANEL_CELLS = 10_000
DOTS = 20_000
PROBLEMS = 200

# A panel of a chart, a place in it, and what is kept or left out together.
_PLACED = f"""(
    SELECT *,
        if({CONTEST}, hash({", ".join([*GPU, "workload", *GEMM_CONDITIONS])}),
           hash({", ".join([*GPU, *INSTRUCTION])}, operands, smem_padding,
                if(rate_column = '{BYTES}', params, NULL))) AS panel,
        if({CONTEST}, hash(shape, instruction),
           hash(warps_per_block, blocks_per_sm, warps_per_sm, ilp)) AS cell,
        if({CONTEST}, hash(shape), hash(ilp)) / pow(2, 64) AS lot
    FROM rows WHERE {CONTEST} OR rate_column IN {LOOP_RATES})"""


class Sample(NamedTuple):
    bests: pd.DataFrame  # each is the best row of its mark
    dots: pd.DataFrame  # measurements, drawn evenly
    is_thinned: bool  # some marks have no row in `bests`
    searched: pd.DataFrame  # all the points of some of the searches' problems


def sample(connection: "Connection", count: int) -> Sample:
    """From the `count` rows of `rows`, and from `leads`. Each GPU and instruction gives its fullest panel
    before any gives a second."""
    connection.execute(
        f"""
        CREATE TABLE panels AS
        SELECT panel, {PANEL_CELLS} / cells AS share,
            sum(least(cells, {PANEL_CELLS})) OVER queue <= {MAX_CELLS}
                AND row_number() OVER queue <= {MAX_PANELS} AS is_kept
        FROM (
            SELECT panel, approx_count_distinct(cell) AS cells, row_number() OVER (
                PARTITION BY min(hash({", ".join(GPU)}, instruction)) ORDER BY cells DESC, panel) AS turn
            FROM {_PLACED} GROUP BY panel)
        WINDOW queue AS (ORDER BY turn, cells DESC, panel)"""
    )
    kept = f"{_PLACED} JOIN (FROM panels WHERE is_kept) USING (panel) WHERE lot <= share"
    bests = best_rows(f"(SELECT * EXCLUDE (lot, share, is_kept) FROM {kept})", "panel, cell")
    more = "FROM leads" + f" UNION {CANDIDATES}" * any_guest(connection)
    problems = f"""SELECT run_id, gpu_name, problem_id FROM rows WHERE step = 1 AND repeat = 0
        ORDER BY hash(run_id, gpu_name, problem_id) LIMIT {PROBLEMS}"""
    stride = -(-count // DOTS)
    return Sample(
        frame(connection, f"(SELECT * EXCLUDE (panel, cell) FROM ({bests}) UNION {more})"),
        frame(
            connection,
            f"rows WHERE status = 'ok' AND hash(point_id, run_id, gpu_uuid, repeat) % {stride} = 0",
        ),
        bool(connection.sql("FROM panels WHERE share < 1 OR NOT is_kept LIMIT 1").fetchall()),
        frame(connection, f"rows SEMI JOIN ({problems}) USING (run_id, gpu_name, problem_id)"),
    )
