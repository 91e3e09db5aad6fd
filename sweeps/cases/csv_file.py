"""A CSV file of cases, as people and spreadsheets save it: its rows as text, each with its line."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path

from ...kernels.axes import Axis, Integer
from ...kernels.errors import BadInput
from ..parsing.load import read_text
from ..parsing.values import Constant
from .columns import as_axes

MAX_COLUMNS, MAX_MIB = 256, 128
_FORMAT = "a file of cases is a CSV table, with a header of axes such as label,m,n,k and a case a row"
_OTHER_FILES = {
    "PK\x03\x04|\ufffd+\x11": "a spreadsheet or a zip archive",
    "PAR1|\x1f\ufffd": "Parquet or gzip",
    r".*\]\[cublasLt\]\[": "a cuBLASLt log",
    r"Validator,|\w+TunableOp_": "a file of PyTorch's TunableOp",
    r'[\[{].*"(traceEvents|ph)"': "a profiler's trace",
    r'{.*"model_type"': "a model's config, which goes in as {{model: {}}}",
    r'[\[{][\s\[{]*"': "JSON",
}
_SEPARATORS = "\t;,| "  # the first that the header has is the file's
_GROUPED = r"[1-9][0-9]{0,2}([ ,.'\u2019\u202f])[0-9]{3}(\1[0-9]{3})*"
_TOTAL = r"(?i)(grand |sub-?)?totals?:?"

Cells = list[str]


def read_table(path: Path, axes: Mapping[str, Axis], kind: str | None) -> dict[int, dict[str, str]]:
    """The filled cells of each distinct row, by its line and by axis.

    `kind` is the workload whose axes the columns should be. Without one, any other column is a new axis.
    """
    text = re.sub("[\u200b\ufeff]", "", read_text(path, MAX_MIB).replace("\xa0", " "))
    for pattern, what in _OTHER_FILES.items():
        if re.match(pattern, text[:100_000].lstrip(" \t\n"), re.DOTALL):
            raise BadInput(f"{path} is {what.format(path.name)}; {_FORMAT}")
    lines = text.split("\n")
    start, separator = _find_header(path, lines, axes)
    ragged = dict(_rows(path, lines[start:], start + 1, separator))
    if separator == " ":
        _align(path, ragged, lines)
    width = max(map(len, ragged.values()))
    (_, header), *rows = [(line, cells + [""] * (width - len(cells))) for line, cells in ragged.items()]
    names, place = [_name(cell, axes) for cell in header], f"{path}:{start + 1}"
    if kind and axes.keys().isdisjoint(names):
        raise BadInput(f"{place}: it has only unknown columns for {kind}; {_FORMAT}")
    if twice := [name for name in names if name and names.count(name) > 1 and (name in axes or not kind)]:
        raise BadInput(f"{place}: two columns are named {twice[0]}; keep one")

    # Files that were joined repeat their header.
    rows = [(line, cells) for line, cells in rows if cells != header and not _is_comment(cells)]
    if re.search(r"(?i)total|\bsum\b", " ".join(lines[start + 1 :])):
        rows = _without_totals(path, rows, names)
    if not rows:
        raise BadInput(f"{place}: no case follows this header")
    columns = [(name, [cells[at] for _, cells in rows]) for at, name in enumerate(names)]
    has_index = all(cell.isdigit() for cell in columns[0][1])  # as pandas and R write one
    unnamed = [at for at, name in enumerate(names) if not name and (at or not has_index)]
    for line, cell in ((line, cells[at]) for line, cells in rows for at in unnamed if cells[at]):
        hint = f"name its column, or put quotes around a cell that has {separator!r}"
        raise BadInput(f"{path}:{line}: the cell {cell[:80]!r} has no column in the header; {hint}")
    columns = [column for column in columns if column[0]]
    columns = as_axes(columns, axes, kind, place) if kind else columns

    # A trace repeats few shapes many times. Equal layers of a model each count.
    first_lines: dict[object, tuple[int, tuple[str, ...]]] = {}
    for (line, _), cells in zip(rows, zip(*(cells for _, cells in columns), strict=True), strict=True):
        first_lines.setdefault(line if "layers" in names else cells, (line, cells))
    table: dict[int, dict[str, str]] = {}
    for line, cells in first_lines.values():
        table[line] = row = {}
        for (name, _), cell in zip(columns, cells, strict=True):
            try:
                value = _plain(cell, axes.get(name), separator)
                if cell and row.setdefault(name, value) != value:
                    raise ValueError(f"two columns give it, as {row[name]} and {value}; a product has one")
            except ValueError as error:
                raise BadInput(f"{path}:{line}: {name}: {error}") from None
    return table


def _align(path: Path, rows: dict[int, Cells], lines: list[str]) -> None:
    """Adds a header's cell for pandas' index, and refuses a short row unless it ends under the right name."""
    (first, header), *others = rows.items()
    names = list(re.finditer(r"\S+", lines[first - 1]))
    if others and all(len(cells) == len(header) + 1 and cells[0].isdigit() for _, cells in others):
        header.insert(0, "")
    for line, cells in others:
        if len(cells) < len(header) and not (_is_comment(cells) or re.fullmatch(_TOTAL, cells[0])):
            name, end = names[len(cells) - 1], len(lines[line - 1].rstrip())
            if end <= name.start() or end - len(cells[-1]) >= name.end():
                raise BadInput(f"{path}:{line}: spaces cannot show which cell is empty; use commas")


def _without_totals(path: Path, rows: list[tuple[int, Cells]], names: Cells) -> list[tuple[int, Cells]]:
    """The rows without those that say Total, and have no number or one that adds up the rows above."""
    kept: list[tuple[int, Cells]] = []
    sums: Counter[int] = Counter()
    subtotalled: Counter[int] = Counter()
    for line, cells in rows:
        digits = enumerate(re.sub(r"\.0$|[ ,.'\u2019\u202f]", "", cell) for cell in cells)
        numbers = {at: int(text) for at, text in digits if names[at] and re.fullmatch("[0-9]{1,18}", text)}
        add_up = [number in (sums[at], sums[at] - subtotalled[at]) for at, number in numbers.items()]
        says_total = any(re.fullmatch(_TOTAL, cell) for cell in cells)
        # `sum` may as well name an operation, so every number must agree.
        is_sum = "sum" in map(str.lower, cells) and len(kept) > 1 and add_up and all(add_up)
        if is_sum or (says_total and (any(add_up) or not numbers)):
            subtotalled = sums.copy()
        elif says_total and kept and line == rows[-1][0]:
            hint = "delete it, or name it otherwise if it is a case"
            raise BadInput(f"{path}:{line}: this total does not add up the rows above it; {hint}")
        else:
            kept.append((line, cells))
            sums.update(numbers)
    return kept


def _find_header(path: Path, lines: list[str], axes: Mapping[str, Axis]) -> tuple[int, str]:
    """The line that names the most axes, of those before any numbers. What stands above it is a title."""
    found: list[tuple[int, int, str]] = []
    for index, line in enumerate(lines):
        text = line.strip(" ")
        separator = next((one for one in _SEPARATORS if one in text), ",")
        cells = [cell.strip().strip('"') for cell in text.split(separator)]
        named = sum(_name(cell, axes) in axes for cell in cells)
        if separator == " " and not _heads_table(text, named, lines[index + 1 : index + 2]):
            separator, cells, named = ",", [text], int(_name(text, axes) in axes)
        if not any(cells):
            continue
        if any(cell.isdigit() for cell in cells) and any(count for count, _, _ in found):
            break
        found.append((named, -index, separator))
    if not found:
        raise BadInput(f"{path}:1: the file is empty; {_FORMAT}")
    _, index, separator = max(found)
    return -index, separator


def _heads_table(text: str, named: int, following: list[str]) -> bool:
    """Whether words between spaces, of which so many name axes, are no sentence or one column's name."""
    words, below = len(text.split()), "".join(following).split()
    return named == words or (named >= 3 and len(below) >= words and any(map(str.isdigit, below)))


