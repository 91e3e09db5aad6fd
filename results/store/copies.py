"""Counts each row once, however its run was copied.

A run has one row for each point, repeat, and card or model. One driver never writes a row twice, so only a
run whose parts come from several origins needs its rows looked at.
"""

import hashlib
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from .files import Folder
from .part import Part, StoreWarning, across, content, read_part, warn

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

_AS_WRITTEN = re.compile(r"part-\d+(?P<session>(-[0-9a-f]+)?)\.parquet")
_NAMED_AT_MOST = 5


class CopiedRows(StoreWarning):
    """Rows are stored more than once. tcsweep counts them once, and a plain reader does not."""


def once(parts: Sequence[Part], card_column: str) -> list[Part]:
    """One run's parts, without those that add nothing, and with the repeated rows of the rest marked.

    Cards that agree in `card_column` share a row. Of a row's copies, that of the first origin counts.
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


def _path_if_damaged(part: Part) -> Folder | None:
    return part.path if read_part(part.path) is None else None


def _marked(parts: list[Part], card_column: str) -> list[Part]:
    import numpy as np

    origins = _origins(parts)
    if len(set(origins)) < 2:
        return parts
    columns = ["point_id", "repeat", "gpu_name", card_column]
    tables = across(parts, lambda part: _keys(part, columns))
    keys = {at: table for at, table in enumerate(tables) if table is not None}
    if not keys:
        return []
    lengths = [len(table) for table in keys.values()]
    origin = np.repeat(np.array([origins[at] for at in keys], np.int32), lengths)
    units = _units(list(keys.values()))
    first = np.full(units.max() + 1, len(parts), np.int32)
    np.minimum.at(first, units, origin)
    repeats = np.split(origin != first[units], np.cumsum(lengths)[:-1])
    return [
        replace(parts[at], repeated=array("q", np.flatnonzero(mask).tobytes()))
        for at, mask in zip(keys, repeats, strict=True)
    ]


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


def _keys(part: Part, columns: list[str]) -> "pa.Table | None":
    """As dictionary codes, four bytes each."""
    import pyarrow as pa

    if (table := part.read(columns)) is None:
        return None
    codes = [column.cast("string").fill_null("").dictionary_encode() for column in table]
    return pa.table(codes, table.column_names)


def _units(keys: list["pa.Table"]) -> "np.ndarray":
    """For each row of the tables, a small number that rows with the same keys share."""
    import numpy as np
    import pyarrow as pa

    columns = [column.combine_chunks() for column in pa.concat_tables(keys).unify_dictionaries()]
    sizes = [len(column.dictionary) for column in columns]
    codes = np.ravel_multi_index([column.indices.to_numpy() for column in columns], sizes)
    return pa.array(codes).dictionary_encode().indices.to_numpy()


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
