"""A Ray node that listens on loopback, contacts nothing, and dies with the process that started it.

`ray.init()` cannot be all three: its dashboard process asks the cloud metadata address which cloud
this is, even with usage statistics off, and its agents outlive a killed driver by a minute. So this
file is also run as a program, the keeper, which starts the node without that process and kills all
of it when its standard input closes. It watches that input before it imports Ray, which is slow.
"""

import ctypes
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil

from ...workers.cuda import nvml

# Ray reads these when it is imported.
_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: bind 127.0.0.1, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Workers start, and load the actor's code, while the driver joins.
    "RAY_enable_worker_prestart": "1",
    "RAY_preload_python_modules": "tcsweep.workers.actor",
}
_TMPDIR_BYTES = 32  # Ray adds about 70 for its sockets, whose paths end at 107
_KILL_LIMIT_S = 5  # a process inside a wedged GPU driver cannot be killed
_PR_SET_CHILD_SUBREAPER = 36


class LocalNode:
    """The keeper of one node, as its starter sees it. The node starts in the background."""

    def __init__(self, gpus: int | None = None, workers: int = 1, head: str | None = None) -> None:
        """By default it offers all visible GPUs. With `head`, it joins that cluster.

        Ray starts a process ahead for each GPU's actor, and at least `workers`.
        """
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self.keeper = subprocess.Popen(
            [sys.executable, "-Pm", __name__, json.dumps([gpus, workers, head])],
            env=_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # a terminal's Ctrl-C is for the driver, which still has rows to store
        )

    @cached_property
    def address(self) -> str:
        """Waits for the node."""
        if self.keeper.stdout and (line := self.keeper.stdout.readline()):
            return line.decode().strip()
        self._log.seek(0)
        raise ChildProcessError(self._log.read().decode(errors="replace").strip().rpartition("\n")[2])

    def stop(self) -> None:
        # A byte, not only the end of the file: a forked child of this process may hold the pipe too.
        with suppress(BrokenPipeError, ValueError), self._log, self.keeper:
            os.write(self.keeper.stdin.fileno(), b"\n")  # pyright: ignore[reportOptionalMemberAccess]


_ahead: list[LocalNode] = []


@contextmanager
def keeper_ahead() -> Iterator[None]:
    """Starts a node early, for a program that will probably want one once it has checked its input."""
    _ahead.append(LocalNode())
    try:
        yield
    finally:
        while _ahead:
            _ahead.pop().stop()


def start_node(gpus: int, workers: int) -> LocalNode:
    return _ahead.pop() if _ahead and gpus == len(nvml.visible_gpus()) else LocalNode(gpus, workers)


def _environment() -> dict[str, str]:
    # Ray keeps the token that guards a node in ~/.ray, and does not start if it cannot write it there.
    has_token = "RAY_AUTH_TOKEN_PATH" in os.environ or os.access(Path.home() / ".ray/auth_token", os.R_OK)
    if not (has_token or os.access(Path.home(), os.W_OK)):
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    tmpdir = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    # Ray limits an actor's threads only once it is one, which is after NumPy has loaded.
    env = {"OMP_NUM_THREADS": "1", "RAY_AUTH_MODE": "token", **os.environ, **_ENVIRONMENT}
    return env | {"RAY_TMPDIR": tmpdir if len(os.fsencode(tmpdir)) <= _TMPDIR_BYTES else "/tmp"}


def _kill_everything() -> None:
    """Workers move to process groups of their own, so a signal to this group would miss them."""
    deadline = time.monotonic() + _KILL_LIMIT_S
    while (processes := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.02)
    os.killpg(0, signal.SIGKILL)


def _keep(gpus: int | None, workers: int, head: str | None) -> None:
    def watch_starter() -> None:
        os.read(0, 1)
        _kill_everything()

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay this process's children
    # A batch system sends SIGTERM to every process of a job, and the driver needs Ray to wind up.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])  # Ray's processes inherit it
    watcher = threading.Thread(target=watch_starter)
    watcher.start()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        names = nvml.visible_gpus()
        if any("MIG-" in name for name in names):  # Ray hands each actor one of these names
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)
        from .private_api import QuietNode

        gpus = len(names) if gpus is None else gpus
        node = QuietNode(gpus, max(gpus, workers), head)
        print(node.gcs_address, file=answer, flush=True)
        watcher.join()
    except Exception:
        traceback.print_exc()
    finally:
        _kill_everything()


if __name__ == "__main__":
    _keep(*json.loads(sys.argv[1]))
