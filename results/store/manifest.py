"""A run's manifest: what was asked, and on which cards. With the rows it is enough to resume the run."""

import json
import secrets
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from typing import Any, Protocol, Self

from ...kernels.errors import BadInput
from .fs import Folder, io_errors, put
from .part import part_files, valid_parts
from .schema import SCHEMA_VERSION, check_version

MANIFEST_NAME = "_manifest.json"


def new_run_id(now: datetime) -> str:
    """An id that sorts by time, and differs between two runs that begin in the same second."""
    return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def unopened_card(
    host: str, reason: str, gpu_uuid: str | None = None, gpu_name: str | None = None, *, bug: bool = False
) -> dict[str, Any]:
    """An entry of `Manifest.unopened`. Where a bug in tcsweep is the reason, the card is not to blame."""
    entry = {"host": host, "reason": reason, "gpu_uuid": gpu_uuid, "gpu_name": gpu_name}
    return entry | {"flags": ["internal_error"]} if bug else entry


class FileWriter(Protocol):
    """What a manifest needs of a `WriteLock`."""

    def put(self, path: Folder, data: bytes, draft: str) -> None: ...


@dataclass(frozen=True)
class Manifest:
    run_id: str
    tag: str | None
    sweep: str  # the spec's name
    created_at: str  # ISO 8601, in UTC
    spec: dict[str, Any]  # `Sweep.to_data()`
    placement: str
    predict: list[str] | None  # the models predicted for; None when the run measures
    cards: list[dict[str, Any]]  # each `Card` that the run began with
    expected_rows: int
    address: str | None = None  # the Ray cluster; None when embedded
    gpus: int | None = None  # as asked with `--gpus`
    schema_version: int = SCHEMA_VERSION
    # Each `unopened_card` that the run wanted and did not get.
    unopened: list[dict[str, Any]] = field(default_factory=list)
    gpu_model: str | None = None  # as asked with `--gpu-model`

    @classmethod
    def read(cls, run_dir: Folder) -> Self:
        data = current_data(run_dir)
        try:
            return cls(**{key.name: data[key.name] for key in fields(cls) if key.name in data})
        except TypeError as error:
            raise _unreadable(run_dir, error) from error

    def write(self, run_dir: Folder, lock: FileWriter | None = None) -> None:
        write_data(run_dir, asdict(self), lock)


def current_data(run_dir: Folder) -> dict[str, Any]:
    """The manifest's JSON, with its spec as this version would write it."""
    from ...sweeps.spec import stored_spec

    data = _data(run_dir)
    check_version(data.get("schema_version"), run_dir)
    try:
        return data | {"spec": stored_spec(data.get("spec") or {}, data.get("schema_version", 1))}
    except TypeError as error:
        raise _unreadable(run_dir, error) from error


def write_data(run_dir: Folder, data: dict[str, Any], lock: FileWriter | None) -> None:
    write = lock.put if lock else put
    write(run_dir / MANIFEST_NAME, json.dumps(data, indent=2).encode(), f"{MANIFEST_NAME}.tmp")


def declared_version(run_dir: Folder) -> int | None:
    """The manifest's schema version, whatever else it holds. None if it is missing or damaged."""
    try:
        version = _data(run_dir).get("schema_version")
    except BadInput:
        return None
    return version if isinstance(version, int) else None


def refuse_newer(run_dir: Folder) -> None:
    """Refuses a run of a newer schema. Its parts are asked too: a later release may have resumed it."""
    check_version(declared_version(run_dir), run_dir)
    valid_parts(part_files(run_dir), quiet=True)


def _data(run_dir: Folder) -> dict[str, Any]:
    with io_errors(f"read {run_dir / MANIFEST_NAME}"):
        try:
            return {**json.loads((run_dir / MANIFEST_NAME).read_bytes())}
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise _unreadable(run_dir, error) from error


def _unreadable(run_dir: Folder, error: Exception) -> BadInput:
    return BadInput(f"Cannot read the manifest {run_dir / MANIFEST_NAME}: {error}")
