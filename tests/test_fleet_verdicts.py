import json
import random

import pytest
from synthetic import A100, card, command, gemm, micro, unmeasured, write_run
from tcsweep.results import fleet


def card_rows(number, rng=None, work=1.0, clock=1.0, model=None, **options):
    on = card(number, model) if model else card(number)

    def noise():
        return rng.gauss(1, 0.01) if rng else 1.0

    return [micro(on, work * noise(), clock * noise(), ilp=ilp, **options) for ilp in (1, 2, 3, 4)]


def cards(numbers, rng=None, **options):
    return [row for number in numbers for row in card_rows(number, rng, **options)]


@pytest.fixture
def judged(tmp_path):
    def run(rows, **manifest):
        write_run(tmp_path, "run", rows, **{"placement": "every_gpu"} | manifest)
        return fleet("run", tmp_path)

    return run


def named(verdicts):
    return {
        line.gpu_uuid[4:]: (line.verdict, line.cause)
        for line in verdicts.cards.itertuples()
        if line.verdict != "ok"
    }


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
    assert verdicts.counts == {"failed": 0, "slow": 0, "too_few": count, "ok": 4}
    assert verdicts.passed


def test_points_shared_out_among_cards_say_nothing(judged):
    verdicts = judged([micro(card(n), ilp=n + 1) for n in range(4)], placement="per_model")
    assert verdicts.counts["too_few"] == 4
    assert "every_gpu" in verdicts.cards["cause"][0]


def test_rows_without_cycles_are_judged_by_time(judged):
    rows = [gemm("cublas", 8192, tflops, card(n)) for n, tflops in enumerate((650, 655, 648, 560))]
    assert named(judged(rows)) == {"h100-03": ("slow", "time")}


def test_wrong_answers_faults_and_missing_cards_fail(judged):
    wrong, broken = card_rows(3), card_rows(4)
    wrong[0] = unmeasured(wrong[0], "rejected", "wrong", verified=False)
    broken[0] = unmeasured(broken[0], "failed", "ECC error\nmore")
    rows = cards(range(3)) + wrong + broken + card_rows(5)[:1]
    assert named(judged(rows, cards=[card(n) for n in range(7)], expected_rows=28)) == {
        "h100-03": ("failed", "wrong answers in 1 of 4 rows"),
        "h100-04": ("failed", "failed in 1 of 4 rows: ECC error"),
        "h100-05": ("failed", "missing 3 of 4 rows"),
        "h100-06": ("failed", "missing 4 of 4 rows"),
    }


def test_the_command_prints_a_line_a_card(tmp_path):
    write_run(tmp_path, "run", cards(range(8)) + card_rows(8, clock=0.9), placement="every_gpu")
    code, out, _ = command("fleet", "run", "--format", "json", store=tmp_path)
    lines = json.loads(out)
    assert (code, len(lines)) == (1, 9)
    assert (lines[0]["gpu_uuid"], lines[0]["host"], lines[0]["verdict"]) == ("GPU-h100-08", "node1", "slow")
    code, out, _ = command("fleet", "run", "--threshold", "0.15", store=tmp_path)
    assert code == 0 and "9 cards: 9 ok." in out
