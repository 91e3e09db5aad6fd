"""Reads a spec's `where` against its axes, into steps that `grid/filters.py` evaluates.

Logic stands above comparisons, and these above plain arithmetic. All logic is written with `all` and `not_`.
"""

import ast
import keyword
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from operator import eq, ge, gt, le, lt, ne, not_, pos
from typing import Any, NamedTuple

from ...kernels import expressions
from ...kernels.axes import TRUTHS, Axis, Integer, Shape, ShapeAxis, Switch, Value, suggest
from ...kernels.expressions import Step
from .errors import SpecError, under
from .values import Axes, Constant

_COMPARISONS = {ast.Eq: eq, ast.NotEq: ne, ast.Lt: lt, ast.LtE: le, ast.Gt: gt, ast.GtE: ge}
# Values that Python would not take for a name: a shape, or a keyword such as `global`.
_KEYWORDS = sorted(set(keyword.kwlist) - {"and", "or", "not", "in", "is", "if", "else", "True", "False"})
_SHAPE = "[0-9]+ ?[xX] ?[0-9]+ ?[xX] ?[0-9]+"
_NO_NAME = re.compile(rf"""('[^']*'|"[^"]*")|\b(?:{_SHAPE}|{"|".join(_KEYWORDS)})\b""")
_ALLOWED = "use arithmetic, == != < <= > >=, in [...], and, or, not"


@dataclass(frozen=True)
class Word:
    """A value that is no number. It can be equal to another, and any other operation on it fails."""

    text: str

    def __float__(self) -> float:
        return math.nan


class Variable(NamedTuple):
    """What a name in a condition stands for: an axis, or one dimension of its shapes."""

    axis: Axis
    dimension: str | None = None

    def operand(self, value: Value | None) -> float | Word:
        """A value of the axis as a condition sees it. NaN stands for one that is left to the planner."""
        if not isinstance(value, str):
            return math.nan if value is None else value
        if self.dimension:
            return int(re.findall(f"{self.dimension}([0-9]+)", value)[0])
        return TRUTHS[value] if isinstance(self.axis, Switch) else Word(value)


@dataclass(frozen=True)
class Condition:
    index: int
    text: str
    step: Step
    variables: Mapping[str, Variable]
    axes: set[str]


def _parse(text: str) -> ast.expr:
    tree = expressions.syntax_tree(text, partial(_NO_NAME.sub, lambda found: found[1] or repr(found[0])))
    if not tree or re.search("[&|]", text):
        raise ValueError(f"{text!r} is not a condition; {_ALLOWED}; inside [ ], quote one that has a comma")
    return tree


class ConditionReader:
    def __init__(self, axes: Collection[Axis], values: Axes, overridden: Collection[str]) -> None:
        """`values` are those of a kernel's own axes, and tell what kind each axis is."""
        self._overridden = overridden
        self._words = {name: [one for one in values[name] if isinstance(one, str)] for name in values}
        self._variables: dict[str, Variable] = {}
        for axis in axes:
            for name in Shape._fields if isinstance(axis, ShapeAxis) else ():
                self._variables[f"{axis.name}_{name}".removeprefix("shape_")] = Variable(axis, name)
            is_switch = all(one in (0, 1, "true", "false") for one in values.get(axis.name, [None]))
            self._variables[axis.name] = Variable(Switch(axis.name, "") if is_switch else axis)

    def read(self, index: int, text: str) -> Condition:
        self._used: dict[str, Variable] = {}
        self._bare_words: dict[Any, str] = {}
        try:
            with under("where", index):
                step = self._truth(tree := _parse(text))
        except RecursionError:
            raise SpecError("this has too many operations in a row", "where", index) from None
        # A bare word is known by its axis's values, which --set may have taken away. Quoted, it reads back.
        for node, word in self._bare_words.items() if self._overridden else ():
            node.id, node.value = repr(word), word
            text = ast.unparse(tree)
        return Condition(index, text, step, self._used, {one.axis.name for one in self._used.values()})

    def _truth(self, node: ast.expr) -> Step:
        match node:
            case ast.BoolOp(op, parts):
                steps = list(map(self._truth, parts))
                is_none = Step(all, [Step(not_, [step]) for step in steps])
                return Step(all, steps) if isinstance(op, ast.And) else Step(not_, [is_none])
            case ast.UnaryOp(ast.Not(), part):
                return Step(not_, [self._truth(part)])
            case ast.Compare(left, ops, others):
                return Step(all, list(map(self._comparison, [left, *others], ops, others)))
            case ast.Constant(bool() as truth) | ast.Name("true" | "false" as truth):
                return Step(ne, [truth in (True, "true"), 0])
            case ast.Name(name) if isinstance(self._use(name).axis, Switch):
                return Step(ne, [name, 0])
        raise ValueError(f"{ast.unparse(node)!r} is neither true nor false; {_ALLOWED}")

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Step:
        match op, right:
            case ast.In() | ast.NotIn(), ast.List(items) | ast.Tuple(items) | ast.Set(items) if items:
                is_absent = Step(all, [self._comparison(left, ast.NotEq(), item) for item in items])
                return Step(not_, [is_absent]) if isinstance(op, ast.In) else is_absent
            case ast.In() | ast.NotIn() | ast.Is() | ast.IsNot(), _:
                raise ValueError("write == or != to compare, or `in` and a list, as in ilp in [1, 2, 4]")
            case ast.Eq() | ast.NotEq(), _:
                for one, other in ((left, right), (right, left)):
                    name = getattr(one, "id", "")
                    if name in self._variables and (value := self._value_for(name, other)) is not None:
                        return Step(_COMPARISONS[type(op)], [name, value])
        return Step(_COMPARISONS[type(op)], [self._number(left), self._number(right)])

    def _value_for(self, name: str, node: ast.expr) -> Any:
        """What an axis of words or a switch is compared with. None where the two sides are numbers."""
        variable = self._use(name)
        is_own, words = isinstance(variable.axis, Constant), self._words.get(name, ())
        is_quoted = isinstance(node, ast.Constant) and isinstance(node.value, str)
        text = str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
        is_axis = isinstance(node, ast.Name) and text in self._variables
        if isinstance(variable.axis, Switch):
            return None if is_axis else TRUTHS.get(text.lower())
        if not (self._has_words(name) or (is_quoted and is_own)):
            return None
        if is_axis and self._has_words(text):
            self._use(text)
            return text
        if is_own and not is_quoted:
            if text not in words and (is_axis or not isinstance(node, ast.Name)):
                return self._number(node)
            if text not in words and name not in self._overridden:
                raise ValueError(f"{text!r} is not a value of {name}{suggest(text, words)}")
            self._bare_words |= {node: text}
        return variable.operand(variable.axis.parse(text))

    def _has_words(self, name: str) -> bool:
        axis, dimension = self._variables[name]
        return not (dimension or isinstance(axis, Integer | Switch)) and bool(self._words.get(name, True))

    def _number(self, node: ast.expr) -> Step:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            raise ValueError(f"{node.value!r} is not a number; only an axis of words can be equal to it")
        names: set[str] = set()
        term = expressions.term_of(node, names)
        for name in sorted(names):
            axis = self._use(name).axis
            if self._has_words(name) and not isinstance(axis, Constant):
                raise ValueError(f"{name} is not a number; compare it with ==, != or in")
        return term if isinstance(term, Step) else Step(pos, [term])  # which fails on a word

    def _use(self, name: str) -> Variable:
        if name not in self._variables:
            raise ValueError(f"unknown name {name!r}{suggest(name, self._variables, 'valid one')}")
        return self._used.setdefault(name, self._variables[name])
