"""What a microbenchmark should read, and why. It fills the model's columns and never a measured one.

A step takes the longest of: the chain's latency; the time that the busiest SM partition needs to issue
its warps' instructions; and the time that memory needs to deliver the operands.
"""

from typing import NamedTuple

from ...axes import Shape
from ...hardware import PARTITIONS, Gpu, constant
from ...instructions import natives
from ...instructions.base import Instruction
from ...toolchain import Audit
from ..base import conflict_ways
from .chains import Chains

# The error of a predicted time, by benchmarks/model_error.py. It is rough for a fixed grid, for operands in
# global memory, and under sustained load.
ERROR, ROUGH_ERROR = 0.15, 0.4
FIXED_GRID_COSTS = (2.0, 125)  # the µs of its launch and the cycles of each block, as on an H100


class Estimate(NamedTuple):
    step_cycles: dict[str, float]  # the least that each limit allows
    bound: str
    fma_per_clk_per_sm: float


def estimate(chains: Chains, gpu: Gpu, audit: Audit | None, warps_per_sm: int) -> Estimate | None:
    """The model's rate, or None if a constant is unknown, or if CUDA cores pace an emulated instruction."""
    if audit:
        issued = audit.tensors[0].shape if audit.path == "native" else None
    else:
        issued = _usual_opcode(chains.op, gpu.sm)
    return issued and estimate_native(chains, gpu, issued, warps_per_sm)


def _usual_opcode(op: Instruction, sm: int) -> Shape | None:
    """What a compiler would issue: the instruction itself, or for wmma the largest mma within its K."""
    if op.is_lowered_on(sm):
        return None
    mmas = (one.shape for one in natives(sm, op.input_type, op.accumulate_type) if one.family == "mma")
    return max((shape for shape in mmas if shape.k <= op.shape.k), default=None) if op.is_opaque else op.shape


def estimate_native(chains: Chains, gpu: Gpu, issued: Shape, warps: int) -> Estimate | None:
    op = chains.op
    limits = op.step_cycles(gpu, issued, chains.ilp, warps)
    if not limits:
        return None
    loaded = warps // op.warps * chains.load_bytes_per_step
    if op.is_async or chains.operands == "shared":
        ways = 1 if op.is_async else conflict_ways(chains.pitch_bytes)
        limits["shared_memory"] = loaded * ways / gpu.smem_bytes_per_clk
    if chains.tensor_memory_columns and not _add_tcgen05(limits, chains, gpu, warps // op.warps):
        return None
    if chains.operands == "global":
        clock_mhz = gpu.rated_clock_mhz()
        if not (gpu.bandwidth_gb_per_s and clock_mhz):
            return None
        limits["global_memory"] = loaded / (gpu.bandwidth_gb_per_s * 1e3 / clock_mhz / gpu.sm_count)
    bound = max(limits, key=limits.__getitem__)
    fma = op.fma * chains.ilp * warps / op.warps / op.cluster
    is_uneven = bound == "issue" and warps % PARTITIONS
    return Estimate(limits, "partition_imbalance" if is_uneven else bound, fma / limits[bound])


def _add_tcgen05(limits: dict[str, float], chains: Chains, gpu: Gpu, issuers: int) -> bool:
    """Adds what a pair loses on each fetch, and a commit by draining the unit. False if that is unknown."""
    name = f"tcgen05 cluster {chains.op.cluster}"
    handover, commit = (constant(gpu.rate_class, kind, name) for kind in ("handover", "latency"))
    if handover is None or commit is None:
        return False
    limits["shared_memory"] += issuers * chains.ilp * handover
    if steps := chains.steps_per_commit:
        busy, interval = (cycles / issuers / chains.ilp for cycles in (limits["issue"], max(limits.values())))
        a_bytes = chains.op.matrix_bytes[0] if chains.operands == "shared" else 0
        fetch = a_bytes / chains.op.cluster / gpu.smem_bytes_per_clk
        limits["latency"] = (commit + fetch + busy + (steps * chains.ilp - 1) * interval) / steps
    return True
