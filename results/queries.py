"""SQL over a store, with DuckDB, and views for the common questions."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..kernels.errors import BadInput
from . import best
from .db import Scratch
from .sql import literal
from .store import BucketPath, Folder, Runs, Store, StoredRun, counted_parts, select
from .store.fs import thread_map
from .store.lock import Status, status
from .store.part import OLDER_OVERLAP, Part, across, is_remote
from .store.schema import STATUSES, arrow_schema

if TYPE_CHECKING:
    import duckdb
    import pandas as pd
    import pyarrow as pa

T = TypeVar("T")


def query(sql: str, store: Store = "runs", runs: Runs = None) -> "pd.DataFrame":
    """The answer to SQL over the views `results`, `best`, `saturation` and `published`."""
    return query_table(sql, store, runs).to_pandas()


def query_table(sql: str, store: Store = "runs", runs: Runs = None) -> "pa.Table":
    if not sql.strip():
        raise BadInput('the query is empty; try "SELECT * FROM best"')
    return ask(select(store, runs), partial(_table, sql), ranks=_needs(sql, "best|saturation"), share=None)


def ask(
    runs: Sequence[StoredRun],
    question: Callable[["duckdb.DuckDBPyConnection"], T],
    *,
    where: str | None = None,
    ranks: bool = True,
    share: float | None = 1.0,
) -> T:
    """Puts a question to the views of these runs, whose damaged parts are left out.

    If it `ranks`, which takes some passes over the rows, that is among those that meet `where`.
    `share` is that of `Scratch.connect`.
    """
    import duckdb

    def attempt(parts: list[Part]) -> T:
        with Scratch().connect(share) as connection:
            _create_results(connection, parts)
            best.score(connection, runs, where)
            if ranks:
                best.rank(connection, runs)
            return question(connection)

    parts = _intact(counted_parts(runs))
    try:
        try:
            return attempt(parts)
        except (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException):
            raise
        except (duckdb.Error, UnicodeDecodeError):
            now = _intact(counted_parts(runs))  # `upgrade` may have replaced a part
            if now == parts:
                raise
            return attempt(now)
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].split())
        raise BadInput(f"the query failed: {cause}") from None


def list_runs(store: Store = "runs") -> list[dict[str, Any]]:
    """Each run, oldest first, with its state, how far it has come and its rows by status."""
    runs = select(store)
    # Asked before the rows are counted, so that a run that has just finished does not seem to lack some.
    drivers = thread_map(lambda run: status(run.path), runs)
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


def _intact(parts: list[Part]) -> list[Part]:
    """The parts whose pages match their checksums, which DuckDB does not read."""
    return list(compress(parts, thread_map(Part.is_intact, parts, remote=is_remote(parts))))


def _needs(sql: str, views: str) -> bool:
    """Whether the SQL may name or list these views, which take longer to make than most queries do."""
    return bool(re.search(rf"{views}|\b(show|describe)\b|information_schema|duckdb_", sql, re.IGNORECASE))


def _table(sql: str, connection: "duckdb.DuckDBPyConnection") -> "pa.Table":
    import pyarrow as pa

    if _needs(sql, "published"):
        from .published.view import published_table

        connection.from_arrow(published_table()).create_view("published")
    relation = connection.sql(sql)
    # Selecting again gives columns of one name, as a self-join has, distinct names.
    return pa.table({}) if relation is None else relation.select("*").to_arrow_table()


def _create_results(connection: "duckdb.DuckDBPyConnection", parts: list[Part]) -> None:
    # The empty table gives the view today's columns, whichever of them the files have.
    connection.from_arrow(arrow_schema().empty_table()).create("_columns")
    scans = " UNION ALL BY NAME ".join(["FROM _columns", *_scans(connection, parts)])
    connection.execute(f"CREATE VIEW results AS {scans}")


def _scans(connection: "duckdb.DuckDBPyConnection", parts: list[Part]) -> Iterator[str]:
    """SQL for the rows that count. Parts of one schema go together, so that no footer is read again."""
    import pyarrow as pa

    names: dict[Folder, str] = {
        part.path: str(part.path.absolute()) for part in parts if isinstance(part.path, Path)
    }
    if remote := [part for part in parts if isinstance(part.path, BucketPath)]:
        from .store.duckdb_bucket import Bridge

        connection.register_filesystem(bridge := Bridge(remote))
        names |= bridge.urls
    alike: dict[tuple[tuple[str, ...], bool], list[Part]] = defaultdict(list)
    for part in parts:
        alike[part.columns, bool(part.repeated)].append(part)
    for number, ((columns, has_repeats), group) in enumerate(alike.items()):
        listed = ", ".join(literal(glob.escape(names[part.path])) for part in group)
        files = f"[{listed}], hive_partitioning = false"
        added = f", {OLDER_OVERLAP}" if "overlap" not in columns and "instruction" in columns else ""
        if not has_repeats:
            yield f"SELECT *{added} FROM read_parquet({files})"
            continue
        repeats = {
            "filename": [names[part.path] for part in group for _ in part.repeated],
            "file_row_number": [row for part in group for row in part.repeated],
        }
        connection.from_arrow(pa.table(repeats)).create(f"_repeats_{number}")
        yield (
            f"SELECT * EXCLUDE (filename, file_row_number){added} "
            f"FROM read_parquet({files}, filename = true, file_row_number = true) "
            f"ANTI JOIN _repeats_{number} USING (filename, file_row_number)"
        )
