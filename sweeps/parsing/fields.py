"""The base of a spec's pydantic models, and the types of its scalars."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from ...kernels.axes import Axis, Integer
from .errors import SpecError, unknown
from .values import Real, parse, text_of


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, data: Any) -> Any:
        fields = cls.model_fields
        for key in data if isinstance(data, Mapping) else ():
            if key not in fields:
                raise SpecError(unknown(key, [name for name in fields if fields[name].repr]), key)
        return data


def read_as(axis: Axis) -> BeforeValidator:
    """Gives a field the spellings, the messages and the JSON Schema of an axis."""
    return BeforeValidator(partial(parse, axis))


def whole(minimum: int, maximum: int) -> BeforeValidator:
    return read_as(Integer("", "", minimum=minimum, maximum=maximum))


def decimal(minimum: float, maximum: float) -> BeforeValidator:
    return read_as(Real("", "", minimum, maximum))


def matching(pattern: str, what: str) -> BeforeValidator:
    """Reads a field as one line of text that has this pattern."""

    def read(raw: object) -> str:
        if not re.fullmatch(pattern, text := " ".join(text_of(raw).split())):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return BeforeValidator(read)


def as_list(raw: object) -> list[Any]:
    """A key's entries, where one entry needs no list around it."""
    if isinstance(raw, list | tuple):
        return list(raw)
    return [] if raw is None else [raw]


# A key whose entries are all commented out is an empty section.
ENTRIES = BeforeValidator(as_list)
PAIRS = BeforeValidator(lambda raw: {} if raw is None else raw)
