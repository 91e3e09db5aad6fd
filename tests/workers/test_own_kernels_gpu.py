"""What users' kernels can ask of a launch, and what their rows then hold."""

import shutil
import statistics
from pathlib import Path

import pytest
from measuring import card, own_points, point, row, rows, troubles
from tcsweep.sweeps import Sweep

pytestmark = pytest.mark.gpu

ROOT = Path(__file__).parents[2]
SMALL = ["M=512", "N=768", "K=1024"]
DOUBLE = """__global__ void k(const {0}* x, float* y) {{
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = 2 * float(x[i]);
}}"""
X, Y = (
    {"name": "x", "type": "f32", "shape": [64, 128]},
    {"name": "y", "type": "f32", "shape": [64, 128], "output": True},
)


@pytest.fixture
def hopper():
    if card().builder.gpu.sm != 90:
        pytest.skip("needs sm_90")


def test_the_wmma_example_is_verified_and_has_its_clock():
    from tcsweep.workers.cuda.context import highest_clock_mhz

    found = rows(card(), Sweep.load(ROOT / "examples/wmma/spec.yaml", [*SMALL, "BK=32"]).points())
    assert troubles(found) == []
    assert all(each["verified"] and 0 < each["fraction_of_peak"] < 1 for each in found)
    assert all(100 < each["sm_clock_mhz"] <= 1.01 * highest_clock_mhz(card().builder.gpu) for each in found)


def test_the_tma_example_is_verified_and_follows_its_header(tmp_path, hopper):
    spec = shutil.copytree(ROOT / "examples", tmp_path / "copy") / "tma/spec.yaml"
    found = rows(card(), Sweep.load(spec, SMALL).points())
    assert troubles(found) == [] and all(each["verified"] and each["audited"] for each in found)
    header = spec.with_name("hopper.cuh")
    header.write_text(header.read_text().replace("1, 1, 1, 0, 0;", "1, -1, 1, 0, 0;"))
    assert row(card(), next(Sweep.load(spec, SMALL).points()))["verified"] is False


def test_a_cluster_is_launched(hopper):
    source = """#include <cooperative_groups.h>
    __global__ void k(int* y) { y[blockIdx.x] = cooperative_groups::this_cluster().block_rank(); }"""
    y = {"name": "y", "type": "s32", "size": 32, "output": True}
    for size in (2, 16):
        (found,) = rows(card(), own_points(source, [y], f"np.arange(32) % {size}", grid=32, cluster=size))
        assert (found["status"], found["cluster"]) == ("ok", size), found.get("reason")


@pytest.mark.parametrize("name", ["template-kernel", "axis-named-like-parameter"])
def test_a_case_runs_without_its_files(tmp_path, name):
    folder = shutil.copytree(ROOT / "tests/cases" / name, tmp_path / name)
    stored = Sweep.load(folder / "spec.yaml").to_data()
    shutil.rmtree(folder)
    assert [each["status"] for each in rows(card(), Sweep.from_data(stored).points())] == ["ok", "ok"]


def test_a_cold_launch_is_verified():
    found = rows(card(), Sweep.load(ROOT / "tests/cases/no-cold-cache/spec.yaml").points())
    assert [(each["cache"], each["verified"]) for each in found] == [("cold", True), ("warm", True)]
    assert len({each["kernel_hash"] for each in found}) == 1


@pytest.mark.parametrize(("rest", "calls"), [("0", 4), ("0 * more['T']", 12)])
def test_the_reference_runs_once_for_each_problem_and_set_of_inputs(tmp_path, rest, calls):
    log = tmp_path / "calls"
    text = f"def reference(x, S, **more):\n    open({str(log)!r}, 'a').write('.')\n    return 2 * x + {rest}"
    points = own_points(
        DOUBLE.format("float"),
        [X, Y],
        axes={"T": [32, 64, 128], "S": [1, 2]},
        grid="8192 / T",
        block="T",
        flops="S",
        reference={"text": text},
    )
    assert troubles(rows(card(), points)) == [] and log.read_text() == "." * calls


@pytest.mark.parametrize(
    ("arrays", "name", "cxx", "expression"),
    [
        ("numpy", "bf16", "__nv_bfloat16", "2 * x[:64, :128]"),
        ("cupy", "bf16", "__nv_bfloat16", "2 * x.astype('f')[:64, :128] + 0 * x.device.id"),
        ("cupy", "e4m3", "__nv_fp8_e4m3", "2 * x"),
        ("torch", "e4m3", "__nv_fp8_e4m3", "2 * x.float()[:64, :128]"),
        ("torch", "bf16", "__nv_bfloat16", "x.mul_(2)"),
    ],
)
def test_the_reference_gets_the_arrays_that_it_asks_for(arrays, name, cxx, expression):
    pytest.importorskip(arrays)
    source = "#include <cuda_bf16.h>\n#include <cuda_fp8.h>\n" + DOUBLE.format(cxx)
    (found,) = rows(card(), own_points(source, [X | {"type": name}, Y], expression, grid=64, arrays=arrays))
    assert (found.get("reason"), found["max_rel_error"]) == (None, 0)


def test_an_output_may_have_its_own_tolerance():
    source = "__global__ void k(float* y, int* at) { y[threadIdx.x] = 1.05f; at[threadIdx.x] = 1000 + OFF; }"
    arguments = [Y | {"shape": 128, "tolerance": 0.1}, Y | {"name": "at", "type": "s32", "shape": 128}]
    answer = "{'y': np.ones(128), 'at': np.full(128, 1000)}"
    found = rows(card(), own_points(source, arguments, answer, {"OFF": [0, 1]}, grid=1))
    assert [each["status"] for each in found] == ["ok", "rejected"]


def test_the_clock_from_outside_is_the_one_that_our_gemm_stamps():
    from tcsweep.workers.runners.gemm import gemm_job
    from tcsweep.workers.timing import timestamps
    from tcsweep.workers.timing.clock import ClockReader

    context, found, ratios = card().context, {}, []
    instruction = "wgmma" if card().builder.gpu.sm == 90 else "wmma"
    analysis = card().builder.analyse(point("gemm", instruction=instruction, shape="m4096n4096k4096"), found)
    job = gemm_job(context, analysis, found)
    launch = job.launcher({**job.cases[0].values, "D": context.scratch("D", job.arrays[2].bytes)})
    for _ in range(9):
        clock = ClockReader(context, 1)
        with context.helpers.block_stream():
            for _ in range(10):
                launch()
            with clock.span():
                launch()
        inside = timestamps.span(job.stamps.get().view(timestamps.STAMP)).clock_mhz
        ratios.append(clock.mhz() / inside)
        print(f"outside {clock.mhz():.0f} MHz, inside {inside:.0f}")
    assert statistics.median(ratios) == pytest.approx(1, abs=0.01)
