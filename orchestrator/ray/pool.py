"""A run's pool of actors: it puts them on the cluster's free GPUs, and collects their replies.

Only an actor can say what a GPU is, and Ray chooses which of a node's free GPUs it gets. So the pool
remembers the GPUs that it has passed over, and returns to a node only when more than those are free.
"""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any, Self

import ray

from ...kernels.errors import Unavailable
from ...kernels.workloads import Workload
from ...results.store.manifest import unopened_card
from ...workers.actor import Cause, DeviceFactory, Failure, open_predictor, open_with
from ...workers.device import Card
from ..errors import HELD, NO_GPU_HINT, NODE_LOST, inventory, warn
from ..request import GpuRequest
from . import head, session
from .actors import TOO_SLOW, ActorSlot, idle_actors
from .reservations import Demand, reserve

RESERVE_LIMIT_S = 8.0  # Ray takes a few seconds to free the GPUs of a job that has just ended

_pools: "set[ActorPool]" = set()  # of all this process's runs


class ActorPool:
    """A slot is `starting` while its actor opens the GPU, and then either in `cards` or passed over.

    `acquire` and leaving the context guard against a lost head themselves. The rest need `head.call`.
    """

    def __init__(
        self, request: GpuRequest, device: DeviceFactory, timeout_s: float, workload: Workload | None = None
    ) -> None:
        self.request, self._device, self._timeout_s, self._workload = request, device, timeout_s, workload
        self.nodes: dict[str, dict[str, Any]] = {}  # those alive at the last poll
        self.cards: dict[ActorSlot, Card] = {}
        self.starting: list[ActorSlot] = []
        self._passed: list[ActorSlot] = []  # unwanted, failed or retired
        self._reported: Counter[tuple[str, Failure]] = Counter()  # by host
        self._demand = Demand()
        self._wait_s = self._paused_until = 0.0
        self._freeing_at = time.monotonic()  # when a GPU was last about to be freed, as far as is known

    def __enter__(self) -> Self:
        _pools.add(self)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Releases the actors. Inside `cluster()`, those of a run that ended well wait for the next."""
        hold_s = 0 if error else session.longest_hold_s()
        kept = [slot for slot in self.cards if slot.actor and hold_s]
        _pools.remove(self)
        with suppress(head.HeadLost):
            head.call(partial(self._ask_autoscaler, 0))
            head.call(partial(self._release, {*self.cards, *self.starting}.difference(kept)))
            head.call(partial(idle_actors.keep, kept, hold_s))

    def acquire(
        self, wait_s: float = 0.0, stop: threading.Event | None = None, on_wait: Callable[[], Any] = object
    ) -> list[dict[str, Any]]:
        """Opens as many GPUs as were requested, together, or raises an error that says what was found.

        Returns the manifest's entry for each GPU that may have been wanted and did not open.
        """
        began, stop, self._wait_s = time.monotonic(), stop or threading.Event(), wait_s
        for key in self.request.predict:
            head.call(partial(self._open, idle_actors.take(model=key) or ActorSlot(model=key)))
        while not head.call(lambda: self._try_to_acquire(time.monotonic() - began)):
            if wait_s and not self.starting and (self._absent() or not self.cards):
                on_wait()
            if stop.wait(0 if self.starting else 0.1):
                raise KeyboardInterrupt
        found = [slot.card for slot in (*self.cards, *self._passed) if slot.card]
        check_agreement(found)
        if self.request.predict:
            return []
        if len(self.cards) < self.request.min_gpus:
            raise Unavailable(head.call(lambda: self._refusal(found)))
        if len(self.cards) < self.request.expected:
            warn(f"expected {self.request.text}, and going on with {len(self.cards)}; see `tcsweep fleet`")
        held = self._untried().elements() if self._room() else ()
        return self.report_failures([self._new_slot(node, failure=HELD) for node in held])

    def replies(self, timeout_s: float, slots: Iterable[ActorSlot]) -> list[tuple[ActorSlot, Any]]:
        """The replies that have come, after at most `timeout_s` for the first. A late one is a `Failure`."""
        now = time.monotonic()
        calls = {slot.call: slot for slot in slots if slot.call}
        ready, others = ray.wait(list(calls), timeout=timeout_s)
        if ready and others:
            ready, others = ray.wait(list(calls), num_returns=len(calls), timeout=0)
        replies = [(calls[call], calls[call].receive(call)) for call in ready]
        replies += [(calls[call], calls[call].if_late) for call in others if now > calls[call].deadline]
        for slot, _ in replies:
            slot.call = None
        return replies

    def poll(self, timeout_s: float = 0.0) -> None:
        """Looks at the cluster's nodes, and at the slots that are starting."""
        self.nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        if ray.get_runtime_context().get_node_id() not in self.nodes:
            raise head.HeadLost("the Ray head has given up on this driver's own node")
        for slot in [slot for slot in self.cards if not slot.actor]:  # the scheduler has retired it
            self.pass_over(slot)
            if self.request.max_gpus:  # a GPU that there was no room for may be wanted now
                self._passed.clear()
        for slot, reply in self.replies(timeout_s, self.starting):
            self._on_opened(slot, reply)
        for slot in list(filter(self.is_lost, self.starting)):  # Ray would wait for the node for ever
            self._on_opened(slot, NODE_LOST)
        self._passed = [slot for slot in self._passed if slot.node in self.nodes]

    def reserve_more(self, *, is_starved: bool) -> None:
        """Opens the free GPUs that there is room for. A run that waits asks an autoscaler for the rest."""
        if not self.request.predict:
            self._grow(at_least=1)
            missing = self._room() if self.request.max_gpus else int(is_starved)
            self._ask_autoscaler(0 if self.starting else missing)

    def is_lost(self, slot: ActorSlot) -> bool:
        return bool(slot.node) and slot.node not in self.nodes

    def pass_over(self, slot: ActorSlot) -> None:
        self._release([slot])
        self._passed.append(slot)

    def report_failures(self, held: Sequence[ActorSlot] = ()) -> list[dict[str, Any]]:
        """Warns once of each GPU that did not open, and returns the manifest's entries for them.

        Such a GPU cannot say whether it was wanted, so the others of its node speak for it.
        """
        slots = [*self.cards, *self._passed, *held]
        new = _count_failures(slots) - self._reported
        self._reported += new
        for problem in _in_words(new):
            warn(f"going on without {problem}")
        unwanted = {slot.node for slot in slots if slot.card}
        unwanted -= {slot.node for slot in slots if slot.card and self.request.wants(slot.card)}
        new &= _count_failures(slot for slot in slots if slot.node not in unwanted)
        return [unopened_card(host, why.message, bug=why.cause is Cause.BUG) for host, why in new.elements()]

    def _try_to_acquire(self, age_s: float) -> bool:
        """One step of `acquire`. True once the pool has what it is going to get."""
        self.poll(timeout_s=0.1)
        missing = self.request.min_gpus - len(self.cards)
        for slot in self._passed:
            if slot.failure and slot.failure.cause is Cause.MACHINE:  # the node lacks tcsweep
                raise Unavailable(slot.failure.message)
        if not (self.starting or self.request.predict):
            self._grow(at_least=max(missing, 1))
        if self.starting or self.request.predict:
            self._ask_autoscaler(0)
            return not self.starting
        untried = self._untried().total()
        if missing <= 0 and self._absent() and age_s < self._wait_s:
            self._ask_autoscaler(self._absent())
            return False
        if missing <= 0:
            return not (self._room() and untried) or age_s > RESERVE_LIMIT_S
        if any(other.cards or other.starting for other in _pools.copy() - {self}):
            self._freeing_at = time.monotonic()  # runs in threads of one program take turns, however long
        may_be_freed = untried >= missing and time.monotonic() - self._freeing_at <= RESERVE_LIMIT_S
        if age_s >= self._wait_s and not may_be_freed:
            return True
        self._release(list(self.cards))  # two runs that each held a part would wait for each other
        self._ask_autoscaler(max(self.request.min_gpus, self._absent()))
        return False

    def _grow(self, at_least: int) -> None:
        """Opens the free GPUs that there is room for, unless those are fewer than `at_least`.

        A node with a GPU that was passed over comes last, and whole: Ray may give that one again.
        """
        began, untried, passed = time.monotonic(), self._untried(), _count_by_node(self._passed)
        room = min(self._room(), untried.total(), _unheld_gpus())
        if room < at_least or began < self._paused_until:
            return
        slots, new, idle = [], 0, idle_actors.gpus_by_node()
        for node in sorted(untried, key=lambda node: (node in passed, -idle[node], -untried[node])):
            if new >= room or time.monotonic() - began > RESERVE_LIMIT_S:  # a frozen node delays every answer
                break
            count = passed[node] + untried[node] if node in passed else min(untried[node], room - new)
            got = list(filter(None, (idle_actors.take(node) for _ in range(count))))
            got += [self._new_slot(node, reservation=group) for group in reserve(node, count - len(got))]
            if len(got) > passed[node]:
                slots, new = slots + got, new + len(got) - passed[node]
            else:
                self._release(got)
        if new < at_least:
            self._release(slots)
            # The pause is random, so that two runs that each got a part do not meet again.
            self._paused_until = time.monotonic() + random.uniform(1, 4) * max(time.monotonic() - began, 0.1)
            return
        for slot in slots:
            self._passed = [other for other in self._passed if other.node != slot.node]
            self._open(slot)

    def _ask_autoscaler(self, gpus: int) -> None:
        if self._wait_s:
            if gpus:  # a program that waits for GPUs keeps no idle ones
                idle_actors.release(lambda slot: slot.node)
            self._demand.state(gpus, avoid={slot.node for slot in self._passed})

    def _open(self, slot: ActorSlot) -> None:
        factory = partial(open_predictor, slot.model) if slot.model else self._device
        if self._workload and not self._workload.is_builtin:
            factory = partial(open_with, self._workload, factory)
        self.starting.append(slot)
        slot.open(factory, self._timeout_s, session.folder_for_actors())

    def _on_opened(self, slot: ActorSlot, reply: Card | Failure | None) -> None:
        self._freeing_at = time.monotonic()
        self.starting.remove(slot)
        if isinstance(reply, Card):
            slot.card = reply
            if not self.request.wants(reply):
                self.pass_over(slot)
            elif len(self.cards) == self.request.max_gpus:
                slot.release()
            else:
                self.cards[slot] = reply
        elif slot.is_reused or (reply is TOO_SLOW and self._wait_s and slot.tries == 1):
            self._open(slot)
        else:
            slot.failure = reply
            self.pass_over(slot)
            if slot.model and reply:
                raise Unavailable(reply.message)

    def _release(self, slots: Iterable[ActorSlot]) -> None:
        for slot in slots:
            self.cards.pop(slot, None)
            slot.release()

    def _new_slot(self, node: str, **fields: Any) -> ActorSlot:
        return ActorSlot(node, self.nodes[node]["NodeManagerHostname"], **fields)

    def _gpus(self) -> Counter[str]:
        return Counter({key: int(node["Resources"].get("GPU", 0)) for key, node in self.nodes.items()})

    def _untried(self) -> Counter[str]:
        """By node, the GPUs that this run neither has nor has passed over."""
        return self._gpus() - _count_by_node([*self.cards, *self.starting, *self._passed])

    def _absent(self) -> int:
        """The expected GPUs that have neither opened nor failed to."""
        return max(self.request.expected - len(self.cards) - _count_failures(self._passed).total(), 0)

    def _room(self) -> int:
        """How many more GPUs the run could take, were they all free."""
        return (self.request.max_gpus or self._gpus().total()) - len(self.cards) - len(self.starting)

    def _refusal(self, found: Sequence[Card]) -> str:
        gpus, untried = self._gpus().total(), self._untried().total()
        free = min(max(_unheld_gpus() - len(self._passed), 0), untried)
        kinds = " and ".join(filter(None, [inventory(found), f"{free} free GPU(s)" if free else ""]))
        supply = f"found {kinds or 'none that works'}"
        if gpus < self.request.min_gpus:
            supply = f"the cluster has {gpus} on {len(self.nodes)} node(s)"
        waited = f" and waited {self._wait_s:g} s" if self._wait_s else ""
        parts = [f"asked for {self.request.text}{waited}, but {supply}", "" if gpus else NO_GPU_HINT]
        parts += _in_words(_count_failures(self._passed + [ActorSlot(failure=HELD)] * (untried - free)))
        return "; ".join(filter(None, [*parts, "" if waited else "--wait SECONDS waits for GPUs"]))


