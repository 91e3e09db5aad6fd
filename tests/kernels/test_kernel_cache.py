import os
import subprocess
import sys
from dataclasses import replace

import pytest
from tcsweep.kernels.toolchain import cache, compiler
from tcsweep.kernels.toolchain.compiler import Kernel

KERNEL = Kernel('extern "C" __global__ void set(int* x) { *x = 1; }', "set", "sm_80")


@pytest.fixture
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("TCSWEEP_CACHE_DIR", str(tmp_path / "cache"))
    built, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda kernel: built.append(kernel) or build(kernel))
    return built


def test_every_input_is_in_the_hash(monkeypatch):
    hashes = {
        KERNEL.hash,
        *(replace(KERNEL, **{name: "other"}).hash for name in ("source", "entry", "target")),
    }
    for name, value in (("OPTIONS", ()), ("_headers", dict), ("nvrtc_version", str)):
        monkeypatch.setattr(compiler, name, value)
        hashes.add(replace(KERNEL).hash)
    assert len(hashes) == 7


def test_a_kernel_is_built_once_and_again_if_its_entry_is_damaged(builds):
    first = cache.build(KERNEL)
    assert (cache.build(KERNEL), len(builds)) == (first, 1)
    (entry,) = cache.folder().glob("*.gz")
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-20], whole[:300] + bytes([whole[300] ^ 1]) + whole[301:]):
        entry.write_bytes(damaged)
        assert cache.build(KERNEL).cubin == first.cubin
    assert len(builds) == 4


def test_a_cache_that_cannot_be_written_only_costs_time(builds):
    cache.folder().write_text("a file where the folder should be")
    assert cache.build(KERNEL).registers_per_thread > 0


def test_concurrent_processes_share_one_build(builds):
    script = (
        "from tcsweep.kernels.toolchain import Kernel, cache, compiler\n"
        "build = compiler.build; compiler.build = lambda kernel: print('built') or build(kernel)\n"
        f"print(cache.build({KERNEL!r}).sass_hash)"
    )
    processes = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(3)
    ]
    words = [word for process in processes for word in process.communicate()[0].split()]
    assert sorted(words) == sorted(["built", *[cache.build(KERNEL).sass_hash] * 3])
    assert builds == []


def test_the_entries_used_longest_ago_go_first(builds, monkeypatch):
    cache.build(KERNEL)
    (used,) = cache.folder().glob("*.gz")
    others = [cache.folder() / name for name in ("0" * 16 + "-a.gz", "1" * 16 + "-a.gz", "my.gz")]
    for age, path in enumerate([used, *others]):
        if path != used:
            path.write_bytes(bytes(600_000))
        os.utime(path, (age, age))
    cache.build(KERNEL)
    monkeypatch.setenv("TCSWEEP_CACHE_MB", "1")
    cache.trim()
    assert set(cache.folder().glob("*.gz")) == {used, *others[1:]}
