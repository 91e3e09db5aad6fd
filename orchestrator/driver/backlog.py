"""The tasks that a group of GPUs has yet to measure. A sweep is expanded only a window at a time."""

import math
from collections import deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Any

from ...kernels.point import Point
from ...kernels.row import Row
from ...sweeps import Sweep
from ...workers.actor import Task

LOOK_AHEAD = 2048  # points; enough kernels for every core of a node


def task_key(point_id: str, repeat: int) -> str:
    return f"{point_id}:{repeat}"


def tasks_of(sweep: Sweep, stored: Container[str] = (), repeats: range | None = None) -> Iterator[Task]:
    """Makes one pass over the sweep for each repeat, so that a point's repeats lie apart in time."""
    for repeat in repeats or range(sweep.repeats):
        for point in _as_contests(sweep) if sweep.kernel and sweep.kernel.autotune else sweep.points():
            if not (stored and task_key(point.id, repeat) in stored):
                yield Task(point, repeat)


def _as_contests(sweep: Sweep) -> Iterator[Point]:
    """An autotuned kernel's configurations compete on each problem, and those far behind are timed briefly.

    They go in the order of their ids, which is random: a list that ends with its best would spare none.
    """

    def problem(point: Point) -> str:
        tuned = point.kernel.tuned_axes if point.kernel else ()
        return replace(point, axes={name: one for name, one in point.axes.items() if name not in tuned}).id

    for contest, points in groupby(sweep.points(), problem):
        yield from (replace(point, contest=contest) for point in sorted(points, key=attrgetter("id")))


@dataclass
class Retry:
    """A task that an actor held when it failed. It runs alone, so that the next failure is its own."""

    task: Task
    failed_on: list[Any] = field(default_factory=list)  # the GPU's slot, for each try that failed


class Backlog:
    problems_left = 0  # of a search, whose rows lead to more tasks

    def __init__(self, tasks: Iterator[Task], expected_rows: int) -> None:
        self._tasks = tasks
        self._window = deque(islice(tasks, LOOK_AHEAD))
        self._position = 0  # of the window's first task in the whole sequence
        self.expected_rows = expected_rows  # of the group, with those that are stored
        self.retries: deque[Retry] = deque()
        self.gpus = 1  # that work on it

    def __len__(self) -> int:
        """The tasks in the window, without the retries: all that are left once it is under `LOOK_AHEAD`."""
        return len(self._window)

    @property
    def has_work(self) -> bool:
        return bool(self._window or self.retries)

    def set_gpus(self, gpus: int) -> None:
        self.gpus = gpus

    def share(self, held: int) -> int:
        """The most tasks to add to those that a GPU holds. Near the end, the others need some."""
        return math.ceil(len(self) / self.gpus) if len(self) < LOOK_AHEAD else len(self)

    def learn(self, rows: Sequence[Row]) -> None:
        """Sees each row of its tasks before it is stored."""

    def peek(self) -> Task:
        return self._window[0]

    def take(self, count: int) -> list[Task]:
        taken = [self._window.popleft() for _ in range(min(count, len(self._window)))]
        self._position += len(taken)
        self._window.extend(islice(self._tasks, max(LOOK_AHEAD - len(self._window), 0)))
        return taken

    def extend(self, tasks: Iterator[Task], count: int) -> None:
        self._tasks, self.expected_rows = chain(self._tasks, tasks), self.expected_rows + count
        self.take(0)

    def give_back(self, tasks: Sequence[Task]) -> None:
        self._window.extendleft(reversed(tasks))
        self._position -= len(tasks)

    def upcoming(self, seen: int) -> tuple[list[Point], int]:
        """The window's points past position `seen`, if half of the look-ahead is used up, and their end."""
        known = max(seen - self._position, 0)
        if known > LOOK_AHEAD // 2 or known >= len(self._window):
            return [], seen
        points = [task.point for task in islice(self._window, known, None)]
        return points, self._position + len(self._window)
