"""Clears the cells of a crossing's array in which a condition fails, without a visit to each.

Each name is an array along its axis's dimension, so a step costs only as much as the axes that it relates.
Steps are taken in doubles, which hold every integer below 2**53. Where a cell that counts meets a larger
value or none, the condition is taken again in Python's numbers. The verdicts are those of `Condition.holds`.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ..kernels import expressions
from ..kernels.axes import Value
from .parsing.conditions import COMPARISONS, Condition

Block = tuple[slice, ...]
Columns = Mapping[str, tuple[int, Sequence[Value | None]]]  # an axis's dimension, and its values along it

_BLOCK_CELLS = 2**17  # keeps a step's arrays in the CPU's cache
_EXACT_BELOW = 2**53
# Work bounds the time that it takes to refuse a spec. Its unit is about a nanosecond.
_MAX_WORK = 3_000_000_000
_STEP_WORK = 8_000
_CELL_WORK = 1
_DIVISION_WORK = 15
_PYTHON_WORK = 300

_IN_DOUBLES: dict[Callable[..., Any], Callable[..., Any]] = {
    expressions.divide: np.divide,
    expressions.power: np.float_power,  # C's pow, as in Python; np.power may differ in the last bit
    min: lambda *operands: reduce(np.minimum, operands),
    max: lambda *operands: reduce(np.maximum, operands),
    math.ceil: np.ceil,
    math.floor: np.floor,
}
_DIVISIONS = (operator.floordiv, operator.mod, expressions.power, expressions.FUNCTIONS["ceil_div"][0])


def blocks(shape: Sequence[int]) -> Iterator[Block]:
    """An array's parts in order, each small enough to work on."""
    inner = math.prod(shape[1:])
    step = max(_BLOCK_CELLS // max(inner, 1), 1)
    for start in range(0, shape[0], step):
        for rest in blocks(shape[1:]) if inner > _BLOCK_CELLS else [(slice(None),) * len(shape[1:])]:
            yield slice(start, start + step), *rest


class _Unsure(Exception):
    """With the cells at which a step has no value, or none that a double holds."""


class Where:
    def __init__(self, conditions: Sequence[Condition], columns: Columns, ndim: int) -> None:
        self._conditions = conditions
        self._dimension: dict[str, int] = {}
        self._values: dict[str, np.ndarray] = {}
        self._doubles: dict[str, np.ndarray] = {}
        self._worded: set[str] = set()
        for condition in conditions:
            for name in condition.variables:
                if name not in self._values:
                    self._add(name, condition, columns, ndim)
        self._work = 0
        self._block: Block = ()
        self.last = conditions[0]  # the furthest that any cell has come

    def _add(self, name: str, condition: Condition, columns: Columns, ndim: int) -> None:
        variable = condition.variables[name]
        dimension, column = columns[variable.axis.name]
        if all(value is None for value in column):
            cause = f"the spec leaves {variable.axis.name} to the planner, so a condition cannot use {name}"
            raise condition.fault(f"{cause}; give it under axes")
        if variable.side or variable.is_truth:
            column = list(map(variable.of, column))
        shape = [-1 if other == dimension else 1 for other in range(ndim)]
        self._dimension[name] = dimension
        self._values[name] = np.array(column, dtype=object).reshape(shape)
        if variable.has_words:
            self._worded.add(name)
            column = [None if isinstance(value, str) else value for value in column]
        self._doubles[name] = np.array(column, dtype=float).reshape(shape)  # None becomes NaN

    def clear(self, kept: np.ndarray) -> Iterator[int]:
        """Gives the number of cells that are left in each block, as it is done."""
        for self._block in blocks(kept.shape):
            cells = kept[self._block]
            for condition in self._conditions:
                if not cells.any():
                    break
                self.last = max(self.last, condition, key=lambda one: one.index)
                cells &= self._verdicts(condition, cells)
                if self._work > _MAX_WORK:
                    cause = "the conditions take too long to try on so many crossings"
                    raise condition.fault(f"{cause}; shorten an axis, or put the strictest condition first")
            yield int(np.count_nonzero(cells))

    def _verdicts(self, condition: Condition, cells: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            try:
                return self._truth(condition.tree, cells, exact=False)
            except _Unsure:
                pass
            try:
                return self._truth(condition.tree, cells, exact=True)
            except _Unsure as unsure:
                cell = int(unsure.args[0].argmax())
        columns = {name: self._column(self._values, name) for name in condition.variables}
        condition.holds_for(
            {name: np.broadcast_to(one, cells.shape).item(cell) for name, one in columns.items()}
        )
        raise AssertionError("a condition has no value at this cell, and says why")

    def _truth(self, node: ast.expr, reached: np.ndarray, exact: bool) -> np.ndarray:
        """Those of the `reached` cells at which the node is true."""
        self._work += _STEP_WORK + _CELL_WORK * reached.size
        match node:
            case ast.BoolOp(ast.And(), parts):
                return reduce(lambda true, part: self._truth(part, true, exact), parts, reached)
            case ast.BoolOp(ast.Or(), parts):
                false = reduce(lambda rest, part: rest ^ self._truth(part, rest, exact), parts, reached)
                return reached ^ false
            case ast.UnaryOp(ast.Not(), part):
                return reached ^ self._truth(part, reached, exact)
            case ast.Compare(left, [op], [right]):
                # Reading puts the axis on the left of a word.
                has_word = getattr(left, "id", "") in self._worded or isinstance(
                    getattr(right, "value", 0), str
                )
                if has_word and isinstance(op, ast.Eq | ast.NotEq):
                    sides = [self._word(side, reached) for side in (left, right)]
                else:
                    sides = [self._number(side, reached, exact) for side in (left, right)]
                true = COMPARISONS[type(op)](*sides)
                self._work += _PYTHON_WORK // 5 * np.size(true) * (sides[0].dtype == object)
                return reached & true
        raise AssertionError("reading admits nothing else")

    def _word(self, node: ast.expr, reached: np.ndarray) -> np.ndarray:
        match node:
            case ast.Constant(word):
                return np.array([word], dtype=object)
            case ast.Name(name):
                column = self._column(self._values, name)
                _require(column != np.array(None), reached)
                return column
        return self._number(node, reached, exact=True)

    def _number(self, node: ast.expr, reached: np.ndarray, exact: bool) -> np.ndarray:
        """Right at the `reached` cells, and anything at the others."""
        function: Callable[..., Any]
        work = _PYTHON_WORK if exact else _CELL_WORK
        match node:
            case ast.Name(name):
                function, operands = (
                    operator.pos,
                    [self._column(self._values if exact else self._doubles, name)],
                )
            case ast.Constant(int() | float() as value):
                number = value if exact else float(min(value, _EXACT_BELOW))
                function, operands = operator.pos, [np.array([number], dtype=object if exact else float)]
            case _:
                function, parts = expressions.step_of(node)
                operands = [self._number(part, reached, exact) for part in parts]
                work += _DIVISION_WORK * (function in _DIVISIONS) + len(parts)
        if exact:
            result = np.asarray(np.frompyfunc(partial(_or_nan, function), len(operands), 1)(*operands))
            _require(result == result, reached)
        else:
            result = np.asarray(_IN_DOUBLES.get(function, function)(*operands))
            _require(np.abs(result) < _EXACT_BELOW, reached)
        self._work += _STEP_WORK + work * result.size
        return result

    def _column(self, arrays: Mapping[str, np.ndarray], name: str) -> np.ndarray:
        dimension = self._dimension[name]
        return arrays[name][(slice(None),) * dimension + (self._block[dimension],)]


def _require(is_sure: np.ndarray, reached: np.ndarray) -> None:
    if not is_sure.all() and (unsure := reached & ~is_sure).any():
        raise _Unsure(unsure)


def _or_nan(function: Callable[..., Any], *operands: Any) -> expressions.Number:
    try:
        return expressions.bounded(function(*operands))
    except (ArithmeticError, TypeError, ValueError):
        return math.nan
