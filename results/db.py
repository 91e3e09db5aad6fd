"""The one place that opens DuckDB, within limits that suit a shared machine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from ..kernels.errors import Unavailable
from ..kernels.hardware.host import usable_cores
from .lazy import duckdb
from .store.fs import has_address_limit
from .store.schema import Record

Connection: TypeAlias = "duckdb.DuckDBPyConnection"

# Python, the libraries and DuckDB's unmetered buffers come on top, and each thread has buffers of its own.
MEMORY_MB = 900
MAX_THREADS = 4
_SETTINGS = "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false"


@contextmanager
def connect(share: float | None = 1.0) -> Iterator[Connection]:
    """A new database with this share of the limits. With None, as for a user's SQL, DuckDB sets them."""
    config: dict[str, Any] = {"autoinstall_known_extensions": False}
    if share:
        config["memory_limit"] = f"{share * MEMORY_MB:.0f}MB"
        config["threads"] = max(1, int(share * min(MAX_THREADS, usable_cores())))
    if has_address_limit():
        config["threads"] = 1
    with tempfile.TemporaryDirectory(prefix="tcsweep-") as spill:
        try:
            with duckdb.connect(config=config | {"temp_directory": spill}) as connection:
                yield connection.execute(_SETTINGS)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause, folder = str(error).partition("\n")[0], tempfile.gettempdir()
            if isinstance(error, duckdb.IOException) and f"{folder}/tcsweep-" not in cause:
                raise  # about a file that the SQL names
            raise Unavailable(f"cannot work through the rows in {folder}: {cause}") from None
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # which is how DuckDB passes on Ctrl-C
                raise KeyboardInterrupt from None
            raise


def fetch(connection: Connection, sql: str) -> list[Record]:
    answer = connection.execute(sql)
    names = [column[0] for column in answer.description]
    return [dict(zip(names, row, strict=True)) for row in answer.fetchall()]
