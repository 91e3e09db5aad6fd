"""Enumerates the combinations that rules and conditions leave of a product of axes.

A combination is a number with a digit for each axis, the first axis highest. The digit is the code of its
value, so sorted numbers are in the order of expansion. A filter multiplies out only the factors that it names
and leaves one factor in their place, so a large product that leaves few points stays small.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import takewhile
from math import prod
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from ..parsing.conditions import Condition
from ..parsing.errors import SpecError
from ..parsing.values import MAX_POINTS, TOO_MANY, Axes
from .filters import ONLY_VALUE, Filters, Rules

_BLOCK = 2**17  # combinations at a time, which keeps a step's arrays in the CPU's cache
_MAX_WORK = 3_000_000_000
_MAX_KEPT = 50_000_000  # combinations between one filter and the next


class Factor(NamedTuple):
    """Axes that vary together, and their combinations, as numbers whose other digits are 0."""

    axes: set[str]
    numbers: np.ndarray


class Product:
    """Numbers the combinations of some axes, selects from them, and records what the filters did."""

    def __init__(
        self, values: Axes, derived: Axes, base: str, rules: Sequence[Axes], conditions: Sequence[Condition]
    ) -> None:
        """The `derived` axes have no digit of their own, but a value for each one of the axis `base`."""
        sizes = [len(one) for one in values.values()]
        self.strides = {name: prod(sizes[at + 1 :]) for at, name in enumerate(values)}
        self.strides |= dict.fromkeys(derived, self.strides[base])
        self.dtype = np.min_scalar_type(prod(sizes))
        self._values = values = {**values, **derived}
        self._constants = {name: ONLY_VALUE for name in values if len(values[name]) == 1}
        self._filters = Filters(values, rules, conditions)

        # What `select` has met so far.
        self.idle_rules = set(range(len(rules)))
        self.allowed = 0  # the combinations that the rules leave
        self._allowed_factors: list[Factor] = []
        self.last_condition = 0  # the index of the furthest that a combination has come

    def codes(self, numbers: np.ndarray, name: str) -> np.ndarray:
        return (numbers // self.strides[name] % len(self._values[name])).astype(np.int32)

    def numbers(self, codes: Any, name: str) -> np.ndarray:
        return np.asarray(codes).astype(self.dtype) * self.strides[name]

    def is_allowed(self, name: str) -> list[bool]:
        """For each value of an axis, whether the rules leave a combination that has it."""
        is_allowed = np.zeros(len(self._values[name]), bool)
        for factor in self._allowed_factors:
            if name in factor.axes:
                is_allowed[self.codes(factor.numbers, name)] = True
        return is_allowed.tolist()

    def select(self, factors: list[Factor]) -> np.ndarray:
        """The product's combinations that pass the filters, in order."""
        filters = self._filters
        filters.work_left = _MAX_WORK
        for rules in filters.rules:
            parts = ({name: self.codes(one, name) for name in axes & rules.axes} for axes, one in factors)
            matched = reduce(and_, (int(np.bitwise_or.reduce(rules.matching(one))) for one in parts if one))
            self.idle_rules -= {index for bit, index in enumerate(rules.indices) if matched >> bit & 1}
        factors = self._restrict(factors, filters.rules, is_last=not filters.conditions)
        if _size(factors):
            self.allowed += _size(factors)
            self._allowed_factors += factors
        factors = self._restrict(factors, filters.conditions, is_last=True)
        if _size(factors) > MAX_POINTS:
            raise SpecError(TOO_MANY, "axes")
        return np.sort(reduce(np.add.outer, sorted((one.numbers for one in factors), key=len)), axis=None)

    def _restrict(self, factors: list[Factor], filters: Sequence[Any], is_last: bool) -> list[Factor]:
        """Applies filters in order, so that each sees only what those before it leave."""
        while filters and _size(factors):
            needed = filters[0].axes - self._constants.keys()
            named = [factor for factor in factors if factor.axes & needed] or factors[:1]
            axes = {name for factor in named for name in factor.axes}
            ready = list(takewhile(lambda one, axes=axes: one.axes - axes <= self._constants.keys(), filters))
            filters = filters[len(ready) :]
            joined = self._join(named, ready, MAX_POINTS if is_last and not filters else _MAX_KEPT)
            factors = [factor for factor in factors if not factor.axes & axes] + [Factor(axes, joined)]
        return factors

    def _join(self, factors: list[Factor], filters: list[Rules | Condition], limit: int) -> np.ndarray:
        """The combinations of some factors that pass some filters. Each factor is a dimension of an array."""
        self._filters.spend(_size(factors), 80 if self.dtype.hasobject else 4)
        factors = sorted(factors, key=lambda factor: len(factor.numbers))
        names, chunks = {name for one in filters for name in one.axes}, []
        for block in _blocks([factor.numbers for factor in factors]):
            parts, codes = np.ix_(*block), dict(self._constants)
            for factor, part in zip(factors, parts, strict=True):
                codes |= {name: self.codes(part, name) for name in factor.axes & names}
            kept = np.ones([len(part) for part in block], bool)
            for one in filters:
                if kept.any():
                    self.last_condition = max(self.last_condition, getattr(one, "index", 0))
                    kept = self._filters.keep(one, codes, kept)
            chunks.append(reduce(np.add, parts)[kept])
            limit -= len(chunks[-1])
            if limit < 0:
                raise SpecError(TOO_MANY, "axes")
        return np.concatenate(chunks)


def _size(factors: list[Factor]) -> int:
    return prod(len(factor.numbers) for factor in factors)


def _blocks(sides: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Cuts a product into blocks that are small enough to work on, by halving its longest side."""
    if prod(map(len, sides)) <= _BLOCK:
        yield sides
        return
    at = max(range(len(sides)), key=lambda at: len(sides[at]))
    for half in np.array_split(sides[at], 2):
        yield from _blocks([*sides[:at], half, *sides[at + 1 :]])
