"""The commands put together, in the groups that the help shows."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from .comparing import compare
from .diagnose import doctor, explain, profile
from .lookups import list_, plan, schema
from .published import reproduce
from .reading import delete, export, fleet, query, report, runs, upgrade
from .running import cancel, resume, run, submit, wait

GROUPS = {
    "Write a spec": (plan, schema, list_),
    "Measure": (run, resume, submit, wait, cancel, reproduce),
    "Read the results": (runs, query, report, export, compare, fleet),
    "Keep a store": (upgrade, delete),
    "Find a cause": (explain, profile, doctor),
}


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Drops the `<bool>` that typer prints after a flag, which takes no value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


app = typer.Typer(
    cls=_Group,
    help="Tensor-core sweeps across a GPU cluster, with a proof behind every number.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for title, commands in GROUPS.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), cls=_Command, rich_help_panel=title)(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"tcsweep {version('tcsweep')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
