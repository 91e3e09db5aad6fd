"""A model's config as cases, against the products of the model that transformers builds from it."""

import json
from collections import Counter
from pathlib import Path

import pytest
from tcsweep.kernels.errors import BadInput
from tcsweep.kernels.workloads.gemm.llm import layers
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
    found = Counter()
    for one in layers(MODELS[name]["config"], 1):
        found[one["n"], one["k"], one.get("groups", 1)] += one["layers"]
    assert sorted([*shape, count] for shape, count in found.items()) == MODELS[name]["products"]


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
        (LLAMA | {"model_type": "mamba"}, 1, "model_type 'mamba' are unknown"),
        ({"dim": 4096}, 1, "no model_type"),
        ([], 1, "no model's config"),
        (LLAMA | {"intermediate_size": None}, 1, "intermediate_size is missing"),
        (LLAMA | {"hidden_size": [1, 2]}, 1, "hidden_size is .* whole number"),
        (LLAMA | {"num_local_experts": 8}, 1, "names experts"),
        (
            LLAMA,
            3,
            "tensor_parallel 3 does not divide num_attention_heads, 32; up to 16, these do: 1, 2, 4, 8, 16",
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
    with pytest.raises(BadInput, match=r"s\.yaml:3: cases: .*config\.json:2: not valid JSON"):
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
