"""The base of a spec's pydantic models, and the types of its scalars."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, GetJsonSchemaHandler, model_validator

from ...kernels.axes import Axis, Integer
from .errors import SpecError, unknown
from .values import number, text_of


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                raise SpecError(cls._unknown(key), key)
        return data

    @classmethod
    def _unknown(cls, key: str) -> str:
        return unknown(key, [name for name, one in cls.model_fields.items() if one.repr])


def read_as(axis: Axis) -> BeforeValidator:
    """Gives a field the spellings and the messages of an axis."""
    return BeforeValidator(lambda raw: axis.parse(text_of(raw)))


@dataclass(frozen=True)
class _Bounded(BeforeValidator):
    """A validator whose bounds the JSON Schema shows."""

    minimum: float = 0
    maximum: float = 0

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | {"minimum": self.minimum, "maximum": self.maximum}


def whole(minimum: int, maximum: int) -> BeforeValidator:
    axis = Integer("", "", minimum=minimum, maximum=maximum)
    return _Bounded(lambda raw: axis.parse(text_of(raw)), minimum=minimum, maximum=maximum)


def decimal(minimum: float, maximum: float) -> BeforeValidator:
    def read(raw: object) -> float:
        text, span = text_of(raw), f"from {minimum:g} to {maximum:g}"
        try:
            value = float(number(text))
        except ValueError as error:
            raise ValueError(f"{error}; use one {span}, without a unit") from None
        closest = min(max(value, minimum), maximum)
        if closest != value:
            raise ValueError(f"{text} must be {span}; the nearest valid value is {closest:g}")
        return value

    return _Bounded(read, minimum=minimum, maximum=maximum)


def as_list(raw: object) -> list[Any]:
    """A key's entries, where one entry needs no list around it."""
    if isinstance(raw, list | tuple):
        return list(raw)
    return [] if raw is None else [raw]


def _entries(raw: object) -> object:
    entries = [] if raw is None else [raw] if isinstance(raw, Mapping) else raw
    for index, entry in enumerate(entries) if isinstance(entries, list) else ():
        if not isinstance(entry, Mapping | Section):  # pydantic would go on and report every such entry
            raise SpecError("expected `key: value` pairs here", index)
    return entries


# A key whose entries are all commented out is an empty section, and a lone entry needs no dash.
ENTRIES = BeforeValidator(_entries)
PAIRS = BeforeValidator(lambda raw: {} if raw is None else raw)
