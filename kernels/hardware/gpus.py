"""GPU models, from gpus.yaml and model.yaml: what an SM can hold, and what its tensor cores can do.

tests/kernels/test_gpu_models.py finds slips in those files' names.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml

from ..axes import near
from ..errors import BadInput
from .dtypes import FP8

GPU_TABLE = yaml.load(Path(__file__).with_name("gpus.yaml").read_bytes(), yaml.CSafeLoader)
CLASSES, SOURCES = GPU_TABLE["classes"], GPU_TABLE["sources"]
_PEAKS = {name: entry["peaks"] for name, entry in CLASSES.items()}
PARTITIONS = 4  # of an SM, each with a scheduler, a register file and a tensor core that serves its own warps
BOOST = 1.25  # GeForce cards run above the clock that CUDA reports as their peak


def rate_name(input_type: str, accumulate_type: str) -> str:
    """The key of a pair of types in the table's peaks."""
    if input_type == "f16":
        return f"f16_{accumulate_type}"
    if input_type in (*FP8, "e2m3", "e3m2"):
        return f"fp8_{accumulate_type}"
    return "s8" if input_type == "u8" else input_type


@cache
def constants() -> list[dict[str, Any]]:
    """The entries of model.yaml."""
    return yaml.load(Path(__file__).with_name("model.yaml").read_bytes(), yaml.CSafeLoader)


@cache
def constant(rate_class: str | None, kind: str, name: str) -> float | None:
    """A number of cycles, from the first entry that has it."""
    entries = (entry.get(kind, {}) for entry in constants() if rate_class in entry["classes"])
    return next((entry[name] for entry in entries if name in entry), None)


@dataclass(frozen=True)
class Limits:
    warps_per_sm: int
    blocks_per_sm: int
    smem_per_sm: int
    smem_reserved: int  # by the driver, for each block


@dataclass(frozen=True, kw_only=True)
class Gpu:
    key: str | None = None  # None for a card that is not in the table
    name: str
    sm: int
    sm_count: int
    limits: Limits
    smem_granule: int
    smem_bytes_per_clk: int
    f32_lanes: int
    timer_tick_ns: int
    rate_class: str | None = None
    datasheet_clock_mhz: float | None = None
    max_clock_mhz: float | None = None
    f64_clock_mhz: float | None = None
    memory_gb_s: float | None = None  # the datasheet's
    power_w: float = 0.0  # the board's rating, for a GPU of the table
    datasheet_tflops: Mapping[str, float] = field(default_factory=dict, compare=False)
    sources: tuple[str, ...] = ()
    # Known only of a real card.
    l2_bytes: int | None = None
    memory_bytes: int | None = None
    # Of this card's memory: by its clock and bus width once it is opened, and until then the datasheet's.
    bandwidth_gb_per_s: float | None = None
    cut_peaks: Mapping[str, int] = field(default_factory=dict, compare=False)  # where it is under its class

    @property
    def arch(self) -> str:
        return f"sm_{self.sm}"

    @property
    def target(self) -> str:
        """What to compile for. wgmma, and sm_120's narrow types, need the architecture-specific target."""
        return f"{self.arch}a" if self.sm >= 90 else self.arch

    def rated_clock_mhz(self, input_type: str | None = None) -> float | None:
        """The clock of roofs and predictions: the datasheet's, the highest, or what its rates imply."""
        if input_type == "f64" and self.f64_clock_mhz:
            return self.f64_clock_mhz
        peaks, rates = _PEAKS.get(self.rate_class, {}), self.datasheet_tflops
        implied = (1e6 * rates[one] / (2 * self.sm_count * peaks[one]) for one in peaks if one in rates)
        return self.datasheet_clock_mhz or self.max_clock_mhz or next(implied, None)

    def highest_clock_mhz(self, rated_mhz: float) -> float:
        """The clock that bounds a rate in time. The table may lack a variant, and the driver a mode."""
        if self.max_clock_mhz:
            return max(self.max_clock_mhz, rated_mhz)
        return BOOST * max(self.datasheet_clock_mhz or 0, rated_mhz)

    def peak(self, input_type: str, accumulate_type: str) -> int | None:
        """This card's dense peak in FMA/clk/SM."""
        name = rate_name(input_type, accumulate_type)
        return self.cut_peaks.get(name) or _PEAKS.get(self.rate_class, {}).get(name)

    def cuda_core_ceiling(self, bits: int) -> int:
        """FMA/clk/SM without tensor cores. Types of 16 bits and fewer go in pairs or fours."""
        return 128 if bits > 16 else 256

    def ceiling(self, input_type: str | None) -> int | None:
        """The highest dense peak of any card of this architecture for the input type."""
        names = {rate_name(input_type, accumulator) for accumulator in ("f16", "f32") if input_type}
        classes = [entry for entry in CLASSES.values() if entry["sm"] == self.sm]
        tables = [{**entry.get("at_most", {}), **entry["peaks"]} for entry in classes]
        return max((peaks[name] for peaks in tables for name in names & peaks.keys()), default=None)


