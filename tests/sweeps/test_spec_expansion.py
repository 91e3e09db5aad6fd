"""Expansion and counting, against a plain visit of every combination."""

import json
import pickle
import random
from itertools import combinations, groupby, pairwise, product

import pytest
from tcsweep.kernels.axes import Choice, Integer, Switch
from tcsweep.kernels.errors import BadInput
from tcsweep.kernels.point import Timing
from tcsweep.kernels.workloads import WORKLOADS, Workload
from tcsweep.sweeps import Sweep, preview
from tcsweep.sweeps.spec import stored_spec

MMA = {"instruction": "mma", "shape": "m16n8k16"}
VALUES = {
    "size": [1, 2, 3],
    "kind": ["a", "b", "c"],
    "depth": [1, 2, 3],
    "pad": [1, 2, 3],
    "flag": [False, True],
}


class Toy(Workload):
    """Has free axes between coupled ones, and a derived default."""

    name = "toy"
    axes = (
        Integer("size", "", maximum=10**6, default=1),
        Choice("kind", "", choices=("a", "b", "c"), required=True),
        Integer("depth", "", maximum=9),
        Integer("pad", "", maximum=9, default=2),
        Switch("flag", "", default=False),
    )
    coupled = ("kind", "pad")
    compiled = ("size", "kind")

    def defaults(self, axes):
        return super().defaults(axes) | ({"depth": 2} if axes["kind"] == "b" else {})

    def why_not(self, settings):
        return "b has no pad 3" if settings["kind"] == "b" and settings["pad"] == 3 else None

    def burst_s(self, settings):
        return 1.0 + 2.0 * settings["flag"]

    def plan(self, point, gpu):
        raise AssertionError("a spec is read without planning")


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setitem(WORKLOADS, "toy", Toy())
    return WORKLOADS["toy"]


def random_spec(draw):
    def some(least):
        names = draw.sample(list(VALUES), draw.randint(least, 3))
        return {name: draw.sample(VALUES[name], draw.randint(1, 2)) for name in names}

    axes = some(0) | some(0) | {"kind": draw.sample(VALUES["kind"], draw.randint(1, 3))}
    singles = [
        {"kind": draw.choice("ac")} | {n: v[0] for n, v in some(0).items() if n != "kind"} for _ in range(3)
    ]
    exclude = [some(2) for _ in range(draw.randint(0, 3))]
    return {"workload": "toy", "axes": axes, "exclude": exclude, "include": singles[: draw.randint(0, 3)]}


def with_lone_values(toy, axes, asked):
    lone = [
        (name, axes[name][0]) for name in VALUES if len(set(axes.get(name, ()))) == 1 and name not in asked
    ]
    subsets = (some for count in range(len(lone), -1, -1) for some in combinations(lone, count))
    return next(wider for some in subsets if not toy.why_not(toy.settings(wider := asked | dict(some))))


def visit(toy, spec):
    """The ids of the grid in order, those of the single points, and whether every value is in a point."""
    names = [name for name in VALUES if name in spec["axes"]]
    included = [with_lone_values(toy, spec["axes"], asked) for asked in spec["include"]]
    crossed, used = {}, {item for asked in included for item in toy.settings(asked).items()}
    for values in product(*(spec["axes"][name] for name in names)):
        asked = dict(zip(names, values, strict=True))
        settings = toy.settings(toy.point(asked).axes)
        matched = any(all(settings.get(name) in rule[name] for name in rule) for rule in spec["exclude"])
        if not matched and not toy.why_not(toy.settings(asked)):
            crossed[toy.point(asked).id] = None
            used |= asked.items()
    all_used = all((name, value) in used for name in names for value in spec["axes"][name])
    return list(crossed), {toy.point(asked).id for asked in included}, all_used


