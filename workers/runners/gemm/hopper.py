"""The launch of the Hopper GEMM: its tensor maps, and its overlap with the launch before it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....kernels.workloads.gemm.wgmma import HopperPlan
from ...cuda.context import Function, bindings
from ...cuda.launch import Launcher, checked, tensor_map


class HopperLaunch:
    def __init__(self, function: Function, plan: HopperPlan) -> None:
        self._launcher, self._plan = Launcher(function, plan), plan
        self._launches: dict[bytes, Callable[[], None]] = {}
        config = self._launcher.config
        # A cluster stays within a GPC, so fewer may fit than the SM count suggests.
        clusters = checked(bindings.cuOccupancyMaxActiveClusters(self._launcher.handle, config))
        self.blocks = config.gridDimX = min(plan.blocks, clusters * plan.config.cluster)
        overlap = bindings.CUlaunchAttribute()
        overlap.id = bindings.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [overlap], 1

    def __call__(self, gemm: NDArray[Any]) -> None:
        key = gemm.tobytes()
        if key not in self._launches:
            self._launches[key] = self._launcher.bind([gemm.copy(), np.concatenate(self._maps(gemm[0]))])
        self._launches[key]()

    def _maps(self, gemm: Any) -> list[NDArray[np.uint8]]:
        """Each swizzle is as wide as its box."""
        layout, config = self._plan.layout, self._plan.config
        m, n, k = layout.shape
        a, b = (
            tensor_map(
                int(gemm[name]), layout.input_type, (rows, k), (layout.stride, 1), (box, config.tile.k), 128
            )
            for name, rows, box in zip("ab", (m, n), config.load_rows, strict=True)
        )
        if not config.boxes:  # the kernel prefetches this map, and does not use it
            return [a, b, b]
        box = (16, config.box_n)
        return [
            a,
            b,
            tensor_map(int(gemm["d"]), layout.output_type, (m, n), (layout.d_stride, 1), box, 2 * box[1]),
        ]