def _of_architecture(sm: int, **card: Any) -> Gpu:
    known = max((known for known in LIMITS if known <= sm), default=min(LIMITS))
    return Gpu(sm=sm, limits=LIMITS[known], **GPU_TABLE["architectures"][known]["traits"], **card)


def _tabled(key: str) -> Gpu:
    card = dict(GPU_TABLE["cards"][key])
    del card["driver_name"]
    rate_class, sources = card.pop("class"), tuple(card.pop("sources"))
    gpu = _of_architecture(CLASSES[rate_class]["sm"], key=key, rate_class=rate_class, sources=sources, **card)
    return replace(gpu, bandwidth_gb_per_s=gpu.memory_gb_s)


LIMITS = {sm: Limits(**entry["limits"]) for sm, entry in GPU_TABLE["architectures"].items()}
GPUS = {key: _tabled(key) for key in GPU_TABLE["cards"]}


def by_key(text: str) -> Gpu:
    """Finds a GPU model by its key or its name, with or without the brands that a driver puts first."""

    def squeezed(name: str) -> str:
        return re.sub(r"^(nvidia)?(geforce|tesla)?", "", re.sub(r"[\s_-]", "", name.lower()))

    for key, gpu in GPUS.items():
        if squeezed(text) in (squeezed(key), squeezed(gpu.name)):
            return gpu
    of_arch = [key for key, gpu in GPUS.items() if squeezed(text) in map(squeezed, (gpu.arch, gpu.target))]
    if of_arch:
        raise BadInput(f"{text} is an architecture; name one of its GPU models: {', '.join(of_arch)}")
    # Without its SM count a driver's name may be a laptop part's or a slice's, so it is only a hint.
    hint = next((key for key in GPUS if _is_named(key, text)), None) or near(text, GPUS)
    nearest = f"; the nearest is {hint}" if hint else ""
    raise BadInput(f"no GPU model is called {text!r}{nearest} (`tcsweep list gpus` has them all)")


def is_model(text: str, gpu_name: str, gpu_model: str | None) -> bool:
    """Whether the text is the table's key, or whole words of the driver's name: `a10` is no A100."""
    words = partial(re.findall, "[a-z0-9]+")
    name = words(gpu_name.lower())
    runs = {"".join(name[start:end]) for start, end in combinations(range(len(name) + 1), 2)}
    return "".join(words(text.lower())) in runs | {gpu_model and "".join(words(gpu_model))}


def _is_named(key: str, driver_name: str) -> bool:
    return bool(re.search(rf"\b{GPU_TABLE['cards'][key]['driver_name']}\b", driver_name, re.IGNORECASE))


def identify(driver_name: str, sm: int, sm_count: int, limits: Limits | None = None) -> Gpu:
    """The record for a real card. One that is not in the table has no peaks.

    A MIG slice has its parent's peaks for each SM, but not its key, memory or whole-card figures.
    """
    named = [gpu for key, gpu in GPUS.items() if gpu.sm == sm and _is_named(key, driver_name)]
    if named and is_slice(driver_name):
        gpu = replace(named[0], key=None, memory_gb_s=None, bandwidth_gb_per_s=None, datasheet_tflops={})
    else:
        unknown = _of_architecture(sm, name=driver_name, sm_count=sm_count)
        gpu = next((gpu for gpu in named if gpu.sm_count == sm_count), unknown)
    return replace(gpu, name=driver_name, sm_count=sm_count, limits=limits or gpu.limits)


def is_slice(driver_name: str) -> bool:
    """Whether it is a MIG slice, which CUDA names as in `NVIDIA A100-SXM4-40GB MIG 1g.5gb`."""
    return " MIG " in driver_name
