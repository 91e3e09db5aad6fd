"""The roofline of a whole kernel: the least time that its work and its bytes need on a card."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .hardware import Gpu
from .plan import Plan
from .row import Flag, Row

NEAR = 0.4  # of a roof. cuBLAS at its best, held down by the power limit, keeps about half of the peak

Record = Mapping[str, Any]


@dataclass
class Roofline:
    flops: float
    bytes: float
    tflops: float | None  # the two roofs, where the card's are known
    gb_per_s: float | None

    def __post_init__(self) -> None:
        self.compute_us = self.flops / self.tflops / 1e6 if self.tflops else 0.0
        self.memory_us = self.bytes / self.gb_per_s / 1e3 if self.gb_per_s else 0.0
        self.is_lower_in_memory = self.memory_us > self.compute_us

    @classmethod
    def of(cls, plan: Plan, gpu: Gpu, row: Record) -> "Roofline | None":
        """The roofs over a row, or None for a plan that states no traffic, such as a loop's."""
        if plan.bytes is None:
            return None
        # The datasheet's clock makes one roof for every row of a card, whatever its own clock was.
        input_type = row.get("input_type")
        clock_mhz = gpu.rated_clock_mhz(input_type)
        peak = row.get("peak_fma_per_clk_per_sm")
        has_unknown_peak = input_type and gpu.ceiling(input_type) and not gpu.peak(input_type, "f32")
        on_cuda_cores = gpu.rate_class and not (peak or row.get("tensor_opcode") or has_unknown_peak)
        if on_cuda_cores:
            peak = gpu.f32_lanes
        tflops = peak and clock_mhz and 2 * peak * gpu.sm_count * clock_mhz / 1e6
        if on_cuda_cores and tflops and (row.get("tflops") or 0) > tflops:  # so it has faster units
            tflops = None
        tflops = row.get("roof_tflops") or tflops  # a stored row's roofs are those of its own card
        if Flag.UNTOUCHED_BUFFERS in (row.get("flags") or ()):
            return cls(plan.flops or 0.0, 0.0, tflops, None)
        return cls(plan.flops or 0.0, plan.bytes, tflops, row.get("roof_gb_per_s") or gpu.bandwidth_gb_per_s)

    def columns(self, time_us: float) -> Row:
        """The row's columns. A kernel far from its one known roof may be at the other, and gets no bound."""
        row: Row = {"roof_tflops": self.tflops, "roof_gb_per_s": self.gb_per_s}
        row["gb_per_s"] = self.bytes / time_us / 1e3 or None
        share = max(self.compute_us, self.memory_us) / time_us
        if share >= NEAR:
            row["bound"] = "memory" if self.is_lower_in_memory else "compute"
        elif (self.tflops or not self.flops) and self.gb_per_s:
            row["bound"] = "latency"
        return row | {"fraction_of_roof": share if "bound" in row else None}


def predicted(plan: Plan, gpu: Gpu, row: Record, time_us: float, error: float | None) -> Row:
    """The columns of a predicted time. Of a whole kernel's roofline, these leave out what is measured."""
    found: Row = {"model_time_us": time_us, "model_error": error}
    found["model_tflops"] = plan.flops and plan.flops / time_us / 1e6
    if roof := Roofline.of(plan, gpu, row):
        found |= roof.columns(time_us)
        del found["gb_per_s"], found["fraction_of_roof"]
    return found
