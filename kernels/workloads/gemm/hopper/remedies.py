"""What to change when the Hopper GEMM's planner refuses some settings. Each remedy is itself planned."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import combinations
from math import log

from ....axes import Settings, Shape
from ....errors import Infeasible
from .config import WARPS, tiles

Fits = Callable[[Settings], bool]

# The least value of each axis that fits up to some limit, and the values of those that have few.
_LEAST = {"split_k": 1, "prefetch": 0, "stages": 2, "blocks_per_sm": 1}
_FEW = {
    "warps_per_block": WARPS,
    "split_in": ("l2", "cluster"),
    "cluster": (1, 2, 4),
    "multicast": ("a", "b", "both"),
    "swap": (False, True),
}
_AXES = (*_LEAST, *_FEW, "tile")  # in the order in which a change is proposed


class Refusal(Infeasible):
    """Looks for its remedy only when it is read, since a search meets thousands and reads none."""

    def __init__(self, reason: str, settings: Settings, k: int, fits: Fits) -> None:
        super().__init__(reason)
        self._remedies = lambda: _remedies(settings, k, fits)

    def __str__(self) -> str:
        remedy = next(self._remedies(), None)
        return super().__str__() + (f"; {remedy} would fit" if remedy else "")

    def __reduce__(self) -> tuple[type[Infeasible], tuple[str]]:
        return Infeasible, (str(self),)


def _remedies(settings: Settings, k: int, fits: Fits) -> Iterator[str]:
    """Another value of one axis, or else the fewest axes to leave out."""
    asked = [name for name in _AXES if name in settings]
    for name in asked:
        if values := _fitting(name, settings, k, fits):
            yield f"{name} {' or '.join(filter(None, [', '.join(values[:-1]), values[-1]]))}"
    for count in range(1, len(asked) + 1):
        for names in combinations(asked, count):
            if fits({name: value for name, value in settings.items() if name not in names}):
                yield f"the planner's own {' and '.join(names)}"


def _fitting(name: str, settings: Settings, k: int, fits: Fits) -> list[str]:
    def fits_with(value: object) -> bool:
        return fits({**settings, name: value})

    if name in _LEAST:
        values = range(_LEAST[name], settings[name])
        count = bisect_left(values, True, key=lambda value: not fits_with(value))
        return [str(values[count - 1])] if count else []
    if name == "tile":
        nearest = next(filter(fits_with, _nearest_tiles(settings, k)), None)
        return [nearest] if nearest else []
    return [str(value).lower() for value in _FEW[name] if fits_with(value)]


def _nearest_tiles(settings: Settings, k: int) -> list[str]:
    asked = Shape.parse(settings["tile"])
    is_swapped = settings.get("swap", asked.m < 64)

    def distance(one: tuple[Shape, bool]) -> tuple[bool, float]:
        tile, swap = one
        return swap != is_swapped, abs(log(tile.m / asked.m)) + abs(log(tile.n / asked.n))

    return [str(tile) for tile, _ in sorted(tiles(k), key=distance)]
