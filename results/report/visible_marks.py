"""A chart's marks. They are chosen once, for far more panels than fit, and the chart first shows a few.

The page's script draws the others when its filters ask for them. So each mark says when it is drawn:

- `facets`: its values for each filter;
- `part`: the marks that are drawn or left out together, by default a panel;
- `priority`: of too many parts, those with the lowest are drawn;
- `slot`: of the marks of one panel and slot, only the first that matches is drawn;
- `is_extra`: it is drawn only under a filter or after "Show more".
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from ..descriptions import describe, number, rate_unit
from ..store.schema import Record
from .rows import Rows, distinct, spaced

FACETS = {"gpu_name": "GPU", "workload": "Workload", "instruction": "Instruction", "input_type": "Type"}
MAX_PARTS = 200
MAX_MARKS = 8_000
_PANEL_MARKS = 200  # about the most that is left of a panel's rows, once they are thinned

Facets = list[list[str]]  # for each of FACETS, the values under which something is shown


def facets(rows: Sequence[Record]) -> Facets:
    return [distinct(rows, name) for name in FACETS]


class Marks:
    """Collects one chart's marks, and notes whether any rows had to be left out."""

    def __init__(self, max_shown: int, is_thinned: bool) -> None:
        self.all: list[Record] = []
        self.max_shown = max_shown  # parts at a time
        self.is_thinned = is_thinned

    def add(self, row: Record, panel: str, **channels: Any) -> None:
        self.all.append({"row": row, "panel": panel, "predicted": row["predicted"], **channels})

    def fit(self, panels: Sequence[Rows]) -> Sequence[Rows]:
        """As many of the first panels as the page has room for."""
        totals = accumulate(min(len(panel), _PANEL_MARKS) for panel in panels[:MAX_PARTS])
        count = max(self.max_shown, sum(total <= MAX_MARKS for total in totals))
        self.is_thinned |= count < len(panels)
        return panels[:count]

    def spaced(self, values: Sequence[Any], limit: int) -> list[Any]:
        self.is_thinned |= len(values) > limit
        return spaced(values, limit)

    def thin(self, rows: Rows, column: str, limit: int) -> Rows:
        """The rows with at most `limit` of the column's values."""
        kept = set(self.spaced(distinct(rows, column), limit))
        return [row for row in rows if row[column] in kept]

    def fullest(self, rows: Rows, column: str) -> Rows:
        """Leaves out the column's values that have under half as many rows as the commonest."""
        counts = Counter(row[column] for row in rows)
        most = max(counts.values(), default=0)
        kept = [row for row in rows if 2 * counts[row[column]] >= most]
        self.is_thinned |= len(kept) < len(rows)
        return kept

    def first_view(self) -> tuple[list[Record], bool]:
        """The marks that are drawn without a filter, and whether that leaves any part out."""
        slots: dict[object, Record] = {}
        for index, mark in enumerate(self.all):
            slots.setdefault((mark["panel"], mark.get("slot", index)), mark)
        usual = [mark for mark in slots.values() if not mark.get("is_extra")] or list(slots.values())
        parts = list(dict.fromkeys(map(_part, sorted(usual, key=lambda mark: mark.get("priority", 0)))))
        kept = set(parts[: self.max_shown])
        shown = [mark for mark in usual if _part(mark) in kept]
        return shown, len(shown) < len(slots)


def _part(mark: Record) -> object:
    return mark.get("part", mark["panel"])


def as_data(marks: Iterable[Record]) -> list[Record]:
    """The marks as the page holds them, each with a tooltip and facets in place of its row."""
    data = []
    for mark in marks:
        channels = dict(mark)
        row = channels.pop("row")
        data.append({"hover": _tooltip(row), "facets": facets([row]), **channels})
    return data


def _tooltip(row: Record) -> dict[str, str]:
    def figure(column: str, unit: str) -> str | None:
        return row[column] and f"{number(row[column])} {unit}"

    lines = {
        "point": row["point_id"],
        "GPU": row["gpu_name"],
        "conditions": describe(row),
        "status": "predicted, not measured" if row["status"] == "predicted" else row["status"],
        "verified": row["unverified"] and "no",
        "reason": row["reason"] and row["reason"][:300],
        "measured": row["status"] == "ok" and figure("rate", "FMA/clk/SM"),
        "whole card": figure("tflops", rate_unit(row)),
        "loads": figure("bytes_per_clk_per_sm", "bytes/clk/SM"),
        "model": figure("model_fma_per_clk_per_sm", "FMA/clk/SM"),
        "time": row["by_time"] and figure("time_us", "µs"),
        "traffic": figure("gb_per_s", "GB/s"),
        "of roof": row["fraction_of_roof"] and f"{row['fraction_of_roof']:.0%}",
        "bound": row["bound"],
        "path": row["path"] != "native" and row["path"],
        "occupancy": row["occupancy"] and f"{row['occupancy']:.0%}",
        "clock": row["sm_clock_mhz"] and f"{row['sm_clock_mhz']:.0f} MHz",
        "power": row["power_w"] and f"{row['power_w']:.0f} W",
        "throttled": ", ".join(row["throttle_reasons"] or ()),
        "flags": ", ".join(row["flags"] or ()),
        "run": row["run_id"],
    }
    return {name: text for name, text in lines.items() if text}


def approximately(row: Record, text: str) -> str:
    return f"≈{text}" if row["predicted"] else text


def rate_text(row: Record, rate: float) -> str:
    text = approximately(row, number(rate))
    return f"{text} unverified" if row["unverified"] else text
