"""What CuPy does not bind: tensor maps, and launches with attributes."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from ...kernels.hardware import DTYPES
from ...kernels.hardware.occupancy import PORTABLE_CLUSTER
from ...kernels.plan import Plan
from ...kernels.workloads.custom.arguments import MAP_BYTES
from .context import Function, bindings, driver

# The copy engine needs the type only for its size, and to add in a reduction.
_ELEMENTS = {"f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT32", "tf32": "FLOAT32", "f64": "FLOAT64"}
_ELEMENTS |= {"s16": "UINT16", "u16": "UINT16", "s32": "INT32", "u32": "UINT32"}
_ELEMENTS |= {"s64": "INT64", "u64": "UINT64"}


def checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != bindings.CUresult.CUDA_SUCCESS:
        raise driver.CUDADriverError(int(status))
    return values[0] if values else None


def tensor_map(
    address: int,
    type_name: str,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
) -> NDArray[np.uint8]:
    """Encodes a TMA descriptor. Dimensions go from the outermost inwards; strides are in elements."""
    element_bytes = DTYPES[type_name].bits // 8
    encoded = bindings.cuTensorMapEncodeTiled(
        getattr(bindings.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_ELEMENTS.get(type_name, 'UINT8')}"),
        len(shape),
        address,
        [bindings.cuuint64_t(extent) for extent in reversed(shape)],
        # With one dimension there is no stride, but the driver still wants an array.
        [bindings.cuuint64_t(stride * element_bytes) for stride in reversed(strides[:-1] or [0])],
        [bindings.cuuint32_t(extent) for extent in reversed(box)],
        [bindings.cuuint32_t(1)] * len(shape),
        bindings.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(bindings.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{swizzle}B' if swizzle else 'NONE'}"),
        bindings.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        bindings.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    made = checked(encoded)
    return np.frombuffer(ctypes.string_at(made.getPtr(), MAP_BYTES), np.uint8)


def _attribute(name: str) -> Any:
    attribute = bindings.CUlaunchAttribute()
    attribute.id = getattr(bindings.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    return attribute


class Launcher:
    def __init__(
        self,
        function: Function,
        plan: Plan,
        cluster: Sequence[int] = (),
        starts_early: bool = False,
        is_cooperative: bool = False,
    ) -> None:
        """A kernel that `starts_early` may begin before the one ahead ends, and must wait for it itself.

        One that `is_cooperative` begins only when all its blocks can.
        """
        self._lock = threading.Lock()
        self._function, self.handle = function, bindings.CUfunction(function.ptr)
        config = self.config = bindings.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = (*plan.grid, 1, 1)[:3]
        config.blockDimX, config.blockDimY, config.blockDimZ = (*plan.block, 1, 1)[:3]
        config.sharedMemBytes = plan.dynamic_smem_bytes
        attributes = []
        if cluster:
            attributes.append(_attribute("CLUSTER_DIMENSION"))
            extents = attributes[-1].value.clusterDim
            extents.x, extents.y, extents.z = (*cluster, 1, 1)[:3]
        if is_cooperative:
            attributes.append(_attribute("COOPERATIVE"))
            attributes[-1].value.cooperative = 1
        elif starts_early:
            attributes.append(_attribute("PROGRAMMATIC_STREAM_SERIALIZATION"))
            attributes[-1].value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = attributes, len(attributes)
        if np.prod(cluster) > PORTABLE_CLUSTER:
            allowed = bindings.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            checked(bindings.cuFuncSetAttribute(self.handle, allowed, 1))

    def variable(self, symbol: str) -> int:
        """The address of a variable in the kernel's module."""
        module = checked(bindings.cuFuncGetModule(self.handle))
        return int(checked(bindings.cuModuleGetGlobal(module, symbol.encode())))

    def bind(self, parameters: Sequence[NDArray[Any]], keep: object = None) -> Callable[..., None]:
        """A launch with parameters that are each an array which holds its bytes. `keep` lives as long.

        It takes a stream's handle, or else goes into CuPy's current stream.
        """
        places = np.array([parameter.ctypes.data for parameter in parameters], np.uint64)
        where = places.ctypes.data

        def launch(stream: int | None = None, _kept: object = (parameters, places, keep)) -> None:
            with self._lock:
                self.config.hStream = cupy.cuda.get_current_stream().ptr if stream is None else stream
                checked(bindings.cuLaunchKernelEx(self.config, self.handle, where, 0))

        return launch
