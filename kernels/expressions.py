"""Plain arithmetic over named numbers, as sizes and conditions use it. It is parsed, never executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .axes import suggest
from .hardware import ceil_div

Number = int | float

MAX_CHARACTERS = 500
MAX_DEPTH = 100
MAX_BITS = 128  # far above any size or work count, and small enough that every step is instant
_LIMIT = 2**MAX_BITS


def divide(a: Number, b: Number) -> Number:
    return a // b if isinstance(a, int) and isinstance(b, int) and a % b == 0 else a / b


def power(base: Number, exponent: Number) -> Number:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > MAX_BITS:
        raise OverflowError
    if base < 0 and exponent != int(exponent):
        raise ValueError("it takes a root of a negative number")
    return base**exponent


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
# Each with its number of arguments; None is two or more.
_FUNCTIONS: dict[str, tuple[Callable[..., Number], int | None]] = {
    "min": (min, None),
    "max": (max, None),
    "ceil": (math.ceil, 1),
    "floor": (math.floor, 1),
    "ceil_div": (ceil_div, 2),
}
_ALLOWED = f"use numbers, names, + - * / // % **, parentheses and {', '.join(_FUNCTIONS)}"


class Step(NamedTuple):
    """A function and its operands, each of which is a step, a name or a constant."""

    function: Callable[..., Any]
    operands: Sequence[Any]


def names(text: str) -> set[str]:
    """The variables in an expression. Raises ValueError if it is not plain arithmetic."""
    return set(_parse(text)[2])


def canonical(text: str) -> str:
    """One spelling for an expression, however it was spaced."""
    return ast.unparse(_parse(text)[0])


def evaluate(text: str, variables: Mapping[str, Any]) -> Number:
    """An expression's value, or a ValueError with the cause. `/` gives an int where it is exact."""

    def value(term: Any) -> Number:
        if isinstance(term, Step):
            return bounded(term.function(*map(value, term.operands)))
        if not isinstance(term, str):
            return term
        if term not in variables:
            raise ValueError(f"{term!r} is not defined{suggest(term, variables, 'name')}")
        if not isinstance(variables[term], int | float):
            raise ValueError(f"{term} is {variables[term]!r}, not a number")
        return bounded(variables[term])

    try:
        return value(_parse(text)[1])
    except ZeroDivisionError:
        raise ValueError(f"{text!r} divides by zero") from None
    except OverflowError:
        raise ValueError(f"{text!r} is too large: a step of it passes 2**{MAX_BITS}") from None


def syntax_tree(text: str, quote: Callable[[str], str] = str) -> ast.expr | None:
    """The tree of a text that is a Python expression with no comment. `quote` may rewrite its words first."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"an expression has at most {MAX_CHARACTERS} characters, and this has {len(text)}")
    # Python refuses 010, which is ten everywhere else in a spec.
    source = quote(re.sub(r"(?<![\w.])0+(?=[0-9])", "", " ".join(text.replace("×", "*").split())))
    try:
        return None if re.search(r"[#\\]", source) else ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[ast.expr, Step | str | Number, set[str]]:
    tree, found = syntax_tree(text), set[str]()
    if not tree:
        raise ValueError(f"{text!r} is not arithmetic; {_ALLOWED}")
    return tree, term_of(tree, found), found


def term_of(node: ast.expr, found: set[str], depth: int = 0) -> Step | str | Number:
    """A syntax tree as steps, whose names are added to `found`. Raises ValueError unless it is arithmetic."""
    if depth > MAX_DEPTH:
        raise ValueError(f"an expression has at most {MAX_DEPTH} operations in a row")
    match node:
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            if value > _LIMIT:
                raise ValueError(f"{value} is too large: it passes 2**{MAX_BITS}")
            return value
        case ast.Name(name):
            found.add(name)
            return name
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            function, operands = _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            function, operands = _OPERATORS[type(op)], [operand]
        case ast.Call(ast.Name(name), operands, []):
            if name not in _FUNCTIONS:
                raise ValueError(f"there is no function {name!r}{suggest(name, _FUNCTIONS)}")
            function, wanted = _FUNCTIONS[name]
            if len(operands) != wanted and (wanted or len(operands) < 2):
                count = {1: "one argument", 2: "two arguments", None: "two or more arguments"}[wanted]
                raise ValueError(f"{name} takes {count}, not {len(operands)}")
        case _:
            raise ValueError(f"only plain arithmetic is allowed; {_ALLOWED}")
    return Step(function, [term_of(operand, found, depth + 1) for operand in operands])


def bounded(value: Number) -> Number:
    if not abs(value) <= _LIMIT:
        raise OverflowError
    return value
