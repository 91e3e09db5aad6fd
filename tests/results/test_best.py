"""The view, the summary and the report name the same winners."""

import random
from itertools import product

import pytest
from stand_in import card_of
from synthetic import card, counted_gemm, gemm, grid, micro, own_run, unmeasured, write_run
from tcsweep.kernels.workloads import WORKLOADS, Workload
from tcsweep.orchestrator.result import Run
from tcsweep.orchestrator.summary import summarise
from tcsweep.results import build_report, compare, query
from tcsweep.results.best import speed_of
from tcsweep.results.db import fetch
from tcsweep.results.descriptions import conditions
from tcsweep.results.queries import ask
from tcsweep.results.store import select


def answers(run):
    """The view's rows, the summary's lines, and the report's findings."""
    summary = summarise(Run(run.name, run, {"ok": 1}, 1, (card_of(),)))
    return query("FROM best", run.parent), summary, build_report(run.parent).findings


def test_a_gemm_is_ranked_by_time(tmp_path):
    few_sms = counted_gemm(work=1.3, sms=32, stages=3)
    quick = counted_gemm(stages=4)
    view, summary, found = answers(write_run(tmp_path, "run", [few_sms, quick]))
    assert view[["point_id", "time_us", "ranked_by"]].values.tolist() == [
        [quick["point_id"], quick["time_us"], "time"]
    ]
    assert [line["settings"] for line in summary.best] == ["stages 4, cache cold"]
    assert [finding.point_id for finding in found] == [quick["point_id"]]


@pytest.mark.parametrize(
    "other",
    [
        {"cache": "warm"},
        {"mode": "sustained"},
        {"fill": "uniform"},
        {"output_type": "f32"},
        {"params": '{"fast_accumulate": false, "fill_scale": 1}'},
        {"params": '{"fill_scale": 1, "timing": {"launches": 10}}'},
    ],
    ids=str,
)
def test_each_condition_has_its_own_winner(tmp_path, other):
    rows = [gemm("wgmma", 4096, 100.0 * stages, stages=stages) for stages in (2, 3)]
    rows += [gemm("wgmma", 4096, 100.0 * stages, stages=stages, **other) for stages in (4, 5)]
    view, summary, _ = answers(write_run(tmp_path, "run", rows))
    assert sorted(view["tflops"]) == sorted(line["TFLOP/s"] for line in summary.best) == [300, 500]


def test_no_headline_comes_from_zeros_or_a_warm_cache(tmp_path):
    rows = [
        gemm("wgmma", 4096, 600.0, point_id="cold"),
        gemm("wgmma", 4096, 700.0, point_id="warm", cache="warm"),
        gemm("wgmma", 4096, 900.0, point_id="zeros", fill="zeros"),
        micro(),
        micro(work=1.01, fill="zeros"),
    ]
    run = write_run(tmp_path, "run", rows)
    view, summary, found = answers(run)
    assert list(view["point_id"]) == ["cold", "warm", micro()["point_id"]]
    assert "zeros" not in str(summary.best)
    assert {finding.point_id for finding in found} == {"cold", micro()["point_id"]}
    [bar] = build_report(run.parent).charts["architectures"]
    assert bar["value"] == micro()["fma_per_clk_per_sm"]


@pytest.mark.parametrize("status", ["rejected", "failed"])
def test_zeros_do_not_stand_in_for_a_kernel_that_is_wrong_on_random_operands(tmp_path, status):
    wrong = unmeasured(gemm("wgmma", 4096, 600.0, point_id="random"), status)
    rows = [wrong, gemm("wgmma", 4096, 900.0, point_id="zeros", fill="zeros"), micro()]
    view, summary, found = answers(write_run(tmp_path, "run", rows))
    assert list(view["point_id"]) == [finding.point_id for finding in found] == [micro()["point_id"]]
    assert "zeros" not in str(summary.best)


def test_zeros_alone_give_a_headline_that_says_so(tmp_path):
    _, summary, found = answers(write_run(tmp_path, "run", [gemm("wgmma", 4096, 900.0, fill="zeros")]))
    assert "fill zeros" in summary.best[0]["settings"] and "on zeros" in str(found[0])


@pytest.mark.parametrize("seed", range(2))
def test_ties_are_broken_alike_in_any_order(tmp_path, seed):
    rows = grid()
    random.Random(seed).shuffle(rows)
    view, summary, found = answers(write_run(tmp_path, "run", rows, parts=3))
    least = micro(warps_per_block=4, ilp=4)["point_id"]
    assert list(view["point_id"]) == [finding.point_id for finding in found] == [least]
    assert [line["settings"] for line in summary.best] == ["4 warps × 1 block, ilp 4"]


