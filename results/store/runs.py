"""A store's runs: lists them, and finds them by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...kernels.axes import near
from ...kernels.errors import BadInput, Unavailable
from ...kernels.row import Status
from ..lazy import pd
from .fs import Folder, thread_map, threads_for
from .locations import Store, folders, is_run, named, run_folders
from .lock import DriverStatus, status
from .manifest import StoredRun
from .part import warn
from .reader import read_table, status_counts
from .schema import check_version

Runs = str | Iterable[str] | None  # ids, prefixes, tags, `latest` or `previous`; None is the whole store


def stored_runs(store: Store) -> list[StoredRun]:
    """The store's runs, oldest first and each once. A store that is missing or holds none is bad input."""
    return _each_once(each_folder(store))


def each_folder(store: Store) -> list[StoredRun]:
    """A run for each folder, also for a copy."""
    roots = folders(store)
    listed = [item for root in roots for item in run_folders(root, beside=roots).items()]
    return thread_map(lambda item: StoredRun.read(*item), listed, threads_for(roots))


def select(store: Store, runs: Runs = None) -> list[StoredRun]:
    """The named runs, oldest first. A tag names every run that has it."""
    names = list(dict.fromkeys([runs] if isinstance(runs, str) else runs or ()))
    chosen = _with_ids(store, names)
    if not chosen:
        stored = stored_runs(store)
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


def load(store: Store = "runs", runs: Runs = None, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """The rows of a store, or of some of its runs, as `pandas.read_parquet` would give them."""
    return read_table(select(store, runs), columns).to_pandas()


def list_runs(store: Store = "runs") -> list[dict[str, Any]]:
    """Each run, oldest first, with its state, how far it has come and its rows by status."""
    runs = select(store)
    drivers = thread_map(lambda run: status(run.path, run.files), runs, threads_for(folders(store)))
    return list(map(_listed, runs, status_counts(runs), drivers))


def _listed(run: StoredRun, counts: Counter[str], driver: DriverStatus | None) -> dict[str, Any]:
    driver = driver or DriverStatus("stopped")
    if driver.state == "finished" and counts.total() < run.expected_rows:  # it ended after the listing
        counts = max(counts, *status_counts([run.relisted()]), key=Counter.total)
    state, rows = driver.state, counts.total()
    # Once no driver is at work, the rows have the last word: parts may have been added or lost since.
    if run.expected_rows and not driver.is_going:
        state = "finished" if rows >= run.expected_rows else "lost" if state == "lost" else "stopped"
    models = Counter(card["gpu_name"] for card in run.cards)
    return {
        "run_id": run.id,
        "tag": run.tag,
        "sweep": run.sweep or None,
        "created_at": run.began.replace(microsecond=0),
        "gpus": [name if count == 1 else f"{count} × {name}" for name, count in models.items()],
        "rows": rows,
        "expected_rows": run.expected_rows or None,
        # Rounded down, so that only a finished run reads 100%.
        "progress": f"{100 * rows // run.expected_rows}%" if run.expected_rows else None,
        **{one.value: counts[one] for one in Status},
        "state": state,
        "eta_s": None if driver.eta_s is None else round(driver.eta_s),
        "exit_code": driver.exit_code,
    }


def _with_ids(store: Store, names: Sequence[str]) -> list[StoredRun]:
    """The runs, if each name is the id of one whose folder has that name. No store is listed for that."""
    if not all(re.fullmatch(r"\w[\w.-]{,99}", name) and name not in ("latest", "previous") for name in names):
        return []
    found = []
    for folder in [root / name for root in folders(store) for name in names]:
        with suppress(Unavailable):  # the listing of the store will name the cause
            found.append(StoredRun.read(folder))
    found = [run for run in found if run.run_id == run.id and is_run(run.files)]
    return _each_once(found) if {run.id for run in found} == set(names) else []


def _each_once(runs: Iterable[StoredRun]) -> list[StoredRun]:
    copies: dict[str, list[StoredRun]] = defaultdict(list)
    for run in runs:
        copies[run.run_id].append(run)
    return sorted(map(_original, copies.values()), key=lambda run: (run.began, run.id))


def _original(copies: list[StoredRun]) -> StoredRun:
    """The folder that stands for a run, with the rest as its copies. A backup must not speak for it."""

    def precedence(run: StoredRun) -> tuple[float, ...]:
        said = status(run.path, run.files) or DriverStatus("stopped")
        return not said.is_going, not run.placement, run.id != run.run_id, -said.renewed_at, len(run.id)

    if len(copies) == 1:
        return copies[0]
    first, *rest = sorted(copies, key=precedence)
    newest_version = max(run.schema_version for run in copies)
    return replace(first, schema_version=newest_version, copies=tuple(rest))


def _called(name: str, stored: list[StoredRun], store: Store) -> list[StoredRun]:
    if name == "latest":
        return stored[-1:]
    by_id = [run for run in stored if name in (run.id, run.run_id, *(copy.id for copy in run.copies))]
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
    """The last finished run that measured, or predicted, what the latest did: on its GPU models, if any."""

    def models(run: StoredRun) -> set[str]:
        return {card["gpu_name"] for card in run.cards}

    *earlier, last = stored
    alike = [run for run in earlier if (run.subject, run.is_prediction) == (last.subject, last.is_prediction)]
    for run in sorted(reversed(alike), key=lambda run: bool(last.cards) and models(run) != models(last)):
        if status_counts([run])[0].total() >= run.expected_rows:
            return run
        warn(f"`previous` skips the run {run.id}, which is unfinished or has lost rows")
    kind = "prediction" if last.is_prediction else "measured run"
    raise BadInput(
        f"there is no previous run: {last.path.parent} has no finished {kind} of {last.subject!r} "
        f"before the latest, {last.id}"
    )
