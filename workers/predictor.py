"""A GPU model with no card: it compiles, audits and models, and measures nothing."""

import socket
from collections.abc import Sequence
from importlib.metadata import version

from ..kernels.analysis import KernelBuilder, without_compiler
from ..kernels.errors import NoMeasurement, Unavailable, Unsupported
from ..kernels.hardware import Gpu, gpus
from ..kernels.point import Point
from ..kernels.row import Row, Status
from ..kernels.toolchain import compiler
from ..kernels.workloads import WORKLOADS
from .device import Card
from .fingerprint import kernels_hash
from .python.precompile import Precompiler


def describe(gpu: Gpu) -> Card:
    """The part of a `Card` that is known without asking the CUDA driver."""
    try:
        nvrtc, nvdisasm = compiler.nvrtc_version(), compiler.nvdisasm_version(gpu.target)
    except Unavailable:  # which a point that needs them meets again
        nvrtc = nvdisasm = "none"
    return Card(
        gpu_uuid=None,
        gpu_name=gpu.name,
        gpu_model=gpu.key,
        arch=gpu.arch,
        sm_count=gpu.sm_count,
        host=socket.gethostname(),
        power_limit_w=None,
        driver_version=None,
        nvrtc_version=nvrtc,
        tcsweep_version=version("tcsweep"),
        nvdisasm_version=nvdisasm,
        kernels_hash=kernels_hash(),
    )


class Predictor:
    def __init__(self, model: str) -> None:
        self._builder = KernelBuilder(gpus.by_key(model))
        self._python = Precompiler(self._builder.gpu, finds_faults=True)
        self.card = describe(self._builder.gpu)

    def prepare(self, points: Sequence[Point]) -> None:
        self._builder.prepare(points)
        self._python.prepare(points)

    def ready(self, point: Point) -> str | None:
        self._builder.ready(point)
        return self._python.ready(point)

    def measure(self, point: Point) -> Row:
        row: Row = {"status": Status.PREDICTED, "flags": []}
        try:
            self._predict(point, row)
            if fault := self._python.fault(point):
                raise fault
        except NoMeasurement as end:
            row |= {"status": end.status, "reason": str(end)}
        return self.card.disclosed(row)

    def _predict(self, point: Point, row: Row) -> None:
        """A point with a model gets its answer even where the compiler is missing, or lacks the target."""
        gpu, workload = self._builder.gpu, WORKLOADS[point.workload]
        try:
            row |= workload.predict(self._builder.analyse(point, row), gpu, row)
        except (Unsupported, Unavailable) as lack:
            unaudited: Row = {"reason": f"not audited: {lack}"}
            if not point.kernel:
                unaudited |= workload.predict(without_compiler(point, gpu, unaudited), gpu, unaudited)
            if "model_time_us" not in unaudited:
                raise
            row |= unaudited

    def rest(self, *, after_custom_kernels: bool) -> None:
        if after_custom_kernels:
            self._builder.forget()
            self._python = Precompiler(self._builder.gpu, finds_faults=True)

    def wake(self) -> None:
        """Does nothing, since a GPU model does not change."""
