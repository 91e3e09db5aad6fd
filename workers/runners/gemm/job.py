"""A GEMM's operands and their products: random ones, and ones that it must get exactly right."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from ....kernels.hardware import SEED, round_up
from ....kernels.plan import Analysis
from ....kernels.row import Flag, Row
from ....kernels.workloads.gemm import exact_operands
from ....kernels.workloads.gemm.layout import ROUNDING, SCALE_BLOCK, Operand
from ....kernels.workloads.gemm.tiling import GemmPlan
from ... import checks
from ...cuda.context import Buffer, upload
from ...cuda.helper_kernels import ExpectedValues, Factor
from ...cuda.run_context import RunContext
from ...timing.events import COOLDOWN
from ...tolerance import Tolerance
from ..job import Buffers, BufferSpec, InputSet, Job

Launch = Callable[[int, int, int], object]  # on the addresses of A, B and D, in CuPy's current stream

EXACT_CASES = 4
LARGE_ERROR = 0.01
PART_ROUNDINGS = 8  # the random walk of 64 partial sums that are rounded to the output type
LARGEST_SIGMAS = 5  # of a product of random operands
VARIANCES = {"normal": 1.0, "uniform": 1 / 12}
SCALES = (0.5, 1.5)


class GemmJob(Job):
    is_pure = True

    def __init__(
        self, context: RunContext, analysis: Analysis, launch: Launch, rounds_parts: bool = False
    ) -> None:
        """A launch that `rounds_parts` adds partial sums that have been rounded to the output's type."""
        assert isinstance(analysis.plan, GemmPlan)
        self._context, self._launch, self._rounds_parts = context, launch, rounds_parts
        self._layout = layout = analysis.plan.layout
        self._fill, self._scale = analysis.settings["fill"], analysis.settings["fill_scale"]
        self.input_type, self.may_overlap = layout.input_type, analysis.settings["overlap"]
        matrix = layout.d_rows, layout.shape.n, layout.d_stride
        self.arrays = [
            BufferSpec("A", layout.input_type, layout.a_bytes),
            BufferSpec("B", layout.input_type, layout.b_bytes),
            BufferSpec("D", layout.output_type, layout.d_bytes, *matrix),
        ]
        self.cases = [self._case(self._fill)]

    def launcher(self, buffers: Buffers) -> Callable[[], object]:
        return partial(self._launch, *(buffers[name].data.ptr for name in "ABD"))

    def begin(self, buffers: Buffers, reset: Callable[[], None]) -> None:
        reset()
        self.launcher(buffers)()  # loads the kernel

    def more_cases(self, changed: Collection[str]) -> Iterator[Sequence[InputSet]]:
        if self._fill == "zeros":
            yield [self._case("normal")]
        for number in range(EXACT_CASES):
            yield [self._exact_case(number)]
        COOLDOWN.after()  # in full, so that every contender starts alike

    def finish(self, row: Row) -> None:
        if (row.get("max_rel_error") or 0) > LARGE_ERROR:
            checks.flag(row, Flag.LARGE_ERROR)

    def _case(self, fill: str) -> InputSet:
        """Operands of this fill with their product. Both are kept for the next points."""
        layout, context, helpers = self._layout, self._context, self._context.helpers
        form = layout.order, layout.batch, layout.groups, layout.routing, layout.scaling
        contents = (layout.shape, layout.input_type, *form, fill, self._scale)

        def draw(operand: Operand, seed: int, to: Buffer) -> None:
            sizes = to[: layout.scales_at(operand)], layout.shape.k, layout.stride
            helpers.fill(*sizes, layout.input_type, fill, self._scale, seed, operand.across)
            if operand.scales:
                rng = np.random.default_rng(SEED + seed)
                self._put_scales(to, operand, rng.uniform(*SCALES, operand.scales))

        kind = "zeros" if fill == "zeros" else "random"
        a = context.filled(f"{kind} a", layout.a_bytes, contents, partial(draw, layout.a, 1))
        b = context.filled(f"{kind} b", layout.b_bytes, contents, partial(draw, layout.b, 2))
        if fill == "zeros":
            return InputSet({"A": a, "B": b}, {"D": ExpectedValues(None)})
        multiply = partial(self._multiply, a=a, b=b, ks=range(layout.shape.k))
        product = context.filled("answer", 8 * layout.d_rows * layout.shape.n, contents, multiply)
        size = LARGEST_SIGMAS * sqrt(layout.shape.k) * VARIANCES[fill] * self._scale**2
        size *= 1 if layout.scaling == "none" else SCALES[1] ** 2
        rounding = PART_ROUNDINGS * ROUNDING[layout.output_type] if self._rounds_parts else 0
        limits = Tolerance.uniform(layout.output_type, layout.summing_error + rounding, size)
        return InputSet({"A": a, "B": b}, {"D": ExpectedValues(product, "f64", limits)})

    def _exact_case(self, number: int) -> InputSet:
        layout, context = self._layout, self._context
        a, b = context.scratch("exact a", layout.a_bytes), context.scratch("exact b", layout.b_bytes)
        *patterns, kept = exact_operands.columns(layout.shape.k, number % 2, self._rounds_parts)
        for side, (matrix, operand) in enumerate([(a, layout.a), (b, layout.b)]):
            values, seed = matrix[: layout.scales_at(operand)], 2 * number + side
            pattern = upload(patterns[side])
            context.helpers.fill_exact(
                values, layout.stride, layout.input_type, pattern, seed, operand.across
            )
            if operand.scales:
                self._put_scales(matrix, operand, exact_operands.scales(layout, number)[side])
        product = context.scratch("exact answer", layout.d_rows * layout.shape.n * layout.output_bytes)
        self._multiply(product, a, b, kept, layout.output_type)
        words = ", on operands with an exact product,"
        return InputSet({"A": a, "B": b}, {"D": ExpectedValues(product, layout.output_type)}, words)

    def _put_scales(self, matrix: Buffer, operand: Operand, scales: NDArray[np.floating]) -> None:
        data = scales.astype(np.float32).view(np.uint8)
        matrix[self._layout.scales_at(operand) :][: data.size].set(data)

    def _multiply(self, to: Buffer, a: Buffer, b: Buffer, ks: range, to_type: str = "f64") -> None:
        """The reference, over a range of K."""
        layout = self._layout
        is_block = layout.scaling == "block"
        b_steps = (SCALE_BLOCK, round_up(layout.scales_along_k, 4), 1) if is_block else (1, 1, 0)

        def factor(matrix: Buffer, operand: Operand, row: int, rows: int, scale: int, *steps: int) -> Factor:
            scales = operand.scales and matrix.data.ptr + layout.scales_at(operand) + 4 * scale
            return Factor(matrix.data.ptr + row * layout.row_bytes, rows, *operand.steps, scales, *steps)

        products = []
        for one in layout.products:
            a_steps = 1, 1, round_up(one.rows, 4) if is_block else 0
            left = factor(a, layout.a, one.a_row, one.rows, one.a_scale, *a_steps)
            right = factor(b, layout.b, one.b_row, layout.shape.n, one.b_scale, *b_steps)
            products.append((left, right, one.d_row))
        self._context.helpers.multiply(to, products, ks, layout.input_type, to_type)
