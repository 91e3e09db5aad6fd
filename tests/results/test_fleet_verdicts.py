"""Which GPUs `fleet` finds slow, beside their peers and a baseline."""

import json
import random
from statistics import NormalDist

import pytest
from fleets import card_rows, cards, named
from synthetic import A100, card, command, counted_gemm, gemm, micro, unmeasured, write_run
from tcsweep.kernels.errors import BadInput
from tcsweep.results import fleet
from tcsweep.results.verdicts import medians

NOISE = "noise; run it again with more `repeats`"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("loss", "cause"), [("work", "work per cycle"), ("clock", "clock (hw_thermal)")])
def test_the_one_slow_card_of_64_is_named(judged, seed, loss, cause):
    rng = random.Random(seed)
    slow = card_rows(63, rng, **{loss: 0.9}, columns={"throttle_reasons": ["hw_thermal"]})
    verdicts = judged(cards(range(63), rng) + slow)
    assert named(verdicts) == {"h100-63": ("slow", cause)}
    assert len(verdicts.cards) == 64 and not verdicts.passed


@pytest.mark.parametrize("seed", [None, 11, 12, 13])
def test_a_healthy_fleet_passes_with_or_without_spread(judged, seed):
    assert judged(cards(range(64), seed and random.Random(seed))).counts["ok"] == 64


def test_without_spread_a_hair_is_not_slow_and_a_tenth_is(judged):
    rows = cards(range(6)) + card_rows(6, clock=0.999) + card_rows(7, clock=0.9)
    assert named(judged(rows)) == {"h100-07": ("slow", "clock")}


def test_many_slow_cards_do_not_hide_one_another(judged):
    rows = cards(range(5)) + [row for n in range(5, 9) for row in card_rows(n, clock=0.7 + n / 100)]
    assert sorted(named(judged(rows))) == ["h100-05", "h100-06", "h100-07", "h100-08"]


def test_a_card_that_is_slow_under_one_load_only(judged):
    rows = cards(range(4)) + card_rows(4)[:3] + card_rows(4, clock=0.8)[3:]
    assert list(named(judged(rows))) == ["h100-04"]


@pytest.mark.parametrize("count", [1, 2])
def test_a_model_of_few_cards_is_not_held_against_another(judged, count):
    verdicts = judged(cards(range(4)) + cards(range(count), work=0.5, model=A100))
    assert verdicts.counts == {"failed": 0, "slow": 0, "inconclusive": 0, "too_few": count, "ok": 4}
    assert verdicts.exit_code == 4


def test_points_shared_out_among_cards_say_nothing(judged):
    verdicts = judged([micro(card(n), ilp=n + 1) for n in range(4)], placement="per_model")
    assert verdicts.counts["too_few"] == 4
    assert "every_gpu" in verdicts.cards["cause"][0]


def test_rows_without_cycles_are_judged_by_time(judged):
    rows = [gemm("cublas", 8192, tflops, card(n)) for n, tflops in enumerate((650, 655, 648, 560))]
    assert named(judged(rows)) == {"h100-03": ("slow", "time")}


@pytest.mark.parametrize("count", [1, 64])
@pytest.mark.parametrize(("clock", "verdict"), [(0.7, "slow"), (0.98, "ok"), (1.2, "ok")])
def test_a_baseline_finds_cards_that_are_all_slow(tmp_path, count, clock, verdict):
    write_run(tmp_path / "good", "golden", card_rows(99), placement="every_gpu")
    write_run(tmp_path / "now", "run", cards(range(count), clock=clock), placement="every_gpu")
    assert fleet("run", tmp_path / "now").exit_code == (4 if count == 1 else 0)
    options = ("--baseline", "golden", "--store-a", tmp_path / "good", "--format", "json")
    code, out, _ = command("fleet", *options, store=tmp_path / "now")
    lines = json.loads(out)
    assert (code, [line["verdict"] for line in lines]) == (verdict == "slow", [verdict] * count)
    assert lines[0]["baseline_rate"] == pytest.approx(clock)
    assert lines[0]["cause"] == ("against the baseline: clock" if verdict == "slow" else None)


