"""The commands put together, in the groups that the help shows."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .diagnose import doctor, explain, profile
from .output import plain_warnings
from .running import cancel, resume, run, submit, wait
from .specs import list_, plan, schema
from .stores import delete, export, query, report, runs, upgrade
from .verdicts import compare, fleet, reproduce

GROUPS = {
    "Write a spec": (plan, schema, list_),
    "Measure": (run, resume, submit, wait, cancel, reproduce),
    "Read the results": (runs, query, report, export, compare, fleet),
    "Keep a store": (upgrade, delete),
    "Find a cause": (explain, profile, doctor),
}


class _Grouped(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, commands in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{one.__name__.rstrip('_'):9}", one.__doc__) for one in commands])


app = typer.Typer(cls=_Grouped, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in sum(GROUPS.values(), ()):
    app.command(command.__name__.rstrip("_"))(command)


@app.callback(no_args_is_help=True, invoke_without_command=True)
def _tcsweep(
    ctx: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Tensor-core sweeps across a GPU cluster, with a proof behind every number."""
    ctx.with_resource(plain_warnings())
    if version:
        from importlib import metadata

        print(f"tcsweep {metadata.version('tcsweep')}")
        raise typer.Exit
