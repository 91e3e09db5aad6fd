"""Reading a store: `STORE/<run_id>/part-*.parquet`, with a `_manifest.json` beside each run's parts."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from ...kernels.axes import near
from ...kernels.errors import BadInput, Unavailable
from . import locations
from .duplicates import CopiedRows, once, without_strays
from .fs import BucketPath, Folder, entries, io_errors, thread_map
from .locations import Store, named, run_folders
from .lock import Status, status
from .manifest import MANIFEST_NAME, Manifest, declared_version
from .part import (
    DamagedFile,
    Part,
    StoreWarning,
    across,
    part_columns,
    part_files,
    parts,
    read_part,
    schema_of,
    valid_parts,
    warn,
    warn_damaged,
)
from .schema import SCHEMA_VERSION, NewerSchema, check_version

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

__all__ = ["BucketPath", "CopiedRows", "DamagedFile", "Folder", "NewerSchema", "Store", "StoreWarning"]
__all__ += ["named", "part_columns", "parts", "read_part"]

Runs = str | Iterable[str] | None  # ids, prefixes, tags, `latest` or `previous`; None is the whole store

BUILTIN = Path(__file__).parents[1] / "builtin"


@dataclass(frozen=True)
class StoredRun:
    """A run's folder and what names it. A run that lost its manifest still has its rows."""

    path: Folder
    created_at: datetime
    tag: str | None = None
    sweep: str | None = None
    placement: str | None = None
    expected_rows: int | None = None
    cards: tuple[dict[str, Any], ...] = ()
    unopened: tuple[dict[str, Any], ...] = ()
    spec: dict[str, Any] = field(default_factory=dict, repr=False)
    is_prediction: bool = False
    schema_version: int | None = None
    given_id: str | None = None  # the id that it was made with, which a copy or a renamed folder keeps
    copies: tuple[Folder, ...] = ()  # its other folders

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def kernel(self) -> str | None:
        """The custom kernel that it measured. Runs that agree in this measured versions of one kernel."""
        if not (section := self.spec.get("kernel")):
            return None
        path = PurePath(section.get("source", {}).get("path", ""))
        return f"{self.sweep} {path.name}:{section.get('entry', '').partition('<')[0].strip()}"

    @property
    def subject(self) -> str | None:
        """What it measured. Two specs may have one name and unrelated kernels."""
        return self.kernel or self.sweep

    @property
    def card_column(self) -> str:
        """Cards that agree in this column share one row for each point and repeat."""
        return "gpu_name" if self.placement == "per_model" else "gpu_uuid"

    @classmethod
    def read(cls, path: Folder) -> "StoredRun":
        try:
            manifest = Manifest.read(path)
            return cls(
                path,
                datetime.fromisoformat(manifest.created_at).astimezone(UTC),
                manifest.tag,
                manifest.sweep,
                manifest.placement,
                manifest.expected_rows,
                tuple(manifest.cards),
                tuple(manifest.unopened),
                manifest.spec,
                bool(manifest.predict),
                manifest.schema_version,
                manifest.run_id,
            )
        except (ValueError, TypeError) as error:
            cause = error.__cause__ or error
            if not isinstance(cause, NewerSchema | FileNotFoundError):
                warn_damaged(path / MANIFEST_NAME, cause)
        with io_errors(f"read {path}"):
            written = min((entry.modified for entry in entries(path)), default=0)
        sound = valid_parts(part_files(path), quiet=True) if not isinstance(cause, NewerSchema) else []
        first = next(
            (part.read(["run_id", "tag", "sweep", "started_at"]) for part in sound if part.run_id), None
        )
        given_id, tag, sweep, when = first[:1].to_pylist()[0].values() if first else [None] * 4
        when = when or datetime.fromtimestamp(written, UTC)
        return cls(path, when, tag, sweep, schema_version=declared_version(path), given_id=given_id)


