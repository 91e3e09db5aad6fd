"""What is known of a kernel comes from its cubin, and from a disassembler that can read it."""

import re
import shutil
from pathlib import Path
from uuid import uuid4

import pytest
from measuring import mma, point, predictor, row, rows, troubles
from tcsweep.kernels.errors import Unavailable
from tcsweep.kernels.toolchain import compiler
from tcsweep.kernels.toolchain.compiler import Kernel
from tcsweep.sweeps import Sweep

SOURCE = """
struct Big { char bytes[5000]; };
__device__ __noinline__ float helper(float x) { return x * x; }
extern "C" __global__ void __maxnreg__(32) spilling(float* y, int n, short unused) {
  __shared__ float s[100];
  s[threadIdx.x] = y[0];
  __syncthreads();
  float a[40];
  for (int i = 0; i < 40; i++) a[i] = y[i * n];
  for (int j = 0; j < n; j++)
#pragma unroll
    for (int i = 0; i < 40; i++) a[i] = a[i] * a[(i + 7) % 40] + s[j];
  for (int i = 0; i < 40; i++) y[i * n] = a[i];
}
extern "C" __global__ void indexed(float* y, Big big) {
  extern __shared__ float dynamic[];
  float a[50];
  for (int i = 0; i < 50; i++) a[i] = y[i] + dynamic[i];
  y[0] = helper(a[big.bytes[7]]);
}
"""


@pytest.mark.parametrize("target", ["sm_75", "sm_89", "sm_90a", "sm_100a", "sm_120a"])
def test_resources_are_ptxass_though_the_log_is_empty(target):
    # A source that NVRTC's cache has seen would come without a log.
    cubin, log, *_ = Kernel(f"{SOURCE} __device__ int new_{uuid4().hex};", "", target).compile()
    functions = compiler.disassemble(cubin, target)
    spilling, indexed = (compiler.extract(name, cubin, functions) for name in ("spilling", "indexed"))
    stores, loads = re.search(r"([1-9]\d*) bytes spill stores, (\d+) bytes spill loads", log).groups()
    assert (spilling.registers_per_thread, spilling.smem_bytes) == (32, 400)
    assert (spilling.spill_bytes, spilling.parameter_bytes) == (int(stores) + int(loads), [8, 4, 2])
    assert (indexed.smem_bytes, indexed.spill_bytes, indexed.parameter_bytes) == (0, 0, [8, 5000])


@pytest.fixture
def old_nvdisasm(tmp_path, monkeypatch):
    program = tmp_path / "nvdisasm"
    program.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "release 12.2, V12.2.140"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("TCSWEEP_CACHE_DIR", str(tmp_path / "cache"))
    yield program
    compiler._nvdisasm.cache_clear()


def test_an_old_nvdisasm_on_the_path_is_passed_over(old_nvdisasm):
    compiler._nvdisasm.cache_clear()
    assert row(predictor.__wrapped__("h100"), mma())["status"] == "predicted"


def test_with_only_an_old_nvdisasm_the_machine_is_blamed(old_nvdisasm, monkeypatch):
    compiler._nvdisasm.cache_clear()
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_binary_utility", lambda name: None)
    device, cause = predictor.__wrapped__("h100"), f"{old_nvdisasm} is older than NVRTC"
    assert f"not audited: {cause}" in row(device, mma())["reason"]
    with pytest.raises(Unavailable, match=cause):
        device.measure(point("ldmatrix"))  # which has no model


def measure_afresh(spec):
    from tcsweep.workers.cuda_device import CudaDevice

    return troubles(rows(CudaDevice(), Sweep.load(spec).points()), ("ok", "unsupported"))


@pytest.mark.gpu
def test_a_second_compile_measures_as_the_first(tmp_path, monkeypatch):
    """Beside a driver, NVRTC answers it from a cache of its own, also where a comment differs."""
    monkeypatch.setenv("TCSWEEP_CACHE_DIR", str(tmp_path / "cache"))
    example = shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "example")
    for _ in range(2):
        assert measure_afresh("quickstart") == measure_afresh(example / "chains.yaml") == []
        shutil.rmtree(tmp_path / "cache")
        with (example / "chains.cu").open("a") as source:
            source.write("// a comment\n")
