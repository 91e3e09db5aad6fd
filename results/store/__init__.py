"""Reading a store: `STORE/<run_id>/part-*.parquet`, with a `_manifest.json` beside each run's parts."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...kernels.axes import nearest
from ...kernels.errors import BadInput
from .manifest import MANIFEST_NAME, Manifest
from .schema import arrow_schema

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Store = str | Path
Runs = str | Iterable[str] | None  # ids, prefixes, tags, `latest` or `previous`; None is the whole store

BUILTIN = Path(__file__).parents[1] / "builtin"


class DamagedFile(UserWarning):
    """A file of the store cannot be read, and is left out."""


@dataclass(frozen=True)
class StoredRun:
    """A run's folder and what names it. A run that lost its manifest still has its rows."""

    path: Path
    created_at: datetime
    tag: str | None = None
    sweep: str | None = None
    placement: str | None = None
    expected_rows: int | None = None
    cards: tuple[dict[str, Any], ...] = ()
    unopened: tuple[dict[str, Any], ...] = ()
    spec: dict[str, Any] = field(default_factory=dict, repr=False)
    is_prediction: bool = False

    @property
    def id(self) -> str:
        return self.path.name

    @classmethod
    def read(cls, path: Path) -> "StoredRun":
        try:
            manifest = Manifest.read(path)
            return cls(
                path,
                datetime.fromisoformat(manifest.created_at).astimezone(UTC),
                manifest.tag,
                manifest.sweep,
                manifest.placement,
                manifest.expected_rows,
                tuple(manifest.cards),
                tuple(manifest.unopened),
                manifest.spec,
                bool(manifest.predict),
            )
        except (ValueError, TypeError) as error:
            if (path / MANIFEST_NAME).exists():
                _warn(path / MANIFEST_NAME, error.__cause__ or error)
        return cls(path, datetime.fromtimestamp(path.stat().st_mtime, UTC))


def locate(store: Store) -> Path:
    """The store's folder. `builtin` is the package's data set, unless a folder here has that name."""
    path = Path(store).expanduser()
    return BUILTIN if str(path) == "builtin" and not path.exists() else path


def parts(run_dir: Path) -> list[Path]:
    return sorted(run_dir.glob("part-*.parquet"))


def stored_runs(store: Store) -> list[StoredRun]:
    """Oldest first. A store that is missing or holds no run is bad input."""
    root = locate(store)
    if not root.is_dir():
        raise BadInput(f"there is no store at {root}; name one with --store, or try --store builtin")
    try:
        found = [StoredRun.read(path) for path in root.iterdir() if _is_run(path)]
    except OSError as error:
        raise BadInput(f"cannot read the store {root}: {error.strerror}") from None
    if not found and _is_run(root):
        raise BadInput(f"{root} is one run, not a store; use --store {root.resolve().parent}")
    if not found:
        raise BadInput(f"the store {root} holds no runs; make one with `tcsweep run quickstart`")
    return sorted(found, key=lambda run: (run.created_at, run.id))


def run_dirs(store: Store) -> list[Path]:
    return [run.path for run in stored_runs(store)]


def find_run(store: Store, ref: str) -> Path:
    """The run that an id, a prefix, a tag, `latest` or `previous` names. Of a tag's runs, the newest."""
    return select(store, ref)[-1].path


def select(store: Store, runs: Runs = None) -> list[StoredRun]:
    """The named runs, oldest first. A tag names every run that has it."""
    stored = stored_runs(store)
    refs = [runs] if isinstance(runs, str) else list(runs or ())
    chosen = {run.id for ref in refs for run in _named(stored, ref)}
    return [run for run in stored if run.id in chosen] if refs else stored


def newest(store: Store, ref: str) -> list[StoredRun]:
    """One run, or for a tag the newest run of each sweep that has it: a tag can be used again."""
    return list({run.sweep: run for run in select(store, ref)}.values())


