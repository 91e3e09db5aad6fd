import json
import pickle
import random
import shutil
import tempfile

import pytest
from synthetic import (
    A100,
    H200,
    card,
    command,
    counted_gemm,
    gemm,
    grid,
    micro,
    own_run,
    predicted,
    unmeasured,
    write_run,
)
from tcsweep.kernels.errors import BadInput
from tcsweep.orchestrator.cli import comparing
from tcsweep.results import Thresholds, compare
from tcsweep.results.store import find_run, stored_runs
from tcsweep.results.store.locations import BUILTIN
from tcsweep.results.verdicts import medians


@pytest.fixture
def compared(tmp_path):
    def run(rows_a, rows_b, **options):
        write_run(tmp_path, "a", rows_a)
        write_run(tmp_path, "b", rows_b)
        return compare("a", "b", tmp_path, **options)

    return run


def outcomes(comparison):
    return [(pair.verdict, pair.cause) for pair in comparison.pairs.fillna({"cause": ""}).itertuples()]


@pytest.mark.parametrize(
    ("work", "clock", "verdict", "cause"),
    [
        (1.0, 0.93, "same", ""),
        (0.95, 1.0, "slower", "work per cycle"),
        (0.95, 1.04, "slower", "work per cycle"),
        (0.95, 1.08, "inconclusive", "work per cycle fell, but the rate did not"),
        (1.025, 0.905, "same", ""),
        (1.03, 0.89, "same", ""),
        (0.985, 0.905, "slower", "clock"),
        (1.12, 0.89, "same", ""),
        (1.0, 0.85, "slower", "clock"),
        (1.03, 0.8, "slower", "clock"),
        (0.9, 0.85, "slower", "work per cycle and clock"),
        (1.3, 0.88, "faster", "work per cycle"),
        (1.0, 1.15, "faster", "clock"),
    ],
)
def test_work_per_cycle_is_told_from_clock(compared, work, clock, verdict, cause):
    comparison = compared([micro()], [micro(work=work, clock=clock)])
    assert outcomes(comparison) == [(verdict, cause)]
    assert comparison.exit_code == {"slower": 1, "inconclusive": 4}.get(verdict, 0)
    assert comparison.pairs["change"][0] == pytest.approx(work * clock - 1)


def test_healthy_runs_are_the_same(compared):
    rng = random.Random(1)

    def healthy():
        return [
            micro(work=rng.gauss(1, 0.0005), clock=rng.uniform(0.96, 1.04), ilp=ilp) for ilp in range(1, 65)
        ]

    assert compared(healthy(), healthy()).counts["same"] == 64


@pytest.mark.parametrize(
    ("work", "verdict"), [(1.0, "inconclusive"), (0.95, "inconclusive"), (0.7, "slower")]
)
def test_a_change_must_stand_out_of_the_noise(compared, work, verdict):
    comparison = compared([micro()], [micro(work=work, columns={"noise": 0.04})])
    assert outcomes(comparison)[0][0] == verdict


@pytest.mark.parametrize(
    ("tflops", "verdict"), [(680, "same"), (650, "slower"), (600, "slower"), (800, "faster")]
)
def test_rows_without_cycles_are_judged_by_time(compared, tflops, verdict):
    assert outcomes(compared([gemm("cublas", 4096, 700)], [gemm("cublas", 4096, tflops)]))[0][0] == verdict


def test_loads_are_judged_by_bytes_per_cycle(compared):
    def loads(rate):
        return [micro(columns={"tflops": None, "fma_per_clk_per_sm": None, "bytes_per_clk_per_sm": rate})]

    assert outcomes(compared(loads(128), loads(64))) == [("slower", "work per cycle")]


def test_thresholds_are_options(compared):
    assert compared([micro()], [micro(work=0.95)], thresholds=Thresholds(work=0.06)).passed


def test_a_lower_threshold_is_not_raised_to_a_default(compared):
    assert compared([micro()], [micro(clock=0.96)], thresholds=Thresholds(clock=0.03)).exit_code == 1


def test_repeats_are_folded_into_their_median(compared):
    assert outcomes(compared([micro()], [micro(), micro(work=0.5), micro()])) == [("same", "")]


