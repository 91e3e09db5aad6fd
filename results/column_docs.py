"""The column reference, made from the schema: `python -m tcsweep.results.column_docs > docs/columns.md`."""

import sys
from itertools import groupby

from .store.schema import COLUMNS, SCHEMA_VERSION

_TYPES = {
    "int": "int64",
    "float": "float64",
    "timestamp": "timestamp (µs)",
    "strings": "list of strings",
    "floats": "list of float64",
}


def column_reference() -> str:
    lines = [
        "# Columns",
        "",
        f"Every row has these columns (schema version {SCHEMA_VERSION}). What is unknown or does not apply "
        "is null, never 0.",
        "[results.md](results.md) shows how to read them. This page is made from `kernels/row.py` by",
        "`python -m tcsweep.results.column_docs > docs/columns.md`.",
    ]
    for group, columns in groupby(COLUMNS, lambda column: column.group):
        lines.append(f"\n## {group.capitalize()}\n\n| Column | Type | Unit | Meaning |\n|---|---|---|---|")
        lines += [
            f"| `{one.name}` | {_TYPES.get(one.type, one.type)} | {one.unit} | {one.description} |"
            for one in columns
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(column_reference().encode())
