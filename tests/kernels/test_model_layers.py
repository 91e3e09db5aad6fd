"""A model's config as cases, against the products of the model that transformers builds from it."""

import json
from collections import Counter
from math import prod
from pathlib import Path

import pytest
from tcsweep.kernels.errors import BadInput
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.gemm.layout import Layout
from tcsweep.kernels.workloads.gemm.llm import layers
from tcsweep.kernels.workloads.gemm.llm.config import ModelConfig
from tcsweep.sweeps import Sweep

MODELS = json.loads(Path(__file__).with_name("model_configs.json").read_text())["models"]
LLAMA, DEEPSEEK, QWEN = (
    MODELS[name]["config"]
    for name in ("meta-llama/Llama-3.1-8B", "deepseek-ai/DeepSeek-V3.1", "Qwen/Qwen3-VL-30B-A3B-Instruct")
)


def sizes(config, tensor_parallel=1):
    return {one["label"]: (one["n"], one["k"], one["layers"]) for one in layers(config, tensor_parallel)}


@pytest.mark.parametrize("name", MODELS)
def test_published_models(name):
    config, found = MODELS[name]["config"], Counter()
    if not ModelConfig(config).family:
        pytest.importorskip("torch"), pytest.importorskip("transformers")
    for one in layers(config, 1):
        found[one["n"], one["k"], one.get("groups", 1)] += one["layers"]
    assert sorted([*shape, count] for shape, count in found.items()) == MODELS[name]["products"]
    is_tied = any(part.get("tie_word_embeddings") for part in (config, config.get("text_config", {})))
    weights = sum(prod(shape) * count for shape, count in found.items()) + (
        0 if is_tied else one["n"] * one["k"]
    )
    assert weights / 1e9 == pytest.approx(MODELS[name]["billions"], rel=0.025)


def test_a_built_model_is_divided_as_a_stated_one(monkeypatch):
    pytest.importorskip("torch"), pytest.importorskip("transformers")
    stated = [layers(config, 16, 4) for config in (DEEPSEEK, QWEN)]
    monkeypatch.setattr("tcsweep.kernels.workloads.gemm.llm.config.families", dict)
    built = [layers(config, 16, 4) for config in (DEEPSEEK, QWEN)]
    assert [sorted(map(str, one)) for one in built] == [sorted(map(str, one)) for one in stated]


def test_a_built_models_square_output_is_divided_along_k():
    pytest.importorskip("torch"), pytest.importorskip("transformers")
    assert sizes({"model_type": "bert"}, 2)["output"] == (768, 384, 12)


def test_a_built_model_whose_weights_are_in_no_known_layer_is_refused():
    pytest.importorskip("torch"), pytest.importorskip("transformers")
    with pytest.raises(BadInput, match=r"such as .*, are in no known layer"):
        layers({"model_type": "jetmoe"}, 1)


@pytest.mark.parametrize(
    ("name", "label"), [("qkv_proj", "qkv"), ("w2", "down"), ("gate_up_proj", "gate_up")]
)
def test_a_layer_is_exempt_under_its_checkpoints_name(name, label):
    scheme = {"quant_method": "fp8", "ignore": [f"re:.*{name}$"]}
    found = layers(LLAMA | {"quantization_config": scheme}, 1)
    assert {one["label"] for one in found if one.get("input_type") != "e4m3"} == {label, "head"}


def test_a_classifier_has_no_head_and_a_language_model_may_stand_under_llm_config():
    assert "head" not in sizes(LLAMA | {"architectures": ["LlamaForSequenceClassification"]})
    assert sizes({"model_type": "internvl_chat", "llm_config": LLAMA}) == sizes(LLAMA)


def test_gemma_4_as_transformers_now_saves_it():
    published = MODELS["google/gemma-4-26B-A4B"]["config"]["text_config"]
    saved = {key: value for key, value in published.items() if "global" not in key}
    saved["per_layer_config"] = {
        f"{at:02}": {"head_dim": 512, "num_key_value_heads": 2} for at in range(5, 30, 6)
    }
    assert ModelConfig(saved).family and sizes(saved) == sizes(published)


def test_one_gpu_has_its_share_and_at_least_one_kv_head():
    assert sizes(LLAMA, 16) == {
        "qkv": ((2 + 1 + 1) * 128, 4096, 32),
        "output": (4096, 256, 32),
        "gate_up": (1792, 4096, 32),
        "down": (4096, 896, 32),
        "head": (8016, 4096, 1),
    }
    shared = sizes(DEEPSEEK, 8)
    assert [shared[label] for label in ("qkv_a", "q_b", "kv_b", "output", "down", "shared_gate_up")] == [
        (2112, 7168, 61),
        (3072, 1536, 61),
        (4096, 512, 61),
        (7168, 2048, 61),
        (7168, 2304, 3),
        (512, 7168, 58),
    ]


