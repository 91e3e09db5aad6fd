"""SQL over a store, with DuckDB, and views for the common questions."""

import glob
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..kernels.errors import BadInput
from .schema import STATUSES, arrow_schema
from .store import Runs, Store, intact_parts, read_part, read_run, select

if TYPE_CHECKING:
    import duckdb
    import pandas as pd
    import pyarrow as pa

SATURATED = 0.95  # of the best rate

# Work per cycle ranks first, as it repeats where the clock does not. A row has the later rates only
# where its workload lacks the earlier ones. Custom kernels have only their sweep's name to tell them apart.
BEST = """
SELECT gpu_name, workload, instruction, shape, input_type, accumulate_type,
       tflops, fma_per_clk_per_sm, fraction_of_peak, bytes_per_clk_per_sm,
       warps_per_block, blocks_per_sm, warps_per_sm, ilp, operands, tile, stages, cluster,
       fill, mode, params, sweep, run_id, point_id
FROM results
WHERE status = 'ok'
QUALIFY 1 = row_number() OVER (
    PARTITION BY gpu_name, workload, instruction, shape, input_type, accumulate_type,
                 CASE WHEN workload = 'custom' THEN sweep END
    ORDER BY fma_per_clk_per_sm DESC, tflops DESC, bytes_per_clk_per_sm DESC, point_id)
ORDER BY gpu_name, workload, instruction, input_type, accumulate_type, m, n, k
"""

SATURATION = f"""
WITH rated AS (
    SELECT *, max(fma_per_clk_per_sm) OVER (
        PARTITION BY gpu_name, instruction, shape, input_type, accumulate_type, operands
    ) AS best_fma_per_clk_per_sm
    FROM results
    WHERE status = 'ok' AND workload = 'microbench')
SELECT gpu_name, instruction, shape, input_type, accumulate_type, operands, warps_per_sm, ilp,
       fma_per_clk_per_sm, best_fma_per_clk_per_sm, fraction_of_peak,
       warps_per_block, blocks_per_sm, run_id, point_id
FROM rated
WHERE fma_per_clk_per_sm >= {SATURATED} * best_fma_per_clk_per_sm
QUALIFY 1 = row_number() OVER (
    PARTITION BY gpu_name, instruction, shape, input_type, accumulate_type, operands
    ORDER BY warps_per_sm * ilp, warps_per_sm, fma_per_clk_per_sm DESC, point_id)
ORDER BY gpu_name, instruction, input_type, accumulate_type, m, n, k, operands
"""


def query(sql: str, store: Store = "runs", runs: Runs = None) -> "pd.DataFrame":
    """The answer to SQL over the views `results`, `best` and `saturation`."""
    return query_table(sql, store, runs).to_pandas()


def query_table(sql: str, store: Store = "runs", runs: Runs = None) -> "pa.Table":
    import duckdb

    if not sql.strip():
        raise BadInput('the query is empty; try "SELECT * FROM best"')
    files = [path for run in select(store, runs) for path in intact_parts(run.path)]
    try:
        try:
            return _execute(sql, files)
        except (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException):
            raise
        except (duckdb.Error, UnicodeDecodeError):
            # Damage behind an intact footer shows only on reading, and finding it costs a full pass.
            whole = [path for path in files if read_part(path) is not None]
            if whole == files:
                raise
            return _execute(sql, whole)
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].split())
        raise BadInput(f"the query failed: {cause}") from None


def list_runs(store: Store = "runs") -> list[dict[str, Any]]:
    """Each run, oldest first, with how far it has come and its rows by status."""
    listed = []
    for run in select(store):
        counts = Counter(read_run(run.path, ["status"])["status"].to_pylist())
        rows = counts.total()
        models = Counter(card["gpu_name"] for card in run.cards)
        listed.append(
            {
                "run_id": run.id,
                "tag": run.tag,
                "sweep": run.sweep,
                "created_at": run.created_at.replace(microsecond=0),
                "gpus": [name if count == 1 else f"{count} × {name}" for name, count in models.items()],
                "rows": rows,
                "expected_rows": run.expected_rows,
                # Rounded down, so that only a finished run reads 100%.
                "progress": f"{100 * rows // run.expected_rows}%" if run.expected_rows else None,
                **{status: counts[status] for status in STATUSES},
            }
        )
    return listed


def _execute(sql: str, files: Sequence[Path]) -> "pa.Table":
    import pyarrow as pa

    with _connect(files) as connection:
        relation = connection.sql(sql)
        if relation is None:
            return pa.table({})
        # Selecting again gives columns of one name, as a self-join has, distinct names.
        return relation.select("*").to_arrow_table()


def _connect(files: Sequence[Path]) -> "duckdb.DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false"
    )
    # The empty table gives the view today's columns, whichever of them the files have.
    connection.from_arrow(arrow_schema().empty_table()).create("_columns")
    results = "FROM _columns"
    if files:
        patterns = [glob.escape(str(path.absolute())) for path in files]
        connection.read_parquet(patterns, union_by_name=True, hive_partitioning=False).create_view("_parts")
        results += " UNION ALL BY NAME FROM _parts"
    for name, definition in {"results": results, "best": BEST, "saturation": SATURATION}.items():
        connection.execute(f"CREATE VIEW {name} AS {definition}")
    return connection
