"""The hardware: GPU models, element types, occupancy and the performance model's constants."""

# ruff: noqa: F401 (the names that the rest of the package uses)
from .dtypes import DTYPES, FP8, NARROW, SCALE_TYPES, SEED, TYPE_ALIASES, Bytes, draw, natural_accumulator
from .gpus import GPUS, PARTITIONS, Gpu, Limits
from .occupancy import Footprint, ceil_div, round_up
from .tables import constant
