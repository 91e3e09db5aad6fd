"""The baseline: cuBLASLt, with a workspace and the fastest of the algorithms that it proposes."""

import weakref
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from nvmath.bindings import cublasLt as lt

from ...kernels.errors import Unsupported
from ...kernels.workloads.gemm.layout import Layout

WORKSPACE_BYTES = 64 * 2**20  # twice what NVIDIA recommends for Hopper
PROPOSALS = 8
# cudaDataType_t, cublasComputeType_t and cublasOperation_t, from library_types.h and cublas_api.h.
_DATA_TYPES = {"f32": 0, "tf32": 0, "f16": 2, "s8": 3, "s32": 10, "bf16": 14, "e4m3": 28}
_COMPUTE_TYPES = {"f16": 64, "f32": 68, "s32": 72, "tf32": 77}
_TRANSPOSED = 1
_NOT_SUPPORTED = (7, 15)  # invalid value, not supported


def version() -> str:
    number = lt.get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def create_handle() -> int:
    return lt.create()


class Matmul:
    """cuBLAS is column-major, so it is asked for the transpose of D: B times the transpose of A."""

    def __init__(self, handle: int, layout: Layout) -> None:
        self._handle = handle
        m, n, k = layout.shape
        scale_type = layout.accumulate_type
        # Alpha and beta are read in the compute type, not as floats.
        self._scales = np.array([1, 0], {"f16": np.float16, "f32": np.float32, "s32": np.int32}[scale_type])
        self._alpha, self._beta = self._scales.ctypes.data, self._scales[1:].ctypes.data
        compute = _COMPUTE_TYPES["tf32" if layout.input_type == "tf32" else scale_type]
        self._operation = self._own(
            lt.matmul_desc_create(compute, _DATA_TYPES[scale_type]), lt.matmul_desc_destroy
        )
        _set(
            lt.matmul_desc_set_attribute,
            self._operation,
            lt.MatmulDescAttribute.TRANSA,
            np.int32(_TRANSPOSED),
        )
        if layout.input_type == "e4m3":
            fast = np.int8(layout.fast_accumulate)
            _set(lt.matmul_desc_set_attribute, self._operation, lt.MatmulDescAttribute.FAST_ACCUM, fast)
        self._b = self._matrix(layout.input_type, k, n, layout.stride)
        self._a = self._matrix(layout.input_type, k, m, layout.stride)
        self._d = self._matrix(layout.output_type, n, m, layout.d_stride)
        self._proposals = self._propose(layout)
        self.algorithms = [self._proposals[i:].ctypes.data for i in range(len(self._proposals))]

    def _own(self, descriptor: int, destroy: Callable[[int], None]) -> int:
        weakref.finalize(self, destroy, descriptor)
        return descriptor

    def _matrix(self, type_name: str, rows: int, columns: int, stride: int) -> int:
        created = lt.matrix_layout_create(_DATA_TYPES[type_name], rows, columns, stride)
        return self._own(created, lt.matrix_layout_destroy)

    def _propose(self, layout: Layout) -> Any:
        wishes = self._own(lt.matmul_preference_create(), lt.matmul_preference_destroy)
        attributes, set_wish = lt.MatmulPreferenceAttribute, lt.matmul_preference_set_attribute
        _set(set_wish, wishes, attributes.MAX_WORKSPACE_BYTES, np.uint64(WORKSPACE_BYTES))
        # A split K may not be summed in the output type: that would not be the accumulator asked for.
        _set(set_wish, wishes, attributes.REDUCTION_SCHEME_MASK, np.uint32(lt.ReductionScheme.COMPUTE_TYPE))
        # Each cublasLtMatmulHeuristicResult_t is 96 bytes and begins with its algorithm.
        results, count = np.zeros((PROPOSALS, 12), np.uint64), np.zeros(1, np.int32)
        problem = self._operation, self._b, self._a, self._d, self._d
        try:
            lt.matmul_algo_get_heuristic(
                self._handle, *problem, wishes, PROPOSALS, results.ctypes.data, count.ctypes.data
            )
        except lt.cuBLASLtError as error:
            if error.status not in _NOT_SUPPORTED:  # pyright: ignore[reportAttributeAccessIssue]
                raise
        if not count[0]:
            raise Unsupported(
                f"cuBLASLt {version()} has no algorithm for {layout.shape} with {layout.input_type} inputs, "
                f"{layout.accumulate_type} accumulation and {layout.output_type} output"
            )
        return results[: count[0]]

    def launch(self, algorithm: int, a: int, b: int, d: int, workspace: int) -> None:
        inputs = self._alpha, b, self._b, a, self._a, self._beta
        output = d, self._d, d, self._d
        rest = algorithm, workspace, WORKSPACE_BYTES, cupy.cuda.get_current_stream().ptr
        lt.matmul(self._handle, self._operation, *inputs, *output, *rest)


def _set(setter: Callable[..., None], descriptor: int, attribute: int, value: np.generic) -> None:
    held = np.array([value])
    setter(descriptor, attribute, held.ctypes.data, held.nbytes)
