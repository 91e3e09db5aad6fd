"""The row schema, and the lists of columns by group and role. All are derived from kernels/row.py."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, cast, get_args

from ...kernels.axes import Shape, near
from ...kernels.errors import BadInput
from ...kernels.point import Point
from ...kernels.row import CONDITION, ENVIRONMENT, PROBLEM, TUNING, Flag, Microseconds, Role, Row, Status
from ...kernels.workloads import WORKLOADS
from ..lazy import pa, pydantic

SCHEMA_VERSION = 3

Record = dict[str, Any]  # a row as it is read back: nulls are None, and a query may add columns

_TYPES = {int: "int64", float: "float64", bool: "bool", str: "string", Status: "string"}
_TYPES |= {list[str]: "list of strings", list[Flag]: "list of strings", list[float]: "list of float64"}
_TYPES |= {Microseconds: "timestamp (µs)"}
_parse_shape = cache(Shape.parse)  # a sweep has many points of each shape


class ColumnInfo(NamedTuple):
    group: str
    name: str
    type: str
    description: str
    unit: str
    role: Role


def _column_info(group: type, name: str) -> ColumnInfo:
    annotation, description, *extras = get_args(group.__annotations__[name])
    stored_as = _TYPES.get(annotation) or _TYPES[get_args(annotation)[0]]  # the second is for `X | None`
    unit = next((extra for extra in extras if isinstance(extra, str)), "")
    role = next((extra for extra in extras if isinstance(extra, Role)), Role(""))
    group_name = group.__name__.removesuffix("Columns").lower()
    return ColumnInfo(group_name, name, stored_as, description, unit, role)


def _with_role(kind: str) -> tuple[str, ...]:
    ranked = sorted(COLUMNS, key=lambda column: column.role.rank)
    return tuple(column.name for column in ranked if column.role.kind == kind)


COLUMNS = [
    _column_info(group, name) for group in cast(Any, Row).__orig_bases__ for name in group.__annotations__
]
MEASURED = tuple(column.name for column in COLUMNS if column.group == "measured")
AXIS_COLUMNS = tuple(column.name for column in COLUMNS if column.group == "point")
PROBLEM_COLUMNS = _with_role(PROBLEM)
CONDITION_COLUMNS = _with_role(CONDITION)
TUNING_COLUMNS = _with_role(TUNING)
ENVIRONMENT_COLUMNS = _with_role(ENVIRONMENT)
USUAL = {column.name: column.role.usual for column in COLUMNS if column.role.usual is not None}
# The columns in which a problem can depart from the plain one, and their plain values.
PLAIN_PROBLEM = {name: USUAL[name] for name in PROBLEM_COLUMNS if name in USUAL}
# What two implementations must share, besides their shape, for their times to be compared.
SETUP_COLUMNS = (
    *(name for name in PROBLEM_COLUMNS if name not in ("instruction", "shape")),
    *CONDITION_COLUMNS,
    "params",
)


class NewerSchema(BadInput):
    """A later release wrote this, so the meaning of its columns is unknown here."""

    def __init__(self, version: int, where: object) -> None:
        known = f"this tcsweep knows only up to {SCHEMA_VERSION}; install a newer tcsweep"
        super().__init__(f"{where} has schema version {version}, and {known}")
        self.version = version


def check_version(version: int | None, where: object) -> None:
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise NewerSchema(version, where)


def checked(row: Mapping[str, Any]) -> Row:
    """Raises a ValueError that names an unknown column, status or flag, or a value of the wrong type."""
    given = {name: value for name, value in row.items() if value is not None}
    return _validator().validate_python({"status": None} | given)


@cache
def _validator() -> Any:
    config = pydantic.ConfigDict(extra="forbid", use_enum_values=True)
    return pydantic.TypeAdapter(pydantic.with_config(config)(Row))


@cache
def arrow_schema() -> "pa.Schema":
    types = {"list of strings": pa.list_(pa.string()), "list of float64": pa.list_(pa.float64())}
    types["timestamp (µs)"] = pa.timestamp("us", tz="UTC")
    return pa.schema([(column.name, types.get(column.type, column.type)) for column in COLUMNS])


def schema_of(columns: Sequence[str] | None) -> "pa.Schema":
    """The schema of these columns, or of all."""
    schema = arrow_schema()
    for name in columns or ():
        if name not in Row.__annotations__:
            guess = near(name, schema.names)
            hint = f"the nearest is {guess}" if guess else '`tcsweep query "DESCRIBE results"` lists them'
            raise BadInput(f"there is no column {name!r}; {hint}")
    return schema if columns is None else pa.schema(map(schema.field, dict.fromkeys(columns)))


def workloads_filling(column: str) -> list[str]:
    """The workloads whose every row has this axis in its column, even at the default."""
    return [
        name
        for name, workload in WORKLOADS.items()
        if any(axis.name == column and not axis.is_quiet for axis in workload.axes)
    ]


def point_columns(point: Point) -> Row:
    """`point_id` and the columns of the point group. An axis that is not a column goes into `params`."""
    workload = WORKLOADS[point.workload]
    own = {axis.name for axis in workload.axes}.intersection(AXIS_COLUMNS)
    row: Record = {"point_id": point.id, "workload": point.workload}
    params: dict[str, Any] = {}
    quiet = {axis.name for axis in workload.axes if axis.is_quiet}.difference(point.axes)
    for name, value in workload.settings(point.axes).items():
        if name not in quiet:
            (row if name in own else params)[name] = value
    if "shape" in row:
        row |= _parse_shape(row["shape"])._asdict()
    if point.label:
        row["label"] = point.label
    if point.timing:
        params["timing"] = point.timing.asked()
    if params:
        row["params"] = json.dumps(params, sort_keys=True)
    return cast(Row, row)
