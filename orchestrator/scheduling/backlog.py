"""The units that a group of cards has yet to measure. A sweep is expanded only a window at a time."""

import math
from collections import deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from ...kernels.point import Point
from ...kernels.row import Row
from ...sweeps import Sweep
from ...workers.actor import Task
from ...workers.device import Card

LOOK_AHEAD = 2048  # points; enough kernels for every core of a node


def group_column(placement: str, predicted: bool) -> str:
    """Cards that agree in this column share one row for each unit."""
    return "gpu_uuid" if placement == "every_gpu" and not predicted else "gpu_name"


def group_of(card: Card, placement: str) -> str:
    return getattr(card, group_column(placement, predicted=card.gpu_uuid is None))


def unit_key(point_id: str, repeat: int) -> str:
    return f"{point_id}:{repeat}"


def units_of(sweep: Sweep, stored: Container[str] = ()) -> Iterator[Task]:
    """One pass over the sweep for each repeat, so that a point's repeats lie apart in time."""
    for repeat in range(sweep.repeats):
        for point in sweep.points():
            if not (stored and unit_key(point.id, repeat) in stored):
                yield Task(point, repeat)


@dataclass
class Retry:
    """A unit that was there when an actor broke down. It runs alone, so the next breakdown is its own."""

    unit: Task
    failed_on: list[int] = field(default_factory=list)  # the card's index, for each try that failed


class Backlog:
    grows = False  # whether rows lead to more units, as in a search

    def __init__(self, units: Iterator[Task]) -> None:
        self._units = units
        self._window = deque(islice(units, LOOK_AHEAD))
        self._position = 0  # of the window's first unit in the whole sequence
        self.suspects: deque[Retry] = deque()
        self.cards = 1

    def __len__(self) -> int:
        """The units in sight, without the suspects: all that are left once it is under `LOOK_AHEAD`."""
        return len(self._window)

    def staff(self, cards: int) -> None:
        """Says how many cards work on it."""
        self.cards = max(cards, 1)

    def share(self, held: int) -> int:
        """The most units to add to those that a card holds. Near the end, the others need some."""
        return math.ceil(len(self) / self.cards) if len(self) < LOOK_AHEAD else len(self)

    def learn(self, rows: Sequence[Row]) -> None:
        """Sees each row of its units before it is stored."""

    def peek(self) -> Task:
        return self._window[0]

    def take(self, count: int) -> list[Task]:
        taken = [self._window.popleft() for _ in range(min(count, len(self._window)))]
        self._position += len(taken)
        self._window.extend(islice(self._units, max(LOOK_AHEAD - len(self._window), 0)))
        return taken

    def give_back(self, units: Sequence[Task]) -> None:
        self._window.extendleft(reversed(units))
        self._position -= len(units)

    def upcoming(self, seen: int) -> tuple[list[Point], int]:
        """The points in sight past position `seen`, if half of the look-ahead is used up, and their end."""
        known = max(seen - self._position, 0)
        if known > LOOK_AHEAD // 2 or known >= len(self._window):
            return [], seen
        points = [unit.point for unit in islice(self._window, known, None)]
        return points, self._position + len(self._window)
