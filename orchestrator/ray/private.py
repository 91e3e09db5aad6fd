"""Every private name of Ray that tcsweep uses. Each function says what the public interface lacks."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from ray._private import ray_constants, worker
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import get_node_to_connect_for_driver, get_ray_address_from_environment
from ray._raylet import GcsClient  # pyright: ignore[reportAttributeAccessIssue]

_OBJECT_STORE_BYTES = 256 * 2**20  # it only ever holds a few batches


class _QuietNode(Node):
    def start_api_server(self, **options: Any) -> None:
        """Actors need nothing from the dashboard process."""


def start_node(gpus: int, workers: int, head: str | None) -> Node:
    """`ray.init` and `ray start` run the dashboard process even with `include_dashboard=False`."""
    ensure_token_if_auth_enabled(create_token_if_missing=head is None)
    params = RayParams(
        node_ip_address="127.0.0.1",
        gcs_address=head,
        num_cpus=workers,
        num_gpus=gpus,
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        include_log_monitor=False,  # pyright: ignore[reportArgumentType]
        no_monitor=True,
    )
    return _QuietNode(params, head=head is None, shutdown_at_exit=False, ray_init_cluster=head is None)


def plain_init() -> AbstractContextManager[Any]:
    """Keeps `ray.init` from swapping 127.0.0.1 for the outward address, and from rebuilding the environment
    under `uv run`. Ray reads the variables for these on import, which the caller may already have done."""
    return patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)


def no_death_notices() -> AbstractContextManager[Any]:
    """Ray prints a paragraph on stdout for each dead worker, despite `log_to_driver=False`."""
    return patch.object(worker, "print_to_stdstream", lambda *_, **__: None)


def auto_address() -> str:
    """What `auto` stands for, which `ray.init` tells only once it has connected."""
    return str(get_ray_address_from_environment("auto", None))


def require_own_node(address: str, limit_s: int) -> None:
    """`ray.init` takes no time limit for finding that this machine is outside the cluster."""
    ensure_token_if_auth_enabled(create_token_if_missing=False)
    client = GcsClient(address=address)
    try:
        get_node_to_connect_for_driver(client, timeout_seconds=limit_s)
    except RuntimeError:
        raise ConnectionError("this machine is not one of its nodes; `ray start --address` adds it") from None