def test_a_librarys_other_kernel_may_set_another_clock(compared):
    first = gemm("cublas", 4096, 700) | {"bound": "compute", "sm_clock_mhz": 1680.0, "kernel_name": "wide"}
    other = first | {"sm_clock_mhz": 1740.0, "tflops": 695.0, "kernel_name": "tall"}
    assert compared([first | {"sass_hash": None}], [other | {"sass_hash": None}]).passed


def test_two_slow_repeats_of_five_are_no_outliers(compared):
    assert compared([micro()], [micro(work=work) for work in (1, 0.5, 1, 0.5, 1)]).exit_code == 4


def test_a_tags_newest_run_counts_without_its_manifest(tmp_path):
    write_run(tmp_path, "a", [micro()])
    write_run(tmp_path, "b", [micro()], tag="nightly")
    (write_run(tmp_path, "c", [micro(work=0.5)], tag="nightly") / "_manifest.json").unlink()
    assert compare("a", "nightly", tmp_path).runs_b == ["c"]


def test_each_card_is_held_against_itself(compared):
    before = [micro(card(0)), micro(card(1), work=0.8), micro(card(2))]
    pairs = compared(before, [micro(card(1), work=0.8), micro(card(0), work=0.9)]).pairs
    assert dict(zip(pairs["gpu_uuid_a"].str[-2:], pairs["verdict"], strict=True)) == {
        "00": "slower",
        "01": "same",
        "02": "missing",
    }


def test_other_cards_pair_within_their_model(compared):
    before = [micro(card(0)), micro(card(0, A100), work=0.5)]
    comparison = compared(before, [micro(card(1, A100), work=0.5), micro(card(1))])
    assert outcomes(comparison) == [("same", "")] * 2


def test_unfinished_mixed_runs_do_not_pair_across_models(compared):
    before = [micro(card(0)), micro(card(0, A100), ilp=2)]
    assert compared(before, [micro(card(0, A100)), micro(card(0), ilp=2)]).counts["missing"] == 4


def test_different_models_pair_by_point(compared):
    comparison = compared(
        [micro(), micro(ilp=2)], [micro(card(0, H200)), micro(card(0, H200, sm_count=114), ilp=2)]
    )
    assert outcomes(comparison) == [("same", ""), ("slower", "SM count")]
    assert comparison.environment["gpu_name"] == (["NVIDIA H100 80GB HBM3"], ["NVIDIA H200"])


def test_points_without_a_measurement(compared):
    too_big = unmeasured(micro(ilp=3), "infeasible")
    after = [unmeasured(micro(), "rejected"), too_big, micro(ilp=4)]
    comparison = compared([micro(), micro(ilp=2), too_big], after)
    assert outcomes(comparison) == [
        ("missing", "rejected in B"),
        ("missing", "no row in B"),
        ("same", "infeasible in both"),
        ("missing", "no row in A"),
    ]
    assert comparison.exit_code == 1


def test_runs_of_different_sweeps_are_refused(compared):
    with pytest.raises(BadInput, match="share no point"):
        compared([micro()], [micro(ilp=2)])


def test_the_command_lists_what_changed(tmp_path):
    write_run(tmp_path, "a", grid())
    write_run(tmp_path, "b", grid(card(driver_version="590.2"), work=0.95, columns={"sass_hash": "bbbb"}))
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert code == 1
    for words in ("16 slower", "-5.0%", "driver_version: 580.1 -> 590.2", "SASS changed in 16 of 16"):
        assert words in out
    pair = json.loads(command("compare", "a", "b", "--format", "json", store=tmp_path)[1])[0]
    assert (pair["sass_changed"], pair["environment_changed"]) == (True, ["driver_version"])
    code, out, _ = command("compare", "a", "a", store=tmp_path)
    assert code == 0 and "SASS did not change" in out


