"""Whole kernels under the card's roofs: their columns, the rejection of too much traffic, and the advice."""

import re
from dataclasses import replace

import pytest
from measuring import point
from tcsweep.kernels.errors import Rejected
from tcsweep.kernels.hardware.gpus import GPUS
from tcsweep.kernels.plan import Analysis
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.orchestrator.diagnose.explain import advise
from tcsweep.results.store.schema import checked, point_columns
from tcsweep.sweeps import Sweep
from tcsweep.workers import checks

H100 = replace(GPUS["h100"], l2_bytes=50 * 2**20, bandwidth_gb_per_s=3350.0)
PEAK_TFLOPS = 989.4  # the datasheet's, for bf16


def gemm(shape, instruction="cublas", **axes):
    return point("gemm", instruction=instruction, shape=shape, input_type="bf16", **axes)


def own(elements, cache="cold", **kernel):
    """Reads one buffer of f32, and writes another."""
    buffers = [{"name": "x", "type": "f32", "size": elements}]
    buffers.append({"name": "y", "type": "f32", "size": elements, "output": True})
    kernel = {"source": {"text": ""}, "entry": "k", "flops": elements, "arguments": buffers} | kernel
    return next(Sweep(workload="custom", kernel=kernel, axes={"cache": cache}).points())


def timed(asked, time_us, gpu=H100, **columns):
    """The row as the device leaves it, and what `explain` advises."""
    workload = WORKLOADS[asked.workload]
    plan = workload.plan(asked, gpu)
    row = point_columns(asked) | plan.columns | {"status": "ok", "time_us": time_us}
    row |= {"tflops": plan.flops / time_us / 1e6} | columns
    checks.bound_traffic(row, plan, gpu, workload.written_bytes(plan))
    analysis = Analysis(asked, workload.settings(asked.axes), plan)
    return checked(row), " ".join(advise(analysis, gpu, row))


def test_a_decode_shape_is_bound_by_memory_and_no_tile_is_advised():
    moved = 2 * (16 * 4096 + 28672 * 4096 + 16 * 28672)
    for instruction in ("cublas", "wgmma"):
        row, advice = timed(gemm("m16n28672k4096", instruction), 80.0)
        assert (row["bound"], row["gb_per_s"]) == ("memory", pytest.approx(moved / 80e3))
        assert row["fraction_of_roof"] == pytest.approx(moved / 80e3 / 3350)
        assert "only fewer bytes" in advice and "e4m3" in advice and "smaller tile" not in advice


def test_a_large_square_is_bound_by_compute():
    row, advice = timed(gemm("m8192n8192k8192"), 1500.0)
    assert row["bound"] == "compute" and row["roof_tflops"] == pytest.approx(PEAK_TFLOPS, rel=1e-3)
    assert row["fraction_of_roof"] == pytest.approx(row["tflops"] / PEAK_TFLOPS, rel=1e-3)
    assert "near the tensor cores' peak" in advice


def test_an_empty_group_moves_no_weights():
    row, _ = timed(gemm("m2n4096k4096", groups=64), 30.0)
    assert row["gb_per_s"] == pytest.approx(2 * 2 * (4096 * 4096 + 2 * 4096) / 30e3)


@pytest.mark.parametrize(
    ("asked", "time_us", "columns", "bound", "words"),
    [
        (gemm("m64n64k64"), 2.5, {}, "latency", "A launch costs about 2 µs"),
        (gemm("m16n1280k8192"), 20.0, {"grid_blocks": 20}, "latency", "leaves 112 of the 132 SMs idle"),
        (gemm("m2304n2048k8192"), 160.0, {"waves": 1.09}, "compute", "1.09 waves take as long as 2"),
        (
            gemm("m4100n4096k4096", "mma"),
            400.0,
            {"useful_fraction": 0.8},
            "latency",
            "20% of the tensor work",
        ),
        (gemm("m16n4096k4096", cache="warm"), 6.0, {}, "memory", "the L2 may serve"),
        (own(2**26), 180.0, {}, "memory", "as fast as the memory can"),
        (own(2**26), 900.0, {}, "latency", "18% of the memory's bandwidth"),
    ],
)
def test_advice_fits_the_bound(asked, time_us, columns, bound, words):
    row, advice = timed(asked, time_us, **columns)
    assert row["bound"] == bound and words in advice


