"""The tables of a run's summary: the best settings, a search's winners, and each model's time in GEMMs.

Each function returns a table's lines, and notes on them.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ..results import best as ranking
from ..results import descriptions as words
from ..results.db import Connection, fetch
from ..results.model_time import SETUP, Total
from ..results.store.schema import Record
from ..results.words import counted
from ..sweeps.search import Problems, spelled

MAX_BEST_LINES = 20
MAX_LINES = 60  # of the other tables
MAX_COLUMNS = 12
_TIES_NAMED = 2
_NAMED_BY_VALUE = ("instruction", "input_type", "routing", "cache", "mode", "fill")
# A line for each problem, or else for each of the first of these that makes the table short enough.
_FORM = ("instruction", "input_type", "accumulate_type")
_KINDS = (("instruction", "shape", *_FORM[1:]), _FORM, _FORM[:2], _FORM[:1])
_COLUMNS = (
    *words.POINT_COLUMNS,
    *("tflops", "fma_per_clk_per_sm", "bytes_per_clk_per_sm", "model_fma_per_clk_per_sm", "time_us"),
    *("gpu_name", "path", "fraction_of_peak", "peak_fma_per_clk_per_sm", "by_time", "unverified"),
    *("fraction_of_roof", "bound", "model_time_us", "model_tflops", "model_error", "waves", "problem"),
)
_SEARCHED = """
WITH tried AS (
    SELECT gpu_name, problem_id, count(DISTINCT step) AS points FROM results
    WHERE problem_id IS NOT NULL GROUP BY ALL)
FROM tried LEFT JOIN (FROM _ranked JOIN _searches USING (problem, problem_id, point_id)
    WHERE is_median QUALIFY row_number() OVER (PARTITION BY point_key, problem_id) = 1)
USING (gpu_name, problem_id)"""
# The points of no problem, such as a baseline.
_INCLUDED = f"""SELECT DISTINCT ON (problem) * FROM _ranked WHERE is_median AND problem_id IS NULL
ORDER BY problem, {ranking.PLACE} LIMIT {MAX_LINES}"""


def best_table(connection: Connection, predicted: bool) -> tuple[list[Record], list[str], tuple[str, ...]]:
    """Also returns the kind that each line stands for, if not one problem."""
    columns = ", ".join(_COLUMNS)
    connection.execute(f"CREATE TABLE winners AS SELECT {columns}, {ranking.PLACE} AS place FROM _winners")
    kind, firsts, count = (), "", 0
    for kind in ((), *_KINDS):
        keys = ", ".join(["gpu_name", "by_time", *(kind or ["problem"])])
        firsts = f"FROM (SELECT unnest(arg_min(one, place)) FROM winners one GROUP BY {keys})"
        [(count,)] = connection.sql(f"SELECT count(*) {firsts}").fetchall()
        if count <= MAX_BEST_LINES:
            break
    order = "gpu_name, instruction, len(shape), shape, input_type, accumulate_type, by_time, problem"
    lines = []
    for row in fetch(connection, f"{firsts} ORDER BY {order} LIMIT {MAX_BEST_LINES}"):
        path = f" ({row['path']})" if row["path"] not in (None, "native") else ""
        line = {"GPU": row["gpu_name"], "label": row["label"], "instruction": words.subject(row) + path}
        lines.append(line | {"settings": words.conditions(row)} | _figures(row, predicted))
    return lines, [f"... and {count - len(lines)} more"] if count > len(lines) else [], kind


def search_table(
    connection: Connection, problems: Problems, predicted: bool
) -> tuple[list[Record], list[str]]:
    """Each problem's winner, its gain over the default, and its ties."""
    order, names = {key: at for at, key in enumerate(problems.by_id)}, problems.names()
    found = sorted(fetch(connection, _SEARCHED), key=lambda row: (row["gpu_name"], order[row["problem_id"]]))
    won, lost = [row for row in found if row["point_id"]], [row for row in found if not row["point_id"]]
    lines = []
    for row in won[:MAX_LINES]:
        winner, *ties = (_searched_axes(config, problems) for config in (row["config"], *(row["ties"] or ())))
        if len(ties) > _TIES_NAMED:
            ties[_TIES_NAMED:] = [f"{len(ties) - _TIES_NAMED} more"]
        line = {"GPU": row["gpu_name"], "problem": names[row["problem_id"]] or None, "winner": winner}
        line |= _figures(row, predicted)
        line["over default"] = None if row["gain"] is None else f"{row['gain']:+.1%}"
        lines.append(line | {"points": row["points"], "ties with": "; ".join(ties) or None})
    for row in fetch(connection, _INCLUDED):
        line = {"GPU": row["gpu_name"], "problem": words.describe(row), "winner": "(included)"}
        lines.append(line | _figures(row, predicted))

    notes = [f"... and {len(won) - MAX_LINES} more; see the `best` view"] if len(won) > MAX_LINES else []
    for row in lost[:MAX_LINES]:
        notes.append(f"No winner for {names[row['problem_id']] or 'the search'} on {row['gpu_name']}.")
    if early := sum(row["status"] == "ok" and not row["confirmed"] for row in won):
        notes.append(f"In {counted(early, 'problem')} the fastest points have not been measured again yet.")
    if won and problems.default:
        hint = "" if problems.search.default else ", the first values listed; `search.default` names another"
        notes.append(f"The default is {spelled(problems.default)}{hint}.")
    if without := sum(row["gain"] is None for row in won):
        notes.append(f"In {counted(without, 'problem')} the default is ruled out or gave no number.")
    return lines, notes


