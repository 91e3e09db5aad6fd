"""An axis's values, from a scalar, a list, a range or `all`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, pairwise
from math import gcd
from typing import Any

from ...kernels.axes import Axis, Integer, Value
from .errors import Keys, SpecError, under, unknown

Axes = Mapping[str, Sequence[Any]]  # the values of each axis
# The values of one scalar, range or `all`, and its keys. `all` has none: its values need not be in a point.
Written = tuple[Sequence[Value], Keys]

MAX_POINTS = 2_000_000
TOO_MANY = f"the sweep expands past the limit of {MAX_POINTS:,} points; split it, or shorten an axis"
IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*"
RANGE_KEYS = ("from", "to", "step", "times")
MAX_CHARACTERS = 500
_LONG_RUN = 100
_WORKED_OUT_COST = 20  # of a value that is worked out, against one in a plain range of integers

DOUBTFUL = "\ue000"  # stands for a comma that may be part of a number, so that YAML does not split there
_TIGHT = r"(?<![\w.])[0-9]+,[0-9][0-9,]*(?<!,)(?!\w|\.(?![0-9]))"  # digits with bare commas between them
_RUN = re.compile(rf"(?P<whole>[\[({{]\s*{_TIGHT}\s*[\])}}])|{_TIGHT}")
_PLAIN = re.compile("0|[1-9][0-9]{0,30}")
_GROUPED = re.compile(r"(?<![0-9])[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])")


def text_of(raw: object) -> str:
    """A scalar from YAML or from Python, as the text that a spec would have."""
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


def mark_doubtful(text: str) -> str:
    """Hides the commas that may be a number's, as in 4,096, from YAML."""

    def marked(run: re.Match[str]) -> str:
        return run[0] if _is_series(run) else run[0].replace(",", DOUBTFUL)

    return _RUN.sub(marked, text) if "," in text else text


def resolve_commas(text: str) -> str:
    """Joins each number that has separators, and puts a space after the other commas between integers.

    A group with a leading zero is a number's. Any other could be either, and raises a ValueError, unless
    it is part of a whole list that is plainly a series.
    """

    def as_number(found: re.Match[str]) -> str:
        joined, apart = found[0].replace(",", ""), found[0].replace(",", ", ")
        if ",0" in found[0]:
            return joined
        raise ValueError(f"{found[0]} may be one number or several; write {joined} or {apart}")

    def resolved(run: re.Match[str]) -> str:
        return (run[0] if _is_series(run) else _GROUPED.sub(as_number, run[0])).replace(",", ", ")

    return _RUN.sub(resolved, text) if "," in text else text


def _is_series(run: re.Match[str]) -> bool:
    """A whole list of powers of two; or of values in order that cannot be one number, or are 3 round ones."""
    text = run[0][1:-1].strip()
    groups = text.split(",")
    if not (run["whole"] and all(map(_PLAIN.fullmatch, set(groups)))):
        return False
    if all(int(digits).bit_count() == 1 for digits in set(groups)):
        return True
    values = list(map(int, groups))
    is_ordered = len({first < second for first, second in pairwise(values)}) == 1
    return is_ordered and (not _GROUPED.fullmatch(text) or (len(values) > 2 and gcd(*values) >= 10))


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


@dataclass(frozen=True)
class Real(Axis):
    minimum: float
    maximum: float

    def parse(self, text: str) -> float:
        with suppress(ValueError):
            if self.minimum <= number(text) <= self.maximum:
                return float(text)
        raise ValueError(f"{text!r} is not a number from {self.minimum:g} to {self.maximum:g}, with no unit")


def parse(axis: Axis, raw: object) -> Value:
    text = text_of(raw)
    return axis.parse(resolve_commas(text) if "," in text and isinstance(axis, Integer | Constant) else text)


def one_value(axis: Axis, raw: object, keys: Keys) -> Value:
    try:
        return parse(axis, raw)
    except ValueError as error:
        if isinstance(raw, str) and re.search(r", |,[^0-9]", raw) and len(raw) < MAX_CHARACTERS:
            raise SpecError(f"{raw!r} is read as one value; write a list as [{raw}]", *keys) from None
        raise SpecError(str(error), *keys) from None


