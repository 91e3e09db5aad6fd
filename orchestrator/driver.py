"""The driver's loop: orders out, reports in, rows to the store, until the run ends one way or another."""

import signal
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

from ..kernels.row import Row
from ..results.store.manifest import Manifest, unopened_card
from ..results.store.writer import WriteError, Writer
from ..sweeps import Sweep
from .errors import CardWarning, Interrupted, Unfinished
from .ledger import Ledger
from .outcome import Run, Times
from .progress import ProgressBar
from .ray.crew import ActorSlot, RayCrew
from .ray.discovery import inventory
from .scheduling.backlog import Backlog, group_of, units_of
from .scheduling.scheduler import CardQueue, Scheduler, State

_TICK_S = 0.1  # for signals, flushes and the progress bar; a report ends the wait at once


def drive(
    sweep: Sweep,
    manifest: Manifest,
    run_dir: Path,
    seats: Sequence[ActorSlot],
    *,
    began: float,
    progress: bool,
    ledger: Ledger | None = None,
) -> Run:
    ledger = ledger or Ledger.read(run_dir, manifest, sweep)
    backlogs = {group: Backlog(units_of(sweep, ledger.stored[group])) for group in ledger.open_groups}
    cards = tuple(slot.card for slot in seats if slot.card)
    queues = [
        CardQueue(index, card, seats[index].node, backlogs[group_of(card, sweep.placement)])
        for index, card in enumerate(cards)
    ]
    crew = RayCrew(seats, sweep.timeout_s)
    title = f"{sweep.name} on {inventory(cards)}"
    title = f"run {manifest.run_id}: {'predicting ' * bool(manifest.predict)}{title}"
    writer = Writer(run_dir, manifest)
    disk_error = None

    with _stop_requests() as stop, ProgressBar(title, manifest.expected_rows, ledger.counts, progress) as bar:

        def store(rows: list[Row]) -> None:
            writer.add(rows)
            bar.add(rows)

        warn = partial(warnings.warn, category=CardWarning)
        scheduler = Scheduler(queues, crew, store, warn, together=sweep.placement == "every_gpu")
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

    # No row says why such a card stopped, and without a reason its missing rows would count against it.
    if kept_out := [(queue.card, queue.trouble) for queue in queues if queue.blameless]:
        bugs = [unopened_card(c.host, why, c.gpu_uuid, c.gpu_name, bug=True) for c, why in kept_out]
        with suppress(OSError):  # a full disk must not hide how the run ended
            replace(manifest, unopened=manifest.unopened + bugs).write(run_dir)
    times = Times(
        startup_s=first_sent - began,
        sweep_s=ended - first_sent,
        compiling_s=fmean(queue.compiling_s for queue in queues),
        measuring_s=fmean(queue.measuring_s for queue in queues),
    )
    retired = tuple(queue.card for queue in queues if queue.state is State.RETIRED and not queue.blameless)
    counts = dict(ledger.counts + writer.stored)
    run = Run(manifest.run_id, run_dir, counts, manifest.expected_rows, cards, retired, times)
    if disk_error:
        raise Unfinished(str(disk_error), run)
    if stop.is_set():
        interruption = Interrupted(run)
        bar.say(str(interruption))  # now, since leaving a cluster that is going down too can take a minute
        raise interruption
    if run.pending:
        left = sorted(group for group, backlog in backlogs.items() if backlog or backlog.suspects)
        raise Unfinished(f"no card is left for the points of {', '.join(left)}", run)
    return run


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
