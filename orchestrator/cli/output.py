"""Tables on stdout and messages on stderr. Users' text stays text: never markup, an escape or a formula."""

import csv
import json
import math
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ...kernels.errors import Exit
from ...results.words import counted
from .options import Format

if TYPE_CHECKING:
    import pandas as pd

# C0 and C1 controls but the newline, and the marks that reorder a line's text.
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def escape_controls(text: str) -> str:
    """The text with its control characters spelled out."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_error(message: str) -> None:
    print_note(message, ("error: ", "bold red"))


def print_warning(message: str) -> None:
    print_note(message, ("warning: ", "bold yellow"))


def print_note(message: str, styled_prefix: tuple[str, str] = ("", "")) -> None:
    Console(stderr=True, soft_wrap=True).print(Text.assemble(styled_prefix, escape_controls(message)))


def print_summary(message: str, format: Format = Format.table) -> None:
    """Words that go with a table. They go to stderr where stdout must stay whole CSV or JSON."""
    print(escape_controls(message), file=sys.stdout if format == Format.table else sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints the library's warnings, such as a damaged part's, as one line each."""
    with warnings.catch_warnings():
        once = cache(print_warning)  # a command may read a store twice
        warnings.showwarning = lambda message, *_: once(str(message))
        yield


@contextmanager
def reads_store() -> Iterator[None]:
    """For a command that answers from a store. If a file was damaged, the answer fails however it reads."""
    from ...results.store.part import noting_damage

    with plain_warnings(), noting_damage() as damaged:
        code = Exit.PASSED
        try:
            yield
        except typer.Exit as end:
            code = end.exit_code
    if damaged:
        print_error(f"this answer lacks {counted(len(damaged), 'damaged file')}; see `tcsweep resume`")
    if code or damaged:
        raise typer.Exit(Exit.FAILED if damaged else code)


def print_frame(frame: "pd.DataFrame", format: Format, columns: Sequence[str] | None = None) -> None:
    print_table(frame.to_dict("records"), format, columns or list(frame.columns))


def print_table(
    rows: Sequence[Mapping[Any, Any]], format: Format, columns: Sequence[str] | None = None
) -> None:
    """Prints `columns`, or every key of the rows. CSV and JSON keep every digit."""
    names = list(columns or dict.fromkeys(name for row in rows for name in row))
    if format != Format.table:
        print_batches([rows], format, names)
    elif names:
        _print_aligned(names, [[_simple(row.get(name)) for name in names] for row in rows])


def print_batches(
    batches: Iterable[Sequence[Mapping[Any, Any]]], format: Format, columns: Sequence[str] | None = None
) -> None:
    """CSV or JSON, with one batch of rows in memory at a time. By default, the first row's keys."""
    rows = chain.from_iterable(batches)
    first = list(islice(rows, 1))
    names = list(first[0] if columns is None and first else columns or ())
    cells = ([_simple(row.get(name)) for name in names] for row in chain(first, rows))
    if format == Format.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([_csv_cell(cell) for cell in row] for row in chain([names], cells))
        return
    for index, row in enumerate(cells):
        text = json.dumps(dict(zip(names, row, strict=True)), indent=2).replace("\n", "\n  ")
        print("," if index else "[", text, sep="\n  ", end="")
    print("\n]" if first else "[]")


def _print_aligned(names: list[str], cells: list[list[Any]]) -> None:
    """One line a row, however narrow the terminal: a cropped id or number would be of no use."""
    columns = []
    for index, name in enumerate(names):
        values = [row[index] for row in cells]
        texts = [escape_controls(_table_cell(value)).replace("\n", " ") for value in [name, *values]]
        width = max(map(cell_len, texts))
        texts.insert(1, "-" * width)
        numeric = all(value is None or type(value) in (int, float) for value in values)
        gaps = [" " * (width - cell_len(text)) for text in texts]
        columns.append([gap + text if numeric else text + gap for gap, text in zip(gaps, texts, strict=True)])
    header, *lines = ("  ".join(line).rstrip() for line in zip(*columns, strict=True))
    Console(soft_wrap=True).print(Text(header, style="bold"))
    print(*lines, sep="\n")


def _simple(value: Any) -> Any:
    """JSON's own types. NaN, which pandas uses for null, becomes None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float | Decimal):
        if math.isnan(value):
            return None
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): _simple(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_simple(item) for item in value]
    if isinstance(value, datetime | date):
        return value.isoformat()
    return _simple(value.tolist()) if hasattr(value, "tolist") else str(value)


def _table_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    if isinstance(value, list):
        return ", ".join(map(_table_cell, value))
    if isinstance(value, dict | bool):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        return json.dumps(value)
    if isinstance(value, str):
        # A spreadsheet reads a leading apostrophe as "this is text".
        return f"'{escape_controls(value)}" if _FORMULA.match(value) else escape_controls(value)
    return value
