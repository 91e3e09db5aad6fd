"""Every case crossed with the axes, as one set of distinct points that knows the cases of each.

Cases that differ only in their shapes and labels share one `Grid`, so a long list of shapes is counted
as one axis is. A spec without cases has one case, which fixes nothing.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod

from ...kernels.axes import Settings, Shape, Value
from ...kernels.workloads import Workload
from ..combinations import Axes
from ..grid import MAX_POINTS, TOO_MANY, Grid
from ..parsing.conditions import Condition
from ..parsing.errors import SpecError
from .case import LABEL, Case
from .dimensions import SIDES, side_axes, split

ByShape = dict[Value | None, tuple[Case, ...]]  # None stands for the shape where a workload has no sides


@dataclass(frozen=True)
class Part:
    fixed: Mapping[str, Value]  # by its cases, apart from the shape
    cases: ByShape
    crossing: Grid


class Grids:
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
        self._workload, self._axes = workload, axes
        self._sides = SIDES if side_axes(workload) else ()
        self._label_rules = [rule for rule in exclude if LABEL.name in rule and LABEL.name not in names]
        self.parts: list[Part] = []
        self.count = 0
        for fixed, by_shape in self._grouped(names, cases):
            values = {**axes, **{name: (value,) for name, value in fixed}}
            values |= {"shape": tuple(filter(None, by_shape))} if self._sides else {}
            rules = [self._on_shapes(rule, by_shape, names) for rule in exclude]
            ordered = {name: values[name] for name in names if name in values}
            self.parts.append(Part(dict(fixed), by_shape, Grid(workload, ordered, rules, where)))
            self.count += self.parts[-1].crossing.count
            if self.count > MAX_POINTS:
                raise SpecError(TOO_MANY, "cases")

        # A workload that makes its own points may ignore a coupled axis, so those cannot tell parts apart.
        ignored = () if type(workload).point is Workload.point else workload.coupled
        self._index: dict[tuple[str, ...], dict[tuple[Value | None, ...], list[Part]]] = {}
        for part in self.parts:
            keys = tuple(name for name in part.fixed if name not in ignored)
            self._index.setdefault(keys, {}).setdefault(tuple(map(part.fixed.get, keys)), []).append(part)
        self._may_overlap = len(self._index) > 1 or sum(map(len, self._index.values())) < len(self.parts)
        if self._may_overlap:
            self.count = sum(1 for _ in self)

        crossings = [part.crossing for part in self.parts]
        self.excluded = sum(crossing.excluded for crossing in crossings)
        self.removed_by_where = sum(crossing.removed_by_where for crossing in crossings)
        self.left_out: Counter[str] = sum((crossing.left_out for crossing in crossings), Counter())
        if not self.count and (emptied := [crossing.emptied for crossing in crossings if crossing.emptied]):
            raise max(emptied, key=lambda fault: fault.keys)

    def _grouped(
        self, names: Sequence[str], cases: Sequence[Case]
    ) -> Collection[tuple[tuple[tuple[str, Value], ...], ByShape]]:
        groups: dict[tuple[tuple[str, Value], ...], ByShape] = defaultdict(dict)
        shapes = 0
        for case in cases:
            by_shape = groups[tuple((name, case.axes[name]) for name in names if name in case.axes)]
            alone = (case,)
            for shape in case.shapes(self._axes) if self._sides else (None,):
                by_shape[shape] = by_shape.get(shape, ()) + alone
                shapes += 1
            if shapes > MAX_POINTS:
                raise SpecError(TOO_MANY, "cases")
        return groups.items()

    def _on_shapes(self, rule: Axes, by_shape: ByShape, names: Sequence[str]) -> Axes:
        """A rule that names sides or labels, as one that names the part's shapes that have them."""
        wanted = {name: set(values) for name, values in rule.items() if name not in names}
        if not wanted:
            return rule
        labels = wanted.pop(LABEL.name, None)
        shapes = [
            shape
            for shape, cases in by_shape.items()
            if labels is None or all(case.label in labels for case in cases)
            if all(getattr(Shape.parse(str(shape)), side) in sizes for side, sizes in wanted.items())
        ]
        rest = {name: values for name, values in rule.items() if name in names}
        if self._sides:
            return rest | {"shape": [str(one) for one in set(shapes).intersection(rule.get("shape", shapes))]}
        return rest if shapes else {self._workload.axes[0].name: ()}

    def __iter__(self) -> Iterator[dict[str, Value]]:
        earlier: set[int] = set()
        for part in self.parts:
            if earlier and self._may_overlap:
                for axes in part.crossing:
                    if earlier.isdisjoint(map(id, self._parts_with(self._workload.point(axes).axes, part))):
                        yield axes
            else:
                yield from part.crossing
            earlier.add(id(part))

    def _parts_with(self, asked: Settings, but: Part | None = None) -> Iterator[Part]:
        settings = self._workload.settings(asked)
        for keys, parts in self._index.items():
            for part in parts.get(tuple(map(settings.get, keys)), ()):
                if part is not but and part.crossing.has(asked):
                    yield part

    def has(self, asked: Settings) -> bool:
        """Whether a case has the point with these axes, as `Workload.point` gives them."""
        return any(self._parts_with(asked))

    def cases_of(self, asked: Settings) -> list[Case]:
        """The cases that have the point with these axes, as `Workload.point` gives them."""
        shape = self._workload.settings(asked).get("shape") if self._sides else None
        cases = [case for part in self._parts_with(asked) for case in part.cases[shape]]
        if len(cases) > 1:  # a rule may name one of their labels and leave the point to the others
            settings = self._workload.settings(asked)
            values = {**settings, **(split(settings) if self._sides else {})}
            for rule in self._label_rules:
                if all(name == LABEL.name or values.get(name) in rule[name] for name in rule):
                    cases = [case for case in cases if case.label not in rule[LABEL.name]] or cases
        return cases

    def sample(self, size: int) -> Iterator[dict[str, Value]]:
        """Points drawn evenly, the same ones each time."""
        weights = [part.crossing.count for part in self.parts]
        for place, count in Counter(random.Random(0).choices(range(len(weights)), weights, k=size)).items():
            yield from self.parts[place].crossing.sample(count)

    def idle_rules(self) -> list[int]:
        """The indices of the exclude rules that match nothing."""
        return sorted(set.intersection(*(set(part.crossing.idle_rules()) for part in self.parts)))

    def unused(self, name: str) -> set[Value]:
        """The values of an axis that are in no point, even without the conditions."""
        unused = set(self._axes[name])
        for part in self.parts:
            crossing = part.crossing
            if name not in (*self._sides, "shape" if self._sides else None):
                unused -= set(crossing.axes[name]) - crossing.unused(name)
                continue
            dead = crossing.unused("shape")
            if (
                not dead
                and any(name not in case.axes for case in next(iter(part.cases.values())))
                and name != "shape"
            ):
                return set()  # that case has every value
            for shape, cases in part.cases.items():
                for case in () if shape in dead else cases:
                    if name != "shape":
                        unused.discard(getattr(case.written_sides(str(shape)), name))
                    elif case.changes_shape:
                        return set()
                    else:
                        unused.discard(shape)
                if not unused:
                    break
        return unused

    def why_unused(self, name: str | None = None, value: Value | None = None) -> str:
        """Why this value of an axis is in no point. Without one, why there is no point at all."""
        for part in self.parts:
            fixed: dict[str, Sequence[Value]] = {}
            if name and name in self._sides:
                fixed["shape"] = [
                    str(shape)
                    for shape, cases in part.cases.items()
                    if any(getattr(case.written_sides(str(shape)), name) == value for case in cases)
                ]
            elif name:
                fixed[name] = [one for one in part.crossing.axes[name] if one == value]
            if all(fixed.values()):
                excluded = "exclude removes every crossing" + " that has it" * bool(name)
                return self._why_none(part.crossing, fixed) or excluded
        return f"every case has its own {name}"

    def impossible_cases(self) -> dict[Case, str]:
        """The cases of which no GPU has any point, and why."""
        found = {}
        for part in self.parts:
            crossing = part.crossing
            dead = crossing.unused("shape") if self._sides else set() if crossing.combinations else {None}
            suspects = {case for shape in dead for case in part.cases[shape]}
            for case in suspects:
                fixed = {"shape": case.shapes(self._axes)} if self._sides else {}
                if dead.issuperset(fixed.get("shape", ())) and (why := self._why_none(crossing, fixed)):
                    found[case] = why
        return found

    def _why_none(self, crossing: Grid, fixed: Axes) -> str | None:
        """Why no GPU has a point of the crossing with these values, or None if one does."""
        axes = {**crossing.axes, **fixed}
        unruled = Grid(self._workload, {name: axes[name] for name in crossing.coupled}, [])
        if unruled.count:
            return None
        # A reason that this value alone meets says more than one that it shares with others.
        each = prod(len(axes[name]) for name in crossing.free)
        own = [why for why, count in unruled.left_out.items() if count * each == crossing.left_out[why]]
        first, *others = own or unruled.left_out
        return first + (f" (and {len(others)} more like it)" if others else "")
