"""The Ray actors of a run: one on each card, replaced on the same card when it breaks down."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ...kernels.workloads import WORKLOADS
from ...workers.actor import Actor, Batch, BatchResult, Cause, DeviceFactory, Failure, diagnose
from ...workers.device import Card
from ..scheduling.scheduler import Scheduler
from .jobs import pack
from .reservations import is_granted
from .session import folder_for_actors

OPEN_LIMIT_S = 120.0  # importing CuPy from a cold network file system
SILENCE_S = 10.0  # past the point's timeout, for an actor too stuck to report the timeout itself
REST_LIMIT_S = 5.0
REOPEN_LIMIT_S = 10.0  # after which a new actor takes the place of an earlier run's
_WATCH_S = 1.0

# What a new actor measures before a point is blamed for its predecessor's end. Every GPU can run it.
CONTROL = WORKLOADS["microbench"].point({"instruction": "wmma", "shape": "m16n16k16"})

_RemoteActor: Any = ray.remote(num_cpus=0)(Actor)


@dataclass(eq=False)
class ActorSlot:
    """One GPU reserved in Ray, and the actor on it. A replacement actor gets the same card."""

    factory: DeviceFactory
    node: str = ""
    host: str = "this cluster"
    reservation: PlacementGroup | None = None  # None for a prediction
    actor: Any = None
    card: Card | None = None
    failure: Failure | None = None  # why it has no card
    made_by: bytes = b""  # the factory of the actor's device, pickled
    is_reused: bool = False  # its actor is from an earlier run, and may turn this one down
    rests_as: str | None = None  # the name of its last run's GPU, until the next run

    def is_reserved(self) -> bool:
        return self.reservation is not None and is_granted(self.reservation)

    def open(self, timeout_s: float, *, control: bool = False) -> ray.ObjectRef:
        """Wakes a resting actor that holds the same device, or else starts a new one."""
        self.is_reused, self.rests_as = self.rests_as is not None and self.suits(self.factory), None
        actor = self.actor if self.is_reused else self._new_actor()
        if folder := folder_for_actors():
            actor.move_to.remote(folder)
        if self.is_reused:
            return actor.reopen.remote(timeout_s)
        return actor.open.remote(self.factory, timeout_s, CONTROL if control else None)

    def suits(self, factory: DeviceFactory) -> bool:
        return self.made_by == pack(factory)

    def rest(self, answer: ray.ObjectRef) -> None:
        """`answer` is the actor's to `rest`. One that is spoilt is replaced now, while nobody waits."""
        try:
            is_sound = ray.get(answer, timeout=0)
        except RayError:
            is_sound = False
        if not is_sound:
            self._new_actor().open_ahead.remote(self.factory)
        self.rests_as, self.card = self.card.gpu_name if self.card else "", None

    def prepare_control(self) -> None:
        """Compiles the control point in the background, so that a recovery does not wait for it."""
        self.actor.exchange.remote(Batch(upcoming=[CONTROL]))

    def release(self) -> None:
        self._kill()
        if self.reservation:
            remove_placement_group(self.reservation)
            self.reservation = None

    def _new_actor(self) -> Any:
        self._kill()
        strategy = self.reservation and PlacementGroupSchedulingStrategy(self.reservation)
        options = {"num_gpus": 1, "scheduling_strategy": strategy} if strategy else {}
        self.actor, self.made_by = _RemoteActor.options(**options).remote(), pack(self.factory)
        return self.actor

    def _kill(self) -> None:
        if self.actor:
            ray.kill(self.actor)
            self.actor = None


def rest(slots: Sequence[ActorSlot]) -> None:
    """Readies the actors of a run that has ended for another."""
    answers = [slot.actor.rest.remote() for slot in slots]
    ray.wait(answers, num_returns=len(answers), timeout=REST_LIMIT_S)
    for slot, answer in zip(slots, answers, strict=True):
        slot.rest(answer)


@dataclass(frozen=True)
class _Call:
    index: int
    opening: bool
    deadline: float


class RayActorPool:
    """Carries the scheduler's calls to the slots, and their answers back."""

    def __init__(self, seats: Sequence[ActorSlot], timeout_s: float) -> None:
        self._slots, self._timeout_s = seats, timeout_s
        self._calls: dict[ray.ObjectRef, _Call] = {}
        self._watched = time.monotonic()

    def send(self, index: int, order: Batch) -> None:
        call = _Call(index, False, time.monotonic() + self._timeout_s + SILENCE_S)
        self._calls[self._slots[index].actor.exchange.remote(order)] = call

    def restart(self, index: int) -> None:
        call = _Call(index, True, time.monotonic() + OPEN_LIMIT_S)
        self._calls[self._slots[index].open(self._timeout_s, control=True)] = call

    def dismiss(self, index: int) -> None:
        self._slots[index].release()

    def deliver(self, scheduler: Scheduler, wait_s: float) -> None:
        """Hands over the answers that have come, waiting at most `wait_s` for the first."""
        now = time.monotonic()
        ready, others = ray.wait(list(self._calls), timeout=wait_s)
        if ready and others:
            ready += ray.wait(others, num_returns=len(others), timeout=0)[0]
        for answer in ready:
            self._hand_over(scheduler, answer)
        if now - self._watched >= _WATCH_S:
            self._watched = now
            self._watch(scheduler, now)

    def _hand_over(self, scheduler: Scheduler, answer: ray.ObjectRef) -> None:
        call = self._calls.pop(answer)
        try:
            value = ray.get(answer)
        except RayError as error:
            self._fail(scheduler, call, Failure(cause_of(error), explain(error)))
            return
        if not call.opening:
            scheduler.on_report(call.index, value)
        elif value.gpu_uuid == scheduler.queues[call.index].card.gpu_uuid:
            scheduler.on_restarted(call.index)
        else:
            scheduler.on_restart_failed(call.index, f"its place now holds {value.gpu_uuid}", final=True)

    def _watch(self, scheduler: Scheduler, now: float) -> None:
        """An actor for a lost node would wait for ever, and so would a call to a frozen process."""
        lost = {node["NodeID"] for node in ray.nodes() if not node["Alive"]}
        for answer, call in list(self._calls.items()):
            if call.opening and self._slots[call.index].node in lost:
                del self._calls[answer]
                scheduler.on_restart_failed(call.index, "its node was lost", final=True)
            elif now > call.deadline:
                del self._calls[answer]
                self._fail(scheduler, call, Failure(Cause.DEATH, "the worker process stopped answering"))

    def _fail(self, scheduler: Scheduler, call: _Call, failure: Failure) -> None:
        if call.opening:
            scheduler.on_restart_failed(call.index, failure.message, bug=failure.cause is Cause.BUG)
        else:
            scheduler.on_report(call.index, BatchResult(failure=failure))


def cause_of(error: RayError) -> Cause:
    is_bug = isinstance(error, RayTaskError) and diagnose(error.cause).cause is Cause.BUG
    return Cause.BUG if is_bug else Cause.DEATH


def explain(error: RayError) -> str:
    if isinstance(error, RayTaskError):
        return diagnose(error.cause, str(error).partition("\n")[2]).message  # past Ray's coloured heading
    return "the worker process died"