def test_random_specs_agree_with_a_plain_visit(toy):
    draw, accepted = random.Random(1), 0
    for _ in range(1000):
        spec = random_spec(draw)
        crossed, singles, all_used = visit(toy, spec)
        if not (crossed and all_used):
            with pytest.raises(BadInput, match="no point"):
                Sweep.from_data(spec)
            continue
        accepted += 1
        sweep = Sweep.from_data(spec)
        found = [point.id for point in sweep.points()]
        assert found[: len(crossed)] == crossed, spec
        assert sorted(found) == sorted({*crossed, *singles}), spec
        assert sweep.count() == len(found), spec
        assert {toy.point(asked).id for asked in sweep.expansion.grid.sample(5)} <= set(crossed), spec
        again = Sweep.from_data(json.loads(json.dumps(sweep.to_data())))
        assert [point.id for point in again.points()] == found, spec
    assert 500 < accepted < 1000


def test_point_ids_are_pinned():
    """Stores join on these across releases. If one changes, old rows no longer match new ones."""
    specs = [
        {"axes": MMA},
        {"axes": MMA | {"input_type": "bf16", "ilp": 4, "warps_per_block": 6}},
        {"axes": {"instruction": "wgmma", "shape": "64x256x16", "operands": "shared", "mode": "sustained"}},
        {"axes": MMA, "timing": {"warmup": 20, "launches": 200, "idle_s": 1}},
    ]
    assert [next(Sweep(**spec).points()).id for spec in specs] == [
        "4f63d4144ffb6293",
        "e1e978850eaee28e",
        "a339b6023773317e",
        "3392bc961d1f73fa",
    ]


def test_a_written_default_is_the_same_point():
    written = MMA | {"input_type": "f16", "accumulate_type": "f32", "ilp": 1, "warps_per_block": 4}
    sweep = Sweep(axes=written, include=[MMA, written], timing={})
    assert list(sweep.points()) == list(Sweep(axes=MMA).points())


def test_all_keeps_what_exists():
    sweep = Sweep(axes={"instruction": "wgmma", "shape": "all"})
    assert [point.axes["shape"] for point in sweep.points()] == [f"m64n{n}k16" for n in range(8, 257, 8)]
    assert Sweep.from_data(sweep.to_data()) == sweep


def test_every_combination_is_a_point_or_left_out():
    names = ("instruction", "shape", "operands")
    sweep = Sweep(axes=dict.fromkeys(names, "all") | {"ilp": [1, 2]})
    workload = WORKLOADS["microbench"]
    every = product(*(axis.every for axis in workload.axes if axis.name in names))
    reasons = [workload.why_not(workload.settings(dict(zip(names, values, strict=True)))) for values in every]
    assert preview.preview(sweep).left_out == {
        reason: 2 * reasons.count(reason) for reason in reasons if reason
    }
    assert sweep.count() == 2 * reasons.count(None)


def test_rules_may_bring_a_vast_product_under_the_limit():
    names = ("iterations", "warps_per_block", "blocks_per_sm", "grid_blocks")
    one_at_a_time = [dict.fromkeys(pair, range(2, 201)) for pair in combinations(names, 2)]
    sweep = Sweep(axes=MMA | dict.fromkeys(names, range(1, 201)), exclude=one_at_a_time)
    found = [tuple(asked[name] for name in names) for asked in sweep.expansion]
    assert found == sorted(set(found)) and all(values.count(1) >= 3 for values in found)
    assert len(found) == sweep.count() == 1 + 4 * 199
    assert preview.preview(sweep).excluded == 200**4 - len(found)


def test_a_product_past_64_bits_with_more_than_64_rules():
    names = [f"X{index}" for index in range(13)]
    kernel = {"source": {"text": " ".join(names)}, "entry": "k", "flops": 1, "defines": ["X0"]}
    sweep = Sweep(
        workload="custom",
        kernel=kernel,
        axes=dict.fromkeys(names, range(100)),
        exclude=[{"X0": value, "X1": value} for value in range(70)],
        where=[f"{one} == {other}" for one, other in pairwise(names)],
        include=[dict.fromkeys(names, 0), dict.fromkeys(names, 99)],
    )
    assert [set(asked.values()) for asked in sweep.expansion] == [{value} for value in [*range(70, 100), 0]]
    found = preview.preview(sweep)
    assert (found.kernels, found.excluded) == (31, 70 * 100**11)


