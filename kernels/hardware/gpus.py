"""GPU models: what an SM can hold, and what its tensor cores can do at most."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ..axes import near
from ..errors import BadInput
from .dtypes import DTYPES, FP8
from .tables import read_table, require_known

KIB = 1024
PARTITIONS = 4  # of an SM, each with a scheduler, a register file and a tensor core that serves its own warps
BOOST = 1.25  # GeForce cards run above the clock that CUDA reports as their peak


@dataclass(frozen=True)
class Limits:
    warps_per_sm: int
    blocks_per_sm: int
    smem_per_sm: int
    smem_reserved: int  # by the driver, for each block

    @property
    def smem_per_block(self) -> int:
        return self.smem_per_sm - self.smem_reserved


# From the CUDA programming guide's table of compute capabilities, and the toolkit's cuda_occupancy.h.
# A real card reports its own.
LIMITS = {
    70: Limits(64, 32, 96 * KIB, 0),
    75: Limits(32, 16, 64 * KIB, 0),
    80: Limits(64, 32, 164 * KIB, KIB),
    86: Limits(48, 16, 100 * KIB, KIB),
    87: Limits(48, 16, 164 * KIB, KIB),
    89: Limits(48, 24, 100 * KIB, KIB),
    90: Limits(64, 32, 228 * KIB, KIB),
    100: Limits(64, 32, 228 * KIB, KIB),
    103: Limits(64, 32, 228 * KIB, KIB),
    110: Limits(48, 24, 228 * KIB, KIB),
    120: Limits(48, 24, 100 * KIB, KIB),
    121: Limits(48, 24, 100 * KIB, KIB),
}


@dataclass(frozen=True)
class Gpu:
    key: str | None  # None for a card that is not in the table
    name: str
    sm: int
    sm_count: int
    limits: Limits
    rate_class: str | None = None
    datasheet_clock_mhz: float | None = None
    max_clock_mhz: float | None = None
    f64_clock_mhz: float | None = None
    memory_gb_s: float | None = None  # the datasheet's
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
        return self.arch + "a" * (self.sm >= 90)

    @property
    def smem_bytes_per_clk(self) -> int:
        """What an SM's shared memory delivers: 32 banks of 4 bytes, and on Turing half of that."""
        return 64 if self.sm == 75 else 128

    @property
    def timer_tick_ns(self) -> int:
        """The step of %globaltimer."""
        return 1024 if self.sm < 90 else 32

    def highest_clock_mhz(self, rated_mhz: float) -> float:
        """What bounds a rate in time. The table may lack a faster variant, and the driver a power mode."""
        if self.max_clock_mhz:
            return max(self.max_clock_mhz, rated_mhz)
        return BOOST * max(self.datasheet_clock_mhz or 0, rated_mhz)

    def peak(self, input_type: str, accumulate_type: str) -> int | None:
        """This card's dense peak in FMA/clk/SM."""
        if self.rate_class is None:
            return None
        name = rate_name(input_type, accumulate_type)
        return self.cut_peaks.get(name) or CLASSES[self.rate_class]["peaks"].get(name)

    def lacks_peak(self, input_type: str | None) -> bool:
        """Whether its tensor cores run the type, at a rate that the table does not know."""
        return bool(input_type and self.ceiling(input_type) and not self.peak(input_type, "f32"))

    def cuda_core_ceiling(self, bits: int) -> int:
        """FMA/clk/SM without tensor cores. Types of 16 bits and fewer go in pairs or fours."""
        return 128 if bits > 16 else 256

    def ceiling(self, input_type: str | None) -> int | None:
        """The highest dense peak of any card of this architecture for the input type."""
        names = {rate_name(input_type, accumulator) for accumulator in ("f16", "f32") if input_type}
        classes = [entry for entry in CLASSES.values() if entry["sm"] == self.sm]
        tables = [{**entry.get("at_most", {}), **entry["peaks"]} for entry in classes]
        return max((peaks[name] for peaks in tables for name in names & peaks.keys()), default=None)


def rate_name(input_type: str, accumulate_type: str) -> str:
    """The key of a pair of types in the table's peaks."""
    if input_type == "f16" or input_type in (*FP8, "e2m3", "e3m2"):
        return f"{'f16' if input_type == 'f16' else 'fp8'}_{accumulate_type}"
    return "s8" if input_type == "u8" else input_type


