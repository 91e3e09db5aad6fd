"""The command line. Each command parses, calls one library function and prints.

Command modules import Ray, CuPy, DuckDB, pandas and the chart libraries inside the commands that use
them, which keeps `--help` and `plan` quick.
"""

import signal
import sys

import typer

from ...kernels.errors import TcsweepError
from . import diagnose, lookups, published, reading, running
from .output import print_error

app = typer.Typer(
    help="Tensor-core sweeps across a GPU cluster, with a proof behind every number.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (running, lookups, reading, diagnose, published):
    app.add_typer(module.commands)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # typer ends either with exit 130
    try:
        app()
    except TcsweepError as error:
        print_error(str(error))
        sys.exit(error.exit_code)
