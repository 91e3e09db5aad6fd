"""What `run`, `resume`, `wait` and `cancel` return."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ..kernels.errors import Exit
from ..kernels.row import Flag, Status
from ..results.lazy import pd
from ..results.store import Folder, read_run
from ..results.words import by_status, tally
from ..workers.device import Card

_WITH_RESULT = {Status.OK, Status.PREDICTED}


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
    path: Folder  # its folder in the store
    counts: Mapping[str, int]  # the stored rows by status, those from before a resume included
    expected_rows: int
    cards: tuple[Card, ...] = ()
    retired: tuple[Card, ...] = ()
    times: Times = Times()
    cause: str | None = None  # why rows are pending
    reported: Exit | None = None  # the exit code, where the rows cannot tell it
    lacks_gpus: bool = False  # under `every_gpu`, it found fewer than `--gpus`
    was_followed: bool = False  # another process drove it, so its `times` are not known

    @property
    def pending(self) -> int:
        return self.expected_rows - sum(self.counts.values())

    @cached_property
    def exit_code(self) -> Exit:
        """What the command exits with. A row that met a bug or could not run is no verdict on its point."""
        if self.reported is not None:
            return self.reported
        if self.pending:
            return Exit.UNAVAILABLE
        if faults := self.counts.get(Status.REJECTED, 0) + self.counts.get(Status.FAILED, 0):
            flags = read_run(self.path, ["flags"])["flags"].combine_chunks().flatten().to_pylist()
            return Exit.UNAVAILABLE if flags.count(Flag.INTERNAL_ERROR) == faults else Exit.FAILED
        return Exit.of(failed=self.lacks_gpus, unjudged=self.idle_models)

    @cached_property
    def idle_models(self) -> list[str]:
        """The GPU models for which no point was measured or predicted."""
        if self.counts.keys() <= _WITH_RESULT:
            return []
        rows = read_run(self.path, ["gpu_name", "status"]).group_by(["gpu_name", "status"]).aggregate([])
        served = {row["gpu_name"] for row in rows.to_pylist() if row["status"] in _WITH_RESULT}
        return sorted(set(rows["gpu_name"].to_pylist()) - served)

    def ending(self) -> str:
        if not self.pending:
            return f"Run {self.id} has finished: {tally(by_status(self.counts))}."
        return f"Run {self.id} has ended: {self.how_to_finish()}"

    def to_pandas(self) -> "pd.DataFrame":
        return read_run(self.path).to_pandas()

    def how_to_finish(self) -> str:
        command = shlex.join(["tcsweep", "resume", self.id, "--store", str(self.path.parent)])
        pending = f"{self.pending:,} of {self.expected_rows:,} rows are pending"
        return f"{self.cause}; {pending}. Finish with: {command}"
