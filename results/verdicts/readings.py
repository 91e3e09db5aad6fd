"""A reading: one point on one card, with its repeats folded into medians. Verdicts are made of these."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import TYPE_CHECKING, Any

from ...kernels.errors import BadInput
from ...kernels.workloads import traits
from ..descriptions import POINT_COLUMNS
from ..store import StoredRun, read_frame
from ..store.schema import Record

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = (
    *POINT_COLUMNS,
    *("point_id", "gpu_uuid", "gpu_name", "sm_count", "host", "sass_hash", "status", "reason", "verified"),
    *("tflops", "fma_per_clk_per_sm", "bytes_per_clk_per_sm", "sm_clock_mhz", "time_us", "noise"),
    *("sms_used", "event_time_us", "samples_us"),
)
_WORST_FIRST = ("rejected", "failed", "ok", "infeasible", "unsupported")
_MAD_TO_SIGMA = 1.4826
_STRAY_NOISE = 0.02  # undisturbed samples scatter by less


@dataclass(frozen=True, slots=True)
class Reading:
    row: Record  # the repeat whose status stands for them all
    gpu_uuid: str | None  # None when several cards are pooled
    tflops: float | None
    speed: float | None  # work per second, in a unit that holds within one point
    work: float | None  # per cycle and SM: multiply-adds, or bytes where there are none
    clock: float | None
    noise: float
    time_us: float | None = None
    sms: float | None = None  # that ran a block

    def __getattr__(self, name: str) -> Any:
        """What the repeats share, or take from `row`."""
        if name not in ("point_id", "gpu_name", "sm_count", "status"):
            raise AttributeError(name)
        return self.row[name]

    @classmethod
    def of(cls, row: Record) -> "Reading":
        work, clock = row["fma_per_clk_per_sm"] or row["bytes_per_clk_per_sm"], row["sm_clock_mhz"]
        sms, time_us = row.get("sms_used") or row["sm_count"], row["time_us"]
        if row["tflops"]:
            speed = row["tflops"]
        elif work and clock:
            speed = work * clock * (sms or 1)
        else:
            speed = 1 / time_us if time_us else None
        return cls(row, row["gpu_uuid"], row["tflops"], speed, work, clock, _noise(row), time_us, sms)

    @classmethod
    def pooled(cls, group: Sequence["Reading"]) -> "Reading":
        """The medians. One wrong answer or failure among them is not outvoted."""
        first = min(group, key=lambda reading: _WORST_FIRST.index(reading.status))
        if len(group) == 1 or first.status != "ok":
            return first
        group = [reading for reading in group if reading.status == "ok"]
        whole = is_whole(first.row)
        rates = [rate for one in group if (rate := one.speed if whole else one.work or one.speed)]
        return replace(
            first,
            gpu_uuid=first.gpu_uuid if len({reading.gpu_uuid for reading in group}) == 1 else None,
            tflops=middle(reading.tflops for reading in group),
            speed=middle(reading.speed for reading in group),
            work=middle(reading.work for reading in group),
            clock=middle(reading.clock for reading in group),
            noise=max(median(reading.noise for reading in group), spread(rates)),
            time_us=middle(reading.time_us for reading in group),
            sms=middle(reading.sms for reading in group),
        )


def is_whole(row: Record) -> bool:
    """Whether the row's time is that of whole launches, as `best.ranked` decides it in SQL."""
    by_events = row["time_us"] is not None and row["time_us"] == row.get("event_time_us")
    return by_events or traits(row["workload"]).rate == "tflops"


def _noise(row: Record) -> float:
    """A burst's time is a median, which a stray sample does not move. Its `noise` would excuse any change."""
    noise, samples = row["noise"] or 0.0, row.get("samples_us")
    if noise > _STRAY_NOISE and samples is not None and len(samples) >= 3 and row["mode"] != "sustained":
        return min(noise, max(_STRAY_NOISE, spread(list(samples)))) if is_whole(row) else noise
    return noise


def middle(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def spread(values: Sequence[float]) -> float:
    """A relative standard deviation that a few outliers do not move. Fewer than three values have none."""
    if len(values) < 3:
        return 0.0
    centre = median(values)
    return _MAD_TO_SIGMA * median(abs(value - centre) for value in values) / centre


def read_rows(
    runs: Sequence[StoredRun], more_columns: Sequence[str] = (), *, may_be_empty: bool = False
) -> "pd.DataFrame":
    """The rows that real cards wrote. Predictions are bad input, and so by default is a run with no rows."""
    rows = read_frame(runs, [*_COLUMNS, *more_columns])
    measured = rows.loc[rows["gpu_uuid"].notna() & (rows["status"] != "predicted")]
    if measured.empty and (len(rows) or not may_be_empty):
        holds = "only predictions" if len(rows) else "no rows"
        raise BadInput(f"the run {runs[-1].id} holds {holds}, and a verdict needs measurements")
    return measured


def readings(rows: "pd.DataFrame") -> list[Reading]:
    repeats = defaultdict(list)
    for row in records(rows):
        repeats[row["point_id"], row["gpu_uuid"]].append(Reading.of(row))
    return [Reading.pooled(group) for group in repeats.values()]


def records(frame: "pd.DataFrame") -> list[Record]:
    """The rows as dictionaries, with None for every null."""
    values = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    names = list(frame.columns)
    return [dict(zip(names, row, strict=True)) for row in values]
