"""The verdict on a pair, and a comparison's exit code."""

import random

import pytest
from synthetic import (
    card,
    command,
    counted_gemm,
    gemm,
    grid,
    micro,
    outcomes,
    unmeasured,
    write_run,
)
from tcsweep.results import Thresholds, compare
from tcsweep.results.store.locations import BUILTIN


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


@pytest.mark.parametrize(
    ("slow", "repeats", "clock", "code"),
    [(2, 5, 0.8, 4), (2, 5, 0.1, 4), (45, 100, 0.85, 4), (2, 5, 0.93, 0), (1, 5, 0.5, 0)],
)
def test_a_clock_that_often_dips_is_no_outlier(compared, slow, repeats, clock, code):
    after = [micro(clock=clock if at < slow else 1.0) for at in range(repeats)]
    assert compared([micro()], after).exit_code == code


@pytest.mark.parametrize(("measured", "code"), [(1, 4), (3, 4), (4, 0)])
def test_repeats_that_could_not_run_are_not_outvoted(compared, measured, code):
    after = [micro() if at < measured else unmeasured(micro(), "infeasible") for at in range(5)]
    assert compared([micro()], after).exit_code == code


@pytest.mark.parametrize("verdict", [("compare", "a", "b"), ("fleet", "b")])
def test_a_run_without_its_manifest_does_not_pass(tmp_path, verdict):
    for name in "ab":
        run = write_run(tmp_path, name, [micro(card(number)) for number in range(3)], placement="every_gpu")
    assert command(*verdict, store=tmp_path)[0] == 0
    (run / "_manifest.json").unlink()
    code, _, err = command(*verdict, store=tmp_path)
    assert code == 1 and "_manifest.json" in err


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
    assert code == 1 and "B lacks 1 GPU" in out


def test_strict_fails_a_point_that_b_never_asked_for(tmp_path):
    write_run(tmp_path, "a", grid() + grid(card(1)))
    write_run(tmp_path, "b", grid()[:5])
    write_run(tmp_path, "c", grid())
    assert command("compare", "a", "b", store=tmp_path)[0] == 0
    code, out, _ = command("compare", "a", "b", "--strict", store=tmp_path)
    assert code == 1 and "no measurement in 11 pairs" in out
    assert compare("a", "c", tmp_path, strict=True).passed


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
    assert "B is unverified in 3 pairs" in out and "A verified 2 pairs among them" in out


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
