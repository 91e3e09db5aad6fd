"""SQL over a store: makes its parts the view `results`, and puts questions to that and the other views."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..kernels.errors import BadInput
from . import best
from .db import Connection, Scratch
from .sql import literal, one_of
from .store.fs import BucketPath, Folder
from .store.locations import Store
from .store.part import ALWAYS_OVERLAPPED, Part, intact_parts, lacks_overlap
from .store.runs import Runs, StoredRun, counted_parts, select
from .store.schema import COLUMNS, workloads_filling

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

T = TypeVar("T")

FEW_ROWS = 20_000

_SQL_TYPES = {"float64": "DOUBLE", "timestamp (µs)": "TIMESTAMPTZ"}
_SQL_TYPES |= {"list of strings": "TEXT[]", "list of float64": "DOUBLE[]"}
_NULLS = ", ".join(f'NULL::{_SQL_TYPES.get(one.type, one.type)} AS "{one.name}"' for one in COLUMNS)
_NO_ROWS = f"SELECT {_NULLS} WHERE false"  # gives `results` today's columns, whichever the files have


def query(sql: str, store: Store = "runs", runs: Runs = None) -> "pd.DataFrame":
    """The answer to SQL over the views `results`, `best`, `saturation` and `published`."""
    return query_table(sql, store, runs).to_pandas()


def query_table(sql: str, store: Store = "runs", runs: Runs = None) -> "pa.Table":
    if not sql.strip():
        raise BadInput('the query is empty; try "SELECT * FROM best"')
    return ask(select(store, runs), partial(_answer, sql), ranks=_needs(sql, "best|saturation"), share=None)


def ask(
    runs: Sequence[StoredRun],
    question: Callable[[Connection], T],
    *,
    where: str | None = None,
    ranks: bool = True,
    share: float | None = 1.0,
    source: str = "FROM _stored",
) -> T:
    """Puts a question to the views of these runs, whose damaged parts are left out.

    If it `ranks`, which takes some passes over the rows, that is among those that meet `where`.
    `share` is that of `Scratch.connect`. `source` makes the view `results` of the stored rows, `_stored`.
    """
    import duckdb

    def attempt(parts: list[Part]) -> T:
        with Scratch().connect(share) as connection:
            scans = " UNION ALL BY NAME ".join([_NO_ROWS, *_scans(connection, parts)])
            connection.execute(f"CREATE VIEW _stored AS {scans}; CREATE VIEW results AS {source}")
            best.score(connection, runs, where, ranks and sum(part.rows for part in parts) <= FEW_ROWS)
            if ranks:
                best.rank(connection, runs)
            return question(connection)

    parts = intact_parts(counted_parts(runs))  # DuckDB reads no checksum
    try:
        try:
            return attempt(parts)
        except (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException):
            raise
        except (duckdb.Error, UnicodeDecodeError):
            now = intact_parts(counted_parts(runs))  # `upgrade` may have replaced a part
            if now == parts:
                raise
            return attempt(now)
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].split())
        raise BadInput(f"the query failed: {cause}") from None


def _needs(sql: str, views: str) -> bool:
    """Whether the SQL may name or list these views, which take longer to make than most queries do."""
    return bool(re.search(rf"{views}|\b(show|describe)\b|information_schema|duckdb_", sql, re.IGNORECASE))


def _answer(sql: str, connection: Connection) -> "pa.Table":
    import pyarrow as pa

    if _needs(sql, "published"):
        from .published.figures import published_table

        connection.from_arrow(published_table()).create_view("published")
    relation = connection.sql(sql)
    # Selecting again gives columns of one name, as a self-join has, distinct names.
    return pa.table({}) if relation is None else relation.select("*").to_arrow_table()


def _scans(connection: Connection, parts: list[Part]) -> Iterator[str]:
    """SQL for the rows that count. Parts of one schema go together, so that no footer is read again."""
    import pyarrow as pa

    names: dict[Folder, str] = {
        part.path: str(part.path.absolute()) for part in parts if isinstance(part.path, Path)
    }
    remote = [part for part in parts if isinstance(part.path, BucketPath)]
    if remote:
        from .store.duckdb_bucket import Bridge

        bridge = Bridge(remote)
        connection.register_filesystem(bridge)
        names |= bridge.urls
    alike: dict[tuple[tuple[str, ...], bool], list[Part]] = defaultdict(list)
    for part in parts:
        alike[part.columns, bool(part.repeated)].append(part)

    for number, ((columns, has_repeats), group) in enumerate(alike.items()):
        files = ", ".join(literal(glob.escape(names[part.path])) for part in group)
        source = f"read_parquet([{files}], hive_partitioning = false) part"
        if has_repeats:
            repeats = {
                "name": [names[part.path] for part in group for _ in part.repeated],
                "line": [row for part in group for row in part.repeated],
            }
            connection.from_arrow(pa.table(repeats)).create(f"_repeats_{number}")
            source += f" ANTI JOIN _repeats_{number} ON name = filename AND line = file_row_number"
        added = ""
        if lacks_overlap(columns):
            has_axis = f"workload IN {one_of(workloads_filling('overlap'))}"
            added = f", if({has_axis}, instruction = {literal(ALWAYS_OVERLAPPED)}, NULL) AS overlap"
        yield f"SELECT part.*{added} FROM {source}"
