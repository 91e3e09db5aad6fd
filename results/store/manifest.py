"""A run's manifest: what was asked, and on which cards. With the rows it is enough to resume the run."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import PurePath
from typing import Any, Self

from ...kernels.errors import BadInput
from ..lazy import pydantic
from .cache import local_copy
from .fs import Entry, Folder, io_errors, listing, put
from .part import intact_parts, is_part, warn_damaged
from .schema import SCHEMA_VERSION, NewerSchema, check_version, schema_of

MANIFEST_NAME = "_manifest.json"
_ID_TIME = "%Y%m%d-%H%M%S"
_TOLD_BY_ROWS = ("run_id", "tag", "sweep", "started_at", "schema_version")


def new_run_id(now: datetime) -> str:
    """An id that sorts by time, and differs between two runs that begin in the same second."""
    return f"{now:{_ID_TIME}}-{secrets.token_hex(3)}"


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
                return _validated(data)
            except NewerSchema:
                raise
            except (FileNotFoundError, ValueError, TypeError) as error:
                raise BadInput(f"Cannot read the manifest {path}: {error}") from error

    def write(self, run_dir: Folder, lock: Any = None) -> None:
        """Writes it through the driver's `WriteLock`, if there is one."""
        write = lock.put if lock else put
        write(run_dir / MANIFEST_NAME, json.dumps(asdict(self), indent=2).encode(), f"{MANIFEST_NAME}.tmp")


_validator = cache(lambda: pydantic.TypeAdapter(Manifest))


def _validated(data: dict[str, Any]) -> Any:
    """The manifest, or a ValueError that names what is wrong with it, as after an edit by hand."""
    try:
        manifest = _validator().validate_python(data)
    except pydantic.ValidationError as error:
        raise ValueError("{loc[0]}: {msg}".format_map(error.errors()[0])) from None
    for name, keys in (("cards", {"gpu_uuid", "gpu_name"}), ("unopened", {"gpu_uuid", "reason"})):
        if any(keys - gpu.keys() for gpu in getattr(manifest, name)):
            raise ValueError(f"{name}: each needs {' and '.join(sorted(keys))}")
    return manifest


@dataclass(frozen=True, kw_only=True)
class StoredRun(Manifest):
    """A run's folder with its manifest. If that is lost, it has what its rows tell, and no `placement`."""

    path: Folder  # a copy or a renamed folder keeps its `run_id`
    files: Sequence[Entry]  # as they were listed
    began: datetime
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
        if not (section := self.spec.get("kernel")):
            return None
        path = PurePath(section.get("source", {}).get("path", ""))
        return f"{self.sweep} {path.name}:{section.get('entry', '').partition('<')[0].strip()}"

    @property
    def subject(self) -> str:
        """What it measured. Two specs may have one name and unrelated kernels."""
        return self.kernel or self.sweep

    @property
    def part_files(self) -> list[Entry]:
        return [file for run in (self, *self.copies) for file in run.files if is_part(file)]

    def relisted(self) -> Self:
        return replace(self, files=listing(self.path), copies=tuple(map(StoredRun.relisted, self.copies)))

    @classmethod
    def read(cls, run_dir: Folder, files: Sequence[Entry] = ()) -> Self:
        files, row = files or listing(run_dir), {}
        try:
            manifest = Manifest.read(run_dir, files)
            began = datetime.fromisoformat(manifest.created_at).astimezone(UTC)
            return cls(**vars(manifest), path=run_dir, files=files, began=began)
        except NewerSchema as error:
            row["schema_version"] = error.version
        except (ValueError, TypeError) as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                warn_damaged(run_dir / MANIFEST_NAME, error.__cause__ or error)
            if part := next((part for part in intact_parts(files, quiet=True) if part.run_id), None):
                [row] = part.read(schema_of(_TOLD_BY_ROWS))[:1].to_pylist()
        written = datetime.fromtimestamp(min((file.modified for file in files), default=0), UTC)
        lost = Manifest(run_dir.name, None, "", "", {}, "", None, [], 0)
        began, told = row.pop("started_at", None) or written, {key: one for key, one in row.items() if one}
        with suppress(ValueError):  # the id tells when the run was made, which may be long before its rows
            began = datetime.strptime(told.get("run_id", run_dir.name)[:15], _ID_TIME).replace(tzinfo=UTC)
        return cls(**vars(lost) | told, path=run_dir, files=files, began=began)


def refuse_newer(run_dir: Folder) -> None:
    """Refuses a run of a newer schema. Its parts are asked too: a later release may have resumed it."""
    run = StoredRun.read(run_dir)
    check_version(run.schema_version, run_dir)
    intact_parts(run.files, quiet=True)