def read_part(path: Path, columns: Sequence[str] | None = None) -> "pa.Table | None":
    """One part under today's schema, or None and a warning if it is damaged."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = _schema(columns)
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            present = set(_own_columns(file.schema_arrow.names))
            table = file.read([name for name in schema.names if name in present])
        arrays = [
            table[name].cast(type) if name in present else pa.nulls(len(table), type)
            for name, type in zip(schema.names, schema.types, strict=True)
        ]
        table = pa.table(arrays, schema=schema)
        table.validate(full=True)
    except (OSError, ValueError, pa.ArrowException) as error:
        _warn(path, error)
        return None
    return table


def part_columns(run_dir: Path) -> dict[Path, list[str]]:
    """The columns of each part whose footer can be read, as a truncated one's cannot. Warns of the others."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    intact = {}
    for path in parts(run_dir):
        try:
            intact[path] = _own_columns(pq.read_schema(path).names)
        except (OSError, ValueError, pa.ArrowException) as error:
            _warn(path, error)
    return intact


def read_run(run_dir: Path, columns: Sequence[str] | None = None) -> "pa.Table":
    """A run's rows. A damaged part is named in a `DamagedFile` warning, and the rest is read."""
    import pyarrow as pa

    tables = [table for path in parts(run_dir) if (table := read_part(path, columns)) is not None]
    return pa.concat_tables(tables) if tables else _schema(columns).empty_table()


def load(store: Store = "runs", runs: Runs = None, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """The rows of a store, or of some of its runs, as `pandas.read_parquet` would give them."""
    return read_frame(select(store, runs), columns)


def read_frame(runs: Iterable[StoredRun], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    import pyarrow as pa

    return pa.concat_tables([read_run(run.path, columns) for run in runs]).to_pandas()


def _is_run(path: Path) -> bool:
    return path.is_dir() and ((path / MANIFEST_NAME).is_file() or bool(parts(path)))


def _named(stored: list[StoredRun], ref: str) -> list[StoredRun]:
    if ref == "latest":
        return stored[-1:]
    # Older stores may have `previous` as a tag, which keeps its meaning.
    if exact := [run for run in stored if run.id == ref] or [run for run in stored if run.tag == ref]:
        return exact
    if ref == "previous":
        return [_previous(stored)]
    prefixed = [run for run in stored if ref and run.id.startswith(ref)]
    if len(prefixed) > 1:
        ids = ", ".join(run.id for run in prefixed[-4:])
        raise BadInput(f"{ref!r} starts the ids of {len(prefixed)} runs, such as {ids}; give more of the id")
    if not prefixed:
        names = ["latest", "previous", *(run.id for run in stored), *(run.tag for run in stored if run.tag)]
        raise BadInput(
            f"the store {stored[0].path.parent} has no run {ref!r}; the nearest is {nearest(ref, names)!r}, "
            "and `tcsweep runs` lists them all"
        )
    return prefixed


def _previous(stored: list[StoredRun]) -> StoredRun:
    """The run of the latest one's sweep before it. A prediction does not count as a measured run's."""
    *earlier, last = stored
    for run in reversed(earlier):
        if (run.sweep, run.is_prediction) == (last.sweep, last.is_prediction):
            return run
    raise BadInput(
        f"there is no previous run: the latest, {last.id}, is the first of the sweep {last.sweep!r} "
        f"in {last.path.parent}"
    )


def _own_columns(names: list[str]) -> list[str]:
    if "point_id" not in names:
        raise ValueError("it holds no tcsweep rows")
    return names


def _schema(columns: Sequence[str] | None) -> "pa.Schema":
    import pyarrow as pa

    schema = arrow_schema()
    names = schema.names if columns is None else dict.fromkeys(columns)
    for name in names:
        if name not in schema.names:
            raise BadInput(f"there is no column {name!r}; the nearest is {nearest(name, schema.names)}")
    return pa.schema([schema.field(name) for name in names])


def _warn(path: Path, error: BaseException) -> None:
    cause = str(error).strip().partition("\n")[0]
    warnings.warn(f"{path} is damaged and is left out: {cause}", DamagedFile, stacklevel=1)
