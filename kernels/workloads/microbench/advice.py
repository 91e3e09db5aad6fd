"""What to change about a microbenchmark's point, from its audit and the model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ... import instructions
from ...hardware import PARTITIONS, Gpu
from ...instructions.base import Instruction
from ...toolchain import Audit
from . import prediction
from .chains import Chains

WORTH_A_CHANGE = 1.05  # a rate over the present one
MAX_ILP, MAX_WARPS = 8, 16  # that are proposed


def advise(chains: Chains, gpu: Gpu, audit: Audit, warps: int) -> Iterator[str]:
    if audit.path != "native":
        yield from _for_lowered(chains.op, gpu, audit)
        return
    now = prediction.estimate(chains, gpu, audit, warps)
    if not now:
        yield "The model has no constants for this here: sweep ilp and warps_per_block to see what they gain."
    elif gains := list(_gains(chains, gpu, audit, warps, now.fma_per_clk_per_sm)):
        yield from gains
        return
    elif now.bound == "issue":
        yield "The tensor cores take this instruction as fast as they can."
    elif now.bound == "shared_memory":
        yield "Shared memory delivers all that it can."

    largest = _largest(chains.op, chains.op.input_type, gpu)
    if largest and largest.fma > chains.op.fma // chains.op.cluster:
        yield from _propose(largest, gpu, now.fma_per_clk_per_sm if now else 0)


def _for_lowered(op: Instruction, gpu: Gpu, audit: Audit) -> Iterator[str]:
    if audit.tensor_type:
        yield f"This runs as {audit.tensor_type} here, and converting the operands is part of its time."
    else:
        yield "This does not use the tensor cores here."
    if native := _largest(op, op.input_type, gpu) or _largest(op, audit.tensor_type or op.input_type, gpu):
        yield from _propose(native, gpu, 0)


def _gains(chains: Chains, gpu: Gpu, audit: Audit, warps: int, now: float) -> Iterator[str]:
    """For each axis that the model expects to help, the smallest change that gets all it can give."""

    def rate(warps: int = warps, **changes: Any) -> float:
        found = prediction.estimate(replace(chains, **changes), gpu, audit, warps)
        return found.fma_per_clk_per_sm if found else 0

    source = _nearest_source(chains.op)
    ilps = () if chains.op.is_async else range(chains.ilp + 1, MAX_ILP + 1)
    more_warps = range(warps - warps % PARTITIONS + PARTITIONS, MAX_WARPS + 1, PARTITIONS)
    for rates in (
        {"smem_padding 16": rate(smem_padding=16)},
        {f"ilp {ilp}": rate(ilp=ilp) for ilp in ilps},
        {f"{more} warps per SM": rate(more) for more in more_warps},
        {f"operands: {source}": rate(operands=source)},
        {"no steps_per_commit": rate(steps_per_commit=None)},
    ):
        best = max(rates.values(), default=0)
        if best > WORTH_A_CHANGE * now:
            change = next(name for name, found in rates.items() if found >= 0.99 * best)
            yield _expectation(change, rates[change])


def _nearest_source(op: Instruction) -> str:
    return "registers" if "registers" in op.sources else "tensor_memory"


def _largest(like: Instruction, input_type: str, gpu: Gpu) -> Instruction | None:
    return instructions.largest(gpu.sm, input_type, like.accumulate_type, like.is_sparse, like.scaling)


def _propose(op: Instruction, gpu: Gpu, now: float) -> Iterator[str]:
    """Proposes the instruction, unless the model finds it no faster when it is saturated."""
    chains = Chains(op, _nearest_source(op), 16, ilp=1 if op.is_async else 4, unroll=1, sm=gpu.sm)
    found = prediction.estimate_native(chains, gpu, op.shape, 2 * PARTITIONS)
    if not found:
        yield f"Try {op}, the largest that is native here."
    elif found.fma_per_clk_per_sm > WORTH_A_CHANGE * now:
        yield _expectation(str(op), found.fma_per_clk_per_sm)


def _expectation(change: str, rate: float) -> str:
    return f"With {change}, the model expects {rate:.0f} FMA/clk/SM."
