"""Points and rates in words, for tables, findings and tooltips."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from ..kernels.hardware.dtypes import DTYPES
from ..kernels.workloads import traits
from .best import LOOP_RATES
from .store.schema import CONDITION_COLUMNS, PLAIN_PROBLEM, PROBLEM_COLUMNS, TUNING_COLUMNS, USUAL, Record
from .words import counted

_LAUNCH = ("warps_per_block", "blocks_per_sm", "grid_blocks")  # which have words of their own
_SETTINGS = [name for name in (*TUNING_COLUMNS, *CONDITION_COLUMNS) if name not in (*_LAUNCH, "iterations")]
# The columns that `describe` reads.
POINT_COLUMNS = ("sweep", "workload", "label", "params", "sm_count", *PROBLEM_COLUMNS, *_LAUNCH, *_SETTINGS)
_USUAL_PARAMS = {name: value for name, value in USUAL.items() if name not in PLAIN_PROBLEM}
_USUAL_PARAMS |= {"fill_scale": 1, "fast_accumulate": True, "transpose": False}


def share_words(share: float) -> str:
    """A share in percent. Nothing under 1 is rounded up to 100%."""
    return f"{0.999 if 0.999 < share < 1 - 1e-9 else share:.1%}"


def rate_unit(row: Record) -> str:
    dtype = DTYPES.get(row["input_type"])
    return "TOP/s" if dtype and not dtype.is_float else "TFLOP/s"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def subject(row: Mapping[Any, Any]) -> str:
    """What was run: `mma m16n8k16 f16→f32`, `gemm cublas m4096n4096k4096 bf16→f32`."""
    workload = traits(row["workload"])
    prefix = row.get("sweep") if workload.has_kernel_section else row["workload"]
    if workload.rate in LOOP_RATES and row.get("instruction"):  # a loop goes by the name of its instruction
        prefix = None
    types = "→".join(filter(None, (row.get("input_type"), row.get("accumulate_type"))))
    words = " ".join(filter(None, (prefix, row.get("instruction"), row.get("shape"), types)))
    return ", ".join([words, *unusual(row, PLAIN_PROBLEM)])


def unusual(row: Mapping[Any, Any], columns: Iterable[str]) -> list[str]:
    """Words for the columns that do not have their usual value: `layout nn`, `groups 8`, `swap`."""
    words = []
    for name in columns:
        value = row.get(name)
        if value not in (None, USUAL.get(name)):
            words.append(name if value is True else f"{name} {value}")
    return words


def conditions(row: Mapping[Any, Any]) -> str:
    """How it was run, without the usual settings: `8 warps × 2 blocks, ilp 4, mode sustained`."""
    words = []
    warps, blocks, grid = map(row.get, _LAUNCH)
    launch = [counted(count, noun) for count, noun in ((warps, "warp"), (blocks, "block")) if count]
    if grid and blocks and grid < blocks * (row.get("sm_count") or 0):  # `blocks` is only what would fit
        words += [*launch[:-1], f"a grid of {counted(grid, 'block')}"]
    elif launch:
        words.append(" × ".join(launch))
    words += unusual(row, _SETTINGS)
    if row.get("output_type") not in (None, row.get("input_type")):
        words.append(f"{row['output_type']} out")
    return ", ".join(dict.fromkeys([*words, *param_words(row.get("params"))]))  # an axis may be in both


def param_words(params: str | None) -> list[str]:
    axes = json.loads(params) if params else {}
    axes |= axes.pop("timing", {})
    return [
        f"{name} {str(value).lower() if type(value) is bool else value}"
        for name, value in axes.items()
        if value != _USUAL_PARAMS.get(name)
    ]


def describe(row: Mapping[Any, Any]) -> str:
    return labelled(row, ", ".join(filter(None, (subject(row), conditions(row)))))


def labelled(row: Mapping[Any, Any], words: str) -> str:
    return f"{row['label']}: {words}" if row.get("label") else words
