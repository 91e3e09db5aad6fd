"""The launch of the Hopper GEMM, which needs what CuPy does not bind: tensor maps and launch attributes."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....kernels.workloads.gemm.wgmma import HopperPlan
from ...cuda.context import Function, bindings, driver

MAP_BYTES = 128
# The copy engine only moves bits, so an unsigned type of the right size serves for each.
_ELEMENTS = {1: "UINT8", 2: "UINT16", 4: "UINT32"}


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != bindings.CUresult.CUDA_SUCCESS:
        raise driver.CUDADriverError(int(status))
    return values[0] if values else None


def _tensor_map(
    address: int, element_bytes: int, size: tuple[int, int], row_bytes: int, box: tuple[int, int]
) -> bytes:
    """Sizes are columns, then rows. The swizzle is as wide as the box."""
    encoded = bindings.cuTensorMapEncodeTiled(
        getattr(bindings.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_ELEMENTS[element_bytes]}"),
        2,
        address,
        [bindings.cuuint64_t(extent) for extent in size],
        [bindings.cuuint64_t(row_bytes)],
        [bindings.cuuint32_t(extent) for extent in box],
        [bindings.cuuint32_t(1)] * 2,
        bindings.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(bindings.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{box[0] * element_bytes}B"),
        bindings.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        bindings.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    tensor_map = _checked(encoded)
    return ctypes.string_at(tensor_map.getPtr(), MAP_BYTES)


class HopperLaunch:
    def __init__(self, function: Function, plan: HopperPlan) -> None:
        self._function, self._plan = function, plan
        self._handle = bindings.CUfunction(function.ptr)
        self._parameters: dict[bytes, tuple[NDArray[Any], ...]] = {}
        launch = self._launch = bindings.CUlaunchConfig()
        launch.gridDimX, launch.gridDimY, launch.gridDimZ = plan.blocks, 1, 1
        launch.blockDimX, launch.blockDimY, launch.blockDimZ = 32 * plan.warps, 1, 1
        launch.sharedMemBytes = plan.dynamic_smem_bytes
        # A cluster stays within a GPC, so fewer may fit than the SM count suggests.
        clusters = _checked(bindings.cuOccupancyMaxActiveClusters(self._handle, launch))
        self.blocks = launch.gridDimX = min(plan.blocks, clusters * plan.config.cluster)
        overlap = bindings.CUlaunchAttribute()
        overlap.id = bindings.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        launch.attrs, launch.numAttrs = [overlap], 1

    def __call__(self, gemm: NDArray[Any]) -> None:
        key = gemm.tobytes()
        if key not in self._parameters:
            held = gemm.copy(), np.frombuffer(self._maps(gemm[0]), np.uint8)
            self._parameters[key] = np.array([array.ctypes.data for array in held], np.uint64), *held
        _checked(
            bindings.cuLaunchKernelEx(self._launch, self._handle, self._parameters[key][0].ctypes.data, 0)
        )

    def _maps(self, gemm: Any) -> bytes:
        layout, config = self._plan.layout, self._plan.config
        m, n, k = layout.shape
        a, b = (
            _tensor_map(
                int(gemm[name]), layout.element_bytes, (k, rows), layout.row_bytes, (config.tile.k, box_rows)
            )
            for name, rows, box_rows in zip("ab", (m, n), config.load_rows, strict=True)
        )
        if not config.boxes:  # the kernel prefetches this map, and does not use it
            return a + b + b
        return a + b + _tensor_map(int(gemm["d"]), 2, (n, m), layout.d_row_bytes, (config.box_n, 16))
