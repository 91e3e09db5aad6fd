"""Reads gpus.yaml and model.yaml. A slip in one is an error, since it would silently change a rate."""

from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ..axes import suggest
from .dtypes import DTYPES, FP8

_RATES = ("peaks", "at_most", "cut_peaks", "datasheet_tflops")
_FIGURES = ("sm_count", "memory_gb_s", "power_w", "datasheet_clock_mhz", "max_clock_mhz", "f64_clock_mhz")
_KEYS = {
    "classes": ("sm", "peaks", "at_most", "sources"),
    "cards": ("name", "driver_name", "class", "sources", *_FIGURES, *_RATES[2:]),
}


class _UniqueKeyLoader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                place = f"{Path(key.start_mark.name).name}: line {key.start_mark.line + 1}"
                raise ValueError(f"{place} has the key {key.value!r} a second time")
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        return yaml.load(file, _UniqueKeyLoader)


def _require_known(where: str, kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{where} has the unknown {kind} {name!r}{suggest(name, known)}")


def rate_name(input_type: str, accumulate_type: str) -> str:
    """The key of a pair of types in the table's peaks."""
    if input_type == "f16":
        return f"f16_{accumulate_type}"
    if input_type in (*FP8, "e2m3", "e3m2"):
        return f"fp8_{accumulate_type}"
    return "s8" if input_type == "u8" else input_type


def read_gpu_table(path: Path) -> dict[str, Any]:
    """Raises `ValueError` for a name that nothing would read, or that nothing defines."""
    table = _read(path)
    rates = sorted({rate_name(name, accumulator) for name in DTYPES for accumulator in ("f16", "f32")})
    for section, keys in _KEYS.items():
        for name, entry in table[section].items():
            where = f"{path.name}: {name}"
            _require_known(where, "key", entry, keys)
            _require_known(where, "source", entry["sources"], table["sources"])
            _require_known(where, "class", [entry.get("class", name)], table["classes"])
            for key in _RATES:
                _require_known(where, "peak", entry.get(key, ()), rates)
    return table


GPU_TABLE = read_gpu_table(Path(__file__).with_name("gpus.yaml"))


@cache
def constants() -> list[dict[str, Any]]:
    """The entries of model.yaml."""
    entries = _read(Path(__file__).with_name("model.yaml"))
    for entry in entries:
        _require_known(f"model.yaml: {entry['source']}", "class", entry["classes"], GPU_TABLE["classes"])
    return entries


@cache
def constant(rate_class: str | None, kind: str, name: str) -> float | None:
    """A number of cycles, from the first entry that has it."""
    entries = (entry.get(kind, {}) for entry in constants() if rate_class in entry["classes"])
    return next((entry[name] for entry in entries if name in entry), None)
