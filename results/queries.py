"""SQL over a store, with DuckDB, and views for the common questions."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

from ..kernels.errors import BadInput
from . import best
from .store import BucketPath, Folder, Runs, Store, StoredRun, counted_parts, select
from .store.files import each
from .store.lease import Status, status
from .store.part import Part, across
from .store.schema import STATUSES, arrow_schema

if TYPE_CHECKING:
    import duckdb
    import pandas as pd
    import pyarrow as pa

T = TypeVar("T")

SATURATED = 0.95  # of the best rate

# Parquet's page checksums catch a flipped bit, but DuckDB does not read them. Checking takes a full pass.
CHECKED_BYTES = 16 * 2**20

# A GEMM's row of schema version 1 lacks these columns, and `WHERE layout = 'tn'` should find it too.
_FORM = ", ".join(f"if(workload = 'gemm', {best.filled(name)}, {name}) AS {name}" for name in best.FORM)

BEST = f"""
SELECT gpu_name, workload, instruction, shape, input_type, accumulate_type,
       tflops, fma_per_clk_per_sm, fraction_of_peak, bytes_per_clk_per_sm,
       warps_per_block, blocks_per_sm, warps_per_sm, ilp, operands, tile, stages, cluster,
       fill, mode, params, sweep, run_id, point_id,
       time_us, cache, output_type, grid_blocks, iterations,
       CASE WHEN whole THEN 'time' ELSE 'work per cycle' END AS ranked_by, verified, flags,
       label, m, n, k, {_FORM}, split_k, swap, multicast, prefetch, smem_padding,
       gb_per_s, fraction_of_roof, bound, config, gain, ties, confirmed, split_in
FROM ({best.winners("status = 'ok'")})
ORDER BY gpu_name, workload, instruction, input_type, accumulate_type, m, n, k, on_zeros, is_warm, problem
"""

SATURATION = f"""
WITH measured AS NOT MATERIALIZED (
    FROM _ranked WHERE status = 'ok' AND rate_column = 'fma_per_clk_per_sm' AND NOT whole),
tops AS (
    SELECT gpu_name, instruction, shape, input_type, accumulate_type, operands, unverified,
           max(fma_per_clk_per_sm) AS best_fma_per_clk_per_sm
    FROM measured
    GROUP BY ALL)
SELECT DISTINCT ON (gpu_name, instruction, shape, input_type, accumulate_type, operands)
       gpu_name, instruction, shape, input_type, accumulate_type, operands, warps_per_sm, ilp,
       fma_per_clk_per_sm, best_fma_per_clk_per_sm, fraction_of_peak,
       warps_per_block, blocks_per_sm, run_id, point_id
FROM measured NATURAL JOIN tops
WHERE fma_per_clk_per_sm >= {SATURATED} * best_fma_per_clk_per_sm
ORDER BY gpu_name, instruction, input_type, accumulate_type, m, n, k, operands, unverified,
         warps_per_sm * ilp, warps_per_sm, fma_per_clk_per_sm DESC, point_id, run_id
