"""The actors that wait between the runs of one `cluster()`, each still on its card."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from . import head

if TYPE_CHECKING:
    from .pool import ActorSlot

_WATCH_S = 0.5

_changing = threading.RLock()
_spares: "dict[ActorSlot, float]" = {}  # each with the time at which it is let go
_is_watched = threading.Event()


def keep(slots: "Iterable[ActorSlot]", hold_s: float) -> None:
    with _changing:
        _spares.update(dict.fromkeys(slots, time.monotonic() + hold_s))
        if not _is_watched.is_set():
            _is_watched.set()
            threading.Thread(target=_watch, name="spares", daemon=True).start()


def take(fits: "Callable[[ActorSlot], bool]") -> "ActorSlot | None":
    with _changing:
        if slot := next(filter(fits, _spares), None):
            del _spares[slot]
        return slot


def cards_by_node() -> Counter[str]:
    with _changing:
        return Counter(slot.node for slot in _spares if slot.reservation)


def release(chosen: "Callable[[ActorSlot], bool]" = lambda _: True) -> None:
    with _changing, suppress(head.HeadLost):
        slots = list(iter(lambda: take(chosen), None))
        if slots and head.is_connected():
            head.ask(lambda: [slot.release() for slot in slots])


def release_cards() -> None:
    """A prediction's actor holds none, and stays."""
    release(lambda slot: slot.reservation is not None)


def _watch() -> None:
    """An idle card goes back as soon as anything waits in Ray for a GPU, be it this program's own task."""
    from . import private

    while True:
        time.sleep(_WATCH_S)
        with _changing:  # which keeps the session open
            if cards_by_node() and head.is_connected() and private.is_a_gpu_awaited(_WATCH_S):
                release_cards()
            release(lambda slot: _spares[slot] <= time.monotonic())
            if not _spares:
                _is_watched.clear()
                return