def distinct(parts: Sequence[Written]) -> tuple[Value, ...]:
    values = chain.from_iterable(some for some, _ in parts)
    return tuple(dict.fromkeys(values) if len(parts) > 1 else values)


def compact(values: list[Any]) -> list[Any]:
    """The values, or their range if they are a long one of integers, which keeps a manifest small."""
    is_long = len(values) > _LONG_RUN and all(type(value) is int for value in values)
    steps = {after - before for before, after in pairwise(values)} if is_long else ()
    is_range = len(steps) == 1 and min(steps) > 0
    return [{"from": values[0], "to": values[-1], "step": min(steps)}] if is_range else values


class ValueReader:
    """Reads axes until they have `limit` values in all, so that no range is too long to write out."""

    def __init__(self, limit: int, too_many: str) -> None:
        self._room, self._too_many = limit, too_many

    def read(self, axis: Axis, raw: Any, keys: Keys) -> list[Written]:
        match raw:
            case None | str("") | []:
                raise SpecError("no values here; give one, or remove this", *keys)
            case range():
                return self.read(axis, {"from": raw[0], "to": raw[-1], "step": raw.step}, keys)
            case [*entries]:
                return [part for at, one in enumerate(entries) for part in self.read(axis, one, (*keys, at))]
            case {}:
                return [(self._range(axis, raw, keys), keys)]
        if str(raw).strip().lower() != "all":
            return [((one_value(axis, raw, keys),), keys)]
        if not axis.every:
            raise SpecError("`all` has no meaning here; list the values", *keys)
        self._take(len(axis.every), keys)
        return [(axis.every, ())]

    def _take(self, count: int, keys: Keys) -> None:
        self._room -= count
        if self._room < 0:
            raise SpecError(self._too_many, *keys)

    def _range(self, axis: Axis, raw: Mapping[str, Any], keys: Keys) -> Sequence[Value]:
        if not isinstance(axis, Integer | Constant):
            raise SpecError("only numbers have ranges; list the values", *keys)
        first, last, step, times = _bounds(axis, raw, keys)
        if not times and isinstance(first, int) and isinstance(last, int) and isinstance(step, int):
            self._take((last - first) // step + 1, keys)
            values = range(first, last + 1, step)
            for value in (*values[:2], values[-1]):  # if these are valid, so is every value between
                one_value(axis, value, keys)
            return values
        # In decimal arithmetic, so that steps of 0.1 reach 0.3 and not 0.30000000000000004.
        kind = int if isinstance(first, int) and isinstance(times or step, int) else float
        value, end, by = (Decimal(str(bound)) for bound in (first, last, times or step))
        stepped: dict[Value, None] = {}
        while value <= end:
            self._take(_WORKED_OUT_COST, keys)
            stepped[one_value(axis, kind(value), keys)] = None
            value = value * by if times else value + by
        return list(stepped)


def _bounds(axis: Axis, raw: Mapping[str, Any], keys: Keys) -> tuple[float, float, float, float | None]:
    """A range's from, to, step and times."""
    bounds: dict[str, Any] = {}
    for key, text in raw.items():
        if key not in RANGE_KEYS:
            raise SpecError(unknown(key, RANGE_KEYS, "range key"), *keys, key)
        with under(*keys, key):
            bound = number(resolve_commas(text_of(text)))
        bounds[key] = int(bound) if isinstance(axis, Integer) and bound == int(bound) else bound
    first, last, step, times = map(bounds.get, RANGE_KEYS)
    if first is None or last is None or first > last:
        raise SpecError("a range needs both from and to, in rising order, as in {from: 1, to: 8}", *keys)
    if step is not None and (step <= 0 or times is not None):
        raise SpecError("a range has either a step above 0, such as 1, or times", *keys, "step")
    if times is not None and (times <= 1 or first <= 0):
        raise SpecError("times must be above 1 and from above 0, as in {from: 1, to: 8, times: 2}", *keys)
    return first, last, step or getattr(axis, "multiple_of", 1), times
