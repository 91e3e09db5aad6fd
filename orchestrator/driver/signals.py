"""What a terminal or a batch system can do to a driver: tell it to stop, or go away under it."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO


@contextmanager
def on_stop_signals(handler: Callable[..., Any]) -> Iterator[None]:
    """Handles Ctrl-C, SIGTERM and SIGHUP alike. Under `nohup`, SIGHUP stays ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, former in before.items():
            signal.signal(number, signal.SIG_DFL if former is None else former)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds a signal to stop back until the block ends. A second one takes effect at once."""
    came: list[int] = []

    def note(number: int, _: object) -> None:
        if came:
            raise KeyboardInterrupt
        came.append(number)

    try:
        with on_stop_signals(note):
            yield
    finally:
        if came:
            signal.raise_signal(came[0])


class ClosableStream:
    """A stream whose reader may leave. A closed terminal or pipe must not change how a command ends."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._discarding_on_error(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._discarding_on_error(self._stream.flush)

    def _discarding_on_error(self, act: Callable[..., object], *arguments: str) -> None:
        try:
            act(*arguments)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())  # else Python's last flush makes it exit 120
            if error.errno not in (errno.EIO, errno.EPIPE) and self._stream is not sys.__stderr__:
                raise