"""


def query(sql: str, store: Store = "runs", runs: Runs = None) -> "pd.DataFrame":
    """The answer to SQL over the views `results`, `best`, `saturation` and `published`."""
    return query_table(sql, store, runs).to_pandas()


def query_table(sql: str, store: Store = "runs", runs: Runs = None) -> "pa.Table":
    if not sql.strip():
        raise BadInput('the query is empty; try "SELECT * FROM best"')
    return ask(select(store, runs), partial(_table, sql))


def ask(
    runs: Sequence[StoredRun],
    question: Callable[["duckdb.DuckDBPyConnection"], T],
    *,
    checked: bool | Sequence[str] = False,
) -> T:
    """Puts a question to the views of these runs, and again without the damaged parts if it meets one.

    With `checked`, the checksums of all columns, or of those named, are verified however large the runs are.
    """
    import duckdb

    def attempt(parts: list[Part]) -> T:
        with TemporaryDirectory(prefix="tcsweep-") as spill, _connect(runs, parts, spill) as connection:
            return question(connection)

    parts = counted_parts(runs)
    if checked is True or sum(part.size for part in parts) <= CHECKED_BYTES:
        parts = _whole(parts)
    elif checked:
        parts = _whole(parts, checked)
    try:
        try:
            return attempt(parts)
        except (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException):
            raise
        except (duckdb.Error, UnicodeDecodeError):
            # Damage behind an intact footer shows only on reading, and `upgrade` may have replaced a part.
            whole = _whole(counted_parts(runs))
            if whole == parts:
                raise
            return attempt(whole)
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].split())
        raise BadInput(f"the query failed: {cause}") from None


def list_runs(store: Store = "runs") -> list[dict[str, Any]]:
    """Each run, oldest first, with its state, how far it has come and its rows by status."""
    runs = select(store)
    # Asked before the rows are counted, so that a run that has just finished does not seem to lack some.
    drivers = each(lambda run: status(run.path), runs)
    owners = {folder: run.path for run in runs for folder in (run.path, *run.copies)}
    by_id = {run.given_id: run.path for run in runs if run.given_id}
    counts = {run.path: Counter() for run in runs}
    parts = counted_parts(runs)
    for part, statuses in zip(parts, across(parts, _statuses), strict=True):
        counts[by_id.get(part.run_id or "", owners[part.path.parent])] += statuses
    return [_listed(run, counts[run.path], driver) for run, driver in zip(runs, drivers, strict=True)]


def _statuses(part: Part) -> Counter[str]:
    table = part.read(["status"])
    return Counter(() if table is None else table["status"].to_pylist())


def _listed(run: StoredRun, counts: Counter[str], driver: Status | None) -> dict[str, Any]:
    rows = counts.total()
    models = Counter(card["gpu_name"] for card in run.cards)
    return {
        "run_id": run.id,
        "tag": run.tag,
        "sweep": run.sweep,
        "created_at": run.created_at.replace(microsecond=0),
        "gpus": [name if count == 1 else f"{count} × {name}" for name, count in models.items()],
        "rows": rows,
        "expected_rows": run.expected_rows,
        # Rounded down, so that only a finished run reads 100%.
        "progress": f"{100 * rows // run.expected_rows}%" if run.expected_rows else None,
        **{name: counts[name] for name in STATUSES},
        "state": _state(run, rows, driver),
        "eta_s": None if driver is None or driver.eta_s is None else round(driver.eta_s),
        "exit_code": driver and driver.exit_code,
    }


def _state(run: StoredRun, rows: int, driver: Status | None) -> str:
    """Once no driver is at work, the rows have the last word: parts may have been added or lost since."""
    said = driver.state if driver else "stopped"
    if said in ("waiting", "running") or not run.expected_rows:
        return said
    return "finished" if rows >= run.expected_rows else "lost" if said == "lost" else "stopped"


def _whole(parts: list[Part], columns: Sequence[str] | None = None) -> list[Part]:
    sound = across(parts, lambda part: part.read(columns) is not None)
    return list(compress(parts, sound))


def _table(sql: str, connection: "duckdb.DuckDBPyConnection") -> "pa.Table":
    import pyarrow as pa

    # Reading the figures takes longer than most queries do. Listing the views needs this one too.
    if re.search(r"published|\b(show|describe)\b|information_schema|duckdb_", sql, re.IGNORECASE):
        from .published.view import published_table

        connection.from_arrow(published_table()).create_view("published")
    relation = connection.sql(sql)
    # Selecting again gives columns of one name, as a self-join has, distinct names.
    return pa.table({}) if relation is None else relation.select("*").to_arrow_table()


def _connect(runs: Sequence[StoredRun], parts: list[Part], spill: str) -> "duckdb.DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": spill})
    connection.execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false"
    )
    # The empty table gives the view today's columns, whichever of them the files have.
    connection.from_arrow(arrow_schema().empty_table()).create("_columns")
    results = " UNION ALL BY NAME ".join(["FROM _columns", *_scans(connection, parts)])
    views = {"results": results, "_ranked": best.ranked(runs), "best": BEST, "saturation": SATURATION}
    for name, definition in views.items():
        connection.execute(f"CREATE VIEW {name} AS {definition}")
    return connection


def _scans(connection: "duckdb.DuckDBPyConnection", parts: list[Part]) -> Iterator[str]:
    """SQL for the rows that count. Parts of one schema go together, so that no footer is read again."""
    import pyarrow as pa

    names: dict[Folder, str] = {
        part.path: str(part.path.absolute()) for part in parts if isinstance(part.path, Path)
    }
    if remote := [part for part in parts if isinstance(part.path, BucketPath)]:
        from .store.bridge import Bridge

        connection.register_filesystem(bridge := Bridge(remote))
        names |= bridge.urls
    alike: dict[tuple[tuple[str, ...], bool], list[Part]] = defaultdict(list)
    for part in parts:
        alike[part.columns, bool(part.repeated)].append(part)
    for number, ((_, has_repeats), group) in enumerate(alike.items()):
        listed = ", ".join(best.literal(glob.escape(names[part.path])) for part in group)
        files = f"[{listed}], hive_partitioning = false"
        if not has_repeats:
            yield f"FROM read_parquet({files})"
            continue
        repeats = {
            "filename": [names[part.path] for part in group for _ in part.repeated],
            "file_row_number": [row for part in group for row in part.repeated],
        }
        connection.from_arrow(pa.table(repeats)).create(f"_repeats_{number}")
        yield (
            f"SELECT * EXCLUDE (filename, file_row_number) "
            f"FROM read_parquet({files}, filename = true, file_row_number = true) "
            f"ANTI JOIN _repeats_{number} USING (filename, file_row_number)"
        )
