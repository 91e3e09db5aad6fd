"""What is wrong with a spec, and under which of its keys."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import groupby

from pydantic import ValidationError

from ...kernels.axes import Shape, suggest
from ...kernels.errors import BadInput
from ...kernels.workloads import WORKLOADS

Keys = tuple[str | int, ...]

_WRONG_KIND = {
    "dict_type": "expected `key: value` pairs here",
    "model_type": "expected `key: value` pairs here",
    "string_type": "expected text here",
    "too_short": "this needs at least one entry",
    "too_long": "this may have at most {max_length} entries",
}
_NAME = r"(?!\d)\w{1,80}"
_TRANSPOSE = r"(trans|transposed?|op|t)[ _]?[ab]|[ab][ _]?(trans|transposed?|t)"


class Origin(str):
    """A key that leads out of the spec, as to a line of a CSV file."""


class SpecError(BadInput):
    """A cause and the keys that lead to it. Whoever knows the file turns the keys into a line."""

    def __init__(self, cause: str, *keys: str | int) -> None:
        super().__init__(cause, *keys)
        self.cause = cause
        self.keys: Keys = keys

    def __str__(self) -> str:
        shown = [key for key in self.keys if isinstance(key, Origin) or re.fullmatch(_NAME, str(key))]
        places = [".".join(map(str, run)) for _, run in groupby(shown, type)]
        return ": ".join([*places, self.cause])


@contextmanager
def under(*keys: str | int, about: str = "") -> Iterator[None]:
    """Makes a `SpecError` of any ValueError, with these keys before its own, and `about` before its cause."""
    try:
        yield
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        place, context = (*keys, *first["loc"]), first.get("ctx", {})
        if first["type"] == "missing":
            raise SpecError(f"the key {place[-1]} is missing", *place[:-1]) from None
        cause = context.get("error") or _WRONG_KIND.get(first["type"], "").format_map(context) or first["msg"]
        raise SpecError(str(getattr(cause, "cause", cause)), *place, *getattr(cause, "keys", ())) from None
    except SpecError as error:
        raise SpecError(about + error.cause, *keys, *error.keys) from None
    except ValueError as error:
        raise SpecError(about + str(error), *keys) from None


def unknown(key: object, valid: Collection[str], kind: str = "key", *, may_be_slip: bool = True) -> str:
    """The cause to give for a key that is not among the valid ones."""
    text, axes = str(key)[:80], (axis.name for workload in WORKLOADS.values() for axis in workload.axes)
    if ":" in text:
        hint = "put a space after the colon"
    elif text.count(")") > text.count("("):
        hint = "inside braces, put quotes around an expression that has a comma"
    elif "workload" in valid and "axes" in valid and text in (*axes, *Shape._fields):
        hint = "it is an axis, so indent it under axes"
    elif "layout" in valid and re.fullmatch(_TRANSPOSE, text.lower()):
        # Row-major and column-major libraries mean opposite things by a transpose, so it is not guessed.
        hint = "give A's and B's letters as one `layout`, such as tn, where K is contiguous in both"
    elif "groups" in valid and text.lower() in ("tensor_parallel", "tp"):
        hint = "it goes beside the model, as in cases: {model: config.json, tensor_parallel: 8}"
    elif not may_be_slip:
        hint = f"use one of {', '.join(valid)}"
    else:
        return f"unknown {kind} {text!r}{suggest(text, valid, 'valid one')}"
    return f"unknown {kind} {text!r}; {hint}"
