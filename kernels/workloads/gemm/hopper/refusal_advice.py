"""What to change when the Hopper GEMM's planner refuses some settings. Each remedy is itself planned."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import combinations
from math import log
from typing import Any

from ....axes import Shape
from ....errors import Infeasible
from ....hardware import Gpu
from ..layout import Layout
from .choice import Tuning, candidates
from .config import WARPS, tile_k, tiles

# The least value of each axis that fits up to some limit, and the values of those that have few.
_LEAST = {"split_k": 1, "prefetch": 0, "stages": 2, "blocks_per_sm": 1}
_FEW = {
    "warps_per_block": WARPS,
    "split_in": ("l2", "cluster"),
    "cluster": (1, 2, 4),
    "multicast": ("a", "b", "both"),
    "swap": (False, True),
}


class TuningError(Infeasible):
    """Looks for its remedy only when it is read, since a search meets thousands and reads none."""

    def __init__(self, reason: str, layout: Layout, gpu: Gpu, tuning: Tuning) -> None:
        super().__init__(reason, layout, gpu, tuning)
        self.reason, self.layout, self.gpu, self.tuning = reason, layout, gpu, tuning

    def __str__(self) -> str:
        remedy = next(self._remedies(), None)
        return f"{self.reason}; {remedy} would fit" if remedy else self.reason

    def _remedies(self) -> Iterator[str]:
        """Another value of one axis, or else the fewest axes to leave out."""
        asked = {name: value for name, value in self.tuning._asdict().items() if value is not None}
        for name, value in asked.items():
            match [str(other).lower() for other in self._fitting(name, value)]:
                case [only]:
                    yield f"{name} {only}"
                case [*others, last]:
                    yield f"{name} {', '.join(others)} or {last}"
        for count in range(1, len(asked) + 1):
            for names in combinations(asked, count):
                if self._fits(dict.fromkeys(names)):
                    yield f"the planner's own {' and '.join(names)}"

    def _fitting(self, name: str, asked: Any) -> list[Any]:
        if name in _FEW:
            return [value for value in _FEW[name] if self._fits({name: value})]
        if name in _LEAST:
            values = range(_LEAST[name], asked)
            count = bisect_left(values, True, key=lambda value: not self._fits({name: value}))
            return [values[count - 1]] if count else []
        is_swapped = asked.m < 64 if self.tuning.swap is None else self.tuning.swap

        def distance(one: tuple[Shape, bool]) -> tuple[bool, float]:
            tile, swap = one
            return swap != is_swapped, abs(log(tile.m / asked.m)) + abs(log(tile.n / asked.n))

        nearest = sorted(tiles(tile_k(self.layout)), key=distance)
        return next(([tile] for tile, _ in nearest if self._fits({"tile": tile})), [])

    def _fits(self, changes: dict[str, Any]) -> bool:
        try:
            return any(candidates(self.layout, self.gpu, self.tuning._replace(**changes)))
        except Infeasible:
            return False
