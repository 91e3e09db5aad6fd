"""Kernels with `setup`, `check`, `autotune`, variables and host functions, right and wrong."""

import importlib.util
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from measuring import card, own_points, row, rows, troubles
from tcsweep.sweeps import Sweep

pytestmark = pytest.mark.gpu
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs torch and Triton")

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests/cases"
FUNCTIONS, KERNELS = CASES / "setup/functions.py", CASES / "setup/kernels.cu"


def measured(kernel, **axes):
    return rows(card(), Sweep.from_data({"workload": "custom", "kernel": kernel, "axes": axes}).points())


def function(entry, setup=None, key="reference", **kernel):
    functions = {"setup": f"{FUNCTIONS}:{setup or entry}_setup", key: f"{FUNCTIONS}:{entry}_{key}"}
    return {"source": FUNCTIONS, "entry": entry, **functions, **kernel}


def outcomes(found):
    troubles(found)
    return ["verified" if one["status"] == "ok" and one.get("verified") else one["status"] for one in found]


@needs_triton
@pytest.mark.parametrize(
    ("kernel", "faults"),
    [
        (function("pages"), 2),
        (function("in_place"), 1),
        (function("pointers"), 1),
        (function("gradient"), 1),
        (function("ties", key="check"), 2),
        (function("moments", "in_place"), 2),
        (function("moments", "in_place", "check"), 0),
    ],
    ids=lambda value: value["entry"] if isinstance(value, dict) else None,
)
def test_only_the_right_variant_is_verified(kernel, faults):
    found = measured(kernel, N=128, FAULT=list(range(faults + 1)), cache=["warm", "cold"])
    assert outcomes(found) == ["verified"] * 2 + ["rejected"] * 2 * faults
    assert found[0]["time_us"] > 0 and found[0]["tflops"] is None and "bounded" not in found[0]


@needs_triton
def test_inputs_that_ignore_the_seed_prove_nothing_and_shapes_may_not_follow_it():
    (constant,) = measured(function("ties", "constant", "check"), N=128, FAULT=0)
    (jagged,) = measured(function("ties", "jagged", "check"), N=128, FAULT=0)
    assert outcomes([constant, jagged]) == ["ok", "failed"] and "scores differs" in jagged["reason"]


@needs_triton
def test_each_configuration_of_an_autotuner_is_a_point():
    found = measured(function("tuned", "ties", autotune="negate"), N=128)
    assert outcomes(found) == ["verified", "verified", "rejected", "unsupported"]
    assert [(one["warps_per_block"], one["grid_blocks"]) for one in found[:2]] == [(2, 64), (4, 16)]


def test_a_host_function_is_captured_and_its_kernel_read():
    arguments = [{"name": name, "type": "T", "size": 4096, "output": name == "y"} for name in "xy"]
    arguments += [
        {"name": "count", "type": "s32", "value": 4096},
        {"name": "slope", "type": "f32", "value": 3},
    ]
    reference = {"text": "def reference(x, slope): return slope * x + 1"}
    kernel = {"source": KERNELS, "entry": "line_of<T>", "compiler": "nvcc", "arguments": arguments}
    found = measured(kernel | {"reference": reference}, T="float", FAULT=[0, 1, 2, 3])
    found += measured(kernel | {"reference": reference}, T="double", FAULT=0)
    assert outcomes(found) == ["verified", "rejected", "failed", "rejected", "verified"]
    assert "apply<float>" in found[0]["kernel_name"] and found[0]["sass_hash"] != found[4]["sass_hash"]
    assert "status is 801" in found[2]["reason"]


def test_a_variable_that_the_kernel_adds_to_is_restored_and_compared():
    counts = {"name": "counts", "type": "u32", "size": 2, "fill": "zeros", "output": True, "symbol": True}
    kernel = {"source": KERNELS, "entry": "count_signs", "compiler": "nvcc", "grid": 1, "block": 1024}
    kernel["arguments"] = [{"name": "x", "type": "s16", "size": 1024}, counts]
    kernel["reference"] = {"text": "def reference(x): return [(x >= 0).sum(), (x < 0).sum()]"}
    assert outcomes(measured(kernel, FAULT=[0, 50])) == ["verified", "rejected"]


