"""Finds the cards of a cluster and seats an actor on each. Only an actor can say what a GPU is."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.placement_group import placement_group, placement_group_table

from ...kernels.errors import Unavailable
from ...workers.actor import DeviceFactory
from ...workers.device import Card
from ..errors import NO_GPU_HINT, CardWarning
from .crew import OPEN_LIMIT_S, Seat, explain

RESERVE_LIMIT_S = 8.0  # Ray takes a few seconds to free the GPUs of a job that has just ended


@contextmanager
def seated_predictors(factories: Sequence[DeviceFactory], timeout_s: float) -> Iterator[list[Seat]]:
    seats = [Seat(factory) for factory in factories]
    try:
        _open(seats, timeout_s)
        if failure := next((seat.failure for seat in seats if seat.failure), None):
            raise Unavailable(failure)
        _check_agreement([seat.card for seat in seats if seat.card])
        yield seats
    finally:
        _release(seats)


@contextmanager
def seated_cards(
    factory: DeviceFactory,
    timeout_s: float,
    count: int | None,
    wanted: Callable[[Card], bool] | None,
    asked: str,
    unopened: list[dict[str, Any]] | None = None,
) -> Iterator[list[Seat]]:
    """Actors on `count` of the `wanted` cards, or on all of them. `asked` words that for a refusal.

    `unopened` is given the manifest's entry for each card that may have been wanted and did not open.
    """
    nodes = [node for node in ray.nodes() if node["Alive"]]
    total = sum(_gpus(node) for node in nodes)
    if not total or (count or 0) > total:
        hint = "" if total else f"; {NO_GPU_HINT}"
        raise Unavailable(f"asked for {asked}, but the cluster has {total} on {len(nodes)} node(s){hint}")
    seats = [_reserve(factory, node) for node in nodes for _ in range(_gpus(node))]
    try:
        free = _await_reservations(seats, enough=total if wanted or not count else count)
        busy = [seat for seat in seats if seat not in free]
        chosen: list[Seat] = []
        while free and len(chosen) < (count or total):
            batch = len(free) if wanted or not count else count - len(chosen)
            opening, free = free[:batch], free[batch:]
            _open(opening, timeout_s)
            chosen += [seat for seat in opening if seat.card and (not wanted or wanted(seat.card))]
        found = [seat.card for seat in seats if seat.card]
        _check_agreement(found)
        chosen = chosen[:count]
        for seat in busy if len(chosen) < (count or total) else ():
            seat.failure = "held by another Ray job"
        failed = [seat for seat in seats if seat.failure]
        counts = Counter((seat.host, seat.failure) for seat in failed)
        problems = [f"{number} GPU(s) on {host}: {why}" for (host, why), number in counts.items()]
        if len(chosen) < (count or 1):
            refusal = f"asked for {asked}, but found {inventory(found) or 'none that works'}"
            raise Unavailable("; ".join([refusal, *problems]))
        for problem in problems:
            warnings.warn(f"going on without {problem}", CardWarning, stacklevel=1)
        if unopened is not None:
            # A card that did not open cannot say what it is, so the others of its node speak for it.
            other_models = {seat.node for seat in seats if seat.card} - {
                seat.node for seat in seats if seat.card and (not wanted or wanted(seat.card))
            }
            unopened += [
                {"host": seat.host, "reason": seat.failure, "gpu_uuid": None, "gpu_name": None}
                for seat in failed
                if seat.node not in other_models
            ]
        _release(seat for seat in seats if seat not in chosen)
        for seat in {seat.node: seat for seat in chosen}.values():
            seat.prepare_control()
        yield chosen
    finally:
        _release(seats)


def inventory(cards: Iterable[Card]) -> str:
    return ", ".join(f"{count} × {name}" for name, count in Counter(card.gpu_name for card in cards).items())


def _gpus(node: dict[str, Any]) -> int:
    return int(node["Resources"].get("GPU", 0))


def _reserve(factory: DeviceFactory, node: dict[str, Any]) -> Seat:
    reservation = placement_group([{"GPU": 1}], bundle_label_selector=[{"ray.io/node-id": node["NodeID"]}])
    return Seat(factory, node["NodeID"], node["NodeManagerHostname"], reservation)


def _is_reserved(seat: Seat) -> bool:
    return seat.reservation is not None and placement_group_table(seat.reservation)["state"] == "CREATED"


def _await_reservations(seats: Sequence[Seat], enough: int) -> list[Seat]:
    deadline = time.monotonic() + RESERVE_LIMIT_S
    while (
        len(free := [seat for seat in seats if _is_reserved(seat)]) < enough and time.monotonic() < deadline
    ):
        time.sleep(0.01)
    return free


def _open(seats: Sequence[Seat], timeout_s: float) -> None:
    """Gives each seat its card or its failure. Other software on a node is an error."""
    ours = version("tcsweep")
    waiting = {seat.open(timeout_s): seat for seat in seats}
    deadline = time.monotonic() + OPEN_LIMIT_S
    while waiting and (ready := ray.wait(list(waiting), timeout=max(deadline - time.monotonic(), 0))[0]):
        seat = waiting.pop(ready[0])
        try:
            card: Card = ray.get(ready[0])
        except RayError as error:
            if _cannot_load(error):
                cause = str(error).strip().splitlines()[-1]
                raise Unavailable(
                    f"this driver has tcsweep {ours}, which {seat.host} lacks: {cause}"
                ) from None
            seat.failure = explain(error)
            continue
        if card.tcsweep_version != ours:
            raise Unavailable(f"this driver has tcsweep {ours}, but {card.host} has {card.tcsweep_version}")
        seat.card = card
    for seat in waiting.values():
        seat.failure = f"no actor started in {OPEN_LIMIT_S:g} s"


def _check_agreement(cards: Sequence[Card]) -> None:
    builds = {card.kernels_hash: card.host for card in cards}
    if len(builds) > 1:
        found = ", ".join(f"{digest} on {host}" for digest, host in builds.items())
        raise Unavailable(f"the nodes have different builds of tcsweep: kernels_hash is {found}")
    holders: dict[str | None, Card] = {}
    for card in cards:
        if card.gpu_uuid and (first := holders.setdefault(card.gpu_uuid, card)) is not card:
            raise Unavailable(
                f"two actors hold the card {card.gpu_uuid}, one on {first.host} and one on {card.host}; "
                "give each Ray node its own GPUs, and no more than it has"
            )


def _cannot_load(error: RayError) -> bool:
    """Whether the node could not import the actor or its arguments."""
    if isinstance(error, RayTaskError):
        return not isinstance(error.cause, Unavailable) and "No module named 'tcsweep" in str(error)
    return isinstance(error, RayActorError) and error.actor_init_failed


def _release(seats: Iterable[Seat]) -> None:
    for seat in seats:
        seat.release()