def test_a_tag_is_the_newest_run_of_each_sweep_and_may_be_in_another_store(tmp_path):
    write_run(tmp_path / "old", "1", [micro(work=2)], tag="base")
    write_run(tmp_path / "old", "2", [micro()], tag="base")
    write_run(tmp_path / "old", "3", [micro(ilp=2)], tag="base", sweep="other")
    write_run(tmp_path / "new", "4", [micro(), micro(ilp=2)])
    comparison = compare("base", "latest", tmp_path / "new", store_a=tmp_path / "old")
    assert (comparison.runs_a, comparison.counts["same"]) == (["2", "3"], 2)


@pytest.mark.parametrize(
    ("changes", "verdict", "cause"),
    [
        ({"sms": 66}, "slower", "SMs used"),
        ({"busy": 0.8}, "slower", "idle time"),
        ({"work": 0.96}, "slower", "work per cycle"),
        ({"work": 1.3, "sms": 66}, "slower", "SMs used"),
        ({"work": 2, "sms": 66}, "same", ""),
        ({"work": 0.93, "clock": 1.075}, "same", ""),  # it waits for memory, so the clock changes nothing
        ({"work": 0.97, "busy": 1.03, "clock": 0.95}, "same", ""),
        ({"clock": 0.92}, "same", ""),
    ],
)
def test_a_whole_kernel_is_judged_by_its_rate(compared, changes, verdict, cause):
    assert outcomes(compared([counted_gemm()], [counted_gemm(**changes)])) == [(verdict, cause)]


@pytest.mark.parametrize(("work", "code"), [(0.975, 0), (0.96, 4), (0.8, 1)])
def test_a_launch_of_microseconds_may_jitter(compared, work, code):
    assert compared([counted_gemm(1024)], [counted_gemm(1024, work=work)]).exit_code == code


def test_a_stray_sample_does_not_excuse_a_slowdown(compared):
    after = gemm("cublas", 4096, 350.0, noise=0.74, samples_us=[1637.1, 392.7, 392.0])
    assert outcomes(compared([gemm("cublas", 4096, 700.0)], [after])) == [("slower", "time")]


def test_no_verdict_goes_against_the_rate(compared):
    rng = random.Random(2)
    after = [micro(work=rng.uniform(0.8, 1.2), clock=rng.uniform(0.8, 1.2), ilp=ilp) for ilp in range(1, 200)]
    pairs = compared([micro(ilp=ilp) for ilp in range(1, 200)], after).pairs
    assert pairs.query("verdict == 'faster'")["change"].min() > 0
    assert pairs.query("verdict == 'slower'")["change"].max() < 0
    assert set(pairs.query("change < -0.1")["verdict"]) == {"slower"}


@pytest.mark.parametrize(("a", "b"), [("h100", "h200"), ("h200", "h100")])
def test_real_runs_on_cards_with_the_same_tensor_cores_are_not_slower(a, b):
    assert compare(f"{a}-quickstart", f"{b}-quickstart", BUILTIN).counts["same"] == 115
    pairs = compare(f"{a}-gemm", f"{b}-gemm", BUILTIN).pairs
    # The H200's memory is faster, which shows at the other shapes.
    assert not any(pairs.loc[pairs["point"].str.contains("m512|m4096|m8192n8192"), "fails"])


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        ("ok", "unsupported", 1),
        ("ok", "infeasible", 1),
        ("failed", "failed", 1),
        (None, "failed", 1),
        (None, "unsupported", 4),
        (None, "ok", 4),
        ("failed", "ok", 4),
        ("unsupported", "unsupported", 0),
        ("unsupported", "infeasible", 0),
        ("ok", None, 0),
    ],
)
def test_a_point_that_b_asked_for_must_be_measured_in_both(compared, before, after, code):
    def rows(status):
        point = micro(ilp=2)
        return [micro(), *[point if status == "ok" else unmeasured(point, status)] * bool(status)]

    assert compared(rows(before), rows(after)).exit_code == code


def test_runs_that_measured_nothing_do_not_pass(compared):
    rows = [unmeasured(row, "unsupported") for row in grid()]
    assert not compared(rows, rows).passed