def test_a_microbenchmark_that_is_timed_whole_is_ranked_by_time(tmp_path):
    def whole(time_us, work, flops=1e9, **axes):
        times = {"time_us": time_us, "event_time_us": time_us, "tflops": flops / time_us / 1e6}
        return micro(work=work, columns=times, **axes)

    quick, larger = whole(10, 1.0, grid_blocks=132), whole(30, 1.0, 2e9, grid_blocks=264)
    rows = [micro(), quick, larger, whole(20, 3.0, grid_blocks=33, warps_per_block=16)]
    view, summary, found = answers(write_run(tmp_path, "run", rows))
    assert set(view["point_id"]) == {row["point_id"] for row in rows[:3]} and len(summary.best) == 3
    assert [finding.point_id for finding in found] == [micro()["point_id"], quick["point_id"]]


def test_an_own_kernel_has_a_winner_for_each_size(tmp_path):
    # Swapping M and n leaves the flops as they are. `n` and `stages` are also the names of columns.
    axes = {"M": [64, 512], "n": [64, 512], "stages": [2, 3]}
    arguments = [{"name": "rows", "type": "s32", "value": "M"}]
    run = own_run(
        tmp_path,
        "run",
        axes,
        lambda M, n, stages, **_: (M + 2 * n) / stages,
        name="it's mine",
        flops="2e6 * rows * n",
        arguments=arguments,
    )
    view, summary, found = answers(run)
    assert len(view) == len(summary.best) == 4 and all('"stages": 3' in params for params in view["params"])
    assert [str(finding).partition(" with ")[2] for finding in found] == [
        "4 warps × 1 block, cache warm, M 512, n 512, stages 3."
    ]
    (run / "_manifest.json").unlink()
    assert len(query("FROM best", tmp_path)) == 3


def test_an_own_kernel_without_flops_is_ranked_by_time(tmp_path):
    view, summary, found = answers(own_run(tmp_path, "run", {"N": [7, 3, 5]}, lambda N, **_: N, flops="0"))
    assert (list(view["time_us"]), summary.best[0]["µs"], found[0].rate) == ([3], 3, "3 µs")


def test_an_unverified_row_beats_no_verified_one_and_is_marked_where_it_leads(tmp_path):
    rows = [
        gemm("wgmma", 4096, 600.0, stages=3),
        gemm("wgmma", 4096, 900.0, stages=4, verified=None),
        gemm("mma", 4096, 400.0, verified=None, flags=["noisy"]),
    ]
    run = write_run(tmp_path, "run", rows)
    view, summary, found = answers(run)
    assert view[["tflops", "verified"]].values.tolist() == [[400, None], [600, True]]
    assert list(view["flags"][0]) == ["noisy"]
    assert [(line["TFLOP/s"], line["proof"]) for line in summary.best] == [(400, "unverified"), (600, None)]
    assert ["Unverified" in str(finding) for finding in found] == [False, True]
    bars = build_report(run.parent).charts["gemm"]
    assert [bar["text"] for bar in bars] == ["400 unverified", "600"]
    assert "all unverified" in answers(write_run(tmp_path / "other", "run", rows[1:]))[1].heading


@pytest.mark.parametrize(
    ("grid_blocks", "words"), [(1, "8 warps, a grid of 1 block"), (8 * 132, "8 warps × 8 blocks")]
)
def test_blocks_that_would_only_fit_are_not_named(grid_blocks, words):
    row = {"warps_per_block": 8, "blocks_per_sm": 8, "grid_blocks": grid_blocks, "sm_count": 132}
    assert conditions(row) == words


@pytest.mark.parametrize("is_known", [True, False])
def test_workloads_from_outside_go_through_everything(tmp_path, monkeypatch, is_known):
    measures = {
        "tflops": lambda speed: {"tflops": speed, "time_us": 1000 / speed},
        "gb_per_s": lambda speed: {"time_us": 1000 / speed},
        "fma_per_clk_per_sm": lambda speed: {"fma_per_clk_per_sm": speed},
        "bytes_per_clk_per_sm": lambda speed: {"bytes_per_clk_per_sm": speed},
    }
    facts = {"bare": {}, "some": {"ilp": 1, "shape": "m8n8k8", "warps_per_block": 4, "blocks_per_sm": 1}}
    for rate, kind in product(measures, facts) if is_known else ():
        traits = {"name": rate + kind, "rate": rate, "axes": (), "baseline": ("base", "it"), "plan": None}
        monkeypatch.setitem(WORKLOADS, rate + kind, type("Outside", (Workload,), traits)())
    for run_id, scale in (("a", 2), ("b", 1)):
        rows = [
            {"workload": rate + kind, "point_id": f"{rate}{kind}{step}", "status": "ok", "verified": True}
            | {**card(), **facts[kind], **measures[rate](10.0 * step * scale), "warps_per_sm": step}
            for rate, kind, step in product(measures, facts, (1, 2, 3))
        ]
        run = write_run(tmp_path, run_id, rows)
    view, summary, found = answers(run)
    winners = {f"{rate}{kind}3" for rate, kind in product(measures, facts)}
    assert winners <= set(view["point_id"]) and len(view) == (8 if is_known else 24) and summary.best
    assert {finding.point_id for finding in found} == winners
    assert compare("a", "b", tmp_path).counts["slower"] == 24
    assert all(mark["panel"] for marks in build_report(run.parent).charts.values() for mark in marks)


