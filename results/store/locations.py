"""From a store's name to its folders: whether it can be written to, and which runs it holds."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from ...kernels.errors import BadInput
from .fs import MERGE_NAME, BucketPath, Entry, Folder, entries, expanded, io_errors, tree
from .lock import is_record
from .manifest import MANIFEST_NAME
from .part import is_part, warn

Store = str | Folder | Sequence[str | Folder]  # several are read together

BUILTIN = Path(__file__).parents[1] / "builtin"


def named(store: Store) -> str:
    return ", ".join(map(str, _names(store)))


def folders(store: Store) -> list[Folder]:
    """Each store's folder, once. `builtin` is the package's data set, unless a folder here has that name."""
    if not _names(store):
        raise BadInput("no store was named")
    return list({_resolved(root): root for root in map(_folder, _names(store))}.values())


def locate(store: Store) -> Folder:
    """The folder of exactly one store."""
    first, *others = folders(store)
    if others:
        raise BadInput(f"a command that writes takes one --store, but got {named(store)}")
    return first


def writable(store: Store) -> Folder:
    """The folder of a store that new rows may go into. A bucket refuses writes only when it is given one."""
    root = locate(store)
    if isinstance(root, BucketPath):
        with io_errors(f"reach the store {root}"):
            if not (entries(root) or root.bucket.exists()):
                raise BadInput(f"there is no bucket {root.bucket}; tcsweep does not make buckets")
        return root
    refuse_builtin(root)
    existing = next(path for path in (root, *root.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if not existing.is_dir():
        raise BadInput(f"the store {root} cannot be a folder, because {existing} is a file")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise BadInput(f"cannot write to the store {root}: it is read-only, or permission is denied")
    return root


def refuse_builtin(folder: Folder) -> None:
    if isinstance(folder, Path) and folder.resolve().is_relative_to(BUILTIN.resolve()):
        raise BadInput("the store `builtin` is the package's own data set, and is read-only")


def store_option(store: Folder | str) -> str:
    return shlex.join(["--store", str(store)])


def run_folders(root: Folder, beside: Sequence[Folder]) -> dict[Folder, list[Entry]]:
    """The folder and files of each run. Warns of other rows, unless one of the stores `beside` has them."""
    found = tree(root)
    top = found.pop(root, [])
    stores = {folder: folder.parent for folder, inside in found.items() if is_run(inside)}
    runs = {folder: found[folder] for folder, store in stores.items() if store == root}
    nested = [one for one in dict.fromkeys(stores.values()) if _resolved(one) not in map(_resolved, beside)]
    if not runs:
        if is_run(top):
            raise BadInput(f"{root} is one run, not a store; use {store_option(_resolved(root).parent)}")
        if not (top or root.exists()):
            raise BadInput(f"there is no store at {root}; name one with --store, or try --store builtin")
        remedy = (
            f"use {' or '.join(map(store_option, nested[:5]))}"
            if nested
            else "make one with `tcsweep run quickstart`"
        )
        raise BadInput(f"the store {root} holds no runs; {remedy}")
    for one in nested:
        warn(
            f"{one} is a store inside the store {root}, and is left out; to read it, add {store_option(one)}"
        )
    for folder, inside in runs.items():
        if folder.name[0] in "._":
            warn(f"pandas skips the run {folder} for its first character; rename it")
        if any(entry.name == MERGE_NAME for entry in inside) and not any(map(is_part, inside)):
            warn(f"{folder} was copied or left halfway through a change; `tcsweep upgrade` finishes that")
    visible = [entry for inside in runs.values() for entry in inside if entry.name[0] not in "._"]
    strays = [entry.path for entry in top if is_part(entry)]
    strays += [entry.path for entry in visible if entry.name.endswith(".parquet") and not is_part(entry)]
    if strays:
        more = f" (and {len(strays) - 1} more)" if len(strays) > 1 else ""
        warn(f"{strays[0]}{more} is no run's part-*.parquet, and is left out; a plain reader may count it")
    return runs


def is_run(inside: Sequence[Entry]) -> bool:
    return any(entry.name == MANIFEST_NAME or is_part(entry) or is_record(entry) for entry in inside)


def _names(store: Store) -> list[str | Folder]:
    return list(store) if isinstance(store, Sequence) and not isinstance(store, str) else [store]


def _folder(name: str | Folder) -> Folder:
    if isinstance(name, BucketPath):
        return name
    text = os.fspath(name)
    if re.match(r"(?i)(s3:/+|[a-z][\w+.-]+://)([^/]*@|[^/]*:.*@|.*\?.*=)", text):
        raise BadInput(  # without the text, which may hold a secret
            "a store's URL takes no credentials and no options; write s3://BUCKET/PATH, and set "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_DEFAULT_REGION or AWS_ENDPOINT_URL"
        )
    if url := re.match("(?i)s3:/+(.*)", text):  # a Path has made one slash of the two
        steps = [step for step in url[1].split("/") if step]
        if not steps or not re.fullmatch(r"[\w.-]+", steps[0], re.ASCII) or {".", ".."} & set(steps):
            raise BadInput(f"{text} is no place in a bucket; write s3://BUCKET/PATH")
        return BucketPath("/".join(steps))
    if re.match(r"[a-zA-Z][\w+.-]+://", text):
        raise BadInput(f"{text} cannot be a store: name a folder, or s3://BUCKET/PATH")
    path = expanded(text)
    return BUILTIN if path == Path("builtin") and not path.exists() else path


def _resolved(root: Folder) -> Folder:
    return root.resolve() if isinstance(root, Path) else root
