"""What `run` and `resume` return."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..results.store import read_run
from ..workers.device import Card

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Times:
    """Where the seconds of one call went. Compiling and measuring are means over the cards."""

    startup_s: float = 0.0  # until the first point was sent
    sweep_s: float = 0.0  # from then until the last row was stored
    compiling_s: float = 0.0  # of the sweep, waiting for a kernel
    measuring_s: float = 0.0  # of the sweep, verifying and timing


@dataclass(frozen=True)
class Run:
    id: str
    path: Path  # its folder in the store
    counts: Mapping[str, int]  # the stored rows by status, those from before a resume included
    expected_rows: int
    cards: tuple[Card, ...] = ()
    retired: tuple[Card, ...] = ()
    times: Times = Times()

    @property
    def pending(self) -> int:
        return self.expected_rows - sum(self.counts.values())

    @property
    def exit_code(self) -> int:
        return 3 if self.pending else 1 if self.counts.get("rejected") or self.counts.get("failed") else 0

    def to_pandas(self) -> "pd.DataFrame":
        return read_run(self.path).to_pandas()

    def how_to_finish(self) -> str:
        command = shlex.join(["tcsweep", "resume", self.id, "--store", str(self.path.parent)])
        return f"{self.pending:,} of {self.expected_rows:,} rows are pending. Finish with: {command}"
