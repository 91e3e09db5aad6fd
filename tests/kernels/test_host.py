"""The cores and the libraries that a process finds."""

import sys
from types import SimpleNamespace

import pytest
from tcsweep.kernels.errors import Unavailable
from tcsweep.kernels.hardware.host import usable_cores
from tcsweep.kernels.python.loader import require_recent

V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {}, 64),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "800000 100000\n"}, 8),
        ("0::/", {"cpu.max": "25000 100000\n"}, 1),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/one", {"pod/cpu.max": "250000 100000\n", "pod/one/cpu.max": "max 100000\n"}, 3),
        ("4:memory:/a\n3:cpu,cpuacct:/docker/a:b", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n"}, 4),
        ("3:cpu,cpuacct:/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 64),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, own, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    for name, text in (files | {"own": f"{own}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path, tmp_path / "own") == cores


@pytest.mark.parametrize(
    ("name", "old", "recent"), [("torch", "2.8.0+cu128", "2.10.0a0+git1"), ("triton", "3.4.0", "3.5.0")]
)
def test_an_old_library_is_named(monkeypatch, name, old, recent):
    monkeypatch.setitem(sys.modules, name, SimpleNamespace(__version__=recent))
    require_recent()
    sys.modules[name].__version__ = old
    with pytest.raises(Unavailable, match=f'{name} {old[:5]}.* too old .* pip install "{name}>='):
        require_recent()
