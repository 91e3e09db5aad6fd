"""Whether one run is slower than another, point by point, and why."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

from ..kernels.errors import BadInput
from .readings import Reading, read_rows, readings
from .store import Store, newest
from .wording import describe

if TYPE_CHECKING:
    import pandas as pd

VERDICTS = ("same", "faster", "slower", "inconclusive", "missing")
ENVIRONMENT = (
    *("gpu_name", "driver_version", "nvrtc_version", "cublas_version", "tcsweep_version"),
    *("power_limit_w", "host", "gpu_uuid"),
)
NOISE_MARGIN = 3  # a change counts when it is this many times the noise of its two readings

_Pair = tuple[Reading | None, Reading | None]


@dataclass(frozen=True)
class Thresholds:
    """The smallest changes that count, as fractions."""

    work: float = 0.02  # work per cycle repeats within a fraction of a percent
    clock: float = 0.10  # the clock wanders by several percent between healthy runs
    time: float = 0.05  # for rows without cycle counts, where work and clock cannot be told apart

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

    @property
    def counts(self) -> dict[str, int]:
        return {verdict: self.pairs["verdict"].tolist().count(verdict) for verdict in VERDICTS}

    @property
    def broken(self) -> int:
        """Points that A measured, and that B rejected or failed."""
        before, after = self.pairs["status_a"], self.pairs["status_b"]
        return len(self.pairs.loc[(before == "ok") & after.isin(["rejected", "failed"])])

    @property
    def passed(self) -> bool:
        return not (self.counts["slower"] or self.broken)


def compare(
    a: str,
    b: str,
    store: Store = "runs",
    *,
    thresholds: Thresholds | None = None,
    store_a: Store | None = None,
) -> Comparison:
    """Holds run `b` against run `a`, which may lie in another store."""
    import pandas as pd

    limits = thresholds or Thresholds()
    runs_a, runs_b = newest(store_a or store, a), newest(store, b)
    rows_a, rows_b = read_rows(runs_a, ENVIRONMENT), read_rows(runs_b, ENVIRONMENT)
    if set(rows_a["point_id"]).isdisjoint(rows_b["point_id"]):
        raise BadInput(f"the runs {a!r} and {b!r} share no point; compare two runs of one sweep")
    pairs = _pairs(readings(rows_a), readings(rows_b))
    values = {
        name: (
            sorted(rows_a[name].dropna().unique().tolist()),
            sorted(rows_b[name].dropna().unique().tolist()),
        )
        for name in ENVIRONMENT
    }
    return Comparison(
        [run.id for run in runs_a],
        [run.id for run in runs_b],
        pd.DataFrame([_line(*pair, limits) for pair in pairs]),
        {name: sides for name, sides in values.items() if sides[0] != sides[1]},
    )


def judge(a: Reading | None, b: Reading | None, limits: Thresholds) -> tuple[str, str | None]:
    """The verdict on B against A, and its cause."""
    if a is None or b is None:
        return "missing", f"no row in {'B' if a else 'A'}"
    if a.status == b.status != "ok":
        return "same" if a.status in ("unsupported", "infeasible") else "missing", f"{a.status} in both"
    if a.status != "ok" or b.status != "ok":
        return "missing", f"{a.status} in A" if b.status == "ok" else f"{b.status} in B"
    noise = math.hypot(a.noise, b.noise)
    work = _change(a.work, b.work)
    if work is None:
        return _judge_time(_change(a.speed, b.speed), noise, limits)

    clock, sms = _change(a.clock, b.clock) or 0.0, _change(a.sm_count, b.sm_count) or 0.0
    factors = (
        ("work per cycle", work, max(limits.work, NOISE_MARGIN * noise)),
        ("SM count", sms, limits.work),
        ("clock", clock, limits.clock),
    )
    effects = {cause: change for cause, change, limit in factors if abs(change) > limit}
    if not effects:
        return ("inconclusive", "noise") if max(abs(work), noise) > limits.work else ("same", None)
    # Where effects pull against each other, a net change that the clock's wander could explain is
    # no evidence, and the steadiest of them decides.
    net = (1 + work) * (1 + clock) * (1 + sms) - 1
    opposed = min(effects.values()) < 0 < max(effects.values())
    faster = (net if opposed and abs(net) > limits.clock else next(iter(effects.values()))) > 0
    causes = [cause for cause, change in effects.items() if (change > 0) == faster]
    return "faster" if faster else "slower", " and ".join(causes)


def _judge_time(change: float | None, noise: float, limits: Thresholds) -> tuple[str, str | None]:
    if change is None:
        return "inconclusive", "no common rate"
    if abs(change) > max(limits.time, limits.clock, NOISE_MARGIN * noise):
        return "faster" if change > 0 else "slower", "time"
    if max(abs(change), noise) <= limits.time:
        return "same", None
    if abs(change) <= NOISE_MARGIN * noise:
        return "inconclusive", "noise"
    return "inconclusive", "time, within the clock's wander"


def _pairs(all_a: Sequence[Reading], all_b: Sequence[Reading]) -> Iterator[_Pair]:
    """Each point on the same card, else on the same model, else on models that the other run lacks."""
    shared = {reading.gpu_name for reading in all_a} & {reading.gpu_name for reading in all_b}
    points_a, points_b = (_grouped(side, lambda reading: reading.point_id) for side in (all_a, all_b))
    for point_id in points_a | points_b:
        cards_a = {reading.gpu_uuid: reading for reading in points_a.get(point_id, ())}
        cards_b = {reading.gpu_uuid: reading for reading in points_b.get(point_id, ())}
        for uuid in [uuid for uuid in cards_a if uuid in cards_b]:
            yield cards_a.pop(uuid), cards_b.pop(uuid)
        models_a, models_b = _by_model(cards_a), _by_model(cards_b)
        for name in [name for name in models_a | models_b if name in shared]:
            yield models_a.pop(name, None), models_b.pop(name, None)
        if models_a or models_b:
            yield from product(models_a.values() or [None], models_b.values() or [None])


def _by_model(cards: dict[Any, Reading]) -> dict[str, Reading]:
    models = _grouped(list(cards.values()), lambda reading: reading.gpu_name)
    return {name: Reading.pooled(group) for name, group in models.items()}


def _grouped(side: Sequence[Reading], key: Callable[[Reading], str]) -> dict[str, list[Reading]]:
    groups = defaultdict(list)
    for reading in side:
        groups[key(reading)].append(reading)
    return groups


def _line(a: Reading | None, b: Reading | None, limits: Thresholds) -> dict[str, Any]:
    verdict, cause = judge(a, b, limits)
    row = next(side.row for side in (b, a) if side)
    line = {"point_id": row["point_id"], "point": describe(row), "verdict": verdict, "cause": cause}
    for column, name in (("change", "speed"), ("work_change", "work"), ("clock_change", "clock")):
        line[column] = _change(getattr(a, name), getattr(b, name)) if a and b else None
    for name in ("tflops", "status", "gpu_name", "gpu_uuid"):
        line |= {f"{name}_a": a and getattr(a, name), f"{name}_b": b and getattr(b, name)}
    both = [name for name in (*ENVIRONMENT, "sass_hash") if a and b and a.row[name] and b.row[name]]
    changed = [name for name in both if a and b and a.row[name] != b.row[name]]
    line["sass_changed"] = "sass_hash" in changed if "sass_hash" in both else None
    line["environment_changed"] = [name for name in changed if name != "sass_hash"]
    return line


def _change(a: float | None, b: float | None) -> float | None:
    return b / a - 1 if a and b else None
