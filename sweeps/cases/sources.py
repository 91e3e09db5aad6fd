"""Where cases come from: a list in the spec, a CSV file, or a model's config."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import Field, ValidationError

from ...kernels.errors import BadInput
from ...kernels.workloads import Workload
from ..parsing.errors import Keys, SpecError
from ..parsing.fields import Section, as_list, read_as, whole
from ..parsing.load import read_text, resolve_path
from ..parsing.values import Constant
from .case import LABEL, case_axes
from .csv_file import read_table

MAX_CASES = 10_000


class ModelCases(Section):
    model: Any = Field(description="A Hugging Face config.json, its folder, or its keys.")
    tensor_parallel: Annotated[int, whole(1, 4096)] = Field(1, description="The GPUs that share each layer.")
    label: Annotated[str, read_as(LABEL)] | None = Field(None, description="Before each layer's label.")


@dataclass(frozen=True)
class RawCase:
    """A case as `key: value` pairs that are not yet read, and where it comes from."""

    pairs: Mapping[str, Any]
    origin: str | None = None  # its place outside the spec
    keys: Keys = ()  # of its entry in the spec

    def locate(self, error: SpecError) -> SpecError:
        """An error in its pairs, as one in the spec."""
        if self.origin:
            return SpecError(f"{self.origin}: {error}", *self.keys)
        return SpecError(error.cause, *self.keys, *error.keys)


def read_cases(
    raw: object, workload: Workload, folder: Path, own: Collection[str] = (), axes: Collection[str] = ()
) -> list[RawCase]:
    """Reads a spec's `cases`. `own` are the names that a custom kernel may have as axes."""
    entries = as_list(raw)
    cases: list[RawCase] = []
    for index, entry in enumerate(entries):
        keys = ("cases", index) if isinstance(raw, list | tuple) else ("cases",)
        try:
            found = _read_entry(entry, workload, folder, own, is_alone=len(entries) == 1)
        except SpecError as error:
            raise SpecError(error.cause, *keys, *error.keys) from None
        except BadInput as error:
            raise SpecError(str(error), *keys) from None
        # Two models of one name would be added up as one.
        model = found[0].origin and found[0].pairs.get("layer_of")
        if model and any(case.pairs.get("layer_of") == model for case in cases):
            raise SpecError(f"two models are named {model}; give each a `label`", *keys)
        cases += [replace(case, keys=keys) for case in found]
        if len(cases) > MAX_CASES:
            raise SpecError(f"more than {MAX_CASES:,} cases; split the sweep", "cases")
    return cases


def as_served(cases: list[RawCase], axes: Mapping[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The axes and rules that a spec's models imply. There are none so far."""
    return {}, []


def _read_entry(
    raw: object, workload: Workload, folder: Path, own: Collection[str], is_alone: bool
) -> list[RawCase]:
    if isinstance(raw, str | PurePath):
        return _read_csv(resolve_path(folder, str(raw)), workload, own)
    if not isinstance(raw, Mapping) or not all(isinstance(key, str) for key in raw):
        raise BadInput("expected `key: value` pairs, a CSV file, or {model: config.json}")
    if raw.keys() & {"model", "tensor_parallel"} - set(own):
        return _read_model(raw, workload, folder, is_alone)
    return [RawCase(raw)]


def _read_csv(path: Path, workload: Workload, own: Collection[str]) -> list[RawCase]:
    if path.suffix.lower() == ".json":
        raise BadInput(f"this is no CSV file; for a model's config, write {{model: {path.name}}}")
    if path.suffix.lower() in (".xls", ".xlsx", ".ods", ".numbers"):
        raise BadInput(f"{path} is a spreadsheet; save it as CSV")
    axes = {name: Constant(name, "") for name in own} | {axis.name: axis for axis in case_axes(workload)}
    rows = read_table(path, axes, None if workload.has_kernel_section else workload.name)
    return [RawCase(pairs, f"{path}:{line}") for line, pairs in rows.items()]


def _read_model(raw: Mapping[str, Any], workload: Workload, folder: Path, is_alone: bool) -> list[RawCase]:
    try:
        asked = ModelCases.model_validate(raw)
    except ValidationError as error:
        raise SpecError.first_of(error) from None
    if isinstance(asked.model, Mapping):
        config, name, source = asked.model, "model", "model"
    elif isinstance(asked.model, str | PurePath):
        path = resolve_path(folder, str(asked.model))
        path = path / "config.json" if os.path.isdir(path) else path  # noqa: PTH112 (False for a bad name)
        config, source = _read_config(path), str(path)
        name = path.absolute().parent.name if path.stem == "config" else path.stem
    else:
        raise SpecError("expected the path of a config.json", "model")
    try:
        layers = workload.layers(config, asked.tensor_parallel)
    except BadInput as error:
        raise SpecError(f"{source}: {error}") from None
    name = asked.label or (f"{name} tp{asked.tensor_parallel}" if asked.tensor_parallel > 1 else name)
    prefix = "" if is_alone and not asked.label else f"{name} "
    return [
        RawCase(
            one | {"label": f"{prefix}{one['label']}", "layer_of": name},
            f"the layer {one['label']} of {source}",
        )
        for one in layers
    ]


def _read_config(path: Path) -> object:
    if not os.path.exists(path):  # noqa: PTH110
        raise BadInput(f"there is no file {path}; tcsweep downloads nothing, so save the model's config.json")
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply to be a config") from None
