"""The spec's `search`: its problems, what it refuses, and that its space is never expanded."""

import pytest
from replay import own_search
from tcsweep.kernels.errors import BadInput
from tcsweep.sweeps import Sweep
from tcsweep.sweeps.preview import preview

GEMM = {
    "workload": "gemm",
    "axes": {
        "m": [16, 512],
        "n": 4096,
        "k": 4096,
        "instruction": "wgmma",
        "cluster": [1, 2],
        "stages": [3, 4, 5],
    },
    "where": "cluster == 1 or m > 256",
    "search": {"over": ["cluster", "stages"], "budget": 5},
}


def test_each_combination_of_the_other_axes_is_a_problem():
    sweep = Sweep.from_data(Sweep.from_data(GEMM).to_data())
    assert [one.space.size for one in sweep.problems.by_id.values()] == [3, 6]
    assert sweep.count() == 4 + 5  # the default is one of them


def test_a_trillion_points_are_counted_without_a_visit():
    sweep = own_search({f"X{at}": {"from": 1, "to": 10} for at in range(12)}, where="X0 < X11", budget=60)
    [problem] = sweep.problems.by_id.values()
    assert preview(sweep).points == 60
    assert problem.space.size == pytest.approx(0.45e12, rel=0.1)


@pytest.mark.parametrize("where", ["A * B * C * D * E * F == 1024", "A + B + C + D + E + F > 595"])
def test_the_few_points_that_a_tight_condition_leaves_are_found(where):
    sweep = own_search({name: {"from": 1, "to": 100} for name in "ABCDEF"}, where=where, budget=30)
    [space] = [one.space for one in sweep.problems.by_id.values()]
    assert sweep.count() == 30
    assert all(sweep.expansion.allows(space.values(one)) for one in space.pool().configs[:50].tolist())


def test_an_own_axis_defaults_to_its_first_value_unless_the_spec_names_another():
    def defaults(**search):
        axes = {"P": [1, 2], "A": [8, 4, 2], "L": ["row", "col"]}
        sweep = Sweep.from_data(own_search(axes, "AL", "A * P < 16", budget=3, **search).to_data())
        return [one.default for one in sweep.problems.by_id.values()]

    assert defaults() == [{"A": 8, "L": "row"}, None]
    assert defaults(default={"A": 4}) == [{"A": 4, "L": "row"}] * 2


def test_an_axis_that_decides_what_exists_can_be_searched():
    axes = {"instruction": ["mma", "wgmma"], "shape": "all", "input_type": ["f16", "s8"], "ilp": [1, 2]}
    sweep = Sweep.from_data({"axes": axes, "search": {"over": ["instruction", "shape", "ilp"], "budget": 9}})
    assert list(sweep.problems.names().values()) == ["input_type f16", "input_type s8"]
    assert sweep.problems.default["instruction"] == "mma" and "ilp" not in sweep.problems.default


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"search": {"over": ["stage"], "budget": 5}}, "nearest valid one is stages"),
        ({"search": {"over": ["tile"], "budget": 5}}, "tile has no values to search"),
        ({"search": {"over": ["m"], "budget": 5}}, "m states the problem"),
        ({"search": {"over": [], "budget": 5}}, "name the axes"),
        ({"search": {"over": "stages", "budget": 0}}, "must be from 1"),
        ({"search": {"over": "stages"}}, "budget is missing"),
        (
            {"axes": GEMM["axes"] | {"batch": [1, 2]}, "search": {"over": "batch", "budget": 5}},
            "batch states",
        ),
        ({"search": GEMM["search"] | {"default": {"m": 16}}}, "unknown searched axis 'm'"),
        ({"search": GEMM["search"] | {"default": {"stages": 6}}}, "6 is not among the values of stages"),
        ({"search": GEMM["search"] | {"default": {"stages": 3}}, "where": "stages > 3"}, "no problem has"),
        ({"placement": "every_gpu"}, "cannot run on every GPU"),
        ({"cases": [{"stages": 3}, {"label": "any"}]}, "a case gives stages"),
        ({"where": "stages > 5"}, "no point is left"),
        ({"where": "m % (stages - 3) == 0"}, "stages = 3"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(change, cause):
    with pytest.raises(BadInput, match=cause):
        Sweep.from_data(GEMM | change)