def test_a_stranded_value_gets_its_own_reason():
    axes = {"instruction": "wgmma", "shape": "all", "operands": ["shared", "global"]}
    with pytest.raises(BadInput, match=r"global is in no point: .*global memory"):
        Sweep.from_data({"axes": axes})


def test_single_points_take_the_axes_that_have_one_value():
    sweep = Sweep(axes=MMA | {"ilp": 4}, include=[{"warps_per_block": 6}, {"ilp": None}])
    assert [point.axes for point in sweep.points()] == [
        MMA | {"ilp": 4},
        MMA | {"ilp": 4, "warps_per_block": 6},
        MMA,
    ]
    with pytest.raises(BadInput, match=r"shape is missing.*several values"):
        Sweep.from_data({"axes": MMA | {"shape": ["m16n8k8", "m16n8k16"]}, "include": [{"ilp": 2}]})


def test_only_single_points_and_each_kernels_are_adjacent():
    sweep = Sweep(
        include=[MMA | {"warps_per_block": warps, "ilp": ilp} for warps in range(1, 101) for ilp in (2, 3)]
    )
    assert sweep.count() == 200
    assert [ilp for ilp, _ in groupby(point.axes["ilp"] for point in sweep.points())] == [2, 3]


def test_timing_is_on_every_point():
    sweep = Sweep(axes=MMA | {"ilp": range(1, 3)}, timing={"warmup": "020", "idle_s": "0.5"})
    assert [point.timing for point in sweep.points()] == [Timing(warmup=20, idle_s=0.5)] * 2


def test_long_ranges_stay_ranges_in_data():
    iterations = {"from": 1010, "to": 500_000, "step": 10}
    sweep = Sweep(axes=MMA | {"iterations": iterations})
    assert len(json.dumps(sweep.to_data())) < 500
    assert Sweep.from_data(sweep.to_data()).axes == sweep.axes


def test_copies_have_their_own_points():
    sweep = Sweep(axes=MMA)
    assert sweep.model_copy(update={"axes": MMA | {"ilp": [1, 2]}}).count() == 2
    assert list(pickle.loads(pickle.dumps(sweep)).points()) == list(sweep.points())


@pytest.mark.parametrize("sizes", [10, 100_000])
def test_preview_counts_kernels_and_estimates_the_length(sizes):
    axes = {"size": range(1, sizes + 1), "kind": ["a", "b"], "pad": [1, 3], "flag": "all"}
    singles = [{"kind": "c"}, {"kind": "a", "depth": 5}]
    found = preview.preview(Sweep(workload="toy", axes=axes, include=singles, repeats=3))
    assert (found.points, found.rows_per_gpu) == (6 * sizes + 2, 18 * sizes + 6)
    assert (found.kernels, found.left_out) == (2 * sizes + 1, {"b has no pad 3": 2 * sizes})
    assert found.measuring_s == pytest.approx(3 * (12 * sizes + 2), rel=0.04)
    assert found.compiling_s == pytest.approx(found.kernels * preview.COMPILE_CPU_S / preview.usable_cores())


def test_an_included_baseline_takes_the_types_and_conditions_but_not_the_tuning():
    shared = {"shape": "m64n64k64", "input_type": "bf16", "mode": "sustained"}
    axes = shared | {"instruction": "wgmma", "stages": 4, "tile": "m64n64k64"}
    data = {"workload": "gemm", "axes": axes, "include": [{"instruction": "cublas"}]}
    for sweep in (Sweep.from_data(data), Sweep.from_data(Sweep.from_data(data).to_data())):
        assert list(sweep.points())[-1].axes == shared | {"instruction": "cublas"}


def test_a_stored_spec_keeps_the_points_that_it_had():
    axes = {"instruction": ["mma"], "shape": ["m16n8k16"], "ilp": [4], "iterations": [1, 536]}
    stored = {"axes": axes, "include": [MMA], "where": ["iterations in [1,536]"]}
    points = [point.axes for point in Sweep.from_data(stored_spec(stored, 2)).points()]
    assert points == [MMA | {"ilp": 4, "iterations": count} for count in (1, 536)] + [MMA]
