"""How long the hardware takes: the cycles in model.yaml, and what shared memory delivers."""

from functools import cache
from math import gcd
from pathlib import Path
from typing import Any

import yaml

SMEM_BYTES_PER_CLK = 128  # 32 banks of 4 bytes
# As in a GEMM's tile of 64 halves, which without padding puts every row on the same banks.
SMEM_ROW_BYTES = 128


@cache
def constants() -> list[dict[str, Any]]:
    return yaml.load(Path(__file__).with_name("model.yaml").read_bytes(), yaml.CSafeLoader)


@cache
def constant(rate_class: str | None, kind: str, name: str) -> float | None:
    entries = (entry.get(kind, {}) for entry in constants() if rate_class in entry["classes"])
    return next((entry[name] for entry in entries if name in entry), None)


def conflict_ways(pitch_bytes: int) -> int:
    """How many of a matrix's 8 rows of 16 bytes fall on the same banks."""
    return gcd(pitch_bytes // 16, 8)
