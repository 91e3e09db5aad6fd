"""The runners of the `microbench` and `ldmatrix` workloads."""

from ...kernels import problems, walks
from ...kernels.analysis import Analysis
from ...kernels.chains import ChainsPlan
from ...kernels.model import SMEM_BYTES_PER_CLK
from ...results.schema import Row
from .. import proof
from . import timed
from .bench import Bench


def microbench(bench: Bench, analysis: Analysis, row: Row) -> None:
    plan = analysis.plan
    assert isinstance(plan, ChainsPlan)
    chains, op = plan.chains, plan.chains.op
    checked = timed.inputs(bench, problems.checked, chains)
    filled = timed.inputs(bench, problems.timed, chains, analysis.settings["fill"])
    steps_per_clk = timed.measure(bench, analysis, row, checked, filled, chains.operands == "global")

    rate, peak = steps_per_clk * plan.fma_per_step, row["peak_fma_per_clk_per_sm"]
    row |= {
        "fma_per_clk_per_sm": rate,
        "fraction_of_peak": rate / peak if peak else None,
        "bytes_per_clk_per_sm": steps_per_clk * plan.load_bytes_per_step,
    }
    ceiling = _ceiling(bench, analysis, op.input_type)
    proof.bound(row, rate, ceiling and ceiling * op.sparsity, "FMA/clk/SM", peak)


def _ceiling(bench: Bench, analysis: Analysis, input_type: str) -> int | None:
    """An emulated type has no peak of its own, but cannot beat that of the type that it runs as."""
    assert analysis.audit
    gpu = bench.context.gpu
    return gpu.ceiling(input_type) or gpu.ceiling(analysis.audit.tensor_type or input_type)


def ldmatrix(bench: Bench, analysis: Analysis, row: Row) -> None:
    plan = analysis.plan
    assert isinstance(plan, walks.WalksPlan)
    table = timed.inputs(bench, walks.problem, plan.walks)
    row["bytes_per_clk_per_sm"] = timed.measure(bench, analysis, row, table, table) * plan.load_bytes_per_step
    proof.bound(row, row["bytes_per_clk_per_sm"], SMEM_BYTES_PER_CLK, "bytes/clk/SM")
