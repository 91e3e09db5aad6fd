"""The cards that a run begins with: as many as it asked for, together, or else a refusal that says why."""

import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

import ray

from ...kernels.errors import Unavailable
from ...results.store.manifest import unopened_card
from ...workers.actor import Cause, DeviceFactory
from ...workers.device import Card
from ..errors import NO_GPU_HINT, CardWarning
from . import head, idle_actors
from .allocator import NO_ACTOR, GpuAllocator, settle
from .pool import OPEN_LIMIT_S, REOPEN_LIMIT_S, ActorSlot, rest
from .session import holding_s

RESERVE_LIMIT_S = 8.0  # Ray takes a few seconds to free the GPUs of a job that has just ended
WAIT_HINT = "--wait SECONDS waits for GPUs"

_recruiters: set[GpuAllocator] = set()  # of all this process's runs


@contextmanager
def actors_for_models(factories: Sequence[DeviceFactory], timeout_s: float) -> Iterator[list[ActorSlot]]:
    slots = [_slot_for_model(factory) for factory in factories]
    try:
        _open_together(slots, timeout_s)
        _open_together([slot for slot in slots if slot.is_reused and not slot.card], timeout_s)
        if failed := next((slot for slot in slots if not slot.card), None):
            raise Unavailable((failed.failure or NO_ACTOR).message)
        _check_agreement([slot.card for slot in slots if slot.card])
        names = {slot.card.gpu_name for slot in slots if slot.card}
        idle_actors.release(lambda spare: not spare.reservation and spare.rests_as in names)  # superseded
        yield list(slots)
        _keep_for_next_run(slots)
    finally:
        with suppress(head.HeadLost):
            head.ask(lambda: [slot.release() for slot in slots])


def _slot_for_model(factory: DeviceFactory) -> ActorSlot:
    return idle_actors.take(lambda slot: not slot.reservation and slot.suits(factory)) or ActorSlot(factory)


def _open_together(slots: Sequence[ActorSlot], timeout_s: float) -> None:
    answers = {slot.open(timeout_s): slot for slot in slots}
    limit_s = REOPEN_LIMIT_S if all(slot.is_reused for slot in slots) else OPEN_LIMIT_S
    for answer in ray.wait(list(answers), num_returns=len(answers), timeout=limit_s)[0]:
        settle(answers[answer], answer)


def _keep_for_next_run(slots: list[ActorSlot]) -> None:
    """Inside `cluster()`, it moves the slots that have an actor from the list to the spares."""
    if (hold_s := holding_s()) and (manned := [slot for slot in slots if slot.actor]):
        with suppress(head.HeadLost):
            head.ask(lambda: rest(manned))
            slots[:] = [slot for slot in slots if slot not in manned]
            idle_actors.keep(manned, hold_s)


@contextmanager
def recruiting(
    factory: DeviceFactory, timeout_s: float, most: int | None, wanted: Callable[[Card], bool] | None
) -> Iterator[GpuAllocator]:
    recruiter = GpuAllocator(factory, timeout_s, most, wanted)
    _recruiters.add(recruiter)
    try:
        yield recruiter
        _keep_for_next_run(recruiter.taken)
    finally:
        _recruiters.remove(recruiter)
        with suppress(head.HeadLost):
            head.ask(recruiter.close)


@contextmanager
def actors_on_cards(
    factory: DeviceFactory,
    timeout_s: float,
    count: int | None,
    wanted: Callable[[Card], bool] | None,
    asked: str,
    unopened: list[dict[str, Any]] | None = None,
) -> Iterator[list[ActorSlot]]:
    """Actors on `count` of the `wanted` cards, or on all of them, for a caller that takes no more later."""
    with recruiting(factory, timeout_s, count, wanted) as recruiter:
        left_out = gather(recruiter, count or 1, asked)
        if unopened is not None:
            unopened += left_out
        yield list(recruiter.taken)


