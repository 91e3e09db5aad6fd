"""Lets DuckDB read a bucket's parts through `pyarrow.fs`, so that it needs no extension of its own."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from .fs import open_file
from .part import Part


class Bridge(AbstractFileSystem):
    """Serves the parts under plain names, which spares their own from being read as patterns or URLs."""

    protocol = "tcsweep"
    cachable = False

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__()
        self._parts = {f"{number}.parquet": part for number, part in enumerate(parts)}
        self.urls = {part.path: f"{self.protocol}://{name}" for name, part in self._parts.items()}

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": self._strip_protocol(path), "size": self._part(path).size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # a part does not change

    def _open(self, path: str, *_: Any, **__: Any) -> Any:
        return open_file(self._part(path).path)

    def _part(self, path: str) -> Part:
        return self._parts[str(self._strip_protocol(path))]
