"""A model's time in GEMMs, and its layers in `best` and in the report, from made-up rows."""

import json

import pytest
from stand_in import card_of
from synthetic import gemm, gemm_run, write_run
from tcsweep import results
from tcsweep.orchestrator.result import Run
from tcsweep.orchestrator.summary import summarise
from tcsweep.results.store.schema import point_columns
from tcsweep.sweeps import Sweep

DENSE = {"k": 64, "routing": "even", "layers": 10}
LAYERS = [
    {"label": "q", "n": 64, **DENSE},
    {"label": "o", "n": 64, **DENSE},  # one point with q
    {"label": "shared", "n": 128, **DENSE, "layers": 2},
    {"label": "experts", "n": 128, "k": 64, "groups": 8, "rows_per_token": 4, "layers": 3},
    {"label": "head", "n": 512, **DENSE, "layers": 1, "input_type": "f16"},
]


def summary(store, time_us, axes, **keys):
    axes = {"m": [1, 4], "instruction": "cublas", "input_type": "bf16"} | axes
    sweep = Sweep(name="toy", workload="gemm", cases=LAYERS, axes=axes, **keys)
    folder = gemm_run(store, "r", sweep, time_us)
    return summarise(Run("r", folder, {"ok": sweep.count()}, sweep.count(), (card_of(),)))


def test_each_layer_counts_as_often_as_the_model_has_it(tmp_path):
    def time_us(row):
        slower = 2 if row["routing"] == "skewed" else 1
        return None if (row["m"], slower) == (16, 2) else 1000.0 * row["m"] * slower

    found = summary(tmp_path, time_us, {"routing": ["even", "skewed"]})
    dense = 10 + 10 + 2 + 1
    assert [list(line.values())[1:] for line in found.models] == [
        ["toy, partly f16", 1, dense + 3 * 4, dense + 3 * 8],
        ["toy, partly f16", 4, 4 * dense + 3 * 16, None],
    ]
    assert list(found.models[0])[3:] == ["cublas bf16 even", "cublas bf16 skewed"]
    assert "no measurement" in found.notes[0]
    assert {"label": "q, o", "bound": "latency"}.items() < next(
        x for x in found.best if "q" in x["label"]
    ).items()


def test_a_total_takes_the_best_tuning_and_names_what_was_left_out(tmp_path):
    axes = {"m": 1, "instruction": "mma", "stages": [2, 3]}
    found = summary(
        tmp_path, lambda row: 3000.0 / row["stages"], axes, exclude={"label": ["experts", "head"]}
    )
    assert [list(line.values())[1:] for line in found.models] == [["toy without experts, head", 1, 22.0]]


def test_a_total_of_resized_layers_says_so(tmp_path):
    spec = tmp_path / "toy.yaml"
    spec.write_text(
        json.dumps({"workload": "gemm", "cases": LAYERS, "axes": {"m": 1, "instruction": "cublas"}})
    )
    folder = gemm_run(tmp_path, "r", Sweep.load(spec, overrides=["k=32", "groups=2"]), lambda row: 1000.0)
    [line] = summarise(Run("r", folder, {"ok": 4}, 4, (card_of(),))).models
    assert line["cublas f16 groups 2 k 32"] == 26


def test_best_tells_forms_apart_and_takes_an_older_row_as_the_plain_one(tmp_path):
    plain = {"layout": "tn", "batch": 1, "groups": 1, "routing": "even", "scaling": "none"}
    others = [
        {"layout": "nn"},
        {"batch": 2},
        {"groups": 2},
        {"groups": 2, "routing": "skewed"},
        {"scaling": "row"},
    ]
    rows = [gemm("cublas", 512, 10.0), gemm("cublas", 512, 20.0, **plain, label="a", point_id="new")]
    rows += [gemm("cublas", 512, 5.0, **plain | form, point_id=str(form)) for form in others]
    write_run(tmp_path, "r", rows)
    best = results.query("SELECT tflops, label FROM best ORDER BY tflops DESC", tmp_path)
    assert best["tflops"].tolist() == [20.0, *[5.0] * 5] and best["label"][0] == "a"


