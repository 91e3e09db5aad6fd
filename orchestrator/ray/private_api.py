"""Every private name of Ray that tcsweep uses. Each function says what the public interface lacks."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from ray import cloudpickle
from ray._private import auto_init_hook, ray_constants, services, utils, worker
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray._private.services import get_node_to_connect_for_driver, get_ray_address_from_environment
from ray._private.state import available_resources_per_node
from ray._raylet import GcsClient  # pyright: ignore[reportAttributeAccessIssue]
from ray.exceptions import RayError

_OBJECT_STORE_BYTES = 256 * 2**20  # it only ever holds a few batches


class _QuietNode(Node):
    def start_api_server(self, **options: Any) -> None:
        """Actors need nothing from the dashboard process."""

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        """The raylet is ready at once if it need not wait for its two agents to import Ray."""
        self._agent_port = socket.socket()  # stays bound, so that the system gives the port to no one else
        self._agent_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._agent_port.bind(("127.0.0.1", 0))
        self._ray_params.runtime_env_agent_port = self._agent_port.getsockname()[1]
        start = partial(_with_idle_agent, services.start_ray_process)
        with (
            patch.object(services, "start_ray_process", start),
            patch.object(utils, "get_dashboard_dependency_error"),  # which imports the dashboard's libraries
        ):
            super().start_raylet(*arguments, **options)


def _with_idle_agent(start: Callable[..., Any], raylet: list[str], *arguments: Any, **options: Any) -> Any:
    """The raylet insists on a dashboard agent. This one has no ports, and ends with the raylet's pipe."""
    ports = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")
    flags = ["--dashboard_agent_command=sh -c cat", *(f"--{port}=-1" for port in ports)]
    return start([*raylet, *flags], *arguments, **options)  # the last of a flag holds


def quiet_node(gpus: int, workers: int, head: str | None) -> Node:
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


@contextmanager
def plain_init() -> Iterator[None]:
    """Keeps `ray.init` from swapping 127.0.0.1 for the outward address, and from rebuilding the environment
    under `uv run`. Ray reads the variables for these on import, which the caller may already have done.
    Nor does it get to exit on SIGTERM, which would leave rows unstored."""
    with (
        patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        patch.object(utils, "set_sigterm_handler"),
    ):
        yield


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


def never_start_by_itself() -> None:
    """A call that outlives its session would start stock Ray. The variable for this is read on import."""
    auto_init_hook.enable_auto_connect = False


def free_gpus() -> dict[str, int]:
    """By node, and a moment out of date. `ray.available_resources` has only their sum."""
    return {node: int(free.get("GPU", 0)) for node, free in available_resources_per_node().items()}


def is_a_gpu_awaited(limit_s: float) -> bool:
    """By any job's task, actor or placement group. Only the dashboard's state API tells of the first two."""
    client = worker.global_worker.gcs_client  # pyright: ignore[reportAttributeAccessIssue]
    try:
        usage = client.get_all_resource_usage(timeout=limit_s).resource_usage_data
    except RayError:
        return False
    shapes = [demand.shape for demand in usage.resource_load_by_shape.resource_demands]
    groups = usage.placement_group_load.placement_group_data
    shapes += [bundle.unit_resources for group in groups for bundle in group.bundles]
    return any("GPU" in shape for shape in shapes)


def drop_job_environment() -> None:
    """Else every node would download the job's folder, and start each actor in an environment of it."""
    settings = json.loads(os.environ[RAY_JOB_CONFIG_JSON_ENV_VAR])
    os.environ[RAY_JOB_CONFIG_JSON_ENV_VAR] = json.dumps(settings | {"runtime_env": {}})


def job_client(address: str, auth: tuple[str, str] | None, limit_s: float) -> Any:
    """Ray's own waits for an answer for ever, and lets RAY_ADDRESS override the address that it is given."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            return super()._do_request(*arguments, **options, auth=auth, timeout=limit_s)

    with patch.dict(os.environ, RAY_API_SERVER_ADDRESS=address):
        return Client(address)


def pack(value: object) -> bytes:
    """Pickles a value as Ray would carry it, so that what `run` takes as a device, `submit` takes too."""
    return cloudpickle.dumps(value)  # pyright: ignore[reportPrivateImportUsage]