def locate(store: Store) -> Folder:
    """The one store's folder. `builtin` is the package's data set, unless a folder here has that name."""
    first, *others = _roots(store)
    if others:
        raise BadInput(f"a command that writes takes one --store, but got {named(store)}")
    return first


def is_builtin(folder: Folder) -> bool:
    return isinstance(folder, Path) and folder.resolve().is_relative_to(BUILTIN.resolve())


def refuse_builtin(folder: Folder) -> None:
    if is_builtin(folder):
        raise BadInput("the store `builtin` is the package's own data set, and is read-only")


def writable_folder(store: Store) -> Folder:
    root = locate(store)
    refuse_builtin(root)
    locations.check_writable(root)
    return root


def writable(store: Store) -> Folder:
    """The folder of a store that new rows may go into. Says so if they will lie beside older ones."""
    root = writable_folder(store)
    with suppress(OSError, Unavailable):  # the store's other runs cannot keep this one out
        oldest = [entry.path for entry in entries(root) if entry.is_dir][:16]  # ids sort by time
        versions = thread_map(declared_version, oldest)
        if any(version and version < SCHEMA_VERSION for version in versions):
            _warn_mixed(root)
    return root


def stored_runs(store: Store) -> list[StoredRun]:
    """Oldest first, each once. A store that is missing or holds no run is bad input."""
    folders: dict[str, list[StoredRun]] = defaultdict(list)
    for root in (roots := _roots(store)):
        found = thread_map(StoredRun.read, run_folders(root, beside=roots))
        versions = {run.schema_version for run in found} & set(range(SCHEMA_VERSION + 1))
        # The package's own cannot be upgraded, and plain readers take the columns that its oldest runs have.
        if len(versions) > 1 and not is_builtin(root):
            _warn_mixed(root)
        for run in found:
            folders[run.given_id or run.id].append(run)
    return sorted(map(_original, folders.values()), key=lambda run: (run.created_at, run.id))


def run_dirs(store: Store) -> list[Folder]:
    return [run.path for run in stored_runs(store)]


def find_run(store: Store, ref: str) -> Folder:
    """The run that an id, a prefix, a tag, `latest` or `previous` names. Of a tag's runs, the newest."""
    return select(store, ref)[-1].path


def select(store: Store, runs: Runs = None) -> list[StoredRun]:
    """The named runs, oldest first. A tag names every run that has it."""
    stored = stored_runs(store)
    refs = [runs] if isinstance(runs, str) else list(runs or ())
    paths = {run.path for ref in refs for run in _named(stored, ref, store)}
    chosen = [run for run in stored if run.path in paths] if refs else stored
    for run in chosen:
        check_version(run.schema_version, run.path)
    return chosen


def newest(store: Store, ref: str) -> list[StoredRun]:
    """One run, or for a tag the newest run of each sweep that has it: a tag can be used again."""
    return list({run.subject: run for run in select(store, ref)}.values())


def counted_parts(runs: Iterable[StoredRun]) -> list[Part]:
    """The parts that hold each row of these runs once. Warns of damaged parts and of copies."""
    owners = {folder: run for run in runs for folder in (run.path, *run.copies)}
    for run in owners.values():
        check_version(run.schema_version, run.path)
    sound = valid_parts(file for files in thread_map(part_files, owners) for file in files)
    sound = without_strays(sound, {folder: run.given_id for folder, run in owners.items()})
    by_run: dict[str, list[Part]] = defaultdict(list)
    for part in sound:  # by the rows' own word, since a part may have been copied into another run's folder
        by_run[part.run_id or owners[part.path.parent].id].append(part)
    for folder in {folder.parent: None for folder in owners}:
        here = [part for part in sound if part.path.parent.parent == folder]
        declared = {run.schema_version for run in owners.values() if run.path.parent == folder} - {None}
        if len({part.columns for part in here}) > 1 and len(declared) < 2:  # else `stored_runs` has told
            _warn_mixed(folder)
    counted = []
    for run_id, held in by_run.items():
        held.sort(key=lambda part: owners[part.path.parent].given_id != run_id)
        counted += once(held, owners[held[0].path.parent].card_column)
    return counted


