"""A store: `STORE/<run_id>/part-*.parquet`, with a `_manifest.json` beside each run's parts."""

# ruff: noqa: F401
from .duplicates import CopiedRows
from .fs import BucketPath, Folder
from .locations import Store, locate, named, writable
from .manifest import StoredRun
from .part import DamagedFile, noting_damage, parts
from .reader import read_run, read_table, status_counts
from .runs import Runs, find_run, newest, select, stored_runs