@pytest.mark.parametrize("stored", [0, 5])
def test_an_unfinished_b_cannot_be_judged(tmp_path, stored):
    write_run(tmp_path, "a", grid())
    write_run(tmp_path, "b", grid()[:stored], expected_rows=16)
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert code == 4 and f"B is unfinished: it lacks {16 - stored} rows" in out


def test_a_card_that_b_wanted_for_every_point_and_could_not_open_fails(tmp_path):
    write_run(tmp_path, "a", [micro(card(0)), micro(card(1))], placement="every_gpu")
    lost = {"host": "node0", "reason": "busy", "gpu_uuid": None, "gpu_name": None}
    write_run(tmp_path, "b", [micro(card(0))], placement="every_gpu", unopened=[lost])
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert code == 1 and "B lacks 1 card" in out


def test_strict_fails_a_point_that_b_never_asked_for(tmp_path):
    write_run(tmp_path, "a", grid() + grid(card(1)))
    write_run(tmp_path, "b", grid()[:5])
    write_run(tmp_path, "c", grid())
    assert command("compare", "a", "b", store=tmp_path)[0] == 0
    code, out, _ = command("compare", "a", "b", "--strict", store=tmp_path)
    assert code == 1 and "no measurement in 11 pairs" in out
    assert compare("a", "c", tmp_path, strict=True).passed


def test_a_new_card_is_held_against_its_model(compared):
    comparison = compared([micro(card(0))], [micro(card(0)), micro(card(1), work=0.5)])
    assert outcomes(comparison) == [("same", ""), ("slower", "work per cycle")]


def test_previous_is_the_same_sweeps_run_before_the_latest(tmp_path):
    write_run(tmp_path, "1", grid())
    with pytest.raises(BadInput, match="no previous run"):
        find_run(tmp_path, "previous")
    write_run(tmp_path, "2", grid())
    write_run(tmp_path, "3", grid(), sweep="other")
    write_run(tmp_path, "4", [predicted(row) for row in grid()], predict=["h100"])
    write_run(tmp_path, "5", grid(work=0.9))
    code, out, _ = command("compare", "previous", "latest", store=tmp_path)
    assert code == 1 and "A: 2\nB: 5" in out


def test_a_stored_tag_named_previous_keeps_its_meaning(tmp_path):
    for run_id, tag in (("1", "previous"), ("2", None), ("3", None)):
        write_run(tmp_path, run_id, [micro()], tag=tag)
    assert find_run(tmp_path, "previous") == stored_runs(tmp_path)[0].path


def test_two_versions_of_an_own_kernel_pair_by_their_axes(tmp_path):
    axes = {"N": [1024, 4096], "warps_per_block": [4, 8]}
    own_run(tmp_path, "a", axes, lambda N, **_: N / 10)
    slow = lambda N, warps_per_block, **_: N / (5 if (N, warps_per_block) == (4096, 8) else 10)  # noqa: E731
    own_run(tmp_path, "b", axes, slow, name="v2", source={"text": "// N again"}, block="64 * warps_per_block")
    comparison = compare("a", "b", tmp_path, strict=True)
    assert (comparison.counts["same"], comparison.counts["slower"], len(comparison.pairs)) == (3, 1, 4)
    assert "16 warps × 1 block, cache warm, N 4096" in comparison.pairs.query("fails")["point"].item()
    out = command("compare", "a", "b", store=tmp_path)[1]
    assert "4 pairs, which met by their axes" in out and "Changed flops" not in out


def test_several_own_kernels_pair_by_name(tmp_path):
    for version, times in (("old", {"x": 10, "y": 100}), ("new", {"x": 20, "y": 100})):
        for name, time_us in times.items():
            source = {"text": f"// N {name} {version}"}
            own_run(
                tmp_path, version + name, {"N": 64}, lambda t=time_us, **_: t, name, version, source=source
            )
    assert outcomes(compare("old", "new", tmp_path)) == [("slower", "time"), ("same", "")]


def test_a_changed_claim_of_flops_is_pointed_out(tmp_path):
    own_run(tmp_path, "a", {"N": 64}, lambda **_: 50)
    own_run(tmp_path, "b", {"N": 64}, lambda **_: 50, flops="4 * N ** 3")
    own_run(tmp_path, "c", {"N": 64}, lambda **_: 100, flops="4 * N ** 3")
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert code == 0 and "Changed flops: 2 * N ** 3 -> 4 * N ** 3" in out
    assert outcomes(compare("a", "c", tmp_path)) == [("slower", "time")]


