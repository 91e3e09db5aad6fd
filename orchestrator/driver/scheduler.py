"""Deals tasks out to the GPUs, and blames a point, a GPU or tcsweep when an actor fails."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

from ...kernels.row import Microseconds, Row, Status
from ...results.store.schema import point_columns
from ...workers.actor import Batch, BatchResult, Cause, Failure, Task, bug_outcome
from ...workers.device import Card
from ..errors import describe_card, warn
from .backlog import Backlog, Retry

if TYPE_CHECKING:
    from ..ray.actors import ActorSlot

QUEUE_S = 0.4  # work that an actor holds; it asks for more at half, which hides the driver's pauses
FIRST_DEPTH = 64
MAX_DEPTH = 1024
MAX_TRIES = 2  # of a point that breaks its actor
MAX_RESTARTS = 3  # in a row that fail, before a GPU is retired
ALLOWED_FAILURES = 5  # that were no point's fault, before a GPU is retired
ROWS_PER_ALLOWED_FAILURE = 1000  # each allow one more, so that a night's rare failures do not add up


class QueueState(Enum):
    IDLE = auto()
    BUSY = auto()  # an exchange is under way
    STAGED = auto()  # its sustained point is compiled, and waits for the other GPUs
    RESTARTING = auto()
    RETIRED = auto()


@dataclass(eq=False)
class GpuQueue:
    """The tasks that one GPU holds, and its record through all the actors that it has had."""

    slot: "ActorSlot"
    card: Card
    backlog: Backlog
    state: QueueState = QueueState.IDLE
    held: deque[Task] = field(default_factory=deque)
    depth: int = FIRST_DEPTH  # how many tasks it should hold
    is_precompiling: bool = False
    retry: Retry | None = None  # what it holds alone, or was holding when it failed
    last_failure: str = ""  # or why it was retired
    is_kept_out_by_bug: bool = False  # then it left the run through no fault of its own
    compiles_ahead: bool = False
    compiled_to: int = 0  # how far into the backlog it has been told to compile
    rows: int = 0
    failures: int = 0  # on points that succeeded later, or elsewhere
    restarts: int = 0  # since its last failure
    compiling_s: float = 0.0
    measuring_s: float = 0.0


class Scheduler:
    """Calls `send`, `restart` and `release` on the slots, and never waits. Replies come to `on_reply`."""

    def __init__(self, store: Callable[[list[Row]], None], *, in_lockstep: bool) -> None:
        """With `in_lockstep`, the GPUs begin each sustained point together, and report their health."""
        self.queues: dict[ActorSlot, GpuQueue] = {}
        self._store, self._in_lockstep = store, in_lockstep
        self._sound: set[str] = set()  # in lockstep, the sustained points that some GPU has measured

    def add(self, slot: "ActorSlot", card: Card, backlog: Backlog) -> None:
        self.queues[slot] = GpuQueue(slot, card, backlog)
        self._rebalance()

    @property
    def working(self) -> list[GpuQueue]:
        return [queue for queue in self.queues.values() if queue.state is not QueueState.RETIRED]

    @property
    def is_idle(self) -> bool:
        """Whether, after a `dispatch`, nothing more can be done. Tasks with no GPU left stay undone."""
        return all(
            queue.state is QueueState.IDLE
            or (queue.state is QueueState.RESTARTING and not (queue.retry or queue.backlog.has_work))
            for queue in self.working
        )

    def dispatch(self) -> None:
        for queue in self.queues.values():
            if queue.state is QueueState.IDLE and (batch := self._next_batch(queue)):
                self._send(queue, batch)
        in_step = self._in_step() if self._in_lockstep else set()
        are_ready = not any(queue.state in (QueueState.BUSY, QueueState.RESTARTING) for queue in in_step)
        for queue in self.queues.values():
            if queue.state is QueueState.STAGED and (are_ready or queue not in in_step):
                self._send(queue, Batch(list(queue.held)))

    @property
    def has_finished_round(self) -> bool:
        """Whether, after a `dispatch`, the GPUs that set the pace have measured all their tasks."""
        return {queue.state for queue in self._in_step()} == {QueueState.IDLE} or self.is_idle

    def _in_step(self) -> set[GpuQueue]:
        """The GPUs that wait for one another. One that has failed may hang again, so it goes on alone."""
        return {queue for queue in self.working if not queue.last_failure} or set(self.working)

    def on_reply(self, slot: "ActorSlot", reply: BatchResult | Card | Failure) -> None:
        """`send` is answered by a `BatchResult` and `restart` by a `Card`. A `Failure` may come unasked."""
        queue = self.queues[slot]
        if isinstance(reply, BatchResult):
            self._on_result(queue, reply)
        elif isinstance(reply, Card):
            self._on_restarted(queue)
        elif queue.state is not QueueState.RESTARTING:
            self._on_failure(queue, reply)
        elif reply.cause is Cause.MACHINE or queue.restarts >= MAX_RESTARTS:
            self._retire(queue, reply)
        else:
            queue.restarts += 1
            slot.restart()

    def _next_batch(self, queue: GpuQueue) -> Batch | None:
        """An empty batch only collects the rows of what the actor holds."""
        backlog = queue.backlog
        if queue.retry or queue.is_precompiling:
            return Batch()
        # A second try goes to another GPU where there is one, so that a bad GPU alone fails no point.
        retries = (one for one in backlog.retries if backlog.gpus == 1 or queue.slot not in one.failed_on)
        retry = next(retries, None)
        if not (retry or backlog):
            return Batch(low=_low_water_mark(queue)) if queue.held else None
        runs_alone = retry or self._needs_lockstep(backlog.peek())
        if runs_alone and queue.held:
            return Batch()
        if retry:
            backlog.retries.remove(retry)
            queue.retry = retry
            queue.held.append(retry.task)
            return Batch([retry.task])
        queue.is_precompiling = bool(runs_alone)
        tasks = backlog.take(1) if runs_alone else self._take_tasks(queue)
        queue.held.extend(tasks)
        upcoming = []
        if queue.compiles_ahead:
            upcoming, queue.compiled_to = backlog.upcoming(queue.compiled_to)
        return Batch(tasks, upcoming, low=_low_water_mark(queue), precompile=queue.is_precompiling)

    def _take_tasks(self, queue: GpuQueue) -> list[Task]:
        """Fills the queue, up to the first task that needs lockstep."""
        backlog, held = queue.backlog, len(queue.held)
        tasks = backlog.take(min(max(queue.depth - held, 0), backlog.share(held)))
        end = next((at for at, task in enumerate(tasks) if self._needs_lockstep(task)), len(tasks))
        backlog.give_back(tasks[end:])
        return tasks[:end]

    def _needs_lockstep(self, task: Task) -> bool:
        return self._in_lockstep and task.point.axes.get("mode") == "sustained"

    def _on_result(self, queue: GpuQueue, result: BatchResult) -> None:
        queue.compiling_s += result.compiling_s
        queue.measuring_s += result.measuring_s
        if result.warning:
            warn(f"going on with {describe_card(queue.card)}, though {result.warning}")
        if result.rows:
            self._accept_rows(queue, result)
        if result.failure:
            self._on_failure(queue, result.failure)
        elif queue.is_precompiling and not result.unfinished:
            queue.is_precompiling = False
            queue.state = QueueState.STAGED
        else:
            self._give_back(queue, keep=result.unfinished)
            if not result.rows:
                queue.depth = 1
            queue.state = QueueState.IDLE

    def _accept_rows(self, queue: GpuQueue, result: BatchResult) -> None:
        for _ in result.rows:
            queue.held.popleft()
        queue.rows += len(result.rows)
        point_s = max(result.measuring_s / len(result.rows), QUEUE_S / MAX_DEPTH)
        queue.depth = max(int(QUEUE_S / point_s), 1)
        queue.backlog.learn(result.rows)
        self._store(result.rows)
        if self._in_lockstep:
            self._sound.update(row["point_id"] for row in result.rows if row.get("mode") == "sustained")
        if queue.retry:  # the point is sound, so its earlier failures were the GPUs'
            for slot in queue.retry.failed_on:
                self.queues[slot].failures += 1
            queue.retry = None

    def _on_failure(self, queue: GpuQueue, failure: Failure) -> None:
        queue.last_failure, queue.is_precompiling = failure.message, False
        if failure.cause is Cause.BUG and len(queue.held) == 1:
            self._store_failed(queue, queue.held.pop(), bug_outcome(failure.message))
            queue.retry = None
        elif queue.retry:
            queue.held.clear()
        elif failure.cause in (Cause.DEATH, Cause.BUG) and len(queue.held) > 1:
            # Any of them may have killed it. The look-ahead may have too, so it is not sent again.
            queue.backlog.retries.extend(map(Retry, queue.held))
            queue.held.clear()
        elif failure.cause is not Cause.MACHINE and queue.held:
            queue.retry = Retry(queue.held.popleft())
        self._give_back(queue, keep=0)
        if failure.cause is Cause.FAULT:
            queue.compiled_to = 0
        allowed_failures = ALLOWED_FAILURES + queue.rows // ROWS_PER_ALLOWED_FAILURE
        if failure.cause is Cause.MACHINE:
            self._retire(queue, failure)
        elif failure.cause is not Cause.BUG and queue.failures >= allowed_failures:
            why = f"it keeps failing on sound points, last with: {failure.message}"
            self._retire(queue, Failure(failure.cause, why))
        else:
            queue.state, queue.restarts = QueueState.RESTARTING, 1
            queue.slot.restart()

    def _on_restarted(self, queue: GpuQueue) -> None:
        """The new actor has measured the control point, so the task that broke the old one is to blame."""
        retry, queue.retry = queue.retry, None
        if retry:
            retry.failed_on.append(queue.slot)
            if len(retry.failed_on) < MAX_TRIES:
                queue.backlog.retries.append(retry)
            else:
                queue.failures += MAX_TRIES if retry.task.point.id in self._sound else 0
                reason = f"{queue.last_failure} ({MAX_TRIES} tries)"
                self._store_failed(queue, retry.task, {"status": Status.FAILED, "reason": reason})
        queue.state = QueueState.IDLE

    def _retire(self, queue: GpuQueue, why: Failure) -> None:
        if queue.retry:
            queue.backlog.retries.append(queue.retry)
        queue.retry, queue.last_failure = None, why.message
        queue.is_kept_out_by_bug = why.cause is Cause.BUG
        queue.state = QueueState.RETIRED
        queue.slot.release()
        verdict = "a bug in tcsweep keeps out" if queue.is_kept_out_by_bug else "retired"
        warn(f"{verdict} {describe_card(queue.card)}: {why.message}")
        self._rebalance()

    def _rebalance(self) -> None:
        """One GPU of each model on a node compiles ahead; the others find its kernels in the disk cache."""
        compilers: dict[tuple[str, str], GpuQueue] = {}
        for queue in self.working:
            first = compilers.setdefault((queue.slot.node, queue.card.gpu_name), queue)
            queue.compiles_ahead = queue is first
        for backlog, gpus in Counter(queue.backlog for queue in self.working).items():
            backlog.set_gpus(gpus)

    def _store_failed(self, queue: GpuQueue, task: Task, outcome: Row) -> None:
        identity: Row = {"repeat": task.repeat, "started_at": Microseconds(time.time_ns() // 1000)}
        rows = [point_columns(task.point) | queue.card.columns() | outcome | identity]
        queue.backlog.learn(rows)
        self._store(rows)

    def _give_back(self, queue: GpuQueue, keep: int) -> None:
        tasks = list(queue.held)
        queue.backlog.give_back(tasks[keep:])
        queue.held = deque(tasks[:keep])

    def _send(self, queue: GpuQueue, batch: Batch) -> None:
        queue.state = QueueState.BUSY
        queue.slot.send(replace(batch, reads_health=self._in_lockstep))


def _low_water_mark(queue: GpuQueue) -> int:
    """How many tasks the GPU should still hold when it asks for more."""
    return len(queue.held) // 2 if queue.backlog or queue.backlog.problems_left else 0
