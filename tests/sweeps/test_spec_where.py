"""`where`, against Python's own verdict on every combination."""

import json
import math
import pickle
import random
from itertools import product
from pathlib import Path

import jsonschema
import pytest
from tcsweep.kernels.errors import BadInput
from tcsweep.orchestrator.cli.application import app
from tcsweep.sweeps import Sweep
from tcsweep.sweeps.json_schema import json_schema
from tcsweep.sweeps.preview import preview
from typer.testing import CliRunner

CASE = Path(__file__).parents[1] / "cases/tuning-restrictions/spec.yaml"
MMA = {"instruction": "mma", "shape": "m16n8k16"}
LOOPS = {
    "instruction": ["mma", "mma.sp"],
    "shape": ["m16n8k16", "m16n8k32"],
    "input_type": ["f16", "s8"],
    "operands": ["registers", "global"],
    "ilp": [1, 2],
    "warp_barriers": "all",
}
KERNEL = {"source": {"text": ""}, "entry": "k", "flops": 1}


def custom(axes, where, overrides=(), kernel=KERNEL, **keys):
    data = {"workload": "custom", "kernel": kernel, "axes": axes, "where": where, **keys}
    return Sweep.from_data(data, overrides)


def values(sweep):
    return [tuple(asked.values()) for asked in sweep.expansion]


def read_back(sweep):
    return Sweep.from_data(json.loads(json.dumps(sweep.to_data())))


def test_the_tuning_case_has_five_points():
    sweep = Sweep.load(CASE)
    assert values(sweep) == [(128, 32, 4), (128, 64, 2), (128, 128, 1), (256, 64, 4), (256, 128, 2)]
    assert read_back(sweep) == sweep
    assert list(pickle.loads(pickle.dumps(sweep)).points()) == list(sweep.points())
    assert Sweep.load(CASE, ["CHUNK=32"]).count() == 1
    whole = sweep.model_copy(update={"where": None})
    assert {point.id for point in sweep.points()} < {point.id for point in whole.points()}
    assert "where" not in whole.to_data()
    for conditions in (["EACH > 1"], "EACH > 1", None):
        jsonschema.validate(sweep.to_data() | {"where": conditions}, json_schema())


def test_plan_counts_what_is_removed():
    words, data, table = (
        CliRunner().invoke(app, ["plan", str(CASE), "--format", form]).stdout
        for form in ("table", "json", "csv")
    )
    assert "where      removes 13" in words
    assert json.loads(data)["removed_by_where"] == 13
    assert [line.split(",")[-1] for line in table.splitlines()] == ["removed_by_where", "13"]


def random_condition(draw, depth=2):
    def number(depth):
        if not depth or draw.random() < 0.3:
            return draw.choice(["A", "B", "C", "D", "2", "3", "warps_per_block"])
        form = draw.choice(["({} + {})", "({} - {})", "({} * {})", "({} // {})", "({} % {})", "min({}, {})"])
        return form.format(number(depth - 1), number(depth - 1))

    if not depth or draw.random() < 0.3:
        forms = [
            "{} < {}",
            "{} != {}",
            "{} == {}",
            "{} <= {} < {}",
            "{} in [{}, {}]",
            "ceil({} / 4) ** 2 >= B",
        ]
        return draw.choice(forms).format(number(2), number(1), draw.choice("ABCD"))
    form = draw.choice(["({} and {})", "({} or {})", "(not {} or {})"])
    return form.format(random_condition(draw, depth - 1), random_condition(draw, depth - 1))


