"""Tables on stdout and messages on stderr. Users' text stays text: never markup, an escape or a formula."""

import csv
import json
import math
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from functools import cache
from itertools import chain, islice
from typing import Any

import typer
from rich.cells import cell_len

from ...kernels.errors import Exit
from ...results.words import counted
from .options import Format

# C0 and C1 controls but the newline, and the marks that reorder a line's text.
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
ERROR, WARNING = typer.style("error: ", "red", bold=True), typer.style("warning: ", "yellow", bold=True)


def escape_controls(text: str) -> str:
    """The text with its control characters spelled out."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_note(message: str, prefix: str = "") -> None:
    typer.echo(prefix + escape_controls(message), sys.stderr)


def print_summary(message: str, format: Format = Format.table) -> None:
    """Words that go with a table. They go to stderr where stdout must stay whole CSV or JSON."""
    print(escape_controls(message), file=sys.stdout if format == Format.table else sys.stderr, flush=True)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints the library's warnings, such as a damaged part's, as one line each."""
    with warnings.catch_warnings():
        once = cache(print_note)  # a command may read a store twice
        warnings.showwarning = lambda message, *_: once(str(message), WARNING)
        yield


@contextmanager
def reads_store() -> Iterator[None]:
    """For a command that answers from a store. If a file was damaged, the answer fails however it reads."""
    from ...results.store.part import noting_damage

    with noting_damage() as damaged:
        try:
            yield
        except typer.Exit:
            if not damaged:
                raise
    if damaged:
        remedy = "restore a copy, or see `tcsweep resume` and `tcsweep delete`"
        print_note(f"this answer lacks {counted(len(damaged), 'damaged file')}; {remedy}", ERROR)
        raise typer.Exit(Exit.FAILED)


def print_table(
    rows: Iterable[Mapping[Any, Any]], format: Format = Format.table, columns: Sequence[str] = ()
) -> None:
    """Prints `columns`, or else the first row's. CSV and JSON keep every digit, and stream the rows."""
    rest = iter(rows)
    first = list(islice(rest, 1))
    names = list(columns or chain(*first))
    cells = ([_simple(row.get(name)) for name in names] for row in chain(first, rest))
    if format == Format.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(map(_csv_cell, row) for row in chain([names], cells))
    elif format == Format.json:
        for index, row in enumerate(cells):
            text = json.dumps(dict(zip(names, row, strict=True)), indent=2).replace("\n", "\n  ")
            print("," if index else "[", text, sep="\n  ", end="")
        print("\n]" if first else "[]")
    elif names:  # one line a row, however narrow the terminal: a cropped id or number would be of no use
        for line in zip(*map(_aligned, zip(names, *cells, strict=True)), strict=True):
            print("  ".join(line).rstrip())


def _aligned(column: Sequence[Any]) -> list[str]:
    """A column's name, a rule and its values, at one width. Numbers stand to the right."""
    texts = [escape_controls(_table_cell(value)).replace("\n", " ") for value in column]
    width = max(map(cell_len, texts))
    texts.insert(1, "-" * width)
    pad = (
        str.rjust if all(value is None or type(value) in (int, float) for value in column[1:]) else str.ljust
    )
    return [pad(text, width + len(text) - cell_len(text)) for text in texts]


def _simple(value: Any) -> Any:
    """JSON's own types. NaN, which pandas uses for null, becomes None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): _simple(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_simple(item) for item in value]
    return value.isoformat() if isinstance(value, date) else str(value)


def _table_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    if isinstance(value, list):
        return ", ".join(map(_table_cell, value))
    if isinstance(value, dict | bool):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):  # a spreadsheet reads a leading apostrophe as "this is text"
        return f"'{escape_controls(value)}" if _FORMULA.match(value) else escape_controls(value)
    return json.dumps(value) if isinstance(value, list | dict | bool) else value
