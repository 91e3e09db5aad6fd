"""All that is known of a point before it runs: plan, machine code, audit, occupancy and model."""

import contextlib
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial

from .errors import NoMeasurement, Rejected
from .hardware import Footprint, Gpu, occupancy
from .hardware.gpus import constants
from .hardware.host import usable_cores
from .plan import Analysis, Plan
from .point import Point
from .row import Flag, Row
from .toolchain import Audit, Binary, ExpectedWork, Kernel, cache
from .toolchain.audit import audit
from .workloads import WORKLOADS

KEPT_BUILDS = 4096  # more than a scheduler looks ahead; older ones come back from the disk cache


class KernelBuilder:
    """Builds and audits each distinct kernel once, on all cores, in the order of asking."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        # NVRTC's binding releases the GIL, and nvdisasm is a process of its own.
        pool = ThreadPoolExecutor(usable_cores(), thread_name_prefix="build")
        self.build = lru_cache(KEPT_BUILDS)(partial(pool.submit, build_and_audit))
        self._planned: dict[str, tuple[Point, Plan]] = {}  # by point id, until `examine` takes them
        pool.submit(constants)  # or the first point would wait for them

    def forget(self) -> None:
        """Drops the builds. One that failed may succeed later, once a missing system header is there."""
        self.build.cache_clear()
        self._planned.clear()

    def _take_plan(self, point: Point, key: str) -> Plan:
        known = self._planned.pop(key, None)
        if known and known[0].kernel == point.kernel:
            return known[1]
        return WORKLOADS[point.workload].plan(point, self.gpu)

    def _start(self, point: Point) -> Future[tuple[Binary, Audit]] | None:
        key = point.id
        with contextlib.suppress(NoMeasurement):  # `analyse` reports it
            plan = self._take_plan(point, key)
            if len(self._planned) > KEPT_BUILDS:  # of points that went to other GPUs
                self._planned.clear()
            self._planned[key] = point, plan
            return plan.kernel and self.build(plan.kernel, plan.expected)

    def prepare(self, points: Iterable[Point]) -> None:
        for point in points:
            self._start(point)

    def ready(self, point: Point) -> None:
        if build := self._start(point):
            build.exception()

    def examine(self, point: Point, row: Row) -> Analysis:
        """Plans and builds the point, and adds to `row` what the plan and the cubin say."""
        workload = WORKLOADS[point.workload]
        settings = workload.settings(point.axes)
        plan = self._take_plan(point, point.id)
        row |= plan.columns
        if not plan.kernel:
            return Analysis(point, settings, plan)

        row |= {"kernel_hash": plan.kernel.hash, "kernel_name": plan.kernel.entry}
        binary, found = self.build(plan.kernel, plan.expected).result()
        if binary.library:  # a host function makes its own launches
            return Analysis(point, settings, plan)
        row["kernel_count"] = 1
        row |= code_columns(plan.kernel, binary, found, plan.columns.get("flags", ()))
        row |= room_for(self.gpu, footprint(plan, binary))
        return Analysis(point, settings, plan, binary, found)

    def analyse(self, point: Point, row: Row) -> Analysis:
        """Examines the point, and refuses it if it cannot be resident or fails its audit."""
        analysis = self.examine(point, row)
        if analysis.binary and analysis.audit:
            analysis.plan.check(analysis.binary, analysis.audit)
            _add_launch(analysis, footprint(analysis.plan, analysis.binary), self.gpu, row)
        return analysis


def without_compiler(point: Point, gpu: Gpu, row: Row) -> Analysis:
    """Adds to `row` what the plan alone says, as if registers limited nothing."""
    workload = WORKLOADS[point.workload]
    plan = workload.plan(point, gpu)
    analysis = Analysis(point, workload.settings(point.axes), plan)
    _add_launch(analysis, Footprint(plan.warps, 1, plan.dynamic_smem_bytes), gpu, row)
    row |= plan.columns
    return analysis


def _add_launch(analysis: Analysis, block: Footprint, gpu: Gpu, row: Row) -> None:
    plan = analysis.plan
    occupancy.require_resident(gpu, block, plan.blocks_per_sm or 1, plan.warp_multiple)
    resident = plan.blocks_per_sm or occupancy.max_blocks(gpu, block)[0]
    launched = as_launched(gpu, plan.warps, plan.blocks, resident)
    row |= launched | {"waves": row.get("waves", launched["waves"])}
    if analysis.audit:
        require_audited(row, plan.expected, analysis.audit)
    row |= WORKLOADS[analysis.point.workload].model(plan, gpu, analysis.audit, row["warps_per_sm"])


def code_columns(kernel: Kernel, binary: Binary, found: Audit, flags: Iterable[Flag]) -> Row:
    return {
        "kernel_hash": kernel.hash,
        "sass_hash": binary.sass_hash,
        "path": found.path,
        "tensor_opcode": " + ".join(found.tensor_counts) or None,
        "spill_bytes": binary.spill_bytes,
        "flags": [*flags, Flag.SPILLS] if binary.spill_bytes else list(flags),
    }


def room_for(gpu: Gpu, block: Footprint) -> Row:
    fitting, limiter = occupancy.max_blocks(gpu, block)
    return {
        "registers_per_thread": block.registers_per_thread,
        "smem_bytes": block.smem_bytes,
        "max_blocks_per_sm": fitting,
        "occupancy_limiter": limiter,
        "max_occupancy": fitting * block.warps / gpu.limits.warps_per_sm,
    }


def as_launched(gpu: Gpu, warps_per_block: int, blocks: int, held: int) -> Row:
    """The occupancy columns of a grid of which an SM holds `held` blocks at once."""
    warps = warps_per_block * min(held, occupancy.ceil_div(blocks, gpu.sm_count))
    return {
        "blocks_per_sm": held,
        "warps_per_sm": warps,
        "occupancy": warps / gpu.limits.warps_per_sm,
        "waves": blocks / (held * gpu.sm_count),
    }


def require_audited(row: Row, expected: ExpectedWork | None, found: Audit) -> None:
    if expected:
        row["audited"] = found.mismatch is None
        if found.mismatch:
            raise Rejected(f"audit: {found.mismatch}")


def footprint(plan: Plan, binary: Binary) -> Footprint:
    smem_bytes = binary.smem_bytes + plan.dynamic_smem_bytes
    return Footprint(plan.warps, binary.registers_per_thread, smem_bytes, binary.tensor_memory_columns)


def build_and_audit(kernel: Kernel, expected: ExpectedWork | None = None) -> tuple[Binary, Audit]:
    binary = cache.build(kernel)
    return binary, audit(binary.code, expected or ExpectedWork())
