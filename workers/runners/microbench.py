"""The runners of the `microbench` and `ldmatrix` workloads."""

from ...kernels.analysis import Analysis
from ...kernels.workloads.ldmatrix import load_chains
from ...kernels.workloads.microbench import inputs
from ...kernels.workloads.microbench.chains import ChainsPlan
from ...kernels.workloads.microbench.model import SMEM_BYTES_PER_CLK
from ...results.store.schema import Row
from .. import proof
from ..cuda.tools import Tools
from . import timed_loop


def microbench(tools: Tools, analysis: Analysis, row: Row) -> None:
    plan = analysis.plan
    assert isinstance(plan, ChainsPlan)
    chains, op = plan.chains, plan.chains.op
    checked = timed_loop.inputs(tools, inputs.checked, chains)
    filled = timed_loop.inputs(tools, inputs.timed, chains, analysis.settings["fill"])
    steps_per_clk = timed_loop.measure(tools, analysis, row, checked, filled, chains.operands == "global")

    rate, peak = steps_per_clk * plan.fma_per_step, row["peak_fma_per_clk_per_sm"]
    row |= {
        "fma_per_clk_per_sm": rate,
        "fraction_of_peak": rate / peak if peak else None,
        "bytes_per_clk_per_sm": steps_per_clk * plan.load_bytes_per_step,
    }
    ceiling = _ceiling(tools, analysis, op.input_type)
    proof.bound(row, rate, ceiling and ceiling * op.sparsity, "FMA/clk/SM", peak)


def _ceiling(tools: Tools, analysis: Analysis, input_type: str) -> int | None:
    """An emulated type has no peak of its own, but cannot beat that of the type that it runs as."""
    assert analysis.audit
    gpu = tools.context.gpu
    return gpu.ceiling(input_type) or gpu.ceiling(analysis.audit.tensor_type or input_type)


def ldmatrix(tools: Tools, analysis: Analysis, row: Row) -> None:
    plan = analysis.plan
    assert isinstance(plan, load_chains.WalksPlan)
    table = timed_loop.inputs(tools, load_chains.problem, plan.walks)
    row["bytes_per_clk_per_sm"] = (
        timed_loop.measure(tools, analysis, row, table, table) * plan.load_bytes_per_step
    )
    proof.bound(row, row["bytes_per_clk_per_sm"], SMEM_BYTES_PER_CLK, "bytes/clk/SM")
