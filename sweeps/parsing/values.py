"""An axis's values, from a scalar, a list, a range or `all`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

from ...kernels.axes import Axis, Integer, Value
from .errors import Keys, SpecError, unknown
from .number_commas import resolve_commas

Axes = Mapping[str, Sequence[Any]]  # the values of each axis

MAX_POINTS = 2_000_000
TOO_MANY = f"the sweep expands past the limit of {MAX_POINTS:,} points; split it, or shorten an axis"
IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*"
RANGE_KEYS = ("from", "to", "step", "times")
MAX_CHARACTERS = 500
_LONG_RUN = 100
_WORKED_OUT_COST = 20  # of a value that is worked out, against one in a plain range of integers


def text_of(raw: object) -> str:
    """A scalar from YAML or from Python, as the text that a spec would hold."""
    if raw is None:
        raise ValueError("a value is missing")
    if not isinstance(raw, str) and isinstance(raw, Mapping | list | tuple | set | range):
        raise ValueError(f"expected one value, not a {'mapping' if isinstance(raw, Mapping) else 'list'}")
    text = str(raw).lower() if isinstance(raw, bool) else str(raw).strip()
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"a value has at most {MAX_CHARACTERS} characters, and this has {len(text):,}")
    return text


def number(text: str) -> int | float:
    if re.fullmatch(r"[+-]?[0-9]{1,20}(_[0-9]{3}){0,6}", text):
        return int(text)
    if re.fullmatch(r"[+-]?([0-9]{1,20}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
        return float(text)
    raise ValueError(f"{text!r} is not a number")


@dataclass(frozen=True)
class Constant(Axis):
    """An axis that a custom kernel adds. Its value is pasted into a #define, so it is one token."""

    def parse(self, text: str) -> Value:
        if re.fullmatch(IDENTIFIER, text):
            return text
        try:
            return number(text)
        except ValueError:
            cause = f"{text!r} is not an integer, a decimal or a C identifier"
            raise ValueError(f"{cause}; write a range as {{from: 1, to: 8}}") from None


def one_value(axis: Axis, raw: object, keys: Keys) -> Value:
    try:
        text = text_of(raw)
    except ValueError as error:
        raise SpecError(str(error), *keys) from None
    try:
        return axis.parse(resolve_commas(text) if isinstance(axis, Integer | Constant) else text)
    except ValueError as error:
        if re.search(r", |,[^0-9]", text):
            raise SpecError(f"{text!r} is read as one value; write a list as [{text}]", *keys) from None
        raise SpecError(str(error), *keys) from None


class Written(NamedTuple):
    """The values that one scalar, range or `all` stands for."""

    values: Sequence[Value]
    keys: Keys
    is_all: bool = False


def distinct(parts: Sequence[Written]) -> tuple[Value, ...]:
    if len(parts) == 1:
        return tuple(parts[0].values)
    return tuple(dict.fromkeys(chain.from_iterable(part.values for part in parts)))


def compact(values: Sequence[Value]) -> list[Any]:
    """The values with each long, even run of integers as a range, which keeps a manifest small."""

    def step_of(pair: tuple[Value, Value]) -> int:
        return max(pair[1] - pair[0], 0) if type(pair[0]) is int and type(pair[1]) is int else 0

    parts: list[Any] = []
    done = start = 0
    for step, pairs in groupby(pairwise(values), step_of):
        end = start + sum(1 for _ in pairs)
        if step and end - start > _LONG_RUN:
            first = max(start, done)
            parts += [*values[done:first], {"from": values[first], "to": values[end], "step": step}]
            done = end + 1
        start = end
    return [*parts, *values[done:]]