def test_a_text_config_leaves_out_the_defaults_of_its_class():
    given = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    found = sizes({"model_type": "gemma3", "text_config": given})
    assert (found["qkv"], found["head"]) == (((8 + 2 * 4) * 256, 2560, 34), (262208, 2560, 1))
    with pytest.raises(BadInput, match="num_attention_heads is missing"):
        sizes({"model_type": "gemma3_text", **given})


@pytest.mark.parametrize(
    ("config", "degree", "message"),
    [
        (LLAMA | {"model_type": "llamba"}, 1, "model_type 'llamba' are unknown"),
        ({"dim": 4096}, 1, "no model_type"),
        ([], 1, "no model's config"),
        (LLAMA | {"intermediate_size": None}, 1, "intermediate_size is missing"),
        (LLAMA | {"hidden_size": [1, 2]}, 1, "hidden_size is .* whole number"),
        (LLAMA | {"num_local_experts": 8}, 1, "names experts"),
        (
            LLAMA,
            3,
            "tensor_parallel 3 does not divide num_attention_heads, 32; "
            "its divisors up to 16 are 1, 2, 4, 8, 16",
        ),
        (MODELS["mistralai/Mixtral-8x22B-v0.1"]["config"], 12, "does not divide num_key_value_heads"),
    ],
)
def test_what_cannot_be_read_is_refused(config, degree, message):
    with pytest.raises(BadInput, match=message):
        layers(config, degree)


def test_a_spec_keeps_the_layers_and_experts_get_a_row_for_each_visit(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN), encoding="utf-8-sig")
    spec = tmp_path / "s.yaml"
    spec.write_text(
        "workload: gemm\naxes: {m: 4, instruction: cublas, routing: [even, skewed]}\n"
        "cases: {model: config.json, tensor_parallel: 2}\nexclude: {label: head}\n"
    )
    data = json.loads(json.dumps(Sweep.load(spec).to_data()))
    (tmp_path / "config.json").write_text('{\n"a": 1,,\n}')
    with pytest.raises(BadInput, match=r"s\.yaml:3: cases: .*config\.json is not valid JSON.*line 2"):
        Sweep.load(spec)
    found = [
        (p.label, p.axes["shape"], p.axes.get("groups"), p.axes.get("routing"))
        for p in Sweep.from_data(data).points()
    ]
    assert found == [
        ("qkv", "m4n2560k2048", None, None),
        ("output", "m4n2048k2048", None, None),
        ("experts_gate_up", "m32n768k2048", 128, None),
        ("experts_gate_up", "m32n768k2048", 128, "skewed"),
        ("experts_down", "m32n2048k384", 128, None),
        ("experts_down", "m32n2048k384", 128, "skewed"),
    ]


def test_several_models_have_names_of_their_own():
    spec = {"workload": "gemm", "axes": {"m": 1, "instruction": "cublas"}}
    sweep = Sweep.from_data(spec | {"cases": [{"model": LLAMA}, {"model": LLAMA, "tensor_parallel": 2}]})
    assert {"model qkv", "model tp2 qkv"} < {point.label for point in sweep.points()}
    with pytest.raises(BadInput, match="two models are named model"):
        Sweep.from_data(spec | {"cases": [{"model": LLAMA}, {"model": QWEN}]})
    with pytest.raises(BadInput, match="use `workload: gemm`"):
        Sweep.from_data({"cases": {"model": LLAMA}})


def points(model, axes=None, **keys):
    """Each layer's settings, by its label."""
    axes = {"m": 16, "instruction": "cublas"} | (axes or {})
    sweep = Sweep.from_data({"workload": "gemm", "cases": {"model": model, **keys}, "axes": axes})
    assert [one.id for one in Sweep.from_data(sweep.to_data()).points()] == [one.id for one in sweep.points()]
    return [(one.label, WORKLOADS["gemm"].settings(one.axes)) for one in sweep.points()]


def forms(model, axes=None):
    return {
        (label, one["input_type"], one["scaling"], one["fast_accumulate"])
        for label, one in points(model, axes)
    }


def test_experts_are_reached_as_by_chance_and_divided_over_gpus():
    assert len(Layout.of(dict(points(QWEN))["experts_down"]).products) == 82
    for tensor, expert, tokens, expected in [
        (1, 8, 16, ("m16n2048k768", 16)),
        (8, 8, 16, ("m16n2048k768", 16)),
        (8, 4, 16, ("m32n2048k384", 32)),
        (1, 32, 1, ("m1n2048k768", 4)),
    ]:
        down = dict(points(QWEN, {"m": tokens}, tensor_parallel=tensor, expert_parallel=expert))[
            "experts_down"
        ]
        assert (down["shape"], down["groups"]) == expected
    for config, expert, message in [
        (QWEN, 3, "3 does not divide the experts"),
        (LLAMA, 2, "needs a model with"),
    ]:
        with pytest.raises(BadInput, match=message):
            points(config, expert_parallel=expert)


