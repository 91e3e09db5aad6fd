"""Reads runs' rows, each once, at a cost that follows the rows and not the files.

To open a part takes as long as to read a thousand of its rows. So runs are read in groups, and what a group
gives is cached until one of its parts changes: its counts, or its small parts packed into one file.
"""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, TypeVar

from ...kernels.errors import Unavailable
from ..lazy import pa, pq
from . import cache
from .duplicates import deduplicate
from .fs import Folder, io_errors, thread_map
from .locations import store_option
from .manifest import StoredRun
from .part import Part, encode, intact_parts, warn
from .schema import arrow_schema, check_version, schema_of

T = TypeVar("T")

_GROUP_RUNS = 64  # on average
_FEW_PARTS = 4  # are read where they lie, and so is a part of
_MANY_ROWS = 2_000
_PACK_ROWS = 50_000


def parquet_files(runs: Sequence[StoredRun], columns: Sequence[str] | None = None) -> dict[str, int]:
    """Local files, with their lengths, that have each row once and the columns with today's types."""
    schema = schema_of(columns)
    groups = _by_group(runs, schema.to_string(), partial(_packed, schema), are_files=True)
    files = {name: rows for group in groups for name, rows in group.items()}
    return files or {cache.keep(encode(schema.empty_table())): 0}  # DuckDB needs at least one


def status_counts(runs: Sequence[StoredRun]) -> list[Counter[str]]:
    """Each run's rows by status."""
    groups = as_listed(runs, lambda runs: _by_group(runs, "counts", _counted))
    return [Counter(counts) for group in groups for counts in group]


def read_table(runs: Sequence[StoredRun], columns: Sequence[str] | None = None) -> "pa.Table":
    """The rows of these runs. A damaged part is named in a `DamagedFile` warning, and the rest is read."""
    schema = schema_of(columns)

    def read(name: str) -> "pa.Table":
        with io_errors(f"read {name}"), pa.OSFile(os.fsencode(name)) as file:  # never taken for a URI
            return pq.ParquetFile(file).read(schema.names).replace_schema_metadata()

    return pa.concat_tables(as_listed(runs, lambda runs: thread_map(read, parquet_files(runs, columns), 4)))


def read_run(run_dir: Folder, columns: Sequence[str] | None = None) -> "pa.Table":
    return read_table([StoredRun.read(run_dir)], columns)


def as_listed(runs: Sequence[StoredRun], read: Callable[[Sequence[StoredRun]], T]) -> T:
    """Reads again if reading failed because parts were merged, upgraded or deleted since they were listed."""
    while True:
        try:
            return read(runs)
        except Unavailable:
            listed, runs = _files(runs), [run.relisted() for run in runs]
            if set(listed) <= set(_files(runs)):
                raise


def _files(runs: Iterable[StoredRun]) -> list[Any]:
    return [file for run in runs for file in run.part_files]


def _by_group(
    runs: Sequence[StoredRun], kind: str, work: Callable[[list[list[Part]]], T], are_files: bool = False
) -> list[T]:
    """What the work gives for each group's parts. Warns of damage, of copies and of mixed formats."""

    def answer(group: Sequence[StoredRun]) -> tuple[T, list[Any]]:
        files = _files(group)
        key = cache.key_of(kind, [(run.id, run.run_id, run.placement) for run in group], files=files)
        if known := cache.recall(key):
            return known
        parts = intact_parts(files)
        counted = [deduplicate(run, parts) for run in group]
        versions = list({(str(part.entry.folder.parent), part.version) for part in parts if part.version})
        value: Any = work(counted)
        whole = sum(part.is_counted is None for own in counted for part in own)
        if whole == len(files):  # else the warnings must come again
            cache.remember(key, [value, versions], value if are_files else ())
        return value, versions

    for run in runs:
        check_version(run.schema_version, run.path)
    answers = thread_map(answer, _groups(runs), 2)
    formats = Counter(root for root, _ in {tuple(one) for _, versions in answers for one in versions})
    for root in [root for root, count in formats.items() if count > 1]:
        warn(
            f"the store {root} mixes schema versions; tcsweep reads it whole, but pandas and DuckDB by "
            f"themselves need `tcsweep upgrade {store_option(root)}` first"
        )
    return [value for value, _ in answers]


def _groups(runs: Sequence[StoredRun]) -> Iterator[list[StoredRun]]:
    """Cuts where a run's id says so. A run that comes or goes then changes no group but its own."""
    group = []
    for run in runs:
        group.append(run)
        if run is runs[-1] or zlib.crc32(os.fsencode(run.id)) % _GROUP_RUNS == 0:
            yield group
            group = []


def _counted(parts: list[list[Part]]) -> list[Counter[str]]:
    schema = schema_of(["status"])
    return [
        Counter(one for part in own if part.rows for one in part.read(schema)[0].to_pylist()) for own in parts
    ]


def _packed(schema: "pa.Schema", parts: list[list[Part]]) -> dict[str, int]:
    """The files that have the parts' rows in order: a part itself if it is worth opening, and else a pack."""
    filled, files, waiting = [part for own in parts for part in own if part.rows], {}, []

    def is_ready(part: Part) -> bool:
        is_worth_opening = len(filled) <= _FEW_PARTS or part.rows >= _MANY_ROWS
        return is_worth_opening and part.is_counted is None and part.schema == arrow_schema()

    with io_errors("keep a copy of the store's rows"):
        for part, following in zip_longest(filled, filled[1:]):
            if is_ready(part):
                files[str(cache.local_copy(part.entry).absolute())] = part.rows
                continue
            waiting.append(part.read(schema))
            if not following or is_ready(following) or sum(map(len, waiting)) >= _PACK_ROWS:
                pack, waiting = pa.concat_tables(waiting).combine_chunks(), []
                files[cache.keep(encode(pack))] = len(pack)
    return files
