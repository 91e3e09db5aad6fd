"""Counts each row once, however its run was copied.

A run has one row for each point, repeat, and GPU or GPU model. One driver never writes a row twice, so only a
run whose parts come from several origins needs its rows looked at.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from .manifest import StoredRun
from .part import Part, StoreWarning, warn
from .schema import schema_of

if TYPE_CHECKING:
    import numpy as np

_AS_WRITTEN = re.compile(r"part-\d+(?P<session>(-[0-9a-f]+)?)\.parquet")
_MAX_NAMED = 5


class CopiedRows(StoreWarning):
    """Rows are stored more than once. tcsweep counts them once, and a plain reader does not."""


def by_run(runs: Sequence[StoredRun], parts: Sequence[Part]) -> dict[str, list[Part]]:
    """The parts that count for each run, by its `id`. A part counts for the run that its rows name."""
    owners = {copy.path: run for run in runs for copy in (run, *run.copies)}
    named = {run.run_id: run for run in runs if run.run_id}
    with_own_rows = {part.entry.folder for part in parts if part.run_id == owners[part.entry.folder].run_id}
    grouped: dict[str, list[Part]] = defaultdict(list)
    for part in parts:
        if part.run_id and part.run_id not in named and part.entry.folder in with_own_rows:
            warn(f"{part.path} has rows of another run, {part.run_id}, and is left out; move it to that run")
        else:
            grouped[part.run_id or owners[part.entry.folder].id].append(part)
    counted: dict[str, list[Part]] = {run.id: [] for run in runs}
    for run_id, own in grouped.items():
        run = named.get(run_id, owners[own[0].entry.folder])
        own.sort(key=lambda part: owners[part.entry.folder] is not run)
        counted[run.id] += deduplicate(own, run.placement)
    return counted


def deduplicate(parts: Sequence[Part], placement: str | None) -> list[Part]:
    """One run's parts, with the rows that count marked where some are repeated. The first copy counts."""
    import numpy as np

    # The names that a driver gave come first, so that the copy is the one to be named.
    filled = sorted((part for part in parts if part.rows), key=lambda part: not _session(part))
    origins, sizes = _origins(filled), [part.rows for part in filled]
    if len(set(origins)) < 2:
        return list(parts)
    columns = ["point_id", "repeat", "gpu_name", "gpu_name" if placement == "per_model" else "gpu_uuid"]
    keys = np.concatenate([_key_hashes(part, columns) for part in filled])
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    origin = np.repeat(np.array(origins, np.int32), sizes)
    counted = np.split(origin == origin[firsts][places], np.cumsum(sizes)[:-1])
    masks = {part: mask for part, mask in zip(filled, counted, strict=True) if not mask.all()}
    for folder, count in Counter(part.entry.folder for part in filled).items():
        copies = [part for part in masks if part.entry.folder == folder]
        if copies:
            _warn_of_copies(copies, sum((~masks[part]).sum() for part in copies), len(copies) == count)
    return [replace(part, is_counted=masks.get(part)) for part in parts]


def _session(part: Part) -> re.Match[str] | None:
    return _AS_WRITTEN.fullmatch(part.entry.name)


def _origins(parts: list[Part]) -> list[int]:
    """A number for each part, shared by those that one driver wrote into one folder."""
    alike = Counter((part.entry.size, part.rows, part.first_point_id) for part in parts)
    numbers: dict[object, int] = {}
    origins = []
    for part in parts:
        name, may_be_copy = _session(part), alike[part.entry.size, part.rows, part.first_point_id] > 1
        origin = (part.entry.folder, name["session"]) if name and not may_be_copy else part
        origins.append(numbers.setdefault(origin, len(numbers)))
    return origins


def _key_hashes(part: Part, columns: list[str]) -> "np.ndarray":
    """64 bits for each row's key, as many as `point_id` has. The keys themselves would take gigabytes."""
    import numpy as np

    keys = zip(*(column.to_pylist() for column in part.read(schema_of(columns))), strict=True)
    return np.fromiter(map(hash, keys), np.int64, part.rows)


def _warn_of_copies(copies: list[Part], rows: int, is_whole_folder: bool) -> None:
    names = ", ".join(part.entry.name for part in copies[:_MAX_NAMED])
    more = f" and {len(copies) - _MAX_NAMED} more parts" if len(copies) > _MAX_NAMED else ""
    where = "" if is_whole_folder else f", in {names}{more}"
    warn(
        f"{copies[0].entry.folder} repeats {rows:,} of the rows of run {copies[0].run_id}{where}; "
        "tcsweep counts each row once, but a plain reader does not",
        CopiedRows,
    )
