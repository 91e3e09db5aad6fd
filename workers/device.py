"""What the actor needs from whatever it holds: a real card, or a GPU model to predict for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Protocol, cast, runtime_checkable

from ..kernels.point import Point
from ..kernels.row import Flag, Row

TRIED_ARCHITECTURES = ("sm_90",)  # on whose cards the GPU tests have passed


@dataclass(frozen=True)
class Card:
    """What an actor holds, and the software around it. All but the last three fields are columns."""

    gpu_uuid: str | None  # None for a prediction
    gpu_name: str
    gpu_model: str | None
    arch: str
    sm_count: int
    host: str
    power_limit_w: float | None
    driver_version: str | None
    nvrtc_version: str
    tcsweep_version: str
    nvdisasm_version: str
    kernels_hash: str  # of the code that plans, times and proves a point
    cublas_version: str | None = None

    def columns(self) -> Row:
        row = asdict(self)
        del row["nvdisasm_version"], row["kernels_hash"], row["cublas_version"]
        return self.disclosed(cast(Row, row))

    def disclosed(self, row: Row) -> Row:
        """The row, with the flag of an architecture that tcsweep has never been run on."""
        if self.arch in TRIED_ARCHITECTURES:
            return row
        return row | {"flags": [*row.get("flags", ()), Flag.UNTRIED]}


class DeviceFault(Exception):
    """The CUDA context is beyond use, as after any sticky error. Only a new process can go on."""


class Device(Protocol):
    """It may also have `health`, like `Telemetry.health`, which any thread may call."""

    card: Card

    def prepare(self, points: Sequence[Point]) -> None:
        """Starts building these points' kernels in the background. Any thread may call it."""
        ...

    def ready(self, point: Point) -> str | None:
        """Waits for the point's kernel, so that compiling does not count against its timeout. It may warn."""
        ...

    def measure(self, point: Point) -> Row:
        """The point's outcome: `status`, the kernel, model and measured columns, and a planner's choices.

        The caller lays it over `point_columns(point)` and `card.columns()`. One call at a time.
        """
        ...


@runtime_checkable
class Resting(Protocol):
    """A device with something to do between two runs."""

    def rest(self, *, after_custom_kernels: bool) -> None:
        """Frees the card's memory, and forgets whatever could change the next run's rows."""
        ...

    def wake(self) -> None:
        """Reads again what may have changed in `card`."""
        ...