def _rows(path: Path, lines: list[str], first: int, separator: str) -> Iterator[tuple[int, Cells]]:
    """The rows that have a filled cell, each with its line. `first` is the number of the first line."""
    for number, line in enumerate(lines, first):
        if "\ufffd" in line or "\0" in line:
            raise BadInput(f"{path}:{number}: this line is not UTF-8 text; save the file as CSV UTF-8")
    # People pad cells with spaces, and the reader would refuse one after a closing quote.
    padding = re.compile(rf'(?<=") +(?={re.escape(separator)}|$)')
    texts = (" ".join(line.split()) if separator == " " else padding.sub("", line) for line in lines)
    reader = csv.reader(map("{}\n".format, texts), delimiter=separator, skipinitialspace=True, strict=True)
    number = first
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS:
                raise BadInput(f"{path}:{number}: this line has more than {MAX_COLUMNS} cells")
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield number, cells
            number = first + reader.line_num
    except csv.Error:
        cause = 'a quoted cell does not end where it should; write a " inside one as ""'
        raise BadInput(f"{path}:{number}: {cause}") from None


def _name(cell: str, axes: Mapping[str, Axis]) -> str:
    text = cell.lstrip("#").strip().strip('"')
    plain = re.sub(r"[\s-]+", "_", text).lower()
    return text if text in axes else next((name for name in axes if name.lower() == plain), text)


def _is_comment(cells: Cells) -> bool:
    """Whether a row is a comment, or the line of dashes under a header."""
    is_remark = cells[0].startswith(("#", "```")) and not any(cell.isdigit() for cell in cells[1:])
    return is_remark or all(re.fullmatch(":?-{2,}:?|", cell) for cell in cells)


def _plain(cell: str, axis: Axis | None, separator: str) -> str:
    """A number without what a spreadsheet's locale adds. A comma that parts no cells may be a point."""
    is_whole = isinstance(axis, Integer)
    if not (is_whole or axis is None or isinstance(axis, Constant)):
        return cell
    if is_whole and re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,10})?[eE]\+?0?[0-9]", cell):  # R writes 5e+05
        return f"{Decimal(cell):f}"
    grouped = re.fullmatch(_GROUPED, cell)
    if grouped:
        mark, digits = grouped[1], cell.replace(grouped[1], "")
        if mark not in ",." or grouped[2] or mark == separator:
            return digits
        if is_whole and not cell.endswith("000") and separator != ",":  # as a decimal it would not be whole
            return digits
        if is_whole or mark == ",":
            raise ValueError(f"{cell!r} may be {digits} or a decimal; write it without a thousands separator")
    return cell.replace(",", ".") if separator != "," and re.fullmatch("[0-9]+,[0-9]+", cell) else cell
