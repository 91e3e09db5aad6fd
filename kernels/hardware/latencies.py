"""How long the hardware takes: the cycles in model.yaml, and what shared memory delivers."""

from functools import cache
from math import gcd
from pathlib import Path
from typing import Any

from .gpus import CLASSES
from .tables import read_table, require_known

SMEM_BYTES_PER_CLK = 128  # the most of any architecture; a card's own is `Gpu.smem_bytes_per_clk`
# As in a GEMM's tile of 64 halves, which without padding puts every row on the same banks.
SMEM_ROW_BYTES = 128


@cache
def constants() -> list[dict[str, Any]]:
    entries = read_table(Path(__file__).with_name("model.yaml"))
    for entry in entries:
        require_known(f"model.yaml: {entry['source']}", "class", entry["classes"], CLASSES)
    return entries


@cache
def constant(rate_class: str | None, kind: str, name: str) -> float | None:
    entries = (entry.get(kind, {}) for entry in constants() if rate_class in entry["classes"])
    return next((entry[name] for entry in entries if name in entry), None)


def conflict_ways(pitch_bytes: int) -> int:
    """How many of a matrix's 8 rows of 16 bytes fall on the same banks."""
    return gcd(pitch_bytes // 16, 8)
