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
from .product import Factor, Product
from .subgrids import Subgrid, split_by_cases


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
        self._slot = slot = "shape" if dimension_axes(workload) else "(slot)"
        labels = {label for rule in exclude for label in rule.get(LABEL.name, ())}
        subgrids = list(split_by_cases(workload, names, axes, cases, labels))
        self._subgrid_at = [subgrid for subgrid in subgrids for _ in subgrid.cases]
        self._cases_at = [cases for subgrid in subgrids for cases in subgrid.cases]

        self._values = {name: self._values_of(name, subgrids) for name in dict.fromkeys([*names, slot])}
        self._codes: dict[str, dict[Value | None, int]] = {}
        # A rule may also name a label or a dimension, which follow from the slot.
        self._derived = {name for rule in exclude for name in rule if name not in names}
        shapes = list(map(Shape.parse, self._values[slot])) if self._derived - {LABEL.name} else []
        derived = {name: [getattr(shape, name) for shape in shapes] for name in self._derived - {LABEL.name}}
        if LABEL.name in self._derived:
            derived[LABEL.name] = [cases[0].label for cases in self._cases_at]
        self._product = product = Product(self._values, derived, slot, exclude, where)

        parts, first_slot, count = [np.zeros(0, product.dtype)], 0, 0
        for subgrid in subgrids:
            if subgrid.count:
                parts.append(product.select(self._factors(subgrid, first_slot)))
                count += len(parts[-1])
            if count > MAX_POINTS:
                raise SpecError(TOO_MANY, "cases")
            first_slot += len(subgrid.cases)
        if product.allowed and not count:
            last = next(one for one in where if one.index >= product.last_condition)
            others = " that the conditions before it leave" if last.index else ""
            cause = f"no point is left: {last.text!r} is false at every combination{others}"
            raise SpecError(cause, "where", last.index)
        self.left_out = _left_out(subgrids)
        self.excluded = sum(subgrid.count for subgrid in subgrids) - product.allowed
        self.removed_by_where, self.idle_rules = product.allowed - count, sorted(product.idle_rules)

        # A point's key is its number with one slot for each shape. These are sorted by key, for look-ups.
        self._keys = self._by_key = self._numbers = np.concatenate(parts)
        if len(subgrids) > 1 or labels:
            self._merge_repeats()

    def __len__(self) -> int:
        return len(self._numbers)

    def _values_of(self, name: str, subgrids: list[Subgrid]) -> Sequence[Any]:
        """An axis's values by code: those under `axes`, then the cases' and the defaults."""
        if name == self._slot:
            return [shape for one in subgrids for shape in one.axes.get(name, [None])]
        coupled = [subgrid for subgrid in subgrids if name not in subgrid.free]
        others = [settings.get(name) for subgrid in coupled for _, settings in subgrid.existing]
        listed = self._axes.get(name, ())
        return list(dict.fromkeys([*listed, *others])) if others else listed or [None]

    def _factors(self, subgrid: Subgrid, first_slot: int) -> list[Factor]:
        """A factor for the coupled axes and the defaults, and one for each free axis."""
        product, slot = self._product, self._slot
        coupled = self._values.keys() - subgrid.free
        keys = np.array([self._key(one, coupled - {slot}) for _, one in subgrid.existing], product.dtype)
        if slot in coupled:
            keys += product.numbers([first_slot + shape for shape, _ in subgrid.existing], slot)
        factors = [Factor(coupled, keys)]
        for name in subgrid.free:
            codes = np.arange(len(subgrid.axes[name])) + (first_slot if name == slot else 0)
            factors.append(Factor({name}, product.numbers(codes, name)))
        next(factor for factor in factors if slot in factor.axes).axes.update(self._derived)
        return factors

    def _codes_of(self, name: str) -> dict[Value | None, int]:
        if name not in self._codes:
            self._codes[name] = {value: code for code, value in enumerate(self._values[name])}
        return self._codes[name]

    def _key(self, settings: Settings, names: Iterable[str]) -> int:
        """The number that these axes of a point make, or -1 if the grid lacks one of the values."""
        strides = self._product.strides
        try:
            return sum(self._codes_of(name)[settings.get(name)] * strides[name] for name in names)
        except KeyError:
            return -1

    def _merge_repeats(self) -> None:
        """Keeps a point that several slots have only where it comes first."""
        product, slot, codes = self._product, self._slot, self._codes_of(self._slot)
        own, shared = product.codes(self._numbers, slot), np.array([codes[one] for one in self._values[slot]])
        keys = self._numbers - product.numbers(own, slot) + product.numbers(shared[own], slot)
        order = np.argsort(keys, kind="stable")
        self._keys, self._by_key = keys[order], self._numbers[order]
        _, firsts = np.unique(self._keys, return_index=True)
        self._numbers = self._numbers[np.sort(order[firsts])]

    def __iter__(self) -> Iterator[dict[str, Value]]:
        return self._points(self._numbers)

    def sample(self, size: int) -> Iterator[dict[str, Value]]:
        """Up to `size` points, drawn evenly, and the same ones each time."""
        drawn = random.Random(0).sample(range(len(self)), min(size, len(self)))
        return self._points(self._numbers[sorted(drawn)])

    def _points(self, numbers: np.ndarray) -> Iterator[dict[str, Value]]:
        """The axes of each point as the spec gives them, without the defaults."""
        strides, subgrid_at = self._product.strides, self._subgrid_at
        step, slots = strides[self._slot], len(subgrid_at)
        for subgrid, run in groupby(map(int, numbers), lambda number: subgrid_at[number // step % slots]):
            first = {name: values[0] for name, values in subgrid.axes.items()}
            varied = [(name, self._values[name]) for name in first if len(subgrid.axes[name]) > 1]
            for number in run:
                yield first | {name: values[number // strides[name] % len(values)] for name, values in varied}

    def cases_of(self, asked: Settings) -> list[Case]:
        """The cases that have this point. There are none if the grid lacks it."""
        found = self._by_key[_find(self._keys, self._key(self._workload.settings(asked), self._values))]
        step, slots = self._product.strides[self._slot], len(self._cases_at)
        return [case for number in found.tolist() for case in self._cases_at[number // step % slots]]

    def count_distinct(self, names: Collection[str], others: Iterable[Settings]) -> int:
        """How many combinations of these axes its points and the other points have between them."""
        axes = self._values.keys() & set(names)
        keys = np.zeros_like(self._keys)
        for name in (name for name in axes if len(self._values[name]) > 1):
            keys += self._product.numbers(self._product.codes(self._keys, name), name)
        keys, _ = np.unique(keys, return_counts=True)  # without the counts it hashes, which is far slower
        distinct = {tuple(map(one.get, names)): one for one in map(self._workload.settings, others)}
        new = [one for one in distinct.values() if not keys[_find(keys, self._key(one, axes))].size]
        return len(keys) + len(new)

    def unused(self, name: str) -> set[Value]:
        """The values of an axis that are in no point, even without the conditions."""
        is_dimension = name not in self._values
        is_allowed = self._product.is_allowed(self._slot if is_dimension else name)
        if all(is_allowed):
            return set()
        unused = set(self._axes[name])
        if not (is_dimension or name == self._slot):
            return unused.difference(compress(self._values[name], is_allowed))
        for shape, cases in compress(zip(self._values[self._slot], self._cases_at, strict=True), is_allowed):
            if is_dimension:
                unused -= {getattr(case.as_written(shape), name) for case in cases}
            elif any(case.changes_shape for case in cases):
                return set()  # such a case draws on every shape
            else:
                unused.discard(shape)
        return unused

    def unsupported_cases(self) -> dict[Case, str]:
        """The cases of which no GPU has any point, and why."""
        live = set(chain.from_iterable(compress(self._cases_at, self._product.is_allowed(self._slot))))
        reasons = {case: self.unsupported_reason({}, [case]) for case in self._cases if case not in live}
        return {case: reason for case, reason in reasons.items() if reason}

    def unsupported_reason(self, narrowed: Axes, cases: Sequence[Case] = ()) -> str | None:
        """Why no GPU has a combination with these values and cases, or None if one does."""
        cases = cases or [case for case in self._cases if case.axes.keys().isdisjoint(narrowed)]
        subgrids = list(split_by_cases(self._workload, self._names, {**self._axes, **narrowed}, cases, ()))
        if any(subgrid.count for subgrid in subgrids):
            return None
        left_out = _left_out(subgrids)
        # A reason that these combinations alone meet says more than one that they share with others.
        own = [reason for reason, count in left_out.items() if count == self.left_out[reason]]
        first, *others = own or left_out
        return f"{first} (and {len(others)} more like it)" if others else first


def _left_out(subgrids: list[Subgrid]) -> Counter[str]:
    return sum((subgrid.left_out for subgrid in subgrids if subgrid.left_out), Counter[str]())


def _find(keys: np.ndarray, key: int) -> slice:
    """Where sorted keys have this one."""
    return slice(bisect_left(keys, key, key=int), bisect_right(keys, key, key=int))
