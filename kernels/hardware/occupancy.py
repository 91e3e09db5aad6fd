"""How many blocks of a kernel an SM holds, by the toolkit's cuda_occupancy.h and by tensor memory."""

from typing import NamedTuple

from ..errors import Infeasible
from .gpus import PARTITIONS, Gpu

MAX_WARPS_PER_BLOCK = 32
MAX_REGISTERS_PER_THREAD = 255
REGISTERS_PER_SM = 65536
REGISTERS_PER_PARTITION = REGISTERS_PER_SM // PARTITIONS
REGISTER_GRANULE = 256  # a warp's registers are allocated in these
TENSOR_MEMORY_COLUMNS = 512  # of an SM that has any
PORTABLE_CLUSTER = 8  # the most blocks that a cluster has without the kernel's opting in


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


class Footprint(NamedTuple):
    """What one block takes."""

    warps: int
    registers_per_thread: int
    smem_bytes: int
    tensor_memory_columns: int = 0


def block_limits(gpu: Gpu, block: Footprint) -> dict[str, int]:
    """The blocks per SM that each resource allows. The first of the smallest is called the limiter."""
    limits = gpu.limits
    warp_registers = round_up(32 * max(block.registers_per_thread, 1), REGISTER_GRANULE)
    smem = round_up(block.smem_bytes + limits.smem_reserved, gpu.smem_granule)
    allowed = {
        "warps": limits.warps_per_sm // block.warps if block.warps <= MAX_WARPS_PER_BLOCK else 0,
        "blocks": limits.blocks_per_sm,
        "registers": REGISTERS_PER_PARTITION // warp_registers * PARTITIONS // block.warps,
    }
    if smem:
        allowed["shared_memory"] = limits.smem_per_sm // smem
    if block.tensor_memory_columns:
        allowed["tensor_memory"] = TENSOR_MEMORY_COLUMNS // block.tensor_memory_columns
    return allowed


def max_blocks(gpu: Gpu, block: Footprint) -> tuple[int, str]:
    """The blocks that an SM holds, and the resource that limits them."""
    allowed = block_limits(gpu, block)
    limiter = min(allowed, key=allowed.__getitem__)
    return allowed[limiter], limiter


def require_resident(gpu: Gpu, block: Footprint, blocks: int, warp_multiple: int = 1) -> None:
    """Raises `Infeasible`, with what would fit, unless an SM holds that many blocks at once."""
    fitting, limiter = max_blocks(gpu, block)
    if fitting >= blocks:
        return
    _, registers, smem, tmem = block
    cause = {
        "warps": f"an SM holds {gpu.limits.warps_per_sm} warps and a block {MAX_WARPS_PER_BLOCK}",
        "blocks": f"an SM holds {gpu.limits.blocks_per_sm} blocks",
        "registers": f"a thread takes {registers} registers of an SM's {REGISTERS_PER_SM}",
        "shared_memory": f"a block takes {smem} bytes of shared memory of an SM's {gpu.limits.smem_per_sm}",
        "tensor_memory": f"a block takes {tmem} columns of tensor memory of an SM's {TENSOR_MEMORY_COLUMNS}",
    }[limiter]
    remedies = [f"blocks_per_sm {fitting}"] if fitting else []
    smaller = (block._replace(warps=warps) for warps in range(MAX_WARPS_PER_BLOCK, 0, -warp_multiple))
    remedies += [f"warps_per_block {one.warps}" for one in smaller if max_blocks(gpu, one)[0] >= blocks][:1]
    remedy = f"{' or '.join(remedies)} would fit" if remedies else "a smaller block would be needed"
    raise Infeasible(f"{block.warps} warps × {blocks} blocks cannot be resident: {cause}; {remedy}")
