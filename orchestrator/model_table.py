"""The table of a run's summary that gives each model's time in GEMMs, a line for each M."""

from collections.abc import Sequence
from typing import Any

from ..results.descriptions import param_words
from ..results.model_time import SETUP, Total

MAX_LINES = 40
MAX_SETUPS = 8
HEADING = "Time in GEMMs for one pass of M tokens, in ms, from each layer's best time"

_NAMED_BY_VALUE = ("instruction", "input_type", "routing", "cache", "mode", "fill")


def model_table(totals: Sequence[Total]) -> tuple[list[dict[str, Any]], list[str]]:
    """Its lines, with a column for each setup, and notes on what they leave out."""
    varied = [name for name in SETUP[1:] if len({one.setup.get(name) for one in totals} - {None}) > 1]
    # A setup has these only where they are not the layers' own, as after `--set`.
    has_groups = any((one.setup.get("groups") or 1) > 1 for one in totals)
    resized = ["n", "k", "groups"] if has_groups else ["n", "k"]
    names = [name for name in SETUP if name in (*varied, "instruction", "input_type", "overlap", *resized)]
    lines: dict[tuple[str, str, int], dict[str, float | None]] = {}
    for one in totals:
        column = " ".join(word for name in names for word in _words(name, one.setup.get(name))) or "ms"
        time_ms = one.time_us and round(one.time_us / 1e3, 3)
        lines.setdefault((one.setup["gpu_name"], one.model, one.tokens), {})[column] = time_ms
    columns = sorted({column for line in lines.values() for column, time_ms in line.items() if time_ms})
    if not columns:
        return [], []
    shown, notes = list(lines.items())[:MAX_LINES], []
    if len(lines) > MAX_LINES or len(columns) > MAX_SETUPS:
        notes.append("Not every total is shown; the `best` view has each layer's time.")
    columns = columns[:MAX_SETUPS]
    if any(line.get(column, 0) is None for _, line in shown for column in columns):
        notes.append("A total is blank where one of its layers has no measurement.")
    table = [
        {"GPU": gpu, "model": model, "M": tokens} | {column: line.get(column) for column in columns}
        for (gpu, model, tokens), line in shown
    ]
    return table, notes


def _words(name: str, value: Any) -> list[str]:
    if value is None:
        return []
    if name == "overlap":
        return ["overlapped"] if value else []
    if name == "params":
        return param_words(value)
    return [value if name in _NAMED_BY_VALUE else f"{name} {value}"]
