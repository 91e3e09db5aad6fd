"""Connects this process to Ray: the caller's own session, a cluster at an address, or an embedded node."""

import ctypes
import logging
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from ...kernels.errors import BadInput, Unavailable
from .node import LocalNode

ANSWER_LIMIT_S = 5


def resolve_address(address: str | None, default: str | None = None) -> str | None:
    """None stands for the embedded node. As in Ray, RAY_ADDRESS comes second and `local` overrides it."""
    address = address or os.environ.get("RAY_ADDRESS") or default
    return None if address in (None, "", "local") else address


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def local_gpu_count() -> int:
    """Asks the driver as Ray would, without starting CUDA. Where NVML is missing, CUDA is asked."""
    import pynvml

    try:
        pynvml.nvmlInit()
        count = int(pynvml.nvmlDeviceGetCount())
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return _cuda_gpu_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return count
    return 0 if visible in ("", "-1", "NoDevFiles") else min(count, len(visible.split(",")))


def _cuda_gpu_count() -> int:
    count = ctypes.c_int(0)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


@contextmanager
def cluster(address: str | None = None, *, gpus: int | None = None, workers: int = 1) -> Iterator[None]:
    """Keeps one Ray session open, so that the runs inside share a start-up.

    If Ray is already initialised, that session is used and left running. `gpus` overrides the number
    of GPUs that an embedded node offers, and `workers` is how many actors it should expect.
    """
    with ExitStack() as stack:
        if is_connected():
            pass
        elif address := resolve_address(address):
            stack.enter_context(_session(address, check=True))
        else:
            gpus = local_gpu_count() if gpus is None else gpus
            _allow_for_read_only_home()
            node = LocalNode(gpus=gpus, workers=max(gpus, workers))
            stack.callback(node.stop)
            import ray  # noqa: F401 (while the node starts)

            try:
                address = node.address
            except ChildProcessError as error:
                raise Unavailable(f"the embedded Ray node did not start: {error}") from None
            stack.enter_context(_session(address, check=False))
        yield


def _allow_for_read_only_home() -> None:
    """Ray keeps the token that guards a node in ~/.ray, and does not start if it cannot write it there."""
    has_token = "RAY_AUTH_TOKEN_PATH" in os.environ or os.access(Path.home() / ".ray/auth_token", os.R_OK)
    if not (has_token or os.access(Path.home(), os.W_OK)):
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def _session(address: str, *, check: bool) -> Iterator[None]:
    import ray
    from ray.exceptions import AuthenticationError, RayError

    from . import private

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with private.plain_init():
            if check:
                address = private.auto_address() if address == "auto" else address
                _greet(address)
                private.require_own_node(address, ANSWER_LIMIT_S)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except AuthenticationError as error:
        raise Unavailable(f"the Ray cluster at {address} refused this driver: {error}") from None
    except (OSError, RuntimeError, RayError) as error:
        raise Unavailable(f"cannot join a Ray cluster at {address}: {error}") from None
    try:
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own would exit without storing the rows
        with private.no_death_notices():
            yield
    finally:
        ray.shutdown()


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
            "the driver runs on a node of the cluster, where `ray job submit` can put it"
        )
    with socket.create_connection((host, port), ANSWER_LIMIT_S) as link:
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return
        # A Ray head speaks gRPC, and so answers HTTP/2's greeting with a SETTINGS frame.
        link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        if link.recv(4, socket.MSG_WAITALL)[3:] != b"\x04":
            raise ConnectionError("what listens there is no Ray head, whose port is 6379 by default")
