"""A spec's `search` and its problems: the combinations of the other axes, each with the space left to it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated

from pydantic import BeforeValidator, Field

from ...kernels.axes import Settings, Switch, Value
from ...kernels.point import Timing
from ..cases.case import LABEL, dimension_axes, with_dimensions
from ..expansion import Expansion
from ..grid.filters import holds_at
from ..parsing.errors import SpecError, unknown
from ..parsing.fields import PAIRS, Section, as_list, read_as, whole
from ..parsing.values import one_value, text_of
from .space import Space

MAX_PROBLEMS = 20_000
ROUNDS = 3  # in which a problem's top k are measured again
EXTRA_ROUNDS = 4  # for those that the first did not tell apart
_CHECKED_SPACES = 32
Values = Annotated[dict[str, Annotated[str | float | bool, BeforeValidator(text_of)]], PAIRS]


def _names(raw: object) -> list[str]:
    names = [name.strip() for entry in as_list(raw) for name in text_of(entry).split(",") if name.strip()]
    if not names:
        raise ValueError("name the axes to search, as in [tile, stages]")
    return list(dict.fromkeys(names))


class Search(Section):
    over: Annotated[list[str], BeforeValidator(_names)] = Field(description="The axes to search.")
    budget: Annotated[int, whole(1, 100_000)] = Field(description="Points for each problem and GPU model.")
    default: Values = Field({}, description="The searched axes' values that a winner's gain is taken over.")
    seed: Annotated[int, whole(0, 2**63 - 1)] = Field(0, description="Another seed tries other points.")
    memory: Annotated[bool, read_as(Switch("", ""))] = Field(True, description="Warm-starts from the store.")


@dataclass(frozen=True)
class Problem:
    id: str
    axes: Mapping[str, Value]
    label: str | None
    space: Space
    default: Settings | None  # its searched axes, unless it is ruled out here
    included: list[Mapping[str, Value]] = field(default_factory=list)  # the searched axes of single points


class Problems:
    """The points of a grid, as problems. Raises a `SpecError` for a search that cannot be made."""

    def __init__(self, search: Search, expansion: Expansion, timing: Timing | None) -> None:
        self.search, self._expansion, self._timing = search, expansion, timing
        self.axes = {name: values for name, values in expansion.axes.items() if name in search.over}
        self.top_k = min(3 + search.budget // 25, 8)  # points that are measured again, beside the default
        searched = set(self.axes)
        self._rules = [rule for rule in expansion.exclude if searched.intersection(rule)]
        self._where = [one for one in expansion.where if searched & one.axes]
        self._named = sorted(set().union(*self._rules, *(one.axes for one in self._where)) - searched)
        self.default = self._default_values()
        self._spaces: dict[tuple[Value | None, ...], Space] = {}

        found: dict[str, Problem] = {}
        for asked in expansion.grid:
            key = self.id_of(asked)
            if key not in found:
                found[key] = self._problem(key, asked)
            if len(found) > MAX_PROBLEMS:
                cause = f"the other axes combine to more than {MAX_PROBLEMS:,} problems"
                raise SpecError(f"{cause}; search more of them, or split the sweep", "search", "over")
        for space in islice(self._spaces.values(), _CHECKED_SPACES):
            space.check()
        self.by_id = {key: problem for key, problem in found.items() if problem.space.size}
        if not self.by_id:
            key = "where" if self._where else "exclude"
            raise SpecError(f"no point is left: {key} rules out every combination that was tried", key)
        if search.default and all(problem.default is None for problem in self.by_id.values()):
            cause = f"no problem has the point with {spelled(self.default)}"
            raise SpecError(f"{cause}; give values that `where` and `exclude` allow", "search", "default")

        self.singles: list[Mapping[str, Value]] = []  # the included points that belong to no problem
        for asked in expansion.extra_points:
            if problem := self.by_id.get(self.id_of(asked)):
                problem.included.append({name: asked[name] for name in self.axes if name in asked})
            else:
                self.singles.append(asked)
        self.count = sum(map(self.points_in, self.by_id.values())) + len(expansion.extra_points)

    def id_of(self, asked: Settings) -> str:
        """The id of a point's problem. It leaves a kernel's source out, so that versions can be compared."""
        others = {name: value for name, value in asked.items() if name not in self.axes}
        return self._expansion.workload.point(others, self._timing).id

    def names(self) -> dict[str, str]:
        """For each problem's id: its label, and the axes in which the problems differ."""
        problems, names = self.by_id.values(), {}
        given = dict.fromkeys(name for problem in problems for name in problem.axes)
        varied = [name for name in given if len({problem.axes.get(name) for problem in problems}) > 1]
        for problem in problems:
            own = {name: problem.axes[name] for name in varied if name in problem.axes}
            names[problem.id] = ", ".join(filter(None, [problem.label, spelled(own)]))
        return names

    def points_in(self, problem: Problem) -> int:
        """The most points that a problem's search measures, apart from the included ones."""
        settings = self._expansion.workload.settings({**problem.axes, **self.default})
        is_apart = problem.default is not None and problem.space.config(settings) is None
        return min(self.search.budget, problem.space.size + is_apart)

    def final_rows(self, problem: Problem) -> int:
        """The rows of a problem's re-measurement, without the further rounds of a close result."""
        points = self.top_k + (problem.default is not None)
        return ROUNDS * min(points, self.points_in(problem) + len(problem.included))

    def _problem(self, key: str, asked: Settings) -> Problem:
        expansion = self._expansion
        label = expansion.label_of(expansion.workload.point(asked).axes)
        axes = {name: value for name, value in asked.items() if name not in self.axes}
        settings = expansion.workload.settings(axes)
        dimensions = with_dimensions(settings) if dimension_axes(expansion.workload) else {}
        settings = {LABEL.name: label, **dimensions, **settings}  # a rule may name these too
        named = tuple(map(settings.get, self._named))
        if named not in self._spaces:
            fixed = dict(zip(self._named, named, strict=True))
            self._spaces[named] = Space(self.axes, fixed, self._rules, self._where)
        is_allowed = self._is_allowed({**settings, **expansion.workload.settings({**axes, **self.default})})
        return Problem(key, axes, label, self._spaces[named], self.default if is_allowed else None)

    def _default_values(self) -> dict[str, Value]:
        """Those that the spec states, and the first of each other axis that a point cannot leave out."""
        known = self._expansion.point_axes
        default = {name: values[0] for name, values in self.axes.items() if known[name].required}
        for name, text in self.search.default.items():
            keys = "search", "default", name
            if name not in self.axes:
                raise SpecError(unknown(name, self.axes, "searched axis"), *keys)
            default[name] = one_value(known[name], text, keys)
            if default[name] not in self.axes[name]:
                raise SpecError(f"{text} is not among the values of {name}; list it under axes", *keys)
        return default

    def _is_allowed(self, settings: Settings) -> bool:
        if self._expansion.workload.why_not(settings):
            return False
        for condition in self._where:
            with suppress(SpecError):  # it names an axis that the default leaves to the planner
                if not holds_at(condition, settings):
                    return False
        return not any(all(settings.get(name) in rule[name] for name in rule) for rule in self._rules)


def spelled(axes: Settings) -> str:
    """Axes and their values as a spec would spell them, for a message."""
    return ", ".join(f"{name} {str(one).lower() if type(one) is bool else one}" for name, one in axes.items())
