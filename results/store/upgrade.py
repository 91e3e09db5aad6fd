"""Rewrites a store's older parts to today's schema, for plain readers, which need one schema throughout.

Each part is replaced in one step under its own name. So whenever this is killed, every row is there once, and
running it again does the rest.
"""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from ...sweeps.spec import stored_spec
from . import Store, refuse_builtin, run_folders, writable_folder
from .fs import Folder, io_errors, with_retries
from .lock import Busy, Driver, sole_driver
from .manifest import MANIFEST_NAME, declared_version, refuse_newer
from .part import Corrupt, Part, encode, parse, part_files, rows_of, valid_parts, warn_damaged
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
    folders = run_folders(writable_folder(store))
    for folder in folders:
        refuse_builtin(folder)  # a run may be a link into it
        refuse_newer(folder)
    done = Upgrade()
    for folder in folders:
        files = part_files(folder)
        sound = {part.path: part for part in valid_parts(files) if part.is_intact()}
        done.damaged += [str(file.path) for file in files if file.path not in sound]
        if not (_has_older_manifest(folder) or any(part.is_outdated for part in sound.values())):
            continue
        try:
            with sole_driver(folder, upkeep=True) as driver, io_errors(f"write to {folder}"):
                _upgrade_run(folder, driver, done)
        except Busy:
            done.busy.append(folder.name)
    return done


def _upgrade_run(folder: Folder, driver: Driver, done: Upgrade) -> None:
    for part in with_retries(lambda: valid_parts(part_files(folder))):
        if part.is_outdated:
            try:
                with_retries(partial(_upgrade_part, part, driver))
                done.parts += 1
            except Corrupt as error:
                warn_damaged(part.path, error)
                done.damaged.append(str(part.path))
    if _has_older_manifest(folder):
        path = folder / MANIFEST_NAME
        data = json.loads(path.read_bytes())
        spec = stored_spec(data.get("spec") or {}, data["schema_version"])
        manifest = json.dumps(data | {"spec": spec, "schema_version": SCHEMA_VERSION}, indent=2)
        with_retries(lambda: driver.put(path, manifest.encode(), f"{MANIFEST_NAME}.tmp"))
    done.runs += 1


def _upgrade_part(part: Part, driver: Driver) -> None:
    driver.put(part.path, encode(parse(part.path, _upgraded)), "_part.tmp")


def _upgraded(file: "pq.ParquetFile") -> "pa.Table":
    import pyarrow as pa

    today = arrow_schema()
    unknown = [column for column in file.schema_arrow if column.name not in today.names]
    table = rows_of(file, pa.schema([*today, *unknown]))
    versions = pa.repeat(SCHEMA_VERSION, len(table))
    return table.set_column(today.get_field_index("schema_version"), "schema_version", versions)


def _has_older_manifest(folder: Folder) -> bool:
    return (declared_version(folder) or SCHEMA_VERSION) < SCHEMA_VERSION
