"""A spec's `where`: reads each condition against the axes. `grid/filters.py` evaluates them.

Comparisons, and, or and not stand above plain arithmetic, and never inside it. Reading leaves a tree in which
every comparison has two sides, and every value of an axis has its canonical spelling.
"""

import ast
import keyword
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...kernels import expressions
from ...kernels.axes import Axis, Integer, Shape, ShapeAxis, Switch, Value, suggest
from .errors import SpecError
from .values import Axes, Constant

MAX_CONDITIONS = 200
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_QUOTED = r"""'[\w .*]*'|"[\w .*]*\""""
# Values that Python would not take for a name: a shape, or a keyword such as `global`.
_KEYWORDS = sorted(set(keyword.kwlist) - {"and", "or", "not", "in", "is", "if", "else", "True", "False"})
_NO_NAME = rf"\b(?:[0-9]+ ?[xX] ?[0-9]+ ?[xX] ?[0-9]+|{'|'.join(_KEYWORDS)})\b"
_MISTAKES = {
    "&": "write `and` for &&",
    r"\|": "write `or` for ||",
    "!(?!=)": "write `not` for !",
    "=[<>]": "write <= or >=",
    "(?<![=!<>])=(?!=)": "write == to compare",
}
_ALLOWED = "use arithmetic, == != < <= > >=, in [...], and, or, not"


@dataclass(frozen=True)
class Variable:
    """What a name in a condition stands for: an axis, or one dimension of a shape."""

    axis: Axis
    dimension: str | None = None
    has_numbers: bool = True
    has_words: bool = False
    is_truth: bool = False

    def values(self, of_axis: Sequence[Value | None]) -> Sequence[Value | None]:
        """Its value for each of these values of its axis."""
        if self.dimension:
            pattern = re.compile(f"{self.dimension}([0-9]+)")
            return [shape and int(pattern.findall(str(shape))[0]) for shape in of_axis]
        if self.is_truth:
            return [value == "true" if isinstance(value, str) else value for value in of_axis]
        return of_axis


@dataclass(frozen=True)
class Condition:
    text: str
    tree: ast.expr
    variables: Mapping[str, Variable]
    index: int

    @cached_property
    def axes(self) -> set[str]:
        return {variable.axis.name for variable in self.variables.values()}

    def error(self, cause: str) -> SpecError:
        return SpecError(cause, "where", self.index)


def read_conditions(
    texts: Sequence[str], axes: Collection[Axis], values: Axes, overridden: Collection[str]
) -> list[Condition]:
    """Reads the conditions. `values` are those of a kernel's own axes, and tell what kind each axis is."""
    if len(texts) > MAX_CONDITIONS:
        raise SpecError(
            f"more than {MAX_CONDITIONS} conditions; list the points to keep under include", "where"
        )
    variables = {
        name if axis.name == "shape" else f"{axis.name}_{name}": Variable(axis, name)
        for axis in axes
        if isinstance(axis, ShapeAxis)
        for name in Shape._fields
    }
    variables |= {axis.name: _variable(axis, values.get(axis.name, ())) for axis in axes if texts}
    conditions = []
    for index, text in enumerate(texts):
        reader = _Reader(variables, values, overridden)
        try:
            tree = reader.condition(_parse(text))
        except ValueError as error:
            raise SpecError(str(error), "where", index) from None
        except RecursionError:
            raise SpecError("this has too many operations in a row", "where", index) from None
        # A bare word is known by its axis's values, which --set may have taken away. Quoted, it reads back.
        kept = ast.unparse(tree) if overridden and reader.has_own_word else text
        conditions.append(Condition(kept, tree, reader.used, index))
    return conditions


def _variable(axis: Axis, values: Sequence[Value]) -> Variable:
    if isinstance(axis, Switch) or (values and all(value in ("true", "false") for value in values)):
        return Variable(Switch(axis.name, ""), is_truth=True)
    if isinstance(axis, Constant):
        is_truth = all(value in (0, 1) for value in values)
        return Variable(axis, has_words=str in set(map(type, values)), is_truth=is_truth)
    return Variable(axis, has_numbers=isinstance(axis, Integer), has_words=not isinstance(axis, Integer))


def _parse(text: str) -> ast.expr:
    source = expressions.as_python(text)
    bare = re.sub(_QUOTED, "", source)
    for pattern, instead in _MISTAKES.items():
        if re.search(pattern, bare):
            raise ValueError(f"{text!r} is not a condition; {instead}")
    if bare.count("(") > bare.count(")"):
        raise ValueError(f"{text!r} lacks a `)`; inside [ ], put quotes around a condition that has a comma")
    source = re.sub(f"({_QUOTED})|{_NO_NAME}", lambda found: found[1] or repr(found[0]), source)
    tree = None if re.search(r"[#'\"]", bare) else expressions.syntax_tree(source)
    if not tree:
        raise ValueError(f"{text!r} is not a condition; {_ALLOWED}")
    return tree


