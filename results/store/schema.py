"""The row schema. Every part of every run has exactly these columns, so plain readers can join them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, cast, get_args

from ...kernels import row as rows
from ...kernels.axes import Shape
from ...kernels.errors import BadInput
from ...kernels.point import Point
from ...kernels.row import Flag, Microseconds, Row, Status
from ...kernels.workloads import WORKLOADS

if TYPE_CHECKING:
    import pyarrow as pa
    from pydantic import TypeAdapter

SCHEMA_VERSION = 3
STATUSES = tuple(status.value for status in Status)

Record = dict[str, Any]  # a row as it is read back: nulls are None, and a query may add columns

_TYPES = {int: "int", float: "float", bool: "bool", str: "string", Status: "string"}
_TYPES |= {Microseconds: "timestamp", list[str]: "strings", list[Flag]: "strings", list[float]: "floats"}


class NewerSchema(BadInput):
    """A later release wrote this. What its columns mean cannot be known here."""


def check_version(version: int | None, where: object) -> None:
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise NewerSchema(
            f"{where} has schema version {version}, and this tcsweep knows only up to {SCHEMA_VERSION}; "
            "install a newer tcsweep"
        )


@dataclass(frozen=True)
class Column:
    group: str
    name: str
    type: str
    unit: str
    description: str


def _column(group: type, name: str) -> Column:
    kind, description, *unit = get_args(group.__annotations__[name])
    stored = _TYPES.get(kind) or _TYPES[get_args(kind)[0]]
    return Column(group.__name__.removesuffix("Columns").lower(), name, stored, "".join(unit), description)


COLUMNS = tuple(
    _column(group, name) for group in cast(Any, Row).__orig_bases__ for name in group.__annotations__
)
MEASURED = tuple(rows.MeasuredColumns.__annotations__)
AXIS_COLUMNS = frozenset(rows.PointColumns.__annotations__)


@cache
def _validator() -> "TypeAdapter[Row]":
    from pydantic import ConfigDict, TypeAdapter, with_config

    return TypeAdapter(with_config(ConfigDict(extra="forbid", use_enum_values=True))(Row))


def checked(row: Mapping[str, Any]) -> Row:
    """Raises a ValueError that names an unknown column, status or flag, or a value of the wrong type."""
    given = {name: value for name, value in row.items() if value is not None}
    return _validator().validate_python({"status": None} | given)


@cache
def arrow_schema() -> "pa.Schema":
    import pyarrow as pa

    types = {
        "int": pa.int64(),
        "float": pa.float64(),
        "bool": pa.bool_(),
        "string": pa.string(),
        "timestamp": pa.timestamp("us", tz="UTC"),
        "strings": pa.list_(pa.string()),
        "floats": pa.list_(pa.float64()),
    }
    return pa.schema([(column.name, types[column.type]) for column in COLUMNS])


def point_columns(point: Point) -> Row:
    """`point_id` and the columns of the point group. An axis that is not a column goes into `params`."""
    workload = WORKLOADS[point.workload]
    own = {axis.name for axis in workload.axes} & AXIS_COLUMNS
    row: Record = {"point_id": point.id, "workload": point.workload}
    params: dict[str, Any] = {}
    quiet = {axis.name for axis in workload.axes if axis.is_quiet}.difference(point.axes)
    for name, value in workload.settings(point.axes).items():
        if name not in quiet:
            (row if name in own else params)[name] = value
    if "shape" in row:
        row |= _sizes(row["shape"])
    if point.label:
        row["label"] = point.label
    if point.timing:
        params["timing"] = point.timing.asked()
    if params:
        row["params"] = json.dumps(params, sort_keys=True)
    return cast(Row, row)


@cache
def _sizes(shape: str) -> Mapping[str, int]:
    return Shape.parse(shape)._asdict()