@pytest.mark.parametrize("order", [1, -1])
def test_a_median_that_a_quick_sample_puts_in_doubt_is_inconclusive(compared, order):
    steady = gemm("cublas", 512, 2 * 512**3 / 4.103e6)
    disturbed = gemm("cublas", 512, 2 * 512**3 / 9.5742e6, noise=0.397, samples_us=[4.2254, 9.5921, 9.5742])
    assert outcomes(compared(*[[steady], [disturbed]][::order])) == [("inconclusive", "noise")]


def test_a_proof_that_is_lost_is_named_and_fails(tmp_path):
    unchecked = {"verified": None}
    write_run(tmp_path, "a", [micro(), micro(ilp=2), micro(ilp=3, columns=unchecked)])
    after = [micro(work=2, columns=unchecked), micro(ilp=2), micro(ilp=2, columns=unchecked)]
    write_run(tmp_path, "b", [*after, micro(ilp=3, columns=unchecked)])
    comparison = compare("a", "b", tmp_path, strict=True)
    assert outcomes(comparison) == [
        ("faster", "work per cycle; no longer verified"),
        ("same", "no longer verified"),
        ("same", ""),
    ]
    assert list(comparison.pairs["fails"]) == [True, True, False] and not comparison.passed
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert (code, out.count("no longer verified")) == (1, 2)
    assert "B is unverified in 3 pairs" in out and "A verified 2 of them" in out


def test_slices_give_the_pairs_of_the_whole(tmp_path, monkeypatch):
    write_run(tmp_path, "a", grid() + grid(card(1))[:9] + grid(card(0, A100))[4:])
    write_run(tmp_path, "b", grid(work=0.9)[2:] + grid(card(2)) * 2 + grid(card(0, H200))[:6])
    whole = compare("a", "b", tmp_path, strict=True).pairs
    monkeypatch.setattr(medians, "SLICE_ROWS", 40)
    sliced = compare("a", "b", tmp_path, strict=True).pairs
    assert sliced.map(str).equals(whole.map(str)) and len(set(whole["verdict"])) > 2


def test_a_long_table_keeps_the_failures_and_says_what_it_leaves_out(tmp_path, monkeypatch):
    write_run(tmp_path, "a", grid())
    write_run(tmp_path, "b", [*grid(work=1.2)[1:], unmeasured(grid()[0], "failed")])
    monkeypatch.setattr(comparing, "MAX_LINES", 3)
    out = command("compare", "a", "b", store=tmp_path)[1]
    assert "failed in B" in out and "... and 13 more" in out
    assert len(command("compare", "a", "b", "--format", "csv", store=tmp_path)[1].splitlines()) == 17


def test_a_comparison_outlives_its_store_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write_run(tmp_path / "runs", "a", grid())
    comparison = compare("a", "a", tmp_path / "runs")
    shutil.rmtree(tmp_path / "runs")
    copy = pickle.loads(pickle.dumps(comparison))
    del comparison
    assert (len(copy.pairs), copy.counts["same"], copy.passed) == (16, 16, True)
    assert not list(tmp_path.iterdir())


def test_sound_new_cards_do_not_outvote_a_slow_one(tmp_path):
    write_run(tmp_path, "a", [micro(card(0))], placement="every_gpu")
    rows = [micro(card(number), work=0.3 if number == 5 else 1.0) for number in range(1, 6)]
    write_run(tmp_path, "b", rows, placement="every_gpu")
    done = compare("a", "b", tmp_path)
    assert (done.counts["same"], done.counts["slower"], done.passed) == (4, 1, False)
    assert list(done.pairs.query("fails")["gpu_uuid_b"]) == [card(5)["gpu_uuid"]]


