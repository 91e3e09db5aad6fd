import json
import random
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from statistics import NormalDist

import pytest
from synthetic import A100, MAIN, card, command, counted_gemm, gemm, micro, unmeasured, write_run
from tcsweep.kernels.errors import BadInput
from tcsweep.results import fleet, query
from tcsweep.results.store.lock import sole_driver
from tcsweep.results.verdicts import health, medians

NOISE = "noise; run it again with more `repeats`"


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
    assert verdicts.counts == {"failed": 0, "slow": 0, "inconclusive": 0, "too_few": count, "ok": 4}
    assert verdicts.exit_code == 4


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
        "h100-03": ("failed", "wrong answers in 1 of 4 rows: wrong"),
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
    assert code == 0 and "9 GPUs: 9 ok." in out


def test_cards_that_were_not_opened_fail(tmp_path):
    nameless = {
        "host": "node0",
        "reason": "CUDA_ERROR_ECC_UNCORRECTABLE\nmore",
        "gpu_uuid": None,
        "gpu_name": None,
    }
    held = {"host": "node1", "reason": "another job holds it", "gpu_uuid": "GPU-x", "gpu_name": "NVIDIA H200"}
    for sweep in ("one", "two"):
        unopened = [nameless, held, nameless]
        write_run(
            tmp_path, sweep, cards(range(3)), tag="t", sweep=sweep, placement="every_gpu", unopened=unopened
        )
    code, out, _ = command("fleet", "t", store=tmp_path)
    assert code == 1 and "6 GPUs: 3 failed, 3 ok." in out
    assert out.count("not opened: CUDA_ERROR_ECC_UNCORRECTABLE\n") == 2 and "another job holds it" in out


@pytest.mark.parametrize("placement", ["every_gpu", "per_model"])
def test_a_fleet_that_measured_nothing_fails(judged, placement):
    rows = [unmeasured(row, "unsupported", "old nvdisasm") for row in cards(range(2))]
    verdicts = judged(rows, placement=placement)
    assert set(named(verdicts).values()) == {("failed", "measured nothing, unsupported: old nvdisasm")}
    assert not verdicts.passed


def test_a_fleet_without_a_row_fails(judged):
    assert judged([], cards=[card(0), card(1)], expected_rows=8).counts["failed"] == 2


def test_a_point_that_cannot_run_is_a_fault_only_where_the_peers_ran_it(judged):
    rows = cards(range(4)) + [unmeasured(micro(card(n), ilp=64), "infeasible") for n in range(4)]
    rows[0] = unmeasured(rows[0], "unsupported", "old nvdisasm")
    assert named(judged(rows)) == {"h100-00": ("failed", "unsupported in 1 of 5 rows: old nvdisasm")}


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


def test_no_card_is_blamed_for_a_bug_in_tcsweep(judged):
    bug = {"flags": ["internal_error"]}
    rows = cards(range(4))
    rows[0] = unmeasured(rows[0], "failed", "KeyError", **bug)
    rows += [unmeasured(row, "failed", "KeyError: x\nTraceback", **bug) for row in card_rows(4)]
    verdicts = judged(rows, unopened=[{**card(5), "reason": "TypeError", **bug}])
    assert verdicts.exit_code == 4 and named(verdicts) == {
        "h100-00": ("too_few", "a bug in tcsweep, not in the GPU: KeyError"),
        "h100-04": ("too_few", "a bug in tcsweep, not in the GPU: KeyError: x"),
        "h100-05": ("too_few", "a bug in tcsweep, not in the GPU: TypeError"),
    }


def test_a_card_whose_clock_often_dips_on_one_point_does_not_pass(judged):
    rows = [
        micro(card(number), clock=0.5 if number == 3 and repeat < 2 else 1.0)
        for number in range(4)
        for repeat in range(5)
    ]
    assert named(judged(rows)) == {"h100-03": ("inconclusive", NOISE)}


def test_a_gpu_with_unverified_rows_does_not_pass(judged):
    verdicts = judged(cards(range(2)) + card_rows(2, columns={"verified": None}))
    assert list(verdicts.cards["unverified"]) == [4, 0, 0] and verdicts.exit_code == 4
    assert named(verdicts) == {"h100-02": ("inconclusive", "no answer was checked in 4 rows")}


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


def test_a_baseline_of_the_same_fleet_names_the_cards_that_are_gone(tmp_path):
    write_run(tmp_path, "good", cards(range(16)), placement="every_gpu")
    replaced = [row | {"gpu_uuid": "GPU-new"} for row in card_rows(7)]
    write_run(tmp_path, "run", cards(range(7)) + replaced, placement="every_gpu")
    verdicts = fleet("run", tmp_path, baseline="good")
    assert named(verdicts) == {
        f"h100-{n:02}": ("failed", "missing: it is in the baseline") for n in range(8, 16)
    }
    write_run(tmp_path, "elsewhere", cards(range(32, 35)), placement="every_gpu")
    assert fleet("elsewhere", tmp_path, baseline="good").passed


