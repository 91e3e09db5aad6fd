"""A spec's grid: its cases crossed with its axes, less what no GPU has and what the filters remove."""

import random
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, compress, groupby
from typing import Any

import numpy as np

from ...kernels.axes import Settings, Shape, Value
from ...kernels.workloads import Workload
from ..cases.case import LABEL, Case, dimension_axes
from ..parsing.conditions import Condition
from ..parsing.errors import SpecError
from ..parsing.values import MAX_POINTS, TOO_MANY, Axes
from .case_subgrids import Subgrid, split_by_cases
from .product import Factor, Product


class Grid:
    """The distinct points in order, each as one of `Product`'s numbers.

    One digit is the slot: a shape of a subgrid, with the cases that have it there. It stands in the place of
    `shape`, so that axis may have a value twice. In a workload without shapes it is a digit of its own.
    """

    def __init__(
        self,
        workload: Workload,
        names: Sequence[str],
        axes: Axes,
        cases: Sequence[Case],
        exclude: Sequence[Axes],
        where: Sequence[Condition],
    ) -> None:
        """`names` are the axes of a point, in the order of expansion. A case's value replaces an axis's."""
        self._workload, self._names, self._axes, self._cases = workload, names, axes, cases
        self._dimensions = {axis.name for axis in dimension_axes(workload)}
        self._slot = "shape" if self._dimensions else "(slot)"
        labels = {label for rule in exclude for label in rule.get(LABEL.name, ())}
        self._subgrids = split_by_cases(workload, names, axes, cases, labels)
        self._subgrid_at = [subgrid for subgrid in self._subgrids for _ in subgrid.slots]
        self._cases_at = [cases for subgrid in self._subgrids for cases in subgrid.cases]

        self._values = {name: self._values_of(name) for name in dict.fromkeys([*names, self._slot])}
        self._codes: dict[str, dict[Value | None, int]] = {}
        # A rule may also name a label or a dimension, which follow from the slot.
        self._derived = {name for rule in exclude for name in rule if name not in names}
        derived = {name: self._derived_values(name) for name in self._derived}
        self._product = product = Product(self._values, derived, self._slot, exclude, where)

        self._numbers = self._select()
        self.left_out = sum((subgrid.left_out for subgrid in self._subgrids), Counter[str]())
        self.excluded = sum(subgrid.count for subgrid in self._subgrids) - product.allowed
        self.removed_by_where = product.allowed - len(self._numbers)
        self.idle_rules = [index for index in range(len(exclude)) if not product.matched_rules >> index & 1]
        if product.allowed and not len(self._numbers):
            last = next(one for one in where if one.index >= product.last_condition)
            others = " that the conditions before it leave" if last.index else ""
            raise last.error(f"no point is left: {last.text!r} is false at every combination{others}")

        # A point's key is its number with one slot for each shape. These are sorted by key, for look-ups.
        self._keys = self._by_key = self._numbers
        if len(self._subgrids) > 1 or labels:
            self._merge_repeats()
        self.count = len(self._numbers)

    def _values_of(self, name: str) -> Sequence[Any]:
        """An axis's values by code: those under `axes`, then the cases' and the defaults."""
        if name == self._slot:
            return [shape for one in self._subgrids for shape in one.axes.get(name, [None])]
        coupled = [subgrid for subgrid in self._subgrids if name not in subgrid.free]
        others = dict.fromkeys(settings.get(name) for one in coupled for _, settings in one.existing)
        listed = self._axes.get(name, ())
        return list(dict.fromkeys([*listed, *others])) if others else listed or [None]

    def _derived_values(self, name: str) -> Sequence[Value | None]:
        if name == LABEL.name:
            return [cases[0].label for cases in self._cases_at]
        return [getattr(Shape.parse(shape), name) for shape in self._values[self._slot]]

    def _select(self) -> np.ndarray:
        empty = np.zeros(0, self._product.dtype)
        ordered, count = [], 0
        for subgrid in self._subgrids:
            chunks = [empty]
            for chunk in self._product.select(self._factors(subgrid)) if subgrid.count else ():
                chunks.append(chunk)
                count += len(chunk)
                if count > MAX_POINTS:
                    raise SpecError(TOO_MANY, "cases" if ordered else "axes")
            ordered.append(np.sort(np.concatenate(chunks)))
        return np.concatenate(ordered)

    def _factors(self, subgrid: Subgrid) -> list[Factor]:
        """A factor for each free axis, and one for the coupled axes and the defaults."""
        product = self._product
        free = {name: np.arange(len(subgrid.axes[name])) for name in subgrid.free}
        if self._slot in free:
            free[self._slot] += subgrid.slots.start
        coupled = self._values.keys() - free.keys()
        keys = [self._key(settings, coupled - {self._slot}) for _, settings in subgrid.existing]
        numbers = np.array(keys, product.dtype)
        if self._slot in coupled:
            numbers += product.numbers(np.array([slot for slot, _ in subgrid.existing]), self._slot)
        factors = [Factor({name}, product.numbers(codes, name)) for name, codes in free.items()]
        factors.append(Factor(coupled, numbers))
        next(factor for factor in factors if self._slot in factor.axes).axes.update(self._derived)
        return factors

    def _codes_of(self, name: str) -> dict[Value | None, int]:
        if name not in self._codes:
            self._codes[name] = {value: code for code, value in enumerate(self._values[name])}
        return self._codes[name]

    def _key(self, settings: Settings, names: Iterable[str]) -> int:
        """The number that these axes of a point make, or -1 if the grid lacks one of the values."""
        try:
            return sum(
                self._codes_of(name)[settings.get(name)] * self._product.strides[name] for name in names
            )
        except KeyError:
            return -1

    def _merge_repeats(self) -> None:
        """Keeps a point that several slots have only where it comes first."""
        product, codes = self._product, self._codes_of(self._slot)
        shared = product.numbers(np.array([codes[shape] for shape in self._values[self._slot]]), self._slot)
        keys = self._numbers - product.only(self._numbers, self._slot)
        keys += shared[product.codes(self._numbers, self._slot)]
        order = np.argsort(keys, kind="stable")
        self._keys, self._by_key = keys[order], self._numbers[order]
        self._numbers = self._numbers[np.sort(order[_is_first(self._keys)])]

    def __iter__(self) -> Iterator[dict[str, Value]]:
        return self._points(self._numbers)

    def sample(self, size: int) -> Iterator[dict[str, Value]]:
        """Up to `size` points, drawn evenly, and the same ones each time."""
        drawn = random.Random(0).sample(range(self.count), min(size, self.count))
        return self._points(self._numbers[sorted(drawn)])

    def _points(self, numbers: np.ndarray) -> Iterator[dict[str, Value]]:
        """The axes of each point as the spec gives them, without the defaults."""
        for subgrid, run in groupby(
            map(int, numbers), lambda number: self._subgrid_at[self._slot_of(number)]
        ):
            first = {name: values[0] for name, values in subgrid.axes.items()}
            varied = [name for name, values in subgrid.axes.items() if len(values) > 1]
            digits = [(name, self._values[name], self._product.strides[name]) for name in varied]
            for number in run:
                yield first | {
                    name: values[number // stride % len(values)] for name, values, stride in digits
                }

    def _slot_of(self, number: int) -> int:
        return number // self._product.strides[self._slot] % len(self._cases_at)

    def cases_of(self, asked: Settings) -> list[Case]:
        """The cases that have this point. There are none if the grid lacks it."""
        found = self._by_key[_find(self._keys, self._key(self._workload.settings(asked), self._values))]
        return [case for number in found.tolist() for case in self._cases_at[self._slot_of(number)]]

    def count_distinct(self, names: Collection[str], others: Iterable[Settings]) -> int:
        """How many combinations of these axes its points and the other points have between them."""
        axes = self._values.keys() & set(names)
        keys = np.zeros_like(self._keys)
        for name in axes:
            keys += self._product.only(self._keys, name)
        keys.sort()
        new = {
            tuple(map(settings.get, names))
            for settings in map(self._workload.settings, others)
            if not keys[_find(keys, self._key(settings, axes))].size
        }
        return int(np.count_nonzero(_is_first(keys))) + len(new)

    def unused(self, name: str) -> set[Value]:
        """The values of an axis that are in no point, even without the conditions."""
        listed = self._axes[name]
        if name != self._slot and name not in self._dimensions:
            return set(compress(listed, (~self._product.is_allowed[name]).tolist()))
        is_allowed = self._product.is_allowed[self._slot]
        if is_allowed.all():
            return set()
        unused = set(listed)
        for shape, cases in compress(zip(self._values[self._slot], self._cases_at, strict=True), is_allowed):
            if name in self._dimensions:
                unused -= {getattr(case.as_written(shape), name) for case in cases}
            elif any(case.changes_shape for case in cases):
                return set()  # such a case draws on every shape
            else:
                unused.discard(shape)
        return unused

    def unsupported_cases(self) -> dict[Case, str]:
        """The cases of which no GPU has any point, and why."""
        live = set(chain.from_iterable(compress(self._cases_at, self._product.is_allowed[self._slot])))
        reasons = {case: self.unsupported_reason({}, [case]) for case in self._cases if case not in live}
        return {case: reason for case, reason in reasons.items() if reason}

    def unsupported_reason(self, narrowed: Axes, cases: Sequence[Case] = ()) -> str | None:
        """Why no GPU has a combination with these values and cases, or None if one does."""
        cases = cases or [case for case in self._cases if case.axes.keys().isdisjoint(narrowed)]
        subgrids = split_by_cases(self._workload, self._names, {**self._axes, **narrowed}, cases, ())
        if any(subgrid.count for subgrid in subgrids):
            return None
        left_out = sum((subgrid.left_out for subgrid in subgrids), Counter[str]())
        # A reason that these combinations alone meet says more than one that they share with others.
        own = [reason for reason, count in left_out.items() if count == self.left_out[reason]]
        first, *others = own or left_out
        return f"{first} (and {len(others)} more like it)" if others else first


def _find(keys: np.ndarray, key: int) -> slice:
    """Where sorted keys have this one."""
    return slice(bisect_left(keys, key, key=int), bisect_right(keys, key, key=int))


def _is_first(keys: np.ndarray) -> np.ndarray:
    """Marks the first of each run of equal keys."""
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return is_first
