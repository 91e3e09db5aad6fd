"""Who measures what, and who is to blame when an actor breaks down. No Ray and no disk in here."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from ...results.schema import Row, point_columns
from ...workers.actor import Cause, Order, Report, Trouble, Unit
from ...workers.device import Card
from .backlog import LOOK_AHEAD, Backlog, Suspect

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
class Lane:
    """One card, through all the actors that hold it."""

    index: int
    card: Card
    node: str
    backlog: Backlog
    state: State = State.IDLE
    held: deque[Unit] = field(default_factory=deque)
    depth: int = FIRST_DEPTH
    rehearsing: bool = False
    suspect: Suspect | None = None  # what it holds alone, or was holding when it broke down
    trouble: str = ""  # its last breakdown
    compiles_ahead: bool = False
    seen: int = 0  # how far into the backlog it has been told to compile
    rows: int = 0
    strikes: int = 0
    failed_restarts: int = 0
    compiling_s: float = 0.0
    measuring_s: float = 0.0


class Crew(Protocol):
    """The actors. They answer later, by a call on the scheduler."""

    def send(self, index: int, order: Order) -> None:
        """Answered by `on_report`."""

    def restart(self, index: int) -> None:
        """Answered by `on_restarted`, once a new actor has measured a sound point, or `on_restart_failed`."""

    def dismiss(self, index: int) -> None:
        """Frees the card. Not answered."""


class Scheduler:
    def __init__(
        self,
        lanes: Sequence[Lane],
        crew: Crew,
        store: Callable[[list[Row]], None],
        warn: Callable[[str], None],
        *,
        together: bool = False,
    ) -> None:
        """With `together`, the cards begin each sustained point at the same moment."""
        self.lanes: Mapping[int, Lane] = {lane.index: lane for lane in lanes}
        self._crew, self._store, self._warn, self._together = crew, store, warn, together
        self._idle = dict.fromkeys(lanes)
        self._share_out()

    @property
    def finished(self) -> bool:
        """Whether, after a `dispatch`, nothing more can be done. Units with no card left stay undone."""
        return all(
            lane.state in (State.IDLE, State.RETIRED)
            or (lane.state is State.RESTARTING and self._spare(lane))
            for lane in self.lanes.values()
        )

    def dispatch(self) -> None:
        for lane in list(self._idle):
            if order := self._next_order(lane):
                self._send(lane, order)
        if self._together and all(
            lane.state not in (State.BUSY, State.RESTARTING) for lane in self.lanes.values()
        ):
            for lane in self.lanes.values():
                if lane.state is State.STAGED:
                    self._send(lane, Order(list(lane.held)))

    def on_report(self, index: int, report: Report) -> None:
        lane = self.lanes[index]
        lane.compiling_s += report.compiling_s
        lane.measuring_s += report.measuring_s
        if report.rows:
            self._accept(lane, report)
        if report.trouble:
            self._break_down(lane, report.trouble)
        elif lane.rehearsing and not report.unfinished:
            lane.rehearsing, lane.state = False, State.STAGED
        else:
            if len(lane.held) > report.unfinished:
                self._give_back(lane, keep=report.unfinished)
            if not report.rows:
                lane.depth = 1
            self._rest(lane)

    def on_restarted(self, index: int) -> None:
        """The card works, so the unit that it broke down on takes the blame."""
        lane = self.lanes[index]
        lane.failed_restarts = 0
        if suspect := lane.suspect:
            lane.suspect = None
            suspect.failed_on.append(index)
            if len(suspect.failed_on) < TRIES:
                lane.backlog.suspects.append(suspect)
            else:
                self._store([_failed_row(suspect.unit, lane.card, lane.trouble)])
        self._rest(lane)

    def on_restart_failed(self, index: int, message: str, *, final: bool = False) -> None:
        lane = self.lanes[index]
        lane.failed_restarts += 1
        if final or lane.failed_restarts >= RESTARTS:
            self._retire(lane, message)
        else:
            self._crew.restart(index)

    def _next_order(self, lane: Lane) -> Order | None:
        backlog = lane.backlog
        if lane.suspect or lane.rehearsing:
            return Order()
        if suspect := self._suspect_for(lane):
            if lane.held:
                return Order()
            backlog.suspects.remove(suspect)
            lane.suspect = suspect
            lane.held.append(suspect.unit)
            return Order([suspect.unit])
        if not backlog:
            return Order() if lane.held else None
        if self._is_joint(backlog.peek()):
            if lane.held:
                return Order()
            units, lane.rehearsing = backlog.take(1), True
        else:
            units = self._take_batch(lane)
        lane.held.extend(units)
        upcoming, lane.seen = backlog.upcoming(lane.seen) if lane.compiles_ahead else ([], lane.seen)
        return Order(units, upcoming, low=len(lane.held) // 2 if backlog else 0, rehearse=lane.rehearsing)

    def _take_batch(self, lane: Lane) -> list[Unit]:
        backlog = lane.backlog
        count = max(lane.depth - len(lane.held), 0)
        if len(backlog) < LOOK_AHEAD:  # the end is in sight: leave the other cards their share
            count = min(count, math.ceil(len(backlog) / len(self._peers[backlog])))
        units = backlog.take(count)
        if self._together:
            cut = next((i for i, unit in enumerate(units) if self._is_joint(unit)), len(units))
            backlog.give_back(units[cut:])
            del units[cut:]
        return units

    def _is_joint(self, unit: Unit) -> bool:
        return self._together and unit.point.axes.get("mode") == "sustained"

    def _suspect_for(self, lane: Lane) -> Suspect | None:
        """A second try goes to another card where there is one: a bad card alone fails no point."""
        alone = len(self._peers[lane.backlog]) == 1
        return next((s for s in lane.backlog.suspects if alone or lane.index not in s.failed_on), None)

    def _accept(self, lane: Lane, report: Report) -> None:
        for _ in report.rows:
            lane.held.popleft()
        lane.rows += len(report.rows)
        point_s = max(report.measuring_s / len(report.rows), QUEUE_S / MAX_DEPTH)
        lane.depth = max(int(QUEUE_S / point_s), 1)
        self._store(report.rows)
        if suspect := lane.suspect:
            lane.suspect = None
            for index in suspect.failed_on:
                self.lanes[index].strikes += 1

    def _break_down(self, lane: Lane, trouble: Trouble) -> None:
        lane.trouble, lane.rehearsing = trouble.message, False
        if lane.suspect:
            lane.held.clear()
        elif trouble.cause is Cause.DEATH and len(lane.held) > 1:
            # Any of them may have killed it. The look-ahead may have too, so it is not sent again.
            lane.backlog.suspects.extend(map(Suspect, lane.held))
            lane.held.clear()
        elif trouble.cause is not Cause.MACHINE and lane.held:
            lane.suspect = Suspect(lane.held.popleft())
        self._give_back(lane, keep=0)
        if trouble.cause is Cause.FAULT:
            lane.seen = 0
        if trouble.cause is Cause.MACHINE:
            self._retire(lane, trouble.message)
        elif lane.strikes >= STRIKES + lane.rows // ROWS_PER_PARDON:
            self._retire(lane, f"it keeps failing on sound points, last with: {trouble.message}")
        else:
            lane.state = State.RESTARTING
            self._crew.restart(lane.index)

    def _retire(self, lane: Lane, why: str) -> None:
        if lane.suspect:
            lane.backlog.suspects.append(lane.suspect)
            lane.suspect = None
        lane.state = State.RETIRED
        self._crew.dismiss(lane.index)
        self._warn(f"retired {describe(lane.card)}: {why}")
        self._share_out()

    def _share_out(self) -> None:
        """One card of each model on a node compiles ahead; the others find its kernels in the disk cache."""
        self._peers: dict[Backlog, list[Lane]] = {}
        compilers: dict[tuple[str, str], Lane] = {}
        for lane in self.lanes.values():
            if lane.state is not State.RETIRED:
                self._peers.setdefault(lane.backlog, []).append(lane)
                lane.compiles_ahead = compilers.setdefault((lane.node, lane.card.gpu_name), lane) is lane

    def _spare(self, lane: Lane) -> bool:
        return not (lane.suspect or lane.backlog or lane.backlog.suspects)

    def _give_back(self, lane: Lane, keep: int) -> None:
        units = list(lane.held)
        lane.backlog.give_back(units[keep:])
        lane.held = deque(units[:keep])

    def _send(self, lane: Lane, order: Order) -> None:
        self._idle.pop(lane, None)
        lane.state = State.BUSY
        self._crew.send(lane.index, order)

    def _rest(self, lane: Lane) -> None:
        lane.state = State.IDLE
        self._idle[lane] = None


def describe(card: Card) -> str:
    return " ".join(filter(None, (card.gpu_name, card.gpu_uuid, f"on {card.host}")))


def _failed_row(unit: Unit, card: Card, message: str) -> Row:
    outcome = {"status": "failed", "reason": f"{message} ({TRIES} tries)"}
    identity = {"repeat": unit.repeat, "started_at": time.time_ns() // 1000}
    return point_columns(unit.point) | card.columns() | outcome | identity
