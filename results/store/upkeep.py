"""Rewrites what is stored: merges a run's parts, brings them to today's schema, and deletes runs.

Each step leaves every row there once, also for a plain reader. So any of this may be killed, and run again.
"""

import os
import re
import secrets
import shutil
import threading
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from ...kernels.errors import BadInput, TcsweepError
from ..lazy import pa
from .duplicates import deduplicate
from .fs import MERGE_NAME, Folder, entries, io_errors, is_merge_link, put
from .locations import Store, refuse_builtin, store_option, writable
from .lock import LOCK_NAME, Busy, WriteLock, is_record, sole_driver, status
from .manifest import MANIFEST_NAME, Manifest, StoredRun
from .part import Part, encode, intact_parts, warn
from .reader import parquet_files
from .runs import each_folder, select, stored_runs
from .schema import SCHEMA_VERSION, arrow_schema, check_version, schema_of

_OWN_FILE = re.compile(r"_cancel|_driver\.lock|_driver-\d{6}-.*|_(driver|manifest|part).*\.(tmp|damaged)")
_MAX_MERGED_ROWS = 250_000  # they are in memory at once, and so many make the cost of their parts small


@dataclass
class Upgrade:
    runs: int = 0  # in which something was rewritten
    parts: int = 0
    busy: list[str] = field(default_factory=list)  # older runs that have a driver, and were left alone
    damaged: list[str] = field(default_factory=list)  # parts that were left as they are


def upgrade(store: Store = "runs") -> Upgrade:
    """Brings every run to today's schema and one part. A store with a newer schema is refused unchanged."""
    root, done, untidy = writable(store), Upgrade(), []
    for run in each_folder(root):
        refuse_builtin(run.path)
        check_version(run.schema_version, run.path)
        parts = intact_parts(run.files)
        done.damaged += [str(file.path) for file in set(run.part_files) - {part.entry for part in parts}]
        is_older = run.schema_version < SCHEMA_VERSION or any(map(_is_outdated, parts))
        if is_older or _merged(run, parts) or any(file.name == MERGE_NAME for file in run.files):
            untidy.append((run, is_older))
    for run, is_older in untidy:
        try:
            done.parts += tidy(run.path)
            done.runs += 1
        except Busy:
            done.busy += [run.id] if is_older else []
    with warnings.catch_warnings(action="ignore"):
        parquet_files(stored_runs(root))  # the cache knew the former parts
    return done


def upgrade_older_runs(run_dir: Folder, own_lock: WriteLock, stop: threading.Event) -> None:
    """Readies a run's store for today's rows, since plain readers take the columns from one part."""
    root, older = run_dir.parent, []
    with warnings.catch_warnings(action="ignore"), suppress(TcsweepError):  # others cannot keep a run out
        older = [run for run in each_folder(root) if run.schema_version < SCHEMA_VERSION]
    if older:
        warn(f"upgrading the older runs of {root} to schema version {SCHEMA_VERSION}: {len(older):,} in all")
    for run in takewhile(lambda _: not stop.is_set(), older):
        try:
            tidy(run.path, own_lock if run.path == run_dir else None)
        except TcsweepError as error:
            warn(f"{error}; plain readers need `tcsweep upgrade {store_option(root)}` first")


def tidy(run_dir: Folder, held: WriteLock | None = None) -> int:
    """Gives a run today's schema and as few parts as it can. Returns how many parts were rewritten."""
    refuse_builtin(run_dir)  # a run may be a link into it
    taken = nullcontext(held) if held else sole_driver(run_dir, upkeep=True)
    with taken as lock, io_errors(f"write to {run_dir}"):
        _settle(run_dir)
        run = StoredRun.read(run_dir)
        parts = intact_parts(run.files, quiet=True)
        rewritten = parts
        if not ((once := _merged(run, parts)) and _switch(run, _upgraded(once))):
            rewritten = list(filter(_is_outdated, parts))
            for part in rewritten:
                lock.put(part.path, _upgraded([part]), "_part.tmp")
            for part in parts if any(part.rows for part in parts) else ():
                if not part.rows:
                    part.path.unlink()
        # The manifest goes last, so that the run is known to be older until all its parts are new.
        if run.schema_version < SCHEMA_VERSION and run.placement:
            replace(Manifest.read(run_dir), schema_version=SCHEMA_VERSION).write(run_dir, lock)
    return len(rewritten)


def delete(runs: str | Sequence[str], store: Store = "runs") -> list[str]:
    """Deletes whole runs, and returns their ids. If one cannot be named or has a driver, none is deleted.

    A tag names every run that has it. A copied or renamed folder is deleted only under its own name.
    """
    root, names = writable(store), [runs] if isinstance(runs, str) else list(runs)
    found = [(name, run) for name in names for run in select(root, name)]
    named = [next((copy for copy in run.copies if copy.id == name), run) for name, run in found]
    chosen = {run.path: run for run in named}
    for run in chosen.values():
        if run.id not in (run.run_id, *names):
            raise BadInput(f"{run.path} may be a backup of the run {run.run_id}; delete it as {run.id!r}")
        is_own = isinstance(run.path, Path) and not run.path.is_symlink()
        for path in map(str, (run.path, run.path / LOCK_NAME) if is_own else ()):
            if os.access(path, os.F_OK) and not os.access(path, os.W_OK):
                raise BadInput(f"cannot write to {path}: permission is denied. Nothing was deleted")
        if (driver := status(run.path)) and driver.is_going:
            raise Busy(run.path)
        for other in {part.run_id for part in intact_parts(run.files, quiet=True)} - {None, run.run_id}:
            raise BadInput(f"{run.path} also has rows of the run {other}; move their part to that run first")
    for run in chosen.values():
        with io_errors(f"delete {run.path}"):
            _delete(run.path)
        for copy in run.copies:
            if copy.path not in chosen:
                warn(f"{copy.path} is a copy of {run.id}, and stays until it is deleted by its own name")
    return [run.id for run in chosen.values()]


