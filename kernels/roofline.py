"""The roofline of a whole kernel: the least time that its work and its bytes need on a card."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

from .hardware import Gpu
from .plan import Plan
from .row import Flag, Row
from .workloads.base import NEARLY_ALL

NEAR = 0.4  # of a roof. cuBLAS at its best, held down by the power limit, keeps about half of the peak
AT_MEMORY_ROOF = 0.8  # a kernel that only reads reaches about 0.9 of the bus
LAUNCH_US = 2.0  # to start and drain a kernel that follows another, on an H100

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Roofline:
    flops: float
    bytes: float
    tflops: float | None  # the two roofs, where the card's are known
    gb_per_s: float | None

    @classmethod
    def of(cls, plan: Plan, gpu: Gpu, row: Record) -> "Roofline | None":
        """None for a plan that states no traffic, as a loop's does not."""
        if plan.bytes is None:
            return None
        # The datasheet's clock makes one roof for every row of a card, whatever its own clock was.
        is_f64 = row.get("input_type") == "f64"
        clock_mhz = (is_f64 and gpu.f64_clock_mhz) or gpu.datasheet_clock_mhz or gpu.max_clock_mhz
        peak = row.get("peak_fma_per_clk_per_sm")
        may_be_tensors = row.get("tensor_opcode") or gpu.lacks_peak(row.get("input_type"))
        if on_cuda_cores := not peak and bool(gpu.rate_class) and not may_be_tensors:
            peak = 64 if gpu.sm <= 80 else 128  # f32 lanes
        tflops = peak and clock_mhz and 2 * peak * gpu.sm_count * clock_mhz / 1e6
        if on_cuda_cores and tflops and (row.get("tflops") or 0) > tflops:  # so it has faster units
            tflops = None
        tflops = row.get("roof_tflops") or tflops  # a stored row's roofs are those of its own card
        if Flag.UNTOUCHED_BUFFERS in (row.get("flags") or ()):
            return cls(plan.flops or 0.0, 0.0, tflops, None)
        return cls(plan.flops or 0.0, plan.bytes, tflops, row.get("roof_gb_per_s") or gpu.bandwidth_gb_per_s)

    @property
    def compute_us(self) -> float:
        return self.flops / self.tflops / 1e6 if self.tflops else 0.0

    @property
    def memory_us(self) -> float:
        return self.bytes / self.gb_per_s / 1e3 if self.gb_per_s else 0.0

    @property
    def least_us(self) -> float:
        return max(self.compute_us, self.memory_us)

    @property
    def is_lower_in_memory(self) -> bool:
        return self.memory_us > self.compute_us

    def columns(self, time_us: float) -> Row:
        """Under one known roof, a kernel that is far from it may be at the other: then nothing is said."""
        row: Row = {"roof_tflops": self.tflops, "roof_gb_per_s": self.gb_per_s}
        row["gb_per_s"] = self.bytes / time_us / 1e3 or None
        share = self.least_us / time_us
        if share >= NEAR:
            row["bound"] = "memory" if self.is_lower_in_memory else "compute"
        elif (self.tflops or not self.flops) and self.gb_per_s:
            row["bound"] = "latency"
        return row | {"fraction_of_roof": share if "bound" in row else None}

    def explain(self, time_us: float | None) -> Iterator[str]:
        if self.tflops:
            work = f"{self.flops / 1e9:,.3f} GFLOP at {self.tflops:,.0f} TFLOP/s"
            yield f"compute  {self.compute_us:9.1f} µs for {work}"
        if self.gb_per_s:
            traffic = f"{self.bytes / 1e6:,.2f} MB at {self.gb_per_s:,.0f} GB/s"
            yield f"memory   {self.memory_us:9.1f} µs for {traffic}"
        if time_us:
            row = self.columns(time_us)
            share = (
                f", {row['fraction_of_roof']:.0%} of the roof: bound {row['bound']}" if "bound" in row else ""
            )
            rate = f", {row['gb_per_s']:,.0f} GB/s" if row["gb_per_s"] else ""
            yield f"measured {time_us:9.1f} µs{rate}{share}"


def advise_launch(roof: Roofline, row: Record) -> Iterator[str]:
    """What holds for any whole kernel: its launches' cost, and a cache that stands in for the memory."""
    time_us, launches = row.get("time_us"), row.get("kernel_count") or 1
    if time_us and launches * LAUNCH_US > (1 - AT_MEMORY_ROOF) * time_us:
        count = "A launch costs" if launches == 1 else f"Each of its {launches} launches costs"
        yield (
            f"{count} about {LAUNCH_US:g} µs, of {time_us:.1f} in all: "
            "batch it, or fuse it with its neighbours."
        )
    if time_us and row.get("cache") == "warm" and roof.is_lower_in_memory:
        yield "With a warm cache the L2 may serve these bytes: `cache: cold` holds it against the memory."


def is_at_memory_roof(roof: Roofline, row: Record) -> bool:
    return bool(row.get("time_us")) and roof.memory_us >= AT_MEMORY_ROOF * row["time_us"]


def idle_sms(gpu: Gpu, row: Record) -> str | None:
    """In words, if the launch leaves many SMs without a block."""
    blocks = row.get("grid_blocks")
    if not blocks or blocks >= NEARLY_ALL * gpu.sm_count:
        return None
    return f"Its grid of {blocks:,} leaves {gpu.sm_count - blocks} of the {gpu.sm_count} SMs idle"


def last_wave(waves: float | None) -> str | None:
    """In words, if the last of several waves leaves much of the card idle."""
    if not waves or waves <= 1 or (busy := waves / ceil(waves)) >= NEARLY_ALL:
        return None
    return f"{waves:.2f} waves take as long as {ceil(waves)}, which keeps the SMs {busy:.0%} busy"
