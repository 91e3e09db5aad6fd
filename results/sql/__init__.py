"""Loads the SQL files of this folder, in which `$name` stands for a fragment of SQL."""

import re
from collections.abc import Iterable
from pathlib import Path
from string import Template


def _text(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sql").read_text("utf-8")


def names_in(name: str) -> set[str]:
    """The words of a file's SQL, among which are the columns that it names."""
    return set(re.findall(r"\w+", re.sub("--.*", "", _text(name))))


def load(name: str, /, **fragments: object) -> str:
    """The file's SQL with the fragments filled in. The items of a list or tuple are joined by commas."""
    return Template(_text(name)).substitute(
        {key: ", ".join(one) if isinstance(one, list | tuple) else one for key, one in fragments.items()}
    )


def literal(value: object) -> str:
    """A value as SQL, for a view's definition, which takes no parameters."""
    if isinstance(value, str):
        return "'{}'".format(value.replace("'", "''"))
    return "NULL" if value is None else str(value)


def one_of(values: Iterable[object]) -> str:
    """The right side of an IN, which may not be empty."""
    return f"({', '.join(map(literal, values)) or 'NULL'})"
