"""Reads gpus.yaml and model.yaml. tests/kernels/test_gpu_models.py finds slips in their names."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from .dtypes import FP8


def _read(name: str) -> Any:
    return yaml.load(Path(__file__).with_name(name).read_bytes(), yaml.CSafeLoader)


GPU_TABLE = _read("gpus.yaml")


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
    return _read("model.yaml")


@cache
def constant(rate_class: str | None, kind: str, name: str) -> float | None:
    """A number of cycles, from the first entry that has it."""
    entries = (entry.get(kind, {}) for entry in constants() if rate_class in entry["classes"])
    return next((entry[name] for entry in entries if name in entry), None)