def _delete(run_dir: Folder) -> None:
    """Removes tcsweep's own files. The records go last, or a driver that was cut off could go on writing."""
    if isinstance(run_dir, Path) and run_dir.is_symlink():
        warn(f"{run_dir} was a link, and the rows stay in {run_dir.resolve()}")
        return run_dir.unlink()
    with sole_driver(run_dir, upkeep=True):
        _settle(run_dir)
        run = StoredRun.read(run_dir)
        _switch(run, None)
        for file in [*run.part_files, *(file for file in run.files if file.name == MANIFEST_NAME)]:
            file.path.unlink(missing_ok=True)
    for file in sorted(entries(run_dir), key=is_record):
        if _OWN_FILE.fullmatch(file.name) and not file.is_dir:
            file.path.unlink(missing_ok=True)
    if others := entries(run_dir):
        warn(f"{run_dir} stays, with what tcsweep did not write: {', '.join(file.name for file in others)}")
    else:
        run_dir.rmdir()


def _is_outdated(part: Part) -> bool:
    lacks_columns = not set(part.schema.names).issuperset(arrow_schema().names)
    return lacks_columns or (part.version or SCHEMA_VERSION) < SCHEMA_VERSION


def _merged(run: StoredRun, parts: Sequence[Part]) -> Sequence[Part]:
    """The parts with each row once, if they can become one. Only a disk can swap several files at once.

    Nothing may be lost by that: no damaged part, no other run's, and no second measurement of a point.
    """
    if not (isinstance(run.path, Path) and sum(one.rows for one in parts) <= _MAX_MERGED_ROWS):
        return []
    once = deduplicate(run, parts)
    is_same = all(one.is_counted is None for one in once) or _measurements(once) == _measurements(parts)
    return once if is_same and len(once) == len(run.part_files) > 1 else []


def _measurements(parts: Sequence[Part]) -> set[tuple]:
    schema = schema_of(["point_id", "started_at", "gpu_uuid", "time_us"])
    return {row for part in parts for row in zip(*part.read(schema).to_pydict().values(), strict=True)}


def _upgraded(parts: Sequence[Part]) -> bytes:
    """The parts as one, under today's schema and with any columns that it does not know."""
    today = arrow_schema()
    columns = {one.name: one for part in parts if part.schema != today for one in part.schema}
    schema = pa.schema([*today, *(columns[name] for name in columns if name not in today.names)])
    table = pa.concat_tables([part.read(schema) for part in parts if part.rows] or [schema.empty_table()])
    versions = pa.repeat(SCHEMA_VERSION, len(table))
    return encode(table.set_column(today.get_field_index("schema_version"), "schema_version", versions))


def _switch(run: StoredRun, part: bytes | None) -> bool:
    """Replaces all of a run's parts by this one, or by none, in one step. False where that cannot be done.

    Each name, old or new, becomes a link through `now`, which leads to a folder of the old files. Readers
    skip a link that leads nowhere. One rename then points `now` to a folder of the new file.
    """
    if not isinstance(run.path, Path):
        return False
    merge, old = run.path / MERGE_NAME, [run.path / file.name for file in run.part_files]
    new = [run.path / f"part-000000-{secrets.token_hex(4)}.parquet"] if part else []
    try:
        for name in ("old", "new"):
            (merge / name).mkdir(parents=True)
        for path in old:
            os.link(path.resolve(), merge / "old" / path.stem)
        if part:
            put(merge / "new" / new[0].stem, part, "draft", like=old[0])
        links = {path: f"{MERGE_NAME}/now/{path.stem}" for path in [*old, *new]}
        for path, target in [(merge / "now", "old"), *links.items(), (merge / "now", "new")]:
            (merge / "link").symlink_to(target)
            (merge / "link").replace(path)
    except OSError:  # the file system has no links, or is full
        return False
    finally:
        _settle(run.path)
    return True


def _settle(run_dir: Folder) -> None:
    """Ends a switch, however far it has come: each link gives way to its file, or goes if it has none."""
    if not (isinstance(run_dir, Path) and (merge := run_dir / MERGE_NAME).exists()):
        return
    for link in filter(is_merge_link, list(run_dir.iterdir())):
        if link.exists():
            link.resolve().replace(link)
        else:
            link.unlink()
    old = {run_dir / f"{file.name}.parquet": file for file in merge.glob("old/*")}
    is_copy_without_links = not (merge / "now").is_symlink() and old.keys() >= set(run_dir.glob("part-*"))
    if is_copy_without_links:
        for path, file in old.items():
            file.replace(path)
    shutil.rmtree(merge / "old", ignore_errors=True)  # before `now`, or they would seem to be such a copy's
    shutil.rmtree(merge)
