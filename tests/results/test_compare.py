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
from tcsweep.results.store import BUILTIN, find_run, stored_runs
from tcsweep.results.verdicts import readings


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
        (1.025, 0.905, "inconclusive", "work per cycle rose, but the rate did not"),
        (1.03, 0.89, "slower", "clock"),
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
    assert comparison.passed == (verdict != "slower")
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
    ("tflops", "verdict"), [(680, "same"), (650, "inconclusive"), (600, "slower"), (800, "faster")]
)
def test_rows_without_cycles_are_judged_by_time(compared, tflops, verdict):
    assert outcomes(compared([gemm("cublas", 4096, 700)], [gemm("cublas", 4096, tflops)]))[0][0] == verdict


def test_loads_are_judged_by_bytes_per_cycle(compared):
    def loads(rate):
        return [micro(columns={"tflops": None, "fma_per_clk_per_sm": None, "bytes_per_clk_per_sm": rate})]

    assert outcomes(compared(loads(128), loads(64))) == [("slower", "work per cycle")]


def test_thresholds_are_options(compared):
    assert compared([micro()], [micro(work=0.95)], thresholds=Thresholds(work=0.06)).passed


def test_repeats_are_folded_into_their_median(compared):
    assert outcomes(compared([micro()], [micro(), micro(work=0.5), micro()])) == [("same", "")]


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
    assert (comparison.broken, comparison.passed) == (1, False)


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


@pytest.mark.parametrize(("work", "passed"), [(0.96, True), (0.8, False)])
def test_a_launch_of_microseconds_may_jitter(compared, work, passed):
    assert compared([counted_gemm(1024)], [counted_gemm(1024, work=work)]).passed == passed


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
    ("before", "after", "passed"),
    [
        ("ok", "unsupported", False),
        ("ok", "infeasible", False),
        ("failed", "failed", False),
        (None, "failed", False),
        (None, "unsupported", False),
        ("unsupported", "unsupported", True),
        ("unsupported", "infeasible", True),
        ("failed", "ok", True),
        ("ok", None, True),
    ],
)
def test_a_point_that_b_asked_for_must_be_measured(compared, before, after, passed):
    def rows(status):
        point = micro(ilp=2)
        return [micro(), *[point if status == "ok" else unmeasured(point, status)] * bool(status)]

    assert compared(rows(before), rows(after)).passed == passed


def test_runs_that_measured_nothing_do_not_pass(compared):
    rows = [unmeasured(row, "unsupported") for row in grid()]
    assert not compared(rows, rows).passed


@pytest.mark.parametrize("stored", [0, 5])
def test_an_unfinished_b_fails(tmp_path, stored):
    write_run(tmp_path, "a", grid())
    write_run(tmp_path, "b", grid()[:stored], expected_rows=16)
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert code == 1 and f"B is unfinished: it lacks {16 - stored} rows" in out
    assert not stored or compare("b", "a", tmp_path).passed


def test_a_card_that_b_wanted_for_every_point_and_could_not_open_fails(tmp_path):
    write_run(tmp_path, "a", [micro(card(0)), micro(card(1))], placement="every_gpu")
    lost = {"host": "node0", "reason": "busy", "gpu_uuid": None, "gpu_name": None}
    write_run(tmp_path, "b", [micro(card(0))], placement="every_gpu", unopened=[lost])
    code, out, _ = command("compare", "a", "b", store=tmp_path)
    assert code == 1 and "could not open 1 card" in out


