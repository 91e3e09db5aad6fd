"""The driver's loop: rows to the store and its state to others, until the run ends one way or another."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from statistics import fmean

from ...results.store import Folder
from ...results.store.fs import io_errors
from ...results.store.lock import WriteError
from ...results.store.manifest import Manifest
from ...results.store.writer import Writer
from ...sweeps import Sweep
from ..errors import Interrupted, Unfinished
from ..ray import head
from ..ray.allocator import GpuAllocator
from ..ray.discovery import inventory
from ..ray.pool import ActorSlot
from ..result import Run, Times
from ..scheduling.backlog import group_column
from .dispatcher import TICK_S, Dispatcher
from .progress import Pace, ProgressBar
from .resume_state import ResumeState
from .run_lock import RunLock
from .state import RunState


def drive(
    sweep: Sweep,
    manifest: Manifest,
    run_dir: Folder,
    seats: Sequence[ActorSlot],
    *,
    began: float,
    progress: bool,
    ledger: ResumeState | None = None,
    control: RunLock | None = None,
    recruiter: GpuAllocator | None = None,
    wait_s: float = 0.0,
) -> Run:
    """A `ledger` is a resumed run's, which takes no new group. Without `control`, the caller has the run."""
    grows = not (ledger or manifest.gpus)
    ledger = ledger or ResumeState.read(run_dir, manifest, sweep)
    roster = RunState(sweep, manifest, ledger, grows=grows)
    dispatcher = Dispatcher(sweep, roster, seats, recruiter, waits=wait_s > 0)
    title = f"{sweep.name} on {inventory(roster.cards)}"
    title = f"run {manifest.run_id}: {'predicting ' * bool(manifest.predict)}{title}"
    with ExitStack() as stack:
        control = control or stack.enter_context(RunLock(run_dir).hear_signals())
        bar = stack.enter_context(ProgressBar(title, manifest.expected_rows, ledger.counts, progress))
        loop = _Loop(sweep, manifest, ledger, roster, dispatcher, control, bar)
        first_sent = time.monotonic()
        cause = loop.run(wait_s)
        times = Times(
            startup_s=first_sent - began,
            sweep_s=time.monotonic() - first_sent,
            compiling_s=fmean(queue.compiling_s for queue in roster.queues),
            measuring_s=fmean(queue.measuring_s for queue in roster.queues),
        )
    counts = dict(ledger.counts + loop.writer.stored)
    rows = loop.manifest.expected_rows
    run = Run(manifest.run_id, run_dir, counts, rows, roster.cards, roster.retired, times)
    if not run.pending:
        return run
    if control.stop.is_set() and not isinstance(cause, WriteError):
        interruption = Interrupted(run)
        bar.say(str(interruption))  # now, since leaving a cluster that is going down too can take a while
        raise interruption
    waited = f" after {wait_s:g} s of waiting" if wait_s else ""
    raise Unfinished(
        str(cause or f"no card is left for the points of {', '.join(roster.starved())}{waited}"), run
    )


class _Loop:
    def __init__(
        self,
        sweep: Sweep,
        manifest: Manifest,
        ledger: ResumeState,
        roster: RunState,
        dispatcher: Dispatcher,
        control: RunLock,
        bar: ProgressBar,
    ) -> None:
        self.manifest = manifest  # as it is stored
        self.writer = Writer(control.run_dir, manifest, control.driver)
        self._roster, self._dispatcher, self._control, self._bar = roster, dispatcher, control, bar
        self._column = group_column(manifest.placement, bool(manifest.predict))
        done = {group: len(keys) for group, keys in ledger.stored.items()}
        self._pace = Pace(sweep.expected_rows(), done)

    def run(self, wait_s: float) -> Exception | None:
        """Returns what cut the run short, if it was neither a request to stop nor a lack of cards."""
        try:
            try:
                self._measure(wait_s)
            finally:
                self.writer.flush()
        except (WriteError, head.HeadLost) as error:
            return error
        finally:
            self._roster.note_bugs()
            with suppress(WriteError):  # a full disk must not hide how the run ended
                self._store_manifest()
        return None

    def _measure(self, wait_s: float) -> None:
        dispatcher, stop = self._dispatcher, self._control.stop
        head.ask(dispatcher.start)  # so that the cards work while the store is written
        self.writer.begin()
        idle_since = None
        while not stop.is_set():
            head.ask(dispatcher.tick, meanwhile=self._collect)
            self._collect()
            if not dispatcher.idle:
                idle_since = None
                self._publish("running")
                continue
            if not (starved := self._roster.starved()):
                return
            if idle_since is None:
                idle_since = time.monotonic()
                self.writer.flush()
                self._pace.pause()
                if wait_s:
                    self._bar.say(f"waiting up to {wait_s:g} s for a card for {', '.join(starved)}")
            if time.monotonic() - idle_since >= wait_s and not dispatcher.expects_cards:
                return
            self._publish("waiting")
            stop.wait(TICK_S)

    def _collect(self) -> None:
        batches = [self._dispatcher.rows.popleft() for _ in range(len(self._dispatcher.rows))]
        self._store_manifest()  # before any row of a card that it does not name yet
        for rows in batches:
            self.writer.add(rows)
            self._bar.add(rows)
            self._pace.add(rows[0][self._column], len(rows))
        while self._dispatcher.notes:
            self._bar.say(self._dispatcher.notes.popleft())
        if self._control.stop.is_set():  # Ray may be going down too, and a kill may follow
            self.writer.flush()
        self.writer.flush_if_due()
        if searches := list(self._roster.searches.values()):
            self._bar.problems_left = sum(search.problems_left for search in searches)
        self._bar.refresh()

    def _store_manifest(self) -> None:
        if (manifest := self._roster.manifest) is not self.manifest:
            with io_errors(f"write to {self._control.run_dir}", WriteError):
                manifest.write(self._control.run_dir, self._control.driver)
            self.manifest, self._bar.total = manifest, manifest.expected_rows

    def _publish(self, state: str) -> None:
        self._pace.expected = {group: search.expected_rows for group, search in self._roster.searches.items()}
        eta_s = self._pace.eta_s(self._roster.backlogs) if state == "running" else None
        self._control.publish(state=state, eta_s=eta_s, message=self._bar.line())
