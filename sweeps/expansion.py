"""From a spec's `axes`, `cases`, `exclude`, `where` and `include` to the axis values of its points."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import Any

from ..kernels.axes import Axis, Integer, Settings, Shape, Value, suggest
from ..kernels.workloads import Workload
from .cases.case import (
    DIMENSIONS,
    LABEL,
    Case,
    case_axes,
    dimension_axes,
    with_dimensions,
    without_axes,
    without_cases,
)
from .cases.sources import RawCase
from .grid import Grid
from .grid.filters import holds_at
from .parsing.conditions import ConditionReader
from .parsing.errors import Keys, SpecError, unknown
from .parsing.values import IDENTIFIER, MAX_POINTS, TOO_MANY, Constant, ValueReader, distinct, one_value

MAX_OWN_AXES = 64
MAX_RULES = 2_000
MAX_EXCLUDED_VALUES = 100_000
_RULED_OUT = "exclude removes every such combination, or `autotune` has no such configuration"

Raw = Mapping[str, Any]
Known = Mapping[str, Axis]


class Expansion:
    """Reads the sections into canonical values, and raises a `SpecError` for the first thing wrong.

    `axes` and `cases` keep only what exists and what the rules leave, so they read back as the same points.
    With `searched` axes, the grid stands for a search's problems, and `Problems` makes points of it.
    The `implied` axes are not the user's words, so it is no mistake if some of their values have no point.
    """

    def __init__(
        self,
        workload: Workload,
        axes: Raw,
        cases: Sequence[RawCase],
        exclude: Sequence[Raw],
        where: Sequence[str],
        include: Sequence[Raw],
        overridden: Collection[str],
        searched: Collection[str],
        implied: Collection[str],
    ) -> None:
        self.workload, self.searched, self.implied, self._overridden = workload, searched, implied, overridden
        has_grid = bool(axes or cases or not include)
        self.own = _own_axes(workload, axes, cases, () if has_grid else include)
        self.point_axes: dict[str, Axis] = {name: Constant(name, "", required=True) for name in self.own}
        self.point_axes |= {axis.name: axis for axis in workload.axes}
        self._dimensions = {axis.name: axis for axis in dimension_axes(workload)}
        self._known = self.point_axes | self._dimensions

        reader = ValueReader(MAX_POINTS + MAX_EXCLUDED_VALUES, TOO_MANY)
        written = self._read_values(reader, axes, ("axes",), self._known)
        self.axes = {name: distinct(written[name]) for name in self._known if name in written}
        notes = {one.name: one for one in case_axes(workload) if one is LABEL or one.name not in self._known}
        replaced = {*overridden, *(self._dimensions if "shape" in overridden else ())}
        read = [(self._read_case(one.pairs, one.keys, notes), one.overridden(replaced)) for one in cases]
        self.cases = without_axes(read)
        self._override_shape()
        self._sampled = self._sampled_axes()
        self.exclude = self._read_rules(exclude)
        if where and not has_grid:
            raise SpecError("conditions apply to `axes`, and this sweep has only single points", "where")
        own_values = {name: self.values_of(name) for name in self.own}
        conditions = ConditionReader(self.point_axes.values(), own_values if where else {}, overridden)
        self.where = [conditions.read(index, text) for index, text in enumerate(where)]
        self.grid = self._make_grid((self.cases or [Case({}, ("axes",))]) if has_grid else [])

        self.singles = [self._read_single(raw, ("include", index)) for index, raw in enumerate(include)]
        self._singles_of: dict[object, list[Case]] = defaultdict(list)  # the labelled ones, by their axes
        self.extra_points = self._extra_points()
        self.count = len(self.extra_points) + len(self.grid)
        if self.count > MAX_POINTS:
            raise SpecError(TOO_MANY, "include")
        if has_grid:
            self._drop_unsupported_cases()
            self._drop_unused_values(written)

    def __iter__(self) -> Iterator[Mapping[str, Value]]:
        return chain(self.grid, self.extra_points)

    def values_of(self, name: str) -> tuple[Value, ...]:
        """The values that `axes` and the cases give an axis."""
        in_cases = (case.axes[name] for case in self.cases if name in case.axes)
        return tuple(dict.fromkeys(chain(self.axes.get(name, ()), in_cases)))

    def all_values_of(self, name: str) -> list[Value]:
        """Those, and the values that single points give it."""
        return [*self.values_of(name), *(one.axes[name] for one in self.singles if name in one.axes)]

    def with_shape(self, axes: Settings) -> Settings:
        """A point's axes, with `shape` where `m`, `n` and `k` stand in for it."""
        if "shape" in axes or not (self._dimensions and axes.keys() >= self._dimensions.keys()):
            return axes
        shape = Shape(*(axes[name] for name in DIMENSIONS))
        return {"shape": str(shape)} | {name: axes[name] for name in axes if name not in DIMENSIONS}

    def allows(self, asked: Raw) -> bool:
        """Whether every condition holds for these canonical axis values."""
        settings = self.workload.settings(self.with_shape(asked))
        return all(holds_at(condition, settings) for condition in self.where)

    def label_of(self, asked: Settings) -> str | None:
        """The labels of every case and single point that has these axes, as `Workload.point` gives them."""
        if not (self.cases or self._singles_of):
            return None
        cases = self.grid.cases_of(asked) if self.cases else []
        cases += self._singles_of.get(frozenset(asked.items()), [])
        return ", ".join({case.label: None for case in cases if case.label}) or None

    def idle_rules(self, count: int) -> list[SpecError]:
        """A warning for each idle one of the first rules. A search's grid sees too few of them to tell."""
        idle = [index for index in self.grid.idle_rules if index < count and not self.searched]
        return [SpecError("this rule matches no point of the grid", "exclude", index) for index in idle]

    def _axis(self, name: str, keys: Keys, known: Known) -> Axis:
        if name not in known:
            raise SpecError(unknown(name, known, f"{self.workload.name} axis"), *keys, name)
        return known[name]

    def _read_values(self, reader: ValueReader, raw: Raw, keys: Keys, known: Known) -> Raw:
        return {name: reader.read(self._axis(name, keys, known), raw[name], (*keys, name)) for name in raw}

    def _read_case(self, raw: Raw, keys: Keys, notes: Known) -> Case:
        """A case or a single point, with its dimensions in place of a shape. Its `notes` are no axes."""
        known = {**self._known, **notes}
        stated = (name for name in raw if not (raw[name] is None and name in notes))
        given: Raw = {one: one_value(self._axis(one, keys, known), raw[one], (*keys, one)) for one in stated}
        self._refuse_two_shapes(given, keys)
        given = with_dimensions(given) if self._dimensions else given
        axes = {name: given[name] for name in given if name not in notes}
        return Case(axes, keys, **{name: given[name] for name in notes if name in given})

    def _refuse_two_shapes(self, given: Collection[str], keys: Keys) -> None:
        for name in self._dimensions:
            if name in given and "shape" in given:
                raise SpecError("give either shape, or m, n and k in its place", *keys, name)

    def _override_shape(self) -> None:
        """Lets `--set shape=` replace the dimensions, and `--set m=` that dimension of every shape."""
        given = self._dimensions.keys() & self.axes.keys()
        if not given or "shape" not in self.axes:
            return
        is_set = [name in self._overridden for name in given]
        if any(is_set) if "shape" in self._overridden else not all(is_set):
            self._refuse_two_shapes(self.axes, ("axes",))
        if "shape" not in self._overridden:
            self.axes["shape"] = tuple(Case({}).shapes(self.axes))
        for name in given:
            del self.axes[name]

    def _sampled_axes(self) -> set[str]:
        """The searched axes that the grid leaves out. One that decides which points exist stays in it."""
        workload, known = self.workload, self._known
        counts = [name for name in workload.problem if isinstance(known.get(name), Integer)]
        any_shape = ["shape"] if self._dimensions and not known["shape"].every else []
        for name in self.searched:
            if name in (*self._dimensions, *any_shape, *counts, *workload.conditions):
                raise SpecError(f"{name} states the problem, so it cannot be searched", "search", "over")
            if any(name in case.axes for case in self.cases):
                raise SpecError(f"a case gives {name}, so it cannot be searched", "search", "over")
            if name not in self.axes:
                cause = f"{name} has no values to search under axes{suggest(name, self.axes, 'valid one')}"
                raise SpecError(cause, "search", "over")
        always_set = {name for name, axis in known.items() if axis.required or axis.default is not None}
        return set(self.searched) - always_set.intersection(workload.coupled)

    def _read_rules(self, exclude: Sequence[Raw]) -> list[dict[str, tuple[Value, ...]]]:
        if len(exclude) > MAX_RULES:
            raise SpecError(f"more than {MAX_RULES:,} rules; list the points under include", "exclude")
        reader = ValueReader(MAX_EXCLUDED_VALUES, f"the rules name more than {MAX_EXCLUDED_VALUES:,} values")
        rules = []
        for index, raw in enumerate(exclude):
            if not raw:
                raise SpecError("an empty rule would exclude everything; name an axis", "exclude", index)
            written = self._read_values(reader, raw, ("exclude", index), {LABEL.name: LABEL} | self._known)
            rules.append({name: distinct(parts) for name, parts in written.items()})
        return rules

    def _make_grid(self, cases: list[Case]) -> Grid:
        place = "in the case or under axes" if self.cases else "here"
        for case in cases:
            self._require({*self.axes, *case.axes}, case.keys, place)
        for name in self._hidden_axes():
            raise SpecError(f"every case has its own {name}, so this has no effect", "axes", name)
        axes = {name: values for name, values in self.axes.items() if name not in self._sampled}
        rules = [rule for rule in self.exclude if self._sampled.isdisjoint(rule)]
        where = [condition for condition in self.where if self._sampled.isdisjoint(condition.axes)]
        return Grid(self.workload, list(self.point_axes), axes, cases, rules, where)

    def _hidden_axes(self) -> list[str]:
        """The axes whose values every case replaces."""
        in_all = set.intersection(*(set(case.axes) for case in self.cases)) if self.cases else set()
        if self._dimensions and in_all.issuperset(DIMENSIONS):
            in_all.add("shape")
        return [name for name in self.axes if name in in_all]

    def _require(self, given: Collection[str], keys: Keys, place: str = "here") -> None:
        required = [name for name, axis in self.point_axes.items() if axis.required]
        if "shape" not in given and any(name in given for name in self._dimensions):
            required = [*self._dimensions, *(name for name in required if name != "shape")]
        for name in required:
            if name not in given:
                several = ", since `axes` has several values for it" if name in self.axes else ""
                raise SpecError(f"{name} is missing; {self.workload.name} needs it {place}{several}", *keys)

    def _read_single(self, raw: Raw, keys: Keys) -> Case:
        """An included point. It takes each axis that has one value and applies to it, unless it says null."""
        stated = {name: raw[name] for name in raw if raw[name] is not None or name not in self._known}
        single = self._read_case(stated, keys, {} if LABEL.name in self._known else {LABEL.name: LABEL})
        shared = {name: values[0] for name, values in self.axes.items() if len(values) == 1}
        needed = {one: shared[one] for one in shared if self._known[one].required or one in self._dimensions}
        given = {**(with_dimensions(needed) if self._dimensions else needed), **single.axes}
        self._require(given, keys)
        # The input type always applies: a point of another type would answer another question.
        offered = {name: shared[name] for name in shared if name not in needed and name not in raw}
        optional = [name for name in offered if name in self.workload.coupled and name != "input_type"]
        widest, reason = {**offered, **self.with_shape(given)}, None
        for count in range(len(optional), -1, -1):
            for kept in combinations(optional, count):
                dropped = set(optional).difference(kept)
                point = {one: widest[one] for one in self.point_axes if one in widest and one not in dropped}
                reason = self.workload.why_not(self.workload.settings(point))
                if not reason:
                    return Case(point, keys, single.label)
        raise SpecError(f"no GPU has this point: {reason}", *keys)

    def _extra_points(self) -> list[Mapping[str, Value]]:
        """The included points that the grid lacks, once each, with each kernel's together."""
        by_kernel: dict[object, dict[object, Mapping[str, Value]]] = defaultdict(dict)
        for single in self.singles:
            asked = self.workload.point(single.axes).axes
            if single.label:
                self._singles_of[frozenset(asked.items())].append(single)
            if self.searched or not (self.grid and self.grid.cases_of(asked)):
                kernel = tuple(map(self.workload.settings(asked).get, (*self.own, *self.workload.compiled)))
                by_kernel[kernel][frozenset(asked.items())] = asked
        return [asked for points in by_kernel.values() for asked in points.values()]

    def _drop_unsupported_cases(self) -> None:
        """Refuses a case that no GPU has, or drops it if --set took its partners away."""
        reasons = self.grid.unsupported_cases()
        for case in self.cases:
            if case in reasons and not self._overridden:
                raise SpecError(f"no GPU has this case: {reasons[case]}", *case.keys)
        self.cases = without_cases(self.cases, reasons)
        for name in self._hidden_axes():
            del self.axes[name]

    def _drop_unused_values(self, written: Raw) -> None:
        """Refuses a value that is in no point, unless `all` brought it or --set took its partners away."""
        grid, overridden, implied = self.grid, self._overridden, self.implied
        if not grid:
            blamed = [("axes", name) for name in self._known if name in overridden]
            keys = blamed[0] if blamed else ("exclude",) if grid.excluded and not implied else ("axes",)
            raise SpecError(f"no point is left: {grid.unsupported_reason({}) or _RULED_OUT}", *keys)
        included = [self.workload.settings(single.axes) for single in self.singles]
        included += map(with_dimensions, included.copy()) if self._dimensions else ()
        for name in (name for name in written if name in self.axes and name not in self._sampled):
            unused = grid.unused(name) - {settings.get(name) for settings in included}
            if not unused:
                continue
            is_mistake = name in overridden or not (overridden or name in implied)
            for values, keys in written[name] if is_mistake else ():
                for value in filter(unused.__contains__, values) if keys else ():
                    cause = grid.unsupported_reason({name: [value]}) or _RULED_OUT
                    raise SpecError(f"{value} is in no point: {cause}", *keys)
            self.axes[name] = tuple(value for value in self.axes[name] if value not in unused)


def _own_axes(
    workload: Workload, axes: Raw, cases: Sequence[RawCase], include: Sequence[Raw]
) -> dict[str, Keys]:
    """The axes that a custom kernel adds, with the keys where each first stands."""
    if not workload.has_kernel_section:
        return {}
    places: list[Keys] = [("axes", name) for name in axes]
    places += [(*case.keys, name) for case in cases for name in case.pairs if name != LABEL.name]
    places += [("include", i, name) for i, raw in enumerate(include) for name in raw]
    built_in, own = {axis.name for axis in workload.axes}, dict[str, Keys]()
    for keys in places:
        name = str(keys[-1])
        if name in built_in or own.setdefault(name, keys) != keys:
            continue
        if not re.fullmatch(IDENTIFIER, name) or len(name) > 80:
            raise SpecError(f"{name[:80]!r} becomes a #define, so it must be a C identifier", *keys)
        if len(own) > MAX_OWN_AXES:
            raise SpecError(f"a kernel has at most {MAX_OWN_AXES} axes of its own", *keys)
    return own
