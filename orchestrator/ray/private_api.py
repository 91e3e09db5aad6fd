"""Ray's private names. Only the embedded node needs them, since Ray has no setting that keeps it quiet."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray._private import ray_constants, services, utils, worker
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._raylet import Config  # pyright: ignore[reportAttributeAccessIssue]

from .settings import replaced

_OBJECT_STORE_BYTES = 256 * 2**20  # it only ever holds a few batches
_RAYLET_FLAGS = [
    "--dashboard_agent_command=sh -c cat",  # it insists on one; this has no ports, and ends with its pipe
    *("--metrics_agent_port=-1", "--metrics_export_port=-1", "--dashboard_agent_listen_port=-1"),
    "--undefok=dashboard_agent_listen_port",  # which older raylets lack
    f"--maximum_startup_concurrency={os.cpu_count()}",  # and not only as many workers as started ahead
]


class QuietNode(Node):
    """A node without the dashboard process, which `ray.init` runs even with `include_dashboard=False`."""

    def __init__(self, gpus: int, workers: int, head: str | None) -> None:
        is_head = head is None
        ensure_token_if_auth_enabled(create_token_if_missing=is_head)
        # Given a port for its one real agent, the raylet is ready without waiting for that to import Ray.
        self._agent_port = socket.socket()  # stays bound, so that the system gives the port to no one else
        self._agent_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._agent_port.bind(("127.0.0.1", 0))
        params = RayParams(
            node_ip_address="127.0.0.1",
            gcs_address=head,
            num_cpus=workers,
            num_gpus=gpus,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env_agent_port=self._agent_port.getsockname()[1],
            include_dashboard=False,
            include_log_monitor=False,  # pyright: ignore[reportArgumentType]
            no_monitor=True,
        )
        super().__init__(params, head=is_head, shutdown_at_exit=False, ray_init_cluster=is_head)

    def start_api_server(self, **options: Any) -> None:
        """Actors need nothing from the dashboard process."""

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        """Patches Ray for good, since the keeper does nothing else. The last of a repeated flag counts."""
        start = services.start_ray_process
        services.start_ray_process = lambda line, *rest, **how: start(line + _RAYLET_FLAGS, *rest, **how)
        utils.get_dashboard_dependency_error = lambda: None  # which would import the dashboard's libraries
        super().start_raylet(*arguments, **options)


@contextmanager
def driver_settings() -> Iterator[None]:
    """Sets up this process as the node's driver. Ray has read the variables for this on import.

    It keeps to 127.0.0.1, sends its token, builds no environment under `uv run`, prints no paragraph
    for each dead worker, and reports no task events, which would delay its end by 0.25 s.
    """
    mode = os.environ.get("RAY_AUTH_MODE", "token")
    try:
        with (
            replaced(os.environ, RAY_AUTH_MODE=mode, RAY_task_events_report_interval_ms="0"),
            replaced(ray_constants.__dict__, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
            replaced(worker.__dict__, print_to_stdstream=lambda *_, **__: None),
        ):
            Config.initialize("")
            yield
    finally:
        Config.initialize("")
