"""Verdicts on stored runs: `compare`, `fleet` and `reproduce`."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...kernels.errors import BadInput, Exit
from ..store import StoredRun
from ..store.manifest import MANIFEST_NAME
from ..store.part import warn_damaged


@dataclass(frozen=True)
class Verdict:
    """What each of the three returns."""

    counts: dict[str, int]  # by verdict
    exit_code: Exit

    @property
    def passed(self) -> bool:
        return self.exit_code == Exit.PASSED


def note_lost_manifests(runs: Sequence[StoredRun]) -> None:
    """Counts a missing manifest as a damaged file, since only it tells which rows and cards a run lacks."""
    for run in runs:
        if not run.placement:
            warn_damaged(run.path / MANIFEST_NAME, FileNotFoundError("a verdict needs it; restore it"))


def no_measurements(runs: Sequence[StoredRun], has_predictions: bool) -> BadInput:
    holds = "only predictions" if has_predictions else "no rows"
    return BadInput(f"the run {runs[-1].id} holds {holds}, and a verdict needs measurements")