def read_gpu_table(path: Path) -> dict[str, Any]:
    """Raises `ValueError` for a name that nothing would read, or that nothing defines."""
    table = read_table(path)
    rates = {rate_name(name, accumulator) for name in DTYPES for accumulator in ("f16", "f32")}
    card_keys = {"driver_name", "class", *(each.name for each in fields(Gpu))}
    for section, keys in (("classes", {"sm", "peaks", "at_most", "sources"}), ("cards", card_keys)):
        for name, entry in table[section].items():
            where = f"{path.name}: {name}"
            require_known(where, "key", entry, keys)
            require_known(where, "source", entry["sources"], table["sources"])
            require_known(where, "class", [entry.get("class", name)], table["classes"])
            for key in ("peaks", "at_most", "cut_peaks", "datasheet_tflops"):
                require_known(where, "peak", entry.get(key, ()), rates)
    return table


_TABLE = read_gpu_table(Path(__file__).with_name("gpus.yaml"))
CLASSES = _TABLE["classes"]
SOURCES = _TABLE["sources"]


def _tabled(key: str) -> Gpu:
    card = dict(_TABLE["cards"][key])
    del card["driver_name"]
    rate_class, sources = card.pop("class"), tuple(card.pop("sources"))
    sm = CLASSES[rate_class]["sm"]
    gpu = Gpu(key, sm=sm, limits=LIMITS[sm], rate_class=rate_class, sources=sources, **card)
    return replace(gpu, bandwidth_gb_per_s=gpu.memory_gb_s)


GPUS = {key: _tabled(key) for key in _TABLE["cards"]}


def by_key(text: str) -> Gpu:
    """Also by its name, with or without the brands that a driver puts before it."""

    def squeezed(name: str) -> str:
        return re.sub(r"^(nvidia)?(geforce|tesla)?", "", re.sub(r"[\s_-]", "", name.lower()))

    for key, gpu in GPUS.items():
        if squeezed(text) in (squeezed(key), squeezed(gpu.name)):
            return gpu
    if of_arch := [
        key for key, gpu in GPUS.items() if squeezed(text) in map(squeezed, (gpu.arch, gpu.target))
    ]:
        raise BadInput(f"{text} is an architecture; name one of its GPU models: {', '.join(of_arch)}")
    # Without its SM count a driver's name may be a laptop part's or a slice's, so it is only a hint.
    hint = next((key for key in GPUS if _is_named(key, text)), None) or near(text, GPUS)
    nearest = f"; the nearest is {hint}" if hint else ""
    raise BadInput(f"no GPU model is called {text!r}{nearest} (`tcsweep list gpus` has them all)")


def _is_named(key: str, driver_name: str) -> bool:
    return bool(re.search(rf"\b{_TABLE['cards'][key]['driver_name']}\b", driver_name, re.IGNORECASE))


def identify(driver_name: str, sm: int, sm_count: int, limits: Limits | None = None) -> Gpu:
    """The record for a real card. One that is not in the table has no peaks.

    A MIG slice has its parent's peaks for each SM, but not its key, memory or whole-card figures.
    """
    for key, gpu in GPUS.items():
        if gpu.sm != sm or not _is_named(key, driver_name):
            continue
        found = replace(gpu, name=driver_name, limits=limits or gpu.limits)
        if is_slice(driver_name):
            found = replace(found, memory_gb_s=None, bandwidth_gb_per_s=None)
            return replace(found, key=None, sm_count=sm_count, datasheet_tflops={})
        if gpu.sm_count == sm_count:
            return found
    return Gpu(None, driver_name, sm, sm_count, limits or nearest_limits(sm))


def nearest_limits(sm: int) -> Limits:
    """An architecture that is not in the table is taken for the one before it."""
    return LIMITS[max((known for known in LIMITS if known <= sm), default=min(LIMITS))]


def is_slice(driver_name: str) -> bool:
    """CUDA names one as in `NVIDIA A100-SXM4-40GB MIG 1g.5gb`."""
    return " MIG " in driver_name
