"""A search's problems: the crossings of the axes that are not searched, each with the space that is left."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from ...kernels.axes import Settings, Value
from ...kernels.point import Timing
from ..cases.case import LABEL
from ..cases.dimensions import side_axes, split
from ..expansion import Expansion
from ..parsing.conditions import axes_named
from ..parsing.errors import SpecError, unknown
from ..parsing.values import Constant
from .section import Search
from .space import Space

MAX_PROBLEMS = 20_000
TURNS = 3  # in which a problem's leaders are measured again
MORE_TURNS = 4  # for those that the first did not tell apart
_CHECKED_SPACES = 32


@dataclass(frozen=True)
class Problem:
    id: str
    axes: Mapping[str, Value]
    label: str | None
    space: Space
    default: Settings | None  # its searched axes, unless it is ruled out here
    included: list[Mapping[str, Value]] = field(default_factory=list)  # the searched axes of single points


class Problems:
    """`expansion` has crossed the other axes. Raises a `SpecError` for a search that cannot be made."""

    def __init__(self, search: Search, expansion: Expansion, timing: Timing | None) -> None:
        self.search, self._expansion, self._timing = search, expansion, timing
        self.axes = {name: values for name, values in expansion.axes.items() if name in search.over}
        searched = set(self.axes)
        self._rules = [rule for rule in expansion.exclude if searched.intersection(rule)]
        self._where = [one for one in expansion.where if searched & axes_named([one])]
        self._named = sorted(axes_named(self._where).union(*self._rules) - searched)
        self.default = self._first_values() | self._stated_default()
        self._spaces: dict[tuple[Value | None, ...], Space] = {}

        found: dict[str, Problem] = {}
        for asked in expansion.crossings or ():
            if (key := self.id_of(asked)) not in found:
                found[key] = self._problem(key, asked)
            if len(found) > MAX_PROBLEMS:
                cause = f"the other axes cross to more than {MAX_PROBLEMS:,} problems"
                raise SpecError(f"{cause}; search more of them, or split the sweep", "search", "over")
        for space in islice(self._spaces.values(), _CHECKED_SPACES):
            space.check()
        self.by_id = {key: problem for key, problem in found.items() if problem.space.size}
        if not self.by_id:
            key = "where" if self._where else "exclude"
            raise SpecError(f"no point is left: {key} rules out every crossing that was tried", key)
        if search.default and all(problem.default is None for problem in self.by_id.values()):
            cause = f"no problem has the point with {spelled(self.default)}"
            raise SpecError(f"{cause}; give values that `where` and `exclude` allow", "search", "default")

        self.singles: list[Mapping[str, Value]] = []  # the included points that belong to no problem
        for asked in expansion.beside:
            if problem := self.by_id.get(self.id_of(asked)):
                problem.included.append({name: asked[name] for name in self.axes if name in asked})
            else:
                self.singles.append(asked)

    def id_of(self, asked: Settings) -> str:
        """That of a point's problem. A kernel's source is no part of it, so that its versions meet."""
        others = {name: value for name, value in asked.items() if name not in self.axes}
        return self._expansion.workload.point(others, self._timing).id

    def names(self) -> dict[str, str]:
        """For each problem's id: its label, and the axes in which the problems differ."""
        problems = self.by_id.values()
        given = dict.fromkeys(name for problem in problems for name in problem.axes)
        varied = [name for name in given if len({problem.axes.get(name) for problem in problems}) > 1]

        def name_of(problem: Problem) -> str:
            own = {name: problem.axes[name] for name in varied if name in problem.axes}
            return ", ".join(filter(None, [problem.label, spelled(own)]))

        return {problem.id: name_of(problem) for problem in problems}

    def points_in(self, problem: Problem) -> int:
        """The most that its search measures, beside those that are included."""
        settings = self._expansion.workload.settings({**problem.axes, **self.default})
        is_apart = problem.default is not None and problem.space.config(settings) is None
        return min(self.search.budget, problem.space.size + is_apart)

    @property
    def leaders(self) -> int:
        """How many of a problem's points are measured again, beside the default."""
        return min(3 + self.search.budget // 25, 8)

    def final_rows(self, problem: Problem) -> int:
        """Without the further turns of a close contest."""
        leaders = self.leaders + (problem.default is not None)
        return TURNS * min(leaders, self.points_in(problem) + len(problem.included))

    @cached_property
    def count(self) -> int:
        return sum(map(self.points_in, self.by_id.values())) + len(self._expansion.beside)

    def rows(self, repeats: int) -> int:
        """What is expected before any is measured."""
        return self.count * repeats + sum(map(self.final_rows, self.by_id.values()))

    def _problem(self, key: str, asked: Settings) -> Problem:
        expansion = self._expansion
        label = expansion.label_of(expansion.workload.point(asked).axes)
        axes = {name: value for name, value in asked.items() if name not in self.axes}
        settings = expansion.workload.settings(axes)
        sides = split(settings) if side_axes(expansion.workload) else {}
        settings = {LABEL.name: label, **sides, **settings}  # a rule may name these too
        named = tuple(map(settings.get, self._named))
        if named not in self._spaces:
            fixed = dict(zip(self._named, named, strict=True))
            self._spaces[named] = Space(self.axes, fixed, self._rules, self._where)
        default = {**settings, **expansion.workload.settings({**axes, **self.default})}
        return Problem(key, axes, label, self._spaces[named], self.default if self._has(default) else None)

    def _first_values(self) -> dict[str, Value]:
        """Of the searched axes that a point cannot leave out."""
        required = [axis.name for axis in self._expansion.workload.axes if axis.required]
        return {name: self.axes[name][0] for name in self.axes if name in (*self._expansion.own, *required)}

    def _stated_default(self) -> dict[str, Value]:
        built_in, stated = {axis.name: axis for axis in self._expansion.workload.axes}, {}
        for name, text in self.search.default.items():
            keys = "search", "default", name
            if name not in self.axes:
                raise SpecError(unknown(name, self.axes, "searched axis"), *keys)
            try:
                stated[name] = built_in.get(name, Constant(name, "")).parse(str(text))
            except ValueError as error:
                raise SpecError(str(error), *keys) from None
            if stated[name] not in self.axes[name]:
                raise SpecError(f"{text} is not among the values of {name}; list it under axes", *keys)
        return stated

    def _has(self, settings: Settings) -> bool:
        if self._expansion.workload.why_not(settings):
            return False
        for condition in self._where:
            with suppress(SpecError):  # it names an axis that the default leaves to the planner
                if not condition.holds(settings):
                    return False
        return not any(all(settings.get(name) in rule[name] for name in rule) for rule in self._rules)


def spelled(axes: Settings) -> str:
    return ", ".join(
        f"{name} {str(one).lower() if isinstance(one, bool) else one}" for name, one in axes.items()
    )