def test_random_conditions_agree_with_python(monkeypatch):
    monkeypatch.setattr("tcsweep.sweeps.grid.product._BLOCK", 10)
    draw, outcomes = random.Random(2), []
    for _ in range(150):
        axes = {"A": [0, 1, 6], "B": [-3, 2, 4, 5], "C": [7, draw.choice([1, 2**30 + 1])], "D": [0.5, 3, 8]}
        conditions = [random_condition(draw) for _ in range(draw.randint(1, 2))]
        rules = [{"A": 0, "D": [3, 8]}][: draw.randint(0, 1)]
        allowed = [one for one in product(*axes.values()) if not (rules and one[0] == 0 and one[3] >= 3)]
        code = compile(" and ".join(conditions), "", "eval")
        names = {"ceil": math.ceil, "warps_per_block": 4}
        try:
            expected = [one for one in allowed if eval(code, names | dict(zip(axes, one, strict=True)))]
            outcomes.append("points" if expected else "no point is left")
        except ZeroDivisionError:
            outcomes.append("divides by zero")
        if outcomes[-1] != "points":
            with pytest.raises(BadInput, match=outcomes[-1]):
                custom(axes, conditions, exclude=rules)
            continue
        sweep = custom(axes, conditions, exclude=rules)
        assert values(sweep) == expected, conditions
        assert [
            one for one in allowed if sweep.expansion.allows(dict(zip(axes, one, strict=True)))
        ] == expected
        grid = sweep.expansion.grid
        assert (grid.excluded, grid.removed_by_where) == (
            72 - len(allowed),
            len(allowed) - len(expected),
        )
    assert len(set(outcomes)) == 3 and outcomes.count("points") > 50


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("instruction == mma.sp", lambda s: s["instruction"] == "mma.sp"),
        ("'MMA' != instruction", lambda s: s["instruction"] != "mma"),
        ("input_type in [half, BF16]", lambda s: s["input_type"] == "f16"),
        ("operands not in (global, smem)", lambda s: s["operands"] == "registers"),
        ("accumulate_type == s32", lambda s: s["input_type"] == "s8"),
        ("shape == 16x8x32 and shape == '16 × 8 × 32'", lambda s: s["shape"] == "m16n8k32"),
        ("k * ilp == 2 * m", lambda s: int(s["shape"][-2:]) * s["ilp"] == 32),
        ("not warp_barriers or ilp == 01", lambda s: not s["warp_barriers"] or s["ilp"] == 1),
        ("warp_barriers == false", lambda s: not s["warp_barriers"]),
        ("warps_per_block == 4 and input_type != accumulate_type", lambda s: True),
    ],
)
def test_built_in_axes(condition, holds):
    whole, sweep = Sweep(axes=LOOPS), Sweep(axes=LOOPS, where=condition)
    expected = [asked for asked in whole.expansion if holds(whole.expansion.workload.settings(asked))]
    assert list(sweep.expansion) == list(read_back(sweep).expansion) == expected
    assert list(filter(sweep.expansion.allows, whole.expansion)) == expected


def test_a_tile_has_dimensions():
    axes = {"instruction": "wgmma", "shape": ["64x512x64", "512x512x64"], "tile": ["64x64x64", "128x256x64"]}
    sweep = Sweep(workload="gemm", axes=axes, where="tile_m <= m and n % tile_n == 0")
    assert sweep.count() == 3
    with pytest.raises(BadInput, match="leaves tile to the planner"):
        Sweep.from_data(sweep.to_data() | {"axes": {"instruction": "wgmma", "shape": "64x64x64"}})


@pytest.mark.parametrize(
    ("axes", "condition", "expected"),
    [
        ({"L": ["row", "col"], "N": [1, 2]}, "L == row or N > 1", [("row", 1), ("row", 2), ("col", 2)]),
        ({"L": ["N", "T"], "N": [2]}, "L == N", [("N", 2)]),
        ({"L": ["a", "b"], "R": ["b", "a"]}, "L == R", [("a", "a"), ("b", "b")]),
        ({"PAD": ["auto", 0, 8]}, "PAD == auto or PAD > 4", [("auto",), (8,)]),
        ({"PAD": [0, 8]}, "PAD == 'auto' or PAD > 4", [(8,)]),
        ({"X": [True, False], "Y": [0, 1]}, "X and not Y", [("true", 0)]),
        ({"X": ["True", "auto"]}, "X == True", [("True",)]),
        ({"X": [0, 1], "N": [64]}, "X == N // 64", [(1, 64)]),
        ({"M": [6], "N": [0, 3, 4]}, "N != 0 and M % N == 0", [(6, 3)]),
        ({"M": [6], "N": [0, 3, 4]}, ["N != 0", "M % N == 0"], [(6, 3)]),
        ({"A": [2**32, 1], "B": [2**32]}, "A * B > 2**63", [(2**32, 2**32)]),
        ({"A": [2**53, 2**53 + 1]}, "A % 2 == 1", [(2**53 + 1,)]),
        ({"A": [2**53, 2**53 + 1]}, f"max({'0, ' * 70}A) % 2 == 1", [(2**53 + 1,)]),
        ({"A": [9, 10]}, "ceil_div(A, 3) == max(floor(A / 3), 1)", [(9,)]),
    ],
)
def test_own_axes(axes, condition, expected):
    assert values(custom(axes, condition)) == expected


