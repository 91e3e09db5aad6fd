"""A store's runs: lists them, finds them by name, and reads each of their rows once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ...kernels.axes import near
from ...kernels.errors import BadInput
from .duplicates import deduplicate, without_strays
from .fs import Folder, listing, thread_map
from .locations import Store, folders, is_builtin, named, run_folders, warn_mixed
from .lock import DriverStatus, status
from .manifest import MANIFEST_NAME, Manifest, declared_version
from .part import Part, part_files, valid_parts, warn_damaged
from .schema import STATUSES, NewerSchema, check_version, schema_of

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Runs = str | Iterable[str] | None  # ids, prefixes, tags, `latest` or `previous`; None is the whole store


@dataclass(frozen=True)
class StoredRun:
    """A run's folder, and what its manifest says. A run that lost its manifest still has its rows."""

    path: Folder
    created_at: datetime
    run_id: str | None = None  # the id that it was made with, which a copy or a renamed folder keeps
    tag: str | None = None
    sweep: str | None = None
    placement: str | None = None
    expected_rows: int | None = None
    cards: Sequence[dict[str, Any]] = ()
    unopened: Sequence[dict[str, Any]] = ()
    spec: dict[str, Any] = field(default_factory=dict, repr=False)
    predict: list[str] | None = None
    schema_version: int | None = None
    copies: tuple[Folder, ...] = ()  # its other folders

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def is_prediction(self) -> bool:
        return bool(self.predict)

    @property
    def kernel(self) -> str | None:
        """The custom kernel that it measured. Runs that agree in this measured versions of one kernel."""
        section = self.spec.get("kernel")
        if not section:
            return None
        path = PurePath(section.get("source", {}).get("path", ""))
        return f"{self.sweep} {path.name}:{section.get('entry', '').partition('<')[0].strip()}"

    @property
    def subject(self) -> str | None:
        """What it measured. Two specs may have one name and unrelated kernels."""
        return self.kernel or self.sweep

    @classmethod
    def read(cls, path: Folder) -> "StoredRun":
        try:
            manifest = vars(Manifest.read(path))
            created_at = datetime.fromisoformat(manifest.pop("created_at")).astimezone(UTC)
            shared = manifest.keys() & cls.__annotations__.keys()
            return cls(path, created_at, **{name: manifest[name] for name in shared})
        except NewerSchema:
            parts = []
        except (ValueError, TypeError) as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                warn_damaged(path / MANIFEST_NAME, error.__cause__ or error)
            parts = [part for part in valid_parts(part_files(path), quiet=True) if part.run_id]

        # Without a manifest, the first row tells what it can.
        table = parts[0].read(["run_id", "tag", "sweep", "started_at"]) if parts else None
        row = table[:1].to_pylist()[0] if table else {}
        written = min((entry.modified for entry in listing(path)), default=0)
        created_at = row.pop("started_at", None) or datetime.fromtimestamp(written, UTC)
        return cls(path, created_at, **row, schema_version=declared_version(path))


def stored_runs(store: Store) -> list[StoredRun]:
    """The store's runs, oldest first and each once. A store that is missing or holds none is bad input."""
    roots = folders(store)
    copies: dict[str, list[StoredRun]] = defaultdict(list)
    for root in roots:
        for run in thread_map(StoredRun.read, run_folders(root, beside=roots)):
            copies[run.run_id or run.id].append(run)
    return sorted(map(_original, copies.values()), key=lambda run: (run.created_at, run.id))


def select(store: Store, runs: Runs = None) -> list[StoredRun]:
    """The named runs, oldest first. A tag names every run that has it."""
    stored = stored_runs(store)
    names = [runs] if isinstance(runs, str) else list(runs or ())
    paths = {run.path for name in names for run in _called(name, stored, store)}
    chosen = [run for run in stored if run.path in paths] if names else stored
    for run in chosen:
        check_version(run.schema_version, run.path)
    return chosen


def find_run(store: Store, name: str) -> Folder:
    """The run that an id, a prefix, a tag, `latest` or `previous` names. Of a tag's runs, the newest."""
    return select(store, name)[-1].path


def newest(store: Store, name: str) -> list[StoredRun]:
    """One run, or for a tag the newest run of each sweep that has it: a tag can be used again."""
    return list({run.subject: run for run in select(store, name)}.values())


def counted_parts(runs: Iterable[StoredRun]) -> list[Part]:
    """The parts that hold each row of these runs once. Warns of damage, of copies and of mixed schemas."""
    owners = {folder: run for run in runs for folder in (run.path, *run.copies)}
    for run in owners.values():
        check_version(run.schema_version, run.path)
    parts = valid_parts([file for files in thread_map(part_files, owners) for file in files])
    parts = without_strays(parts, {folder: run.run_id for folder, run in owners.items()})

    by_run: dict[str, list[Part]] = defaultdict(list)
    schemas: dict[Folder, set[tuple[str, ...]]] = defaultdict(set)
    for part in parts:
        folder = part.path.parent
        by_run[part.run_id or owners[folder].id].append(part)  # it may lie in another run's folder
        schemas[folder.parent].add(part.columns)
    for root, found in schemas.items():
        if len(found) > 1 and not is_builtin(root):  # which cannot be upgraded
            warn_mixed(root)

    counted = []
    for run_id, own in by_run.items():
        own.sort(key=lambda part: owners[part.path.parent].run_id != run_id)
        counted += deduplicate(own, owners[own[0].path.parent].placement)
    return counted


