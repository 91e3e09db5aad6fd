"""From what a user calls a store to its folders: whether it can be written to, and which runs it holds."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...kernels.errors import BadInput
from .fs import BucketPath, Entry, Folder, entries, expanded, io_errors, thread_map
from .lock import is_record
from .manifest import MANIFEST_NAME
from .part import is_part, warn

Store = str | Folder | Sequence[str | Folder]  # several are read together

_NESTING = 3  # how many folders deep a store within a store is looked for


def folders(store: Store) -> list[Folder]:
    if not (names := _names(store)):
        raise BadInput("no store was named")
    return [_folder(name) for name in names]


def named(store: Store) -> str:
    return ", ".join(map(str, _names(store)))


def resolved(root: Folder) -> Folder:
    return root.resolve() if isinstance(root, Path) else root


def check_writable(root: Folder) -> None:
    """Before a run begins. A bucket shows whether it takes writes only when it is given one."""
    if isinstance(root, BucketPath):
        with io_errors(f"reach the store {root}"):
            if not (entries(root) or root.bucket.exists()):
                raise BadInput(f"there is no bucket {root.bucket}; tcsweep does not make buckets")
        return
    existing = next(path for path in (root, *root.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if not existing.is_dir():
        raise BadInput(f"the store {root} cannot be a folder, because {existing} is a file")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise BadInput(f"cannot write to the store {root}: permission denied")


def run_folders(root: Folder, beside: Sequence[Folder] = ()) -> list[Folder]:
    """The store's folders that hold a run. Warns of its other rows, unless a store `beside` it has them."""
    with io_errors(f"read the store {root}"):
        try:
            top = entries(root)
        except PermissionError as error:
            raise BadInput(f"cannot read the store {root}: {error.strerror}") from None
        if not top and not (root.exists() if isinstance(root, BucketPath) else root.is_dir()):
            raise BadInput(f"there is no store at {root}; name one with --store, or try --store builtin")
    inner = [entry.path for entry in top if entry.is_dir and entry.path.name != "lost+found"]
    held = dict(zip(inner, thread_map(_listing, inner), strict=True))
    runs = [folder for folder in inner if _is_run(held[folder])]
    if not runs and _is_run(top):
        raise BadInput(f"{root} is one run, not a store; use {_option(resolved(root).parent)}")
    nested = [store for folder in inner for store in _stores_in(folder, held[folder], _NESTING)]
    if not runs and nested:
        raise BadInput(f"the store {root} holds no runs, but has a store inside it; use {_option(nested[0])}")
    if not runs:
        raise BadInput(f"the store {root} holds no runs; make one with `tcsweep run quickstart`")
    for store in nested:
        if resolved(store) not in map(resolved, beside):
            advice = f"to read it, add {_option(store)}"
            warn(f"{store} is a store inside the store {root}, and is left out; {advice}")
    strays = [entry for entry in top if is_part(entry)] + [
        e for run in runs for e in held[run] if _is_stray(e)
    ]
    if strays:
        more = f" (and {len(strays) - 1} more)" * (len(strays) > 1)
        warn(
            f"{strays[0].path}{more} is no run's part-*.parquet, and is left out; a plain reader may count it"
        )
    return runs


def _option(store: Folder) -> str:
    return shlex.join(["--store", str(store)])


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
        bucket, *prefix = [step for step in url[1].split("/") if step] or [""]
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII) or {".", ".."} & {bucket, *prefix}:
            raise BadInput(f"{text} is no place in a bucket; write s3://BUCKET/PATH")
        return BucketPath("/".join([bucket, *prefix]))
    if re.match(r"[a-zA-Z][\w+.-]+://", text):
        raise BadInput(f"{text} cannot be a store: name a folder, or s3://BUCKET/PATH")
    return expanded(text)


def _listing(folder: Folder) -> list[Entry]:
    with io_errors(f"read {folder}"):
        return entries(folder)


def _is_run(held: list[Entry]) -> bool:
    return any(entry.path.name == MANIFEST_NAME or is_part(entry) or is_record(entry) for entry in held)


def _is_stray(entry: Entry) -> bool:
    return entry.path.name.endswith(".parquet") and entry.path.name[0] not in "._" and not is_part(entry)


def _stores_in(folder: Folder, held: list[Entry], depth: int) -> list[Folder]:
    """The folder if it holds a run, or else the stores further down."""
    found = []
    for entry in held:
        if entry.is_dir and depth and not entry.path.name.startswith("."):
            with suppress(OSError):
                inside = entries(entry.path)
                if _is_run(inside):
                    return [folder]
                found += _stores_in(entry.path, inside, depth - 1)
    return found
