"""Rewrites a store's older parts to today's schema, for plain readers, which need one schema throughout.

Each part is replaced in one step under its own name. So whenever this is killed, every row is there once, and
running it again does the rest.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from .fs import Folder, io_errors, with_retries
from .locations import Store, check_writable, locate, refuse_builtin, run_folders
from .lock import Busy, WriteLock, sole_driver
from .manifest import current_data, declared_version, refuse_newer, write_data
from .part import Corrupt, Part, encode, intact_parts, parse, part_files, rows_of, valid_parts, warn_damaged
from .schema import SCHEMA_VERSION, arrow_schema

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq


@dataclass
class Upgrade:
    runs: int = 0  # in which something was rewritten
    parts: int = 0
    busy: list[str] = field(default_factory=list)  # older runs that have a driver, and were left alone
    damaged: list[str] = field(default_factory=list)  # parts that were left as they are


def upgrade(store: Store = "runs") -> Upgrade:
    """Brings every run to today's schema. A store that holds a newer one is refused unchanged."""
    root = locate(store)
    check_writable(root)
    folders = run_folders(root)
    for folder in folders:
        refuse_builtin(folder)  # a run may be a link into it
        refuse_newer(folder)
    done = Upgrade()
    for folder in folders:
        files = part_files(folder)
        intact = {part.path: part for part in intact_parts(valid_parts(files))}
        done.damaged += [str(file.path) for file in files if file.path not in intact]
        outdated = [path for path, part in intact.items() if _is_outdated(part)]
        has_older_manifest = (declared_version(folder) or SCHEMA_VERSION) < SCHEMA_VERSION
        if not (outdated or has_older_manifest):
            continue
        try:
            with sole_driver(folder, upkeep=True) as lock, io_errors(f"write to {folder}"):
                for path in outdated:
                    _upgrade_part(path, lock, done)
                if has_older_manifest:
                    write_data(folder, current_data(folder) | {"schema_version": SCHEMA_VERSION}, lock)
            done.runs += 1
        except Busy:
            done.busy.append(folder.name)
    return done


def _upgrade_part(path: Folder, lock: WriteLock, done: Upgrade) -> None:
    try:
        lock.put(path, encode(with_retries(partial(parse, path, _upgraded))), "_part.tmp")
        done.parts += 1
    except Corrupt as error:  # a column has a type that today's cannot hold
        warn_damaged(path, error)
        done.damaged.append(str(path))


def _is_outdated(part: Part) -> bool:
    lacks_columns = not set(part.columns).issuperset(arrow_schema().names)
    return lacks_columns or (part.version or SCHEMA_VERSION) < SCHEMA_VERSION


def _upgraded(file: "pq.ParquetFile") -> "pa.Table":
    import pyarrow as pa

    today = arrow_schema()
    unknown = [column for column in file.schema_arrow if column.name not in today.names]
    table = rows_of(file, pa.schema([*today, *unknown]))
    versions = pa.repeat(SCHEMA_VERSION, len(table))
    return table.set_column(today.get_field_index("schema_version"), "schema_version", versions)