def gather(
    recruiter: GpuAllocator,
    least: int,
    asked: str,
    wait_s: float = 0.0,
    stop: threading.Event | None = None,
    on_wait: Callable[[], None] = lambda: None,
) -> list[dict[str, Any]]:
    """Waits until the recruiter has taken `least` cards or more. `asked` words that for a refusal.

    Returns the manifest's entry for each card that may have been wanted and did not open.
    """
    began, stop = time.monotonic(), stop or threading.Event()
    recruiter.is_patient = wait_s > 0
    while not head.ask(lambda: _advance(recruiter, least, time.monotonic() - began, wait_s)):
        if wait_s and not (recruiter.busy or recruiter.taken):
            on_wait()
        if stop.wait(0.01 if recruiter.busy else 0.1):
            raise KeyboardInterrupt
    taken = recruiter.taken
    is_full = len(taken) == recruiter.most
    slots = [*taken, *(slot for passed in recruiter.passed.values() for slot in passed)]
    slots += [] if is_full else head.ask(recruiter.held)
    found = [slot.card for slot in slots if slot.card]
    if recruiter.lacking:
        raise Unavailable(recruiter.lacking)
    _check_agreement(found)
    failures = Counter((slot.host, slot.failure.message) for slot in slots if slot.failure)
    problems = [f"{number} GPU(s) on {host}: {why}" for (host, why), number in failures.items()]
    if len(taken) < least:
        waited = f" and waited {wait_s:g} s" if wait_s else ""
        refusal = f"asked for {asked}{waited}, but {head.ask(lambda: _supply(recruiter, least, found))}"
        raise Unavailable("; ".join([refusal, *problems, *([] if wait_s else [WAIT_HINT])]))
    for problem in problems:
        warnings.warn(f"going on without {problem}", CardWarning, stacklevel=1)
    head.ask(lambda: [slot.prepare_control() for slot in {slot.node: slot for slot in taken}.values()])
    return _unopened(slots, taken)


def inventory(cards: Iterable[Card]) -> str:
    return ", ".join(f"{count} × {name}" for name, count in Counter(card.gpu_name for card in cards).items())


def _advance(recruiter: GpuAllocator, least: int, age_s: float, wait_s: float) -> bool:
    """One step. True once the recruiter has what it is going to get."""
    recruiter.poll()
    taken = len(recruiter.taken)
    will_do = taken >= least and (taken == recruiter.most or age_s > RESERVE_LIMIT_S)
    if not (recruiter.busy or recruiter.lacking or will_do):
        recruiter.reserve_together(least)
    if recruiter.busy or recruiter.lacking:
        return not recruiter.busy
    untried = recruiter.untried().total()
    if taken >= least:
        return will_do or not untried
    if any(other.taken or other.busy for other in _recruiters.copy() - {recruiter}):
        recruiter.hopeful_at = time.monotonic()  # runs in threads of one program take turns, however long
    could_be_freed = taken + untried >= least and time.monotonic() - recruiter.hopeful_at <= RESERVE_LIMIT_S
    if age_s >= wait_s and not could_be_freed:
        return True
    recruiter.let_go()  # two runs that each held a part would wait for each other
    recruiter.demand(least if wait_s else 0)
    return False


def _supply(recruiter: GpuAllocator, least: int, found: Sequence[Card]) -> str:
    if (gpus := sum(map(recruiter.gpus, recruiter.nodes))) < least:
        return f"the cluster has {gpus} on {len(recruiter.nodes)} node(s){'' if gpus else f'; {NO_GPU_HINT}'}"
    free = recruiter.free().total()
    kinds = filter(None, [inventory(found), f"{free} free GPU(s)" if free else ""])
    return f"found {' and '.join(kinds) or 'none that works'}"


def _check_agreement(cards: Sequence[Card]) -> None:
    """All run this driver's tcsweep, in one build, and each holds a card of its own."""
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
                f"two actors hold the card {card.gpu_uuid}, one on {first.host} and one on {card.host}; "
                "give each Ray node its own GPUs, and no more than it has"
            )


def _unopened(slots: Sequence[ActorSlot], suitable: Sequence[ActorSlot]) -> list[dict[str, Any]]:
    """A card that did not open cannot say whether it was wanted, so the others of its node speak for it."""
    unwanted = {slot.node for slot in slots if slot.card} - {slot.node for slot in suitable}
    return [
        unopened_card(slot.host, slot.failure.message, bug=slot.failure.cause is Cause.BUG)
        for slot in slots
        if slot.failure and slot.node not in unwanted
    ]
