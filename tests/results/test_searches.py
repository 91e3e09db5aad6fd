"""What the commands that read a store make of a search's rows."""

import json
from collections import Counter

import pytest
from replay import card_named, own_search, replay, row_of, timed
from synthetic import command, write_run
from tcsweep import results
from tcsweep.orchestrator.diagnose.point_lookup import find_point
from tcsweep.orchestrator.result import Run
from tcsweep.orchestrator.summary import summarise
from tcsweep.sweeps import Sweep

AXES = {"P": [1, 2], "warps_per_block": [1, 2, 8, 16]}
TIMES = {1: {1: 10, 2: 10.05, 4: 15, 8: 12, 16: 30}, 2: {1: 30, 2: 20, 4: 20, 8: 10, 16: 5}}


def searched(store, run_id, slower=1.0, times=TIMES):
    """In problem 1, 8 warps are lucky once. In problem 2, 16 warps are wrong in their last turn."""
    sweep, seen = own_search(AXES, ["warps_per_block"], budget=5), Counter()

    def measure(point):
        seen[key := (point.axes["P"], point.axes.get("warps_per_block", 4))] += 1
        if (key, seen[key]) == ((2, 16), 4):
            return {"status": "rejected", "reason": "wrong"}
        return timed(1 if (key, seen[key]) == ((1, 8), 1) else slower * times[key[0]][key[1]])

    return write_run(store, run_id, replay(sweep, measure), sweep=sweep.name, spec=sweep.to_data())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return searched(tmp_path_factory.mktemp("store"), "a").parent


def test_neither_luck_nor_a_wrong_answer_wins(store):
    best = json.loads(command("query", "FROM best ORDER BY params", "--format", "json", store=store)[1])
    assert [(json.loads(row["params"])["P"], row["warps_per_block"], row["time_us"]) for row in best] == [
        (1, 1, 10),
        (2, 8, 10),
    ]
    assert [row["gain"] for row in best] == pytest.approx([0.5, 1.0])
    assert [row["ties"] for row in best] == [['{"warps_per_block": 2}'], None]
    assert find_point(store, best[1]["point_id"])[0].axes == {"P": 2, "warps_per_block": 8}


def test_the_summary_has_each_winner_with_its_gain_and_ties(store):
    lines = summarise(Run("a", store / "a", {"ok": 1}, 1, (card_named(),))).best
    assert [
        [line[name] for name in ("problem", "winner", "over default", "ties with")] for line in lines
    ] == [
        ["P 1", "warps_per_block 1", "+50.0%", "warps_per_block 2"],
        ["P 2", "warps_per_block 8", "+100.0%", None],
    ]


def test_compare_holds_winner_against_winner(tmp_path):
    searched(tmp_path, "a")
    searched(tmp_path, "moved", times=TIMES | {1: TIMES[1] | {1: 40}})
    searched(tmp_path, "slow", slower=1.5)
    grid = Sweep.from_data(own_search(AXES, budget=1).to_data() | {"search": None})
    times = [TIMES[point.axes["P"]][point.axes["warps_per_block"]] for point in grid.points()]
    rows = [
        row_of(point, timed(taken), card_named()) for point, taken in zip(grid.points(), times, strict=True)
    ]
    write_run(tmp_path, "grid", rows, sweep=grid.name, spec=grid.to_data())

    moved = results.compare("a", "moved", tmp_path, strict=True)
    assert sorted(moved.pairs["verdict"]) == ["missing", "same", "same"]
    assert (list(moved.pairs.query("fails")["cause"]), moved.exit_code) == (["rejected in B"], 1)
    assert sorted(results.compare("grid", "a", tmp_path).pairs["verdict"]) == ["missing", "same", "slower"]
    code, out, _ = command("compare", "a", "slow", store=tmp_path)
    assert code == 1 and "3 pairs: 2 slower" in out and "met by their axes" not in out


def test_compare_lists_every_wrong_point_of_a_search_that_has_no_winner(store, tmp_path):
    sweep = own_search(AXES, ["warps_per_block"], budget=5)
    rows = replay(sweep, lambda _: {"status": "rejected", "reason": "wrong"})
    write_run(tmp_path, "b", rows, sweep=sweep.name, spec=sweep.to_data())
    comparison = results.compare("a", "b", tmp_path, store_a=store)
    assert sorted(comparison.pairs.query("fails")["point_id"]) == sorted(row["point_id"] for row in rows)


def by_a(store, run_id, times, problems=(1,), version="", most=None):
    """`times` has each value of A's, one for each measurement. The last repeats."""
    kernel = {"source": {"text": f"// P A {version}"}, "entry": "k", "flops": 1e6}
    sweep = own_search(
        {"P": list(problems), "A": list(times)}, "A", more={"kernel": kernel}, budget=len(times)
    )
    seen = Counter()

    def measure(point):
        seen[point.id] += 1
        return timed(times[point.axes["A"]][: seen[point.id]][-1])

    write_run(store, run_id, replay(sweep, measure, most=most), sweep=sweep.name, spec=sweep.to_data())
    return results.query(
        "SELECT run_id, time_us, gain, len(ties) FROM best ORDER BY ALL", store
    ).values.tolist()


def test_lucky_samples_neither_crowd_out_the_best_nor_make_ties_nor_reach_the_chart(tmp_path):
    times = {1: [20], 2: [1, 12], 3: [1, 13, 1, 13], 4: [1, 14], 5: [11], 6: [10]}
    by_a(tmp_path, "a", times)
    [best] = json.loads(command("query", "FROM best", "--format", "json", store=tmp_path)[1])
    assert (best["config"], best["gain"], best["ties"]) == ('{"A": 6}', pytest.approx(1), None)
    first, *_ = results.build_report(tmp_path).charts["search"]
    assert (first["value"], first["panel"]) == (pytest.approx(50), "Replay\nmine, P 1")


def test_a_search_that_stopped_before_its_turns_beats_none_that_had_them(tmp_path):
    by_a(tmp_path, "a", {1: [10], 2: [20]})
    assert [row[:2] for row in by_a(tmp_path, "b", {1: [10], 2: [1]}, most=2)] == [["a", 10]]
    comparison = results.compare("b", "a", tmp_path)
    assert (list(comparison.pairs["verdict"]), comparison.totals["unconfirmed"]) == (["inconclusive"], 1)
    assert list(comparison.pairs["cause"]) == ["no winner yet"]


def test_best_has_only_the_newest_version_of_a_searched_kernel(tmp_path):
    by_a(tmp_path, "old", {1: [10], 2: [20]}, problems=(1, 2))
    best = by_a(tmp_path, "new", {1: [40], 2: [30]}, version="edited")
    assert [row[:2] for row in best] == [["new", 30]]


def test_the_report_shows_the_best_so_far_and_the_axis_that_mattered(tmp_path):
    sweep = own_search({"A": [1, 2, 3, 4], "B": [1, 2, 3, 4]}, budget=16)
    rows = replay(sweep, lambda point: timed(point.axes["B"] + (point.axes["A"] != 3) / 100))
    write_run(tmp_path, "a", rows, spec=sweep.to_data())
    charts = results.build_report(tmp_path).charts
    shares = [mark["value"] for mark in charts["search"]]
    assert shares == sorted(shares) and shares[0] < shares[-1] == 100
    assert [(mark["label"], mark["value"] > 90) for mark in charts["axes"]] == [
        ("B", True),
        ("A", False),
    ]
