"""Which GPUs `fleet` fails for faults, bad health and missing rows, and which are not to blame."""

import pytest
from fleets import SOUND, card_rows, cards, named, with_health
from synthetic import card, command, micro, unmeasured, write_run
from tcsweep.results import fleet
from tcsweep.results.store.lock import sole_driver
from tcsweep.results.verdicts import health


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


def test_a_gpu_with_unverified_rows_does_not_pass(judged):
    verdicts = judged(cards(range(2)) + card_rows(2, columns={"verified": None}))
    assert list(verdicts.cards["unverified"]) == [4, 0, 0] and verdicts.exit_code == 4
    assert named(verdicts) == {"h100-02": ("inconclusive", "no answer was checked in 4 rows")}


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


@pytest.mark.parametrize("finished", [0, 3])
def test_a_gpu_in_its_first_point_has_not_failed(tmp_path, finished):
    manifest = {"placement": "every_gpu", "cards": [card(n) for n in range(4)], "expected_rows": 16}
    with sole_driver(write_run(tmp_path, "run", cards(range(finished)), **manifest)):
        assert fleet("run", tmp_path).counts["inconclusive"] == 4


def test_rows_that_were_measured_again_after_damage_clear_no_gpu(tmp_path):
    (write_run(tmp_path, "run", cards(range(4)), placement="every_gpu") / "_part-00007.damaged").touch()
    verdicts = fleet("run", tmp_path)
    assert verdicts.exit_code == 4 and verdicts.cards["cause"][0].startswith("a damaged file may have held")
