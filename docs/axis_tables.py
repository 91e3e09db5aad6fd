"""Rewrites the axis tables in specs.md from the workloads. Run it after changing an axis."""

from pathlib import Path

from tcsweep.kernels.axes import Axis, Choice, Integer, ShapeAxis, Switch
from tcsweep.kernels.workloads import WORKLOADS, Workload

MARK = "<!-- What follows is written by docs/axis_tables.py. -->\n"


def values(axis: Axis) -> str:
    match axis:
        case Integer():
            step = f", in steps of {axis.multiple_of}" if axis.multiple_of > 1 else ""
            return f"{axis.minimum:,} to {axis.maximum:,}{step}"
        case Choice():
            return ", ".join(f"`{choice}`" for choice in axis.choices)
        case Switch():
            return "`true`, `false`"
        case ShapeAxis():
            return "those in `tcsweep list instructions`" if axis.shapes else "any M × N × K"
        case _:
            return ""


def default(axis: Axis) -> str:
    if axis.required:
        return "required"
    return "" if axis.default is None else f"`{str(axis.default).lower()}`"


def table(workload: Workload) -> str:
    rows = [
        f"| `{axis.name}` | {values(axis)} | {default(axis)} | {axis.description} |" for axis in workload.axes
    ]
    head = [f"### {workload.name}", "", "| Axis | Values | Default | Meaning |", "|---|---|---|---|"]
    return "\n" + "\n".join(head + rows) + "\n"


def refreshed(page: str) -> str:
    return page.partition(MARK)[0] + MARK + "".join(map(table, WORKLOADS.values()))


if __name__ == "__main__":
    path = Path(__file__).with_name("specs.md")
    path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