class _Reader:
    def __init__(self, variables: Mapping[str, Variable], values: Axes, overridden: Collection[str]) -> None:
        self._variables, self._values, self._overridden = variables, values, overridden
        self.used: dict[str, Variable] = {}
        self.has_own_word = False

    def condition(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.BoolOp(op, parts):
                return ast.BoolOp(op, [self.condition(part) for part in parts])
            case ast.UnaryOp(ast.Not(), part):
                return ast.UnaryOp(ast.Not(), self.condition(part))
            case ast.Compare(left, ops, others):
                return _joined(ast.And(), list(map(self._comparison, [left, *others], ops, others)))
            case ast.Constant(bool() as truth):
                return ast.Compare(ast.Constant(int(truth)), [ast.NotEq()], [ast.Constant(0)])
            case ast.Name("true" | "false" as word):
                return self.condition(ast.Constant(word == "true"))
            case ast.Name(name) if self._variable(name).is_truth:
                return ast.Compare(node, [ast.NotEq()], [ast.Constant(0)])
            case ast.Tuple():
                raise ValueError("a comma does not join conditions; write `and`, or one on each line")
        raise ValueError(f"{ast.unparse(node)!r} is neither true nor false; compare it with something")

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
        match op, right:
            case ast.In(), ast.List(items) | ast.Tuple(items) | ast.Set(items) if items:
                return _joined(ast.Or(), [self._comparison(left, ast.Eq(), item) for item in items])
            case ast.NotIn(), _:
                return ast.UnaryOp(ast.Not(), self._comparison(left, ast.In(), right))
            case ast.In(), _:
                raise ValueError("`in` takes a list of values, as in ilp in [1, 2, 4]")
            case ast.Is() | ast.IsNot(), _:
                raise ValueError("write == or != to compare")
            case ast.Eq() | ast.NotEq(), _:
                for axis, other in ((left, right), (right, left)):
                    value = self._value_for(axis.id, other) if isinstance(axis, ast.Name) else None
                    if value:
                        return ast.Compare(axis, [op], [value])
        return ast.Compare(self._number(left), [op], [self._number(right)])

    def _value_for(self, name: str, node: ast.expr) -> ast.expr | None:
        """What an axis of words or a switch is compared with. None where the two sides are numbers."""
        if name not in self._variables:
            return None
        variable = self._variable(name)
        axis = variable.axis
        is_quoted = isinstance(node, ast.Constant) and isinstance(node.value, str)
        text = str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
        other = self._variables.get(text) if isinstance(node, ast.Name) else None
        if variable.is_truth:
            is_word = not other and text.lower() in ("true", "yes", "on", "false", "no", "off")
            return ast.Constant(int(Switch(name, "").parse(text))) if is_word else None
        if not (variable.has_words or (is_quoted and isinstance(axis, Constant))):
            return None
        if other and other.has_words:
            self._variable(text)
            return node
        if isinstance(axis, Constant) and not is_quoted:
            words = [value for value in self._values[name] if isinstance(value, str)]
            if text not in words and (other or not text.isidentifier()):
                return self._number(node)
            if text not in words and name not in self._overridden:
                raise ValueError(f"{text!r} is not a value of {name}{suggest(text, words)}")
            self.has_own_word = True
        return ast.Constant(axis.parse(text))

    def _number(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            raise ValueError(f"{node.value!r} is not a number; only an axis of words can be equal to it")
        for name in sorted(expressions.names_in(node)):
            variable = self._variable(name)
            if not variable.has_numbers:
                parts = [
                    key for key, one in self._variables.items() if one.dimension and one.axis is variable.axis
                ]
                instead = f", or use {', '.join(parts)}" if parts else ""
                raise ValueError(f"{name} is not a number; compare it with ==, != or in{instead}")
        return node

    def _variable(self, name: str) -> Variable:
        if name == "sm_count":
            raise ValueError(
                "a condition cannot use sm_count, since a spec has the same points on every card"
            )
        if name == "label" and name not in self._variables:
            raise ValueError("a condition cannot use a label; remove a case with exclude: {label: NAME}")
        if name not in self._variables:
            raise ValueError(f"unknown name {name!r}{suggest(name, self._variables, 'valid one')}")
        return self.used.setdefault(name, self._variables[name])


def _joined(op: ast.boolop, parts: list[ast.expr]) -> ast.expr:
    return ast.BoolOp(op, parts) if len(parts) > 1 else parts[0]
