"""A real card: takes a point through analysis, its workload's runner and telemetry, to a row."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module, metadata
from pkgutil import iter_modules
from typing import cast

from ..kernels.analysis import Analyst
from ..kernels.errors import Failed, Infeasible, NoMeasurement, Unavailable
from ..kernels.plan import Analysis
from ..kernels.point import Point
from ..kernels.row import Flag, Row, Status
from ..kernels.workloads import WORKLOADS
from ..results.store.schema import MEASURED

try:
    from cupy.cuda.memory import OutOfMemoryError
except ImportError as error:
    raise Unavailable(
        f"CuPy cannot be imported ({error}); install a CUDA extra: "
        'pip install "tcsweep[cuda13]" or "tcsweep[cuda12]"'
    ) from error

from . import proof, runners, timing
from .cuda.clock import busy_mhz
from .cuda.context import CUDA_ERRORS, Context, describe_card, highest_clock_mhz, is_usable, rated_clock_mhz
from .cuda.ramp import PROBE_US, Ramp
from .cuda.support import Support
from .cuda.telemetry import Telemetry
from .cuda.tools import Tools
from .device import DeviceFault
from .predictor import describe
from .python.ahead import CompileAhead

RUNNERS: dict[str, Callable[[Tools, Analysis, Row], None]] = {
    name: getattr(import_module(f"{runners.__name__}.{name}"), name)
    for _, name, _ in iter_modules(runners.__path__)
}


class CudaDevice:
    def __init__(self) -> None:
        try:
            gpu, uuid = describe_card()
            self.analyst = Analyst(gpu)
            context = Context(gpu)
        except CUDA_ERRORS as error:
            raise Unavailable(f"CUDA cannot open the card: {error}") from error
        support = Support(context, self.analyst)
        self._telemetry, self._ahead = Telemetry(uuid, gpu.sm), CompileAhead(gpu)
        self.tools = self.bench = Tools(
            context, support, highest_clock_mhz(gpu)
        )  # `bench` is its former name
        # Hopper is at its full clock for as long as a process holds a context.
        self._ramp = (
            None if gpu.sm == 90 else Ramp(partial(busy_mhz, self.tools, PROBE_US), rated_clock_mhz())
        )
        self.card = replace(
            describe(gpu),
            gpu_uuid=uuid,
            power_limit_w=self._telemetry.power_limit_w,
            cublas_version=_cublas_version(),
            driver_version=self._telemetry.driver_version,
        )

    def prepare(self, points: Sequence[Point]) -> None:
        self.analyst.prepare(points)
        self._ahead.prepare(points)

    def ready(self, point: Point) -> None:
        self.analyst.ready(point)
        self._ahead.ready(point)
        self.tools.support.built.exception()

    def measure(self, point: Point) -> Row:
        row: Row = {"status": Status.OK, "flags": []}
        try:
            analysis = self.analyst.analyse(point, row)
            self._run(analysis, row)
            written = WORKLOADS[point.workload].written_bytes(analysis.plan)
            proof.roofline(row, analysis.plan, self.tools.context.gpu, written)
        except NoMeasurement as end:
            unmeasured = cast(Row, {name: value for name, value in row.items() if name not in MEASURED})
            return self.card.disclosed(unmeasured | {"status": end.status, "reason": str(end)})
        self._add_telemetry(analysis, row)
        return self.card.disclosed(row)

    def rest(self, *, after_own_kernels: bool) -> None:
        if not is_usable():
            raise DeviceFault("the context is beyond use")
        if after_own_kernels:  # their modules have variables, and they may have written anywhere
            self.analyst.forget()
            self.tools.context.forget()
        self.tools.context.release()

    def wake(self) -> None:
        self.card = replace(self.card, power_limit_w=self._telemetry.power_limit_w)

    def _run(self, analysis: Analysis, row: Row, is_retry: bool = False) -> None:
        name = analysis.point.workload
        # A workload from outside the package brings its runner.
        run = getattr(WORKLOADS[name], "run", None) or RUNNERS[name]
        ramp = self._ramp if analysis.settings.get("mode") != "sustained" else None
        try:
            if ramp:
                ramp.wait()
            run(self.tools, analysis, row)
            # The clock of a kernel that is timed by events still comes from the card's timer.
            tick_ns = self.tools.context.gpu.timer_tick_ns
            if row.get("sm_clock_mhz") and timing.is_too_short(row.get("time_us") or 0, tick_ns):
                proof.flag(row, Flag.COARSE_TIMER)
            if ramp:
                ramp.check(row)
        except CUDA_ERRORS as error:
            raise (Failed if is_usable() else DeviceFault)(f"CUDA error: {error}") from error
        except OutOfMemoryError as error:
            shortage = str(error)
        else:
            return
        # Earlier points' buffers must not decide whether this one fits.
        self.tools.context.release()
        if is_retry:
            raise Infeasible(f"its buffers do not fit in the card's free memory: {shortage}")
        self._run(analysis, row, is_retry=True)

    def _add_telemetry(self, analysis: Analysis, row: Row) -> None:
        reading = self._telemetry.latest()
        row |= {"temperature_c": reading.temperature_c, "throttle_reasons": reading.throttle_reasons}
        if analysis.settings.get("mode") == "sustained":  # a burst does not fill the sensor's second
            row["power_w"] = reading.power_w
            if reading.power_w and (tflops := row.get("tflops")):
                row["pj_per_flop"] = reading.power_w / tflops
        if reading.throttle_reasons:
            proof.flag(row, Flag.THROTTLED)
        if reading.other_processes:
            proof.flag(row, Flag.OTHER_PROCESS)


def _cublas_version() -> str | None:
    """The wheel's, since loading the library takes longer than a short sweep."""
    wheels = (metadata.distributions(name=name) for name in ("nvidia-cublas", "nvidia-cublas-cu12"))
    return next((wheel.version for found in wheels for wheel in found), None)
