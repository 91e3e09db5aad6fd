"""One call of cuBLASLt, with a workspace, and the algorithms that it proposes for it."""

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
import numpy as np
from nvmath.bindings import cublasLt as lt

from ...kernels.axes import Shape
from ...kernels.errors import Unsupported
from ...kernels.hardware import FP8, round_up
from ...kernels.workloads.gemm.layout import Layout, Operand

_handle = cache(lt.create)
WORKSPACE_BYTES = 64 * 2**20  # twice what NVIDIA recommends for Hopper
PROPOSALS = 8
# cudaDataType_t, cublasComputeType_t and cublasOperation_t, from library_types.h and cublas_api.h.
_DATA_TYPES = {"f32": 0, "tf32": 0, "f16": 2, "s8": 3, "s32": 10, "bf16": 14, "e4m3": 28, "e5m2": 29}
_COMPUTE_TYPES = {"f16": 64, "f32": 68, "s32": 72, "tf32": 77}
# cublasLtMatmulMatrixScale_t, for B and for A.
_SCALE_MODES = {"row": (3, 3), "block": (5, 4)}
_ALIGNED = 256  # stands for the scales' addresses while algorithms are proposed
_NOT_SUPPORTED = (7, 15)  # invalid value, not supported


def version() -> str:
    number = lt.get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


class Matmul:
    """`count` products of `rows` rows. cuBLAS is column-major, so it is asked for the transpose of D."""

    def __init__(self, layout: Layout, rows: int | None = None, count: int = 1) -> None:
        self._handle, self._layout, self._count = _handle(), layout, count
        (_, n, k), m = layout.shape, rows or layout.shape.m
        scale_type = layout.accumulate_type
        # Alpha and beta are read in the compute type, not as floats.
        self._scales = np.array([1, 0], {"f16": np.float16, "f32": np.float32, "s32": np.int32}[scale_type])
        self._alpha, self._beta = self._scales.ctypes.data, self._scales[1:].ctypes.data
        compute = _COMPUTE_TYPES["tf32" if layout.input_type == "tf32" else scale_type]
        operation = lt.matmul_desc_create(compute, _DATA_TYPES[scale_type])
        self._operation = self._own(operation, lt.matmul_desc_destroy)
        self._describe(TRANSA=np.int32(layout.b.across == 1), TRANSB=np.int32(layout.a.across > 1))
        if layout.input_type in FP8:
            self._describe(FAST_ACCUM=np.int8(layout.fast_accumulate))
        if layout.scaling != "none":
            b_mode, a_mode = map(np.int32, _SCALE_MODES[layout.scaling])
            self._describe(A_SCALE_MODE=b_mode, B_SCALE_MODE=a_mode)
            self.scale_by(_ALIGNED, _ALIGNED)
        if layout.scaling == "block":
            m = round_up(m, 4)
        # What it refuses at odd sizes it is asked for again with the matrices' padding, as a user would.
        for self.shape in (Shape(m, n, k), Shape(m, round_up(n, 16), round_up(k, 16))):
            self._proposals = self._propose()
            if len(self._proposals):
                break
        else:
            scaled = "" if layout.scaling == "none" else f" and {layout.scaling} scales"
            raise Unsupported(
                f"cuBLASLt {version()} has no algorithm for {Shape(m, n, k)} in layout {layout.order}"
                f"{scaled} with {layout.input_type} inputs, {layout.accumulate_type} accumulation "
                f"and {layout.output_type} output"
            )
        self.algorithms = [self._proposals[i:].ctypes.data for i in range(len(self._proposals))]

    def _own(self, descriptor: int, destroy: Callable[[int], None]) -> int:
        weakref.finalize(self, destroy, descriptor)
        return descriptor

    def _describe(self, **values: np.generic) -> None:
        for name, value in values.items():
            _set(lt.matmul_desc_set_attribute, self._operation, lt.MatmulDescAttribute[name], value)

    def _matrix(self, type_name: str, rows: int, columns: int, stride: int, to_next: int) -> int:
        matrix = lt.matrix_layout_create(_DATA_TYPES[type_name], rows, columns, stride)
        if self._count > 1:
            set_value, attributes = lt.matrix_layout_set_attribute, lt.MatrixLayoutAttribute
            _set(set_value, matrix, attributes.BATCH_COUNT, np.int32(self._count))
            _set(set_value, matrix, attributes.STRIDED_BATCH_OFFSET, np.int64(to_next))
        return self._own(matrix, lt.matrix_layout_destroy)

    def _operand(self, operand: Operand, rows: int, pitch: int) -> int:
        k = self.shape.k
        sizes = (k, rows, operand.stride) if operand.across == 1 else (rows, k, operand.across)
        return self._matrix(self._layout.input_type, *sizes, pitch * operand.stride)

    def _propose(self) -> Any:
        layout, (m, n, _) = self._layout, self.shape
        self._b = self._operand(layout.b, n, layout.b.pitch)
        self._a = self._operand(layout.a, m, m if layout.groups > 1 else layout.a.pitch)
        self._d = self._matrix(layout.output_type, n, m, layout.d_stride, m * layout.d_stride)
        wishes = self._own(lt.matmul_preference_create(), lt.matmul_preference_destroy)
        attributes, set_wish = lt.MatmulPreferenceAttribute, lt.matmul_preference_set_attribute
        _set(set_wish, wishes, attributes.MAX_WORKSPACE_BYTES, np.uint64(WORKSPACE_BYTES))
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
        return results[: count[0]]

    def rounds_partial_sums(self, algorithm: int) -> bool:
        """Whether it splits K and adds the parts in an output type that is narrower than the accumulator."""
        splits, scheme, written = np.zeros(3, np.uint64).reshape(3, 1)
        for name, to in (("SPLITK_NUM", splits), ("REDUCTION_SCHEME", scheme)):
            attribute = lt.MatmulAlgoConfigAttribute[name]
            lt.matmul_algo_config_get_attribute(algorithm, attribute, to.ctypes.data, 4, written.ctypes.data)
        is_in_output = scheme[0] in (lt.ReductionScheme.INPLACE, lt.ReductionScheme.OUTPUT_TYPE)
        return is_in_output and splits[0] > 1 and self._layout.output_type != self._layout.accumulate_type

    def scale_by(self, a: int, b: int) -> None:
        self._describe(A_SCALE_POINTER=np.uint64(b), B_SCALE_POINTER=np.uint64(a))

    def launch(self, algorithm: int, a: int, b: int, d: int, workspace: int) -> None:
        inputs = self._alpha, b, self._b, a, self._a, self._beta
        output = d, self._d, d, self._d
        rest = algorithm, workspace, WORKSPACE_BYTES, cupy.cuda.get_current_stream().ptr
        lt.matmul(self._handle, self._operation, *inputs, *output, *rest)


def _set(setter: Callable[..., None], descriptor: int, attribute: int, value: np.generic) -> None:
    held = np.array([value])
    setter(descriptor, attribute, held.ctypes.data, held.nbytes)