def test_a_hardware_slowdown_is_not_ok_at_any_rate(judged):
    hot = {"throttle_reasons": ["hw_slowdown", "hw_thermal"], "temperature_c": 92.0}
    capped = {"throttle_reasons": ["sw_power_cap"], "temperature_c": 70.0}
    rows = cards(range(3), columns=capped) + card_rows(3)[:3] + card_rows(3, columns=hot)[3:]
    assert named(judged(rows)) == {
        "h100-03": ("slow", "a hardware slowdown at 92 °C (hw_slowdown, hw_thermal)")
    }


SOUND = {"gpu_index": 2, "pci_address": "00000000:18:00.0", "serial": "0165", "xids": [], "pcie_width": 16}
SOUND |= {"ecc_corrected": 5, "ecc_uncorrected": 1, "remap_pending": 0, "remap_failed": 0}
SOUND |= {"remapped_uncorrected": 0}


def with_health(after, fault=None, before=SOUND):
    return {"GPU-h100-02": health.updated(health.updated({}, [before], None), [after], fault)}


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        ({"ecc_corrected": 9}, None),
        ({"ecc_uncorrected": None, "pcie_width": None, "xids": None}, None),
        ({"ecc_uncorrected": 3, "xids": [48, 48, 63]}, "Xid 48, 63; 2 uncorrected ECC errors"),
        ({"remap_pending": 1}, "a row of its memory waits for a reset to be remapped"),
        ({"remap_failed": 1}, "a row of its memory could not be remapped"),
        ({"remapped_uncorrected": 1}, "1 uncorrectable memory row"),
        ({"pcie_width": 8}, "its PCIe link fell from x16 to x8"),
    ],
)
def test_the_health_counters_can_fail_a_gpu_whose_rows_are_good(judged, after, cause):
    verdicts = judged(cards(range(3)), health=with_health(SOUND | after))
    assert named(verdicts) == ({"h100-02": ("failed", cause)} if cause else {})


def test_a_baseline_names_the_gpu_that_did_not_open_and_the_link_that_was_wider(tmp_path):
    narrow, nameless = SOUND | {"pcie_width": 8}, {"host": "node0", "reason": "no context", "gpu_uuid": None}
    write_run(tmp_path, "good", cards(range(4)), placement="every_gpu", health=with_health(SOUND))
    write_run(
        tmp_path, "narrow", cards(range(4)), placement="every_gpu", health=with_health(narrow, None, narrow)
    )
    write_run(tmp_path, "dead", cards([0, 1, 3]), placement="every_gpu", unopened=[nameless], gpus=4)
    assert fleet("narrow", tmp_path).passed and not fleet("narrow", tmp_path, baseline="good").passed
    verdicts = fleet("dead", tmp_path, baseline="good")
    assert named(verdicts) == {"h100-02": ("failed", "not opened: no context")}
    assert (verdicts.cards["serial"][0], len(verdicts.cards)) == ("0165", 4)


@pytest.mark.parametrize(("gpus", "hosts"), [(16, ["node1"]), (24, ["node1", *["unknown"] * 8]), (15, [])])
def test_without_a_baseline_a_missing_gpu_is_named_by_its_host(judged, gpus, hosts):
    lines = judged(cards(range(15)), gpus=gpus).cards
    assert sorted(lines[lines.verdict == "failed"].host.fillna("unknown")) == hosts


def test_an_unfinished_run_fails_no_gpu_for_that(judged):
    verdicts = judged(cards(range(3)) + card_rows(3, clock=0.8), expected_rows=32)
    assert (verdicts.counts["inconclusive"], verdicts.counts["slow"]) == (3, 1)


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


