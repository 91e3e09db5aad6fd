"""Where Ray is touched, and that each private name still means what tcsweep takes it to mean."""

import ast
import inspect
from pathlib import Path

import pytest
import ray
from ray._common.constants import HEAD_NODE_RESOURCE_NAME
from ray._private import services, worker
from ray.job_submission import JobSubmissionClient
from tcsweep.orchestrator.ray import private_api, reservations

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "orchestrator/ray"


def ray_imports(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.partition(".")[0] == "ray"]


def test_ray_is_imported_in_one_folder_and_its_private_names_in_one_file():
    for folder in ("kernels", "orchestrator", "results", "sweeps", "workers"):
        for path in (ROOT / folder).rglob("*.py"):
            names = ray_imports(path)
            assert not names or path.parent == FOLDER, path
            assert not any("._" in name for name in names) or path == FOLDER / "private_api.py", path


def takes(function, *names):
    return set(names) <= inspect.signature(function).parameters.keys()


def reads(function, name):
    return name in inspect.unwrap(function).__code__.co_names


CHECKS = {
    "ray_constants": lambda: (
        reads(services.get_node_ip_address, "ENABLE_RAY_CLUSTER")
        and reads(worker._maybe_modify_runtime_env, "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
    ),
    "worker": lambda: (
        reads(private_api.worker.listen_error_messages, "print_to_stdstream")
        and hasattr(ray._raylet.InnerGcsClient, "get_all_resource_usage")
    ),
    "services": lambda: reads(services.start_raylet, "start_ray_process"),
    "utils": lambda: (
        reads(services.start_raylet, "get_dashboard_dependency_error")
        and reads(ray.init, "set_sigterm_handler")
    ),
    "RayError": lambda: issubclass(ray.exceptions.RpcError, private_api.RayError),
    "ensure_token_if_auth_enabled": lambda: takes(
        private_api.ensure_token_if_auth_enabled, "create_token_if_missing"
    ),
    "Node": lambda: (
        takes(private_api.Node, "head", "shutdown_at_exit", "ray_init_cluster")
        and reads(private_api.Node.start_head_processes, "start_api_server")
        and reads(private_api.Node.start_raylet, "runtime_env_agent_port")
        and isinstance(private_api.Node.gcs_address, property)
    ),
    "RayParams": lambda: takes(
        private_api.RayParams,
        *("node_ip_address", "gcs_address", "num_cpus", "num_gpus", "object_store_memory"),
        *("include_dashboard", "include_log_monitor", "no_monitor"),
    ),
    "get_node_to_connect_for_driver": lambda: takes(
        private_api.get_node_to_connect_for_driver, "gcs_client", "timeout_seconds"
    ),
    "get_ray_address_from_environment": lambda: takes(
        private_api.get_ray_address_from_environment, "addr", "temp_dir"
    ),
    "cloudpickle": lambda: private_api.cloudpickle.loads(private_api.pack(lambda: 1))() == 1,
    "auto_init_hook": lambda: reads(private_api.auto_init_hook.auto_init_ray, "enable_auto_connect"),
    "RAY_JOB_CONFIG_JSON_ENV_VAR": lambda: reads(ray.init, "RAY_JOB_CONFIG_JSON_ENV_VAR"),
    "available_resources_per_node": lambda: (
        not inspect.signature(private_api.available_resources_per_node).parameters
    ),
    "JobSubmissionClient": lambda: reads(JobSubmissionClient.get_job_info, "_do_request"),
    "GcsClient": lambda: private_api.GcsClient is services.GcsClient,
}


@pytest.mark.parametrize("name", ray_imports(FOLDER / "private_api.py"))
def test_a_private_name_is_as_it_was(name):
    assert CHECKS[name.rpartition(".")[2]]()


def test_rays_settings_are_restored(monkeypatch):
    monkeypatch.setattr(private_api.ray_constants, "ENABLE_RAY_CLUSTER", True)
    with private_api.plain_init():
        assert ray.util.get_node_ip_address() == "127.0.0.1"
    assert private_api.ray_constants.ENABLE_RAY_CLUSTER


def test_the_head_has_the_resource_that_drivers_lock():
    assert reservations._HEAD_RESOURCE == HEAD_NODE_RESOURCE_NAME
