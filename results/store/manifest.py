"""A run's manifest: what was asked, and on which cards. With the rows it is enough to resume the run."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any, Self

from ...kernels.errors import BadInput
from .cache import local_copy
from .fs import Entry, Folder, io_errors, listing, put
from .part import intact_parts, is_part, warn_damaged
from .schema import SCHEMA_VERSION, NewerSchema, check_version, schema_of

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
    health: dict[str, dict[str, Any]] = field(default_factory=dict)  # by UUID; see verdicts/health.py
    rounds_s: list[float] = field(default_factory=list)  # under `duration_s`, each round before the latest

    @classmethod
    def read(cls, run_dir: Folder, files: Sequence[Entry] = ()) -> Self:
        """The manifest, with its spec as this version would write it. `files` let the cache answer."""
        path = run_dir / MANIFEST_NAME
        with io_errors(f"read {path}"):
            try:
                copies = (local_copy(file, beside=files) for file in files if file.name == MANIFEST_NAME)
                data = {"spec": None, **json.loads(next(copies, path).read_bytes())}
                version, data["spec"] = data.get("schema_version", 1), data["spec"] or {}
                check_version(version, run_dir)
                if version < SCHEMA_VERSION:
                    from ...sweeps.spec import stored_spec

                    data["spec"] = stored_spec(data["spec"], version)
                return cls(**{key: data[key] for key in cls.__annotations__ if key in data})
            except NewerSchema:
                raise
            except (FileNotFoundError, ValueError, TypeError) as error:
                raise BadInput(f"Cannot read the manifest {path}: {error}") from error

    def write(self, run_dir: Folder, lock: Any = None) -> None:
        """Writes it through the driver's `WriteLock`, if there is one."""
        write = lock.put if lock else put
        write(run_dir / MANIFEST_NAME, json.dumps(asdict(self), indent=2).encode(), f"{MANIFEST_NAME}.tmp")


@dataclass(frozen=True)
class StoredRun:
    """A run's folder, and what its manifest says. A run that lost its manifest still has its rows."""

    path: Folder
    files: Sequence[Entry] = field(repr=False)  # as they were listed
    created_at: datetime
    run_id: str | None = None  # the id that it was made with, which a copy or a renamed folder keeps
    tag: str | None = None
    sweep: str | None = None
    placement: str | None = None
    expected_rows: int | None = None
    cards: Sequence[dict[str, Any]] = ()
    unopened: Sequence[dict[str, Any]] = ()
    gpus: int | None = None
    health: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    spec: dict[str, Any] = field(default_factory=dict, repr=False)
    predict: list[str] | None = None
    schema_version: int | None = None
    copies: tuple["StoredRun", ...] = ()  # in other folders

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

    @property
    def part_files(self) -> list[Entry]:
        return [file for run in (self, *self.copies) for file in run.files if is_part(file)]

    def relisted(self) -> Self:
        return replace(self, files=listing(self.path), copies=tuple(map(StoredRun.relisted, self.copies)))

    @classmethod
    def read(cls, path: Folder, files: Sequence[Entry] | None = None) -> Self:
        files = listing(path) if files is None else files
        written = datetime.fromtimestamp(min((file.modified for file in files), default=0), UTC)
        try:
            manifest = vars(Manifest.read(path, files))
            created_at = datetime.fromisoformat(manifest.pop("created_at")).astimezone(UTC)
            shared = manifest.keys() & cls.__annotations__.keys()
            return cls(path, files, created_at, **{name: manifest[name] for name in shared})
        except NewerSchema as error:
            return cls(path, files, written, schema_version=error.version)
        except (ValueError, TypeError) as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                warn_damaged(path / MANIFEST_NAME, error.__cause__ or error)

        # Without a manifest, the first row tells what it can.
        part = next((part for part in intact_parts(files, quiet=True) if part.run_id), None)
        schema = schema_of(["run_id", "tag", "sweep", "started_at", "schema_version"])
        row = part.read(schema)[:1].to_pylist()[0] if part else {}
        return cls(path, files, row.pop("started_at", None) or written, **row)


def refuse_newer(run_dir: Folder) -> None:
    """Refuses a run of a newer schema. Its parts are asked too: a later release may have resumed it."""
    run = StoredRun.read(run_dir)
    check_version(run.schema_version, run_dir)
    intact_parts(run.files, quiet=True)
