"""The hardware: GPU models, element types, occupancy and the performance model's constants."""

# ruff: noqa: F401 (the names that the rest of the package uses)
from .dtypes import DTYPES, FP8, NARROW, SCALE_TYPES, SEED, TYPE_ALIASES, Bytes, draw, natural_accumulator
from .gpus import GPUS, PARTITIONS, Gpu, Limits, constant
from .occupancy import MAX_WARPS_PER_BLOCK, REGISTERS_PER_PARTITION, Footprint, ceil_div, round_up
