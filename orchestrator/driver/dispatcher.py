"""The driver's work on Ray, a tick at a time: orders out, reports in, and new cards onto the roster."""

import time
import warnings
from collections import deque
from collections.abc import Sequence
from functools import partial

from ...kernels.row import Row
from ...sweeps import Sweep
from ..errors import CardWarning
from ..ray.allocator import GpuAllocator
from ..ray.pool import ActorSlot, RayActorPool
from ..scheduling.scheduler import Scheduler, describe
from .state import RunState

TICK_S = 0.1  # between the driver's looks at signals, flushes and the progress bar
_LOOK_S = 1.0  # between looks for new cards

_warn = partial(warnings.warn, category=CardWarning)


class Dispatcher:
    """Touches no store. The driver takes `rows` and `notes` away between ticks."""

    def __init__(
        self,
        sweep: Sweep,
        roster: RunState,
        slots: Sequence[ActorSlot],
        recruiter: GpuAllocator | None,
        waits: bool,
    ) -> None:
        self.rows: deque[list[Row]] = deque()
        self.notes: deque[str] = deque()
        self._roster, self._recruiter, self._waits = roster, recruiter, waits
        self._crew = RayActorPool(roster.slots, sweep.timeout_s)
        queues = [roster.enlist(slot) for slot in slots]
        together = sweep.placement == "every_gpu"
        self._scheduler = Scheduler(queues, self._crew, self._store, _warn, together=together)
        self._arrivals: list[ActorSlot] = []
        self._looked = time.monotonic()
        if recruiter:
            roster.begin(recruiter.nodes, recruiter.failed())

    @property
    def idle(self) -> bool:
        return self._scheduler.finished

    @property
    def expects_cards(self) -> bool:
        return bool(self._recruiter and self._recruiter.busy)

    def start(self) -> None:
        self._roster.recount()
        self._scheduler.dispatch()

    def tick(self) -> None:
        end = time.monotonic() + TICK_S
        self._scheduler.dispatch()
        while not self.idle and (left_s := end - time.monotonic()) > 0:
            self._crew.deliver(self._scheduler, left_s)
            self._scheduler.dispatch()
        if self.idle and not self._roster.starved():
            return
        if self.idle or self.expects_cards or end - self._looked >= _LOOK_S:
            self._looked = end
            self._look()
            self._scheduler.dispatch()

    def _store(self, rows: list[Row]) -> None:
        self._roster.recount()  # first, so that the manifest never expects fewer rows than are stored
        self.rows.append(rows)

    def _look(self) -> None:
        recruiter, roster = self._recruiter, self._roster
        if not recruiter:
            return
        arrivals, self._arrivals = self._arrivals + recruiter.poll(), []
        for slot in arrivals:
            self._consider(slot, recruiter)
        for warning in roster.note_failures(recruiter.failed()):
            _warn(warning)
        recruiter.reserve()
        missing = recruiter.most - len(recruiter.taken) if recruiter.most else min(len(roster.starved()), 1)
        recruiter.demand(missing if self._waits and not recruiter.busy else 0)

    def _consider(self, slot: ActorSlot, recruiter: GpuAllocator) -> None:
        assert slot.card
        roster = self._roster
        twin = roster.twin(slot)
        if twin and (twin.node in recruiter.nodes or not self._scheduler.retire_if_idle(twin.index)):
            self._arrivals.append(slot)  # until its former self has handed its points back
        elif not roster.has_room(slot):
            recruiter.pass_over(slot)
        elif objection := roster.objection(slot.card):
            recruiter.pass_over(slot)
            _warn(objection)
        else:
            self._scheduler.add(roster.enlist(slot))
            roster.recount()
            roster.note_joined(slot)
            self.notes.append(f"joined: {describe(slot.card)}")
