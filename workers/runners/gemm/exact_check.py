"""Holds a GEMM against products that it must get exactly right (kernels/workloads/gemm/exact.py)."""

from functools import partial

from ....kernels.hardware import DTYPES
from ....kernels.row import Row
from ....kernels.workloads.gemm import exact
from ....kernels.workloads.gemm.layout import Layout
from ... import proof
from ...cuda.context import Buffer, elapsed_us, upload
from ...cuda.guards import Guarded
from ...cuda.support import Answer, comparisons
from ...cuda.tools import Tools
from .launch import Launch

IN_A_ROW = 4  # launches that follow one another closely can race where a lone one does not
SPARE_BYTES = 2**30  # for their Ds


def check_exactly(tools: Tools, layout: Layout, launch: Launch, row: Row) -> list[float]:
    """Launches into poisoned, guarded Ds on operands that keep changing. Returns each round's µs a launch."""
    context, support, (m, n, _) = tools.context, tools.support, layout.shape
    in_a_row = IN_A_ROW if IN_A_ROW * layout.d_bytes <= SPARE_BYTES else 1
    a, b = context.scratch("exact a", layout.a_bytes), context.scratch("exact b", layout.b_bytes)
    d = Guarded(tools, "d", layout.d_bytes, in_a_row)
    launches = [partial(launch, a.data.ptr, b.data.ptr, d[index].data.ptr) for index in range(in_a_row)]
    written = d.copies._replace(size=m * layout.d_row_bytes)
    tallies = support.tallies(proof.CHECKED_LAUNCHES)
    first, last = context.events(2)
    times = []
    for turn in range(proof.CHECKED_LAUNCHES // in_a_row):
        answer = _fill(tools, layout, a, b, turn)
        support.restore(d.copies, None)
        with support.gate():
            first.record()
            for one in launches:
                one()
            last.record()
        support.tally(tallies[turn * in_a_row], written, layout.output_type, n, layout.d_stride, answer)
        times.append(elapsed_us(first, last) / in_a_row)
    d.require_intact(row, "D")
    for number, found in enumerate(comparisons(tallies), 1):
        proof.verify(row, found, 0.0, output=f"D, in launch {number} on operands with an exact product,")
    return times


def _fill(tools: Tools, layout: Layout, a: Buffer, b: Buffer, turn: int) -> Answer:
    context, support, (m, n, k) = tools.context, tools.support, layout.shape
    *patterns, kept = exact.columns(k, turn % 2)
    for seed, (matrix, pattern) in enumerate(zip((a, b), patterns, strict=True), 2 * turn):
        support.fill_exact(matrix, layout.stride, layout.input_type, upload(pattern), seed)
    answer = context.scratch("exact answer", m * n * DTYPES[layout.output_type].bits // 8)
    start, shape = kept.start * layout.element_bytes, layout.shape._replace(k=len(kept))
    support.reference(
        answer, a[start:], b[start:], shape, layout.stride, layout.input_type, layout.output_type
    )
    return Answer(answer, layout.output_type)
