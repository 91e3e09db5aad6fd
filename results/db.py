"""The one place that opens DuckDB, within limits that suit a shared machine, and its temporary files."""

import glob
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from ..kernels.errors import Unavailable
from ..kernels.hardware.host import usable_cores
from .lazy import duckdb
from .sql import literal
from .store.fs import has_address_limit
from .store.schema import Record

Connection: TypeAlias = "duckdb.DuckDBPyConnection"

# Python, the libraries and DuckDB's unmetered buffers come on top, and each thread has buffers of its own.
MEMORY_MB = 900
MAX_THREADS = 4
_SETTINGS = "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false"
# Such a file is read at once, and row groups of this size stay in the CPU's cache.
_QUICK_PARQUET = """FORMAT parquet, COMPRESSION uncompressed, WRITE_BLOOM_FILTER false, ROW_GROUP_SIZE 8192,
    DICTIONARY_SIZE_LIMIT 256"""


class Scratch:
    """A temporary folder, which lasts as long as this object."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tcsweep-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def write(self, connection: Connection, query: str, name: str, *options: str) -> int:
        """Writes the query's answer to a Parquet file in the folder, and returns the number of its rows."""
        target = f"{literal(str(self.folder / name))} ({', '.join([_QUICK_PARQUET, *options])})"
        [(count,)] = connection.execute(f"COPY ({query}) TO {target}").fetchall()
        return count

    def pattern(self, name: str) -> str:
        """SQL for a pattern of files in the folder."""
        return literal(f"{glob.escape(str(self.folder))}/{name}")

    def read(self, name: str) -> str:
        return f"read_parquet({self.pattern(name)}, hive_partitioning = false)"

    @contextmanager
    def connect(self, share: float | None = 1.0) -> Iterator[Connection]:
        """A new database with this share of the limits. With None, as for a user's SQL, DuckDB sets them."""
        config: dict[str, Any] = {"autoinstall_known_extensions": False}
        config["temp_directory"] = tempfile.mkdtemp(dir=self.folder)
        if share:
            config["memory_limit"] = f"{share * MEMORY_MB:.0f}MB"
            config["threads"] = max(1, int(share * min(MAX_THREADS, usable_cores())))
        if has_address_limit():
            config["threads"] = 1
        try:
            with duckdb.connect(config=config) as connection:
                yield connection.execute(_SETTINGS)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause = str(error).partition("\n")[0]
            if isinstance(error, duckdb.IOException) and str(self.folder.parent / "tcsweep-") not in cause:
                raise  # about a file that the SQL names
            raise Unavailable(f"cannot work through the rows in {self.folder.parent}: {cause}") from None


def fetch(connection: Connection, sql: str) -> list[Record]:
    answer = connection.execute(sql)
    names = [column[0] for column in answer.description]
    return [dict(zip(names, row, strict=True)) for row in answer.fetchall()]
