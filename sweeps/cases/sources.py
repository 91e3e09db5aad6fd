"""Where cases come from: a list in the spec, a CSV file, or a model's config."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import Field, ValidationError

from ...kernels.axes import Axis
from ...kernels.errors import BadInput
from ...kernels.workloads import Workload
from ..parsing.errors import Keys, SpecError
from ..parsing.fields import Section, read_as, whole
from ..parsing.load import beside, read_text
from ..parsing.values import Constant
from .case import LABEL, LAYER_OF, LAYERS, MAX_CASES, ROWS_PER_TOKEN
from .csv_file import read_table
from .dimensions import side_axes


class Model(Section):
    model: Any = Field(description="A Hugging Face config.json, its folder, or its keys.")
    tensor_parallel: Annotated[int, whole(1, 4096)] = Field(1, description="The GPUs that share each layer.")
    label: Annotated[str, read_as(LABEL)] | None = Field(None, description="Before each layer's label.")


@dataclass(frozen=True)
class Entries:
    """Cases as `key: value` pairs, not yet read, and where each comes from."""

    pairs: list[Mapping[str, Any]] = field(default_factory=list)
    places: list[str | None] = field(default_factory=list)  # outside the spec
    keys: list[Keys] = field(default_factory=list)  # under `cases`

    def placed(self, fault: SpecError) -> SpecError:
        match fault.keys:
            case ("cases", int(index), *inner):
                if place := self.places[index]:
                    return SpecError(f"{place}: {SpecError(fault.cause, *inner)}", "cases", *self.keys[index])
                return SpecError(fault.cause, "cases", *self.keys[index], *inner)
        return fault


def case_axes(workload: Workload) -> tuple[Axis, ...]:
    """What a case may hold, apart from a kernel's own axes."""
    sides = side_axes(workload)
    return (*workload.axes, *sides, LABEL, *((LAYER_OF, LAYERS, ROWS_PER_TOKEN) if sides else ()))


def read_entries(raw: object, workload: Workload, folder: Path, own: Collection[str] = ()) -> Entries:
    """`own` are the names that a user's kernel may have as axes."""
    is_list = isinstance(raw, list | tuple)
    given = raw if isinstance(raw, list | tuple) else [] if raw is None else [raw]
    entries = Entries()
    for index, entry in enumerate(given):
        keys = (index,) if is_list else ()
        try:
            found = _entries_of(entry, workload, folder, own, len(given) == 1)
            _require_new_model(found, entries)
        except SpecError as fault:
            raise SpecError(fault.cause, "cases", *keys, *fault.keys) from None
        except BadInput as error:
            raise SpecError(str(error), "cases", *keys) from None
        entries.pairs.extend(found.pairs)
        entries.places.extend(found.places)
        entries.keys.extend([keys] * len(found.pairs))
        if len(entries.pairs) > MAX_CASES:
            raise SpecError(f"more than {MAX_CASES:,} cases; split the sweep", "cases")
    return entries


def _entries_of(
    raw: object, workload: Workload, folder: Path, own: Collection[str], is_alone: bool
) -> Entries:
    if isinstance(raw, str | PurePath):
        return _from_table(beside(folder, str(raw)), workload, own)
    if not isinstance(raw, Mapping) or not all(isinstance(key, str) for key in raw):
        raise BadInput("expected `key: value` pairs, a CSV file, or {model: config.json}")
    if raw.keys() & {"model", "tensor_parallel"} - set(own):
        return _layers(raw, workload, folder, is_alone)
    return Entries([raw], [None])


def _require_new_model(found: Entries, earlier: Entries) -> None:
    """Two models of one name would be added up as one."""
    name = found.pairs[0].get(LAYER_OF.name) if found.places[0] else None
    if name and any(pairs.get(LAYER_OF.name) == name for pairs in earlier.pairs):
        raise BadInput(f"two models are named {name}; give each a `label`")


def _from_table(path: Path, workload: Workload, own: Collection[str]) -> Entries:
    if path.suffix.lower() == ".json":
        raise BadInput(f"this is no CSV file; for a model's config, write {{model: {path.name}}}")
    if path.suffix.lower() in (".xls", ".xlsx", ".ods", ".numbers"):
        raise BadInput(f"{path} is a spreadsheet; save it as CSV")
    axes = {name: Constant(name, "") for name in own} | {axis.name: axis for axis in case_axes(workload)}
    rows = read_table(path, axes, None if workload.has_kernel_section else workload.name)
    return Entries(list(rows.values()), [f"{path}:{line}" for line in rows])


def _layers(raw: Mapping[str, Any], workload: Workload, folder: Path, is_alone: bool) -> Entries:
    try:
        asked = Model.model_validate(raw)
    except ValidationError as error:
        raise SpecError.first_of(error) from None
    if isinstance(asked.model, Mapping):
        config, name, source = asked.model, "model", "model"
    elif isinstance(asked.model, str | PurePath):
        path = beside(folder, str(asked.model))
        path = path / "config.json" if os.path.isdir(path) else path  # noqa: PTH112 (False for a bad name)
        config, source = _read_config(path), str(path)
        name = path.absolute().parent.name if path.stem == "config" else path.stem
    else:
        raise SpecError("expected the path of a config.json", "model")
    try:
        layers = workload.layers(config, asked.tensor_parallel)
    except BadInput as error:
        raise SpecError(f"{source}: {error}") from None
    name = asked.label or name + f" tp{asked.tensor_parallel}" * (asked.tensor_parallel > 1)
    prefix = "" if is_alone and not asked.label else f"{name} "
    return Entries(
        [layer | {LABEL.name: f"{prefix}{layer['label']}", LAYER_OF.name: name} for layer in layers],
        [f"the layer {layer['label']} of {source}" for layer in layers],
    )


def _read_config(path: Path) -> object:
    if not os.path.exists(path):  # noqa: PTH110
        raise BadInput(f"there is no file {path}; tcsweep downloads nothing, so save the model's config.json")
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply to be a config") from None
