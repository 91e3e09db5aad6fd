"""An actor on a reserved GPU, and the actors that wait on theirs between the runs of one `cluster()`."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.cloudpickle import dumps  # pyright: ignore[reportAttributeAccessIssue]
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ...kernels.errors import Unavailable
from ...kernels.point import Point
from ...kernels.workloads import DEFAULT
from ...workers.actor import Actor, Batch, Cause, DeviceFactory, Failure, diagnose
from ...workers.device import Card
from . import head
from .reservations import is_a_gpu_awaited

OPEN_LIMIT_S = 120.0  # importing CuPy from a cold network file system
REOPEN_LIMIT_S = 10.0  # after which a new actor takes the place of an earlier run's
SILENCE_S = 10.0  # past the point's timeout, for an actor too stuck to report the timeout itself
_REST_LIMIT_S = 5.0
_IDLE_POLL_S = 0.5

TOO_SLOW = Failure(Cause.DEATH, f"no actor started in {OPEN_LIMIT_S:g} s")
SILENT = Failure(Cause.DEATH, "the worker process stopped answering")

# What a new actor measures before a point is blamed for its predecessor's end. Every GPU can run it.
CONTROL = DEFAULT.point({"instruction": "wmma", "shape": "m16n16k16"})

_RemoteActor: Any = ray.remote(num_cpus=0)(Actor)


@dataclass(eq=False)
class ActorSlot:
    """One GPU reserved in Ray, the actor on it, and that actor's one call under way.

    A replacement actor gets the same GPU. A prediction's slot has a `model` and no node or reservation.
    """

    node: str = ""
    host: str = "this cluster"
    reservation: PlacementGroup | None = None
    model: str = ""
    actor: Any = None
    card: Card | None = None
    failure: Failure | None = None  # why it has no card
    call: ray.ObjectRef | None = None
    deadline: float = 0.0  # of the call
    if_late: Failure = SILENT  # the reply that stands for one that does not come by then
    is_reused: bool = False  # its actor is from an earlier run, and may turn this one down
    tries: int = 0  # to open it with a new actor, in this run
    _rests_with: bytes | None = None  # the pickled factory of a resting actor's device

    def open(self, factory: DeviceFactory, timeout_s: float, folder: Path | None) -> None:
        """Wakes a resting actor that holds the same device, or else starts a new one."""
        self._factory, self._timeout_s, self._folder = factory, timeout_s, folder
        self.is_reused = self._rests_with == dumps(factory)
        self._rests_with = None
        if self.is_reused:
            self._ask_to_open(self.actor.reopen, REOPEN_LIMIT_S, timeout_s)
        else:
            self.tries += 1
            self.restart(control=None)

    def restart(self, control: Point | None = CONTROL) -> None:
        self._replace_actor()
        self._ask_to_open(self.actor.open, OPEN_LIMIT_S, self._factory, self._timeout_s, control)

    def send(self, batch: Batch) -> None:
        self.call, self.if_late = self.actor.exchange.remote(batch), SILENT
        self.deadline = time.monotonic() + self._timeout_s + SILENCE_S

    def receive(self, call: ray.ObjectRef) -> Any:
        """The reply to a call that is ready, or a `Failure`. Its cause is `MACHINE` if no restart helps."""
        try:
            reply = ray.get(call)
        except RayError as error:
            return self._failure_of(error)
        if self.card and isinstance(reply, Card) and reply.gpu_uuid != self.card.gpu_uuid:
            return Failure(Cause.MACHINE, f"its place now holds {reply.gpu_uuid}")
        return reply

    def rest(self, call: ray.ObjectRef, deadline: float) -> None:
        """Takes the actor's reply to `rest`. One that is not fit for reuse is replaced while nobody waits."""
        try:
            is_reusable = ray.get(call, timeout=max(deadline - time.monotonic(), 0))
        except RayError:
            is_reusable = False
        if not is_reusable:
            self._replace_actor()
            self.actor.open_ahead.remote(self._factory)
        self._rests_with, self.card, self.call, self.tries = dumps(self._factory), None, None, 0

    def release(self) -> None:
        if self.actor:
            ray.kill(self.actor)
        if self.reservation:
            remove_placement_group(self.reservation)
        self.actor = self.reservation = self.call = None

    def _ask_to_open(self, method: Any, limit_s: float, *arguments: Any) -> None:
        if self._folder:
            self.actor.move_to.remote(self._folder)
        self.call, self.if_late = method.remote(*arguments), TOO_SLOW
        self.deadline = time.monotonic() + limit_s

    def _replace_actor(self) -> None:
        if self.actor:
            ray.kill(self.actor)
        place = PlacementGroupSchedulingStrategy(self.reservation) if self.reservation else None
        self.actor = _RemoteActor.options(num_gpus=1 if place else 0, scheduling_strategy=place).remote()

    def _failure_of(self, error: RayError) -> Failure:
        lacks_tcsweep = "No module named 'tcsweep" in str(error) and not isinstance(error, Unavailable)
        if not self.card and (lacks_tcsweep or getattr(error, "actor_init_failed", False)):
            cause = str(error).strip().splitlines()[-1]
            message = f"this driver has tcsweep {version('tcsweep')}, which {self.host} lacks: {cause}"
            return Failure(Cause.MACHINE, message)
        if not isinstance(error, RayTaskError):
            return Failure(Cause.DEATH, "the worker process died")
        failure = diagnose(error.cause, str(error).partition("\n")[2])  # past Ray's coloured heading
        return failure if failure.cause is Cause.BUG else Failure(Cause.DEATH, failure.message)


class IdleActors:
    """The slots that wait for this process's next run. Any thread may use it."""

    def __init__(self) -> None:
        self.expiries: dict[ActorSlot, float] = {}
        self._lock = threading.RLock()
        self._watcher = threading.Thread(target=self._watch, name="idle actors", daemon=True)

    def keep(self, slots: Sequence[ActorSlot], hold_s: float) -> None:
        """Readies the actors of a run that has ended for another."""
        calls, deadline = [slot.actor.rest.remote() for slot in slots], time.monotonic() + _REST_LIMIT_S
        for slot, call in zip(slots, calls, strict=True):
            slot.rest(call, deadline)
        with self._lock:
            self.expiries |= dict.fromkeys(slots, time.monotonic() + hold_s)
            if slots and not self._watcher.ident:
                self._watcher.start()

    def take(self, node: str = "", model: str = "") -> ActorSlot | None:
        with self._lock:
            for slot in self.expiries:
                if (slot.node, slot.model) == (node, model):
                    del self.expiries[slot]
                    return slot
        return None

    def gpus_by_node(self) -> Counter[str]:
        return Counter(slot.node for slot in self.expiries.copy() if slot.node)

    def release(self, chosen: Callable[[ActorSlot], object] = lambda _: True) -> None:
        with self._lock, suppress(head.HeadLost):
            slots = list(filter(chosen, self.expiries))
            for slot in slots:
                del self.expiries[slot]
            if slots and head.is_connected():
                head.call(lambda: [slot.release() for slot in slots])

    def _watch(self) -> None:
        """Gives the GPUs back as soon as anything waits in Ray for one, be it this program's own task."""
        while True:
            time.sleep(_IDLE_POLL_S)
            with self._lock, suppress(head.HeadLost):  # the lock keeps the session open
                self.release(lambda slot: self.expiries[slot] <= time.monotonic())
                if self.gpus_by_node() and head.is_connected() and head.call(is_a_gpu_awaited):
                    self.release(lambda slot: slot.node)  # a prediction's actor has no GPU, and stays


idle_actors = IdleActors()
