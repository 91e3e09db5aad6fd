"""A run's manifest: what was asked, and on which cards. With the rows it is enough to resume the run."""

import json
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from ...kernels.errors import BadInput
from .schema import SCHEMA_VERSION

MANIFEST_NAME = "_manifest.json"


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

    @classmethod
    def read(cls, run_dir: Path) -> Self:
        path = Path(run_dir, MANIFEST_NAME)
        try:
            data = json.loads(path.read_bytes())
            return cls(**{key.name: data[key.name] for key in fields(cls) if key.name in data})
        except (OSError, ValueError, TypeError) as error:
            raise BadInput(f"Cannot read the manifest {path}: {error}") from error

    def write(self, run_dir: Path) -> None:
        draft = Path(run_dir, f"{MANIFEST_NAME}.tmp")
        with draft.open("w", encoding="utf-8") as file:
            json.dump(asdict(self), file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(Path(run_dir, MANIFEST_NAME))
