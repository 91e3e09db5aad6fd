"""For each step of the proof and each of our workloads, a wrong kernel that only that step catches."""

from dataclasses import replace

import numpy as np
import pytest
from measuring import card, mma, point, predictor, row, spoil
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.gemm import exact_operands
from tcsweep.kernels.workloads.gemm.layout import Layout
from tcsweep.results.store.schema import MEASURED

STEPS = {"audit": "audited", "verification": "verified", "bound": "bounded", "residency": "resident"}
POINTS = {
    "microbench": mma(shape="m16n8k8", ilp=2, blocks_per_sm=2),
    "ldmatrix": point("ldmatrix", ilp=2, blocks_per_sm=2),
    "gemm": point("gemm", instruction="wmma", shape="m2048n2048k512"),
}
LATE = "if (blockIdx.x >= gridDim.x / 2) for (u64 end = now_ns() + 3000000; now_ns() < end;) {}"
STORE = "if (row >= rows || column >= columns) return;"


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)


def assert_caught_by(step, found, words=""):
    assert found["status"] == "rejected" and found["reason"].startswith(step), found.get("reason")
    assert words in found["reason"]
    assert [name for name in STEPS.values() if found.get(name) is False] == [STEPS[step]]
    assert not set(found) & set(MEASURED)


@pytest.mark.parametrize(
    ("workload", "edit"),
    [
        ("microbench", ("Operands<Op>::store_accumulator(d", "if (chain) Operands<Op>::store_accumulator(d")),
        ("ldmatrix", ("i < Op::UNROLL * Op::ILP; i++", "i < (Op::UNROLL - 1) * Op::ILP; i++")),
        ("gemm", ("Op::load_b_global(b, b_rows + k * Op::TILE_K_BYTES, stride);", "memcpy(b, a, sizeof b);")),
    ],
)
def test_the_audit(monkeypatch, workload, edit):
    spoil(monkeypatch, workload, edit)
    assert_caught_by("audit", row(predictor("h100"), POINTS[workload]))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("workload", "step", "edit", "words"),
    [
        ("microbench", "verification", ('"r"(a[0]), "r"(a[1])', '"r"(a[1]), "r"(a[0])'), "off by"),
        (
            "microbench",
            "verification",
            ("  stop(args);", "  stop(args); args.out[-3] = 0;"),
            "before the start",
        ),
        ("microbench", "bound", ("trip < args.trips;", "trip < min(args.trips, 2);"), ""),
        ("microbench", "residency", ("  start_together(args);", f"{LATE} start_together(args);"), ""),
        ("ldmatrix", "verification", ("[32 * chain + lane]", "[lane]"), "off by"),
        ("ldmatrix", "bound", ("trips = args.trips;", "trips = min(args.trips, 2);"), ""),
        ("ldmatrix", "residency", ("  start_together(args);", f"{LATE} start_together(args);"), ""),
        ("gemm", "verification", (STORE, f"{STORE} if (row == 77) return;"), "unwritten"),
        (
            "gemm",
            "verification",
            (STORE, f"{STORE} d[2 * rows * stride] = 255;"),
            "past the end",
        ),
        (
            "gemm",
            "verification",
            (
                "  if (top < gemm.m &&",
                "  if (is_poison(*(u32*)(gemm.d + 2 * (top * gemm.d_stride + left))) &&",
            ),
            "reuses",
        ),
        (
            "gemm",
            "bound",
            ("stamp_last(gemm.stamps);", "stamp_last(gemm.stamps), brief(gemm.stamps[blockIdx.x]);"),
            "",
        ),
    ],
)
def test_a_step_on_the_card(monkeypatch, workload, step, edit, words):
    zero = "__device__ void brief(Stamp& mine) { mine.first_cycle = 0, mine.last_cycle = 9; }"
    zero += (
        "__device__ bool is_poison(u32 word) { return word == word % 256 * 0x01010101 && word % 128 > 125; }"
    )
    spoil(monkeypatch, workload, edit, ("// Blocks reach an SM", f"{zero}\n//"))
    wrong = POINTS[workload]
    if workload == "gemm":
        wrong = replace(wrong, axes={**wrong.axes, "cache": "warm"})
    assert_caught_by(step, row(card(), wrong), words)


