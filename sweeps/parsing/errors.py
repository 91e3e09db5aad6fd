"""What is wrong with a spec, and under which of its keys."""

import re
from collections.abc import Collection

from pydantic import ValidationError

from ...kernels.axes import suggest
from ...kernels.errors import BadInput

Keys = tuple[str | int, ...]

_WRONG_KIND = {
    "dict_type": "expected `key: value` pairs here",
    "model_type": "expected `key: value` pairs here",
    "string_type": "expected text here",
    "too_long": "this may have at most {max_length} entries",
}
_TRANSPOSE = r"(trans|transposed?|op|t)[ _]?[ab]|[ab][ _]?(trans|transposed?|t)"


class SpecError(BadInput):
    """A cause and the keys that lead to it. Whoever knows the file turns the keys into a line."""

    def __init__(self, cause: str, *keys: str | int) -> None:
        super().__init__(cause, *keys)
        self.cause = cause
        self.keys: Keys = keys

    def __str__(self) -> str:
        where = ".".join(key[:80] for key in self.keys if isinstance(key, str) and key.isidentifier())
        return f"{where}: {self.cause}" if where else self.cause

    @classmethod
    def first_of(cls, error: ValidationError) -> "SpecError":
        first = error.errors(include_url=False, include_input=False)[0]
        keys, raised = first["loc"], first.get("ctx", {}).get("error")
        if isinstance(raised, SpecError):
            return cls(raised.cause, *keys, *raised.keys)
        if first["type"] == "missing":
            return cls(f"the key {keys[-1]} is missing", *keys[:-1])
        known = _WRONG_KIND.get(first["type"], "").format_map(first.get("ctx", {}))
        return cls(str(raised or known or first["msg"]), *keys)


def unknown(key: object, valid: Collection[str], kind: str = "key") -> str:
    """The cause to give for a key that is not among the valid ones."""
    text = str(key)[:80]
    if ":" in text:
        hint = "put a space after the colon"
    elif text.count(")") > text.count("("):
        hint = "inside braces, put quotes around an expression that has a comma"
    elif "layout" in valid and re.fullmatch(_TRANSPOSE, text.lower()):
        # Row-major and column-major libraries mean opposite things by a transpose, so it is not guessed.
        hint = "give A's and B's letters as one `layout`, such as tn, where K is contiguous in both"
    elif "groups" in valid and text.lower() in ("tensor_parallel", "tp"):
        hint = "it goes beside the model, as in cases: {model: config.json, tensor_parallel: 8}"
    else:
        return f"unknown {kind} {text!r}{suggest(text, valid, 'valid one')}"
    return f"unknown {kind} {text!r}; {hint}"
