"""A real card: builds a point's kernel, and has it measured."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from math import inf
from typing import cast

from ..kernels.analysis import KernelBuilder
from ..kernels.errors import Failed, Infeasible, NoMeasurement, Unavailable
from ..kernels.plan import Analysis, LoopPlan
from ..kernels.point import Point
from ..kernels.row import Flag, Row
from ..results.store.schema import MEASURED

try:
    from cupy.cuda.memory import OutOfMemoryError
except ImportError as error:
    raise Unavailable(
        f"CuPy cannot be imported ({error}); install a CUDA extra: "
        'pip install "tcsweep[cuda13]" or "tcsweep[cuda12]"'
    ) from error

from . import checks, runners
from .cuda.context import CUDA_ERRORS, describe_card, highest_clock_mhz, is_usable, rated_clock_mhz
from .cuda.nvml import Telemetry, TelemetrySample
from .cuda.run_context import RunContext
from .device import DeviceFault
from .measure import measure
from .predictor import describe
from .python import triton_machine_code
from .python.precompile import Precompiler
from .timing.clock import ClockWarmUp, busy_mhz
from .timing.protocol import is_too_short

# A process that is running gets time slices of about 2 ms. One that only holds a context gets none.
SHARING_PROBE_US, MAX_SHARE_OF_OTHERS = 5_000, 0.1


class CudaDevice:
    def __init__(self) -> None:
        try:
            gpu, uuid = describe_card()
            self.builder = KernelBuilder(gpu)
            self.context = RunContext(self.builder)
        except CUDA_ERRORS as error:
            raise Unavailable(f"CUDA cannot open the GPU: {error}") from error
        self._telemetry, self._precompiler = Telemetry(uuid, gpu.sm), Precompiler(gpu)
        self.health, self._highest_mhz = self._telemetry.health, highest_clock_mhz(gpu)
        # Hopper is at its full clock for as long as a process holds a context.
        self._warm_up = (
            None if gpu.sm == 90 else ClockWarmUp(partial(busy_mhz, self.context), rated_clock_mhz())
        )
        self.card = replace(
            describe(gpu),
            gpu_uuid=uuid,
            power_limit_w=self._telemetry.power_limit_w,
            cublas_version=_cublas_version(),
            driver_version=self._telemetry.driver_version,
        )

    def prepare(self, points: Sequence[Point]) -> None:
        self.builder.prepare(points)
        self._precompiler.prepare(points)

    def ready(self, point: Point) -> str | None:
        self.builder.ready(point)
        if point.kernel and point.kernel.uses_triton:
            triton_machine_code.import_ahead()
        self.context.helpers.built.exception()
        return self._precompiler.ready(point)

    def measure(self, point: Point) -> Row:
        row: Row = {"flags": []}
        try:
            self._run(self.builder.analyse(point, row), row)
        except NoMeasurement as end:
            unmeasured = cast(Row, {name: value for name, value in row.items() if name not in MEASURED})
            return self.card.disclosed(unmeasured | {"status": end.status, "reason": str(end)})
        if point.contest and row.get("verified"):
            fastest = self.context.fastest_us
            fastest[point.contest] = min(row["time_us"], fastest.get(point.contest, inf))
        return self.card.disclosed(row)

    def rest(self, *, after_custom_kernels: bool) -> None:
        if not is_usable():
            raise DeviceFault("the context is beyond use")
        if after_custom_kernels:  # their modules have variables, and they may have written anywhere
            self.builder.forget()
            self.context.forget()
        self.context.fastest_us.clear()
        self.context.release()

    def wake(self) -> None:
        self.card = replace(self.card, power_limit_w=self._telemetry.power_limit_w)

    def _run(self, analysis: Analysis, row: Row, is_retry: bool = False) -> None:
        gpu, warm_up = self.context.gpu, analysis.settings.get("mode") != "sustained" and self._warm_up
        try:
            if warm_up:
                warm_up.wait()
            load = partial(runners.load, self.context, analysis, row)
            measure(load, analysis, row, gpu, self._highest_mhz, partial(self._reading, analysis))
            # The clock of a kernel that is timed by events still comes from the card's timer.
            if row.get("sm_clock_mhz") and is_too_short(row.get("time_us") or 0, gpu.timer_tick_ns):
                checks.flag(row, Flag.COARSE_TIMER)
            if warm_up:
                warm_up.check(row)
        except CUDA_ERRORS as error:
            raise (Failed if is_usable() else DeviceFault)(f"CUDA error: {error}") from error
        except OutOfMemoryError as error:
            shortage = str(error)
        else:
            return
        # Earlier points' buffers must not decide whether this one fits.
        self.context.release()
        if is_retry:
            raise Infeasible(f"its buffers do not fit in the GPU's free memory: {shortage}")
        self._run(analysis, row, is_retry=True)

    def _reading(self, analysis: Analysis) -> TelemetrySample:
        """The telemetry, with a probe for other running processes, which only a short loop may skip."""
        reading = self._telemetry.latest()
        others = reading.other_processes
        if others or (others is None and not isinstance(analysis.plan, LoopPlan)):
            share = self.context.helpers.share_of_others(SHARING_PROBE_US)
            return replace(reading, is_shared=share > MAX_SHARE_OF_OTHERS)
        return reading


def _cublas_version() -> str | None:
    """The version of cuBLAS's wheel, since loading the library takes longer than a short sweep."""
    wheels = (metadata.distributions(name=name) for name in ("nvidia-cublas", "nvidia-cublas-cu12"))
    return next((wheel.version for found in wheels for wheel in found), None)
