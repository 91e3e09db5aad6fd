"""Opens DuckDB, within limits that suit a shared machine, and keeps its temporary files."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..kernels.errors import Unavailable
from .sql import literal
from .store.fs import has_address_limit
from .store.schema import Record

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection as Connection

# Python, the libraries and DuckDB's unmetered buffers come on top, and each thread has buffers of its own.
MEMORY_MB = 900
MAX_THREADS = 4
_SETTINGS = "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false"


class Scratch:
    """A temporary folder, which lasts as long as this object."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tcsweep-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def path(self, name: str) -> str:
        """A file in the folder, as SQL."""
        return literal(str(self.folder / name))

    @contextmanager
    def connect(self, share: float | None = 1.0) -> Iterator["Connection"]:
        """A new database with this share of the limits. With None, as for a user's SQL, DuckDB sets them."""
        import duckdb

        config: dict[str, Any] = {"autoinstall_known_extensions": False}
        config["temp_directory"] = tempfile.mkdtemp(dir=self.folder)
        if share:
            config["memory_limit"] = f"{share * MEMORY_MB:.0f}MB"
            config["threads"] = max(1, int(share * min(MAX_THREADS, os.cpu_count() or 1)))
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


def fetch(connection: "Connection", sql: str) -> list[Record]:
    answer = connection.execute(sql)
    names = [column[0] for column in answer.description]
    return [dict(zip(names, row, strict=True)) for row in answer.fetchall()]


def records(frame: "pd.DataFrame") -> list[Record]:
    """The rows as dictionaries, with None for every null."""
    values = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    names = list(frame.columns)
    return [dict(zip(names, row, strict=True)) for row in values]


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
