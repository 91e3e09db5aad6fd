"""Calls to Ray that end when the head does. Ray's own wait for it, and then end the process with code 1."""

import ctypes
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ...kernels.errors import Unavailable

T = TypeVar("T")

SILENCE_S = 30  # half of Ray's `gcs_rpc_server_reconnect_timeout_s`

lost = threading.Event()  # until the next session begins


class HeadLost(Unavailable):
    """This driver can do no more on its cluster."""


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def call(work: Callable[[], T], meanwhile: Callable[[], None] = lambda: None) -> T:
    """Does short work in the session. If that gets no answer, every later call fails at once."""
    from ray.exceptions import GetTimeoutError, RpcError

    try:
        if not lost.is_set():
            return within(SILENCE_S, work, meanwhile)
    except (TimeoutError, GetTimeoutError, RpcError):
        lost.set()
    raise HeadLost("the Ray head is lost")


def within(limit_s: int, work: Callable[[], T], meanwhile: Callable[[], None] = lambda: None) -> T:
    """Does the work in a thread that is given up after `limit_s`. `meanwhile` runs each second of it."""
    answer: Future[T] = Future()

    def attempt() -> None:
        try:
            answer.set_result(work())
        except BaseException as error:
            answer.set_exception(error)

    thread = threading.Thread(target=attempt, daemon=True)  # an executor's would keep the process from ending
    thread.start()
    for _ in range(limit_s):  # counted, so that a driver that was suspended blames no head
        if wait([answer], timeout=1).done:
            return answer.result()
        meanwhile()
    # The thread must end once it is back in Python: a call after `ray.shutdown` would start stock Ray.
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
    )
    raise TimeoutError(f"no answer in {limit_s} s")
