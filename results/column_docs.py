"""The column reference, made from the schema: `python -m tcsweep.results.column_docs > docs/columns.md`."""

import sys
from itertools import groupby

from .store.schema import COLUMNS, SCHEMA_VERSION


def column_reference() -> str:
    lines = [
        "# Columns",
        "",
        f"Every row has these columns (schema version {SCHEMA_VERSION}). What is unknown or does not apply "
        "is null, never 0.",
        "A column of the `problem` states what is computed, one of `tuning` how, and a `condition` under "
        "what load.",
        "`compare` lists what changed in the `environment`.",
        "[results.md](results.md) shows how to read them. This page is made from `kernels/row.py` by",
        "`python -m tcsweep.results.column_docs > docs/columns.md`.",
    ]
    for group, columns in groupby(COLUMNS, lambda column: column.group):
        lines.append(
            f"\n## {group.capitalize()}\n\n| Column | Type | Unit | Role | Meaning |\n|---|---|---|---|---|"
        )
        lines += [
            f"| `{one.name}` | {one.type} | {one.unit} | {one.role.kind} | {one.description} |"
            for one in columns
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(column_reference().encode())
