"""A store: `STORE/<run_id>/part-*.parquet`, with a `_manifest.json` beside each run's parts."""

from .duplicates import CopiedRows
from .fs import BucketPath, Folder
from .locations import Store, locate, named, writable
from .part import DamagedFile, parts
from .runs import StoredRun, counted_parts, find_run, read_run, read_table, select, stored_runs

__all__ = ["BucketPath", "CopiedRows", "DamagedFile", "Folder", "Store", "StoredRun", "counted_parts"]
__all__ += [
    "find_run",
    "locate",
    "named",
    "parts",
    "read_run",
    "read_table",
    "select",
    "stored_runs",
    "writable",
]
