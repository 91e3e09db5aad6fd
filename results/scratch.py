"""For more rows than memory holds: DuckDB within a limit, a temporary folder, and frames made on demand."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..kernels.errors import Unavailable
from .best import literal
from .store.schema import Record

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection as Connection

# Python, the libraries and DuckDB's unmetered buffers come on top, and each thread has buffers of its own.
MEMORY_MB = 900
MAX_THREADS = 4


def bounded(connection: "Connection", share: float = 1.0) -> "Connection":
    threads = max(1, int(share * min(MAX_THREADS, os.cpu_count() or 1)))
    return connection.execute(f"SET memory_limit = '{share * MEMORY_MB:.0f}MB'; SET threads = {threads}")


def fetch(connection: "Connection", sql: str) -> list[Record]:
    answer = connection.execute(sql)
    names = [column[0] for column in answer.description]
    return [dict(zip(names, row, strict=True)) for row in answer.fetchall()]


class Scratch:
    """A temporary folder, which lasts as long as this object."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tcsweep-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def path(self, name: str) -> str:
        """A file in the folder, as SQL."""
        return literal(str(self.folder / name))

    @contextmanager
    def connect(self) -> Iterator["Connection"]:
        import duckdb

        config = {"autoinstall_known_extensions": False, "temp_directory": str(self.folder / "spilled")}
        try:
            with duckdb.connect(config=config) as connection:
                yield bounded(connection.execute("SET enable_progress_bar = false"))
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause = str(error).partition("\n")[0]
            raise Unavailable(f"cannot work through the rows in {self.folder.parent}: {cause}") from None


class OnDemand:
    """A dataclass's field for a DataFrame. It may be given a function, which is called when it is read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: Any) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: object, owner: type) -> "pd.DataFrame":
        if instance is None:
            raise AttributeError(self._name)  # tells dataclasses that the field has no default
        fields = vars(instance)
        if callable(fields[self._name]):
            fields[self._name] = fields[self._name]()
        return fields[self._name]
