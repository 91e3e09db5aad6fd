"""The command line. Each command parses, calls one library function and prints.

This module imports next to nothing, so that Ctrl-C is handled from the start. Command modules import Ray,
CuPy, DuckDB, pandas and the chart libraries inside the commands that use them, which keeps `--help` and
`plan` quick.
"""

import atexit
import gc
import os
import resource
import sys
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import Any, NoReturn

from ..driver.signals import ClosableStream, on_stop_signals

UNAVAILABLE, INTERRUPTED = 3, 130  # of `Exit`, which is slow to import
M_ARENA_MAX = -8  # of glibc's malloc.h


def _interrupt(_: int, frame: FrameType | None) -> None:
    """Ends the command. An import may swallow a KeyboardInterrupt or turn it into an ImportError, so
    there the process just exits. A driver with rows to store has a handler of its own."""
    while frame:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            os._exit(INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt


def main() -> None:
    # The last collection would walk all of pandas and Ray, for 0.3 s. Triton reports leaks without it.
    atexit.register(lambda: "triton" in sys.modules or gc.freeze())
    streams: list[Any] = [ClosableStream(sys.stdout), ClosableStream(sys.stderr)]
    sys.stdout, sys.stderr = streams
    _reserve_few_addresses()
    with on_stop_signals(_interrupt):
        try:
            with _ray_ahead():
                _run_command()
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except Exception as error:
            _end_with(error)


def _reserve_few_addresses() -> None:
    """Under `ulimit -v`, keeps allocators and thread pools from reserving gigabytes that they never use."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        import ctypes

        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
        lean = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        os.environ.update(lean | dict(os.environ))


def _end_with(error: Exception) -> NoReturn:
    """Never exits 1, which says that something was judged. It imports nothing, since memory may be short."""
    if isinstance(error, OSError | MemoryError | ImportError):
        cause = " ".join(str(error).split()) or "out of memory"
        print(f"error: this machine cannot do it: {cause}", file=sys.stderr)
    else:
        sys.excepthook(type(error), error, error.__traceback__)
        print("error: tcsweep itself broke; please report the lines above", file=sys.stderr)
    sys.exit(UNAVAILABLE)


def _ray_ahead() -> AbstractContextManager[None]:
    """The embedded node's Ray loads while this process does, which takes about as long."""
    has_no_node = any(word.startswith(("--address", "--help")) for word in sys.argv)
    if sys.argv[1:2] != ["run"] or has_no_node or "RAY_ADDRESS" in os.environ:
        return nullcontext()
    from ..ray.embedded import keeper_ahead

    return keeper_ahead()


def _run_command() -> None:
    from ...kernels.errors import TcsweepError
    from .application import app
    from .output import ERROR, print_note

    try:
        app()
    except TcsweepError as error:
        print_note(str(error), ERROR)
        sys.exit(error.exit_code)
    finally:
        sys.stdout.flush()  # here, where a full disk still gets its message
