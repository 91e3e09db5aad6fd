"""From a spec's `axes`, `exclude`, `where` and `include` to the axis values of its distinct points."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from math import prod
from typing import Any

from ..kernels.axes import Axis, Value
from ..kernels.workloads import Workload
from .crossing import MAX_POINTS, TOO_MANY, Crossing
from .reading.conditions import read_conditions
from .reading.errors import Fault, Keys, unknown
from .reading.values import IDENTIFIER, Constant, ValueReader, Written, distinct, one_value

MAX_OWN_AXES = 64
MAX_RULES = 2_000
MAX_EXCLUDED_VALUES = 100_000

Raw = Mapping[str, Any]


class Expansion:
    """Reads the sections into canonical values, and raises a `Fault` for the first thing wrong.

    `axes` keeps only values that exist and that the rules leave, so it reads back as the same points.
    """

    def __init__(
        self,
        workload: Workload,
        axes: Raw,
        exclude: Sequence[Raw],
        include: Sequence[Raw],
        *,
        where: Sequence[str] = (),
        own_axes: bool = False,
        overridden: Collection[str] = (),
    ) -> None:
        self.workload = workload
        sections = [(axes, ("axes",))] if axes else [(raw, ("include", i)) for i, raw in enumerate(include)]
        # The axes that a custom kernel adds, with the keys where each first stands.
        self.own = self._own_axes(sections) if own_axes else {}
        self._known: dict[str, Axis] = {name: Constant(name, "", required=True) for name in self.own}
        self._known |= {axis.name: axis for axis in workload.axes}

        reader = ValueReader(MAX_POINTS + MAX_EXCLUDED_VALUES, TOO_MANY)
        written = self._read(reader, axes, ("axes",))
        self.axes = {name: distinct(written[name]) for name in self._known if name in written}
        self.exclude = self._rules(exclude)
        if where and include and not axes:
            raise Fault("conditions apply to `axes`, and this sweep has only single points", "where")
        own_values = {name: self.axes.get(name, ()) for name in self.own}
        self.where = read_conditions(where, self._known.values(), own_values, overridden)
        self.crossing: Crossing | None = None
        if axes or not include:
            self._require(axes, ("axes",))
            self.crossing = Crossing(workload, dict(self.axes), self.exclude, self.where)
        self.include = [self._single(raw, ("include", i)) for i, raw in enumerate(include)]
        self.beside = self._beside_crossing()
        self.count = len(self.beside) + (self.crossing.count if self.crossing else 0)
        if self.count > MAX_POINTS:
            raise Fault(TOO_MANY, "include")
        if self.crossing:
            self._drop_unused(self.crossing, written, overridden)

    def __iter__(self) -> Iterator[Mapping[str, Value]]:
        return chain(self.crossing or (), self.beside)

    def allows(self, asked: Raw) -> bool:
        """Whether every condition holds for these canonical axis values. It needs no crossing."""
        settings = self.workload.settings(asked)
        return all(condition.holds(settings) for condition in self.where)

    @property
    def compiled(self) -> tuple[str, ...]:
        """The axes that may decide a point's kernel."""
        return (*self.own, *self.workload.compiled)

    def kernel_of(self, asked: Raw) -> tuple[Value | None, ...]:
        return tuple(map(self.workload.settings(asked).get, self.compiled))

    def warnings(self) -> list[Fault]:
        idle = self.crossing.idle_rules() if self.crossing else range(len(self.exclude))
        return [Fault("this rule matches no point of the crossing", "exclude", index) for index in idle]

    def _own_axes(self, sections: Sequence[tuple[Raw, Keys]]) -> dict[str, Keys]:
        built_in = {axis.name for axis in self.workload.axes}
        own: dict[str, Keys] = {}
        for raw, keys in sections:
            for name in raw:
                if name in built_in or name in own:
                    continue
                if not re.fullmatch(IDENTIFIER, name) or len(name) > 80:
                    cause = f"{name[:80]!r} becomes a #define, so it must be a C identifier, such as TILE_M"
                    raise Fault(cause, *keys, name)
                if len(own) == MAX_OWN_AXES:
                    raise Fault(f"a kernel has at most {MAX_OWN_AXES} axes of its own", *keys, name)
                own[name] = (*keys, name)
        return own

    def _axis(self, name: str, keys: Keys) -> Axis:
        if name not in self._known:
            raise Fault(unknown(name, self._known, f"{self.workload.name} axis"), *keys, name)
        return self._known[name]

    def _read(self, reader: ValueReader, raw: Raw, keys: Keys) -> dict[str, list[Written]]:
        return {name: reader.read(self._axis(name, keys), raw[name], (*keys, name)) for name in raw}

    def _require(self, given: Collection[str], keys: Keys) -> None:
        for name, axis in self._known.items():
            if axis.required and name not in given:
                several = ", since `axes` has several values for it" if name in self.axes else ""
                raise Fault(f"{name} is missing; {self.workload.name} needs it here{several}", *keys)

    def _rules(self, exclude: Sequence[Raw]) -> list[dict[str, tuple[Value, ...]]]:
        if len(exclude) > MAX_RULES:
            raise Fault(f"more than {MAX_RULES:,} rules; list the points to keep under include", "exclude")
        reader = ValueReader(MAX_EXCLUDED_VALUES, f"the rules name more than {MAX_EXCLUDED_VALUES:,} values")
        rules = []
        for index, raw in enumerate(exclude):
            if not raw:
                raise Fault("an empty rule would exclude everything; name an axis", "exclude", index)
            written = self._read(reader, raw, ("exclude", index))
            rules.append({name: distinct(parts) for name, parts in written.items()})
        return rules

    def _single(self, raw: Raw, keys: Keys) -> dict[str, Value]:
        given = {
            name: values[0]
            for name, values in self.axes.items()
            if len(values) == 1 and self._known[name].required
        }
        given |= {name: one_value(self._axis(name, keys), raw[name], (*keys, name)) for name in raw}
        self._require(given, keys)
        if reason := self.workload.why_not(self.workload.settings(given)):
            raise Fault(f"no GPU has this point: {reason}", *keys)
        return {name: given[name] for name in self._known if name in given}

    def _beside_crossing(self) -> list[Mapping[str, Value]]:
        """The included points that the crossing lacks, once each, with each kernel's together."""
        by_kernel: dict[object, dict[object, Mapping[str, Value]]] = {}
        for given in self.include:
            asked = self.workload.point(given).axes
            if not (self.crossing and self.crossing.has(asked)):
                by_kernel.setdefault(self.kernel_of(asked), {})[frozenset(asked.items())] = asked
        return [asked for points in by_kernel.values() for asked in points.values()]

    def _drop_unused(
        self, crossing: Crossing, written: Mapping[str, list[Written]], overridden: Collection[str]
    ) -> None:
        """Refuses a value that is in no point, unless `all` brought it or --set took its partners away."""
        if not crossing.count:
            blamed = [name for name in self.axes if name in overridden]
            keys = ("axes", blamed[0]) if blamed else ("exclude",) if crossing.excluded else ("axes",)
            raise Fault(f"no point is left: {self._why_unused(crossing, {})}", *keys)
        included = [self.workload.settings(given) for given in self.include]
        for name, parts in written.items():
            unused = crossing.unused(name) - {settings.get(name) for settings in included}
            if not unused:
                continue
            for part in parts if name in overridden or not overridden else ():
                for value in () if part.is_all else filter(unused.__contains__, part.values):
                    why = self._why_unused(crossing, {name: value})
                    raise Fault(f"{value} is in no point: {why}", *part.keys)
            self.axes[name] = tuple(value for value in self.axes[name] if value not in unused)

    def _why_unused(self, crossing: Crossing, fixed: Mapping[str, Value]) -> str:
        axes = {**crossing.axes, **{name: (value,) for name, value in fixed.items()}}
        unruled = Crossing(self.workload, {name: axes[name] for name in crossing.coupled}, [])
        if unruled.count:
            return "exclude removes every crossing that has it" if fixed else "exclude removes every crossing"
        # A reason that this value alone meets says more than one that it shares with others.
        each = prod(len(axes[name]) for name in crossing.free)
        own = [why for why, count in unruled.left_out.items() if count * each == crossing.left_out[why]]
        first, *others = own or unruled.left_out
        return first + (f" (and {len(others)} more like it)" if others else "")