def test_strict_fails_a_point_that_b_never_asked_for(tmp_path):
    write_run(tmp_path, "a", grid() + grid(card(1)))
    write_run(tmp_path, "b", grid()[:5])
    write_run(tmp_path, "c", grid())
    assert command("compare", "a", "b", store=tmp_path)[0] == 0
    code, out, _ = command("compare", "a", "b", "--strict", store=tmp_path)
    assert code == 1 and "for want of a measurement in 11 pairs" in out
    assert compare("a", "c", tmp_path, strict=True).passed and compare("b", "a", tmp_path, strict=True).passed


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
    assert "4 pairs met by axes" in out and "`flops` changed" not in out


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
    assert "`flops` changed in 1 pair" in command("compare", "a", "b", store=tmp_path)[1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_median_that_a_quick_sample_puts_in_doubt_is_inconclusive(compared, order):
    steady = gemm("cublas", 512, 2 * 512**3 / 4.103e6)
    disturbed = gemm("cublas", 512, 2 * 512**3 / 9.5742e6, noise=0.397, samples_us=[4.2254, 9.5921, 9.5742])
    assert outcomes(compared(*[[steady], [disturbed]][::order])) == [("inconclusive", "noise")]


def test_a_proof_that_is_lost_is_named_and_fails_when_strict(tmp_path):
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
    assert (code, out.count("no longer verified")) == (0, 2)
    assert "B is unverified in 3 pairs, of which A verified 2" in out


def test_slices_give_the_pairs_of_the_whole(tmp_path, monkeypatch):
    write_run(tmp_path, "a", grid() + grid(card(1))[:9] + grid(card(0, A100))[4:])
    write_run(tmp_path, "b", grid(work=0.9)[2:] + grid(card(2)) * 2 + grid(card(0, H200))[:6])
    whole = compare("a", "b", tmp_path, strict=True).pairs
    monkeypatch.setattr(readings, "SLICE_ROWS", 40)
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


def test_readings_can_be_judged_one_by_one(tmp_path):
    from tcsweep.results.comparison import judge
    from tcsweep.results.readings import Reading, read_rows, readings, spread

    write_run(tmp_path, "a", [micro(), micro(work=0.5), micro(), micro(card(1), work=0.9)])
    first, second = readings(read_rows(stored_runs(tmp_path)))
    assert (first.status, first.work) == ("ok", Reading.of(micro()).work)
    assert judge(first, second, Thresholds()) == ("slower", "work per cycle")
    assert judge(None, second, Thresholds()) == ("missing", "no row in A")
    both = Reading.pooled([first, second])
    assert (both.gpu_uuid, both.work) == (None, pytest.approx(0.95 * first.work))
    assert spread([9.0, 10.0, 50.0]) == pytest.approx(0.14826)


def test_sound_new_cards_do_not_outvote_a_slow_one(tmp_path):
    write_run(tmp_path, "a", [micro(card(0))], placement="every_gpu")
    rows = [micro(card(number), work=0.3 if number == 5 else 1.0) for number in range(1, 6)]
    write_run(tmp_path, "b", rows, placement="every_gpu")
    done = compare("a", "b", tmp_path)
    assert (done.counts["same"], done.counts["slower"], done.passed) == (4, 1, False)
    assert list(done.pairs.query("fails")["gpu_uuid_b"]) == [card(5)["gpu_uuid"]]


@pytest.mark.parametrize(("a", "words"), [("cut", "is unfinished"), ("latest", "are the same run")])
def test_a_baseline_that_proves_little_is_named_and_strictly_refused(tmp_path, a, words):
    write_run(tmp_path, "cut", grid()[:1], expected_rows=len(grid()))
    write_run(tmp_path, "whole", grid())
    assert any(words in line for line in comparing._summary(compare(a, "whole", tmp_path)))
    with pytest.raises(BadInput, match=words):
        compare(a, "whole", tmp_path, strict=True)


@pytest.mark.parametrize(("numbers", "short"), [((4, 5), 2), ((0, 1, 4), 1), ((0, 4, 5, 6), 0)])
def test_a_new_card_strictly_stands_in_for_one_card_only(tmp_path, numbers, short):
    write_run(tmp_path, "a", [micro(card(number)) for number in range(4)], placement="every_gpu")
    write_run(tmp_path, "b", [micro(card(number)) for number in numbers], placement="every_gpu")
    assert compare("a", "b", tmp_path).passed
    code, out, _ = command("compare", "a", "b", "--strict", store=tmp_path)
    assert (code, f"B lacks {short} card" in out) == (bool(short), bool(short))
