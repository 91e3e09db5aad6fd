"""What to change about any whole kernel, by the roof that it is under."""

from collections.abc import Iterator
from math import ceil

from ..hardware import PARTITIONS, Gpu
from ..plan import Analysis
from ..roofline import Record, Roofline
from ..row import Flag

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
        yield "With a warm cache the L2 may serve these bytes: `cache: cold` measures it against the memory."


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
    if not waves or waves <= 1 or waves / (whole := ceil(waves)) >= NEARLY_ALL:
        return None
    return f"{waves:.2f} waves take as long as {whole}, which keeps the SMs {waves / whole:.0%} busy"


def advise(analysis: Analysis, gpu: Gpu, row: Record) -> Iterator[str]:
    """Advises on a kernel of which only the launch and the machine code are known."""
    roof = Roofline.of(analysis.plan, gpu, row)
    if not roof:
        yield "Its traffic is not known: state `bytes`, to see which roof it is under."
        return
    if Flag.UNTOUCHED_BUFFERS in (row.get("flags") or ()):
        yield "It is too fast to have moved all of its buffers: state what it moves as `bytes`."
    yield from advise_launch(roof, row)
    if roof.is_lower_in_memory and is_at_memory_roof(roof, row):
        yield "It moves its bytes about as fast as the memory can: use narrower types, or fuse kernels."
        return
    if idle := idle_sms(gpu, row):
        yield f"{idle}: split the work over more blocks."
    elif roof.is_lower_in_memory:
        if time_us := row.get("time_us"):
            remedy = "keep more loads in flight, each of 16 bytes and beside its neighbour's"
            yield f"It draws {roof.memory_us / time_us:.0%} of the memory's bandwidth: {remedy}."
    elif wave := last_wave((row.get("grid_blocks") or 0) / gpu.sm_count):
        yield f"With a block on each SM, {wave}: try another grid."
    if roof.is_lower_in_memory or not (row.get("sass_hash") or analysis.audit):  # a library's is not seen
        return
    opcodes = " ".join(analysis.audit.tensor_counts) if analysis.audit else row["tensor_opcode"]
    if not opcodes:
        yield "This does not use the tensor cores."
    elif gpu.sm == 90 and "GMMA" not in opcodes:
        yield "On Hopper only wgmma reaches the peak; mma and wmma stop at two thirds of it."
    if (row.get("warps_per_sm") or 0) % PARTITIONS:
        yield f"An SM has {PARTITIONS} sub-partitions, which {row['warps_per_sm']} warps do not fill evenly."
