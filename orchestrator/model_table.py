"""The table of a run's summary that gives each model's time in GEMMs, a line for each M."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ..results.descriptions import param_words
from ..results.model_time import SETUP, Total

MAX_LINES = 60
MAX_COLUMNS = 12
HEADING = "Time in GEMMs for one pass of M tokens, in ms, from each layer's best time"

_NAMED_BY_VALUE = ("instruction", "input_type", "routing", "cache", "mode", "fill")


def model_table(totals: Sequence[Total]) -> tuple[list[dict[str, Any]], list[str]]:
    """Its lines, and notes on them. It has a column for each setup, or for each GPU of a prediction."""
    # What follows from the input type tells no setups apart. N, K and groups are there only after `--set`.
    kinds = {(name, one.setup["input_type"], one.setup.get(name)) for one in totals for name in SETUP[1:]}
    counts = Counter(kind[:2] for kind in kinds if kind[2] is not None)
    varied = {name for (name, _), count in counts.items() if count > 1}
    has_groups = any((one.setup.get("groups") or 1) > 1 for one in totals)
    named = {*varied, "instruction", "input_type", "overlap", "n", "k", *["groups"] * has_groups}
    errors = [one.error for one in totals if one.error]
    by_gpu = errors and len({one.setup["gpu_name"] for one in totals}) > 1
    lines: dict[tuple[str, str, int], dict[str, float | None]] = defaultdict(dict)
    for one in totals:
        words = (_words(name, one.setup.get(name)) for name in SETUP if name in named)
        setup = " ".join(chain.from_iterable(words))
        down, across = (setup, one.setup["gpu_name"]) if by_gpu else (one.setup["gpu_name"], setup or "ms")
        lines[down, one.model, one.tokens][across] = one.time_us and round(one.time_us / 1e3, 3)
    columns = sorted({column for line in lines.values() for column, time_ms in line.items() if time_ms})
    shown = sorted((key for key in lines if columns), key=lambda key: key[0])[:MAX_LINES]
    table = [
        dict(zip(("setup" if by_gpu else "GPU", "model", "M"), key, strict=True))
        | {column: lines[key].get(column) for column in columns[:MAX_COLUMNS]}
        for key in shown
    ]
    notes = []
    if table and (len(lines) > MAX_LINES or len(columns) > MAX_COLUMNS):
        notes.append("Not every total is shown; the rows have each layer's time.")
    if not all(one.time_us for one in totals):
        lacking = "prediction" if errors else "measurement"
        notes.append(f"There is no total where one of its layers has no {lacking}.")
    if errors:
        span = " to ".join(dict.fromkeys(f"{error:.0%}" for error in (min(errors), max(errors))))
        notes.append(f"These totals are predicted. Their `model_error` is {span}.")
    return table, notes


def _words(name: str, value: Any) -> list[str]:
    if value is None:
        return []
    if name == "overlap":
        return ["overlapped"] if value else []
    if name == "params":
        return param_words(value)
    return [value if name in _NAMED_BY_VALUE else f"{name} {value}"]