@pytest.mark.parametrize(("a", "words"), [("cut", "is unfinished"), ("latest", "are the same run")])
def test_a_baseline_that_proves_little_is_refused(tmp_path, a, words):
    write_run(tmp_path, "cut", grid()[:1], expected_rows=len(grid()))
    write_run(tmp_path, "whole", grid())
    with pytest.raises(BadInput, match=words):
        compare(a, "whole", tmp_path)


@pytest.mark.parametrize(("numbers", "short"), [((4, 5), 2), ((0, 1, 4), 1), ((0, 4, 5, 6), 0)])
def test_a_new_card_stands_in_for_one_card_only(tmp_path, numbers, short):
    write_run(tmp_path, "a", [micro(card(number)) for number in range(4)], placement="every_gpu")
    write_run(tmp_path, "b", [micro(card(number)) for number in numbers], placement="every_gpu")
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert (code, f"B lacks {short} card" in out) == (bool(short), bool(short))


def test_a_shared_loss_is_one_finding(tmp_path):
    def fleet_rows(clock):
        return [micro(card(n), clock=clock(n), ilp=ilp) for n in range(64) for ilp in range(1, 6)]

    write_run(tmp_path, "a", fleet_rows(lambda _: 1), placement="every_gpu")
    write_run(tmp_path, "all", fleet_rows(lambda _: 0.91), placement="every_gpu")
    write_run(tmp_path, "one", fleet_rows(lambda n: 0.93 if n == 9 else 1), placement="every_gpu")
    code, out, _ = command("compare", "a", "all", store=tmp_path)
    assert code == 1 and "320 of 320 pairs share a loss of 9.0%: clock." in out and out.count("\n") < 20
    one = compare("a", "one", tmp_path)
    assert one.shifts == ["5 of 5 pairs on GPU-h100-09 (node1) share a loss of 7.0%: clock."]
    assert (one.counts["slower"], one.pairs["fails"].sum()) == (5, 5)


def test_a_library_that_is_slower_on_every_shape_is_one_finding(compared):
    def rows(cublas):
        rates = {"cublas": cublas, "mma": 400, "wgmma": 700}
        return [gemm(name, 4096 + size, rate) for name, rate in rates.items() for size in range(16)]

    assert compared(rows(700), rows(637)).shifts == ["16 of 16 pairs of cublas share a loss of 9.0%: time."]


def test_a_kernel_without_flops_is_judged_by_its_time_and_clock(compared):
    def row(time_us):
        return gemm("mine", 64, 1, workload="custom", sm_clock_mhz=1800) | {"tflops": 0, "time_us": time_us}

    assert outcomes(compared([row(100)], [row(108.7)])) == [("slower", "work per cycle")]


def test_half_the_speed_does_not_pass_for_noise(compared):
    after = [gemm("cublas", 4096, 700 * share) for share in (0.3, 0.5, 0.7)]
    assert compared([gemm("cublas", 4096, 700)] * 3, after).exit_code == 4


def test_previous_is_a_finished_run_of_the_same_kernel(tmp_path):
    own_run(tmp_path, "whole", {"N": 64}, lambda **_: 10)
    cut = own_run(tmp_path, "cut", {"N": [64, 128]}, lambda **_: 10)
    next(cut.glob("part-*")).unlink()
    own_run(tmp_path, "other", {"N": 64}, lambda **_: 10, entry="scan")
    own_run(tmp_path, "now", {"N": 64}, lambda **_: 10)
    assert find_run(tmp_path, "previous").name == "whole"
    with pytest.raises(BadInput, match=r"kernel.cu:scan.*share no point"):
        compare("other", "now", tmp_path)


@pytest.mark.parametrize(
    ("added", "pairs"), [({"UNROLL": 4}, True), ({"cache": "warm"}, True), ({"cache": "cold"}, False)]
)
def test_a_new_axis_with_one_value_keeps_versions_paired_unless_it_is_a_condition(tmp_path, added, pairs):
    own_run(tmp_path, "a", {"N": [64, 128]}, lambda **_: 10)
    own_run(tmp_path, "b", {"N": [64, 128]} | added, lambda **_: 20)
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert (code, "2 pairs: 2 slower" in out) == ((1, True) if pairs else (2, False))
