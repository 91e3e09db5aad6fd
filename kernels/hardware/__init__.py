"""The hardware: GPU models, element types, occupancy and the model's constants."""

# ruff: noqa: F401 (the names that the rest of the package uses)
from .dtypes import DTYPES, FP8, NARROW, SCALE_TYPES, TYPE_ALIASES, natural_accumulator
from .gpus import GPUS, PARTITIONS, Gpu, Limits
from .latencies import SMEM_BYTES_PER_CLK, SMEM_ROW_BYTES, conflict_ways, constant
from .occupancy import Footprint, ceil_div, round_up
from .random_values import SEED, Bytes, Values, draw, rounded, to_bytes
