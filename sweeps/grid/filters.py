"""Evaluates `exclude` rules and `where` conditions on many combinations at once.

A combination is given by its codes: for each axis, the index of its value. The arrays of codes broadcast, so
a step of a condition costs only as much as the axes that it relates.
"""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...kernels import expressions
from ...kernels.axes import Settings
from ..parsing.conditions import COMPARISONS, Condition
from ..parsing.errors import SpecError
from ..parsing.values import Axes

Codes = Mapping[str, np.ndarray]

_EXACT_BELOW = 2**53  # a double holds every integer below this
# Work bounds the time that a spec can take, alike on every machine. Its unit is about a nanosecond.
_CALL_WORK = 8_000
_PYTHON_WORK = 300  # of a step on one of Python's numbers
_DIVISION_WORK = 16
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
    """Matches all rules at once. A set of rules is an integer with a bit for each."""

    def __init__(self, rules: Sequence[Axes], values: Axes) -> None:
        self.axes = {name for rule in rules for name in rule}
        self._every = 2 ** len(rules) - 1
        self._dtype = np.min_scalar_type(self._every)
        self._naming: dict[str, int] = {}
        self._admitting: dict[str, np.ndarray] = {}  # for each value, the rules that list it or omit its axis
        for name in self.axes:
            self._naming[name] = sum(1 << index for index, rule in enumerate(rules) if name in rule)
            omitting, admitting = self._every ^ self._naming[name], {}
            for index, rule in enumerate(rules):
                for value in rule.get(name, ()):
                    admitting[value] = admitting.get(value, omitting) | 1 << index
            self._admitting[name] = np.array(
                [admitting.get(one, omitting) for one in values[name]], self._dtype
            )

    def matching(self, codes: Codes, count: int, pending: Collection[str] = ()) -> np.ndarray:
        """For each of `count` combinations, the rules that agree with it and name no `pending` axis."""
        undecided = reduce(operator.or_, (self._naming.get(name, 0) for name in pending), 0)
        rules = np.full(count, self._every ^ undecided, self._dtype)
        for name in self.axes.intersection(codes):
            rules &= self._admitting[name][codes[name]]
        return rules


class Where:
    """Gives the verdicts that Python would: integers are exact, and `and` and `or` stop early.

    A condition is evaluated in doubles, and again in Python's numbers if a double may have been wrong.
    """

    def __init__(self, conditions: Sequence[Condition], values: Axes) -> None:
        self.conditions = conditions
        self.work_left = math.inf
        self.exact: dict[str, np.ndarray] = {}
        self.doubles: dict[str, np.ndarray] = {}
        variables = {name: one for condition in conditions for name, one in condition.variables.items()}
        for name, variable in variables.items():
            column = variable.values(values[variable.axis.name])
            self.exact[name] = np.array(column, dtype=object)
            if variable.has_words:
                column = [None if isinstance(value, str) else value for value in column]
            self.doubles[name] = np.array(column, dtype=float)  # None becomes NaN

    def holds(
        self, condition: Condition, codes: Codes, reached: np.ndarray, strict: bool = True
    ) -> np.ndarray:
        """Which of the `reached` combinations meet the condition.

        One at which it has no value, as after a division by zero, raises `SpecError` if `strict`, or fails.
        """
        with np.errstate(all="ignore"):
            evaluation = _Evaluation(self, condition, codes)
            true = evaluation.truth(condition.tree, reached, exact=False)
            if evaluation.failures:
                evaluation = _Evaluation(self, condition, codes)
                true = evaluation.truth(condition.tree, reached, exact=True)
        for node, failed in evaluation.failures:
            if strict:
                raise evaluation.error(node, failed)
            true = true & ~failed
        return true

    def spend(self, count: int, work_each: int = 1) -> None:
        """Charges a step on `count` combinations to `work_left`."""
        self.work_left -= _CALL_WORK + count * work_each
        if self.work_left < 0:
            cause = "these take too long to try on so many combinations; shorten an axis"
            if self.conditions:
                raise SpecError(f"{cause}, or put the strictest condition first", "where")
            raise SpecError(cause, "exclude")