class ValueReader:
    """Reads axes until they hold `limit` values in all, so that no range is too long to write out."""

    def __init__(self, limit: int, too_many: str) -> None:
        self._room = limit
        self._too_many = too_many
        self._every: dict[str, tuple[Value, ...]] = {}

    def read(self, axis: Axis, raw: Any, keys: Keys) -> list[Written]:
        if isinstance(raw, str) and raw:
            return [self._scalar(axis, raw, keys)]
        if isinstance(raw, range) and raw:
            raw = {"from": raw[0], "to": raw[-1], "step": raw.step}
        if raw is None or (isinstance(raw, list | tuple | dict | range | str) and not raw):
            if isinstance(keys[-1], int):
                raise SpecError(
                    f"an entry is empty; give a value, such as {_example(axis)}, or remove it", *keys
                )
            raise SpecError(f"no values; give one, such as {_example(axis)}, or remove the axis", *keys)
        if isinstance(raw, list | tuple):
            return [part for i, entry in enumerate(raw) for part in self.read(axis, entry, (*keys, i))]
        if isinstance(raw, Mapping):
            return [Written(self._range(axis, raw, keys), keys)]
        return [Written((one_value(axis, raw, keys),), keys)]

    def _scalar(self, axis: Axis, text: str, keys: Keys) -> Written:
        if text.strip().lower() != "all":
            return Written((one_value(axis, text, keys),), keys)
        every = self._every[axis.name] = self._every.get(axis.name) or axis.every
        if not every:
            raise SpecError(f"`all` has no meaning here; list the values, such as {_example(axis)}", *keys)
        self._take(len(every), keys)
        return Written(every, keys, is_all=True)

    def _take(self, count: int, keys: Keys) -> None:
        self._room -= count
        if self._room < 0:
            raise SpecError(self._too_many, *keys)

    def _range(self, axis: Axis, raw: Mapping[str, Any], keys: Keys) -> Sequence[Value]:
        if not isinstance(axis, Integer | Constant):
            raise SpecError(f"only numbers have ranges; list the values, such as {_example(axis)}", *keys)
        bounds = _bounds(axis, raw, keys)
        first, last, times = bounds["from"], bounds["to"], bounds.get("times")
        step = bounds.get("step", axis.multiple_of if isinstance(axis, Integer) else 1)
        if not times and isinstance(first, int) and isinstance(last, int) and isinstance(step, int):
            self._take((last - first) // step + 1, keys)
            values = range(first, last + 1, step)
            for value in (*values[:2], values[-1]):  # if these are valid, so is every value between
                one_value(axis, value, keys)
            return values
        stepped: dict[Value, None] = {}
        for value in _steps(first, last, step, times):
            self._take(_WORKED_OUT_COST, keys)
            stepped[one_value(axis, value, keys)] = None
        return list(stepped)


def _bounds(axis: Axis, raw: Mapping[str, Any], keys: Keys) -> dict[str, int | float]:
    bounds: dict[str, int | float] = {}
    for key, text in raw.items():
        if key not in RANGE_KEYS:
            raise SpecError(unknown(key, RANGE_KEYS, "range key"), *keys, key)
        try:
            bound = number(text_of(text))
        except ValueError as error:
            raise SpecError(str(error), *keys, key) from None
        bounds[key] = int(bound) if isinstance(axis, Integer) and bound == int(bound) else bound
    if "from" not in bounds or "to" not in bounds:
        raise SpecError("a range needs both from and to, as in {from: 1, to: 8}", *keys)
    if bounds["from"] > bounds["to"]:
        raise SpecError(f"this range is empty; write {{from: {bounds['to']}, to: {bounds['from']}}}", *keys)
    if "step" in bounds and "times" in bounds:
        raise SpecError("a range has step or times, not both", *keys)
    if bounds.get("step", 1) <= 0:
        raise SpecError("step must be above 0, such as 1", *keys, "step")
    if bounds.get("times", 2) <= 1:
        raise SpecError("times must be above 1, such as 2", *keys, "times")
    if "times" in bounds and bounds["from"] <= 0:
        raise SpecError("a range with times must start above 0, such as from 1", *keys, "from")
    return bounds


def _steps(first: float, last: float, step: float, times: float | None) -> Iterator[int | float]:
    """In decimal arithmetic, so that steps of 0.1 reach 0.3 and not 0.30000000000000004."""
    kind = int if isinstance(first, int) and isinstance(times or step, int) else float
    value, end, by = (Decimal(str(bound)) for bound in (first, last, times or step))
    while value <= end:
        yield kind(value)
        value = value * by if times else value + by


def _example(axis: Axis) -> Value:
    if axis.default is not None:
        return axis.default
    if isinstance(axis, Integer | Constant):
        return getattr(axis, "minimum", 1)
    return axis.every[0] if axis.every else "those in the spec reference"
