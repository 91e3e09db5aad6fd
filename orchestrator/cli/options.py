"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


DEFAULT_STORE = ["runs"]
RUN_HELP = "A run's id, a prefix of one, a tag, `latest` or `previous`."
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
# Text, since a Path spoils a URL. A list, since a second --store would else replace the first in silence.
_STORE_HELP = "A folder of runs, s3://BUCKET/PATH or `builtin`. Commands that only read take several."
StoreOption = Annotated[list[str], typer.Option("--store", metavar="DIR", help=_STORE_HELP)]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the table.")]
_ADDRESS_HELP = "Join the Ray cluster at HOST:PORT, or `auto`, instead of starting Ray."
AddressOption = Annotated[str | None, typer.Option(metavar="RAY", help=_ADDRESS_HELP)]
TagOption = Annotated[str | None, typer.Option(metavar="TEXT", help="A name to find the run by.")]
GpusOption = Annotated[int | None, typer.Option(metavar="N", help="Use this many GPUs, not all.")]
GpuModelOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use only GPUs of this model, as in h100.")
]
SpecArgument = Annotated[str, typer.Argument(metavar="SPEC", help="A YAML file, or a bundled sweep's name.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="AXIS=VALUES", help="Replace an axis's values, as in ilp=1,2,4."),
]
