"""A run's pool of actors: it puts them on the cluster's free GPUs, and collects their replies.

Only an actor can say what a GPU is, and Ray chooses which of a node's free GPUs it gets. So the pool
remembers the GPUs that it has passed over, and returns to a node only when more than those are free.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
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
from . import head, private_api, reservations, session
from .actors import SILENT, TOO_SLOW, ActorSlot, idle_actors, rest

RESERVE_LIMIT_S = 8.0  # Ray takes a few seconds to free the GPUs of a job that has just ended

_pools: "set[ActorPool]" = set()  # of all this process's runs


class ActorPool:
    """A slot starts (it is reserved, then opened), and is then either in `cards` or passed over.

    `acquire` and leaving the context guard against a lost head themselves. The rest need `head.call`.
    """

    def __init__(
        self, request: GpuRequest, device: DeviceFactory, timeout_s: float, workload: Workload | None = None
    ) -> None:
        self.request, self._device, self._timeout_s, self._workload = request, device, timeout_s, workload
        self.nodes: dict[str, dict[str, Any]] = {}  # those alive at the last poll
        self.cards: dict[ActorSlot, Card] = {}
        self._starting: list[ActorSlot] = []
        self._passed: list[ActorSlot] = []  # unwanted, failed or retired
        self._reported: Counter[tuple[str, Failure]] = Counter()  # by host
        self._demand = reservations.Demand()
        self._wait_s = 0.0
        self._freeing_at = time.monotonic()  # when a GPU was last about to be freed, as far as is known

    def __enter__(self) -> Self:
        _pools.add(self)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Releases the actors. Inside `cluster()`, those of a run that ended well wait for the next."""
        hold_s, alive = session.longest_hold_s(), [slot for slot in self.cards if slot.actor]
        try:
            with suppress(head.HeadLost):
                if hold_s and alive and not error:
                    head.call(partial(rest, alive))
                    self.cards = {}
                    idle_actors.keep(alive, hold_s)
        finally:
            _pools.remove(self)
            with suppress(head.HeadLost):
                head.call(self._demand.withdraw)
                head.call(lambda: self._release([*self.cards, *self._starting]))

    @property
    def is_growing(self) -> bool:
        return bool(self._starting)

    def acquire(
        self,
        wait_s: float = 0.0,
        stop: threading.Event | None = None,
        on_wait: Callable[[], None] = lambda: None,
    ) -> list[dict[str, Any]]:
        """Opens as many GPUs as were requested, together, or raises an error that says what was found.

        Returns the manifest's entry for each GPU that may have been wanted and did not open.
        """
        began, stop, self._wait_s = time.monotonic(), stop or threading.Event(), wait_s
        self._starting = [idle_actors.take(model=key) or ActorSlot(model=key) for key in self.request.predict]
        while not head.call(lambda: self._try_to_acquire(time.monotonic() - began)):
            if wait_s and not (self._starting or self.cards):
                on_wait()
            if stop.wait(0.01 if self._starting else 0.1):
                raise KeyboardInterrupt
        found = [slot.card for slot in (*self.cards, *self._passed) if slot.card]
        check_agreement(found)
        if self.request.predict:
            return []
        held = [] if len(self.cards) == self.request.max_gpus else head.call(self._held_by_others)
        if len(self.cards) < self.request.min_gpus:
            raise Unavailable(head.call(lambda: self._refusal(found, held)))
        one_for_each_node = {slot.node: slot for slot in self.cards}.values()
        head.call(lambda: [slot.precompile_control() for slot in one_for_each_node])
        return self.report_failures(held)

    def replies(
        self, timeout_s: float, slots: Iterable[ActorSlot] | None = None
    ) -> list[tuple[ActorSlot, Any]]:
        """The replies that have come, after at most `timeout_s` for the first. A late one is a `Failure`."""
        now = time.monotonic()
        calls = {slot.call: slot for slot in (self.cards if slots is None else slots) if slot.call}
        ready, others = ray.wait(list(calls), timeout=timeout_s)
        if ready and others:
            more, others = ray.wait(others, num_returns=len(others), timeout=0)
            ready += more
        replies = [(calls[call], calls[call].receive(call)) for call in ready]
        for slot in map(calls.__getitem__, others):
            if slot.is_opening and self._is_lost(slot):  # Ray would wait for the node for ever
                replies.append((slot, NODE_LOST))
            elif now > slot.deadline:
                replies.append((slot, TOO_SLOW if slot.is_opening else SILENT))
        for slot, _ in replies:
            slot.call = None
        return replies

    def poll(self, timeout_s: float = 0.0) -> None:
        """Looks at the cluster's nodes, and moves each starting slot on a step."""
        self.nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        if ray.get_runtime_context().get_node_id() not in self.nodes:
            raise head.HeadLost("the Ray head has given up on this driver's own node")
        for slot in [slot for slot in self.cards if not slot.actor]:  # the scheduler has retired it
            self.pass_over(slot)
            if self.request.max_gpus:  # a GPU that there was no room for may be wanted now
                self._passed.clear()
        for slot in [slot for slot in self._starting if not slot.call]:
            if not slot.reservation or reservations.is_granted(slot.reservation):
                self._open(slot)
            elif time.monotonic() > slot.deadline:  # another job was quicker
                self._release([slot])
        for slot, reply in self.replies(timeout_s, self._starting):
            self._on_opened(slot, reply)
        self._passed = [slot for slot in self._passed if not self._is_lost(slot)]

    def reserve_more(self, *, is_starved: bool) -> None:
        """Reserves the free GPUs that there is room for. A run that waits asks an autoscaler for the rest."""
        if self.request.predict:
            return
        self._reserve()
        missing = self.request.max_gpus - len(self.cards) if self.request.max_gpus else int(is_starved)
        self._ask_autoscaler(0 if self._starting else missing)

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
        request, opened = self.request, len(self.cards)
        for slot in self._passed:
            if slot.failure and (request.predict or slot.failure.cause is Cause.MACHINE):  # it lacks tcsweep
                raise Unavailable(slot.failure.message)
        if request.predict:
            return not self._starting
        has_enough = opened >= request.min_gpus and (opened == request.max_gpus or age_s > RESERVE_LIMIT_S)
        if not (self._starting or has_enough):
            self._reserve_together()
        if self._starting:
            return False
        untried = self._untried().total()
        if opened >= request.min_gpus:
            return has_enough or not untried
        if any(other.cards or other.is_growing for other in _pools.copy() - {self}):
            self._freeing_at = time.monotonic()  # runs in threads of one program take turns, however long
        may_be_freed = time.monotonic() - self._freeing_at <= RESERVE_LIMIT_S
        if age_s >= self._wait_s and not (may_be_freed and opened + untried >= request.min_gpus):
            return True
        self._release(list(self.cards))  # two runs that each held a part would wait for each other
        self._ask_autoscaler(request.min_gpus)
        return False

    def _reserve_together(self) -> None:
        """Reserves nothing unless that brings the run to its minimum, as far as can be told unopened."""
        missing = max(self.request.min_gpus - len(self.cards), 1)
        if self._free().total() < missing:
            return
        self._demand.withdraw()
        with reservations.cluster_lock():
            if self._free().total() >= missing:
                self._reserve()
            groups = [slot.reservation for slot in self._starting if slot.reservation]
            reservations.await_all(groups)
            if len(self.cards) + sum(map(reservations.is_granted, groups)) < self.request.min_gpus:
                self._release(list(self._starting))

    def _reserve(self) -> None:
        """Reserves free GPUs. A node with one passed over comes last, and whole: Ray may give that again."""
        free, idle, passed = self._free(), idle_actors.gpus_by_node(), _count_by_node(self._passed)
        room = free.total()
        if self.request.max_gpus:
            room = self.request.max_gpus - len(self.cards) - len(self._starting)
        for node in sorted(free, key=lambda node: (node in passed, -idle[node], -free[node])):
            if room <= 0:
                break
            self._passed = [slot for slot in self._passed if slot.node != node]
            for _ in range(passed[node] + free[node] if node in passed else min(free[node], room)):
                slot = idle_actors.take(node) or ActorSlot(node, self._host(node), reservations.reserve(node))
                slot.deadline = time.monotonic() + reservations.GRANT_LIMIT_S
                self._starting.append(slot)
            room -= free[node]

    def _ask_autoscaler(self, gpus: int) -> None:
        if not self._wait_s:
            return
        if gpus:  # a program that waits for GPUs holds no idle ones
            idle_actors.release_gpus()
        self._demand.state(gpus, avoid={slot.node for slot in self._passed})

    def _open(self, slot: ActorSlot) -> None:
        factory = partial(open_predictor, slot.model) if slot.model else self._device
        if self._workload and not self._workload.is_builtin:
            factory = partial(open_with, self._workload, factory)
        slot.open(factory, self._timeout_s, session.folder_for_actors())

    def _on_opened(self, slot: ActorSlot, reply: Card | Failure | None) -> None:
        self._freeing_at = time.monotonic()
        if isinstance(reply, Card):
            slot.card = reply
            if not self.request.wants(reply):
                self.pass_over(slot)
            elif len(self.cards) == self.request.max_gpus:
                self._release([slot])
            else:
                self._starting.remove(slot)
                self.cards[slot] = reply
        elif slot.is_reused or (reply is TOO_SLOW and self._wait_s and slot.tries == 1):
            self._open(slot)
        else:
            slot.failure = reply
            self.pass_over(slot)

    def _release(self, slots: Collection[ActorSlot]) -> None:
        for slot in slots:
            self.cards.pop(slot, None)
            slot.release()
        self._starting = [slot for slot in self._starting if slot not in slots]

    def _untried(self) -> Counter[str]:
        """By node, the GPUs that this run neither holds nor has passed over."""
        return self._gpus() - _count_by_node([*self.cards, *self._starting, *self._passed])

    def _free(self) -> Counter[str]:
        """Of the untried GPUs, those that no other job holds."""
        unheld = Counter(private_api.free_gpus()) + idle_actors.gpus_by_node()
        return self._untried() & (unheld - _count_by_node(self._passed))

    def _held_by_others(self) -> list[ActorSlot]:
        """A slot that failed, for each untried GPU that another job holds."""
        held = self._untried() - self._free()
        return [ActorSlot(node, self._host(node), failure=HELD) for node in held.elements()]

    def _refusal(self, found: Sequence[Card], held: Sequence[ActorSlot]) -> str:
        gpus, free = self._gpus().total(), self._free().total()
        if gpus < self.request.min_gpus:
            supply = f"the cluster has {gpus} on {len(self.nodes)} node(s)"
        else:
            kinds = filter(None, [inventory(found), f"{free} free GPU(s)" if free else ""])
            supply = f"found {' and '.join(kinds) or 'none that works'}"
        waited = f" and waited {self._wait_s:g} s" if self._wait_s else ""
        parts = [f"asked for {self.request.text}{waited}, but {supply}"]
        if not gpus:
            parts.append(NO_GPU_HINT)
        parts += _in_words(_count_failures([*self._passed, *held]))
        if not self._wait_s:
            parts.append("--wait SECONDS waits for GPUs")
        return "; ".join(parts)

    def _gpus(self) -> Counter[str]:
        return Counter({key: int(node["Resources"].get("GPU", 0)) for key, node in self.nodes.items()})

    def _host(self, node: str) -> str:
        return self.nodes[node]["NodeManagerHostname"]

    def _is_lost(self, slot: ActorSlot) -> bool:
        return bool(slot.node) and slot.node not in self.nodes


