"""The spec's JSON Schema, with which editors complete keys and mark mistakes.

Pydantic's schema describes the checked values. This one adds what a file may hold before that: each
workload's axes, ranges, paths, and numbers where an expression goes.
"""

from typing import Any

from ..kernels.axes import Axis, Choice, Integer, ShapeAxis, Switch
from ..kernels.workloads import WORKLOADS, Workload
from ..kernels.workloads.base import FILL
from ..kernels.workloads.custom.arguments import ARGUMENT_TYPE
from .cases.case import DIMENSIONS, LABEL, case_axes, dimension_axes
from .cases.sources import ModelCases
from .kernel import ARRAYS, COMPILER, FUNCTIONS
from .kernel.arguments import SWIZZLE
from .parsing.values import IDENTIFIER, RANGE_KEYS, Constant
from .spec import Sweep

Schema = dict[str, Any]

_EXPRESSION = {"type": ["string", "number"]}
_EXTENTS = {"anyOf": [_EXPRESSION, {"type": "array", "items": _EXPRESSION, "minItems": 1}]}
_TEXTS = {"type": ["string", "array"], "items": {"type": "string"}}
_RANGE = {
    "type": "object",
    "description": "An inclusive range, with step or times.",
    "properties": {key: {"type": "number"} for key in RANGE_KEYS},
    "required": ["from", "to"],
    "not": {"required": ["step", "times"]},
    "additionalProperties": False,
}


def json_schema() -> Schema:
    schema = Sweep.model_json_schema()
    keys, definitions = schema["properties"], schema["$defs"]
    keys["workload"]["enum"] = list(WORKLOADS)
    del keys["name"]["default"]
    for key in ("axes", "cases", "exclude", "include"):
        keys[key] = {"description": keys[key]["description"]}
    keys["where"] = {"description": keys["where"]["description"], "anyOf": [_TEXTS, {"type": "null"}]}
    _as_written(definitions)
    definitions["Range"] = _RANGE
    definitions["Model"] = ModelCases.model_json_schema()
    definitions["Model"]["properties"]["model"]["type"] = ["string", "object"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "tcsweep spec",
        "description": "A sweep: the axes to cross, and how to run their points.",
        "allOf": [
            _when(workload, keys["workload"]["default"], definitions) for workload in WORKLOADS.values()
        ],
    }


