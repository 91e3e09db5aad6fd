"""One case: the values that it fixes, and the shapes that it makes with a spec's axes.

A spec may give the dimensions `m`, `n` and `k` in place of `shape`. A point has only the shape.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from textwrap import shorten
from typing import Any

from ...kernels.axes import Axis, Integer, Shape, ShapeAxis, Value
from ...kernels.hardware import ceil_div
from ...kernels.workloads import Workload
from ..parsing.errors import Keys, SpecError
from ..parsing.values import MAX_CHARACTERS, MAX_POINTS, TOO_MANY, Axes

DIMENSIONS = Shape._fields
_MAX_DIMENSION = 2**31 - 1
_DIMENSION_AXES = tuple(Integer(one, f"{one.upper()} of `shape`.", maximum=_MAX_DIMENSION) for one in "mnk")


@dataclass(frozen=True)
class Text(Axis):
    def parse(self, text: str) -> str:
        return text


LABEL = Text("label", "Free text for the `label` column. It is no part of `point_id`.")
_LAYER_KEYS = (
    Text("layer_of", "The model whose time this product counts towards."),
    Integer("layers", "How often a model runs this product in one pass.", maximum=10**6),
    Integer("rows_per_token", "A factor on `m`: the experts that a token visits.", maximum=2**16),
    Integer("expert_parallel", "The GPUs among which those rows are divided.", maximum=4096),
)


def dimension_axes(workload: Workload) -> tuple[Integer, ...]:
    """`m`, `n` and `k`, unless the workload has no shape or may have axes of these names."""
    kinds = {axis.name: type(axis) for axis in workload.axes}
    is_free = not workload.has_kernel_section and kinds.keys().isdisjoint(DIMENSIONS)
    return _DIMENSION_AXES if is_free and issubclass(kinds.get("shape", object), ShapeAxis) else ()


def case_axes(workload: Workload) -> tuple[Axis, ...]:
    """What a case may hold, apart from a kernel's own axes."""
    dimensions = dimension_axes(workload)
    return (*workload.axes, *dimensions, LABEL, *(_LAYER_KEYS if dimensions else ()))


def with_dimensions(axes: Mapping[str, Any]) -> dict[str, Any]:
    """The axes with `m`, `n` and `k` in place of `shape`."""
    dimensions = Shape.parse(axes["shape"])._asdict() if "shape" in axes else {}
    return dimensions | {name: value for name, value in axes.items() if name != "shape"}


@dataclass(frozen=True, eq=False)
class Case:
    axes: Mapping[str, Value]  # with `m`, `n` and `k`, never `shape`, where the workload has those
    keys: Keys = ()  # where it is written
    label: str | None = None
    layer_of: str | None = None
    layers: int | None = None
    rows_per_token: int | None = None
    expert_parallel: int | None = None

    def to_data(self) -> dict[str, Any]:
        layer = {key.name: getattr(self, key.name) for key in _LAYER_KEYS if getattr(self, key.name)}
        label = {} if self.label is None else {LABEL.name: self.label}
        return {**label, **self.axes, **layer}

    @property
    def changes_shape(self) -> bool:
        return bool(self.rows_per_token or self.expert_parallel or self.axes.keys() & DIMENSIONS)

    def as_written(self, shape: str) -> Shape:
        """One of its shapes as the spec wrote it, where M counts tokens."""
        m, n, k = Shape.parse(shape)
        return Shape(m * (self.expert_parallel or 1) // (self.rows_per_token or 1), n, k)

    def shapes(self, axes: Axes) -> Sequence[Value]:
        """Its shapes. A dimension comes from the case, or else from its axis, or else from `shape`."""
        given = {name: axes[name] for name in DIMENSIONS if name in axes}
        if not (given or self.changes_shape):
            return axes["shape"]
        given |= {name: [self.axes[name]] for name in DIMENSIONS if name in self.axes}
        bases = [()] if len(given) == len(DIMENSIONS) else [Shape.parse(str(one)) for one in axes["shape"]]
        if len(bases) * prod(map(len, given.values())) > MAX_POINTS:
            raise SpecError(TOO_MANY, "axes")
        shapes: dict[Value, None] = {}
        for base in bases:
            ms, ns, ks = (given.get(name) or base[at : at + 1] for at, name in enumerate(DIMENSIONS))
            ms = [ceil_div(int(m) * (self.rows_per_token or 1), self.expert_parallel or 1) for m in ms]
            if max(ms) > _MAX_DIMENSION:
                cause = f"{self.label or 'a case'} would have {max(ms):,} rows"
                raise SpecError(f"{cause}; use a smaller m", "axes")
            shapes |= dict.fromkeys(f"m{m}n{n}k{k}" for m, n, k in product(ms, ns, ks))
        return tuple(shapes)


def without(model: str, labels: Sequence[str | None]) -> str:
    """The name of a model that lacks the layers with these labels."""
    lacking = dict.fromkeys((label or "a case").removeprefix(f"{model} ") for label in labels)
    return f"{model} without {', '.join(lacking)}" if labels else model


def without_cases(cases: Sequence[Case], dropped: Collection[Case]) -> list[Case]:
    """The other cases. A model's name tells which of its layers were dropped."""
    lost: dict[str | None, list[str | None]] = defaultdict(list)
    for case in dropped:
        if case.layers:
            lost[case.layer_of].append(case.label)
    # A stored spec must read back, so a name stays within the limit of a value.
    names = {
        model: shorten(without(model or "layers", labels), MAX_CHARACTERS, placeholder=" and more")
        for model, labels in lost.items()
    }
    kept = [case for case in cases if case not in dropped]
    return [replace(one, layer_of=names[one.layer_of]) if one.layer_of in names else one for one in kept]


def without_axes(cases: Sequence[tuple[Case, Collection[str]]]) -> list[Case]:
    """Each case after `--set` of some axes. A layer that had several of their values stays once."""
    firsts: dict[object, object] = {}
    kept = []
    for case, names in cases:
        rest = replace(case, axes={name: case.axes[name] for name in case.axes if name not in names})
        layer = frozenset(rest.to_data().items()), case.axes.get("n"), case.axes.get("k")
        if firsts.setdefault(layer, case.axes) == case.axes:
            kept.append(rest)
    return kept
