"""Progress on stderr: a bar on a terminal, an occasional line in a log, and the time that is left."""

import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from rich import progress
from rich.console import Console

from ...kernels.row import Row
from ...results.descriptions import by_status, counted, tally
from .signals import Forgiving

_BAR_INTERVAL_S = 0.1
LOG_INTERVAL_S = 30.0
_PACE_WINDOW_S = 60


def say(text: str, shown: bool = True) -> None:
    _print(_console(shown), text)


class ProgressBar:
    def __init__(self, title: str, total: int, earlier: Mapping[str, int], shown: bool) -> None:
        self._title, self.total, self._counts = title, total, Counter(earlier)
        self.problems_left = 0  # of a search
        self._console = _console(shown)
        self._live = shown and self._console.is_terminal
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}"),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=total, completed=self._counts.total())
        self._drawn = time.monotonic()

    def __enter__(self) -> Self:
        self.say(f"{self._title}, {counted(self.total, 'row')}")
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def say(self, text: str) -> None:
        _print(self._console, text)

    def add(self, rows: Sequence[Row]) -> None:
        self._counts.update(row["status"] for row in rows)

    def refresh(self) -> None:
        now = time.monotonic()
        if now - self._drawn < (_BAR_INTERVAL_S if self._live else LOG_INTERVAL_S):
            return
        self._drawn = now
        if self._live:
            done, statuses = self._counts.total(), self._tally()
            self._bar.update(self._task, total=self.total, completed=done, description=statuses, refresh=True)
        else:
            self.say(self.line())

    def line(self) -> str:
        return f"{self._counts.total():,} of {self.total:,} rows: {self._tally()}"

    def _tally(self) -> str:
        searching = f"; {counted(self.problems_left, 'problem')} left to search" * bool(self.problems_left)
        return (tally(by_status(self._counts)) or "none yet") + searching


class Pace:
    """The time left is the slowest group's, each at its pace in the last minute."""

    def __init__(self, rows_each: int, done: Mapping[str, int]) -> None:
        self._rows_each, self._done = rows_each, Counter(done)
        self.expected: Mapping[str, int] = {}  # in place of `rows_each`, for the groups of a search
        self._marks: deque[tuple[float, Counter[str]]] = deque(maxlen=_PACE_WINDOW_S)

    def add(self, group: str, rows: int) -> None:
        self._done[group] += rows

    def pause(self) -> None:
        self._marks.clear()

    def eta_s(self, groups: Iterable[str]) -> float | None:
        """None while a group that has work makes no rows."""
        now = time.monotonic()
        if not self._marks or now - self._marks[-1][0] >= 1:
            self._marks.append((now, self._done.copy()))
        since, before = self._marks[0]
        made = self._done - before
        left = {name: self.expected.get(name, self._rows_each) - self._done[name] for name in groups}
        if any(rows and not made[name] for name, rows in left.items()):
            return None
        return round(
            max((rows / made[name] for name, rows in left.items() if rows), default=0) * (now - since), 1
        )


def _console(shown: bool) -> Console:
    stream: Any = Forgiving(sys.stderr)
    return Console(file=stream, quiet=not shown, markup=False, highlight=False, soft_wrap=True)


def _print(console: Console, text: str) -> None:
    console.print("".join(c if c.isprintable() else "?" for c in text), emoji=False)
