"""What a microbenchmark should read, and why. It fills the model's columns and never a measured one.

A step takes the longest of: the chain's latency; the time that the busiest SM partition needs to issue
its warps' instructions; and the time that memory needs to deliver the operands.
"""

from dataclasses import dataclass
from functools import cache
from math import gcd
from pathlib import Path
from typing import Any

import yaml

from ...hardware.gpus import PARTITIONS, Gpu
from ...hardware.occupancy import ceil_div
from ...toolchain import sass
from ...toolchain.audit import Audit
from .chains import Chains

SMEM_BYTES_PER_CLK = 128  # 32 banks of 4 bytes
_SAME_TIMING = {"bf16": "f16", "u8": "s8", "e5m2": "e4m3"}  # one opcode, told apart by a modifier


@dataclass(frozen=True)
class Estimate:
    step_cycles: dict[str, float]  # the least that each limit allows
    bound: str
    fma_per_clk_per_sm: float


@cache
def constants() -> list[dict[str, Any]]:
    return yaml.safe_load(Path(__file__).with_name("model.yaml").read_text(encoding="utf-8"))


@cache
def constant(rate_class: str | None, kind: str, name: str) -> float | None:
    entries = (entry.get(kind, {}) for entry in constants() if rate_class in entry["classes"])
    return next((entry[name] for entry in entries if name in entry), None)


def conflict_ways(pitch_bytes: int) -> int:
    """How many of a matrix's 8 rows of 16 bytes fall on the same banks."""
    return gcd(pitch_bytes // 16, 8)


def estimate(chains: Chains, gpu: Gpu, audit: Audit, warps_per_sm: int) -> Estimate | None:
    """None where a constant is not known, and for emulated instructions, which the CUDA cores pace."""
    op = chains.op
    if audit.path != "native":
        return None
    limits = (_warpgroup_limits if op.is_warpgroup else _warp_limits)(chains, gpu, audit, warps_per_sm)
    if not limits:
        return None
    bound = max(limits, key=limits.__getitem__)
    fma = op.fma * chains.ilp * warps_per_sm / op.warps
    is_uneven = bound == "issue" and warps_per_sm % PARTITIONS
    return Estimate(limits, "partition_imbalance" if is_uneven else bound, fma / limits[bound])


def _warp_limits(chains: Chains, gpu: Gpu, audit: Audit, warps: int) -> dict[str, float] | None:
    op = chains.op
    # wmma is made of mma's opcodes: side by side for its wider tile, and one after another along K.
    shape = sass.tensor_shape(next(iter(audit.tensor_counts)))
    assert shape
    input_type = _SAME_TIMING.get(op.input_type, op.input_type)
    name = f"{'mma.sp' if op.is_sparse else 'mma'} {shape} {input_type} {op.accumulate_type}"
    latency = constant(gpu.rate_class, "latency", name)
    issue = constant(gpu.rate_class, "issue", name)
    fma = shape.m * shape.n * shape.k
    if not issue and (peak := gpu.peak(op.input_type, op.accumulate_type)):
        issue = fma * PARTITIONS / (peak * op.sparsity)
    if not latency or not issue:
        return None
    limits = {
        "issue": ceil_div(warps, PARTITIONS) * chains.ilp * op.fma / fma * issue,
        "latency": op.shape.k / shape.k * latency,
    }
    loaded = warps * chains.load_bytes_per_step
    if chains.operands == "shared":
        limits["shared_memory"] = loaded * conflict_ways(chains.pitch_bytes) / SMEM_BYTES_PER_CLK
    if chains.operands == "global":
        if not (gpu.memory_gb_s and gpu.datasheet_clock_mhz):
            return None
        limits["global_memory"] = loaded / (gpu.memory_gb_s * 1e3 / gpu.datasheet_clock_mhz / gpu.sm_count)
    return limits


def _warpgroup_limits(chains: Chains, gpu: Gpu, audit: Audit, warps: int) -> dict[str, float] | None:
    op = chains.op
    peak = gpu.peak(op.input_type, op.accumulate_type)
    shortest = constant(gpu.rate_class, "issue", op.family)
    if not peak or not shortest:
        return None
    groups = warps // op.warps
    return {
        "issue": groups * chains.ilp * max(shortest, op.fma / (peak * op.sparsity)),
        "shared_memory": groups * chains.load_bytes_per_step / SMEM_BYTES_PER_CLK,
    }
