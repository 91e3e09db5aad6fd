"""The launch of the Hopper GEMM: its schedule, its tensor maps, and its overlap with the launch before it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....kernels.errors import Infeasible
from ....kernels.hardware import DTYPES
from ....kernels.workloads.gemm.hopper import HopperPlan
from ....kernels.workloads.gemm.hopper.config import Schedule
from ....kernels.workloads.gemm.layout import Operand
from ....kernels.workloads.gemm.tiling import tiles_of
from ...cuda.context import Context, Function, address, bindings, runtime, set_bytes, upload
from ...cuda.launch import Launcher, checked, tensor_map

SCHEDULE = np.dtype(
    [(name, "<u8") for name in ("group_ends", "partial_sums", "arrivals")]
    + [(name, "<u4") for name in ("units", "whole_tiles", "split", "a_edge_rows", "b_edge_rows")]
    + [(name, "<u4") for name in ("prefetch", "band", "turns_back")],
    align=True,
)
OVERLAP_IN_GRAPHS = 12030  # the first driver that can capture a programmatic launch


class HopperLaunch:
    def __init__(self, function: Function, plan: HopperPlan, context: Context, overlap: bool) -> None:
        layout, config, (parts, in_cluster) = plan.layout, plan.config, plan.split
        cluster = config.launched_cluster(plan.split)
        starts_early = overlap and runtime.driverGetVersion() >= OVERLAP_IN_GRAPHS
        self._launcher, self._plan = Launcher(function, plan, (cluster,), starts_early), plan
        self._launches: dict[bytes, Callable[[], None]] = {}
        launch = self._launcher.config
        # A cluster stays within a GPC, so fewer may fit than the SM count suggests.
        fitting = checked(bindings.cuOccupancyMaxActiveClusters(self._launcher.handle, launch))
        slots = min(config.slots(context.gpu), fitting * cluster) // config.cluster
        if parts > slots:
            raise Infeasible(f"this card runs {slots} such clusters at once; split_k {slots} would fit")
        schedule = Schedule.of(tiles_of(layout, config.cluster_tile), slots, parts, in_cluster)
        self.blocks = launch.gridDimX = schedule.workers * config.cluster
        self.waves = schedule.units / slots

        # Of groups, only the last can end at the edge of A.
        ends = layout.products[-1].rows, layout.shape.n
        sides = zip((layout.a, layout.b), ends, config.load_rows, strict=True)
        self._edge_rows = [(rows - 1) % box + 1 if one.across == 1 else box for one, rows, box in sides]

        in_l2 = 0 if in_cluster else (schedule.units - schedule.whole_tiles) // parts * config.cluster
        tile_bytes = config.tile.m * config.tile.n * DTYPES[layout.accumulate_type].bits // 8
        self._buffers = (
            upload(np.cumsum(layout.rows).astype(np.uint32)) if layout.groups > 1 else None,
            context.scratch("partial sums", in_l2 * (parts - 1) * tile_bytes + 16),
            arrivals := context.scratch("arrivals", in_l2 * 4 * config.consumers * 4 + 4),
        )
        set_bytes(arrivals, 0)
        counts = schedule.units, schedule.whole_tiles, parts, *self._edge_rows
        order = plan.prefetch, plan.band, plan.turns_back
        self._schedule = np.array([(*map(address, self._buffers), *counts, *order)], SCHEDULE)

    def __call__(self, gemm: NDArray[Any]) -> None:
        key = gemm.tobytes()
        if key not in self._launches:
            maps = np.concatenate(self._maps(gemm[0]))
            self._launches[key] = self._launcher.bind([gemm.copy(), self._schedule, maps])
        self._launches[key]()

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
        return [
            *maps,
            tensor_map(int(gemm["d"]), layout.output_type, shape, (layout.d_stride, 1), box, 2 * box[1]),
        ]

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
