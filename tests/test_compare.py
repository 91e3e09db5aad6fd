import json
import random

import pytest
from synthetic import A100, H200, card, command, gemm, grid, micro, unmeasured, write_run
from tcsweep.kernels.errors import BadInput
from tcsweep.results import Thresholds, compare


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
        (0.95, 1.08, "slower", "work per cycle"),
        (0.95, 1.12, "slower", "work per cycle"),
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