def missing_rows(runs: Sequence[StoredRun]) -> int:
    """How many rows these runs asked for and do not hold."""
    stored = sum(part.rows - len(part.repeated) for part in counted_parts(runs))
    return max(0, sum(run.expected_rows or 0 for run in runs) - stored)


def read_run(run_dir: Folder, columns: Sequence[str] | None = None) -> "pa.Table":
    """A run's rows. A damaged part is named in a `DamagedFile` warning, and the rest is read."""
    return read_table([StoredRun.read(run_dir)], columns)


def read_table(runs: Iterable[StoredRun], columns: Sequence[str] | None = None) -> "pa.Table":
    import pyarrow as pa

    empty = schema_of(columns).empty_table()
    tables = across(counted_parts(runs), lambda part: part.read(columns))
    return pa.concat_tables([table for table in tables if table is not None] or [empty])


def load(store: Store = "runs", runs: Runs = None, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """The rows of a store, or of some of its runs, as `pandas.read_parquet` would give them."""
    return read_frame(select(store, runs), columns)


def read_frame(runs: Iterable[StoredRun], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    return read_table(runs, columns).to_pandas()


def _roots(store: Store) -> list[Folder]:
    roots = [
        BUILTIN if root == Path("builtin") and not root.exists() else root
        for root in locations.folders(store)
    ]
    return list({locations.resolved(root): root for root in roots}.values())


def _original(folders: list[StoredRun]) -> StoredRun:
    """The folder that stands for a run, with the rest as its copies. A backup must not speak for it."""

    def rank(run: StoredRun) -> tuple[float, ...]:
        said = status(run.path) or Status("stopped")
        return not said.is_going, run.placement is None, run.id != run.given_id, -said.renewed_at, len(run.id)

    first, *rest = sorted(folders, key=rank) if len(folders) > 1 else folders
    newest_version = max((run.schema_version or 0 for run in folders), default=0) or None
    return replace(first, schema_version=newest_version, copies=tuple(run.path for run in rest))


def _warn_mixed(root: Folder) -> None:
    warn(
        f"the store {root} mixes schema versions; tcsweep reads it whole, but pandas and DuckDB by "
        f"themselves need `{shlex.join(['tcsweep', 'upgrade', '--store', str(root)])}` first"
    )


def _named(stored: list[StoredRun], ref: str, store: Store) -> list[StoredRun]:
    if ref == "latest":
        return stored[-1:]
    # Older stores may have `previous` as a tag, which keeps its meaning.
    by_id = [run for run in stored if ref in (run.id, run.given_id, *(copy.name for copy in run.copies))]
    if exact := by_id or [run for run in stored if run.tag == ref]:
        return exact
    if ref == "previous":
        return [_previous(stored)]
    prefixed = [run for run in stored if ref and run.id.startswith(ref)]
    if len(prefixed) > 1:
        ids = ", ".join(run.id for run in prefixed[-4:])
        raise BadInput(f"{ref!r} starts the ids of {len(prefixed)} runs, such as {ids}; give more of the id")
    if not prefixed:
        names = ["latest", "previous", *(run.id for run in stored), *(run.tag for run in stored if run.tag)]
        hint = f"the nearest is {guess!r}, and " if (guess := near(ref, names)) else ""
        raise BadInput(f"the store {named(store)} has no run {ref!r}; {hint}`tcsweep runs` lists them all")
    return prefixed


def _previous(stored: list[StoredRun]) -> StoredRun:
    """The last finished run that measured, or predicted, what the latest one did."""
    *earlier, last = stored
    for run in reversed(earlier):
        is_alike = (run.subject, run.is_prediction) == (last.subject, last.is_prediction)
        if is_alike and not missing_rows([run]):
            return run
    raise BadInput(
        f"there is no previous run: {last.path.parent} has no finished run of {last.subject!r} "
        f"before the latest, {last.id}"
    )
