"""Findings and charts from a store. The chart libraries load when a report is made."""

from typing import TYPE_CHECKING

from ..store.locations import Store
from ..store.runs import Runs, select

if TYPE_CHECKING:
    from .page import Report


def build_report(store: Store = "runs", runs: Runs = None, *, where: str | None = None) -> "Report":
    """The report of some runs, or of the whole store. `where` is a SQL condition on the rows."""
    from .page import Report

    return Report(select(store, runs), where)