def _searched_axes(config: str, problems: Problems) -> str:
    values = json.loads(config)
    return spelled({name: values[name] for name in problems.axes if name in values}) or "the default"


def _figures(row: Record, predicted: bool) -> Record:
    line = {}
    if predicted:
        rate, peak = row["model_fma_per_clk_per_sm"], row["peak_fma_per_clk_per_sm"]
        grid = row["grid_blocks"] if row["waves"] not in (None, 1) else None
        line["predicted µs"] = row["model_time_us"] if grid or not rate else None
        line |= {"predicted TFLOP/s": row["model_tflops"], "predicted FMA/clk/SM": rate}
        line["of peak"] = peak and rate and words.share_words(rate / peak)
        line |= {"error": row["model_error"] and f"{row['model_error']:.0%}", "bound": row["bound"]}
        line["SMs"] = grid and f"{min(grid, row['sm_count'])} of {row['sm_count']}"
    else:
        line |= {"µs": row["time_us"] if row["by_time"] else None, "TFLOP/s": row["tflops"]}
        line["FMA/clk/SM"] = row["fma_per_clk_per_sm"]
        line["bytes/clk/SM"] = row["bytes_per_clk_per_sm"] if row["tflops"] is None else None
        for name, share in (("of peak", row["fraction_of_peak"]), ("of roof", row["fraction_of_roof"])):
            line[name] = share and words.share_words(share)
        line["bound"] = line["of roof"] and row["bound"]
    line["proof"] = "unverified" if row["unverified"] else None
    return {
        name: round(cell, 1 if cell >= 1 else 3) if isinstance(cell, float) else cell
        for name, cell in line.items()
    }


def model_table(totals: Sequence[Total]) -> tuple[list[Record], list[str]]:
    """A line for each M, and a column for each setup, or for each GPU of a prediction."""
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
        parts = (_setup_words(name, one.setup.get(name)) for name in SETUP if name in named)
        setup = " ".join(chain.from_iterable(parts))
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


def _setup_words(name: str, value: Any) -> list[str]:
    if value is None:
        return []
    if name == "overlap":
        return ["overlapped"] if value else []
    if name == "params":
        return words.param_words(value)
    return [value if name in _NAMED_BY_VALUE else f"{name} {value}"]
