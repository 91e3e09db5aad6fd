"""The spec's JSON Schema, with which editors complete keys and mark mistakes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from ..kernels.axes import Axis, Choice, Integer, ShapeAxis, Switch
from ..kernels.workloads import DEFAULT, WORKLOADS, Workload
from .cases.case import LABEL, case_axes, dimension_axes
from .cases.sources import ModelCases
from .parsing.values import RANGE_KEYS, Constant, Real
from .spec import Sweep

Schema = dict[str, Any]

_RANGE = {
    "type": "object",
    "description": "An inclusive range, with step or times.",
    "properties": {key: {"type": "number"} for key in RANGE_KEYS},
    "required": ["from", "to"],
    "additionalProperties": False,
}
_OWN_AXIS = Constant("", "An axis of the kernel's own. It becomes a #define.")


class _AsWritten(GenerateJsonSchema):
    """Describes what a file may contain, where pydantic would describe the checked values."""

    def function_before_schema(self, schema: Any) -> Schema:
        read = schema["function"]["function"]
        return _one(read.args[0]) if isinstance(read, partial) else super().function_before_schema(schema)

    def list_schema(self, schema: Any) -> Schema:
        return _entries(self.generate_inner(schema["items_schema"]))

    def str_schema(self, schema: Any) -> Schema:
        return {"type": ["string", "number"]}


def json_schema() -> Schema:
    schema = Sweep.model_json_schema(schema_generator=_AsWritten)
    del schema["properties"]["name"]["default"]
    schema["properties"]["workload"]["enum"] = list(WORKLOADS)
    for name in ("File", "Autotune", "SystemFolder"):  # a path or a name stands for each
        schema["$defs"][name]["type"] = ["string", "object"]
    schema["$defs"] |= {"Range": _RANGE, "Model": ModelCases.model_json_schema(schema_generator=_AsWritten)}
    return schema | {
        "$schema": _AsWritten.schema_dialect,
        "title": "tcsweep spec",
        "description": "A sweep: the axes to cross, and how to run their points.",
        "allOf": list(map(_for_workload, WORKLOADS.values())),
    }


def _for_workload(workload: Workload) -> Schema:
    """The rule that gives the sections their axes where a spec names this workload."""

    def pairs(axes: Sequence[Axis], form: Callable[[Axis], Schema]) -> Schema:
        own = workload.has_kernel_section and {"description": _OWN_AXIS.description, **form(_OWN_AXIS)}
        keys = {axis.name: {"description": axis.description, **form(axis)} for axis in axes}
        for axis in (axis for axis in axes if axis.default is not None):
            keys[axis.name]["default"] = axis.default
        return {"type": ["object", "null"], "properties": keys, "additionalProperties": own}

    axes = (*workload.axes, *dimension_axes(workload))
    case = pairs(case_axes(workload), _one)
    sections = {
        "axes": pairs(axes, _values),
        "cases": _entries({"anyOf": [case, {"type": "string"}, {"$ref": "#/$defs/Model"}]}),
        "exclude": _entries(pairs((*axes, LABEL), _values)),
        "include": _entries(pairs((*axes, LABEL), lambda axis: {"anyOf": [_one(axis), {"type": "null"}]})),
    }
    # Every required axis is there, unless dimensions, cases or single points stand in.
    required = [axis.name for axis in workload.axes if axis.required]
    complete = {"anyOf": [{"required": required}, {"required": ["m"]}, {"maxProperties": 0}]}
    named, kernel = {"properties": {"workload": {"const": workload.name}}}, {"required": ["kernel"]}
    return {
        "if": named if workload is DEFAULT else named | {"required": ["workload"]},
        "then": {
            "properties": sections,
            "anyOf": [{"required": ["cases"]}, {"properties": {"axes": complete}}],
            **(kernel if workload.has_kernel_section else {"not": kernel}),
        },
    }


def _entries(entry: Schema) -> Schema:
    return {"anyOf": [{"type": "array", "items": entry}, entry, {"type": "null"}]}


def _one(axis: Axis) -> Schema:
    match axis:
        case Integer(minimum=minimum, maximum=maximum, multiple_of=step):
            return {"type": "integer", "minimum": minimum, "maximum": maximum, "multipleOf": step}
        case Real():
            return {"type": "number", "minimum": axis.minimum, "maximum": axis.maximum}
        case Choice():
            return {"enum": [*axis.spellings, *(int(word) for word in axis.spellings if word.isdigit())]}
        case Switch():
            return {"type": "boolean"}
        case ShapeAxis():
            pattern = r"^(m[0-9]+n[0-9]+k[0-9]+|[0-9]+ *[x×*] *[0-9]+ *[x×*] *[0-9]+)$"
            return {"type": "string", "pattern": pattern, "examples": list(axis.every)}
    return {"type": ["string", "number"]}


def _values(axis: Axis) -> Schema:
    forms = [_one(axis)]
    if axis.every:
        forms.append({"const": "all"})
    if isinstance(axis, Integer | Constant):
        forms.append({"$ref": "#/$defs/Range"})
    entry = {"anyOf": [*forms, {"type": "array"}]}  # an alias of a list inside a list nests them
    return {"anyOf": [*forms, {"type": "array", "items": entry, "minItems": 1}]}
