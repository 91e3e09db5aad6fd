"""Points, rates and counts in words, for tables, findings and tooltips."""

import json
from collections.abc import Mapping
from typing import Any

from ..kernels.hardware.dtypes import DTYPES
from ..kernels.workloads import traits
from .best import FORM, LOOP_RATES
from .store.schema import STATUSES, Record

POINT_COLUMNS = (
    *("sweep", "workload", "instruction", "shape", "input_type", "accumulate_type", "output_type"),
    *("warps_per_block", "blocks_per_sm", "ilp", "operands", "smem_padding", "tile", "stages", "cluster"),
    *("cache", "fill", "mode", "params", "grid_blocks", "sm_count", "label", *FORM),
    *("split_k", "split_in", "swap", "multicast", "prefetch", "overlap"),
)
_USUAL = {
    **{"operands": "registers", "smem_padding": 16, "fill": "normal", "mode": "burst"},
    **{"fill_scale": 1, "fast_accumulate": True, "transpose": False},
    **{"cluster": 1, "split_k": 1, "swap": False, "prefetch": 0, "overlap": False},
}
_SETTINGS = (
    *(
        "ilp",
        "operands",
        "smem_padding",
        "tile",
        "swap",
        "stages",
        "prefetch",
        "cluster",
        "multicast",
        "split_k",
        "split_in",
    ),
    *("cache", "fill", "mode", "overlap"),
)


def share_words(share: float) -> str:
    """Only the whole reads 100%."""
    return f"{0.999 if 0.999 < share < 1 - 1e-9 else share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def gpu_label(row: Record) -> str:
    return row["gpu_name"].removeprefix("NVIDIA ") + ", predicted" * row["predicted"]


def rate_unit(row: Record) -> str:
    dtype = DTYPES.get(row["input_type"])
    return "TOP/s" if dtype and not dtype.is_float else "TFLOP/s"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def by_status(counts: Mapping[str, int]) -> dict[str, int]:
    """The statuses that occur, in their usual order."""
    return {status: counts[status] for status in STATUSES if counts.get(status)}


def subject(row: Mapping[Any, Any]) -> str:
    """What was run: `mma m16n8k16 f16→f32`, `gemm cublas m4096n4096k4096 bf16→f32`."""
    workload = traits(row["workload"])
    prefix = row.get("sweep") if workload.has_kernel_section else row["workload"]
    if workload.rate in LOOP_RATES and row.get("instruction"):  # a loop goes by the name of its instruction
        prefix = None
    types = "→".join(filter(None, (row.get("input_type"), row.get("accumulate_type"))))
    words = " ".join(filter(None, (prefix, row.get("instruction"), row.get("shape"), types)))
    return ", ".join([words, *form_words(row)])


def form_words(row: Mapping[Any, Any]) -> list[str]:
    """Where the product is not a plain one: `layout nn`, `groups 8`."""
    values = ((name, row.get(name)) for name in FORM)
    return [_named(name, value) for name, value in values if value not in (None, FORM[name])]


def _named(name: str, value: object) -> str:
    return (
        name if name in ("swap", "overlap") else f"{name} {int(value) if isinstance(value, float) else value}"
    )


def conditions(row: Mapping[Any, Any]) -> str:
    """How it was run, without the usual settings: `8 warps × 2 blocks, ilp 4, mode sustained`."""
    words = []
    warps, blocks, grid = (row.get(name) for name in ("warps_per_block", "blocks_per_sm", "grid_blocks"))
    launch = [counted(int(count), noun) for count, noun in ((warps, "warp"), (blocks, "block")) if count]
    if grid and blocks and grid < blocks * (row.get("sm_count") or 0):  # `blocks` is only what would fit
        words += [*launch[:-1], f"a grid of {counted(int(grid), 'block')}"]
    elif launch:
        words.append(" × ".join(launch))
    for name in _SETTINGS:
        value = row.get(name)
        if value is not None and value != _USUAL.get(name):
            words.append(_named(name, value))
    if row.get("output_type") not in (None, row.get("input_type")):
        words.append(f"{row['output_type']} out")
    return ", ".join(dict.fromkeys([*words, *param_words(row.get("params"))]))  # an axis may be in both


def param_words(params: str | None) -> list[str]:
    axes = json.loads(params) if params else {}
    axes |= axes.pop("timing", {})
    return [
        f"{name} {str(value).lower() if type(value) is bool else value}"
        for name, value in axes.items()
        if value != _USUAL.get(name)
    ]


def describe(row: Mapping[Any, Any]) -> str:
    return labelled(row, ", ".join(filter(None, (subject(row), conditions(row)))))


def labelled(row: Mapping[Any, Any], words: str) -> str:
    return f"{row['label']}: {words}" if row.get("label") else words
