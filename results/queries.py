"""SQL over a store: makes its parts the view `results`, and puts questions to that and the other views."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ..kernels.errors import BadInput, Unavailable
from . import best
from .db import Connection, connect
from .lazy import duckdb, pa, pd
from .sql import literal, load
from .store import Runs, Store, StoredRun, select
from .store.reader import as_listed, parquet_files
from .store.schema import arrow_schema
from .verdicts.health import cards_table

T = TypeVar("T")

FEW_ROWS = 20_000


def query(sql: str, store: Store = "runs", runs: Runs = None) -> "pd.DataFrame":
    """The answer to SQL over the views `results`, `best`, `saturation`, `cards` and `published`."""
    return query_table(sql, store, runs).to_pandas()


def query_table(sql: str, store: Store = "runs", runs: Runs = None) -> "pa.Table":
    if not sql.strip():
        raise BadInput('the query is empty; try "SELECT * FROM best"')
    chosen = select(store, runs)
    return ask(chosen, partial(_answer, sql, chosen), ranks=_needs(sql, "best|saturation"), share=None)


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
    `share` is that of `db.connect`. `source` makes the view `results` of the stored rows, `_stored`.
    """

    def attempt(runs: Sequence[StoredRun]) -> T:
        files = parquet_files(runs)
        with connect(share) as connection:
            try:
                connection.execute(f"CREATE VIEW _stored AS {_scan(files)}; CREATE VIEW results AS {source}")
                best.score(connection, runs, where, ranks and sum(files.values()) <= FEW_ROWS)
                if ranks:
                    best.rank(connection, runs)
                return question(connection)
            except (duckdb.Error, UnicodeDecodeError) as error:
                if not all(map(os.path.exists, files)):
                    raise Unavailable("the store changed while it was read; try again") from error
                raise

    try:
        return as_listed(runs, attempt)
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].split())
        raise BadInput(f"the query failed: {cause}") from None


def _needs(sql: str, views: str) -> bool:
    """Whether the SQL may name or list these views, which take longer to make than most queries do."""
    return bool(re.search(rf"{views}|\b(show|describe)\b|information_schema|duckdb_", sql, re.IGNORECASE))


def _answer(sql: str, runs: Sequence[StoredRun], connection: Connection) -> "pa.Table":
    if _needs(sql, "published"):
        from .published.figures import OWN_COLUMNS, published_rows

        schema = pa.schema([*arrow_schema(), *((name, pa.string()) for name in OWN_COLUMNS)])
        connection.from_arrow(pa.Table.from_pylist(published_rows(), schema)).create_view("published")
    if _needs(sql, r"\bcards\b"):
        connection.from_arrow(cards_table(runs)).create_view("_cards")
        connection.execute(load("cards_view"))
    relation = connection.sql(sql)
    # Selecting again gives columns of one name, as a self-join has, distinct names.
    return pa.table({}) if relation is None else relation.select("*").to_arrow_table()


def _scan(files: dict[str, int]) -> str:
    """DuckDB would guess the number of rows from the first file, and then plan joins the wrong way round."""
    names = map(glob.escape, files)
    options = f"hive_partitioning = false, explicit_cardinality = {sum(files.values())}"
    return f"FROM read_parquet([{', '.join(map(literal, names))}], {options})"
