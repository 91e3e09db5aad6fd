"""The runners of the workloads that time one instruction in a loop."""

import numpy as np

from ...kernels.plan import CHECKED_TRIPS, Analysis
from ...kernels.row import Row
from ...kernels.workloads.ldmatrix import TILES, LoadChainsPlan, loop_data
from ...kernels.workloads.microbench import inputs as chain_inputs
from ...kernels.workloads.microbench.chains import ChainsPlan
from ..cuda.run_context import RunContext
from ..timing.checked_load import CheckedLoad
from ..timing.in_kernel import LoopHarness, LoopInputs, inputs, send


def microbench(context: RunContext, analysis: Analysis, row: Row) -> LoopHarness:
    plan, gpu = analysis.plan, context.gpu
    assert isinstance(plan, ChainsPlan) and analysis.audit
    checked = inputs(context, chain_inputs.checked, plan.chains)
    # An emulated type has no peak of its own, but cannot beat that of the type that it runs as.
    op, fill = plan.chains.op, analysis.settings["fill"]
    ceiling = op.ceiling(gpu) or gpu.ceiling(analysis.audit.tensor_type)
    ceiling = ceiling and ceiling * op.sparsity
    if analysis.settings["mode"] == "burst" or plan.fixed_grid:
        timed = inputs(context, chain_inputs.timed, plan.chains, fill)
        return LoopHarness(context, analysis, row, checked, timed, ceiling)
    rng = np.random.default_rng()

    def draw() -> LoopInputs:
        return send(chain_inputs.exact(plan.chains, fill, plan.steps, rng), is_exact=True)

    loop = context, analysis, row, checked, draw(), ceiling
    return CheckedLoad(*loop, draw=draw, memory_percent=analysis.settings.get("memory_percent"))


def ldmatrix(context: RunContext, analysis: Analysis, row: Row) -> LoopHarness:
    plan = analysis.plan
    assert isinstance(plan, LoadChainsPlan)
    # After a few loads, the chains repeat with a period of `TILES`.
    steps = CHECKED_TRIPS * plan.unroll, min(plan.steps, TILES + plan.steps % TILES)
    checked, timed = (inputs(context, loop_data, plan.loads, count) for count in steps)
    return LoopHarness(context, analysis, row, checked, timed, context.gpu.smem_bytes_per_clk)
