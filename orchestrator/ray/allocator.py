"""Puts actors on a cluster's free GPUs, at a run's start and all through it.

Only an actor can say what a GPU is, and Ray chooses which of a node's free GPUs it gets. So the recruiter
remembers, for each node, the cards that it has passed over, and returns only when more than those are free.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from importlib.metadata import version
from typing import Any
from weakref import WeakSet

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from ...kernels.errors import Unavailable
from ...workers.actor import Cause, DeviceFactory, Failure
from ...workers.device import Card
from . import idle_actors, private, reservations
from .head import HeadLost
from .pool import OPEN_LIMIT_S, REOPEN_LIMIT_S, ActorSlot, cause_of, explain

HELD = "held by another Ray job"
NO_ACTOR = Failure(Cause.DEATH, f"no actor started in {OPEN_LIMIT_S:g} s")


class GpuAllocator:
    """Takes at most `most` of the `wanted` cards. None is no limit. No method waits for an actor."""

    def __init__(
        self,
        factory: DeviceFactory,
        timeout_s: float,
        most: int | None,
        wanted: Callable[[Card], bool] | None,
    ) -> None:
        self._factory, self._timeout_s, self.most, self._wanted = factory, timeout_s, most, wanted
        self.nodes: dict[str, dict[str, Any]] = {}  # those alive at the last poll
        self.taken: list[ActorSlot] = []
        self.passed: dict[str, list[ActorSlot]] = defaultdict(list)  # by node: unwanted, failed or retired
        self.lacking: str | None = None  # a node on which tcsweep could not be imported, in words
        self.hopeful_at = time.monotonic()  # when a GPU was last about to be freed, as far as is known
        self.is_patient = False  # then a card that is slow to open gets a second actor
        self._retried: WeakSet[ActorSlot] = WeakSet()
        self._reserving: dict[ActorSlot, float] = {}  # each with its deadline
        self._opening: dict[ActorSlot, tuple[ray.ObjectRef, float]] = {}
        self._demand = reservations.Demand()

    @property
    def busy(self) -> bool:
        return bool(self._reserving or self._opening)

    def poll(self) -> list[ActorSlot]:
        """Moves each slot on a step, and returns those that have just opened on a wanted card."""
        self.nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        if ray.get_runtime_context().get_node_id() not in self.nodes:
            raise HeadLost("the Ray head has given up on this driver's own node")
        self._forget_the_gone()
        now = time.monotonic()
        for slot, deadline in list(self._reserving.items()):
            if slot.is_reserved():
                del self._reserving[slot]
                self._open(slot)
            elif now > deadline:  # another job was quicker
                del self._reserving[slot]
                slot.release()
        before = len(self.taken)
        for slot, (answer, deadline) in list(self._opening.items()):
            if ray.wait([answer], timeout=0)[0]:
                self.lacking = settle(slot, answer) or self.lacking
                if slot.is_reused and not slot.card:
                    self._open(slot)
                    continue
            elif now > deadline and (slot.is_reused or (self.is_patient and slot not in self._retried)):
                self._retried.add(slot)
                self._open(slot)
                continue
            elif now > deadline:
                slot.failure = NO_ACTOR
            elif slot.node in self.nodes:
                continue
            del self._opening[slot]
            self.taken.append(slot)
            self.hopeful_at = now
            if not slot.card or (self._wanted and not self._wanted(slot.card)):
                self.pass_over(slot)
            elif self.most and len(self.taken) > self.most:
                self.taken.pop().release()
        return self.taken[before:]

    def reserve(self) -> None:
        """Asks for the free GPUs that there is room for. Each opens as soon as it is granted."""
        for node in self._plan():
            self._reserving[self._slot_on(node)] = time.monotonic() + reservations.PATIENCE_S

    def reserve_together(self, least: int) -> None:
        """Reserves nothing unless that brings the run to `least` cards, as far as can be told unopened."""
        if not self._could_reach(least):
            return
        self._demand.withdraw()
        with reservations.turn():
            if self._could_reach(least):
                self.reserve()
            reservations.await_all([slot.reservation for slot in self._reserving if slot.reservation])
            if len(self.taken) + sum(slot.is_reserved() for slot in self._reserving) < least:
                self._release(*self._reserving)

    def demand(self, gpus: int) -> None:
        if gpus:  # a program that waits for cards holds no idle ones
            idle_actors.release_cards()
        self._demand.state(gpus, avoid=[node for node, slots in self.passed.items() if slots])

    def pass_over(self, slot: ActorSlot) -> None:
        self._release(slot)
        self.passed[slot.node].append(slot)

    def let_go(self) -> None:
        """Gives back every GPU. What was learnt of the nodes is kept."""
        self._release(*self.taken, *self._reserving, *self._opening)

    def close(self) -> None:
        self._demand.withdraw()
        self.let_go()

    def gpus(self, node: str) -> int:
        return int(self.nodes[node]["Resources"].get("GPU", 0))

    def untried(self) -> Counter[str]:
        """By node, the GPUs that this run neither holds nor has passed over."""
        ours = Counter(slot.node for slot in (*self.taken, *self._reserving, *self._opening))
        return Counter({node: self.gpus(node) - len(self.passed[node]) for node in self.nodes}) - ours

    def free(self) -> Counter[str]:
        """Of those, the ones that no other job holds."""
        unheld = Counter(private.free_gpus()) + idle_actors.cards_by_node()
        return self.untried() & (unheld - Counter({node: len(self.passed[node]) for node in unheld}))

    def failed(self) -> list[ActorSlot]:
        return [slot for node in self.nodes for slot in self.passed[node] if slot.failure]

    def held(self) -> list[ActorSlot]:
        """A slot that failed, for each untried GPU that another job holds."""
        failure = Failure(Cause.MACHINE, HELD)
        nodes = (self.untried() - self.free()).elements()
        return [ActorSlot(self._factory, node, self._host(node), failure=failure) for node in nodes]

    def _slot_on(self, node: str) -> ActorSlot:
        if spare := idle_actors.take(lambda slot: slot.node == node):
            spare.factory = self._factory
        return spare or ActorSlot(self._factory, node, self._host(node), reservations.reserve(node))

    def _open(self, slot: ActorSlot) -> None:
        answer = slot.open(self._timeout_s)
        self._opening[slot] = answer, time.monotonic() + (REOPEN_LIMIT_S if slot.is_reused else OPEN_LIMIT_S)

    def _could_reach(self, least: int) -> bool:
        free = self.free().total()
        return bool(free and self._room(free)) and len(self.taken) + free >= least

    def _room(self, offered: int) -> int:
        ours = len(self.taken) + len(self._reserving) + len(self._opening)
        return offered if self.most is None else max(min(offered, self.most - ours), 0)

    def _plan(self) -> list[str]:
        """A node for each GPU to reserve. Nodes with a card that was passed over come last, and whole."""
        free, resting, plan = self.free(), idle_actors.cards_by_node(), []
        room = self._room(free.total())
        for node in sorted(free, key=lambda node: (bool(self.passed[node]), -resting[node], -free[node])):
            if room > 0:
                again = len(self.passed.pop(node))
                plan += [node] * (again + free[node] if again else min(free[node], room))
                room -= free[node]
        return plan

    def _forget_the_gone(self) -> None:
        for slot in [slot for slot in self.taken if not slot.reservation]:  # the run has retired it
            self.pass_over(slot)
            if self.most:  # a card that there was no room for may be wanted now
                self.passed.clear()
        for node in self.passed.keys() - self.nodes.keys():
            del self.passed[node]

    def _host(self, node: str) -> str:
        return self.nodes[node]["NodeManagerHostname"]

    def _release(self, *slots: ActorSlot) -> None:
        for slot in slots:
            self._reserving.pop(slot, None)
            self._opening.pop(slot, None)
            slot.release()
        self.taken = [slot for slot in self.taken if slot not in slots]


def settle(slot: ActorSlot, answer: ray.ObjectRef) -> str | None:
    """Gives the slot its card or its failure. Returns that failure's words if the node lacks tcsweep.

    An earlier run's actor that gives no card has not failed: the slot is to be opened again.
    """
    try:
        slot.card = ray.get(answer)
    except RayError as error:
        if slot.is_reused:
            return None
        slot.failure = Failure(cause_of(error), explain(error))
        if _cannot_load(error):
            cause = str(error).strip().splitlines()[-1]
            words = f"this driver has tcsweep {version('tcsweep')}, which {slot.host} lacks: {cause}"
            slot.failure = Failure(Cause.MACHINE, words)
            return words
    return None


def _cannot_load(error: RayError) -> bool:
    """Whether the node could not import the actor or its arguments."""
    if isinstance(error, RayTaskError):
        return not isinstance(error.cause, Unavailable) and "No module named 'tcsweep" in str(error)
    return isinstance(error, RayActorError) and error.actor_init_failed