def _as_written(definitions: Schema) -> None:
    kernel, argument = definitions["KernelSection"]["properties"], definitions["Argument"]["properties"]
    dimensions = {
        "anyOf": [_EXPRESSION, {"type": "array", "items": _EXPRESSION, "minItems": 1, "maxItems": 3}]
    }
    forms = [
        (kernel, "source", {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/Source"}]}),
        *((kernel, key, {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/Function"}]}) for key in FUNCTIONS),
        (kernel, "autotune", {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/Autotune"}]}),
        (
            kernel,
            "system_include",
            _entries({"anyOf": [{"type": "string"}, {"$ref": "#/$defs/SystemFolder"}]}),
        ),
        *((kernel, key, dimensions) for key in ("grid", "block", "cluster")),
        *((kernel, key, _TEXTS) for key in ("include", "files", "options", "defines", "problem")),
        *((kernel, axis.name, _one(axis)) for axis in (COMPILER, ARRAYS)),
        (kernel, "smem_bytes", _EXPRESSION),
        (kernel, "flops", _EXPRESSION),
        (kernel, "bytes", _EXPRESSION),
        (kernel, "expect", {"type": "object", "additionalProperties": _EXPRESSION}),
        *((argument, axis.name, _one(axis)) for axis in (FILL, SWIZZLE)),
        (argument, "type", {"type": "string", "examples": list(ARGUMENT_TYPE.choices)}),
        *((argument, key, _EXTENTS) for key in ("shape", "box", "strides")),
        (argument, "size", _EXPRESSION),
        (argument, "value", _EXPRESSION),
    ]
    for properties, key, form in forms:
        properties[key] = {"description": properties[key]["description"], **form}
    definitions["Argument"]["oneOf"] = [
        *({"required": ["type", key]} for key in ("size", "shape", "value")),
        {"required": ["tensor_map", "box"]},
        {"required": ["type"], "maxProperties": 2},
    ]


def _when(workload: Workload, default: str, definitions: Schema) -> Schema:
    """The rule that gives the axes sections their form where a spec names this workload."""
    own = Constant("", "An axis of the kernel's own. It becomes a #define.")
    references, axes = [], (*workload.axes, *dimension_axes(workload))
    kinds = [("values", _many, axes), ("rule", _many, (*axes, LABEL)), ("point", _or_null, (*axes, LABEL))]
    for kind, form, named in (*kinds, ("case", _one, case_axes(workload))):
        definitions[f"{workload.name}_{kind}"] = {
            "type": "object",
            "properties": {axis.name: _described(axis) | form(axis) for axis in named},
            "additionalProperties": workload.has_kernel_section and _described(own) | form(own),
            "propertyNames": {"pattern": f"^{IDENTIFIER}$"},
        }
        references.append({"$ref": f"#/$defs/{workload.name}_{kind}"})
    values, rule, point, case = references
    required = [axis.name for axis in workload.axes if axis.required]
    complete: list[Schema] = [{"required": required}]
    if dimension_axes(workload):
        complete.append({"required": [*DIMENSIONS, *(name for name in required if name != "shape")]})
    # Empty axes go with a spec that has only single points.
    empty = {"enum": [None, {}]}
    kernel = {"required": ["kernel"]}
    return {
        "if": {
            "properties": {"workload": {"const": workload.name}},
            "required": [] if workload.name == default else ["workload"],
        },
        "then": {
            "properties": {
                "axes": {"anyOf": [values, empty]},
                "cases": _entries({"anyOf": [case, {"type": "string"}, {"$ref": "#/$defs/Model"}]}),
                "exclude": _entries(rule),
                "include": _entries(point),
            },
            "anyOf": [{"required": ["cases"]}, {"properties": {"axes": {"anyOf": [*complete, empty]}}}],
            **(kernel if workload.has_kernel_section else {"not": kernel}),
        },
    }


def _or_null(axis: Axis) -> Schema:
    return {"anyOf": [_one(axis), {"type": "null"}]}


def _entries(entry: Schema) -> Schema:
    return {"anyOf": [{"type": "array", "items": entry}, entry, {"type": "null"}]}


def _described(axis: Axis) -> Schema:
    return {"description": axis.description} | ({} if axis.default is None else {"default": axis.default})


def _one(axis: Axis) -> Schema:
    match axis:
        case Integer():
            step = {"multipleOf": axis.multiple_of} if axis.multiple_of > 1 else {}
            return {"type": "integer", "minimum": axis.minimum, "maximum": axis.maximum, **step}
        case Choice():
            words = [*axis.choices, *(alias for alias, name in axis.aliases.items() if name in axis.choices)]
            return {"enum": [*words, *(int(word) for word in words if word.isdigit())]}
        case Switch():
            return {"type": "boolean"}
        case ShapeAxis():
            pattern = r"^(m[0-9]+n[0-9]+k[0-9]+|[0-9]+ *[x×*] *[0-9]+ *[x×*] *[0-9]+)$"
            return {"type": "string", "pattern": pattern, "examples": list(axis.every)}
        case _:
            return {"type": ["string", "number"]}


def _many(axis: Axis) -> Schema:
    forms = [_one(axis)]
    if axis.every:
        forms.append({"const": "all"})
    if isinstance(axis, Integer | Constant):
        forms.append({"$ref": "#/$defs/Range"})
    # An alias of a list inside a list nests them.
    entry = {"anyOf": [*forms, {"type": "array", "items": {"anyOf": forms}}]}
    return {"anyOf": [*forms, {"type": "array", "items": entry, "minItems": 1}]}