@pytest.mark.gpu
def test_a_gemm_with_more_blocks_together_than_it_claims(monkeypatch):
    spoil(monkeypatch, "gemm", dynamic_smem_bytes=0)
    one = point("gemm", instruction="wmma", shape="m2048n2048k512", blocks_per_sm=1)
    assert_caught_by("residency", row(card(), one))


@pytest.mark.gpu
def test_a_gemm_too_small_to_fill_its_sms_shows_no_residency():
    found = row(card(), point("gemm", instruction="wmma", shape="m64n64k64"))
    assert found["observed_blocks_per_sm"] < found["blocks_per_sm"]
    assert (found["status"], found.get("resident")) == ("ok", None)


@pytest.mark.gpu
@pytest.mark.parametrize("dropped", ["k == 0", "k == 9000", "k + 1 == gemm.k_tiles"])
@pytest.mark.parametrize("shape", ["m1n1k500000", "m64n16k500000"])
def test_one_dropped_slice_of_a_long_k_is_found(monkeypatch, shape, dropped):
    issue = "Op::issue(d, a, b, 0);"
    spoil(monkeypatch, "gemm", (issue, f"for (auto& word : a) word *= !({dropped}); {issue}"))
    found = row(card(), point("gemm", instruction="wmma", shape=shape, accumulate_type="f16"))
    assert_caught_by("verification", found, "exact product")


@pytest.mark.gpu
@pytest.mark.parametrize("step", ["verification", "bound"])
def test_cublas_is_held_to_the_same(monkeypatch, step):
    from tcsweep.workers.cuda import cublas

    if step == "bound":
        monkeypatch.setattr(Layout, "flops", property(lambda _: 1e15, lambda *_: None), raising=False)
    else:
        make = cublas.Matmul
        short = lambda layout: replace(layout, shape=layout.shape._replace(k=layout.shape.k - 16))  # noqa: E731
        monkeypatch.setattr(cublas, "Matmul", lambda layout, *rest: make(short(layout), *rest))
    shape = f"m{len(step) * 16}n16k400000"  # one for each case, since the card keeps its algorithm
    assert_caught_by(
        step, row(card(), point("gemm", instruction="cublas", shape=shape, accumulate_type="f16"))
    )


@pytest.mark.parametrize("k", [1, 8, 61, 62, 63, 64, 500, 502, 4096, 8168, 65536, 500_000])
def test_exact_operands_stay_small_and_show_any_dropped_slice(k):
    rng, sums = np.random.default_rng(k), []
    for variant in (0, 1):
        a, b, kept = exact_operands.columns(k, variant)
        a, b = (np.sign(columns) * rng.integers(1, 3, 512)[abs(columns)] for columns in (a, b))
        partial = np.concatenate([[0], np.cumsum(a * b)])
        assert np.ptp(partial) <= 2048
        assert 0 < partial[-1] == (a * b)[kept].sum() <= 256
        sums.append(partial)
    for width in (8, 16, 64, 128, 4096, -(-k // 2), k):
        edges = [*range(0, k, width), k]
        assert (np.diff(sums[0][edges]) | np.diff(sums[1][edges])).all(), width


@pytest.mark.parametrize("k", [1, 33, 4096, 500_000])
def test_short_runs_keep_every_partial_sum_within_a_bf16(k):
    for variant in (0, 1):
        a, b, _ = exact_operands.columns(k, variant, is_short=True)
        assert np.ptp(np.cumsum([0, *(4 * np.sign(a * b))])) <= 256


@pytest.mark.parametrize("k", [262_144, 2**31 - 1])
@pytest.mark.parametrize(
    "types", [{"input_type": "e4m3"}, {"accumulate_type": "f16"}, {"input_type": "bf16"}]
)
def test_no_tolerance_admits_zeros(k, types):
    settings = WORKLOADS["gemm"].settings({"shape": f"m512n16k{k}", **types})
    assert Layout.of(settings).summing_error <= 0.5


def test_warp_barriers_are_on_the_row_and_can_be_turned_off():
    spaced, plain = (row(predictor("h100"), mma(shape="m16n8k8", warp_barriers=on)) for on in (True, False))
    assert (spaced["flags"], spaced.get("params")) == (["warp_barriers"], None)
    assert (plain["flags"], plain["params"]) == ([], '{"warp_barriers": false}')
    assert spaced["sass_hash"] != plain["sass_hash"] and spaced["point_id"] == mma(shape="m16n8k8").id
    assert row(predictor("h100"), mma(shape="m16n8k8", ilp=2))["flags"] == []
