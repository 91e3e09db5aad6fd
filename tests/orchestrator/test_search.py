"""A search's choices, its budget and its turns, with a function in place of the cards."""

import json
import math
import random
from collections import Counter

import pytest
from replay import card_named, own_search, replay, row_of, timed
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.sweeps import Sweep

AXES = {name: {"from": 1, "to": 20} for name in "ABC"}
GEMM = {
    "workload": "gemm",
    "cases": [{"label": "up", "n": 4096, "k": 1024}, {"label": "down", "n": 1024, "k": 4096}],
    "axes": {
        "m": 512,
        "instruction": "wgmma",
        "tile": ["64x64x64", "128x128x64", "128x256x64"],
        "stages": [2, 3, 4, 30],
    },
    "search": {"over": ["tile", "stages"], "budget": 4},
}


def bowl(point):
    return timed(
        1 + sum(math.log(point.axes[name] / best) ** 2 for name, best in (("A", 3), ("B", 12), ("C", 7)))
    )


def points(rows, **wanted):
    return list(dict.fromkeys(row["point_id"] for row in rows if wanted.items() <= row.items()))


def fastest(rows):
    return min(row["time_us"] for row in rows if row["status"] == "ok")


def test_a_seed_gives_the_same_points_and_they_come_near_the_best():
    first, again, other = (replay(own_search(AXES, budget=60, seed=seed), bowl) for seed in (0, 0, 1))
    assert points(first) == points(again) != points(other)
    assert [row["step"] for row in first if not row["turn"]] == list(range(1, 61))
    assert max(fastest(first), fastest(other)) < 1.1


def test_a_huge_and_sparse_space_is_searched_within_its_conditions():
    axes = {name: {"from": 1, "to": 1000} for name in "ABCD"}
    sweep = own_search(
        axes, where=["A == B", "C + D == 1001"], more={"exclude": {"A": {"from": 1, "to": 500}}}, budget=15
    )
    configs = [json.loads(row["config"]) for row in replay(sweep, bowl) if not row["turn"]]
    assert len(configs) == 15
    assert all(500 < one["A"] == one["B"] and one["C"] + one["D"] == 1001 for one in configs)


def test_what_cannot_run_is_free_and_what_fails_is_not():
    def measure(point):
        return (
            {"status": "infeasible"}
            if point.axes["A"] % 2
            else timed(None)
            if point.axes["B"] > 15
            else bowl(point)
        )

    rows = replay(own_search(AXES, budget=20), measure)
    counts = Counter(row["status"] for row in rows if not row["turn"])
    assert counts["infeasible"] and counts["failed"] and counts["ok"] + counts["failed"] == 20
    assert {row["status"] for row in rows if row["turn"]} == {"ok"}


@pytest.mark.parametrize("status, count", [("infeasible", 41), ("failed", 2)])
def test_a_search_in_which_nothing_runs_ends(status, count):
    assert len(replay(own_search(AXES, budget=2), lambda _: {"status": status})) in (count - 1, count)


def test_a_small_space_is_measured_whole():
    assert len(points(replay(own_search({"A": [1, 2, 3], "B": [1, 2], "C": 7}, "AB", budget=50), bowl))) == 6


def test_a_leader_that_fails_in_its_turn_gives_way():
    seen = Counter()

    def measure(point):
        seen[point.axes["A"]] += 1
        return timed(None if point.axes["A"] == 1 and seen[1] == 3 else point.axes["A"])

    replay(own_search({"A": [1, 2, 3, 4, 5]}, budget=5), measure)
    assert seen == {1: 4, 2: 4, 3: 4, 4: 4, 5: 1}


def test_close_leaders_get_more_turns():
    noise = random.Random(0)
    rows = replay(
        own_search({"A": [1, 2, 9]}, budget=3), lambda one: timed(one.axes["A"] // 3 + noise.uniform(1, 1.1))
    )
    assert Counter(json.loads(row["config"])["A"] for row in rows if row["turn"]) == {1: 7, 2: 7, 9: 3}


@pytest.mark.parametrize("stop", [1, 14, 45, 66])
def test_a_resumed_search_ends_with_the_rows_that_it_would_have_had(stop):
    included = [{"P": 1, "A": 40, "B": 1, "C": 1}, {"P": 3, "A": 1, "B": 1, "C": 1}]
    sweep = own_search({"P": [1, 2], **AXES}, AXES, more={"repeats": 2, "include": included}, budget=12)
    stored = [dict.fromkeys(("problem_id", "turn")) | row for row in replay(sweep, bowl, most=stop)]
    rows = replay(sweep, bowl, stored=stored)
    assert len({(row["point_id"], row["repeat"]) for row in rows}) == len(rows) == sweep.expected_rows() == 76
    assert len(points(rows)) == sweep.count() == 26


def test_another_gpus_rows_guide_and_are_never_taken_for_results():
    sweep, other = own_search(AXES, budget=4), card_named("Other")
    grid = [
        sweep.point({"A": a, "B": b, "C": c})
        for a in range(1, 21, 2)
        for b in range(2, 21, 2)
        for c in (1, 7, 20)
    ]
    memory = [row_of(point, timed(bowl(point)["time_us"] / 100), other) for point in grid]
    assert fastest(replay(sweep, bowl, memory=memory)) == 1 < fastest(replay(sweep, bowl))


def test_later_problems_learn_from_their_neighbours():
    rows = replay(own_search({"P": {"from": 100, "to": 111}, **AXES}, AXES, budget=14), bowl)
    opening = [row for row in rows if row["step"] == 2 and not row["turn"]]
    early, late = (
        [row["time_us"] for row in opening if (json.loads(row["params"])["P"] < 108) == side]
        for side in (True, False)
    )
    assert max(late) < 1.5 < sum(early) / len(early)


def test_the_planner_refuses_for_free_and_its_guess_comes_first(monkeypatch):
    monkeypatch.setattr(type(WORKLOADS["gemm"]), "guess_us", lambda _, point, gpu: 10 / point.axes["stages"])
    rows = replay(Sweep.from_data(GEMM), lambda _: timed(1), card_named(model="h100"))
    for label in ("up", "down"):
        default, first, *others = [row for row in rows if row["label"] == label and not row["turn"]]
        assert (default["is_default"], default["config"], first["stages"], len(others)) == (True, "{}", 4, 2)
    assert 30 not in [row.get("stages") for row in rows]


def test_a_problem_that_the_planner_refuses_whole_gets_one_row_that_says_so():
    rows = replay(Sweep.from_data(GEMM), lambda _: {"status": "unsupported"}, card_named(model="a100"))
    assert [row["label"] for row in rows] == ["up", "down"]


def test_a_search_in_which_only_the_default_can_run_says_why():
    axes = {"instruction": "wgmma", "shape": "4096x4096x4096", "tile": "128x256x64", "stages": [20, 30]}
    sweep = Sweep.from_data({"workload": "gemm", "axes": axes, "search": {"over": "stages", "budget": 2}})
    rows = replay(sweep, lambda point: timed(1), card_named(model="h100"))
    assert {row.get("stages") for row in rows} & {20, 30}


def test_a_finished_search_measures_its_lost_rows_again():
    sweep = own_search(AXES, AXES, budget=14)
    whole = [dict.fromkeys(("problem_id", "turn")) | row for row in replay(sweep, bowl)]
    measured_again = {row["point_id"] for row in whole if row["turn"]}
    rows = replay(sweep, bowl, stored=[row for row in whole if row["point_id"] in measured_again])
    assert len(points(rows)) == 14 and {row["step"] for row in rows} == set(range(1, 15))
