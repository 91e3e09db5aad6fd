"""The commands that look for a cause: `explain` and `profile` in one point, `doctor` in this machine."""

from typing import Annotated

import typer

from ...kernels.errors import Unavailable
from .options import DEFAULT_STORE, AddressOption, Format, FormatOption, StoreOption
from .output import print_summary, print_table, reads_store

PointArgument = Annotated[str, typer.Argument(metavar="POINT", help="A point's id, or a prefix of one.")]
RunOption = Annotated[
    str | None,
    typer.Option("--run", metavar="RUN", help="By default, the newest run that has a number for the point."),
]


@reads_store()
def explain(
    point: PointArgument,
    store: StoreOption = DEFAULT_STORE,
    run: RunOption = None,
    full: Annotated[bool, typer.Option("--full", help="Print every line of the loop.")] = False,
) -> None:
    """Show a point's SASS and occupancy, the prediction beside the measurement, and what to change."""
    from ..diagnose.explain import explain as explanation

    print_summary(explanation(point, store, run, full))


def profile(
    point: PointArgument,
    store: StoreOption = DEFAULT_STORE,
    run: RunOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Run a point under Nsight Compute, and show its counters beside the audit's counts."""
    from ..diagnose import point_lookup, profiler

    print_table(profiler.profile(point_lookup.find_point(store, point, run)[0]), format)


def doctor(
    store: StoreOption = DEFAULT_STORE, address: AddressOption = None, format: FormatOption = Format.table
) -> None:
    """Check this machine, and verify a few kernels on its first GPU. Safe to put in a bug report."""
    from ..diagnose.doctor import examine

    checks = []
    for check in examine(store, address):
        checks.append(check)
        if format == Format.table:  # line by line, since a check may take long
            remedy = f"\n{'':23}{check.remedy}." if check.remedy else ""
            print_summary(f"{check.check:13} {check.state:8} {check.found}{remedy}")
    if format != Format.table:
        print_table([check._asdict() for check in checks], format)
    if any(check.state == "failed" for check in checks):
        raise typer.Exit(Unavailable.exit_code)
