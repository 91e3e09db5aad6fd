"""Writes a live function out as a file's text, so that a notebook's function is hashed, stored and sent."""

import ast
import inspect
import os
import pickle
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from ..parsing.errors import SpecError
from .user_files import parse

MAX_PICKLED = 2**16
MIN_WHOLE_SECRET, MIN_PIECE, MIN_SECRET = 5, 7, 10  # characters; shorter text is in the environment by chance


def as_file(function: Any) -> tuple[str, str]:
    """The text, which has all that the function names from around it, and the function's name in it."""
    if not (plain := _beneath(function)) or plain.__name__ == "<lambda>":
        raise SpecError(f"{function!r} has no source of its own; pass a function that was made by `def`")
    name = plain.__name__
    return "\n".join(_statements(name, function, plain.__module__, {})), name


def _beneath(thing: Any) -> FunctionType | None:
    """Triton's decorators keep the function as `fn`, and Python's as `__wrapped__`."""
    while inner := getattr(thing, "__wrapped__", None) or getattr(thing, "fn", None):
        thing = inner
    return thing if isinstance(thing, FunctionType) else None


def _statements(name: str, value: Any, home: str, written: dict[str, Any]) -> Iterator[str]:
    """What gives `name` its value in another process. Functions of the module `home` are written out."""
    if name in written:
        if written[name] is not value:
            raise SpecError(f"the function and those that it calls mean two things by {name}; rename one")
        return
    written[name] = value
    if isinstance(value, ModuleType):
        yield f"import {value.__name__} as {name}"
    elif value is os.environ:
        yield f"from os import environ as {name}"
    elif (plain := _beneath(value)) and plain.__module__ == home and plain.__name__ != "<lambda>":
        try:
            text = textwrap.dedent(inspect.getsource(plain))
        except OSError:
            raise SpecError(f"Python has not kept the source of {name}; put it in a file") from None
        around = plain.__globals__ | dict(inspect.getclosurevars(plain).nonlocals)
        local = {*plain.__code__.co_varnames, *plain.__code__.co_cellvars}
        named = {node.id for node in ast.walk(parse(text, name)) if isinstance(node, ast.Name)}
        for used in sorted(around.keys() & named - local):
            yield from _statements(used, around[used], home, written)
        yield f"\n{text}"
        if name != plain.__name__:
            yield f"{name} = {plain.__name__}"
    else:
        yield _without_secrets(name, _binding(name, value, home))


def _without_secrets(name: str, binding: str) -> str:
    """Refuses a constant that holds the text of an environment variable, since it would go into the store."""
    for variable, text in os.environ.items() if " = " in binding else ():
        spellings = {repr(text)[1:-1], repr(os.fsencode(text))[2:-1]}
        is_whole = len(text) >= MIN_WHOLE_SECRET and binding == f"{name} = {text!r}"
        is_within = len(text) >= MIN_SECRET and any(one in binding.partition(" = ")[2] for one in spellings)
        pieces = [one for one in re.split(r"[\s,;:@/=&?]", text) if len(one) >= MIN_PIECE and text[0] != "/"]
        is_cut_out = any(repr(piece) in binding for piece in pieces)
        if (is_whole or is_within or is_cut_out) and not os.path.exists(text):  # noqa: PTH110 (a path is no secret)
            cause = f"the function uses {name}, which holds the value of the environment variable {variable}"
            remedy = f'read os.environ["{variable}"] inside the function'
            raise SpecError(f"{cause} and would be stored with the run; {remedy}")
    return binding


def _binding(name: str, value: Any, home: str) -> str:
    module, own_name = getattr(value, "__module__", None), getattr(value, "__name__", "")
    if module and module != home and getattr(sys.modules.get(module), own_name, None) is value:
        return f"from {module} import {own_name} as {name}"
    with suppress(ValueError, SyntaxError):
        ast.literal_eval(repr(value))
        return f"{name} = {value!r}"
    # Such as a dtype, or a list of Triton's configurations.
    with suppress(pickle.PickleError, TypeError, AttributeError, RuntimeError):
        pickled = b"" if hasattr(value, "nbytes") else pickle.dumps(value, protocol=4)
        if 0 < len(pickled) < MAX_PICKLED and home.encode() not in pickled:
            return f"{name} = __import__('pickle').loads({pickled!r})"
    cause = f"the function uses {name}, which is or holds an array, a class of your own or the like"
    raise SpecError(f"{cause}, and cannot be written out; put both in a file")
