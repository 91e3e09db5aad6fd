"""The losses that `compare` and `fleet` count. The command line's help shows them, so this imports little."""

from dataclasses import dataclass

from ..kernels.errors import BadInput

FLEET_THRESHOLD = 0.05


@dataclass(frozen=True)
class Thresholds:
    """The smallest losses that count, as fractions."""

    work: float = 0.02  # of the rate per cycle, which repeats within a fraction of a percent
    clock: float = 0.10  # of the rate, whatever the clock did; that drifts by several percent
    time: float = 0.05  # of the rate, less what a lower clock explains; and of one that many pairs share

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_fraction(f"{name} threshold", value)

    def in_order(self) -> "Thresholds":
        """Moves the thresholds that were left at their defaults, so that `work` ≤ `time` ≤ `clock`."""
        work, time, clock = self.work, self.time, self.clock
        work = min(work, time, clock) if work == Thresholds.work else work
        clock = max(work, time, clock) if clock == Thresholds.clock else clock
        return Thresholds(work, clock, min(max(work, time), clock) if time == Thresholds.time else time)


def require_fraction(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise BadInput(f"the {name} is {value}; give a fraction, such as 0.05 for 5%")
