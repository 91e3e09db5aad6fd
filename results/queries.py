"""SQL over a store, with DuckDB, and views for the common questions."""

import glob
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..kernels.errors import BadInput
from . import best
from .store import Runs, Store, StoredRun, part_columns, read_part, read_run, select
from .store.schema import STATUSES, arrow_schema

if TYPE_CHECKING:
    import duckdb
    import pandas as pd
    import pyarrow as pa

T = TypeVar("T")
_Files = dict[Path, list[str]]  # with the columns of each

SATURATED = 0.95  # of the best rate

# Parquet's page checksums catch a flipped bit, but DuckDB does not read them. Checking takes a full pass.
CHECKED_BYTES = 16 * 2**20

BEST = f"""
SELECT gpu_name, workload, instruction, shape, input_type, accumulate_type,
       tflops, fma_per_clk_per_sm, fraction_of_peak, bytes_per_clk_per_sm,
       warps_per_block, blocks_per_sm, warps_per_sm, ilp, operands, tile, stages, cluster,
       fill, mode, params, sweep, run_id, point_id,
       time_us, cache, output_type, grid_blocks, iterations,
       CASE WHEN whole THEN 'time' ELSE 'work per cycle' END AS ranked_by
FROM ({best.winners("status = 'ok'")})
ORDER BY gpu_name, workload, instruction, input_type, accumulate_type, m, n, k, on_zeros, is_warm, problem
"""

SATURATION = f"""
WITH measured AS NOT MATERIALIZED (
    FROM _ranked WHERE status = 'ok' AND rate_column = 'fma_per_clk_per_sm' AND NOT whole),
tops AS (
    SELECT gpu_name, instruction, shape, input_type, accumulate_type, operands,
           max(fma_per_clk_per_sm) AS best_fma_per_clk_per_sm
    FROM measured
    GROUP BY ALL)
SELECT DISTINCT ON (gpu_name, instruction, shape, input_type, accumulate_type, operands)
       gpu_name, instruction, shape, input_type, accumulate_type, operands, warps_per_sm, ilp,
       fma_per_clk_per_sm, best_fma_per_clk_per_sm, fraction_of_peak,
       warps_per_block, blocks_per_sm, run_id, point_id
FROM measured NATURAL JOIN tops
WHERE fma_per_clk_per_sm >= {SATURATED} * best_fma_per_clk_per_sm
ORDER BY gpu_name, instruction, input_type, accumulate_type, m, n, k, operands,
         warps_per_sm * ilp, warps_per_sm, fma_per_clk_per_sm DESC, point_id, run_id
"""


def query(sql: str, store: Store = "runs", runs: Runs = None) -> "pd.DataFrame":
    """The answer to SQL over the views `results`, `best` and `saturation`."""
    return query_table(sql, store, runs).to_pandas()


def query_table(sql: str, store: Store = "runs", runs: Runs = None) -> "pa.Table":
    if not sql.strip():
        raise BadInput('the query is empty; try "SELECT * FROM best"')
    return ask(select(store, runs), partial(_table, sql))


def ask(runs: Sequence[StoredRun], question: Callable[["duckdb.DuckDBPyConnection"], T]) -> T:
    """Puts a question to the views of these runs, and again without the damaged parts if it meets one."""
    import duckdb

    def attempt(files: _Files) -> T:
        with _connect(runs, files) as connection:
            return question(connection)

    files = {path: names for run in runs for path, names in part_columns(run.path).items()}
    if sum(path.stat().st_size for path in files) <= CHECKED_BYTES:
        files = _whole(files)
    try:
        try:
            return attempt(files)
        except (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException):
            raise
        except (duckdb.Error, UnicodeDecodeError):
            # Damage behind an intact footer shows only on reading.
            whole = _whole(files)
            if whole == files:
                raise
            return attempt(whole)
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].split())
        raise BadInput(f"the query failed: {cause}") from None


def list_runs(store: Store = "runs") -> list[dict[str, Any]]:
    """Each run, oldest first, with how far it has come and its rows by status."""
    listed = []
    for run in select(store):
        counts = Counter(read_run(run.path, ["status"])["status"].to_pylist())
        models = Counter(card["gpu_name"] for card in run.cards)
        listed.append(
            {
                "run_id": run.id,
                "tag": run.tag,
                "sweep": run.sweep,
                "created_at": run.created_at.replace(microsecond=0),
                "gpus": [name if count == 1 else f"{count} × {name}" for name, count in models.items()],
                "rows": counts.total(),
                "expected_rows": run.expected_rows,
                # Rounded down, so that only a finished run reads 100%.
                "progress": f"{100 * counts.total() // run.expected_rows}%" if run.expected_rows else None,
                **{status: counts[status] for status in STATUSES},
            }
        )
    return listed


def _whole(files: _Files) -> _Files:
    return {path: names for path, names in files.items() if read_part(path) is not None}


def _table(sql: str, connection: "duckdb.DuckDBPyConnection") -> "pa.Table":
    import pyarrow as pa

    relation = connection.sql(sql)
    # Selecting again gives columns of one name, as a self-join has, distinct names.
    return pa.table({}) if relation is None else relation.select("*").to_arrow_table()


def _connect(runs: Sequence[StoredRun], files: _Files) -> "duckdb.DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false"
    )
    # The empty table gives the view today's columns, whichever of them the files have.
    connection.from_arrow(arrow_schema().empty_table()).create("_columns")
    results = "FROM _columns"
    if files:
        listed = ", ".join(best.literal(glob.escape(str(path.absolute()))) for path in files)
        mixed = len(set(map(tuple, files.values()))) > 1  # only then is it worth reading every footer again
        results += (
            f" UNION ALL BY NAME FROM read_parquet([{listed}], union_by_name = {mixed}, "
            "hive_partitioning = false)"
        )
    views = {"results": results, "_ranked": best.ranked(runs), "best": BEST, "saturation": SATURATION}
    for name, definition in views.items():
        connection.execute(f"CREATE VIEW {name} AS {definition}")
    return connection
