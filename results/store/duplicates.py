"""Counts each row once, however its run was copied.

A run has one row for each point, repeat, and GPU or GPU model. One driver never writes a row twice, so only a
run whose parts come from several origins needs its rows looked at.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from textwrap import shorten

from ..lazy import np
from .manifest import StoredRun
from .part import Part, StoreWarning, warn
from .schema import schema_of

_AS_WRITTEN = re.compile(r"part-\d+(-[0-9a-f]+)?\.parquet$")  # with the driver's own suffix


class CopiedRows(StoreWarning):
    """Rows are stored more than once. tcsweep counts them once, and a plain reader does not."""


def deduplicate(run: StoredRun, intact: Sequence[Part]) -> list[Part]:
    """The run's own parts among these, with the rows that count marked. Of several copies, the first does."""
    folders, parts = {one.path for one in (run, *run.copies)}, []
    for part in intact:
        if part.entry.folder in folders and part.run_id in (None, run.run_id):
            parts.append(part)
        elif part.entry.folder in folders:
            warn(f"{part.path} has rows of another run, {part.run_id}, and is left out; move it to that run")
    # The names that a driver gave come first, and large parts, so that the copy is the one to be named.
    filled = [part for part in parts if part.rows]
    filled.sort(
        key=lambda one: (not _AS_WRITTEN.match(one.entry.name), one.entry.folder != run.path, -one.rows)
    )
    origins, sizes = _origins(filled), [part.rows for part in filled]
    if len(set(origins)) < 2:
        return parts
    # 64 bits stand for each row's key, as many as `point_id` has. The keys themselves would take gigabytes.
    key = schema_of(
        ["point_id", "repeat", "gpu_name", "gpu_name" if run.placement == "per_model" else "gpu_uuid"]
    )
    keys = (hash(row) for part in filled for row in zip(*part.read(key).to_pydict().values(), strict=True))
    _, firsts, places = np.unique(np.fromiter(keys, np.int64), return_index=True, return_inverse=True)
    origin = np.repeat(np.array(origins, np.int32), sizes)
    counted = np.split(origin == origin[firsts][places], np.cumsum(sizes)[:-1])
    masks = {part: mask for part, mask in zip(filled, counted, strict=True) if not mask.all()}
    for folder in dict.fromkeys(part.entry.folder for part in masks):
        copies = [part for part in masks if part.entry.folder == folder]
        rows, names = sum((~masks[part]).sum() for part in copies), [part.entry.name for part in copies]
        where = shorten(", ".join(names), 200, placeholder=" and more parts")
        repeats = f"{folder} repeats {rows:,} of the rows of run {run.run_id}, in {where}"
        whole = copies if folder == run.path else [part for part in filled if part.entry.folder == folder]
        own = sum(masks[part].sum() if part in masks else part.rows for part in whole)
        remedy = "" if run.copies else ". On a disk, `tcsweep upgrade` removes one of the same measurements"
        remedy += f". Do not just delete it: {own:,} of its rows are no repeats" if own else ""
        warn(f"{repeats}; plain readers count them twice, until you remove the copy{remedy}", CopiedRows)
    return [replace(part, is_counted=masks.get(part)) for part in parts]


def _origins(parts: list[Part]) -> list[int]:
    """A number for each part, shared by those that one driver wrote into one folder."""
    alike = Counter((part.entry.size, part.rows, part.first_point_id) for part in parts)
    numbers: dict[object, int] = {}
    origins = []
    for part in parts:
        name = _AS_WRITTEN.match(part.entry.name)
        may_be_copy = alike[part.entry.size, part.rows, part.first_point_id] > 1
        origin = (part.entry.folder, name[1]) if name and not may_be_copy else part
        origins.append(numbers.setdefault(origin, len(numbers)))
    return origins
