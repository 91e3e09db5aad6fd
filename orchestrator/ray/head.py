"""Calls to Ray that end when the head does. Ray's own wait for it, and then end the process with code 1."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ...kernels.errors import Unavailable

T = TypeVar("T")

SILENCE_S = 30.0  # half of Ray's `gcs_rpc_server_reconnect_timeout_s`
_LOST = "the Ray head is lost"

lost = threading.Event()  # until the next session begins


class HeadLost(Unavailable):
    """This driver can do no more on its cluster."""


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def call(work: Callable[[], T], meanwhile: Callable[[], None] = lambda: None) -> T:
    """Does short work on Ray, in a thread that can be given up. `meanwhile` runs each second of it."""
    from ray.exceptions import GetTimeoutError, RpcError

    if lost.is_set():
        raise HeadLost(_LOST)
    answer: Future[T] = Future()

    def attempt() -> None:
        try:
            answer.set_result(work())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()  # an executor's would keep the process from ending
    for _ in range(round(SILENCE_S)):  # counted, so that a driver that was suspended blames no head
        if wait([answer], timeout=1).done:
            if isinstance(answer.exception(), GetTimeoutError | RpcError):
                break
            return answer.result()
        meanwhile()
    lost.set()
    raise HeadLost(_LOST)
