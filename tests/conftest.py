import ctypes
import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keeps the tests' kernels out of the user's cache, unless one is named."""
    with pytest.MonkeyPatch.context() as patch:
        if "TCSWEEP_CACHE_DIR" not in os.environ:
            patch.setenv("TCSWEEP_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


def pytest_collection_modifyitems(items):
    needy = [item for item in items if item.get_closest_marker("gpu")]
    if needy and not has_gpu():
        for item in needy:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
