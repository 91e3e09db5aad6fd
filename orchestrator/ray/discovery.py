"""Finds the cards of a cluster and puts an actor on each. Only an actor can say what a GPU is."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util import placement_group

from ...kernels.errors import Unavailable
from ...results.store.manifest import unopened_card
from ...workers.actor import Cause, DeviceFactory, Trouble
from ...workers.device import Card
from ..errors import NO_GPU_HINT, CardWarning
from .crew import OPEN_LIMIT_S, ActorSlot, cause_of, explain

RESERVE_LIMIT_S = 8.0  # Ray takes a few seconds to free the GPUs of a job that has just ended


@contextmanager
def actors_for_models(factories: Sequence[DeviceFactory], timeout_s: float) -> Iterator[list[ActorSlot]]:
    slots = [ActorSlot(factory) for factory in factories]
    try:
        _open(slots, timeout_s)
        _check_agreement([slot.card for slot in slots if slot.card])
        if failure := next((slot.failure for slot in slots if slot.failure), None):
            raise Unavailable(failure.message)
        yield slots
    finally:
        _release(slots)


@contextmanager
def actors_on_cards(
    factory: DeviceFactory,
    timeout_s: float,
    count: int | None,
    wanted: Callable[[Card], bool] | None,
    asked: str,
    unopened: list[dict[str, Any]] | None = None,
) -> Iterator[list[ActorSlot]]:
    """Actors on `count` of the `wanted` cards, or on all of them. `asked` words that for a refusal.

    `unopened` is given the manifest's entry for each card that may have been wanted and did not open.
    """
    nodes = [node for node in ray.nodes() if node["Alive"]]
    gpus = [node for node in nodes for _ in range(int(node["Resources"].get("GPU", 0)))]
    if len(gpus) < (count or 1):
        hint = "" if gpus else f"; {NO_GPU_HINT}"
        raise Unavailable(f"asked for {asked}, but the cluster has {len(gpus)} on {len(nodes)} node(s){hint}")
    slots = [_reserve(factory, node) for node in gpus]
    try:
        suitable = _open_enough(slots, timeout_s, count or len(slots), wanted)
        found = [slot.card for slot in slots if slot.card]
        _check_agreement(found)
        failures = Counter((slot.host, slot.failure.message) for slot in slots if slot.failure)
        problems = [f"{number} GPU(s) on {host}: {why}" for (host, why), number in failures.items()]
        if len(suitable) < (count or 1):
            refusal = f"asked for {asked}, but found {inventory(found) or 'none that works'}"
            raise Unavailable("; ".join([refusal, *problems]))
        for problem in problems:
            warnings.warn(f"going on without {problem}", CardWarning, stacklevel=1)
        if unopened is not None:
            unopened += _unopened(slots, suitable)
        chosen = suitable[:count]
        _release(slot for slot in slots if slot not in chosen)
        for slot in {slot.node: slot for slot in chosen}.values():
            slot.prepare_control()
        yield chosen
    finally:
        _release(slots)


def inventory(cards: Iterable[Card]) -> str:
    return ", ".join(f"{count} × {name}" for name, count in Counter(card.gpu_name for card in cards).items())


def _reserve(factory: DeviceFactory, node: dict[str, Any]) -> ActorSlot:
    reservation = placement_group([{"GPU": 1}], bundle_label_selector=[{"ray.io/node-id": node["NodeID"]}])
    return ActorSlot(factory, node["NodeID"], node["NodeManagerHostname"], reservation)


def _await_reservations(slots: Sequence[ActorSlot], enough: int) -> list[ActorSlot]:
    deadline = time.monotonic() + RESERVE_LIMIT_S
    while True:
        free = [slot for slot in slots if slot.is_reserved()]
        if len(free) >= enough or time.monotonic() > deadline:
            return free
        time.sleep(0.01)


def _open_enough(
    slots: Sequence[ActorSlot], timeout_s: float, count: int, wanted: Callable[[Card], bool] | None
) -> list[ActorSlot]:
    """The slots with a wanted card. Where any card will do, no more than `count` are opened."""
    free = _await_reservations(slots, enough=len(slots) if wanted else count)
    busy = [slot for slot in slots if slot not in free]
    suitable: list[ActorSlot] = []
    while free and len(suitable) < count:
        batch = len(free) if wanted else count - len(suitable)
        opening, free = free[:batch], free[batch:]
        _open(opening, timeout_s)
        suitable += [slot for slot in opening if slot.card and (not wanted or wanted(slot.card))]
    for slot in busy if len(suitable) < count else ():
        slot.failure = Trouble(Cause.MACHINE, "held by another Ray job")
    return suitable


def _open(slots: Sequence[ActorSlot], timeout_s: float) -> None:
    """Gives each slot its card or its failure."""
    answers = [slot.open(timeout_s) for slot in slots]
    ready, _ = ray.wait(answers, num_returns=len(answers), timeout=OPEN_LIMIT_S)
    for slot, answer in zip(slots, answers, strict=True):
        if answer not in ready:
            slot.failure = Trouble(Cause.DEATH, f"no actor started in {OPEN_LIMIT_S:g} s")
            continue
        try:
            slot.card = ray.get(answer)
        except RayError as error:
            if _cannot_load(error):
                ours = f"this driver has tcsweep {version('tcsweep')}"
                cause = str(error).strip().splitlines()[-1]
                raise Unavailable(f"{ours}, which {slot.host} lacks: {cause}") from None
            slot.failure = Trouble(cause_of(error), explain(error))


def _cannot_load(error: RayError) -> bool:
    """Whether the node could not import the actor or its arguments."""
    if isinstance(error, RayTaskError):
        return not isinstance(error.cause, Unavailable) and "No module named 'tcsweep" in str(error)
    return isinstance(error, RayActorError) and error.actor_init_failed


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


def _release(slots: Iterable[ActorSlot]) -> None:
    for slot in slots:
        slot.release()
