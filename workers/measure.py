"""The order of a measurement. Nothing else makes a row `ok`, and nothing here touches a GPU itself."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple, Protocol

from ..kernels.errors import Failed
from ..kernels.hardware import Gpu
from ..kernels.plan import Analysis
from ..kernels.row import Flag, Row, Status
from ..kernels.workloads import WORKLOADS
from . import checks
from .checks import Evidence
from .cuda.nvml import TelemetrySample
from .timing.timestamps import Placement


class TimingResult(NamedTuple):
    columns: Row
    placement: Placement | None = None  # of a kernel that stamps its blocks, and so counts its own cycles


class Harness(Protocol):
    """Launches one point and reports what it saw. It judges nothing."""

    @property
    def ceiling(self) -> float | None:
        """The most that an SM can do in a cycle, in the unit of the workload's rate."""

    @property
    def is_checkable(self) -> bool:
        """Whether a wrong kernel could not have given its expected answers too."""
        ...

    def check(self) -> Iterator[Evidence]: ...

    def time(self) -> TimingResult: ...

    def check_timed(self) -> Evidence: ...

    def close(self) -> None: ...


def measure(
    load: Callable[[], Harness],
    analysis: Analysis,
    row: Row,
    gpu: Gpu,
    highest_clock_mhz: float,
    telemetry: Callable[[], TelemetrySample],
) -> None:
    """Fills in the row of a point that has been built and audited, or raises `NoMeasurement`."""
    workload, plan = WORKLOADS[analysis.point.workload], analysis.plan

    def verify(evidence: Evidence) -> int:
        if evidence.fresh_us > evidence.fresh_limit_us:  # which another process's time slices can cause too
            _require_alone(row, telemetry())
        return checks.verify(row, evidence)

    with closing(load()) as harness:
        compared = sum(map(verify, harness.check()))
        timed = harness.time()
        compared += verify(harness.check_timed())
    row |= timed.columns
    if compared and harness.is_checkable:
        row["verified"] = True
    else:
        row["max_rel_error"] = None

    checks.bound_rate(row, workload.rate, harness.ceiling, timed.placement is None, gpu, highest_clock_mhz)
    checks.bound_traffic(row, plan, gpu, workload.written_bytes(plan))
    if timed.placement:
        checks.residency(row, timed.placement, plan, gpu)
    _add_telemetry(row, telemetry(), analysis.settings.get("mode") == "sustained")
    row["status"] = Status.OK


def _require_alone(row: Row, reading: TelemetrySample) -> None:
    if reading.is_shared:
        checks.flag(row, Flag.OTHER_PROCESS)
        raise Failed("another process was running on the GPU, so the time is not this point's; stop it")


def _add_telemetry(row: Row, reading: TelemetrySample, is_sustained: bool) -> None:
    _require_alone(row, reading)
    row |= {"temperature_c": reading.temperature_c, "throttle_reasons": reading.throttle_reasons}
    if is_sustained:  # a burst does not fill the power sensor's second
        row["power_w"] = reading.power_w
        if reading.power_w and (tflops := row.get("tflops")):
            row["pj_per_flop"] = reading.power_w / tflops
    if reading.throttle_reasons:
        checks.flag(row, Flag.THROTTLED)
    if reading.other_processes:
        checks.flag(row, Flag.OTHER_PROCESS)
