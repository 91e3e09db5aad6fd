"""The driver's loop: orders out, reports in, rows to the store, until the run ends one way or another."""

import signal
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from ..results.manifest import Manifest
from ..results.schema import Row
from ..results.writer import WriteError, Writer
from ..sweeps import Sweep
from .errors import CardWarning, Interrupted, Unfinished
from .ledger import Ledger
from .outcome import Run, Times
from .progress import ProgressBar
from .ray.crew import RayCrew, Seat
from .ray.discovery import inventory
from .scheduling.backlog import Backlog, group_of, units_of
from .scheduling.scheduler import Lane, Scheduler, State

_TICK_S = 0.1  # for signals, flushes and the progress bar; a report ends the wait at once


def drive(
    sweep: Sweep,
    manifest: Manifest,
    run_dir: Path,
    seats: Sequence[Seat],
    *,
    began: float,
    progress: bool,
    ledger: Ledger | None = None,
) -> Run:
    lanes = _lanes(sweep, seats, ledger)
    earlier = ledger.counts if ledger else Counter[str]()
    crew = RayCrew(seats, sweep.timeout_s)
    title = f"{sweep.name} on {inventory(lane.card for lane in lanes)}"
    title = f"run {manifest.run_id}: {'predicting ' * bool(manifest.predict)}{title}"
    writer = Writer(run_dir, manifest)
    disk_error = None

    with _stop_requests() as stop, ProgressBar(title, manifest.expected_rows, earlier, progress) as bar:

        def store(rows: list[Row]) -> None:
            writer.add(rows)
            bar.add(rows)

        scheduler = Scheduler(lanes, crew, store, _warn, together=sweep.placement == "every_gpu")
        first_sent = time.monotonic()
        try:
            try:
                scheduler.dispatch()
                writer.begin()
                while not (scheduler.finished or stop.is_set()):
                    writer.flush_if_due()
                    bar.refresh()
                    crew.deliver(scheduler, _TICK_S)
                    scheduler.dispatch()
            finally:
                writer.flush()
        except WriteError as error:
            disk_error = error
        ended = time.monotonic()

    times = Times(
        startup_s=first_sent - began,
        sweep_s=ended - first_sent,
        compiling_s=fmean(lane.compiling_s for lane in lanes),
        measuring_s=fmean(lane.measuring_s for lane in lanes),
    )
    cards = tuple(lane.card for lane in lanes)
    retired = tuple(lane.card for lane in lanes if lane.state is State.RETIRED)
    counts = dict(earlier + writer.stored)
    run = Run(manifest.run_id, run_dir, counts, manifest.expected_rows, cards, retired, times)
    if disk_error:
        raise Unfinished(str(disk_error), run)
    if stop.is_set():
        interruption = Interrupted(run)
        bar.say(str(interruption))  # now, since leaving a cluster that is going down too can take a minute
        raise interruption
    if run.pending:
        raise Unfinished(f"no card is left for {_stranded(lanes, sweep, ledger)}", run)
    return run


def _lanes(sweep: Sweep, seats: Sequence[Seat], ledger: Ledger | None) -> list[Lane]:
    backlogs: dict[str, Backlog] = {}
    lanes = []
    for index, seat in enumerate(seats):
        assert seat.card
        group = group_of(seat.card, sweep.placement)
        if group not in backlogs:
            backlogs[group] = Backlog(units_of(sweep, ledger.stored[group] if ledger else ()))
        lanes.append(Lane(index, seat.card, seat.node, backlogs[group]))
    return lanes


def _stranded(lanes: Sequence[Lane], sweep: Sweep, ledger: Ledger | None) -> str:
    """The groups that still have units: those of retired cards, and those that a resume did not find."""
    seated = {group_of(lane.card, sweep.placement) for lane in lanes}
    left = {group_of(lane.card, sweep.placement) for lane in lanes if lane.backlog or lane.backlog.suspects}
    return "the points of " + ", ".join(sorted(left | (ledger.open_groups - seated if ledger else set())))


def _warn(message: str) -> None:
    warnings.warn(message, CardWarning, stacklevel=1)


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns Ctrl-C and SIGTERM into a flag, so that neither lands in the middle of a write."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
