"""The command line. Each command parses, calls one library function and prints.

This module imports next to nothing, so that Ctrl-C is handled from the start. Command modules import Ray,
CuPy, DuckDB, pandas and the chart libraries inside the commands that use them, which keeps `--help` and
`plan` quick.
"""

import atexit
import gc
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import FrameType
from typing import Any

from ..driving.terminal import Forgiving, on_stop_signals

INTERRUPTED = 130


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(".application", __name__).app


def _interrupt(_: int, frame: FrameType | None) -> None:
    """An import may swallow a KeyboardInterrupt or turn it into an ImportError, so there the process just
    ends. A driver with rows to store has a handler of its own."""
    while frame:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            os._exit(INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt


def main() -> None:
    atexit.register(gc.freeze)  # or the last collection would walk all of pandas and Ray, for 0.3 s
    streams: list[Any] = [Forgiving(sys.stdout), Forgiving(sys.stderr)]
    sys.stdout, sys.stderr = streams
    with on_stop_signals(_interrupt):
        try:
            with _ray_ahead():
                _run_command()
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)


def _ray_ahead() -> AbstractContextManager[None]:
    """The embedded node's Ray loads while this process does, which takes about as long."""
    has_no_node = any(word.startswith(("--address", "--help")) for word in sys.argv)
    if sys.argv[1:2] != ["run"] or has_no_node or "RAY_ADDRESS" in os.environ:
        return nullcontext()
    from ..ray.node import keeper_ahead

    return keeper_ahead()


def _run_command() -> None:
    from ...kernels.errors import TcsweepError
    from .application import app
    from .output import print_error

    try:
        app()
    except TcsweepError as error:
        print_error(str(error))
        sys.exit(error.exit_code)
