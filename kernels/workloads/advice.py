"""The advice that holds for any whole kernel."""

from collections.abc import Iterator
from math import ceil

from ..hardware import Gpu
from ..roofline import Record, Roofline

NEARLY_ALL = 0.9  # of a limit; above it, advice has little to offer
AT_MEMORY_ROOF = 0.8  # a kernel that only reads reaches about 0.9 of the bus
LAUNCH_US = 2.0  # to start and drain a kernel that follows another, on an H100


def advise_launch(roof: Roofline, row: Record) -> Iterator[str]:
    """Advises on the cost of launches, and on a cache that stands in for the memory."""
    time_us, launches = row.get("time_us"), row.get("kernel_count") or 1
    if time_us and launches * LAUNCH_US > (1 - AT_MEMORY_ROOF) * time_us:
        count = "A launch costs" if launches == 1 else f"Each of its {launches} launches costs"
        remedy = "batch it, or fuse it with its neighbours"
        yield f"{count} about {LAUNCH_US:g} µs, of {time_us:.1f} in all: {remedy}."
    if time_us and row.get("cache") == "warm" and roof.is_lower_in_memory:
        yield "With a warm cache the L2 may serve these bytes: `cache: cold` holds it against the memory."


def is_at_memory_roof(roof: Roofline, row: Record) -> bool:
    return bool(row.get("time_us")) and roof.memory_us >= AT_MEMORY_ROOF * row["time_us"]


def idle_sms(gpu: Gpu, row: Record) -> str | None:
    """Says so if the launch leaves many SMs without a block."""
    blocks = row.get("grid_blocks")
    if not blocks or blocks >= NEARLY_ALL * gpu.sm_count:
        return None
    return f"Its grid of {blocks:,} leaves {gpu.sm_count - blocks} of the {gpu.sm_count} SMs idle"


def last_wave(waves: float | None) -> str | None:
    """Says so if the last of several waves leaves much of the card idle."""
    if not waves or waves <= 1 or waves / ceil(waves) >= NEARLY_ALL:
        return None
    return (
        f"{waves:.2f} waves take as long as {ceil(waves)}, which keeps the SMs {waves / ceil(waves):.0%} busy"
    )
