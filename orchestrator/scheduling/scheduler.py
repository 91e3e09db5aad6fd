"""Deals units out to the cards, and blames a point, a card or tcsweep when an actor breaks down."""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from ...kernels.row import Microseconds, Row, Status
from ...results.store.schema import point_columns
from ...workers.actor import Batch, BatchResult, Cause, Failure, Task, bug_outcome
from ...workers.device import Card
from .backlog import Backlog, Retry

QUEUE_S = 0.4  # work that an actor holds; it asks for more at half, which hides the driver's pauses
FIRST_DEPTH = 64
MAX_DEPTH = 1024
TRIES = 2  # of a point that breaks its actor
RESTARTS = 3  # in a row that fail, before a card is retired
STRIKES = 5  # breakdowns that were no point's fault, before a card is retired
ROWS_PER_PARDON = 1000  # so that a night's rare mishaps do not add up


class State(Enum):
    IDLE = auto()
    BUSY = auto()  # an exchange is under way
    STAGED = auto()  # its sustained point is compiled, and waits for the other cards
    RESTARTING = auto()
    RETIRED = auto()


@dataclass(eq=False)
class CardQueue:
    """The units that one card holds, and its record through all the actors that it has had."""

    index: int
    card: Card
    node: str
    backlog: Backlog
    state: State = State.IDLE
    held: deque[Task] = field(default_factory=deque)
    depth: int = FIRST_DEPTH
    rehearsing: bool = False
    suspect: Retry | None = None  # what it holds alone, or was holding when it broke down
    failure: str = ""  # its last breakdown, or why it left
    compiles_ahead: bool = False
    seen: int = 0  # how far into the backlog it has been told to compile
    rows: int = 0
    strikes: int = 0
    failed_restarts: int = 0
    compiling_s: float = 0.0
    measuring_s: float = 0.0
    blameless: bool = False  # it left the run because of a bug in tcsweep


class ActorPool(Protocol):
    """The actors. They answer later, by a call on the scheduler."""

    def send(self, index: int, order: Batch) -> None:
        """Answered by `on_report`."""

    def restart(self, index: int) -> None:
        """Answered by `on_restarted`, once a new actor has measured a sound point, or `on_restart_failed`."""

    def dismiss(self, index: int) -> None:
        """Frees the card. Not answered."""