def test_the_output_says_which_run_and_where_each_gpu_is(tmp_path):
    odd = {"host": 'a "b"\\\n', "reason": "no context", "gpu_uuid": None}
    record = with_health({"denied": ["everything: GPU is lost"]}, "the worker process died")
    write_run(tmp_path, "run", cards(range(3)), placement="every_gpu", health=record, unopened=[odd, odd])
    _, out, err = command("fleet", "--format", "json", store=tmp_path)
    line = json.loads(out)[2]
    assert [line[name] for name in ("run_id", *health.IDENTITY)] == ["run", 2, "00000000:18:00.0", "0165"]
    assert line["run_time"].startswith("2030-") and re.search("Run run began .* hours ago", err)

    code, out, _ = command("fleet", "--format", "prometheus", store=tmp_path)
    samples = dict(line.rsplit(" ", 1) for line in out.splitlines() if not line.startswith("#"))
    assert samples[r'tcsweep_gpu_verdict{host="a \"b\"\\\n",verdict="failed"}'] == "2"
    assert (code, samples["tcsweep_fleet_exit_code"], len(samples)) == (1, "1", 4 + 3 + 2)
    assert 'gpu_uuid="GPU-h100-02",gpu_index="2",pci_address="00000000:18:00.0",serial="0165"' in out

    [seen] = query("FROM cards WHERE len(faults) > 0", tmp_path).to_dict("records")
    assert (seen["ok_rows"], seen["ecc_corrected_before"], seen["serial"]) == (4, 5, "0165")
    assert list(seen["denied"]) == ["everything: GPU is lost"]
    assert query("SELECT count(unopened) AS n FROM cards", tmp_path).n[0] == 2


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
@pytest.mark.parametrize("has_begun", [True, False])
def test_the_guides_nightly_recipe_drains_tonights_bad_hosts_only(tmp_path, has_begun):
    guide = (Path(__file__).parents[2] / "docs/check-a-fleet.md").read_text()
    rows = cards(range(8)) + card_rows(8, clock=0.8)
    write_run(tmp_path / "runs", "good", cards(range(9)), tag="before", placement="every_gpu")
    write_run(
        tmp_path / "runs", "last", rows, tag="night-2" if has_begun else "night-1", placement="every_gpu"
    )
    mocks = f"""date() {{ echo 2; }}; scontrol() {{ printf '%s|' "$@"; }}; TEXTFILE_DIR=.
        tcsweep() {{ [ "$1" = run ] || {shlex.join(MAIN)} "$@"; }}\n"""
    script = mocks + guide.split("```bash\n")[1].partition("```")[0]
    drained = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
    assert drained == (
        "update|NodeName=node1|State=DRAIN|Reason=tcsweep: GPU ? slow: clock|" if has_begun else ""
    )
    assert ("tcsweep_fleet_exit_code 1" in (tmp_path / "gpus.prom").read_text()) == has_begun


@pytest.mark.parametrize("later", [SOUND | {"ecc_uncorrected": 0}, {"denied": ["everything: GPU is lost"]}])
def test_a_reset_or_a_lost_gpu_erases_no_bad_reading(judged, later):
    [(uuid, record)] = with_health(SOUND | {"ecc_uncorrected": 4, "pcie_width": 4}).items()
    verdicts = judged(cards(range(3)), health={uuid: health.updated(record, [later], None)})
    cause = "3 uncorrected ECC errors; its PCIe link fell from x16 to x4"
    assert named(verdicts) == {"h100-02": ("failed", cause)}


@pytest.mark.parametrize(("code", "verdict"), [(None, "inconclusive"), (130, "inconclusive"), (3, "failed")])
def test_the_last_gpu_to_finish_fails_only_once_the_driver_has_given_it_up(tmp_path, code, verdict):
    folder = write_run(tmp_path, "run", cards(range(4))[:-1], placement="every_gpu", expected_rows=16)
    with sole_driver(folder) as lock:
        live = fleet("run", tmp_path)
        lock.publish(exit_code=code)
    assert named(fleet("run", tmp_path) if code else live)["h100-03"][0] == verdict


def test_one_fast_gpu_does_not_fail_those_that_equal_the_baseline(tmp_path):
    write_run(tmp_path, "good", cards(range(6)), placement="every_gpu")
    rows = cards(range(4)) + card_rows(4, clock=1.07) + card_rows(5, clock=0.9)
    write_run(tmp_path, "run", rows, placement="every_gpu")
    assert list(named(fleet("run", tmp_path, baseline="good"))) == ["h100-05"]


@pytest.mark.parametrize("finished", [0, 3])
def test_a_gpu_in_its_first_point_has_not_failed(tmp_path, finished):
    manifest = {"placement": "every_gpu", "cards": [card(n) for n in range(4)], "expected_rows": 16}
    with sole_driver(write_run(tmp_path, "run", cards(range(finished)), **manifest)):
        assert fleet("run", tmp_path).counts["inconclusive"] == 4


def test_a_gpu_that_faulted_and_caught_up_alone_is_no_norm(judged):
    faults = {card(4)["gpu_uuid"]: {"faults": ["illegal address"]}}
    assert list(named(judged(cards(range(4)) + card_rows(4, clock=1.08), health=faults))) == ["h100-04"]


def test_rows_that_were_measured_again_after_damage_clear_no_gpu(tmp_path):
    (write_run(tmp_path, "run", cards(range(4)), placement="every_gpu") / "_part-00007.damaged").touch()
    verdicts = fleet("run", tmp_path)
    assert verdicts.exit_code == 4 and verdicts.cards["cause"][0].startswith("a damaged file may have held")