def _count_by_node(slots: Iterable[ActorSlot]) -> Counter[str]:
    return Counter(slot.node for slot in slots)


def _count_failures(slots: Iterable[ActorSlot]) -> Counter[tuple[str, Failure]]:
    return Counter((slot.host, slot.failure) for slot in slots if slot.failure)


def _in_words(failures: Counter[tuple[str, Failure]]) -> list[str]:
    return [f"{count} GPU(s) on {host}: {failure.message}" for (host, failure), count in failures.items()]


def check_agreement(cards: Sequence[Card]) -> None:
    """Checks that all actors run this driver's tcsweep, in one build, and that no two hold the same GPU."""
    ours = version("tcsweep")
    holders: dict[str, Card] = {}
    for card in cards:
        if card.tcsweep_version != ours:
            raise Unavailable(f"this driver has tcsweep {ours}, but {card.host} has {card.tcsweep_version}")
        if card.kernels_hash != cards[0].kernels_hash:
            found = ", ".join(f"{one.kernels_hash} on {one.host}" for one in (cards[0], card))
            raise Unavailable(f"the nodes have different builds of tcsweep {ours}: kernels_hash is {found}")
        first = holders.setdefault(card.gpu_uuid, card) if card.gpu_uuid else card
        if first is not card:
            raise Unavailable(
                f"two actors hold the card {card.gpu_uuid}, one on {first.host} and one on {card.host}; "
                "give each Ray node its own GPUs, and no more than it has"
            )
