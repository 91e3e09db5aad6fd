"""Where Ray is touched, and what happens where it is absent or does not answer."""

import ast
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import ray
from tcsweep.orchestrator.ray import head, private_api

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "orchestrator/ray"


def imports(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def test_ray_is_imported_in_one_folder_and_its_private_names_in_one_file():
    for folder in ("kernels", "orchestrator", "results", "sweeps", "workers"):
        for path in (ROOT / folder).rglob("*.py"):
            assert not any(name.startswith("unittest") for name in imports(path)), path
            names = [name for name in imports(path) if name.partition(".")[0] == "ray"]
            assert not names or path.parent == FOLDER, path
            assert not any("._" in name for name in names) or path == FOLDER / "private_api.py", path


def test_the_embedded_node_overrides_what_ray_calls():
    assert "start_api_server" in private_api.Node.start_head_processes.__code__.co_names
    assert "print_to_stdstream" in private_api.worker.listen_error_messages.__code__.co_names


def test_rays_settings_are_restored(monkeypatch):
    monkeypatch.setattr(private_api.ray_constants, "ENABLE_RAY_CLUSTER", True)
    with private_api.driver_settings():
        assert ray.util.get_node_ip_address() == "127.0.0.1"
    assert private_api.ray_constants.ENABLE_RAY_CLUSTER


def test_work_that_was_given_up_goes_no_further():
    answered, steps = threading.Event(), []

    def work():
        steps.append(threading.current_thread())
        answered.wait()
        time.sleep(0)
        steps.append("a call that would start stock Ray")

    with pytest.raises(TimeoutError):
        head.within(1, work)
    answered.set()
    steps[0].join()
    assert len(steps) == 1


WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from tcsweep.orchestrator.cli import main; main()"


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [(["run", "--predict", "h100"], "cuda13"), (["submit", "--address", "http://127.0.0.1:1"], "cluster")],
)
def test_a_command_that_needs_ray_names_the_extra(tmp_path, arguments, extra):
    command = [sys.executable, "-c", WITHOUT_RAY, *arguments, "quickstart", "--store", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 3 and f'pip install "tcsweep[{extra}]"' in done.stderr
    assert not any(tmp_path.iterdir())