def test_equal_layers_without_labels_each_count(tmp_path):
    cases = [{"n": 64, "k": 64, "layers": 32}] * 2
    sweep = Sweep(name="toy", workload="gemm", cases=cases, axes={"m": 1, "instruction": "cublas"})
    folder = gemm_run(tmp_path, "r", sweep, lambda _: 100.0)
    [line] = summarise(Run("r", folder, {"ok": 1}, 1, (card_of(),))).models
    assert line["cublas f16"] == 6.4


def test_predicted_totals_stand_side_by_side(tmp_path):
    model = {"model_type": "mixtral", "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 8}
    model |= {"num_hidden_layers": 2, "vocab_size": 8, "num_local_experts": 8, "num_experts_per_tok": 2}
    model |= {"dtype": "bfloat16", "quantization_config": {"quant_method": "fp8"}}
    cases, axes = {"model": model, "expert_parallel": 8}, {"m": [1, 4], "instruction": "cublas"}
    sweep = Sweep(workload="gemm", cases=cases, axes=axes)
    cards = [card_of(model=name, gpu_uuid=None) for name in "AB"]
    predicted = {"status": "predicted", "model_error": 0.1, "model_tflops": 1.0}
    rows = [
        point_columns(point) | card.columns() | predicted | {"model_time_us": time_us}
        for point in sweep.points()
        for card, time_us in zip(cards, (1000.0, 2000.0), strict=True)
    ]
    folder = write_run(tmp_path, "r", rows, spec=sweep.to_data())
    found = summarise(Run("r", folder, {"predicted": len(rows)}, len(rows), tuple(cards)))
    line = {"setup": "cublas e4m3", "model": "model ep8, partly bf16", "Stand-in A": 9, "Stand-in B": 18}
    assert found.models == [line | {"M": 1}, line | {"M": 4}]
    assert "`model_error` is 10%." in found.notes[0]


def test_a_case_that_does_not_count_is_named(tmp_path):
    def found(run_id, head):
        cases = [{"label": "q", "m": 4, "n": 64, **DENSE}, {"label": "head", "n": 512, "k": 64, **head}]
        sweep = Sweep(name="toy", workload="gemm", cases=cases, axes={"instruction": "cublas"})
        folder = gemm_run(tmp_path, run_id, sweep, lambda row: 1000.0)
        return summarise(Run(run_id, folder, {"ok": 2}, 2, (card_of(),)))

    assert [line["model"] for line in found("a", {"m": 4}).models] == ["toy without head"]
    apart = found("b", {"m": 1, "layers": 1}).models
    assert [(line["model"], line["M"]) for line in apart] == [("toy without q", 1), ("toy without head", 4)]


def listed(store, cases, overrides=(), **keys):
    """The summary of these layers, each of which takes `m` µs."""
    spec = {"name": "toy", "workload": "gemm", "cases": cases, "axes": {"instruction": "cublas"}} | keys
    sweep = Sweep.from_data(spec, overrides)
    folder = gemm_run(store, "r", sweep, lambda row: float(row["m"]))
    return summarise(Run("r", folder, {"ok": sweep.count()}, sweep.count(), (card_of(),)))


@pytest.mark.parametrize(
    ("overrides", "totals"),
    [
        ([], [[1, 2, 2], [4, 8, 8]]),
        (["m=8"], [[8, 16, 16]]),
        (["input_type=f16"], [[1, 2], [4, 8]]),
        (["shape=m8n32k32", "input_type=f16"], [[8, 16]]),
    ],
)
def test_layers_that_are_listed_for_each_m_and_type_count_once(tmp_path, overrides, totals):
    cases = [
        {"m": m, "n": n, "k": 64, "layers": 1000, "input_type": name}
        for m in (1, 4)
        for n in (64, 128)
        for name in ("bf16", "e4m3")
    ]
    assert [list(line.values())[2:] for line in listed(tmp_path, cases, overrides).models] == totals


@pytest.mark.parametrize(
    "others",
    [
        [{"m": m, "n": 128, "k": 64, "groups": 8, "layers": 1} for m in (128, 1024)],
        [{"m": 16, "n": 64, **DENSE, "input_type": "e4m3"}],
    ],
    ids=["rows of experts", "some layers in two types"],
)
def test_layers_that_may_not_be_one_pass_have_no_total(tmp_path, others):
    found = listed(tmp_path, [{"m": m, "n": 64, **DENSE} for m in (16, 128)] + others)
    assert not found.models and "no one total" in found.notes[0]


@pytest.mark.parametrize(("more", "totals"), [({}, []), ({"rows_per_token": 2}, [3])])
def test_an_experts_own_m_meets_the_axis_only_as_tokens(tmp_path, more, totals):
    cases = [{"n": 64, **DENSE}, {"m": 100, "n": 128, "k": 64, "groups": 8, "layers": 10, **more}]
    found = listed(tmp_path, cases, axes={"instruction": "cublas", "m": 100})
    assert [line["cublas f16"] for line in found.models] == totals


def test_a_named_model_may_have_equal_halves_in_two_types(tmp_path):
    cases = [
        {"n": 64, "input_type": "bf16"},
        {"n": 64, "input_type": "e4m3"},
        {"n": 128, "input_type": "bf16"},
    ]
    [line] = listed(tmp_path, [{"m": 100, "layer_of": "mine", **DENSE, **one} for one in cases]).models
    assert list(line.values())[1:] == ["mine, partly e4m3", 100, 3]


def test_a_total_names_the_layer_that_its_count_of_tokens_lacks(tmp_path):
    cases = [{"label": label, "m": m, "n": 64, **DENSE} for label in "qo" for m in (100, 200)]
    cases += [{"label": "head", "m": m, "n": 128, **DENSE} for m in (100, 1)]
    lines = [list(line.values())[1:] for line in listed(tmp_path, cases).models]
    assert lines == [["toy", 100, 3], ["toy without head", 200, 4]]


def test_totals_say_how_their_experts_were_routed_where_that_differs(tmp_path):
    experts = {"m": 100, "n": 64, "k": 64, "groups": 4, "layers": 10}
    cases = [experts | {"layer_of": "a"}, experts | {"layer_of": "b", "routing": "random"}]
    assert list(listed(tmp_path, cases).models[0])[3:] == ["cublas f16 even", "cublas f16 random"]


def test_an_override_replaces_a_models_scaling_as_an_axis_does():
    model = {"model_type": "llama", "hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 8}
    model |= {"num_hidden_layers": 2, "vocab_size": 8, "quantization_config": {"quant_method": "fp8"}}
    spec = {"workload": "gemm", "cases": {"model": model}, "axes": {"m": 1, "instruction": "cublas"}}
    stated = Sweep.from_data(spec | {"axes": spec["axes"] | {"scaling": ["row", "block"]}})
    assert Sweep.from_data(spec, ["scaling=row,block"]).to_data() == stated.to_data()


def test_a_total_names_a_layer_that_an_override_leaves_no_point(tmp_path):
    cases = [{"label": "q", "input_type": "e4m3"}, {"label": "head", "input_type": "bf16"}]
    cases = [{"m": 100, "n": 128, "k": 128, "layers": 10, "layer_of": "mine", **one} for one in cases]
    [line] = listed(tmp_path, cases, ["scaling=row"]).models
    assert list(line.values())[1:] == ["mine without head", 100, 1]


def test_a_spec_reads_back_however_many_layers_an_override_drops(tmp_path):
    sizes = {"m": 100, "n": 128, "k": 128}
    cases = [{"label": f"layer_{number}", "input_type": "bf16", "layers": 1, **sizes} for number in range(80)]
    cases += [{"label": "q", "input_type": "e4m3", "layers": 10, **sizes}]
    cases += [{"label": "uncounted", "input_type": "e4m3", **sizes}]
    spec = {"workload": "gemm", "cases": cases, "axes": {"instruction": "cublas"}}
    stored = Sweep.from_data(spec, ["scaling=row"]).to_data()
    assert Sweep.from_data(stored).to_data() == stored
    [line] = listed(tmp_path, cases, ["scaling=row"]).models
    assert line["model"].startswith("layers without layer_0, ")
    assert line["model"].endswith(" and more without uncounted")