def test_a_baseline_adds_to_the_peers_and_says_what_it_lacks(tmp_path):
    write_run(tmp_path, "old", card_rows(99, clock=0.8), placement="every_gpu")
    rows = cards(range(3)) + card_rows(3, clock=0.9) + cards(range(3), model=A100)
    write_run(tmp_path, "new", rows, placement="every_gpu")
    verdicts = fleet("latest", tmp_path, baseline="previous")
    assert named(verdicts)["h100-03"] == ("slow", "clock") and verdicts.counts["too_few"] == 3
    assert verdicts.cards["cause"].str.contains("baseline lacks").sum() == 3


def test_a_baseline_that_cannot_judge_is_refused(tmp_path):
    write_run(tmp_path, "other", card_rows(0, model=A100))
    write_run(tmp_path, "run", cards(range(3)))
    code, _, err = command("fleet", "run", "--baseline", "other", store=tmp_path)
    assert code == 2 and "measured none of the points" in err
    assert "needs --baseline" in command("fleet", "run", "--store-a", tmp_path, store=tmp_path)[2]


@pytest.mark.parametrize(
    ("size", "changes", "verdict", "cause"),
    [
        (1024, {"busy": 0.93}, "ok", None),  # 0.1 µs more
        (4096, {"busy": 0.91, "noise": 0.05}, "inconclusive", f"against the baseline: {NOISE}"),
        (4096, {"busy": 0.9}, "slow", "against the baseline: idle time"),
        (4096, {"sms": 100}, "slow", "against the baseline: SMs used"),
    ],
)
def test_jitter_and_noise_are_allowed_for_and_the_cause_is_true(tmp_path, size, changes, verdict, cause):
    write_run(tmp_path, "good", [counted_gemm(size)])
    write_run(tmp_path, "run", [counted_gemm(size, **changes)])
    [line] = fleet("run", tmp_path, baseline="good").cards.itertuples()
    assert (line.verdict, line.cause) == (verdict, cause)


def test_a_card_whose_clock_often_dips_on_one_point_does_not_pass(judged):
    rows = [
        micro(card(number), clock=0.5 if number == 3 and repeat < 2 else 1.0)
        for number in range(4)
        for repeat in range(5)
    ]
    assert named(judged(rows)) == {"h100-03": ("inconclusive", NOISE)}


def test_slices_give_the_verdicts_of_the_whole(judged, tmp_path, monkeypatch):
    rows = cards(range(5), random.Random(3)) + card_rows(5, clock=0.8)
    rows[0] = unmeasured(rows[0], "unsupported", "old nvdisasm")
    whole = judged(rows)
    monkeypatch.setattr(medians, "SLICE_ROWS", 8)
    assert fleet("run", tmp_path).cards.equals(whole.cards) and len(named(whole)) == 2


def test_noise_does_not_excuse_a_low_clock(judged):
    rows = cards(range(3)) + card_rows(3, clock=0.86, columns={"noise": 0.05})
    assert named(judged(rows)) == {"h100-03": ("slow", "clock")}


def test_nor_any_great_loss(judged):
    rows = cards(range(3)) + card_rows(3, work=0.5, columns={"noise": 0.2})
    assert named(judged(rows)) == {"h100-03": ("slow", "work per cycle")}


def test_a_run_is_not_its_own_baseline(tmp_path):
    write_run(tmp_path, "run", card_rows(0), tag="nightly")
    with pytest.raises(BadInput, match="itself"):
        fleet("latest", tmp_path, baseline="nightly")


@pytest.mark.parametrize("slow", [4, 28, 32, 36, 48])
def test_the_gap_between_slow_and_sound_cards_is_no_scatter(tmp_path, slow):
    rng = random.Random(slow)
    clocks = [(0.92 if number < slow else 1.0) * rng.gauss(1, 0.005) for number in range(64)]
    rows = [row for number, clock in enumerate(clocks) for row in card_rows(number, clock=clock)]
    write_run(tmp_path, "good", card_rows(99), placement="every_gpu")
    write_run(tmp_path, "run", rows, placement="every_gpu")
    verdicts = fleet("run", tmp_path, baseline="good")
    assert sorted(named(verdicts)) == [f"h100-{number:02}" for number in range(slow)]


