"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


DEFAULT_STORE = Path("runs")
StoreOption = Annotated[Path, typer.Option("--store", metavar="DIR", help="The folder that holds the runs.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the table.")]
_ADDRESS_HELP = "Join the Ray cluster at HOST:PORT, or `auto`, instead of starting Ray."
AddressOption = Annotated[str | None, typer.Option(metavar="RAY", help=_ADDRESS_HELP)]
GpusOption = Annotated[int | None, typer.Option(metavar="N", help="Use this many cards, not all.")]
GpuModelOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use only cards of this model, as in h100.")
]
SpecArgument = Annotated[str, typer.Argument(metavar="SPEC", help="A YAML file, or a bundled sweep's name.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="AXIS=VALUES", help="Replace an axis's values, as in ilp=1,2,4."),
]
