"""One case: the values that it fixes, its label, and the shapes that it makes with a spec's axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from ...kernels.axes import Axis, Integer, Shape, Value
from ..combinations import Axes
from ..grid import MAX_POINTS, TOO_MANY
from ..parsing.errors import SpecError
from .dimensions import LONGEST, SIDES

MAX_CASES = 10_000


@dataclass(frozen=True)
class Text(Axis):
    def parse(self, text: str) -> str:
        return text


LABEL = Text("label", "Free text for the `label` column. It is no part of `point_id`.")
# What makes a case a layer of a model.
LAYER_OF = Text("layer_of", "The model whose time this product counts towards.")
LAYERS = Integer("layers", "How often a model runs this product in one pass.", maximum=10**6)
ROWS_PER_TOKEN = Integer("rows_per_token", "A factor on `m`: the experts that a token visits.", maximum=2**16)


@dataclass(frozen=True, eq=False)
class Case:
    axes: Mapping[str, Value]  # with `m`, `n` and `k`, never `shape`, where the workload has those
    label: str | None = None
    layer_of: str | None = None
    layers: int | None = None
    rows_per_token: int | None = None

    def to_data(self) -> dict[str, Any]:
        model = {
            LAYER_OF.name: self.layer_of,
            LAYERS.name: self.layers,
            ROWS_PER_TOKEN.name: self.rows_per_token,
        }
        data = {LABEL.name: self.label} | dict(self.axes) | {k: v for k, v in model.items() if v}
        return {name: value for name, value in data.items() if value is not None}

    @property
    def changes_shape(self) -> bool:
        return bool(self.rows_per_token) or not self.axes.keys().isdisjoint(SIDES)

    def written_sides(self, shape: str) -> Shape:
        """One of its shapes as the spec wrote it, where M counts tokens."""
        sides = Shape.parse(shape)
        return sides._replace(m=sides.m // (self.rows_per_token or 1))

    def shapes(self, axes: Axes) -> Sequence[Value]:
        """A side is the case's, or else the axis of its name, or else that of each value of `shape`."""
        own = {side: axes[side] for side in SIDES if side in axes}
        if not (own or self.changes_shape):
            return axes["shape"]
        own |= {side: (self.axes[side],) for side in SIDES if side in self.axes}
        bases = [()] if len(own) == len(SIDES) else [Shape.parse(str(shape)) for shape in axes["shape"]]
        if len(bases) * prod(map(len, own.values())) > MAX_POINTS:
            raise SpecError(TOO_MANY, "axes")
        shapes: dict[Value, None] = {}
        for base in bases:
            ms, ns, ks = (own.get(side) or base[place : place + 1] for place, side in enumerate(SIDES))
            ms = [int(m) * (self.rows_per_token or 1) for m in ms]
            if max(ms) > LONGEST:
                raise SpecError(
                    f"{self.label or 'a case'} would have {max(ms):,} rows; use a smaller m", "axes"
                )
            shapes |= dict.fromkeys(f"m{m}n{n}k{k}" for m, n, k in product(ms, ns, ks))
        return tuple(shapes)