class _Evaluation:
    """One pass over a condition's tree: in doubles, or if `exact` in Python's numbers."""

    def __init__(self, where: Where, condition: Condition, codes: Codes) -> None:
        self._where, self._condition, self._codes = where, condition, codes
        self.failures: list[tuple[ast.expr, np.ndarray]] = []  # each step that lacks a value, and where

    def truth(self, node: ast.expr, reached: np.ndarray, exact: bool) -> np.ndarray:
        """Which of the `reached` combinations make a node true."""
        self._where.spend(reached.size)
        match node:
            case ast.BoolOp(ast.And(), parts):
                for part in parts:
                    reached = self.truth(part, reached, exact)
                return reached
            case ast.BoolOp(ast.Or(), parts):
                false = reached
                for part in parts:
                    false = false ^ self.truth(part, false, exact)
                return reached ^ false
            case ast.UnaryOp(ast.Not(), part):
                return reached ^ self.truth(part, reached, exact)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [right]) if self._has_words(left, right):
                true = COMPARISONS[type(op)](self._word(left, reached), self._word(right, reached))
                self._where.spend(true.size, _PYTHON_WORK // 5)
                return reached & true
            case ast.Compare(left, [op], [right]):
                sides = self._number(left, reached, exact), self._number(right, reached, exact)
                return reached & COMPARISONS[type(op)](*sides)
        raise AssertionError("reading admits nothing else")

    def _has_words(self, left: ast.expr, right: ast.expr) -> bool:
        """Whether a comparison may meet words. Reading has put the axis on the left."""
        is_word = isinstance(right, ast.Constant) and isinstance(right.value, str)
        return is_word or (isinstance(left, ast.Name) and self._condition.variables[left.id].has_words)

    def _word(self, node: ast.expr, reached: np.ndarray) -> np.ndarray:
        match node:
            case ast.Constant(word):
                return np.array([word], dtype=object)
            case ast.Name(name):
                column = self._column(name, exact=True)
                self._require(node, column != np.array(None), reached)
                return column
        return self._number(node, reached, exact=True)

    def _number(self, node: ast.expr, reached: np.ndarray, exact: bool) -> np.ndarray:
        """A node's values, which are right at the `reached` combinations and anything at the others."""
        match node:
            case ast.Name(name):
                function, operands = operator.pos, [self._column(name, exact)]
            case ast.Constant(int() | float() as value):
                number = np.array([value], object) if exact else np.array([min(value, _EXACT_BELOW)], float)
                function, operands = operator.pos, [number]
            case _:
                function, parts = expressions.step_of(node)
                operands = [self._number(part, reached, exact) for part in parts]
        step = partial(self._step, function, exact)
        result = step(*operands) if len(operands) == 1 else reduce(step, operands)
        self._require(node, result == result if exact else np.abs(result) < _EXACT_BELOW, reached)
        return result

    def _step(self, function: Callable[..., Any], exact: bool, *operands: np.ndarray) -> np.ndarray:
        count = np.broadcast(*operands).size
        if exact:
            self._where.spend(count, _PYTHON_WORK)
            return np.asarray(np.frompyfunc(partial(_or_nan, function), len(operands), 1)(*operands))
        self._where.spend(count, _DIVISION_WORK if function in _DIVISIONS else len(operands))
        return _IN_DOUBLES.get(function, function)(*operands)

    def _column(self, name: str, exact: bool) -> np.ndarray:
        columns = self._where.exact if exact else self._where.doubles
        return columns[name][self._codes[self._condition.variables[name].axis.name]]

    def _require(self, node: ast.expr, has_value: np.ndarray, reached: np.ndarray) -> None:
        if not has_value.all() and (reached & ~has_value).any():
            self.failures.append((node, reached & ~has_value))

    def error(self, node: ast.expr, failed: np.ndarray) -> SpecError:
        """Says why a step has no value at the first combination where it failed."""
        condition = self._condition
        values = {
            name: np.broadcast_to(self._column(name, exact=True), failed.shape).item(int(failed.argmax()))
            for name in condition.variables
        }
        if isinstance(node, ast.Name) and values[node.id] is None:
            cause = f"the spec leaves {condition.variables[node.id].axis.name} to the planner"
            return condition.error(f"{cause}, so a condition cannot use {node.id}; give it under axes")
        try:
            expressions.value_of(node, values, condition.text)
        except ValueError as error:
            at = ", ".join(f"{name} = {value}" for name, value in values.items() if value is not None)
            return condition.error(f"at {at}, {error}" if at else str(error))
        raise AssertionError("the step has no value here")


def holds_at(condition: Condition, settings: Settings) -> bool:
    """The verdict on one point. Raises `SpecError` if there is none."""
    where = Where([condition], {name: [settings.get(name)] for name in condition.axes})
    return bool(where.holds(condition, dict.fromkeys(condition.axes, np.zeros(1, int)), np.ones(1, bool))[0])


def _or_nan(function: Callable[..., Any], *operands: Any) -> expressions.Number:
    try:
        return expressions.bounded(function(*operands))
    except (ArithmeticError, TypeError, ValueError):
        return math.nan
