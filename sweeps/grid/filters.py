"""Evaluates `exclude` rules and `where` conditions on many combinations at once.

A combination is given by its codes: for each axis, the index of its value. The arrays of codes broadcast, so
a step of a condition costs only as much as the axes that it relates.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...kernels import expressions
from ...kernels.axes import Settings
from ...kernels.expressions import Step
from ..parsing.conditions import Condition, Variable
from ..parsing.errors import SpecError
from ..parsing.values import Axes

Codes = Mapping[str, np.ndarray]

ONLY_VALUE = np.zeros(1, int)  # the codes of an axis that has one value
_EXACT_BELOW = 2**53  # a double holds every integer below this
# Work bounds the time that a spec can take, alike on every machine. Its unit is about a nanosecond.
_CALL_WORK, _PYTHON_WORK, _DIVISION_WORK = 8_000, 300, 16
_DIVISIONS = (operator.floordiv, operator.mod, expressions.power, expressions.ceil_div)
_IN_DOUBLES: dict[Callable[..., Any], Callable[..., Any]] = {
    expressions.divide: np.divide,
    expressions.power: np.float_power,  # C's pow, as in Python; np.power may differ in the last bit
    min: np.minimum,
    max: np.maximum,
    math.ceil: np.ceil,
    math.floor: np.floor,
}


class Rules:
    """Rules that name the same axes, matched at once. A set of them is an integer with a bit for each."""

    def __init__(self, rules: Mapping[int, Axes], values: Axes) -> None:
        self.indices, self.axes = list(rules), set().union(*rules.values())
        self._listing: dict[str, np.ndarray] = {}  # for each value, the rules that list it
        for name in self.axes:
            bits: Counter[Any] = Counter()
            for bit, rule in enumerate(rules.values()):
                bits.update(dict.fromkeys(rule[name], 1 << bit))
            dtype = np.min_scalar_type(2 ** len(rules) - 1)
            self._listing[name] = np.array([bits.get(value, 0) for value in values[name]], dtype)

    def matching(self, codes: Codes) -> np.ndarray:
        """For each combination, the rules that agree with it on the axes that it has."""
        return reduce(operator.and_, (self._listing[name][codes[name]] for name in self.axes & codes.keys()))


class Filters:
    """A spec's rules and conditions, on axes with these values.

    Verdicts are Python's: integers are exact, and `and` and `or` stop early. A comparison is evaluated in
    doubles, and again in Python's objects if it meets a word or a double may have been wrong.
    """

    def __init__(self, values: Axes, exclude: Sequence[Axes], where: Sequence[Condition]) -> None:
        alike: dict[frozenset[str], dict[int, Axes]] = defaultdict(dict)
        for index, rule in enumerate(exclude):
            alike[frozenset(rule)][index] = rule
        self.rules = [Rules(alike[axes], values) for axes in sorted(alike, key=len)]
        self.conditions, self.work_left, self._values = where, math.inf, values
        self._columns: dict[tuple[str, str | None, bool], np.ndarray] = {}

    def keep(self, one: Rules | Condition, codes: Codes, reached: np.ndarray, strict: bool = True) -> Any:
        """Which of the `reached` combinations pass a filter.

        One at which a condition has no value, as after a division by zero, raises if `strict`, or fails.
        """
        if isinstance(one, Rules):
            matching = one.matching(codes)
            self.spend(matching.size, _PYTHON_WORK // 5 if matching.dtype.hasobject else 1)
            return reached & (matching == 0)
        valid = reached.copy()

        def truth(step: Step, reached: np.ndarray) -> np.ndarray:
            self.spend(reached.size)
            if step.function is all:
                return reduce(lambda true, part: truth(part, true), step.operands, reached)
            if step.function is operator.not_:
                return reached ^ truth(step.operands[0], reached)
            true, failed = self._compare(one, step, codes, exact=False)
            if (reached & failed).any():
                self.spend(true.size, _PYTHON_WORK // 5)
                true, failed = self._compare(one, step, codes, exact=True)
                if strict and (reached & failed).any():
                    raise SpecError(self._cause(one, codes, reached & failed), "where", one.index)
                valid[reached & failed] = False
            return reached & true

        with np.errstate(all="ignore"):
            return truth(one.step, reached) & valid

    def spend(self, count: int, work_each: int = 1) -> None:
        """Charges a step on `count` combinations to `work_left`."""
        self.work_left -= _CALL_WORK + count * work_each
        if self.work_left < 0:
            cause = "these take too long to try on so many combinations; shorten an axis"
            if self.conditions:
                raise SpecError(f"{cause}, or put the strictest condition first", "where")
            raise SpecError(cause, "exclude")

    def _compare(self, condition: Condition, step: Step, codes: Codes, exact: bool) -> tuple[Any, Any]:
        """Where a comparison is true, and where one of its terms lacks a value."""
        failures = []

        def value(term: Any) -> Any:
            work = 1
            if isinstance(term, Step):
                function, operands = term.function, list(map(value, term.operands))
                work = _DIVISION_WORK if function in _DIVISIONS else len(operands)
                apply = _on_objects(function, len(operands)) if exact else _IN_DOUBLES.get(function, function)
                result = reduce(apply, operands) if len(operands) > 1 else apply(*operands)
            elif isinstance(term, str):
                result = self._column(condition.variables[term], codes, exact)
            else:
                result = np.array([term], object if exact else float)
            self.spend(result.size, _PYTHON_WORK if exact else work)
            is_sure = result == result if exact else np.abs(result) < _EXACT_BELOW
            if not is_sure.all():
                failures.append(~is_sure)
            return result

        return step.function(*map(value, step.operands)), reduce(np.logical_or, failures, np.False_)

    def _column(self, variable: Variable, codes: Codes, exact: bool) -> np.ndarray:
        name = variable.axis.name
        key = name, variable.dimension, exact
        if key not in self._columns:
            operands = [one if type(one) is int else variable.operand(one) for one in self._values[name]]
            self._columns[key] = np.array(operands, object if exact else float)
        return self._columns[key][codes[name]]

    def _cause(self, condition: Condition, codes: Codes, failed: np.ndarray) -> str:
        """Says why a condition has no value, at the first combination where it failed."""
        point = []
        for name, variable in condition.variables.items():
            value = np.broadcast_to(self._column(variable, codes, exact=True), failed.shape)[failed][0]
            if value != value:
                return f"the spec leaves {variable.axis.name} to the planner; give it under axes to use it"
            point.append(f"{name} = {getattr(value, 'text', value)}")
        causes = "divides by zero, is too large, or calculates with a word"
        return f"at {', '.join(point) or 'every point'}, {condition.text!r} {causes}"


def holds_at(condition: Condition, settings: Settings) -> bool:
    """The verdict on one point. Raises `SpecError` if there is none."""
    filters = Filters({name: [settings.get(name)] for name in condition.axes}, (), [condition])
    return bool(filters.keep(condition, dict.fromkeys(condition.axes, ONLY_VALUE), np.ones(1, bool))[0])


def _on_objects(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """The function on arrays of Python's objects, two at a time. It gives NaN where it fails."""

    def or_nan(*operands: Any) -> expressions.Number:
        try:
            return expressions.bounded(function(*operands))
        except (ArithmeticError, TypeError, ValueError):
            return math.nan

    return np.frompyfunc(or_nan, min(count, 2), 1)
