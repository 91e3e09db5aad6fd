"""Which runs, cards and points a comparison holds against each other."""

import pytest
from synthetic import (
    A100,
    H200,
    card,
    command,
    grid,
    micro,
    outcomes,
    own_run,
    predicted,
    write_run,
)
from tcsweep.kernels.errors import BadInput
from tcsweep.results import compare
from tcsweep.results.store import DamagedFile, find_run, stored_runs


def test_a_tags_newest_run_counts_without_its_manifest(tmp_path):
    write_run(tmp_path, "a", [micro()])
    write_run(tmp_path, "b", [micro()], tag="nightly")
    (write_run(tmp_path, "c", [micro(work=0.5)], tag="nightly") / "_manifest.json").unlink()
    with pytest.warns(DamagedFile, match="_manifest.json"):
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


def test_runs_of_different_sweeps_are_refused(compared):
    with pytest.raises(BadInput, match="share no point"):
        compared([micro()], [micro(ilp=2)])


def test_a_tag_is_the_newest_run_of_each_sweep_and_may_be_in_another_store(tmp_path):
    write_run(tmp_path / "old", "1", [micro(work=2)], tag="base")
    write_run(tmp_path / "old", "2", [micro()], tag="base")
    write_run(tmp_path / "old", "3", [micro(ilp=2)], tag="base", sweep="other")
    write_run(tmp_path / "new", "4", [micro(), micro(ilp=2)])
    comparison = compare("base", "latest", tmp_path / "new", store_a=tmp_path / "old")
    assert (comparison.runs_a, comparison.counts["same"]) == (["2", "3"], 2)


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


def test_previous_prefers_the_same_gpu_model(tmp_path):
    write_run(tmp_path, "1", grid())
    write_run(tmp_path, "2", grid(card(model=H200)))
    assert find_run(tmp_path, "previous").name == "1"
    write_run(tmp_path, "3", grid())
    assert find_run(tmp_path, "previous").name == "1"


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
    assert (code, f"B lacks {short} GPU" in out) == (bool(short), bool(short))


def test_previous_is_a_finished_run_of_the_same_kernel(tmp_path):
    own_run(tmp_path, "whole", {"N": 64}, lambda **_: 10)
    cut = own_run(tmp_path, "cut", {"N": [64, 128]}, lambda **_: 10)
    next(cut.glob("part-*")).unlink()
    own_run(tmp_path, "other", {"N": 64}, lambda **_: 10, entry="scan")
    own_run(tmp_path, "now", {"N": 64}, lambda **_: 10)
    with pytest.warns(match="skips the run cut, which is unfinished"):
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


def test_a_gpu_model_that_b_lacks_fails(compared):
    assert compared(grid() + grid(card(0, A100)), grid()).exit_code == 1


@pytest.mark.parametrize(
    ("work", "error", "verdict"), [(0.93, 0.1, "same"), (0.8, 0.1, "slower"), (1.0, None, "inconclusive")]
)
def test_a_prediction_is_compared_within_its_error_and_named(compared, tmp_path, work, error, verdict):
    models = [predicted(row) | {"model_error": error} for row in grid(card(0, A100))]
    comparison = compared(models, grid(work=work))
    assert comparison.counts[verdict] == 16 and comparison.predicted == ["A"]
    assert set(comparison.pairs["status_a"]) == {"predicted"} and comparison.pairs["tflops_a"].isna().all()
    out = command("compare", "b", "a", store=tmp_path)[1]
    assert "B is predicted, not measured." in out and "verified" not in out
    assert ("the prediction's error covers the change" in out) == (verdict == "same")
    assert ("measure both sides" in out) == (error is None) and "repeats" not in out


def test_a_baseline_whose_only_part_is_damaged_fails(tmp_path):
    (write_run(tmp_path, "a", grid()) / "part-00000.parquet").write_bytes(b"PAR1")
    write_run(tmp_path, "b", grid())
    assert command("compare", "a", "b", store=tmp_path)[0] == 1
    assert command("fleet", "b", "--baseline", "a", store=tmp_path)[0] == 1


def test_a_fleet_with_fewer_points_than_its_baseline_does_not_pass(tmp_path):
    write_run(tmp_path, "a", grid(), placement="every_gpu")
    write_run(tmp_path, "b", grid()[:3], placement="every_gpu")
    code, out, _ = command("fleet", "b", "--baseline", "a", store=tmp_path)
    assert code == 4 and "lacks 13 points of the baseline" in out


def test_a_measured_gpu_meets_only_the_prediction_of_its_own_model(compared):
    def models(on, work):
        columns = {"model_error": 0.1, "gpu_name": f"the table's {on['gpu_model']}"}
        return [predicted(row) | columns | {"model_fma_per_clk_per_sm": work} for row in grid(on)[-1:]]

    [measured] = grid()[-1:]
    rate = measured["fma_per_clk_per_sm"]
    comparison = compared(models(card(), rate) + models(card(0, H200), 2 * rate), [measured])
    assert sorted(comparison.pairs["verdict"]) == ["missing", "same"] and comparison.passed
