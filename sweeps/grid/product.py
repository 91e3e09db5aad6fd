"""Enumerates the combinations that rules and conditions leave of a product of axes.

A combination is a number with a digit for each axis, the first axis highest. The digit is the code of its
value, so sorted numbers are in the order of expansion. The product is built a factor at a time, and each
filter is applied as soon as its axes are there, so a large product that leaves few points stays small.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from math import prod
from typing import NamedTuple

import numpy as np

from ..parsing.conditions import Condition
from ..parsing.errors import SpecError
from ..parsing.values import MAX_POINTS, TOO_MANY, Axes
from .filters import Rules, Where

_CHUNK = 2**17  # combinations at a time, which keeps a step's arrays in the CPU's cache
_MAX_WORK = 3_000_000_000
_DIGIT_WORK = 5
_OBJECT_WORK = 20  # how much longer a step takes on integers of more than 64 bits


class Factor(NamedTuple):
    """Axes that vary together, and their combinations, as numbers whose other digits are 0."""

    axes: set[str]
    numbers: np.ndarray


def _size(factors: Iterable[Factor]) -> int:
    return prod(len(factor.numbers) for factor in factors)


class Product:
    """Numbers the combinations of some axes, selects from them, and records what the filters did."""

    def __init__(
        self, values: Axes, derived: Axes, base: str, rules: Sequence[Axes], conditions: Sequence[Condition]
    ) -> None:
        """The `derived` axes have no digit of their own, but a value for each one of the axis `base`."""
        self.strides: dict[str, int] = {}
        stride = 1
        for name in reversed(list(values)):
            self.strides[name] = stride
            stride *= len(values[name])
        self.strides |= dict.fromkeys(derived, self.strides[base])
        self._values = values = {**values, **derived}
        self.dtype = np.min_scalar_type(stride)
        self._rules, self._where = Rules(rules, values), Where(conditions, values)

        # What `select` has met so far.
        self.matched_rules = 0  # a bit for each
        self.allowed = 0  # the combinations that the rules leave
        self.is_allowed = {name: np.zeros(len(values[name]), bool) for name in values}  # by code
        self.last_condition = 0  # the furthest that a combination has come

    def codes(self, numbers: np.ndarray, name: str) -> np.ndarray:
        return (numbers // self.strides[name] % len(self._values[name])).astype(np.int32)

    def numbers(self, codes: np.ndarray, name: str) -> np.ndarray:
        return codes.astype(self.dtype) * self.strides[name]

    def only(self, numbers: np.ndarray, name: str) -> np.ndarray:
        """The numbers with every digit 0 but that of this axis."""
        return numbers // self.strides[name] % len(self._values[name]) * self.strides[name]

    def select(self, factors: Sequence[Factor]) -> Iterator[np.ndarray]:
        """The product's combinations that pass the filters, in chunks and in no order."""
        matches = [np.bitwise_or.reduce(self._matching(factor)) for factor in factors]
        self.matched_rules |= int(np.bitwise_and.reduce(np.array(matches, object)))
        self._where.work_left = _MAX_WORK
        origin = Factor(set(), np.zeros(1, self.dtype))
        return self._extend(origin, sorted(factors, key=self._urgency), self._where.conditions)

    def _urgency(self, factor: Factor) -> tuple[int, int]:
        """Orders the factors as the filters need them: the rules' first, then each condition's."""
        needs = [self._rules.axes, *(condition.axes for condition in self._where.conditions), factor.axes]
        return next(place for place, axes in enumerate(needs) if axes & factor.axes), len(factor.numbers)

    def _extend(
        self, done: Factor, factors: list[Factor], conditions: Sequence[Condition]
    ) -> Iterator[np.ndarray]:
        """Multiplies the combinations so far by the remaining factors, and applies the remaining filters."""
        if not factors:
            yield done.numbers
            return
        factor, *later = factors
        pending = {name for one in later for name in one.axes}
        meets_rules = not done.axes or not self._rules.axes.isdisjoint(factor.axes)
        # A condition sees only what the rules and the conditions before it leave.
        is_past_rules = self._rules.axes.isdisjoint(pending)
        ready = list(takewhile(lambda one: is_past_rules and one.axes.isdisjoint(pending), conditions))
        if not (meets_rules or conditions) and len(done.numbers) * _size(factors) > MAX_POINTS:
            raise SpecError(TOO_MANY, "axes")
        size = max(_CHUNK // len(factor.numbers), 1)
        for start in range(0, len(done.numbers), size):
            rows = Factor(done.axes, done.numbers[start : start + size])
            kept = np.ones((len(rows.numbers), len(factor.numbers)), bool)
            if meets_rules:
                self._exclude(rows, factor, kept, pending)
            if meets_rules and is_past_rules and kept.any():
                self._record_allowed(rows, factor, kept, later)
            kept = self._apply(ready, rows, factor, kept)
            self._spend(kept.size, self.dtype, 2)
            longer = Factor(done.axes | factor.axes, (rows.numbers[:, None] + factor.numbers)[kept])
            yield from self._extend(longer, later, conditions[len(ready) :])

    def _exclude(self, rows: Factor, factor: Factor, kept: np.ndarray, pending: set[str]) -> None:
        of_rows, of_factor = self._matching(rows, pending), self._matching(factor)
        suspects = np.flatnonzero(of_rows)
        self._spend(len(of_rows) * len(self._rules.axes) + len(suspects) * len(of_factor), of_rows.dtype)
        kept[suspects] = (of_rows[suspects, None] & of_factor) == 0

    def _matching(self, factor: Factor, pending: Collection[str] = ()) -> np.ndarray:
        return self._rules.matching(self._decode(factor, self._rules.axes), len(factor.numbers), pending)

    def _record_allowed(self, rows: Factor, factor: Factor, kept: np.ndarray, later: list[Factor]) -> None:
        self.allowed += int(np.count_nonzero(kept)) * _size(later)
        live_rows = Factor(rows.axes, rows.numbers[kept.any(axis=1)])
        for live in (live_rows, Factor(factor.axes, factor.numbers[kept.any(axis=0)]), *later):
            for name in live.axes:
                if not self.is_allowed[name].all():
                    self.is_allowed[name][self.codes(live.numbers, name)] = True

    def _apply(
        self, conditions: list[Condition], rows: Factor, factor: Factor, kept: np.ndarray
    ) -> np.ndarray:
        names = {name for condition in conditions for name in condition.axes}
        codes = {name: column[:, None] for name, column in self._decode(rows, names).items()}
        codes |= self._decode(factor, names)
        self._spend(sum(column.size for column in codes.values()), self.dtype, _DIGIT_WORK)
        for condition in conditions:
            if kept.any():
                self.last_condition = max(self.last_condition, condition.index)
                kept = self._where.holds(condition, codes, kept)
        return kept

    def _decode(self, factor: Factor, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.codes(factor.numbers, name) for name in factor.axes.intersection(names)}

    def _spend(self, count: int, dtype: np.dtype, work_each: int = 1) -> None:
        self._where.spend(count, work_each * _OBJECT_WORK if dtype.hasobject else work_each)