def test_sound_cards_that_scatter_widen_the_limit(judged):
    clocks = [NormalDist(1, 0.025).inv_cdf((number + 0.5) / 64) for number in range(64)]
    rows = [row for number, clock in enumerate(clocks) for row in card_rows(number, clock=clock)]
    assert min(clocks) < 0.94 and judged(rows).passed


@pytest.mark.parametrize(
    "clocks",
    [[1.02, 1.01, 1, 1, 1, 0.99, 0.98, 0.93], [1, 1, 0.955, 0.912, *[0.87] * 6], [1, 0.96, 0.92, 0.88]],
)
def test_cards_in_between_hide_no_slow_one(judged, clocks):
    verdicts = judged([row for number, clock in enumerate(clocks) for row in card_rows(number, clock=clock)])
    assert named(verdicts)[f"h100-{len(clocks) - 1:02}"][0] == "slow"


def test_a_baselines_scatter_excuses_no_whole_fleet(tmp_path):
    good = [row for n, clock in enumerate([0.97, 0.985, 1, 1.015, 1.03]) for row in card_rows(n, clock=clock)]
    write_run(tmp_path, "good", good, placement="every_gpu")
    write_run(
        tmp_path, "run", [row for n in range(5) for row in card_rows(n, clock=0.93)], placement="every_gpu"
    )
    assert fleet("run", tmp_path, baseline="good").counts["slow"] == 5


@pytest.mark.parametrize("clocks", [[1, 0.5, 0.5, 0.5], [1, 1, 0.91, 0.91], [1, 0.25]], ids=str)
def test_one_good_card_shows_that_the_others_are_slow(judged, clocks):
    verdicts = judged([row for number, clock in enumerate(clocks) for row in card_rows(number, clock=clock)])
    assert (verdicts.exit_code, verdicts.counts["slow"]) == (1, sum(clock < 1 for clock in clocks))


def test_every_point_is_judged_and_the_worst_is_named(judged):
    rows = [
        micro(card(n), clock=0.4 if (n, ilp) == (7, 9) else 1, ilp=ilp)
        for n in range(8)
        for ilp in range(1, 17)
    ]
    worst = judged(rows).cards.iloc[0]
    assert (worst["verdict"], worst["relative_rate"]) == ("slow", pytest.approx(0.4))
    assert worst["point"].endswith("ilp 9")


def test_a_gpu_that_slows_at_the_end_of_a_burn_in_is_slow(judged):
    rows = [
        micro(card(n), clock=0.9 if (n, repeat) == (3, 19) else 1) | {"repeat": repeat}
        for n in range(4)
        for repeat in range(20)
    ]
    assert named(judged(rows, spec={"duration_s": 1200})) == {"h100-03": ("slow", "clock")}


def test_a_brief_load_is_judged_by_the_cycle_and_needs_no_baseline(tmp_path):
    def brief(number, **losses):
        return micro(card(number), ilp=8, columns={"flags": ["brief"]}, **losses)

    rows = [*cards(range(4)), brief(0), brief(1), brief(2, clock=0.9), brief(3, work=0.9)]
    write_run(tmp_path, "good", card_rows(99), placement="every_gpu")
    write_run(tmp_path, "run", rows, placement="every_gpu")
    assert named(fleet("run", tmp_path, baseline="good")) == {"h100-03": ("slow", "work per cycle")}


def test_one_fast_gpu_does_not_fail_those_that_equal_the_baseline(tmp_path):
    write_run(tmp_path, "good", cards(range(6)), placement="every_gpu")
    rows = cards(range(4)) + card_rows(4, clock=1.07) + card_rows(5, clock=0.9)
    write_run(tmp_path, "run", rows, placement="every_gpu")
    assert list(named(fleet("run", tmp_path, baseline="good"))) == ["h100-05"]


def test_a_gpu_that_faulted_and_caught_up_alone_is_no_norm(judged):
    faults = {card(4)["gpu_uuid"]: {"faults": ["illegal address"]}}
    assert list(named(judged(cards(range(4)) + card_rows(4, clock=1.08), health=faults))) == ["h100-04"]
