"""From a spec's `axes`, `cases`, `exclude`, `where` and `include` to the axis values of its points."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import Any

from ..kernels.axes import Axis, Integer, Settings, Shape, Value
from ..kernels.workloads import Workload
from .cases.case import DIMENSIONS, LABEL, Case, case_axes, dimension_axes, with_dimensions
from .grid import Grid
from .grid.filters import holds_at
from .parsing.conditions import ConditionReader
from .parsing.errors import Keys, SpecError, unknown
from .parsing.values import (
    IDENTIFIER,
    MAX_POINTS,
    TOO_MANY,
    Constant,
    ValueReader,
    Written,
    distinct,
    one_value,
)

MAX_OWN_AXES = 64
MAX_RULES = 2_000
MAX_EXCLUDED_VALUES = 100_000

Raw = Mapping[str, Any]


class Expansion:
    """Reads the sections into canonical values, and raises a `SpecError` for the first thing wrong.

    `axes` and `cases` keep only what exists and what the rules leave, so they read back as the same points.
    With `searched` axes, the grid stands for a search's problems, and `Problems` makes points of it.
    The `implied` axes and their rules are not the user's words, so it is no mistake if some have no effect.
    """

    def __init__(
        self,
        workload: Workload,
        axes: Raw,
        cases: Sequence[Raw],
        exclude: Sequence[Raw],
        where: Sequence[str],
        include: Sequence[Raw],
        overridden: Collection[str],
        searched: Collection[str],
        implied: Collection[str] = (),
    ) -> None:
        self.workload, self.searched, self._overridden = workload, searched, overridden
        self._implied = set(implied)
        has_grid = bool(axes or cases or not include)
        self.own = _own_axes(workload, axes, cases, () if has_grid else include)
        self._point_axes: dict[str, Axis] = {name: Constant(name, "", required=True) for name in self.own}
        self._point_axes |= {axis.name: axis for axis in workload.axes}
        self._dimensions = {axis.name: axis for axis in dimension_axes(workload)}
        self._known = self._point_axes | self._dimensions
        self._with_label = {LABEL.name: LABEL} | self._known  # an own axis may have that name

        reader = ValueReader(MAX_POINTS + MAX_EXCLUDED_VALUES, TOO_MANY)
        written = self._read_values(reader, axes, ("axes",), self._known)
        self.axes = {name: distinct(written[name]) for name in self._known if name in written}
        self.cases = [self._read_case(raw, ("cases", index)) for index, raw in enumerate(cases)]
        self._override_shape()
        self._sampled = self._sampled_axes()
        self.exclude = self._read_rules(exclude)
        if where and not has_grid:
            raise SpecError("conditions apply to `axes`, and this sweep has only single points", "where")
        own_values = {name: self.values_of(name) for name in self.own}
        conditions = ConditionReader(self._point_axes.values(), own_values if where else {}, overridden)
        self.where = [conditions.read(index, text) for index, text in enumerate(where)]
        self.grid = self._make_grid((self.cases or [Case({})]) if has_grid else [])

        self.singles = [self._read_single(raw, ("include", index)) for index, raw in enumerate(include)]
        self.include = [dict(single.axes) for single in self.singles]
        self._labels: dict[object, list[str]] = defaultdict(list)  # of the single points
        for single in self.singles:
            if single.label:
                self._labels[frozenset(workload.point(single.axes).axes.items())].append(single.label)
        self.extra_points = self._extra_points()
        self.count = len(self.extra_points) + len(self.grid)
        if self.count > MAX_POINTS:
            raise SpecError(TOO_MANY, "include")
        if has_grid:
            self._drop_unsupported_cases(self.grid)
            self._drop_unused_values(self.grid, written)

    def __iter__(self) -> Iterator[Mapping[str, Value]]:
        return chain(self.grid, self.extra_points)

    def values_of(self, name: str) -> tuple[Value, ...]:
        """The values that `axes` and the cases give an axis."""
        in_cases = (case.axes[name] for case in self.cases if name in case.axes)
        return tuple(dict.fromkeys(chain(self.axes.get(name, ()), in_cases)))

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
        if not (self.cases or self._labels):
            return None
        labels = [case.label for case in self.grid.cases_of(asked)]
        labels += self._labels.get(frozenset(asked.items()), [])
        return ", ".join(dict.fromkeys(filter(None, labels))) or None

    def warnings(self) -> list[SpecError]:
        if self.searched:  # its grid has seen only some of the rules
            return []
        idle = [index for index in self.grid.idle_rules if not self._implied.issuperset(self.exclude[index])]
        return [SpecError("this rule matches no point of the grid", "exclude", index) for index in idle]

    def _axis(self, name: str, keys: Keys, known: Mapping[str, Axis]) -> Axis:
        if name in known:
            return known[name]
        if name == LABEL.name:
            raise SpecError("a label is not an axis; give one to each entry of `cases`", *keys, name)
        raise SpecError(unknown(name, known, f"{self.workload.name} axis"), *keys, name)

    def _read_values(
        self, reader: ValueReader, raw: Raw, keys: Keys, known: Mapping[str, Axis]
    ) -> dict[str, list[Written]]:
        return {name: reader.read(self._axis(name, keys, known), raw[name], (*keys, name)) for name in raw}

    def _read_pairs(self, raw: Raw, keys: Keys, known: Mapping[str, Axis]) -> dict[str, Any]:
        """The values of a case or a single point, with its dimensions in place of a shape."""
        given = {
            name: one_value(self._axis(name, keys, known), value, (*keys, name))
            for name, value in raw.items()
            if not (value is None and known.get(name) is LABEL)
        }
        self._refuse_two_shapes(given, keys)
        return with_dimensions(given) if self._dimensions else given

    def _refuse_two_shapes(self, given: Collection[str], keys: Keys) -> None:
        for name in self._dimensions:
            if name in given and "shape" in given:
                raise SpecError("give either shape, or m, n and k in its place", *keys, name)

    def _read_case(self, raw: Raw, keys: Keys) -> Case:
        given = self._read_pairs(
            raw, keys, self._known | {axis.name: axis for axis in case_axes(self.workload)}
        )
        notes = {
            name: given.pop(name) for name in list(given) if name == LABEL.name or name not in self._known
        }
        replaced = {*self._overridden, *(self._dimensions if "shape" in self._overridden else ())}
        return Case({name: value for name, value in given.items() if name not in replaced}, **notes)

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
        for name in self.searched:
            if self._states_problem(name):
                raise SpecError(f"{name} states the problem, so it cannot be searched", "search", "over")
            if any(name in case.axes for case in self.cases):
                raise SpecError(f"a case gives {name}, so it cannot be searched", "search", "over")
            if name not in self._known:
                raise SpecError(unknown(name, self.axes or self._known, "axis"), "search", "over")
            if name not in self.axes:
                raise SpecError(f"{name} has no values to search; list them under axes", "search", "over")
        always_set = {name for name, axis in self._known.items() if axis.required or axis.default is not None}
        return set(self.searched) - always_set.intersection(self.workload.coupled)

    def _states_problem(self, name: str) -> bool:
        """Whether an axis is a size, a count or a condition of the measurement, and so tunes nothing."""
        is_any_shape = name == "shape" and bool(self._dimensions) and not self._known[name].every
        is_count = name in self.workload.problem and isinstance(self._known.get(name), Integer)
        return name in self._dimensions or is_any_shape or is_count or name in self.workload.conditions

    def _read_rules(self, exclude: Sequence[Raw]) -> list[dict[str, tuple[Value, ...]]]:
        if len(exclude) > MAX_RULES:
            raise SpecError(
                f"more than {MAX_RULES:,} rules; list the points to keep under include", "exclude"
            )
        reader = ValueReader(MAX_EXCLUDED_VALUES, f"the rules name more than {MAX_EXCLUDED_VALUES:,} values")
        rules = []
        for index, raw in enumerate(exclude):
            if not raw:
                raise SpecError("an empty rule would exclude everything; name an axis", "exclude", index)
            written = self._read_values(reader, raw, ("exclude", index), self._with_label)
            rules.append({name: distinct(parts) for name, parts in written.items()})
        return rules

    def _make_grid(self, cases: list[Case]) -> Grid:
        for index, case in enumerate(self.cases):
            self._require({*self.axes, *case.axes}, ("cases", index), "in the case or under axes")
        if cases and not self.cases:
            self._require(self.axes, ("axes",))
        for name in self._hidden_axes():
            raise SpecError(f"every case has its own {name}, so this has no effect", "axes", name)
        axes = {name: values for name, values in self.axes.items() if name not in self._sampled}
        rules = [rule for rule in self.exclude if self._sampled.isdisjoint(rule)]
        where = [condition for condition in self.where if self._sampled.isdisjoint(condition.axes)]
        return Grid(self.workload, list(self._point_axes), axes, cases, rules, where)

    def _hidden_axes(self) -> list[str]:
        """The axes whose values every case replaces."""
        in_all = set.intersection(*(set(case.axes) for case in self.cases)) if self.cases else set()
        if self._dimensions and in_all.issuperset(DIMENSIONS):
            in_all.add("shape")
        return [name for name in self.axes if name in in_all]

    def _require(self, given: Collection[str], keys: Keys, place: str = "here") -> None:
        required = [name for name, axis in self._point_axes.items() if axis.required]
        if "shape" not in given and any(name in given for name in self._dimensions):
            required = [*self._dimensions, *(name for name in required if name != "shape")]
        for name in required:
            if name not in given:
                several = ", since `axes` has several values for it" if name in self.axes else ""
                raise SpecError(f"{name} is missing; {self.workload.name} needs it {place}{several}", *keys)

    def _read_single(self, raw: Raw, keys: Keys) -> Case:
        """An included point. It takes each axis that has one value and applies to it, unless it says null."""
        stated = {name: raw[name] for name in raw if raw[name] is not None or name not in self._known}
        shared = {name: values[0] for name, values in self.axes.items() if len(values) == 1}
        needed = {
            name: shared[name] for name in shared if self._known[name].required or name in self._dimensions
        }
        given: dict[str, Any] = with_dimensions(needed) if self._dimensions else dict(needed)
        given |= self._read_pairs(stated, keys, self._with_label)
        label = None if LABEL.name in self._known else given.pop(LABEL.name, None)
        self._require(given, keys)
        offered = {name: shared[name] for name in shared if name not in needed and name not in raw}
        point = self._with_applicable(self.with_shape(given), offered)
        reason = self.workload.why_not(self.workload.settings(point))
        if reason:
            raise SpecError(f"no GPU has this point: {reason}", *keys)
        return Case({name: point[name] for name in self._point_axes if name in point}, label)

    def _with_applicable(self, point: Settings, offered: Settings) -> Settings:
        """The point with as many of the offered values as some GPU has with it.

        The input type always applies: a point of another type would answer another question.
        """
        optional = [name for name in offered if name in self.workload.coupled and name != "input_type"]
        point = {name: offered[name] for name in offered if name not in optional} | dict(point)
        for count in range(len(optional), 0, -1):
            for names in combinations(optional, count):
                wider = point | {name: offered[name] for name in names}
                if not self.workload.why_not(self.workload.settings(wider)):
                    return wider
        return point

    def _extra_points(self) -> list[Mapping[str, Value]]:
        """The included points that the grid lacks, once each, with each kernel's together."""
        by_kernel: dict[object, dict[object, Mapping[str, Value]]] = defaultdict(dict)
        for given in self.include:
            asked = self.workload.point(given).axes
            if self.searched or not self.grid.cases_of(asked):
                kernel = tuple(map(self.workload.settings(asked).get, (*self.own, *self.workload.compiled)))
                by_kernel[kernel][frozenset(asked.items())] = asked
        return [asked for points in by_kernel.values() for asked in points.values()]

    def _drop_unsupported_cases(self, grid: Grid) -> None:
        """Refuses a case that no GPU has, or drops it if --set took its partners away."""
        reasons = grid.unsupported_cases() if self.cases else {}
        for index, case in enumerate(self.cases):
            if case in reasons and not self._overridden:
                raise SpecError(f"no GPU has this case: {reasons[case]}", "cases", index)
        self.cases = [case for case in self.cases if case not in reasons]
        for name in self._hidden_axes():
            del self.axes[name]

    def _drop_unused_values(self, grid: Grid, written: Mapping[str, list[Written]]) -> None:
        """Refuses a value that is in no point, unless `all` brought it or --set took its partners away."""
        if not grid:
            blamed = [name for name in self._known if name in self._overridden]
            keys = ("axes", blamed[0]) if blamed else ("exclude",) if grid.excluded else ("axes",)
            reason = grid.unsupported_reason({}) or "exclude removes every combination"
            raise SpecError(f"no point is left: {reason}", *keys)
        included = [self.workload.settings(given) for given in self.include]
        if self._dimensions:
            included = [{**settings, **with_dimensions(settings)} for settings in included]
        for name, parts in written.items():
            if name not in self.axes or name in self._sampled:
                continue
            unused = grid.unused(name) - {settings.get(name) for settings in included}
            if not unused:
                continue
            if name in self._overridden or not (self._overridden or name in self._implied):
                _refuse_unused(grid, name, parts, unused)
            self.axes[name] = tuple(value for value in self.axes[name] if value not in unused)


