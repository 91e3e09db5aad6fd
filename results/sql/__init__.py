"""Loads the SQL files of this folder, in which `$name` stands for a fragment of SQL."""

from pathlib import Path
from string import Template


def load(name: str, /, **fragments: object) -> str:
    return Template(Path(__file__).with_name(f"{name}.sql").read_text("utf-8")).substitute(fragments)


def literal(text: str) -> str:
    """Quotes text for a view's definition, which takes no parameters."""
    return "'{}'".format(text.replace("'", "''"))