def test_a_gemm_without_the_form_s_columns_is_the_plain_one(tmp_path):
    plain = {"layout": "tn", "batch": 1, "groups": 1, "routing": "even", "scaling": "none"}
    rows = [gemm("cublas", 64, 9), gemm("cublas", 64, 8, **plain, point_id="later"), gemm("cublas", 32, 1)]
    write_run(tmp_path, "run", rows)
    view = query("FROM best WHERE layout = 'tn' AND batch = 1 AND scaling = 'none'", tmp_path)
    assert view["tflops"].tolist() == [1, 9]


def test_a_gemm_s_tuning_is_named_where_it_is_in_use():
    off = {"tile": "m8n64k64", "stages": 4, "swap": False, "prefetch": 0, "cluster": 1, "split_k": 1}
    assert conditions(off) == "tile m8n64k64, stages 4"
    on = off | {"swap": True, "prefetch": 3, "cluster": 2, "multicast": "b", "split_k": 6}
    assert conditions(on) == "tile m8n64k64, swap, stages 4, prefetch 3, cluster 2, multicast b, split_k 6"


def repeated(stages, rates, **columns):
    rows = [gemm("wgmma", 4096, rate or 1, stages=stages, **columns) for rate in rates]
    rows = [row if rate else unmeasured(row, "rejected") for row, rate in zip(rows, rates, strict=True)]
    return [row | {"repeat": repeat} for repeat, row in enumerate(rows)]


@pytest.mark.parametrize("rival", [[900, 500, 500, 500, 500], [900, 500], [900, None, None]], ids=str)
def test_neither_a_lucky_repeat_nor_a_point_that_was_wrong_wins(tmp_path, rival):
    run = write_run(tmp_path, "run", repeated(2, rival) + repeated(3, [610, 600, 590]))
    view, summary, found = answers(run)
    assert view[["stages", "tflops"]].values.tolist() == [[3, 600]]
    assert (summary.best[0]["TFLOP/s"], found[0].rate) == (600, "600 TFLOP/s")
    bars = build_report(run.parent).charts["gemm"]
    assert [bar["text"] for bar in bars] == ["600"]


def test_a_wrong_answer_bars_a_point_in_later_runs_until_its_code_changes(tmp_path):
    write_run(tmp_path, "1", repeated(2, [None], kernel_hash="racy") + repeated(3, [600]))
    write_run(tmp_path, "2", repeated(2, [900], kernel_hash="racy"))
    assert query("FROM best", tmp_path)["tflops"].tolist() == [600]
    write_run(tmp_path, "3", repeated(2, [700], kernel_hash="mended"))
    assert query("FROM best", tmp_path)["tflops"].tolist() == [700]


def test_only_the_newest_version_of_each_kernel_competes(tmp_path):
    own_run(tmp_path, "old", {"N": [8, 9], "T": [1, 2]}, lambda T, **_: 10 * T, source={"text": "// N T old"})
    own_run(tmp_path, "new", {"N": 8, "T": [1, 2]}, lambda T, **_: 40 / T, source={"text": "// N T new"})
    own_run(tmp_path, "unrelated", {"N": 8}, lambda **_: 90, entry="scan")
    view = query("SELECT run_id, time_us FROM best ORDER BY ALL", tmp_path)
    assert view.values.tolist() == [["new", 20], ["unrelated", 90]]


def test_the_data_set_s_best_f16_gemm_is_not_one_on_zeros():
    sql = "SELECT max(tflops), count(*) FILTER (fill = 'zeros') FROM best WHERE workload = 'gemm'"
    [[tflops, zeros]] = query(f"{sql} AND input_type = 'f16' AND gpu_name LIKE '%H100%'", "builtin").values
    assert (round(tflops), zeros) == (817, 0)


def test_a_search_gets_the_speed_by_which_stored_rows_are_ranked():
    rows = ask(select("builtin"), lambda connection: fetch(connection, "FROM _scored"), ranks=False)
    assert {row["by_time"] for row in rows} == {True, False}
    assert [speed_of(row) for row in rows] == [row["speed"] or 0 for row in rows]


def test_two_sweeps_that_share_a_kernels_points_each_have_their_winners(tmp_path):
    own_run(tmp_path, "a", {"N": [8, 16]}, lambda N, **_: N, name="first")
    own_run(tmp_path, "b", {"N": [8, 16]}, lambda N, **_: N + 1, name="second")
    best = query("SELECT sweep, time_us FROM best ORDER BY ALL", tmp_path).values.tolist()
    assert best == [["first", 8], ["first", 16], ["second", 9], ["second", 17]]