W8 = {"num_bits": 8, "type": "float", "strategy": "channel"}
COMPRESSED = {
    "quant_method": "compressed-tensors",
    "config_groups": {"a": {"weights": W8, "input_activations": W8}},
}


@pytest.mark.parametrize(
    ("scheme", "scaling"),
    [
        (
            {"quant_method": "fp8", "weight_block_size": [128, 128], "modules_to_not_convert": ["o_proj"]},
            "block",
        ),
        ({"quant_method": "fp8", "ignored_layers": ["model.layers.*.self_attn.o_proj", "mlp.gate"]}, "none"),
        ({"quant_algo": "FP8", "exclude_modules": ["*o_proj*", "vision_tower.layers.0.mlp.up_proj"]}, "none"),
        (COMPRESSED | {"ignore": ["re:.*o_proj$"]}, "row"),
    ],
)
def test_a_model_has_its_own_types(scheme, scaling):
    model = LLAMA | {"torch_dtype": "bfloat16", "quantization_config": scheme}
    quantised = {(label, "e4m3", scaling, False) for label in ("qkv", "gate_up", "down")}
    assert forms(model) == quantised | {(label, "bf16", "none", True) for label in ("output", "head")}
    with pytest.warns(match="replaces its quantization_config"):
        assert {form[1:] for form in forms(model, {"input_type": "f16"})} == {("f16", "none", True)}


def test_layers_are_exempt_one_by_one_and_axes_may_say_otherwise(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"dtype": "bfloat16"}))
    scheme = {"quant_algo": "FP8", "exclude_modules": ["model.layers.1.mlp"]}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": scheme}))
    cases = Sweep(workload="gemm", cases={"model": tmp_path}, axes={"m": 1, "instruction": "cublas"}).cases
    assert {(one["input_type"], one["layers"]) for one in cases if one["label"] == "down"} == {
        ("e4m3", 31),
        ("bf16", 1),
    }
    assert ("qkv", "e4m3", "row", True) in forms(tmp_path, {"scaling": "row", "fast_accumulate": True})
    by_type = {form[1::2] for form in forms(LLAMA, {"input_type": ["bf16", "e4m3"]})}
    assert by_type == {("bf16", True), ("e4m3", False)}


@pytest.mark.parametrize(
    "scheme",
    [
        {"quant_method": "awq", "bits": 4},
        {"quant_method": "mxfp4"},
        {"quant_method": "fp8", "weight_block_size": [1, 32]},
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        COMPRESSED | {"config_groups": {"a": {"weights": W8}}},
        {"quant_method": "fp8", "fmt": "e5m2"},
        {"quant_method": "awq", "quant_algo": None},
        {"quant_method": "fp8", "sparsity_config": {"sparsity_structure": "2:4"}},
        "fp8",
    ],
)
def test_a_scheme_that_cannot_be_timed_is_refused(scheme):
    with pytest.raises(BadInput, match=r"quantization_config has .*`input_type: bf16`"):
        points(LLAMA | {"quantization_config": scheme})


def test_a_dtype_that_is_not_known_is_refused():
    with pytest.raises(BadInput, match="dtype has float8_e4m3fn"):
        layers(LLAMA | {"dtype": "float8_e4m3fn"}, 1)


def test_a_fused_projection_keeps_a_whole_kv_head_on_each_gpu():
    pytest.importorskip("torch"), pytest.importorskip("transformers")
    starcoder = {"model_type": "gpt_bigcode", "n_embd": 6144, "n_head": 48, "n_layer": 2, "multi_query": True}
    assert sizes(starcoder, 4)["qkv"] == (6144 // 4 + 2 * 128, 6144, 2)


def test_a_token_that_visits_a_zero_expert_makes_no_row():
    config = ModelConfig(LLAMA | {"moe_topk": [12, 12], "zero_expert_num": 256})
    assert config.experts_per_token(512) == 8


def test_a_built_model_has_no_tower_and_none_that_loops_is_counted_once():
    pytest.importorskip("torch"), pytest.importorskip("transformers")
    assert set(sizes({"model_type": "phi4_multimodal"})) == {"qkv", "output", "gate_up", "down", "head"}
    with pytest.raises(BadInput, match="n_loops is 2, so some layers run several times"):
        layers({"model_type": "falcon", "n_loops": 2}, 1)


@pytest.mark.parametrize(
    ("scheme", "input_type"),
    [({"quant_method": "fp8", "fmt": "float8_e4m3fn"}, "e4m3"), ({"quant_algo": None}, "bf16")],
)
def test_a_format_under_torchs_name_and_a_scheme_for_the_kv_cache_alone(scheme, input_type):
    config = LLAMA | {"dtype": "bfloat16", "quantization_config": scheme}
    assert layers(config, 1)[0]["input_type"] == input_type
