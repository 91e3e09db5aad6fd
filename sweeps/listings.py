"""The tables of what a spec can name: instructions, GPU models and bundled sweeps."""

from collections import defaultdict
from typing import Any

from ..kernels.hardware import GPUS
from ..kernels.instructions import INSTRUCTIONS
from ..kernels.instructions.base import Instruction
from .parsing.load import bundled
from .spec import Sweep

Row = dict[str, Any]


def instructions(fold: bool = False) -> list[Row]:
    """One row an instruction. With `fold`, the asynchronous ones that differ only in N share a row."""
    groups: dict[object, list[Instruction]] = defaultdict(list)
    for row in INSTRUCTIONS:
        any_n = str(row).replace(f"n{row.shape.n}k", "nk")
        groups[any_n if fold and row.is_async else row].append(row)
    return [
        {
            "instruction": first.family,
            "shape": _shapes([first, *rest]),
            "input_type": first.input_type,
            "accumulate_type": first.accumulate_type,
            "arch": first.targets.replace(" or later", "+").replace(" or sm_", ", "),
            "scaling": first.scaling,
            "cluster": first.cluster,
        }
        for first, *rest in groups.values()
    ]


def _shapes(rows: list[Instruction]) -> str:
    if len(rows) == 1:
        return str(rows[0].shape)
    m, _, k = rows[0].shape
    *head, before, last = (row.shape.n for row in rows)
    # Spells N out until its steps are even.
    while len(head) > 2 and head[-2] - head[-3] == last - before:
        head.pop()
    return f"m{m}nNk{k}, N = {', '.join(map(str, head))} ... {last}"


def gpus() -> list[Row]:
    return [
        {
            "gpu": key,
            "name": gpu.name,
            "arch": gpu.arch,
            "sm_count": gpu.sm_count,
            "datasheet_clock_mhz": gpu.datasheet_clock_mhz,
            "f16_f32_fma_per_clk_per_sm": gpu.peak("f16", "f32"),
        }
        for key, gpu in GPUS.items()
    ]


def sweeps() -> list[Row]:
    loaded = {name: Sweep.load(path) for name, path in bundled().items()}
    return [
        {"sweep": name, "workload": sweep.workload, "points": sweep.count(), "description": sweep.description}
        for name, sweep in loaded.items()
    ]
