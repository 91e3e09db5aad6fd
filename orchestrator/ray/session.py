"""Connects this process to Ray: the caller's own session, a cluster at an address, or an embedded node."""

import ctypes
import logging
import os
import re
import secrets
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from numbers import Real
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pynvml import NVMLError

from ...kernels.errors import BadInput, Unavailable
from ...workers.cuda.nvml import list_gpus
from ..driver.signals import uninterrupted
from ..errors import NO_GPU_HINT
from ..request import GpuRequest
from . import head
from .embedded import start_node

ANSWER_LIMIT_S = 5
HOLD_S = 600.0

# A process has one Ray session, which its threads share: the first in opens it, and the last out closes it.
_changing = threading.Lock()
_users: dict[object, float] = {}  # each with its `hold_s`
_opened = ExitStack()
_is_embedded = threading.Event()


def resolve_address(address: str | None, default: str | None = None) -> str | None:
    """Returns None for the embedded node. As in Ray, RAY_ADDRESS comes second and `local` overrides it."""
    address = address or os.environ.get("RAY_ADDRESS") or default
    return None if address in (None, "", "local") else address


def longest_hold_s() -> float:
    """How long an actor may wait for this process's next run."""
    return max(_users.copy().values(), default=0.0)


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
    user = object()
    with _changing:
        if not head.is_connected():
            address = redact(resolve_address(address))  # only a job server asks for a password
            _opened.enter_context(_session(address, check=True) if address else _embedded(gpus, workers))
        if not _users:
            head.lost.clear()
        _users[user] = hold_s
    try:
        yield
    finally:
        with _changing:
            del _users[user]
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


def local_gpus() -> list[str]:
    """Each GPU's name in CUDA_VISIBLE_DEVICES. Ray's own count takes a GPU with MIG slices for one."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1", "NoDevFiles"):
        return []
    try:
        gpus = list_gpus()
    except NVMLError:  # a run needs no NVML
        gpus = [[str(index)] for index in range(_cuda_gpu_count())]
    by_index = {str(index): names for index, names in enumerate(gpus)}
    asked = visible.split(",") if visible else by_index
    return [name for one in asked for name in by_index.get(one, [one])][: sum(map(len, gpus))]


def _cuda_gpu_count() -> int:
    count = ctypes.c_int(0)
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        if driver.cuInit(0) == 0:
            driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


@contextmanager
def _embedded(gpus: int | None, workers: int) -> Iterator[None]:
    with ExitStack() as stack:
        names = local_gpus()
        gpus = len(names) if gpus is None else gpus
        _allow_for_read_only_home()
        # Ray hands each actor one of these names.
        env = {"CUDA_VISIBLE_DEVICES": ",".join(names)} if any("MIG-" in name for name in names) else None
        node = start_node(gpus=gpus, workers=max(gpus, workers), env=env)
        stack.callback(node.stop)
        import ray  # noqa: F401 (while the node starts)

        try:
            address = node.address
        except ChildProcessError as error:
            raise Unavailable(f"the embedded Ray node did not start: {error}") from None
        stack.enter_context(_session(address, check=False))
        _is_embedded.set()
        stack.callback(_is_embedded.clear)
        yield


def _allow_for_read_only_home() -> None:
    """Ray keeps the token that guards a node in ~/.ray, and does not start if it cannot write it there."""
    has_token = "RAY_AUTH_TOKEN_PATH" in os.environ or os.access(Path.home() / ".ray/auth_token", os.R_OK)
    if not (has_token or os.access(Path.home(), os.W_OK)):
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def _session(address: str, *, check: bool) -> Iterator[None]:
    """Joins and leaves uninterrupted, since Ray would else crash the process at its exit."""
    import ray

    from . import private_api

    try:
        _join(address, check=check)
        with private_api.no_death_notices():
            yield
    finally:
        if head.lost.is_set():
            private_api.never_start_by_itself()  # a thread is still inside a call
        with uninterrupted():
            ray.shutdown()


def _join(address: str, *, check: bool) -> None:
    import ray
    from ray.exceptions import AuthenticationError, RayError

    from . import private_api

    try:
        with private_api.plain_init():
            if check:
                address = private_api.auto_address() if address == "auto" else address
                _greet(address)
                private_api.require_own_node(address, ANSWER_LIMIT_S)
            with uninterrupted():  # which also takes SIGTERM back from Ray's core
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except AuthenticationError as error:
        raise Unavailable(f"the Ray cluster at {address} refused this driver: {error}") from None
    except (OSError, RuntimeError, RayError) as error:
        raise Unavailable(f"cannot join a Ray cluster at {address}: {error}") from None


def _greet(address: str) -> None:
    """Finds in seconds what `ray.init` finds after minutes of retries: that no Ray head is there."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise BadInput(
            f"the Ray address {address!r} is not HOST:PORT, `auto` or `local`; "
            "the driver runs on a node, where `tcsweep submit --address http://HEAD:8265` puts it"
        )
    with socket.create_connection((host, port), ANSWER_LIMIT_S) as link:
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return
        # A Ray head speaks gRPC, and so answers HTTP/2's greeting with a SETTINGS frame.
        link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        if link.recv(4, socket.MSG_WAITALL)[3:] != b"\x04":
            raise ConnectionError("what listens there is no Ray head, whose port is 6379 by default")


def try_a_task() -> tuple[str, float]:
    """Runs an empty task in the session, and returns Ray's version and the cluster's GPUs."""
    import ray

    ray.get(ray.remote(num_cpus=0)(lambda: None).remote())
    return ray.__version__, ray.cluster_resources().get("GPU", 0)
