"""A Ray node that listens on loopback, contacts nothing, and dies with the process that started it.

`ray.init()` cannot be all three: its dashboard process asks the cloud metadata address which cloud
this is, even with usage statistics off, and its agents outlive a killed driver by a minute. So this
file is also run as a program, the keeper, which starts the node without that process and kills all
of it when its standard input closes. It watches that input before it imports Ray, which is slow.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from queue import SimpleQueue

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
    """The keeper of one node, as its starter sees it. It imports Ray, and then waits for `start_node`."""

    def __init__(self, env: dict[str, str]) -> None:
        self.env, self._log = env, tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self.keeper = subprocess.Popen(
            [sys.executable, "-Pm", __name__],
            env=env,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # a terminal's Ctrl-C is for the driver, which still has rows to store
        )

    @cached_property
    def address(self) -> str:
        assert self.keeper.stdout
        if line := self.keeper.stdout.readline():
            return line.decode().strip()
        self._log.seek(0)
        raise ChildProcessError(self._log.read().decode(errors="replace").strip().rpartition("\n")[2])

    def tell(self, line: str) -> None:
        assert self.keeper.stdin
        with suppress(BrokenPipeError, ValueError):
            self.keeper.stdin.write(f"{line}\n".encode())

    def stop(self) -> None:
        # A line, not only the end of the file: a forked child of this process may hold the pipe too.
        with self.keeper:
            self.tell("")
        self._log.close()


_ahead: list[LocalNode] = []


@contextmanager
def keeper_ahead() -> Iterator[None]:
    """Starts a keeper early, for a program that will probably want a node once it has checked its input."""
    _ahead.append(LocalNode(_environment({})))
    try:
        yield
    finally:
        while _ahead:
            _ahead.pop().stop()


def start_node(
    *, gpus: int, workers: int, head: str | None = None, env: Mapping[str, str] | None = None
) -> LocalNode:
    """Starts a node in the background; its `address` waits for it. With `head`, it joins that cluster.

    Ray starts `workers` processes ahead of the actors that will take them over.
    """
    wanted = _environment(env or {})
    node = _ahead.pop() if _ahead and _ahead[-1].env == wanted else LocalNode(wanted)
    node.tell(json.dumps({"gpus": gpus, "workers": workers, "head": head}))
    return node


def _environment(more: Mapping[str, str]) -> dict[str, str]:
    """Ray limits an actor's threads only once it is one, which is after NumPy has loaded."""
    return {"OMP_NUM_THREADS": "1", **os.environ, **_ENVIRONMENT, "RAY_TMPDIR": _short_tmpdir(), **more}


def _short_tmpdir() -> str:
    asked = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return asked if len(os.fsencode(asked)) <= _TMPDIR_BYTES else "/tmp"


def _kill_everything() -> None:
    """Workers move to process groups of their own, so a signal to this group would miss them."""
    import psutil

    deadline = time.monotonic() + _KILL_LIMIT_S
    while (processes := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.02)
    os.killpg(0, signal.SIGKILL)


def _keep() -> None:
    options: SimpleQueue[bytes] = SimpleQueue()

    def watch_starter() -> None:
        with open(0, "rb", buffering=0, closefd=False) as starter:
            if line := starter.readline().strip():
                options.put(line)
                starter.read(1)
        _kill_everything()

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay this process's children
    # A batch system sends SIGTERM to every process of a job, and the driver needs Ray to wind up.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])  # Ray's processes inherit it
    watcher = threading.Thread(target=watch_starter)
    watcher.start()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        from .private_api import quiet_node

        node = quiet_node(**json.loads(options.get()))
        print(node.gcs_address, file=answer, flush=True)
        watcher.join()
    except Exception:
        traceback.print_exc()
    finally:
        _kill_everything()


if __name__ == "__main__":
    _keep()