def _unheld_gpus() -> int:
    """Ray tells only the cluster's sum, a moment out of date. Whose they are shows when they are reserved."""
    return int(ray.available_resources().get("GPU", 0)) + idle_actors.gpus_by_node().total()


def _count_by_node(slots: Iterable[ActorSlot]) -> Counter[str]:
    return Counter(slot.node for slot in slots)


def _count_failures(slots: Iterable[ActorSlot]) -> Counter[tuple[str, Failure]]:
    return Counter((slot.host, slot.failure) for slot in slots if slot.failure)


def _in_words(failures: Counter[tuple[str, Failure]]) -> list[str]:
    return [f"{count} GPU(s) on {host}: {failure.message}" for (host, failure), count in failures.items()]


def check_agreement(cards: Sequence[Card]) -> None:
    """Checks that all actors run this driver's tcsweep, in one build, and that no two have the same GPU."""
    ours = version("tcsweep")
    holders: dict[str, Card] = {}
    for card in cards:
        if card.tcsweep_version != ours:
            raise Unavailable(f"this driver has tcsweep {ours}, but {card.host} has {card.tcsweep_version}")
        if card.kernels_hash != cards[0].kernels_hash:
            found = ", ".join(f"{one.kernels_hash} on {one.host}" for one in (cards[0], card))
            raise Unavailable(f"the nodes have different builds of tcsweep {ours}: kernels_hash is {found}")
        if card.gpu_uuid and (first := holders.setdefault(card.gpu_uuid, card)) is not card:
            raise Unavailable(
                f"two actors have the GPU {card.gpu_uuid}, one on {first.host} and one on {card.host}; "
                "give each Ray node its own GPUs, and no more than it has"
            )
