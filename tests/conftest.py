import ctypes
import os

import pytest

# Beside those in orchestrator/.
START_RAY = ("test_frozen", "test_reproduce", "test_manual", "test_mig", "test_new_workload")


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keeps the tests' kernels out of the user's cache, unless one is named. Workers share theirs."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "kernels"
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        if "TCSWEEP_CACHE_DIR" not in os.environ:
            patch.setenv("TCSWEEP_CACHE_DIR", str(folder))
        yield


@pytest.fixture(autouse=True)
def no_cooldown(request, monkeypatch):
    """No test asserts a time."""
    if request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("tcsweep.workers.timing.events.COOLDOWN_S", 0)


def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


def group_of(item):
    """One worker runs a group: a module, for its fixtures, or all tests that take a card or a cluster."""
    starts_ray = item.path.parent.name == "orchestrator" or item.path.stem in START_RAY
    return "cluster" if starts_ray or item.get_closest_marker("gpu") else item.path.stem


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
    needy = [item for item in items if item.get_closest_marker("gpu")]
    if needy and not has_gpu():
        for item in needy:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
