"""What to change about a point, from its row, its audit and the model."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import Any

from ....results.store.schema import Row
from ...analysis import Analysis, Analyst
from ...families.instruction import INSTRUCTIONS, Instruction
from ...hardware.gpus import PARTITIONS, Gpu
from ...toolchain.audit import Audit
from .. import WORKLOADS
from ..gemm.layout import GemmPlan
from ..ldmatrix.load_chains import LoadChains, LoadChainsPlan
from . import model
from .chains import Chains, ChainsPlan

WORTH_A_CHANGE = 1.05  # a rate over the present one
NEARLY_ALL = 0.9
MOST_ILP, MOST_WARPS = 8, 16  # that are proposed


def advise(analysis: Analysis, gpu: Gpu, row: Row) -> Iterator[str]:
    plan, audit = analysis.plan, analysis.audit
    if not audit or not row["warps_per_sm"]:  # a library's kernel, or one whose `reason` has the remedy
        return
    if row["spill_bytes"]:
        yield "Registers spill to memory: lower ilp, or use a smaller tile."
    if isinstance(plan, ChainsPlan):
        if audit.path == "native":
            yield from _for_chains(plan.chains, gpu, audit, row["warps_per_sm"])
        else:
            yield from _for_lowered(plan.chains.op, gpu, audit)
    elif isinstance(plan, LoadChainsPlan):
        yield from _for_walks(plan.walks, row)
    elif isinstance(plan, GemmPlan):
        yield from _for_gemm(gpu, row)


def _for_lowered(op: Instruction, gpu: Gpu, audit: Audit) -> Iterator[str]:
    if audit.tensor_type:
        yield f"This runs as {audit.tensor_type} here, and converting the operands is part of its time."
    else:
        yield "This does not use the tensor cores here."
    native = _largest(op, gpu) or _largest(replace(op, input_type=audit.tensor_type or "f16"), gpu)
    if native:
        yield _proposal(native, _saturated_rate(native, gpu))


def _for_chains(chains: Chains, gpu: Gpu, audit: Audit, warps: int) -> Iterator[str]:
    now = model.estimate(chains, gpu, audit, warps)
    if not now:
        yield "The model has no constants for this here: sweep ilp and warps_per_block to see what they gain."
    elif gains := list(_gains(chains, gpu, audit, warps, now.fma_per_clk_per_sm)):
        yield from gains
        return
    elif now.bound == "issue":
        yield "The tensor cores take this instruction as fast as they can."
    elif now.bound == "shared_memory":
        yield "Shared memory delivers all that it can."

    largest = _largest(chains.op, gpu)
    if largest and largest.fma > chains.op.fma:
        rate = _saturated_rate(largest, gpu)
        if not (now and rate) or rate > WORTH_A_CHANGE * now.fma_per_clk_per_sm:
            yield _proposal(largest, rate)


def _gains(chains: Chains, gpu: Gpu, audit: Audit, warps: int, now: float) -> Iterator[str]:
    """For each axis that the model expects to help, the smallest change that gets all it can give."""

    def rate(warps: int = warps, **changes: Any) -> float:
        found = model.estimate(replace(chains, **changes), gpu, audit, warps)
        return found.fma_per_clk_per_sm if found else 0

    ilps = () if chains.op.is_warpgroup else range(chains.ilp + 1, MOST_ILP + 1)
    more_warps = range(warps - warps % PARTITIONS + PARTITIONS, MOST_WARPS + 1, PARTITIONS)
    for rates in (
        {"smem_padding 16": rate(smem_padding=16)},
        {f"ilp {ilp}": rate(ilp=ilp) for ilp in ilps},
        {f"{more} warps an SM": rate(more) for more in more_warps},
        {"operands: registers": rate(operands="registers")},
    ):
        if (best := max(rates.values(), default=0)) > WORTH_A_CHANGE * now:
            change = next(name for name, found in rates.items() if found >= 0.99 * best)
            yield _expectation(change, rates[change])


def _largest(like: Instruction, gpu: Gpu) -> Instruction | None:
    """Of this GPU's native instructions for the same kind of operands, the one that does most."""
    natives = (
        op
        for op in INSTRUCTIONS
        if (op.input_type, op.accumulate_type) == (like.input_type, like.accumulate_type)
        and op.is_sparse == like.is_sparse
        and op.family != "wmma"  # which is made of mma's opcodes
        and op.runs_on(gpu.sm)
        and not op.is_lowered_on(gpu.sm)
    )
    return max(natives, key=lambda op: op.fma, default=None)


def _saturated_rate(op: Instruction, gpu: Gpu) -> float | None:
    axes = {
        "instruction": op.family,
        "shape": str(op.shape),
        "input_type": op.input_type,
        "accumulate_type": op.accumulate_type,
        "ilp": 1 if op.is_warpgroup else 4,
        "warps_per_block": 2 * PARTITIONS,
    }
    row = Row()
    Analyst(gpu).analyse(WORKLOADS["microbench"].point(axes), row)
    return row.get("model_fma_per_clk_per_sm")


def _proposal(op: Instruction, rate: float | None) -> str:
    return _expectation(str(op), rate) if rate else f"Try {op}, the largest that is native here."


def _expectation(change: str, rate: float) -> str:
    return f"With {change}, the model expects {rate:.0f} FMA/clk/SM."


def _for_walks(walks: LoadChains, row: Row) -> Iterator[str]:
    ways = model.conflict_ways(walks.pitch_bytes)
    if ways > 1:
        yield f"Rows {walks.pitch_bytes} bytes apart make {ways}-way bank conflicts: use smem_padding 16."
    if not (rate := row["bytes_per_clk_per_sm"]):
        return
    most = model.SMEM_BYTES_PER_CLK / ways
    if rate < NEARLY_ALL * most:
        yield f"Each load waits for the one before it: more ilp or warps approach {most:.0f} bytes/clk/SM."
    elif ways == 1:
        yield "Shared memory delivers all that it can."


def _for_gemm(gpu: Gpu, row: Row) -> Iterator[str]:
    if gpu.sm == 90 and row["instruction"] != "wgmma":
        yield "On Hopper only wgmma reaches the peak: use instruction: wgmma."
    elif gpu.sm >= 80 and row["instruction"] == "wmma":
        yield "Each warp reads its own operands from global memory: use instruction: mma."
    if (busy := row["waves"] / ceil(row["waves"])) < NEARLY_ALL:
        yield f"{row['waves']:.2f} waves keep {busy:.0%} of the SMs' time busy: try another tile."
    if row["useful_fraction"] < NEARLY_ALL:
        yield f"{1 - row['useful_fraction']:.0%} of the tensor work is padding: use a smaller tile."