def test_a_cuda_kernel_gets_addresses_scalars_and_packed_values_from_setup():
    text = """import cupy, numpy as np
def setup(seed):
    plain = np.random.default_rng(seed).integers(0, 2**16, (4, 32))
    packed = cupy.asarray(plain << 16, np.uint32)
    return {"rows": [row.data.ptr for row in packed[::-1]], "packed": packed, "shift": 16, "plain": plain}
def reference(plain):
    return plain[::-1]"""
    arguments = [
        {"name": "rows", "type": "u64", "size": 4},
        {"name": "packed", "type": "u32", "shape": [4, 32]},
        {"name": "shift", "type": "s32"},
        {"name": "y", "type": "u16", "shape": [4, 32], "output": True},
    ]
    kernel = {"source": KERNELS, "entry": "unpack", "compiler": "nvcc", "grid": 4, "block": 32}
    kernel |= {"arguments": arguments, "setup": {"text": text}, "reference": {"text": text}}
    assert outcomes(measured(kernel, FAULT=[0, 1], cache="cold")) == ["verified", "rejected"]


def test_a_reference_must_answer_what_no_check_does_and_a_checks_zeros_are_tried_as_random():
    text = 'extern "C" __global__ void k(float* x, float* bias, float* y, float* z) {'
    text += "*y = *x; *z = *x + (FAULT ? 0 : *bias); }"
    arguments = [
        {"name": name, "type": "f32", "size": 1, "output": name in "yz"} for name in ("x", "bias", "y", "z")
    ]
    arguments[1]["fill"] = "zeros"
    kernel = {"source": {"text": text}, "entry": "k", "grid": 1, "block": 1, "arguments": arguments}
    kernel["reference"] = {"text": "def reference(x): return x, None"}
    check = {"text": "def check(x, bias, z): return abs(z - x - bias).max() < 1e-6"}
    found = measured(kernel | {"check": check}, FAULT=[0, 1]) + measured(kernel, FAULT=0)
    assert outcomes(found) == ["verified", "rejected", "failed"] and "gave no z" in found[2]["reason"]


@needs_triton
def test_the_moe_example_is_verified():
    sweep = Sweep.load(ROOT / "examples/moe/spec.yaml", ["M=1,24,4096"])
    points = [sweep.point({**one.axes, **one.default}) for one in sweep.problems.by_id.values()]
    assert outcomes(rows(card(), points)) == ["verified"] * 3


@needs_triton
def test_the_cutlass_example_is_verified(tmp_path):
    library = Path(pytest.importorskip("cutlass_library").__file__).with_name("source")
    if card().card.arch != "sm_90":
        pytest.skip("needs Hopper")
    folder = shutil.copytree(ROOT / "examples/cutlass", tmp_path / "example")
    (folder / "cutlass").symlink_to(library)
    found = row(card(), next(Sweep.load(folder / "spec.yaml").points()))
    assert outcomes([found]) == ["verified"] and "HGMMA" in found["tensor_opcode"]


def test_a_point_that_cannot_win_is_timed_briefly_and_checked_in_full():
    source = """extern "C" __global__ void k(const float* x, float* y) {
      for (long long began = clock64(); clock64() - began < CYCLES;) {}
      y[threadIdx.x] = x[threadIdx.x] + (CYCLES == 900000);
    }"""
    arguments = [{"name": name, "type": "f32", "size": 32, "output": name == "y"} for name in "xy"]
    cycles = [200_000, 800_000, 210_000, 900_000, 100_000]
    points = own_points(source, arguments, "x", {"CYCLES": cycles}, grid=1, block=32)
    found = rows(card(), [replace(point, contest="spin") for point in points])
    assert outcomes(found) == ["verified", "verified", "verified", "rejected", "verified"]
    assert ["brief" in one["flags"] for one in found] == [False, True, False, False, False]
    careful = row(card(), points[1])
    assert "brief" not in careful["flags"]
    assert found[1]["time_us"] * found[1]["sm_clock_mhz"] == pytest.approx(800_000, rel=0.05)


@pytest.mark.parametrize(("spoilt", "wrong"), [((), 0), ((0,), 1), ((5,), 1), (range(8), 8)])
def test_each_of_many_large_copies_counts(spoilt, wrong):
    import cupy
    from tcsweep.workers.cuda.helper_kernels import Copies, ExpectedValues, read_tallies

    helpers, size = card().context.helpers, 2**20 + 3
    right, copies = cupy.arange(size, dtype="f8"), cupy.zeros((8, size + 1), "f4")
    copies[:, :size] = right
    copies[list(spoilt), size - 1] = -1
    tallies, out = helpers.tallies(1), Copies(copies.data.ptr, 4 * size, 4 * size + 4, 8)
    helpers.tally(tallies[0], out, "f32", size, size, ExpectedValues(right.view("u1")))
    (found,) = read_tallies(tallies)
    assert (found.compared, found.wrong) == (8 * size, wrong)