def read_table(runs: Iterable[StoredRun], columns: Sequence[str] | None = None) -> "pa.Table":
    """The rows of these runs. A damaged part is named in a `DamagedFile` warning, and the rest is read."""
    import pyarrow as pa

    empty = schema_of(columns).empty_table()
    tables = thread_map(lambda part: part.read(columns), counted_parts(runs))
    return pa.concat_tables([table for table in tables if table is not None] or [empty])


def read_run(run_dir: Folder, columns: Sequence[str] | None = None) -> "pa.Table":
    return read_table([StoredRun.read(run_dir)], columns)


def load(store: Store = "runs", runs: Runs = None, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """The rows of a store, or of some of its runs, as `pandas.read_parquet` would give them."""
    return read_table(select(store, runs), columns).to_pandas()


def list_runs(store: Store = "runs") -> list[dict[str, Any]]:
    """Each run, oldest first, with its state, how far it has come and its rows by status."""
    runs = select(store)
    # Asked before the rows are counted, so that a run that has just finished does not seem to lack some.
    drivers = thread_map(lambda run: status(run.path), runs)
    by_folder = {folder: run.path for run in runs for folder in (run.path, *run.copies)}
    by_id = {run.run_id: run.path for run in runs if run.run_id}
    counts = {run.path: Counter() for run in runs}
    parts = counted_parts(runs)
    for part, table in zip(parts, thread_map(lambda part: part.read(["status"]), parts), strict=True):
        if table is not None:
            counts[by_id.get(part.run_id or "", by_folder[part.path.parent])].update(table[0].to_pylist())
    return [_listed(run, counts[run.path], driver) for run, driver in zip(runs, drivers, strict=True)]


def _listed(run: StoredRun, counts: Counter[str], driver: DriverStatus | None) -> dict[str, Any]:
    rows, driver = counts.total(), driver or DriverStatus("stopped")
    state = driver.state
    # Once no driver is at work, the rows have the last word: parts may have been added or lost since.
    if run.expected_rows and not driver.is_going:
        unfinished = "lost" if state == "lost" else "stopped"
        state = "finished" if rows >= run.expected_rows else unfinished
    models = Counter(card["gpu_name"] for card in run.cards)
    return {
        "run_id": run.id,
        "tag": run.tag,
        "sweep": run.sweep,
        "created_at": run.created_at.replace(microsecond=0),
        "gpus": [name if count == 1 else f"{count} × {name}" for name, count in models.items()],
        "rows": rows,
        "expected_rows": run.expected_rows,
        # Rounded down, so that only a finished run reads 100%.
        "progress": f"{100 * rows // run.expected_rows}%" if run.expected_rows else None,
        **{name: counts[name] for name in STATUSES},
        "state": state,
        "eta_s": None if driver.eta_s is None else round(driver.eta_s),
        "exit_code": driver.exit_code,
    }


def _original(copies: list[StoredRun]) -> StoredRun:
    """The folder that stands for a run, with the rest as its copies. A backup must not speak for it."""

    def precedence(run: StoredRun) -> tuple[float, ...]:
        said = status(run.path) or DriverStatus("stopped")
        return not said.is_going, run.placement is None, run.id != run.run_id, -said.renewed_at, len(run.id)

    if len(copies) == 1:
        return copies[0]
    first, *rest = sorted(copies, key=precedence)
    newest_version = max(run.schema_version or 0 for run in copies) or None
    return replace(first, schema_version=newest_version, copies=tuple(run.path for run in rest))


def _called(name: str, stored: list[StoredRun], store: Store) -> list[StoredRun]:
    if name == "latest":
        return stored[-1:]
    by_id = [run for run in stored if name in (run.id, run.run_id, *(copy.name for copy in run.copies))]
    by_tag = [run for run in stored if run.tag == name]
    if by_id or by_tag:  # older stores may have `previous` as a tag, which keeps its meaning
        return by_id or by_tag
    if name == "previous":
        return [_previous(stored)]
    prefixed = [run for run in stored if name and run.id.startswith(name)]
    if len(prefixed) > 1:
        ids = ", ".join(run.id for run in prefixed[-4:])
        raise BadInput(f"{name!r} starts the ids of {len(prefixed)} runs, such as {ids}; give more of the id")
    if not prefixed:
        tags = [run.tag for run in stored if run.tag]
        guess = near(name, ["latest", "previous", *(run.id for run in stored), *tags])
        hint = f"the nearest is {guess!r}, and " if guess else ""
        raise BadInput(f"the store {named(store)} has no run {name!r}; {hint}`tcsweep runs` lists them all")
    return prefixed


def _previous(stored: list[StoredRun]) -> StoredRun:
    """The last finished run that measured, or predicted, what the latest one did."""
    *earlier, last = stored
    for run in reversed(earlier):
        if (run.subject, run.is_prediction) == (last.subject, last.is_prediction):
            rows = sum(part.rows - len(part.repeated) for part in counted_parts([run]))
            if rows >= (run.expected_rows or 0):
                return run
    raise BadInput(
        f"there is no previous run: {last.path.parent} has no finished run of {last.subject!r} "
        f"before the latest, {last.id}"
    )
