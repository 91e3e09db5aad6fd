"""The launch of our GEMM kernels: their parameters, and the Hopper pipeline's schedule and tensor maps."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....kernels.errors import Infeasible
from ....kernels.hardware import DTYPES, ceil_div
from ....kernels.row import Row
from ....kernels.workloads.gemm.hopper import HopperPlan
from ....kernels.workloads.gemm.hopper.config import Schedule
from ....kernels.workloads.gemm.layout import Operand
from ....kernels.workloads.gemm.tiling import GemmPlan, tiles_of
from ...cuda.context import Context, Function, address, bindings, runtime, set_bytes, upload
from ...cuda.launch import Launcher, checked, tensor_map

GEMM = np.dtype(
    [(name, "<u8") for name in ("a", "b", "d", "stamps", "a_scales", "b_scales", "row_bytes", "d_stride")]
    + [(name, "<u4") for name in ("m", "n", "k_tiles", "a_pitch", "b_pitch")]
    + [("bias", "<u8")],
    align=True,
)
SCHEDULE = np.dtype(
    [(name, "<u8") for name in ("group_ends", "partial_sums", "arrivals")]
    + [(name, "<u4") for name in ("units", "whole_tiles", "split", "a_edge_rows", "b_edge_rows")]
    + [(name, "<u4") for name in ("prefetch", "band", "turns_back")]
    + [("reciprocals", "<u8", 4)],
    align=True,
)
OVERLAP_IN_GRAPHS = 12030  # the first driver that can capture a programmatic launch
KEPT_LAUNCHES = 1024  # on different matrices, since encoding tensor maps takes longer than a small GEMM


def launch_of(function: Function, plan: GemmPlan, context: Context, overlap: bool) -> "GemmLaunch":
    return (HopperLaunch if isinstance(plan, HopperPlan) else GemmLaunch)(function, plan, context, overlap)


class GemmLaunch:
    """`on` takes the addresses of A, B and D, and perhaps of stamps and a bias, and gives what launches."""

    def __init__(self, function: Function, plan: GemmPlan, context: Context, overlap: bool) -> None:
        starts_early = overlap and runtime.driverGetVersion() >= OVERLAP_IN_GRAPHS
        # Blocks that wait for one another across the GPU could hang beside another stream's kernel.
        is_cooperative = plan.columns.get("split_in") == "l2"
        cluster = (plan.cluster,) if plan.cluster else ()
        self._launcher = Launcher(function, plan, cluster, starts_early, is_cooperative)
        self._layout, self._k_tiles, self.blocks = plan.layout, plan.k_tiles, plan.blocks
        self.columns: Row = {}  # what only the GPU could tell
        self.on = lru_cache(KEPT_LAUNCHES)(self._bind)

    def _bind(self, a: int, b: int, d: int, stamps: int = 0, bias: int = 0) -> Callable[..., None]:
        layout = self._layout
        scales = a + layout.scales_at(layout.a), b + layout.scales_at(layout.b)
        sizes = layout.row_bytes, layout.d_stride, *layout.shape[:2], self._k_tiles
        gemm = np.array([(a, b, d, stamps, *scales, *sizes, layout.a.pitch, layout.b.pitch, bias)], GEMM)
        return self._launcher.bind(self._parameters(gemm))

    def _parameters(self, gemm: NDArray[Any]) -> list[NDArray[Any]]:
        return [gemm]


class HopperLaunch(GemmLaunch):
    def __init__(self, function: Function, plan: GemmPlan, context: Context, overlap: bool) -> None:
        assert isinstance(plan, HopperPlan)
        super().__init__(function, plan, context, overlap)
        layout, config, (parts, in_cluster), cluster = plan.layout, plan.config, plan.split, plan.cluster
        self._plan = plan
        launch = self._launcher.config
        # A cluster stays within a GPC, so fewer may fit than the SM count suggests.
        fitting = checked(bindings.cuOccupancyMaxActiveClusters(self._launcher.handle, launch))
        slots = min(config.slots(context.gpu), fitting * cluster) // config.cluster
        if parts > slots:
            raise Infeasible(f"this GPU runs {slots} such clusters at once; split_k {slots} would fit")
        schedule = Schedule.of(tiles_of(layout, config.cluster_tile), slots, parts, in_cluster)
        self.blocks = launch.gridDimX = schedule.workers * config.cluster
        self.columns = {"grid_blocks": self.blocks, "waves": schedule.units / slots}

        # Of groups, only the last can end at the edge of A.
        ends = layout.products[-1].rows, layout.shape.n
        sides = zip((layout.a, layout.b), ends, config.load_rows, strict=True)
        self._edge_rows = [(rows - 1) % box + 1 if one.across == 1 else box for one, rows, box in sides]

        in_l2 = 0 if in_cluster else (schedule.units - schedule.whole_tiles) // parts * config.cluster
        tile_bytes = config.tile.m * config.tile.n * DTYPES[layout.accumulate_type].bits // 8
        self._ends = upload(np.cumsum(layout.rows).astype(np.uint32)) if layout.groups > 1 else None
        self._sums = self._arrivals = None
        if in_l2:
            self._sums = context.scratch("partial sums", in_l2 * (parts - 1) * tile_bytes)
            self._arrivals = context.scratch("arrivals", in_l2 * 4 * config.consumers * 4)
            set_bytes(self._arrivals, 0)
        buffers = map(address, (self._ends, self._sums, self._arrivals))
        counts = schedule.units, schedule.whole_tiles, parts, *self._edge_rows
        order = plan.prefetch, plan.band, plan.turns_back
        self._schedule = np.array([(*buffers, *counts, *order, self._reciprocals())], SCHEDULE)

    def _reciprocals(self) -> list[int]:
        """Of the divisors of gemm_schedule.cuh, as `quotient` takes them."""
        config, band, (m, n, _) = self._plan.config, self._plan.band, self._layout.shape
        rows, columns = ceil_div(m, config.cluster_tile.m), ceil_div(n, config.cluster_tile.n)
        if config.cluster_sides[0] > config.cluster_sides[1]:
            rows, columns = columns, rows
        divisors = self._plan.split.parts, band * columns, band, rows % band or band
        return [2**63 // divisor + 1 for divisor in divisors]

    def _parameters(self, gemm: NDArray[Any]) -> list[NDArray[Any]]:
        return [gemm, self._schedule, np.concatenate(self._maps(gemm[0]))]

    def _maps(self, gemm: Any) -> list[NDArray[np.uint8]]:
        """The tensor maps of A, B and D. Each swizzle is as wide as its box."""
        layout, config, (m, n, _) = self._plan.layout, self._plan.config, self._plan.layout.shape
        a_boxes, b_boxes = zip(config.load_rows, self._edge_rows, strict=True)
        b_rows = layout.b.rows - layout.b.pitch + n
        maps = [self._operand_map(int(gemm["a"]), layout.a, m, layout.d_rows, rows) for rows in a_boxes]
        maps += [self._operand_map(int(gemm["b"]), layout.b, n, b_rows, rows) for rows in b_boxes]
        if not config.boxes:  # the kernel prefetches D's map, and does not use it
            return [*maps, maps[0]]
        shape, box = (layout.d_rows, n), (16, config.box_n)
        d = tensor_map(int(gemm["d"]), layout.output_type, shape, (layout.d_stride, 1), box, 2 * box[1])
        return [*maps, d]

    def _operand_map(
        self, at: int, operand: Operand, rows: int, all_rows: int, box_rows: int
    ) -> NDArray[np.uint8]:
        """One map over the matrices of all products, each below the last."""
        layout, tile_k = self._plan.layout, self._plan.config.tile.k
        if operand.across == 1:
            shape, stride, box = (all_rows, layout.shape.k), operand.stride, (box_rows, tile_k)
        else:
            ks = (operand.rows // operand.pitch - 1) * operand.stride + layout.shape.k
            shape, stride, box = (ks, rows), operand.across, (tile_k, 64)
        return tensor_map(at, layout.input_type, shape, (stride, 1), box, 128)
