"""Counts each row once, however its run was copied.

A run has one row for each point, repeat, and card or model. One driver never writes a row twice, so only a
run whose parts come from several origins needs its rows looked at.
"""

import hashlib
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from .fs import Folder
from .part import Part, StoreWarning, across, content, read_part, warn

if TYPE_CHECKING:
    import numpy as np

_AS_WRITTEN = re.compile(r"part-\d+(?P<session>(-[0-9a-f]+)?)\.parquet")
_NAMED_AT_MOST = 5


class CopiedRows(StoreWarning):
    """Rows are stored more than once. tcsweep counts them once, and a plain reader does not."""


def once(parts: Sequence[Part], card_column: str) -> list[Part]:
    """One run's parts, without those that add nothing, and with the repeated rows of the rest marked.

    Cards that agree in `card_column` share a row. Of a row's copies, that in the first part counts.
    """
    filled = [part for part in parts if part.rows]
    # The names that a driver gave come first, so that the copy is the one to be named.
    filled.sort(key=lambda part: not _AS_WRITTEN.fullmatch(part.path.name))
    marked = _marked(filled, card_column)
    if not any(part.repeated for part in marked):
        return list(parts)
    counted = [part for part in marked if len(part.repeated) < part.rows]
    # A damaged part must not stand in for its sound copy.
    if damaged := {path for path in across(counted, _path_if_damaged) if path}:
        return once([part for part in parts if part.path not in damaged], card_column)
    _name_copies(marked)
    return counted


def without_strays(parts: Sequence[Part], homes: Mapping[Folder, str | None]) -> list[Part]:
    """Leaves out the parts of runs that are not being read. `homes` has the id of each folder's run."""
    with_own_rows = {part.path.parent for part in parts if part.run_id == homes[part.path.parent]}
    read, kept = {None, *homes.values()}, []
    for part in parts:
        if part.run_id in read or part.path.parent not in with_own_rows:
            kept.append(part)
        else:
            warn(f"{part.path} has rows of another run, {part.run_id}, and is left out; move it to that run")
    return kept


def _path_if_damaged(part: Part) -> Folder | None:
    return part.path if read_part(part.path) is None else None


def _marked(parts: list[Part], card_column: str) -> list[Part]:
    import numpy as np

    origins = _origins(parts)
    if len(set(origins)) < 2:
        return parts
    hashes = across(parts, partial(_hashes, card_column=card_column))
    shared = _twice(np.concatenate(hashes))
    if not len(shared):
        return parts
    owners = np.full(len(shared), -1, np.int32)  # the origin that had each of them first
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
    contents: set[bytes] = set()
    numbers: dict[Hashable, int] = {}
    origins = []
    for part in parts:
        name = _AS_WRITTEN.fullmatch(part.path.name)
        origin = (part.path.parent, name["session"]) if name else part.path
        if alike[part.size, part.rows, part.least_point_id] > 1:
            digest = hashlib.sha256(content(part.path)).digest()
            origin = part.path if digest in contents else origin
            contents.add(digest)
        origins.append(numbers.setdefault(origin, len(numbers)))
    return origins


def _hashes(part: Part, card_column: str) -> "np.ndarray":
    """64 bits for each row's key, as many as `point_id` has. The keys themselves would take gigabytes."""
    import numpy as np
    import pandas as pd

    if (table := part.read(["point_id", "repeat", "gpu_name", card_column])) is None:
        return np.empty(0, np.uint64)
    keys = pd.DataFrame({at: column.cast("string").to_pandas() for at, column in enumerate(table)})
    return pd.util.hash_pandas_object(keys, index=False).to_numpy()  # pyright: ignore[reportAttributeAccessIssue]


def _twice(values: "np.ndarray") -> "np.ndarray":
    """Those that occur again, in order. Sorts in place."""
    values.sort()
    return values[1:][values[1:] == values[:-1]]


def _name_copies(parts: list[Part]) -> None:
    folders: dict[Hashable, list[Part]] = defaultdict(list)
    for part in parts:
        folders[part.path.parent].append(part)
    for folder, held in folders.items():
        copies = [part for part in held if part.repeated]
        if not copies:
            continue
        names = ", ".join(part.path.name for part in copies[:_NAMED_AT_MOST])
        more = f" and {len(copies) - _NAMED_AT_MOST} more parts" * (len(copies) > _NAMED_AT_MOST)
        where = "" if len(copies) == len(held) else f", in {names}{more}"
        warn(
            f"{folder} repeats {sum(len(part.repeated) for part in copies):,} of the rows of run "
            f"{copies[0].run_id}{where}; tcsweep counts each row once, but a plain reader does not",
            CopiedRows,
        )
