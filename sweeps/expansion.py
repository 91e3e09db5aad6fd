"""From a spec's `axes`, `cases`, `exclude`, `where` and `include` to the axis values of its points."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import Any

from ..kernels.axes import Axis, Integer, Settings, Value
from ..kernels.workloads import Workload
from .cases.case import LABEL, Case
from .cases.crossings import Grids
from .cases.dimensions import SIDES, joined, side_axes, split
from .cases.sources import case_axes
from .grid import MAX_POINTS, TOO_MANY, Grid
from .parsing.conditions import axes_named, read_conditions
from .parsing.errors import Keys, SpecError, unknown
from .parsing.values import IDENTIFIER, Constant, ValueReader, Written, distinct, one_value

MAX_OWN_AXES = 64
MAX_RULES = 2_000
MAX_EXCLUDED_VALUES = 100_000

Raw = Mapping[str, Any]


class Expansion:
    """Reads the sections into canonical values, and raises a `SpecError` for the first thing wrong.

    `axes` and `cases` keep only what exists and what the rules leave, so they read back as the same points.
    With `searched` axes, the crossing stands for a search's problems, and `Problems` makes points of it.
    """

    def __init__(
        self,
        workload: Workload,
        axes: Raw,
        exclude: Sequence[Raw],
        include: Sequence[Raw],
        *,
        cases: Sequence[Raw] = (),
        where: Sequence[str] = (),
        own_axes: bool = False,
        overridden: Collection[str] = (),
        searched: Collection[str] = (),
    ) -> None:
        self.workload = workload
        is_crossed = bool(axes or cases or not include)
        # The axes that a custom kernel adds, with the keys where each first stands.
        self.own = self._own_axes(axes, cases, () if is_crossed else include) if own_axes else {}
        self._of_point: dict[str, Axis] = {name: Constant(name, "", required=True) for name in self.own}
        self._of_point |= {axis.name: axis for axis in workload.axes}
        self._sides = {axis.name: axis for axis in side_axes(workload)}
        self._known = self._of_point | self._sides
        self._labelled = {LABEL.name: LABEL} | self._known  # an own axis may have that name

        reader = ValueReader(MAX_POINTS + MAX_EXCLUDED_VALUES, TOO_MANY)
        written = self._read(reader, axes, ("axes",), self._known)
        self.axes = {name: distinct(written[name]) for name in self._known if name in written}
        self.cases = [self._case(raw, ("cases", i), overridden) for i, raw in enumerate(cases)]
        self._settle_shape(overridden)
        self.searched = searched
        self._uncrossed = self._check_searched()
        self.exclude = self._rules(exclude)
        if where and not is_crossed:
            raise SpecError("conditions apply to `axes`, and this sweep has only single points", "where")
        own_values = {name: self.values_of(name) for name in self.own}
        self.where = read_conditions(where, self._of_point.values(), own_values, overridden)
        self.crossings = self._cross() if is_crossed else None
        self.singles = [self._single(raw, ("include", i)) for i, raw in enumerate(include)]
        self.include = [dict(single.axes) for single in self.singles]
        self._labels = self._labels_of_singles()
        self.beside = self._beside_crossing()
        self.count = len(self.beside) + (self.crossings.count if self.crossings else 0)
        if self.count > MAX_POINTS:
            raise SpecError(TOO_MANY, "include")
        if self.crossings:
            self._drop_impossible(self.crossings, overridden)
            self._drop_unused(self.crossings, written, overridden)

    def __iter__(self) -> Iterator[Mapping[str, Value]]:
        return chain(self.crossings or (), self.beside)

    @property
    def crossing(self) -> Grid | None:
        """That of a sweep without cases, which has at most one."""
        assert not self.cases, "use `crossings`"
        return self.crossings and self.crossings.parts[0].crossing

    def values_of(self, name: str) -> tuple[Value, ...]:
        """Those that `axes` and the cases give an axis."""
        in_cases = (case.axes[name] for case in self.cases if name in case.axes)
        return tuple(dict.fromkeys(chain(self.axes.get(name, ()), in_cases)))

    def with_shape(self, axes: Settings) -> Settings:
        """A point's axes, with `shape` where `m`, `n` and `k` stand in for it."""
        return joined(axes) if self._sides and "shape" not in axes else axes

    def allows(self, asked: Raw) -> bool:
        """Whether every condition holds for these canonical axis values. It needs no crossing."""
        settings = self.workload.settings(self.with_shape(asked))
        return all(condition.holds(settings) for condition in self.where)

    def cases_of(self, asked: Settings) -> list[Case]:
        """The cases that have the point with these axes, as `Workload.point` gives them."""
        return self.crossings.cases_of(asked) if self.crossings and self.cases else []

    def label_of(self, asked: Settings) -> str | None:
        """A point that several cases or single points ask for is measured once, and has all their labels."""
        if not (self.cases or self._labels):
            return None
        labels = [case.label for case in self.cases_of(asked)] + self._labels.get(
            frozenset(asked.items()), []
        )
        return ", ".join(dict.fromkeys(filter(None, labels))) or None

    @property
    def compiled(self) -> tuple[str, ...]:
        """The axes that may decide a point's kernel."""
        return (*self.own, *self.workload.compiled)

    def kernel_of(self, asked: Raw) -> tuple[Value | None, ...]:
        return tuple(map(self.workload.settings(asked).get, self.compiled))

    def warnings(self) -> list[SpecError]:
        if self.searched:  # its crossing has seen only some of the rules
            return []
        idle = self.crossings.idle_rules() if self.crossings else range(len(self.exclude))
        return [SpecError("this rule matches no point of the crossing", "exclude", index) for index in idle]

    def _own_axes(self, axes: Raw, cases: Sequence[Raw], include: Sequence[Raw]) -> dict[str, Keys]:
        places: list[Keys] = [("axes", name) for name in axes]
        places += [("cases", i, name) for i, raw in enumerate(cases) for name in raw if name != LABEL.name]
        places += [("include", i, name) for i, raw in enumerate(include) for name in raw]
        built_in = {axis.name for axis in self.workload.axes}
        own: dict[str, Keys] = {}
        for keys in places:
            if (name := str(keys[-1])) in built_in or name in own:
                continue
            if not re.fullmatch(IDENTIFIER, name) or len(name) > 80:
                cause = f"{name[:80]!r} becomes a #define, so it must be a C identifier, such as TILE_M"
                raise SpecError(cause, *keys)
            if len(own) == MAX_OWN_AXES:
                raise SpecError(f"a kernel has at most {MAX_OWN_AXES} axes of its own", *keys)
            own[name] = keys
        return own

    def _axis(self, name: str, keys: Keys, known: Mapping[str, Axis]) -> Axis:
        if name == LABEL.name and name not in known:
            raise SpecError("a label is not an axis; give one to each entry of `cases`", *keys, name)
        if name not in known:
            raise SpecError(unknown(name, known, f"{self.workload.name} axis"), *keys, name)
        return known[name]

    def _read(
        self, reader: ValueReader, raw: Raw, keys: Keys, known: Mapping[str, Axis]
    ) -> dict[str, list[Written]]:
        return {name: reader.read(self._axis(name, keys, known), raw[name], (*keys, name)) for name in raw}

    def _values(self, raw: Raw, keys: Keys, known: Mapping[str, Axis]) -> dict[str, Any]:
        """Those of a case or a single point, with its sides in place of a shape."""
        given = {
            name: one_value(self._axis(name, keys, known), value, (*keys, name))
            for name, value in raw.items()
            if not (value is None and known.get(name) is LABEL)
        }
        self._refuse_two_shapes(given, keys)
        return split(given) if self._sides else given

    def _refuse_two_shapes(self, given: Collection[str], keys: Keys) -> None:
        for side in self._sides:
            if side in given and "shape" in given:
                raise SpecError("give either shape, or m, n and k in its place", *keys, side)

    def _case(self, raw: Raw, keys: Keys, overridden: Collection[str]) -> Case:
        known = self._known | {axis.name: axis for axis in case_axes(self.workload)}
        given = self._values(raw, keys, known)
        about = {
            name: given.pop(name) for name in list(given) if name == LABEL.name or name not in self._known
        }
        replaced = {*overridden, *(self._sides if "shape" in overridden else ())}
        return Case({name: value for name, value in given.items() if name not in replaced}, **about)

    def _settle_shape(self, overridden: Collection[str]) -> None:
        """`--set shape=` replaces the sides, and `--set m=` that side of every shape."""
        sides = [side for side in self._sides if side in self.axes]
        if not sides or "shape" not in self.axes:
            return
        is_set = [side in overridden for side in sides]
        if any(is_set) if "shape" in overridden else not all(is_set):
            self._refuse_two_shapes(self.axes, ("axes",))
        if "shape" not in overridden:
            self.axes["shape"] = tuple(Case({}).shapes(self.axes))
        for side in sides:
            del self.axes[side]

    def _cross(self) -> Grids:
        for index, case in enumerate(self.cases):
            self._require({*self.axes, *case.axes}, ("cases", index), "in the case or under axes")
        if not self.cases:
            self._require(self.axes, ("axes",))
        if hidden := self._hidden_axes():
            raise SpecError(f"every case has its own {hidden[0]}, so this has no effect", "axes", hidden[0])
        cases = self.cases or [Case({})]
        axes = {name: values for name, values in self.axes.items() if name not in self._uncrossed}
        rules = [rule for rule in self.exclude if self._uncrossed.isdisjoint(rule)]
        where = [one for one in self.where if self._uncrossed.isdisjoint(axes_named([one]))]
        return Grids(self.workload, list(self._of_point), axes, cases, rules, where)

    def _check_searched(self) -> set[str]:
        """Gives those that the crossing leaves out. One that decides which points exist has to stay in it."""
        for name in self.searched:
            is_size = name in self._sides or (self._sides and name == "shape" and not self._known[name].every)
            is_count = name in self.workload.problem and isinstance(self._known.get(name), Integer)
            if is_size or is_count or name in self.workload.conditions:
                raise SpecError(f"{name} states the problem, so it cannot be searched", "search", "over")
            if any(name in case.axes for case in self.cases):
                raise SpecError(f"a case gives {name}, so it cannot be searched", "search", "over")
            if name in self._known and name not in self.axes:
                raise SpecError(f"{name} has no values to search; list them under axes", "search", "over")
            if name not in self._known:
                raise SpecError(unknown(name, self.axes or self._known, "axis"), "search", "over")
        axes = [self._known[name] for name in self.searched]
        decides = {axis.name for axis in axes if axis.required or axis.default is not None}
        return set(self.searched) - decides.intersection(self.workload.coupled)

    def _hidden_axes(self) -> list[str]:
        def is_hidden(name: str) -> bool:
            parts = SIDES if name == "shape" and self._sides else (name,)
            return all(part in case.axes for case in self.cases for part in parts)

        return list(filter(is_hidden, self.axes)) if self.cases else []

    def _require(self, given: Collection[str], keys: Keys, place: str = "here") -> None:
        missing = [name for name, axis in self._of_point.items() if axis.required and name not in given]
        if "shape" not in given and any(side in given for side in self._sides):
            missing = [side for side in self._sides if side not in given] + [
                n for n in missing if n != "shape"
            ]
        for name in missing:
            several = ", since `axes` has several values for it" if name in self.axes else ""
            raise SpecError(f"{name} is missing; {self.workload.name} needs it {place}{several}", *keys)

    def _rules(self, exclude: Sequence[Raw]) -> list[dict[str, tuple[Value, ...]]]:
        if len(exclude) > MAX_RULES:
            raise SpecError(
                f"more than {MAX_RULES:,} rules; list the points to keep under include", "exclude"
            )
        reader = ValueReader(MAX_EXCLUDED_VALUES, f"the rules name more than {MAX_EXCLUDED_VALUES:,} values")
        rules = []
        for index, raw in enumerate(exclude):
            if not raw:
                raise SpecError("an empty rule would exclude everything; name an axis", "exclude", index)
            written = self._read(reader, raw, ("exclude", index), self._labelled)
            rules.append({name: distinct(parts) for name, parts in written.items()})
        return rules

    def _single(self, raw: Raw, keys: Keys) -> Case:
        """An included point takes each axis that has one value and applies to it, unless it says null."""
        stated = {name: raw[name] for name in raw if raw[name] is not None or name not in self._known}
        shared = {name: values[0] for name, values in self.axes.items() if len(values) == 1}
        needed = {name: shared[name] for name in shared if self._known[name].required or name in self._sides}
        given: dict[str, Any] = split(needed) if self._sides else dict(needed)
        given |= self._values(stated, keys, self._labelled)
        label = None if LABEL.name in self._known else given.pop(LABEL.name, None)
        self._require(given, keys)
        offered = {name: shared[name] for name in shared if name not in needed and name not in raw}
        point = self._with_applicable(self.with_shape(given), offered)
        if reason := self.workload.why_not(self.workload.settings(point)):
            raise SpecError(f"no GPU has this point: {reason}", *keys)
        return Case({name: point[name] for name in self._of_point if name in point}, label)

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

    def _labels_of_singles(self) -> dict[object, list[str | None]]:
        labels: dict[object, list[str | None]] = {}
        for single in filter(lambda one: one.label, self.singles):
            labels.setdefault(frozenset(self.workload.point(single.axes).axes.items()), []).append(
                single.label
            )
        return labels

    def _beside_crossing(self) -> list[Mapping[str, Value]]:
        """The included points that the crossing lacks, once each, with each kernel's together."""
        by_kernel: dict[object, dict[object, Mapping[str, Value]]] = {}
        for given in self.include:
            asked = self.workload.point(given).axes
            if self.searched or not (self.crossings and self.crossings.has(asked)):
                by_kernel.setdefault(self.kernel_of(asked), {})[frozenset(asked.items())] = asked
        return [asked for points in by_kernel.values() for asked in points.values()]

    def _drop_impossible(self, crossings: Grids, overridden: Collection[str]) -> None:
        """Refuses a case that no GPU has, unless --set took its partners away."""
        impossible = crossings.impossible_cases() if self.cases else {}
        for index, case in enumerate(() if overridden else self.cases):
            if case in impossible:
                raise SpecError(f"no GPU has this case: {impossible[case]}", "cases", index)
        self.cases = [case for case in self.cases if case not in impossible]
        for name in self._hidden_axes():
            del self.axes[name]

    def _drop_unused(
        self, crossings: Grids, written: Mapping[str, list[Written]], overridden: Collection[str]
    ) -> None:
        """Refuses a value that is in no point, unless `all` brought it or --set took its partners away."""
        if not crossings.count:
            blamed = [name for name in self._known if name in overridden]
            keys = ("axes", blamed[0]) if blamed else ("exclude",) if crossings.excluded else ("axes",)
            raise SpecError(f"no point is left: {crossings.why_unused()}", *keys)
        included = [self.workload.settings(given) for given in self.include]
        included += map(split, included.copy() if self._sides else ())
        for name in (name for name in written if name in self.axes and name not in self._uncrossed):
            unused = crossings.unused(name) - {settings.get(name) for settings in included}
            if not unused:
                continue
            for part in written[name] if name in overridden or not overridden else ():
                for value in () if part.is_all else filter(unused.__contains__, part.values):
                    raise SpecError(
                        f"{value} is in no point: {crossings.why_unused(name, value)}", *part.keys
                    )
            self.axes[name] = tuple(value for value in self.axes[name] if value not in unused)