class Scheduler:
    def __init__(
        self,
        lanes: Sequence[CardQueue],
        crew: ActorPool,
        store: Callable[[list[Row]], None],
        warn: Callable[[str], None],
        *,
        together: bool = False,
    ) -> None:
        """With `together`, the cards begin each sustained point at the same moment."""
        self.queues: dict[int, CardQueue] = {}
        self._crew, self._store, self._warn, self._together = crew, store, warn, together
        self._idle: dict[CardQueue, None] = {}
        for queue in lanes:
            self.add(queue)

    def add(self, queue: CardQueue) -> None:
        """The card gets work from the next `dispatch` on."""
        self.queues[queue.index] = queue
        self._rest(queue)
        self._share_out()

    @property
    def finished(self) -> bool:
        """Whether, after a `dispatch`, nothing more can be done. Units with no card left stay undone."""
        return all(
            queue.state in (State.IDLE, State.RETIRED)
            or (queue.state is State.RESTARTING and self._spare(queue))
            for queue in self.queues.values()
        )

    def dispatch(self) -> None:
        for queue in list(self._idle):
            if order := self._next_order(queue):
                self._send(queue, order)
        under_way = (State.BUSY, State.RESTARTING)
        if self._together and not any(queue.state in under_way for queue in self.queues.values()):
            for queue in self.queues.values():
                if queue.state is State.STAGED:
                    self._send(queue, Batch(list(queue.held)))

    def on_report(self, index: int, report: BatchResult) -> None:
        queue = self.queues[index]
        queue.compiling_s += report.compiling_s
        queue.measuring_s += report.measuring_s
        if report.warning:
            self._warn(f"going on with {describe(queue.card)}, though {report.warning}")
        if report.rows:
            self._accept(queue, report)
        if report.failure:
            self._break_down(queue, report.failure)
        elif queue.rehearsing and not report.unfinished:
            queue.rehearsing, queue.state = False, State.STAGED
        else:
            if len(queue.held) > report.unfinished:
                self._give_back(queue, keep=report.unfinished)
            if not report.rows:
                queue.depth = 1
            self._rest(queue)

    def on_restarted(self, index: int) -> None:
        """The card works, so the unit that it broke down on takes the blame."""
        queue = self.queues[index]
        queue.failed_restarts = 0
        if suspect := queue.suspect:
            queue.suspect = None
            suspect.failed_on.append(index)
            if len(suspect.failed_on) < TRIES:
                queue.backlog.suspects.append(suspect)
            else:
                reason = f"{queue.failure} ({TRIES} tries)"
                self._store_row(suspect.unit, queue, {"status": Status.FAILED, "reason": reason})
        self._rest(queue)

    def on_restart_failed(self, index: int, message: str, *, final: bool = False, bug: bool = False) -> None:
        queue = self.queues[index]
        queue.failed_restarts += 1
        if final or queue.failed_restarts >= RESTARTS:
            self._retire(queue, message, blameless=bug)
        else:
            self._crew.restart(index)

    def retire_if_idle(self, index: int) -> bool:
        """For a card whose node is lost. One with a call under way is retired when that call fails."""
        queue = self.queues[index]
        if queue.state not in (State.IDLE, State.STAGED):
            return False
        self._idle.pop(queue, None)
        self._give_back(queue, keep=0)
        self._retire(queue, "its node was lost")
        return True

    def _next_order(self, queue: CardQueue) -> Batch | None:
        backlog = queue.backlog
        if queue.suspect or queue.rehearsing:
            return Batch()
        if suspect := self._suspect_for(queue):
            if queue.held:
                return Batch()
            backlog.suspects.remove(suspect)
            queue.suspect = suspect
            queue.held.append(suspect.unit)
            return Batch([suspect.unit])
        if not backlog:
            return Batch(low=_low(queue)) if queue.held else None
        if self._is_joint(backlog.peek()):
            if queue.held:
                return Batch()
            units, queue.rehearsing = backlog.take(1), True
        else:
            units = self._take_batch(queue)
        queue.held.extend(units)
        upcoming, queue.seen = backlog.upcoming(queue.seen) if queue.compiles_ahead else ([], queue.seen)
        return Batch(units, upcoming, low=_low(queue), precompile=queue.rehearsing)

    def _take_batch(self, queue: CardQueue) -> list[Task]:
        backlog = queue.backlog
        units = backlog.take(min(max(queue.depth - len(queue.held), 0), backlog.share(len(queue.held))))
        if self._together:
            cut = next((i for i, unit in enumerate(units) if self._is_joint(unit)), len(units))
            backlog.give_back(units[cut:])
            del units[cut:]
        return units

    def _is_joint(self, unit: Task) -> bool:
        return self._together and unit.point.axes.get("mode") == "sustained"

    def _suspect_for(self, queue: CardQueue) -> Retry | None:
        """A second try goes to another card where there is one: a bad card alone fails no point."""
        alone = queue.backlog.cards == 1
        return next((s for s in queue.backlog.suspects if alone or queue.index not in s.failed_on), None)

    def _accept(self, queue: CardQueue, report: BatchResult) -> None:
        for _ in report.rows:
            queue.held.popleft()
        queue.rows += len(report.rows)
        point_s = max(report.measuring_s / len(report.rows), QUEUE_S / MAX_DEPTH)
        queue.depth = max(int(QUEUE_S / point_s), 1)
        queue.backlog.learn(report.rows)
        self._store(report.rows)
        if suspect := queue.suspect:
            queue.suspect = None
            for index in suspect.failed_on:
                self.queues[index].strikes += 1

    def _break_down(self, queue: CardQueue, failure: Failure) -> None:
        queue.failure, queue.rehearsing = failure.message, False
        if failure.cause is Cause.BUG and len(queue.held) == 1:
            self._store_row(queue.held.pop(), queue, bug_outcome(failure.message))
            queue.suspect = None
        elif queue.suspect:
            queue.held.clear()
        elif failure.cause in (Cause.DEATH, Cause.BUG) and len(queue.held) > 1:
            # Any of them may have killed it. The look-ahead may have too, so it is not sent again.
            queue.backlog.suspects.extend(map(Retry, queue.held))
            queue.held.clear()
        elif failure.cause is not Cause.MACHINE and queue.held:
            queue.suspect = Retry(queue.held.popleft())
        self._give_back(queue, keep=0)
        if failure.cause is Cause.FAULT:
            queue.seen = 0
        if failure.cause is Cause.MACHINE:
            self._retire(queue, failure.message)
        elif failure.cause is not Cause.BUG and queue.strikes >= STRIKES + queue.rows // ROWS_PER_PARDON:
            self._retire(queue, f"it keeps failing on sound points, last with: {failure.message}")
        else:
            queue.state = State.RESTARTING
            self._crew.restart(queue.index)

    def _retire(self, queue: CardQueue, why: str, *, blameless: bool = False) -> None:
        if queue.suspect:
            queue.backlog.suspects.append(queue.suspect)
            queue.suspect = None
        queue.state, queue.failure, queue.blameless = State.RETIRED, why, blameless
        self._crew.dismiss(queue.index)
        verdict = "a bug in tcsweep keeps out" if blameless else "retired"
        self._warn(f"{verdict} {describe(queue.card)}: {why}")
        self._share_out()

    def _share_out(self) -> None:
        """One card of each model on a node compiles ahead; the others find its kernels in the disk cache."""
        cards: Counter[Backlog] = Counter()
        compilers: dict[tuple[str, str], CardQueue] = {}
        for queue in self.queues.values():
            if queue.state is not State.RETIRED:
                cards[queue.backlog] += 1
                queue.compiles_ahead = compilers.setdefault((queue.node, queue.card.gpu_name), queue) is queue
        for backlog, count in cards.items():
            backlog.staff(count)

    def _spare(self, queue: CardQueue) -> bool:
        return not (queue.suspect or queue.backlog or queue.backlog.suspects)

    def _store_row(self, unit: Task, queue: CardQueue, outcome: Row) -> None:
        identity: Row = {"repeat": unit.repeat, "started_at": Microseconds(time.time_ns() // 1000)}
        rows = [point_columns(unit.point) | queue.card.columns() | outcome | identity]
        queue.backlog.learn(rows)
        self._store(rows)

    def _give_back(self, queue: CardQueue, keep: int) -> None:
        units = list(queue.held)
        queue.backlog.give_back(units[keep:])
        queue.held = deque(units[:keep])

    def _send(self, queue: CardQueue, order: Batch) -> None:
        self._idle.pop(queue, None)
        queue.state = State.BUSY
        self._crew.send(queue.index, order)

    def _rest(self, queue: CardQueue) -> None:
        queue.state = State.IDLE
        self._idle[queue] = None


def _low(queue: CardQueue) -> int:
    """How many units the card should still hold when it asks for more."""
    return len(queue.held) // 2 if queue.backlog or queue.backlog.grows else 0


def describe(card: Card) -> str:
    return " ".join(filter(None, (card.gpu_name, card.gpu_uuid, f"on {card.host}")))