def _refuse_unused(grid: Grid, name: str, written: list[Written], unused: set[Value]) -> None:
    for part in written:
        for value in part.values:
            if value in unused and part.keys:
                reason = grid.unsupported_reason({name: [value]})
                cause = reason or "exclude removes every combination that has it"
                raise SpecError(f"{value} is in no point: {cause}", *part.keys)


def _own_axes(workload: Workload, axes: Raw, cases: Sequence[Raw], include: Sequence[Raw]) -> dict[str, Keys]:
    """The axes that a custom kernel adds, with the keys where each first stands."""
    if not workload.has_kernel_section:
        return {}
    places: list[Keys] = [("axes", name) for name in axes]
    places += [("cases", i, name) for i, raw in enumerate(cases) for name in raw if name != LABEL.name]
    places += [("include", i, name) for i, raw in enumerate(include) for name in raw]
    built_in = {axis.name for axis in workload.axes}
    own: dict[str, Keys] = {}
    for keys in places:
        name = str(keys[-1])
        if name in built_in or name in own:
            continue
        if not re.fullmatch(IDENTIFIER, name) or len(name) > 80:
            raise SpecError(
                f"{name[:80]!r} becomes a #define, so it must be a C identifier, such as TILE_M", *keys
            )
        if len(own) == MAX_OWN_AXES:
            raise SpecError(f"a kernel has at most {MAX_OWN_AXES} axes of its own", *keys)
        own[name] = keys
    return own
