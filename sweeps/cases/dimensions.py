"""`m`, `n` and `k`, which a spec may give in place of `shape`. A point has only the shape."""

from collections.abc import Mapping
from typing import Any

from ...kernels.axes import Integer, Shape, ShapeAxis
from ...kernels.workloads import Workload

SIDES = Shape._fields
LONGEST = 2**31 - 1
_AXES = tuple(Integer(side, f"{side.upper()} of `shape`, in its place.", maximum=LONGEST) for side in SIDES)


def side_axes(workload: Workload) -> tuple[Integer, ...]:
    """None where there is no shape, or where the workload or a user's kernel may have axes of these names."""
    kinds = {axis.name: type(axis) for axis in workload.axes}
    is_free = not workload.has_kernel_section and kinds.keys().isdisjoint(SIDES)
    return _AXES if is_free and issubclass(kinds.get("shape", object), ShapeAxis) else ()


def joined(axes: Mapping[str, Any]) -> Mapping[str, Any]:
    """With `shape` in place of its sides, if all three are there."""
    if not all(side in axes for side in SIDES):
        return axes
    shape = Shape(*(axes[side] for side in SIDES))
    return {"shape": str(shape)} | {name: value for name, value in axes.items() if name not in SIDES}


def split(axes: Mapping[str, Any]) -> dict[str, Any]:
    """With its sides in place of `shape`."""
    sides = Shape.parse(axes["shape"])._asdict() if "shape" in axes else {}
    return sides | {name: value for name, value in axes.items() if name != "shape"}
