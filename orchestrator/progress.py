"""Progress on stderr: a bar on a terminal, and an occasional line in a log."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

from rich import progress
from rich.console import Console

from ..kernels.row import Row
from ..results.descriptions import by_status, tally

_BAR_INTERVAL_S = 0.1
_LOG_INTERVAL_S = 30.0


class ProgressBar:
    def __init__(self, title: str, total: int, earlier: Mapping[str, int], shown: bool) -> None:
        self._title, self._total, self._counts = title, total, Counter(earlier)
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False, soft_wrap=True)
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
        self.say(f"{self._title}, {self._total:,} rows")
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print("".join(c if c.isprintable() else "?" for c in text), emoji=False)

    def add(self, rows: Sequence[Row]) -> None:
        self._counts.update(row["status"] for row in rows)

    def refresh(self) -> None:
        now = time.monotonic()
        if now - self._drawn < (_BAR_INTERVAL_S if self._live else _LOG_INTERVAL_S):
            return
        self._drawn, done = now, self._counts.total()
        statuses = tally(by_status(self._counts))
        if self._live:
            self._bar.update(self._task, completed=done, description=statuses, refresh=True)
        else:
            self.say(f"{done:,} of {self._total:,} rows: {statuses or 'none yet'}")
