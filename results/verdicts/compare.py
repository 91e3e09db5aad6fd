"""Whether one run is slower than another, point by point, and why."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...kernels.errors import BadInput
from ..descriptions import describe
from ..store import Store, newest
from .pairing import Pair, pairs, points
from .readings import Reading, is_whole, read_rows, readings

if TYPE_CHECKING:
    import pandas as pd

VERDICTS = ("same", "faster", "slower", "inconclusive", "missing")
ENVIRONMENT = (
    *("gpu_name", "driver_version", "nvrtc_version", "cublas_version", "tcsweep_version"),
    *("power_limit_w", "host", "gpu_uuid"),
)
NOISE_MARGIN = 3  # a change counts when it is this many times the noise of its two readings
LAUNCH_JITTER_US = 0.25  # a whole launch's time moves by this much between healthy runs
CANNOT_RUN = ("unsupported", "infeasible")


@dataclass(frozen=True)
class Thresholds:
    """The smallest changes that count, as fractions."""

    work: float = 0.02  # work per cycle repeats within a fraction of a percent
    clock: float = 0.10  # the clock wanders by several percent between healthy runs
    time: float = 0.05  # for what no cycle count explains, as in rows that have none

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < 1:
                raise BadInput(f"the {name} threshold is {value}; give a fraction, such as 0.05 for 5%")


@dataclass(frozen=True)
class Comparison:
    runs_a: list[str]
    runs_b: list[str]
    pairs: "pd.DataFrame"
    environment: dict[str, tuple[list[Any], list[Any]]]  # what differs: its values in A, and in B
    pending: int = 0  # rows that B asked for and does not hold
    unopened: int = 0  # cards that B wanted to run every point on, and did not get

    @property
    def counts(self) -> dict[str, int]:
        return {verdict: self.pairs["verdict"].tolist().count(verdict) for verdict in VERDICTS}

    @property
    def broken(self) -> int:
        """Points that A measured, and that B rejected or failed."""
        before, after = self.pairs["status_a"], self.pairs["status_b"]
        return len(self.pairs.loc[(before == "ok") & after.isin(["rejected", "failed"])])

    @property
    def unmeasured(self) -> int:
        """Pairs that fail for want of a measurement in B."""
        return len(self.pairs.loc[self.pairs["fails"] & (self.pairs["verdict"] == "missing")])

    @property
    def measured(self) -> int:
        """Pairs in which both runs have a measurement."""
        return len(self.pairs.loc[(self.pairs["status_a"] == "ok") & (self.pairs["status_b"] == "ok")])

    @property
    def passed(self) -> bool:
        return bool(self.measured) and not (any(self.pairs["fails"]) or self.pending or self.unopened)


def compare(
    a: str,
    b: str,
    store: Store = "runs",
    *,
    thresholds: Thresholds | None = None,
    store_a: Store | None = None,
    strict: bool = False,
) -> Comparison:
    """Holds run `b` against run `a`, which may lie in another store.

    With `strict`, a point of `a` that `b` never asked for fails too.
    """
    import pandas as pd

    limits = thresholds or Thresholds()
    runs_a, runs_b = newest(store_a or store, a), newest(store, b)
    rows_a, rows_b = read_rows(runs_a, ENVIRONMENT), read_rows(runs_b, ENVIRONMENT, may_be_empty=True)
    points_a, points_b = points([*runs_a, *runs_b], readings(rows_a), readings(rows_b))
    if points_b and points_a.keys().isdisjoint(points_b):
        raise BadInput(f"the runs {a!r} and {b!r} share no point; compare two runs of one sweep")
    values = {name: (_distinct(rows_a, name), _distinct(rows_b, name)) for name in ENVIRONMENT}
    on_every_gpu = [run for run in runs_b if run.placement == "every_gpu"]
    lines = [
        _line(pair, limits, strict and (bool(on_every_gpu) or not pair.elsewhere))
        for pair in pairs(points_a, points_b)
    ]
    return Comparison(
        [run.id for run in runs_a],
        [run.id for run in runs_b],
        pd.DataFrame(lines),
        {name: sides for name, sides in values.items() if sides[0] != sides[1]},
        max(0, sum(run.expected_rows or 0 for run in runs_b if not run.is_prediction) - len(rows_b)),
        sum(len(run.unopened) for run in on_every_gpu),
    )


def _distinct(rows: "pd.DataFrame", column: str) -> list[Any]:
    return sorted(rows[column].dropna().unique().tolist())


def judge(a: Reading | None, b: Reading | None, limits: Thresholds) -> tuple[str, str | None]:
    """The verdict on B against A, and its cause."""
    if b is None:
        return "missing", "no row in B"
    if a is None:
        return "missing", "no row in A" if b.status == "ok" else f"{b.status} in B, no row in A"
    if a.status == b.status != "ok":
        return "same" if a.status in CANNOT_RUN else "missing", f"{a.status} in both"
    if a.status in CANNOT_RUN and b.status in CANNOT_RUN:
        return "same", f"{a.status} in A, {b.status} in B"
    if a.status != "ok" or b.status != "ok":
        return "missing", f"{a.status} in A" if b.status == "ok" else f"{b.status} in B"
    rate = _rate_change(a, b)
    if rate is None:
        return "inconclusive", "no common rate"
    noise = math.hypot(a.noise, b.noise)
    jitter = LAUNCH_JITTER_US / a.time_us if is_whole(a.row) and a.time_us else 0.0
    floor = max(NOISE_MARGIN * noise, jitter)
    if a.work and b.work:
        return _judge_cycles(a, b, rate, noise, floor, limits)
    return _judge_time(rate, noise, floor, limits)


def _judge_cycles(
    a: Reading, b: Reading, rate: float, noise: float, floor: float, limits: Thresholds
) -> tuple[str, str | None]:
    """The rate decides the direction. Its factors say whether the change counts, and why."""
    work, clock, sms = (_change(getattr(a, n), getattr(b, n)) or 0.0 for n in ("work", "clock", "sms"))
    factors = {
        "work per cycle": (work, max(limits.work, floor)),
        "SM count" if a.sm_count != b.sm_count else "SMs used": (sms, limits.work),
        "clock": (clock, limits.clock),
        # What is left of the rate: launch overhead, and SMs that wait for the last block.
        "idle time": ((1 + rate) / ((1 + work) * (1 + clock) * (1 + sms)) - 1, max(limits.time, floor)),
    }
    crossed = {name: change for name, (change, limit) in factors.items() if abs(change) > limit}
    causes = [name for name, change in crossed.items() if change * rate > 0]

    # What is left of the change once the clock's drift is excused, and never more than the change itself.
    steady = rate if "clock" in crossed else (1 + rate) / (1 + clock) - 1
    certain = min(abs(rate), abs(steady)) if rate * steady > 0 else 0.0
    # A loop's cycles repeat, so any change that they cause counts. A whole kernel's scatter, and those of one
    # that waits for memory rise and fall with the clock, so there the rate itself must have moved.
    least = max(limits.work, floor) if is_whole(a.row) or causes != list(crossed) else 0.0
    together = max(limits.work, limits.time, floor)  # for factors that are each within their limit
    if certain > (least if causes else together) or abs(rate) > max(together, limits.clock):
        sign = math.copysign(1, rate)
        cause = " and ".join(causes) or max(factors, key=lambda name: sign * factors[name][0])
        return "faster" if rate > 0 else "slower", cause
    if crossed and (abs(rate) > least or not is_whole(a.row)) and not causes:
        name, change = next(iter(crossed.items()))
        return "inconclusive", f"{name} {'rose' if change > 0 else 'fell'}, but the rate did not"
    doubt = certain if is_whole(a.row) else abs(work) * (not crossed)
    return ("inconclusive", "noise") if max(doubt, noise) > limits.work else ("same", None)


def _judge_time(change: float, noise: float, floor: float, limits: Thresholds) -> tuple[str, str | None]:
    if abs(change) > max(limits.time, limits.clock, floor):
        return "faster" if change > 0 else "slower", "time"
    if max(abs(change), noise) <= limits.time:
        return "same", None
    if abs(change) <= floor:
        return "inconclusive", "noise"
    return "inconclusive", "time, within the clock's wander"


def _rate_change(a: Reading, b: Reading) -> float | None:
    """By the first measure that both have, since `speed` has the same unit only in like readings."""
    if bool(a.tflops) == bool(b.tflops) and a.speed and b.speed:
        return _change(a.speed, b.speed)
    if a.work and b.work:
        return _change(a.work * (a.sms or 1), b.work * (b.sms or 1))
    return _change(b.time_us, a.time_us)


def _line(pair: Pair, limits: Thresholds, is_required: bool) -> dict[str, Any]:
    a, b, _ = pair
    verdict, cause = judge(a, b, limits)
    row = next(side.row for side in (b, a) if side)
    line = {"point_id": row["point_id"], "point": describe(row), "verdict": verdict, "cause": cause}
    line["change"] = _rate_change(a, b) if a and b else None
    for name in ("work", "clock"):
        line[f"{name}_change"] = _change(getattr(a, name), getattr(b, name)) if a and b else None
    for name in ("tflops", "status", "gpu_name", "gpu_uuid"):
        line |= {f"{name}_a": a and getattr(a, name), f"{name}_b": b and getattr(b, name)}
    both = [name for name in (*ENVIRONMENT, "sass_hash") if a and b and a.row[name] and b.row[name]]
    changed = [name for name in both if a and b and a.row[name] != b.row[name]]
    line["sass_changed"] = "sass_hash" in changed if "sass_hash" in both else None
    line["environment_changed"] = [name for name in changed if name != "sass_hash"]
    line["point_id_a"] = a and a.point_id
    line["time_change"] = _change(a.time_us, b.time_us) if a and b else None
    line["fails"] = verdict == "slower" or (verdict == "missing" and (b.status != "ok" if b else is_required))
    return line


def _change(a: float | None, b: float | None) -> float | None:
    return b / a - 1 if a and b else None
