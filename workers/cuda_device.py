"""A real card: takes a point through analysis, its workload's runner and telemetry, to a row."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..kernels.analysis import Analysis, Analyst
from ..kernels.errors import Failed, Infeasible, NoMeasurement, Unavailable
from ..kernels.point import Point
from ..results.store.schema import MEASURED, Row

try:
    from cupy.cuda.memory import OutOfMemoryError
except ImportError as error:
    raise Unavailable(
        f'CuPy cannot be imported ({error}); install a CUDA extra: pip install ".[cuda13]" or ".[cuda12]"'
    ) from error

from . import proof
from .cuda.context import CUDA_ERRORS, Context, describe_card, highest_clock_mhz, is_usable
from .cuda.support import Support
from .cuda.telemetry import Telemetry
from .cuda.tools import Tools
from .device import DeviceFault
from .predictor import describe
from .runners import custom, gemm, microbench

RUNNERS: dict[str, Callable[[Tools, Analysis, Row], None]] = {
    "microbench": microbench.microbench,
    "ldmatrix": microbench.ldmatrix,
    "gemm": gemm.gemm,
    "custom": custom.custom,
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
        self._telemetry = Telemetry(uuid)
        self.tools = Tools(context, support, highest_clock_mhz(gpu))
        self.card = replace(
            describe(gpu),
            gpu_uuid=uuid,
            power_limit_w=self._telemetry.power_limit_w,
            driver_version=self._telemetry.driver_version,
        )

    def prepare(self, points: Sequence[Point]) -> None:
        self.analyst.prepare(points)

    def ready(self, point: Point) -> None:
        self.analyst.ready(point)
        self.tools.support.built.exception()

    def measure(self, point: Point) -> Row:
        row: Row = {"status": "ok", "flags": []}
        try:
            analysis = self.analyst.analyse(point, row)
            self._run(analysis, row)
        except NoMeasurement as end:
            unmeasured = {name: value for name, value in row.items() if name not in MEASURED}
            return unmeasured | {"status": end.status, "reason": str(end)}
        self._add_telemetry(analysis, row)
        return row

    def _run(self, analysis: Analysis, row: Row, is_retry: bool = False) -> None:
        try:
            RUNNERS[analysis.point.workload](self.tools, analysis, row)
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
        row |= {
            "power_w": reading.power_w,
            "temperature_c": reading.temperature_c,
            "throttle_reasons": reading.throttle_reasons,
        }
        if analysis.settings.get("mode") == "sustained" and reading.power_w and row.get("tflops"):
            row["pj_per_flop"] = reading.power_w / row["tflops"]
        if reading.throttle_reasons:
            proof.flag(row, "throttled")
        if reading.other_processes:
            proof.flag(row, "other_process")
