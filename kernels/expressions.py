"""Plain arithmetic over named numbers, as sizes and conditions use it. It is parsed, never executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from .axes import suggest
from .hardware import ceil_div

Number = int | float

MAX_CHARACTERS = 500
MAX_DEPTH = 100
MAX_BITS = 128  # far above any size or work count, and small enough that every step is instant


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


def names(text: str) -> set[str]:
    """The variables in an expression. Raises ValueError if it is not plain arithmetic."""
    return names_in(_parse(text))


def canonical(text: str) -> str:
    """One spelling for an expression, however it was spaced."""
    return ast.unparse(_parse(text))


def evaluate(text: str, variables: Mapping[str, Any]) -> Number:
    """An expression's value, or a ValueError with the cause. `/` gives an int where it is exact."""
    return value_of(_parse(text), variables, text)


def value_of(node: ast.expr, variables: Mapping[str, Any], text: str) -> Number:
    """The value of a part of the expression `text`, or a ValueError with the cause."""
    try:
        return _value(node, variables)
    except ZeroDivisionError:
        raise ValueError(f"{text!r} divides by zero") from None
    except OverflowError:
        raise ValueError(f"{text!r} is too large: a step of it passes 2**{MAX_BITS}") from None
    except ValueError as error:
        raise ValueError(f"{text!r} has no value: {error}") from None


def as_python(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"an expression has at most {MAX_CHARACTERS} characters, and this has {len(text)}")
    # Python refuses 010, which is ten everywhere else in a spec.
    return re.sub(r"(?<![\w.])0+(?=[0-9])", "", " ".join(text.replace("×", "*").split()))


def syntax_tree(source: str) -> ast.expr | None:
    try:
        return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@lru_cache(maxsize=1024)
def _parse(text: str) -> ast.expr:
    source = as_python(text)
    # Python would skip a comment, and warn about a string's escapes.
    tree = None if re.search(r"[#'\"]", source) else syntax_tree(source)
    if not tree:
        raise ValueError(f"{text!r} is not arithmetic; {_ALLOWED}")
    names_in(tree)
    return tree


def names_in(node: ast.expr, depth: int = 0) -> set[str]:
    """The variables in a tree. Raises ValueError unless it is plain arithmetic."""
    if depth > MAX_DEPTH:
        raise ValueError(f"an expression has at most {MAX_DEPTH} operations in a row")
    match node:
        case ast.Constant(value) if type(value) in (int, float):
            return set()
        case ast.Name(name):
            return {name}
    _, operands = step_of(node)
    return set().union(*(names_in(operand, depth + 1) for operand in operands))


def _value(node: ast.expr, variables: Mapping[str, Any]) -> Number:
    match node:
        case ast.Constant(int() | float() as value):
            pass
        case ast.Name(name):
            if name not in variables:
                raise ValueError(f"{name!r} is not defined{suggest(name, variables, 'name')}")
            value = variables[name]
            if not isinstance(value, int | float):
                raise ValueError(f"{name} is {value!r}, not a number")
        case _:
            function, operands = step_of(node)
            value = function(*(_value(operand, variables) for operand in operands))
    return bounded(value)


def step_of(node: ast.expr) -> tuple[Callable[..., Number], list[ast.expr]]:
    """The function that an operator or a call stands for, and its operands. Raises ValueError for others."""
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], [operand]
        case ast.Call(ast.Name(name), operands, []):
            if name not in _FUNCTIONS:
                raise ValueError(f"there is no function {name!r}{suggest(name, _FUNCTIONS)}")
            function, wanted = _FUNCTIONS[name]
            if len(operands) != wanted and (wanted or len(operands) < 2):
                count = {1: "one argument", 2: "two arguments", None: "two or more arguments"}[wanted]
                raise ValueError(f"{name} takes {count}, not {len(operands)}")
            return function, operands
        case ast.BinOp(op=ast.BitXor()):
            raise ValueError("^ is not an operator here; write a power as **")
    raise ValueError(f"only plain arithmetic is allowed; {_ALLOWED}")


def bounded(value: Number) -> Number:
    if not abs(value) <= 2**MAX_BITS:
        raise OverflowError
    return value