def test_an_override_may_take_a_named_value_away():
    sweep = custom({"L": ["row", "col"], "N": [1, 2]}, "L == row or N > 1", ["L=col"])
    assert values(sweep) == values(read_back(sweep)) == [("col", 2)]
    with pytest.raises(BadInput, match="'rwo' is not a value of L; the nearest is row"):
        custom({"L": ["row", "col"]}, "L == rwo")


def test_single_points_are_added_whatever_the_conditions_say():
    sweep = Sweep(axes=MMA | {"ilp": [2, 3, 4]}, where="ilp < 3", include=[{"ilp": 2}, {"ilp": 4}])
    assert [point.axes["ilp"] for point in sweep.points()] == [2, 4]


@pytest.mark.filterwarnings("error")
def test_an_axis_that_only_a_condition_uses_is_used(tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text(
        f"workload: custom\nkernel: {json.dumps(KERNEL)}\naxes: {{MODES: [1, 2]}}\nwhere: MODES > 0"
    )
    assert Sweep.load(path).count() == 2


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("ipl > 1", "unknown name 'ipl'; the nearest valid one is ilp"),
        ("iterations > 1", "leaves iterations to the planner"),
        ("ilp < sm_count", "unknown name 'sm_count'"),
        ("ilp = 2", "not a condition; use .* == "),
        ("ilp > 1 && ilp < 4", "not a condition; use .* and, or"),
        ("ilp % 2", "neither true nor false"),
        ("ilp > 1 and ilp", "neither true nor false"),
        ("4 % (ilp - 2) == 0", "at ilp = 2, .* divides by zero"),
        ("ilp ** 200 > 1", "too large"),
        ("ilp > 9", "no point is left: 'ilp > 9'"),
        ("instruction == wgma", "nearest valid value is wgmma"),
        ("shape > 4", "shape is not a number"),
        ("ilp == 'two'", "not a number"),
        ("ilp in 4", "and a list"),
        ("min(ilp", "quote one that has a comma"),
        ("open('x') == 1", "no function 'open'"),
        ("ilp.real == 1", "only plain arithmetic"),
        ("-" * 490 + "ilp", "operations in a row"),
        ("{ilp: 2}", "not a mapping"),
    ],
)
def test_a_mistake_gets_its_line(tmp_path, condition, cause):
    path, entry = tmp_path / "spec.yaml", condition if condition[0] == "{" else json.dumps(condition)
    path.write_text(f"axes: {json.dumps(MMA | {'ilp': [1, 2]})}\nwhere:\n- ilp > 0\n- {entry}\n- ilp > 0\n")
    with pytest.raises(BadInput, match=f"spec.yaml:4: where: .*{cause}"):
        Sweep.load(path)


def test_conditions_may_bring_a_large_product_under_the_limit():
    axes = dict.fromkeys("AB", range(1, 2001))
    sweep = custom(axes | {"C": [1, 2, 3]}, "A == 2 * B", kernel=KERNEL | {"defines": ["A", "B"]})
    assert (sweep.count(), preview(sweep).removed_by_where) == (3000, 12_000_000 - 3000)
    with pytest.raises(BadInput, match="past the limit"):
        custom(axes, "A != B")
    axes |= {"C": axes["A"]}
    assert custom(axes, ["A == B", "B == C"]).count() == 2000
    with pytest.raises(BadInput, match="too long to try"):
        custom(axes, "A + B + C == 3")


@pytest.mark.parametrize("sizes", [2, 1000])
@pytest.mark.parametrize(
    ("keys", "kernels"), [({"defines": ["A"]}, 3), ({"defines": ["A"], "entry": "k<B>"}, 6)]
)
def test_kernels_differ_only_in_macros_and_the_entry(sizes, keys, kernels):
    axes = {"A": [1, 2, 3], "B": [1, 2, 3], "M": range(1, sizes + 1), "cache": ["cold", "warm"]}
    assert preview(custom(axes, "A <= B", kernel=KERNEL | keys)).kernels == kernels
    assert preview(custom(axes, "A <= B")).kernels == 6 * sizes
