"""Connects this process to Ray: the caller's own session, a cluster at an address, or an embedded node."""

import os
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from logging import ERROR
from numbers import Real
from pathlib import Path
from urllib.parse import unquote

import psutil

from ...kernels.errors import BadInput, Unavailable
from ...workers.cuda.nvml import visible_gpus as local_gpus
from ..driver.signals import uninterrupted
from ..errors import NO_GPU_HINT, require
from ..request import GpuRequest
from . import head
from .embedded import start_node
from .settings import replaced

ANSWER_LIMIT_S = 5
JOIN_LIMIT_S = 30
HOLD_S = 600.0
# No environment is built for the actors under `uv run`, and Ray 2.53 keeps a tip about GPUs to itself.
_DRIVER_ENVIRONMENT = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}

# A process has one Ray session, which its threads share: the first in opens it, and the last out closes it.
_changing = threading.Lock()
_users: list[float] = []  # the `hold_s` of each
_opened = ExitStack()
_is_embedded = threading.Event()


def resolve_address(address: str | None, default: str | None = None) -> str | None:
    """Returns None for the embedded node. As in Ray, RAY_ADDRESS comes second and `local` overrides it."""
    address = address or os.environ.get("RAY_ADDRESS") or default
    return None if address in (None, "", "local") else address


def longest_hold_s() -> float:
    """How long an actor may wait for this process's next run."""
    return max(_users.copy(), default=0.0)


def folder_for_actors() -> Path | None:
    """An embedded node's actors follow this process's working folder, which may change between runs."""
    with suppress(FileNotFoundError):
        return Path.cwd() if _is_embedded.is_set() else None


def split_credentials(address: str) -> tuple[str, tuple[str, str] | None]:
    """The address as it may be stored and printed, and the user and password that it held."""
    found = re.fullmatch(r"(\w+://)?(.*)@(.*)", address, re.DOTALL)
    if not found:
        return address.partition("?")[0], None
    user, _, password = found[2].partition(":")
    return (found[1] or "") + found[3].partition("?")[0], (unquote(user), unquote(password))


def redact(address: str | None) -> str | None:
    return address and split_credentials(address)[0]


def is_job_server(address: str | None) -> bool:
    return (address or "").lower().startswith(("http://", "https://"))


@contextmanager
def cluster(
    address: str | None = None, *, gpus: int | None = None, workers: int = 1, hold_s: float = HOLD_S
) -> Iterator[None]:
    """Keeps one Ray session open, so that the runs inside share a start-up and their actors.

    An actor keeps its GPU for `hold_s` after a run, unless anything else waits in Ray for a GPU.
    Threads share the session. If Ray is already initialised, that session is used and left running. `gpus`
    overrides the number of GPUs that an embedded node offers, and `workers` is how many actors it
    should expect.
    """
    if not (isinstance(hold_s, Real) and hold_s >= 0):
        raise BadInput(f"hold_s must be 0 or more seconds, not {hold_s!r}")
    require("ray")
    with _changing:
        if not head.is_connected():
            address = redact(resolve_address(address))  # only a job server asks for a password
            with replaced(os.environ, **_DRIVER_ENVIRONMENT):
                _opened.enter_context(_session(address) if address else _embedded(gpus, workers))
        if not _users:
            head.lost.clear()
        _users.append(hold_s)
    try:
        yield
    finally:
        with _changing:
            _users.remove(hold_s)
            try:
                if not longest_hold_s():
                    release_idle_actors()
            finally:
                if not _users:
                    _opened.close()


def connect(
    address: str | None, request: GpuRequest, hint: str = NO_GPU_HINT
) -> AbstractContextManager[None]:
    """One run's session. It refuses to start an embedded node that could not meet the request."""
    require("ray")
    if not (request.predict or resolve_address(address) or head.is_connected()):
        gpus = len(local_gpus())
        if not gpus:
            raise Unavailable(f"found no NVIDIA GPU on this machine; {hint}")
        if gpus < request.min_gpus:
            raise Unavailable(f"asked for {request.text}, but this machine has {gpus}")
    return cluster(address, workers=len(request.predict), hold_s=0)


def release_idle_actors() -> None:
    if "ray" in sys.modules:  # else there are none, and it is slow to import
        from .actors import idle_actors

        idle_actors.release()


@contextmanager
def _embedded(gpus: int | None, workers: int) -> Iterator[None]:
    with ExitStack() as stack:
        node = start_node(len(local_gpus()) if gpus is None else gpus, workers)
        stack.callback(node.stop)
        try:
            from .private_api import driver_settings  # imports Ray, while the node starts

            stack.enter_context(driver_settings())
            stack.enter_context(_session(node.address, is_users=False))
        except (ChildProcessError, ImportError) as error:
            hint = "it was tested with Ray 2.53 to 2.61"
            raise Unavailable(f"the embedded Ray node did not start ({hint}): {error}") from None
        _is_embedded.set()
        stack.callback(_is_embedded.clear)
        yield


@contextmanager
def _session(address: str, *, is_users: bool = True) -> Iterator[None]:
    """Joins and leaves uninterrupted, since Ray would else crash the process at its exit."""
    import ray
    from ray.exceptions import RayError

    try:
        try:
            if is_users:
                _require_node(address)
            with uninterrupted():  # outside the main thread Ray leaves SIGTERM alone, on which it would exit
                head.within(JOIN_LIMIT_S, lambda: ray.init(address, logging_level=ERROR, log_to_driver=False))
        except (OSError, RuntimeError, RayError) as error:
            cause = str(error) or error.__context__
            raise Unavailable(f"cannot join a Ray cluster at {address}: {cause}") from None
        yield
    finally:
        with uninterrupted():
            ray.shutdown()


def _require_node(address: str) -> None:
    """Finds in seconds what `ray.init` finds after minutes of retries."""
    if address != "auto":
        found = re.fullmatch(r"\[?([^/\]]+)]?:(\d+)", address)
        if not found or int(found[2]) >= 2**16:
            raise BadInput(
                f"the Ray address {address!r} is not HOST:PORT, `auto` or `local`; "
                "the driver runs on a node, where `tcsweep submit --address http://HEAD:8265` puts it"
            )
        socket.create_connection((found[1], int(found[2])), ANSWER_LIMIT_S).close()
    for _ in range(ANSWER_LIMIT_S):
        if any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
            return
        time.sleep(1)  # the node may be starting
    raise ConnectionError("this machine is not one of its nodes; `ray start --address` adds it")


def try_a_task(address: str | None) -> str:
    """Runs an empty task, and tells where."""
    with cluster(address):
        import ray

        ray.get(ray.remote(num_cpus=0)(lambda: None).remote())
        where = "an embedded node" if _is_embedded.is_set() else "the cluster"
        return f"{ray.__version__} ran a task on {where} with {ray.cluster_resources().get('GPU', 0):g} GPUs"
