"""The runners of the workloads that time one instruction in a loop."""

from ...kernels.plan import Analysis
from ...kernels.row import Row
from ...kernels.workloads.ldmatrix import LoadChainsPlan, loop_data
from ...kernels.workloads.microbench import inputs as chain_inputs
from ...kernels.workloads.microbench.chains import ChainsPlan
from ..cuda.run_context import RunContext
from ..timing.in_kernel import LoopHarness, inputs


def microbench(context: RunContext, analysis: Analysis, row: Row) -> LoopHarness:
    plan, gpu = analysis.plan, context.gpu
    assert isinstance(plan, ChainsPlan) and analysis.audit
    checked = inputs(context, chain_inputs.checked, plan.chains)
    timed = inputs(context, chain_inputs.timed, plan.chains, analysis.settings["fill"])
    # An emulated type has no peak of its own, but cannot beat that of the type that it runs as.
    op = plan.chains.op
    ceiling = gpu.ceiling(op.rate_types[0]) or gpu.ceiling(analysis.audit.tensor_type)
    return LoopHarness(context, analysis, row, checked, timed, ceiling and ceiling * op.sparsity)


def ldmatrix(context: RunContext, analysis: Analysis, row: Row) -> LoopHarness:
    assert isinstance(analysis.plan, LoadChainsPlan)
    table = inputs(context, loop_data, analysis.plan.loads)
    return LoopHarness(context, analysis, row, table, table, context.gpu.smem_bytes_per_clk)
