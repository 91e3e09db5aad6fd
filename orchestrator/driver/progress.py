"""A run's progress: a bar on a terminal, an occasional line in a log, and the status that others read."""

import sys
import time
from collections import Counter, deque
from typing import Any

from rich import progress
from rich.console import Console

from ...results.words import by_status, counted, tally
from .run_state import RunState
from .signals import ClosableStream

LOG_INTERVAL_S = 30.0
_PACE_WINDOW_S = 60


def say(text: str, shown: bool = True) -> None:
    if shown:
        printable = "".join(c if c.isprintable() else "?" for c in text)
        print(printable, file=ClosableStream(sys.stderr), flush=True)


class Progress:
    def __init__(self, state: RunState, shown: bool) -> None:
        self._state, self._shown = state, shown
        stream: Any = ClosableStream(sys.stderr)
        console = Console(file=stream, markup=False, highlight=False, soft_wrap=True)
        self.bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}"),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (shown and console.is_terminal),
        )
        self._task = self.bar.add_task("", total=state.expected_rows, completed=state.rows_by_status.total())
        self._said_at = time.monotonic()
        self._history: deque[tuple[float, Counter[str]]] = deque(maxlen=_PACE_WINDOW_S)  # one a second

    def update(self, status: str) -> None:
        state = self._state
        done, total = state.rows_by_status.total(), state.expected_rows
        statuses = tally(by_status(state.rows_by_status)) or "none yet"
        problems = sum(backlog.problems_left for backlog in state.backlogs.values())
        if problems:
            statuses += f"; {counted(problems, 'problem')} left to search"
        line = f"{done:,} of {total:,} rows: {statuses}"
        if status == "waiting":
            self._history.clear()
        state.lock().publish(state=status, eta_s=self.eta_s(), message=line)
        self.bar.update(self._task, total=total, completed=done, description=statuses)
        if self.bar.disable and time.monotonic() - self._said_at > LOG_INTERVAL_S:
            self._said_at = time.monotonic()
            say(line, self._shown)

    def eta_s(self) -> float | None:
        """The slowest group's time left, at its pace in the last minute. None while one makes no rows."""
        now, done = time.monotonic(), self._state.rows_by_group
        if not self._history or now - self._history[-1][0] >= 1:
            self._history.append((now, done.copy()))
        since, done_then = self._history[0]
        slowest_s = max((self._state.sweep.duration_s or 0) - sum(self._state.manifest.rounds_s), 0.0)
        for group, backlog in self._state.backlogs.items():
            left, made = backlog.expected_rows - done[group], done[group] - done_then[group]
            if left and not made:
                return None
            if left:
                slowest_s = max(slowest_s, left / made * (now - since))
        return round(slowest_s, 1)