@pytest.mark.parametrize(
    ("asked", "time_us", "words"),
    [
        (
            gemm("m16n28672k4096", "wgmma"),
            140.0,
            "50% of the memory's bandwidth: the planner knows no faster",
        ),
        (gemm("m16n1280k8192", "wgmma"), 9.0, "Apart from its launch"),
        (gemm("m16n1280k8192", "wgmma", prefetch=0, overlap=True), 12.0, "`prefetch` can load"),
        (
            gemm("m16n1280k8192", "wgmma", split_k=1),
            20.0,
            "own choice should be faster, with .*split_k [2-9]",
        ),
        (gemm("m4096n4096k4096", "wgmma"), 260.0, "53% of the peak: the planner knows no faster"),
        (gemm("m4096n4096k4096", "wgmma", tile="m64n64k64"), 300.0, "faster, with tile m128n256k64"),
        (gemm("m512n1536k2048", "wgmma", groups=128), 400.0, "knows no faster.* rows a group"),
    ],
)
def test_the_hopper_kernel_is_advised_only_what_it_can_do(asked, time_us, words):
    _, advice = timed(asked, time_us)
    assert re.search(words, advice) and not re.search("more stages|deeper in K|larger tile", advice)


def test_calls_that_may_run_side_by_side_are_not_said_to_leave_sms_idle():
    columns = {"flags": ["several_calls"], "kernel_count": 2, "grid_blocks": 24}
    _, advice = timed(gemm("m8n1536k2048", groups=2, routing="skewed"), 20.0, **columns)
    assert "wgmma does it in one launch" in advice and "idle" not in advice


@pytest.mark.parametrize(
    ("asked", "time_us"), [(gemm("m16n4096k4096"), 9.0), (own(2**20, bytes="8 * 2 ** 24"), 30.0)]
)
def test_a_cold_row_that_beats_the_memory_is_rejected(asked, time_us):
    with pytest.raises(Rejected, match="the GPU's memory gives 3,350"):
        timed(asked, time_us)


def test_what_the_l2_keeps_is_not_held_against_a_row():
    assert timed(gemm("m4096n4096k16"), 8.0)[0]["gb_per_s"] > 3350
    assert timed(own(2**22, bytes=2**25), 6.0)[0]["gb_per_s"] > 3350
    assert timed(own(2**22, bytes=2**25), 4.0, flags=["changes_input"])[0]["gb_per_s"] > 3350
    assert timed(own(2**22, "warm"), 4.0)[0]["gb_per_s"] > 3350


def test_a_kernel_that_skips_most_of_its_buffers_is_given_no_traffic():
    row, advice = timed(own(2**26, flops=2**16), 20.0)
    assert row["flags"] == ["untouched_buffers"] and "`bytes`" in advice
    assert row.keys().isdisjoint({"gb_per_s", "fraction_of_roof", "bound"})


def test_a_card_with_no_known_peak_claims_only_the_memory_roof():
    unknown = replace(H100, key=None, rate_class=None, datasheet_clock_mhz=None, max_clock_mhz=None)
    assert timed(gemm("m16n28672k4096"), 80.0, unknown)[0]["bound"] == "memory"
    assert timed(gemm("m8192n8192k8192"), 1500.0, unknown)[0].keys().isdisjoint({"bound", "fraction_of_roof"})


def test_bytes_is_part_of_an_id_only_where_it_is_given():
    assert "bytes" not in own(8).kernel.identity and own(8).id != own(8, bytes=64).id


def test_advice_counts_the_bytes_of_a_and_d():
    assert "up to about 36 rows in M" in timed(gemm("m16n64k1000000", "wgmma"), 100.0)[1]
    assert "input_type: e4m3" not in timed(gemm("m4096n3584k16", "wgmma"), 100.0)[1]
