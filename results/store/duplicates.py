"""Counts each row once, however its run was copied.

A run has one row for each point, repeat, and GPU or GPU model. One driver never writes a row twice, so only a
run whose parts come from several origins needs its rows looked at.
"""

import re
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from .fs import Folder, thread_map
from .part import Part, StoreWarning, intact_parts, warn

if TYPE_CHECKING:
    import numpy as np

_AS_WRITTEN = re.compile(r"part-\d+(?P<session>(-[0-9a-f]+)?)\.parquet")
_MAX_NAMED = 5


class CopiedRows(StoreWarning):
    """Rows are stored more than once. tcsweep counts them once, and a plain reader does not."""


def deduplicate(parts: Sequence[Part], placement: str | None) -> list[Part]:
    """One run's parts, without those that add nothing, and with the repeated rows of the rest marked.

    Of a row's copies, that in the first part counts.
    """
    filled = [part for part in parts if part.rows]
    # The names that a driver gave come first, so that the copy is the one to be named.
    filled.sort(key=lambda part: not _AS_WRITTEN.fullmatch(part.path.name))
    marked = _mark_repeats(filled, "gpu_name" if placement == "per_model" else "gpu_uuid")
    if not any(part.repeated for part in marked):
        return list(parts)
    counted = [part for part in marked if len(part.repeated) < part.rows]
    damaged = {part.path for part in counted} - {part.path for part in intact_parts(counted)}
    if damaged:  # which must not stand in for their intact copies
        return deduplicate([part for part in parts if part.path not in damaged], placement)
    _warn_of_copies(marked)
    return counted


def without_strays(parts: Sequence[Part], run_ids: Mapping[Folder, str | None]) -> list[Part]:
    """Leaves out the parts of runs that are not being read. `run_ids` has the id of each folder's run."""
    with_own_rows = {part.path.parent for part in parts if part.run_id == run_ids[part.path.parent]}
    being_read, kept = {None, *run_ids.values()}, []
    for part in parts:
        if part.run_id in being_read or part.path.parent not in with_own_rows:
            kept.append(part)
        else:
            warn(f"{part.path} has rows of another run, {part.run_id}, and is left out; move it to that run")
    return kept


def _mark_repeats(parts: list[Part], gpu_column: str) -> list[Part]:
    import numpy as np

    origins = _origins(parts)
    if len(set(origins)) < 2:
        return parts
    hashes = thread_map(partial(_key_hashes, gpu_column), parts)
    every = np.concatenate(hashes)
    every.sort()
    shared = every[1:][every[1:] == every[:-1]]
    if not len(shared):
        return parts
    owners = np.full(len(shared), -1, np.int32)  # the origin that had each shared key first
    marked = []
    for part, origin, keys in zip(parts, origins, hashes, strict=True):
        places = np.searchsorted(shared[:-1], keys)
        is_shared = shared[places] == keys
        owners[places[is_shared & (owners[places] < 0)]] = origin
        repeated = np.flatnonzero(is_shared & (owners[places] != origin)).astype(np.intc)
        marked.append(replace(part, repeated=array("i", repeated.tobytes())))
    return marked


def _origins(parts: list[Part]) -> list[int]:
    """A number for each part, shared by those that one driver wrote into one folder."""
    alike = Counter((part.size, part.rows, part.least_point_id) for part in parts)
    numbers: dict[object, int] = {}
    origins = []
    for part in parts:
        name = _AS_WRITTEN.fullmatch(part.path.name)
        may_be_copy = alike[part.size, part.rows, part.least_point_id] > 1
        origin = (part.path.parent, name["session"]) if name and not may_be_copy else part.path
        origins.append(numbers.setdefault(origin, len(numbers)))
    return origins


def _key_hashes(gpu_column: str, part: Part) -> "np.ndarray":
    """64 bits for each row's key, as many as `point_id` has. The keys themselves would take gigabytes."""
    import numpy as np
    import pandas as pd

    table = part.read(["point_id", "repeat", "gpu_name", gpu_column])
    if table is None:
        return np.empty(0, np.uint64)
    keys = pd.DataFrame({at: column.cast("string").to_pandas() for at, column in enumerate(table)})
    return pd.util.hash_pandas_object(keys, index=False).to_numpy()  # pyright: ignore[reportAttributeAccessIssue]


def _warn_of_copies(parts: list[Part]) -> None:
    for folder, count in Counter(part.path.parent for part in parts).items():
        copies = [part for part in parts if part.repeated and part.path.parent == folder]
        if not copies:
            continue
        names = ", ".join(part.path.name for part in copies[:_MAX_NAMED])
        more = f" and {len(copies) - _MAX_NAMED} more parts" if len(copies) > _MAX_NAMED else ""
        where = "" if len(copies) == count else f", in {names}{more}"
        warn(
            f"{folder} repeats {sum(len(part.repeated) for part in copies):,} of the rows of run "
            f"{copies[0].run_id}{where}; tcsweep counts each row once, but a plain reader does not",
            CopiedRows,
        )
