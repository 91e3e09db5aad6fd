"""The cuBLAS row: one call where cuBLASLt has one for the form, or else its best sequence of calls."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod

import cupy

from ....kernels.plan import Analysis
from ....kernels.row import Flag, Row
from ....kernels.workloads.gemm.layout import Layout, Product
from ....kernels.workloads.gemm.tiling import GemmPlan
from ... import checks
from ...cuda import cublas, graphs
from ...cuda.run_context import RunContext
from ..harness import timers_for
from ..job import Buffers
from .job import GemmJob

# Another algorithm replaces cuBLAS's first proposal only if it takes this share of the time.
CLEAR_LEAD = 0.99
STREAMS = 4  # that a sequence's calls may take in turn, so that small ones run side by side


class CublasCalls:
    def __init__(self, layout: Layout) -> None:
        self._layout, products, counts = layout, layout.products, layout.row_counts
        if list(counts.values()) == [len(layout.rows)] and layout.scaling == "none":
            self.calls = [(cublas.Matmul(layout, products[0].rows, len(products)), products[0])]
            self.issued = len(products) * prod(self.calls[0][0].shape)
        else:
            by_rows = {rows: cublas.Matmul(layout, rows) for rows in counts}
            self.calls = [(by_rows[one.rows], one) for one in products]
            self.issued = sum(prod(matmul.shape) for matmul, _ in self.calls)
        # A call that is padded writes into the next product's rows, which must then come after it.
        are_apart = len(self.calls) > 1 and all(matmul.shape.m == one.rows for matmul, one in self.calls)
        self._streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(STREAMS if are_apart else 0)]
        self.workspace_bytes = cublas.WORKSPACE_BYTES * (len(self._streams) or 1)
        ranks = range(max(len(matmul.algorithms) for matmul, _ in self.calls))
        # A way is the rank of a proposal, and whether the calls take several streams.
        self.ways = list(product(ranks, (False, True) if are_apart else (False,)))

    def rounds_partial_sums(self, rank: int) -> bool:
        return any(matmul.rounds_partial_sums(matmul.algorithms[: rank + 1][-1]) for matmul, _ in self.calls)

    def launch(self, rank: int, in_streams: bool, workspace: int, a: int, b: int, d: int) -> None:
        if not in_streams:
            return self._in_a_row(self.calls, rank, workspace, a, b, d)
        main = cupy.cuda.get_current_stream()
        began = main.record(cupy.cuda.Event(disable_timing=True))
        for index, stream in enumerate(self._streams):
            stream.wait_event(began)
            with stream:
                own = workspace + index * cublas.WORKSPACE_BYTES
                self._in_a_row(self.calls[index::STREAMS], rank, own, a, b, d)
            main.wait_event(stream.record(cupy.cuda.Event(disable_timing=True)))

    def _in_a_row(
        self, calls: list[tuple[cublas.Matmul, Product]], rank: int, workspace: int, a: int, b: int, d: int
    ) -> None:
        layout = self._layout
        for matmul, one in calls:
            if layout.scaling != "none":
                a_scales, b_scales = a + layout.scales_at(layout.a), b + layout.scales_at(layout.b)
                matmul.scale_by(a_scales + 4 * one.a_scale, b_scales + 4 * one.b_scale)
            inputs = a + one.a_row * layout.row_bytes, b + one.b_row * layout.row_bytes
            algorithm = matmul.algorithms[: rank + 1][-1]
            matmul.launch(algorithm, *inputs, d + one.d_row * layout.d_row_bytes, workspace)


class CublasJob(GemmJob):
    def __init__(
        self, context: RunContext, analysis: Analysis, row: Row, calls: CublasCalls, way: tuple[int, bool]
    ) -> None:
        workspace = context.scratch("workspace", calls.workspace_bytes).data.ptr
        launch = partial(calls.launch, *way, workspace)
        super().__init__(context, analysis, launch, calls.rounds_partial_sums(way[0]))
        self._row = row

    def begin(self, buffers: Buffers, reset: Callable[[], None]) -> None:
        super().begin(buffers, reset)
        longest, self._row["kernel_count"] = graphs.longest_kernel(self._context, self.launcher(buffers))
        self._row |= longest.columns(self._context.gpu) if longest else {}


def cublas_job(context: RunContext, analysis: Analysis, row: Row) -> CublasJob:
    assert isinstance(analysis.plan, GemmPlan)
    layout = analysis.plan.layout
    row["cublas_version"] = cublas.version()
    calls = context.keep(("cublas", layout), partial(CublasCalls, layout))
    way = context.remember((calls, analysis.cache), 0, partial(_quickest, context, analysis, calls))
    if len(calls.calls) > 1:
        checks.flag(row, Flag.SEVERAL_CALLS)
    if calls.rounds_partial_sums(way[0]):
        checks.flag(row, Flag.NARROW_REDUCTION)
    if 2 * calls.issued > layout.flops:
        row["useful_fraction"] = layout.flops / (2 * calls.issued)
    return CublasJob(context, analysis, row, calls, way)


def _quickest(context: RunContext, analysis: Analysis, calls: CublasCalls) -> tuple[int, bool]:
    """Times each way in a burst, forwards and backwards in turn, so that a falling clock favours none."""
    point = replace(analysis.point, timing=None)
    burst = replace(analysis, settings={**analysis.settings, "mode": "burst"}, point=point)
    jobs = [CublasJob(context, burst, {}, calls, way) for way in calls.ways]
    timers = timers_for(context, burst, jobs)
    order = list(range(len(timers)))
    times: list[list[float]] = [[] for _ in timers]
    for index in 2 * (order + order[::-1]):
        times[index] += timers[index].sample(1)
    scores = [statistics.median(found) * (1 if index else CLEAR_LEAD) for index, found in enumerate(times)]
    return calls.ways[scores.index(min(scores))]
