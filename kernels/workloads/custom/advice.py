"""What to change about a user's kernel, by the roof that it is under."""

from collections.abc import Iterator

from ...hardware import PARTITIONS, Gpu
from ...plan import Analysis
from ...roofline import Record, Roofline
from ...row import Flag
from ..advice import advise_launch, idle_sms, is_at_memory_roof, last_wave


def advise(analysis: Analysis, gpu: Gpu, row: Record) -> Iterator[str]:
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
    if not roof.is_lower_in_memory:
        yield from _for_compute(analysis, gpu, row)


def _for_compute(analysis: Analysis, gpu: Gpu, row: Record) -> Iterator[str]:
    if not row.get("sass_hash") and not analysis.audit:  # a library's code is not seen
        return
    opcodes = " ".join(analysis.audit.tensor_counts) if analysis.audit else row["tensor_opcode"]
    if not opcodes:
        yield "This does not use the tensor cores."
    elif gpu.sm == 90 and "GMMA" not in opcodes:
        yield "On Hopper only wgmma reaches the peak; mma and wmma stop at two thirds of it."
    if (row.get("warps_per_sm") or 0) % PARTITIONS:
        yield f"An SM has {PARTITIONS} partitions, which {row['warps_per_sm']} warps do not fill evenly."
