"""The command that rewrites a store: `upgrade`."""

import typer

from ... import results
from ...kernels.errors import Unavailable
from ...results.descriptions import counted
from ...results.store.schema import SCHEMA_VERSION
from .options import DEFAULT_STORE, StoreOption
from .output import plain_warnings, print_summary

commands = typer.Typer()


@commands.command()
@plain_warnings()
def upgrade(store: StoreOption = DEFAULT_STORE) -> None:
    """Rewrite a store's older parts to the current schema, so that plain readers can join them."""
    done = results.upgrade(store)
    if done.runs:
        what = f"{counted(done.parts, 'part')} of {counted(done.runs, 'run')}"
        print_summary(f"Rewrote {what} to schema version {SCHEMA_VERSION}.")
    elif not (done.busy or done.damaged):
        print_summary(f"Nothing to do: the store is at schema version {SCHEMA_VERSION}.")
    if done.busy:
        raise Unavailable(f"{', '.join(done.busy)} is still going and was left as it is; upgrade again later")
    if done.damaged:
        print_summary(f"Left {counted(len(done.damaged), 'damaged part')}; see `tcsweep resume`.")
        raise typer.Exit(1)
