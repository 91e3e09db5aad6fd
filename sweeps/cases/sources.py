"""Where cases come from: a list in the spec, a CSV file, or a model's config."""

import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from ...kernels.errors import BadInput
from ...kernels.hardware import FP8
from ...kernels.workloads import Workload
from ..parsing.errors import Keys, Origin, SpecError, under
from ..parsing.fields import Section, as_list, read_as, whole
from ..parsing.load import read_text, resolve_path
from ..parsing.values import Constant
from .case import LABEL, case_axes
from .csv_file import read_table

MAX_CASES = 10_000


class ModelCases(Section):
    model: Any = Field(description="A Hugging Face config.json, its folder, or its keys.")
    tensor_parallel: Annotated[int, whole(1, 4096)] = Field(1, description="The GPUs that share each layer.")
    expert_parallel: Annotated[int, whole(1, 4096)] = Field(1, description="The GPUs that share the experts.")
    label: Annotated[str, read_as(LABEL)] | None = Field(None, description="Before each layer's label.")


class RawCase(NamedTuple):
    """A case as `key: value` pairs that are not yet read, and where they are written."""

    pairs: Mapping[str, Any]
    keys: Keys = ()
    is_layer: bool = False  # of a model's config

    def overridden(self, names: set[str]) -> set[str]:
        """The axes of `--set` that replace its values. `_read_model` has seen to two of a layer's."""
        return names - {"scaling", "routing"} if self.is_layer else names


def read_cases(
    raw: object, workload: Workload, folder: Path, own: Collection[str] = (), axes: Collection[str] = ()
) -> list[RawCase]:
    """Reads a spec's `cases`. `own` are a custom kernel's possible axes, and `axes` the spec's."""
    entries = as_list(raw)
    cases: list[RawCase] = []
    for index, entry in enumerate(entries):
        keys = ("cases", index) if isinstance(raw, list | tuple) else ("cases",)
        with under(*keys):
            if isinstance(entry, str | PurePath):
                found = _read_csv(resolve_path(folder, str(entry)), workload, own)
            elif not isinstance(entry, Mapping) or not all(isinstance(key, str) for key in entry):
                raise BadInput("expected `key: value` pairs, a CSV file, or {model: config.json}")
            elif entry.keys() & {"model", "tensor_parallel"} - set(own):
                found = _read_model(entry, workload, folder, axes, is_alone=len(entries) == 1)
            else:
                found = [RawCase(entry)]
        # Two models of one name would be added up as one.
        model = found[0].is_layer and found[0].pairs.get("layer_of")
        if model and any(case.pairs.get("layer_of") == model for case in cases):
            raise SpecError(f"two models are named {model}; give each a `label`", *keys)
        cases += [case._replace(keys=(*keys, *case.keys)) for case in found]
        if len(cases) > MAX_CASES:
            raise SpecError(f"more than {MAX_CASES:,} cases; split the sweep", "cases")
    from_files = [case.pairs for case in cases if isinstance(case.keys[-1], Origin)]
    _warn_of_alternatives([pairs for pairs in from_files if "layer_of" not in pairs])
    return cases


def _warn_of_alternatives(rows: list[Mapping[str, Any]]) -> None:
    """Files' layers make one total, even where they are two models'."""
    keys = ("label", "m", "n", "k")
    layers = dict.fromkeys(tuple(map(row.get, keys)) for row in rows if "layers" in row and "label" in row)
    for (label, _), count in Counter(layer[:2] for layer in layers).most_common(1):
        if count > 1:
            cause = f"{count} different layers are labelled {label}, and all count in one total"
            warnings.warn(f"{cause}; if they are of several models, name those in `layer_of`", stacklevel=2)


def as_served(cases: list[RawCase], axes: Mapping[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """An axis and a rule by which a model's fp8 layers add up in f32 where they can, as in servers."""
    types = str([axes.get("input_type"), *(case.pairs.get("input_type") for case in cases)]).lower()
    has_fp8_layers = any(case.is_layer for case in cases) and re.search("e4m3|e5m2|all", types)
    if "fast_accumulate" in axes or not has_fp8_layers:
        return {}, []
    can = {"input_type": list(FP8), "accumulate_type": "f32", "instruction": ["cublas", "wgmma"]}
    return {"fast_accumulate": [True, False]}, [{"fast_accumulate": True, **can}]


def _read_csv(path: Path, workload: Workload, own: Collection[str]) -> list[RawCase]:
    axes = {name: Constant(name, "") for name in own} | {axis.name: axis for axis in case_axes(workload)}
    rows = read_table(path, axes, None if workload.has_kernel_section else workload.name)
    return [RawCase(pairs, (Origin(f"{path}:{line}"),)) for line, pairs in rows.items()]


def _read_model(
    raw: Mapping[str, Any], workload: Workload, folder: Path, axes: Collection[str], is_alone: bool
) -> list[RawCase]:
    asked = ModelCases.model_validate(raw)
    if isinstance(asked.model, Mapping):
        config, name, source = asked.model, "model", "model"
    elif isinstance(asked.model, str | PurePath):
        path = resolve_path(folder, str(asked.model))
        path = path / "config.json" if os.path.isdir(path) else path  # noqa: PTH112 (False for a bad name)
        config, source = _read_config(path), str(path)
        name = path.absolute().parent.name if path.stem == "config" else path.stem
        beside = path.with_name(path.name.replace("config.json", "hf_quant_config.json"))  # ModelOpt's
        scheme = _read_config(beside) if beside != path and beside.exists() else None
        if isinstance(scheme, dict) and isinstance(config, dict):
            config.setdefault("quantization_config", scheme.get("quantization"))
    else:
        raise SpecError("expected the path of a config.json", "model")
    has_own_types = "input_type" not in axes
    with under(about=f"{source}: "):
        options = {"expert_parallel": asked.expert_parallel, "with_types": has_own_types}
        layers = workload.layers(config, asked.tensor_parallel, **options)
    if not has_own_types and "'quantization_config': {" in str(config):
        warnings.warn(f"{source}: input_type under axes replaces its quantization_config", stacklevel=2)
    degrees = {"tp": asked.tensor_parallel, "ep": asked.expert_parallel}
    split = [f"{key}{size}" for key, size in degrees.items() if size > 1]
    name = " ".join([asked.label or name, *split])
    prefix = "" if is_alone and not asked.label else f"{asked.label or name} "
    cases = []
    for layer in layers:
        # An axis replaces what the model chose, in the layers to which it applies.
        applies = {"scaling": layer.get("input_type") in FP8, "routing": "groups" in layer}
        pairs = {key: layer[key] for key in layer if not (key in axes and applies.get(key))}
        pairs |= {"label": f"{prefix}{layer['label']}", "layer_of": name}
        cases.append(RawCase(pairs, (Origin(f"the layer {layer['label']} of {source}"),), is_layer=True))
    return cases


def _read_config(path: Path) -> object:
    if not os.path.exists(path):  # noqa: PTH110
        raise BadInput(f"there is no file {path}; tcsweep downloads nothing, so save the model's config.json")
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from None
