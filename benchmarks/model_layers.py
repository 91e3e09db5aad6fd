"""Holds `cases: {model: ...}` against the models that transformers builds on the meta device.

    python benchmarks/model_layers.py [--write] [CONFIG.json ...]

It checks the published configs of tests/kernels/model_configs.json, every known family with all of its
defaults and with unusual sizes, and the files given. It needs torch and transformers, and no GPU.
`--write` stores transformers' layers beside those configs, for the tests.
"""

import argparse
import json
import re
import sys
from collections import Counter
from pathlib import Path

import torch
import transformers
from tcsweep.kernels.workloads.gemm.llm import layers
from tcsweep.kernels.workloads.gemm.llm.config import families

FIXTURE = Path(__file__).parents[1] / "tests/kernels/model_configs.json"
# Weights of one module that read the same input, and that an engine runs as one product.
FUSED = (
    r"[qkv]_proj",
    r"gate_proj|up_proj",
    r"q_a_proj|kv_a_proj_with_mqa",
    r"in_proj_qkv|in_proj_z",
    r"in_proj_b|in_proj_a",
    r"wk|weights_proj",
)
NO_LAYER = r"embed_tokens|conv1d|\.block_stream$|router|shared_expert_gate"
NO_DEFAULT = {"ministral": {"head_dim": 64}, "deepseek_v2": {"num_experts_per_tok": 6}}
# No two sizes are alike, so a size that is taken for another shows. Each family reads those that it has.
UNUSUAL = {
    **{"hidden_size": 1152, "intermediate_size": 1000, "intermediate_size_mlp": 1400, "vocab_size": 50_001},
    **{"num_hidden_layers": 12, "num_attention_heads": 12, "num_key_value_heads": 3, "pad_token_id": 0},
    **{"interleave_moe_layer_step": 3, "mlp_only_layers": [1, 2], "first_k_dense_replace": 2},
}
UNUSUAL_BY_FAMILY = {
    "qwen2_moe": {"decoder_sparse_step": 2},
    "qwen3_5_moe": {"mlp_only_layers": []},
    "deepseek_v2": {"q_lora_rank": None, "n_shared_experts": 3, "num_key_value_heads": 12},
    "gemma4": {"num_kv_shared_layers": 5, "use_double_wide_mlp": True},
}


def built(config: dict) -> Counter:
    """How many products of each (N, K, groups) the text model has."""
    given = dict(config.get("text_config", config))
    kind = given.pop("model_type").replace("kimi_k2", "deepseek_v3")  # as its `architectures` says
    text = transformers.AutoConfig.for_model(kind, **given)
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(text)
    products: dict[tuple, int] = Counter()
    for name, weight in model.named_parameters():
        module, _, last = name.removesuffix(".weight").rpartition(".")
        if weight.ndim < 2 or re.search(NO_LAYER, f"{module}.{last}"):
            continue
        *groups, n, k = weight.shape
        if groups and kind == "llama4_text":  # which stores its experts K x N
            n, k = k, n
        fused = next((pattern for pattern in FUSED if re.fullmatch(pattern, last)), last)
        products[module, fused, k, *(groups or [1])] += n
    found = Counter((n, k, groups) for (_, _, k, groups), n in products.items())
    # The head is the embedding's shape, whether or not the two are tied.
    return found + Counter([(*model.get_input_embeddings().weight.shape, 1)])


def ours(config: dict) -> Counter:
    found: Counter = Counter()
    for layer in layers(config, 1):
        found[layer["n"], layer["k"], layer.get("groups", 1)] += layer["layers"]
    return found


def made_up() -> dict[str, dict]:
    configs = {}
    for family in families():
        kind = f"{family}_text" if f"{family}_text" in transformers.CONFIG_MAPPING else family
        least = {"model_type": kind} | NO_DEFAULT.get(family, {})
        configs[f"{family}, defaults"] = {"text_config": least}
        configs[f"{family}, unusual"] = {"text_config": least | UNUSUAL | UNUSUAL_BY_FAMILY.get(family, {})}
    return configs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()

    fixture = json.loads(FIXTURE.read_text())
    configs = {name: one["config"] for name, one in fixture["models"].items()} | made_up()
    configs |= {str(path): json.loads(path.read_text()) for path in options.files}
    wrong = 0
    for name, config in configs.items():
        theirs, found = built(config), ours(config)
        wrong += theirs != found
        verdict = "agree" if theirs == found else f"DIFFER: {dict(found - theirs)} for {dict(theirs - found)}"
        print(f"{name}: {theirs.total()} products of {len(theirs)} shapes {verdict}")
        if name in fixture["models"]:
            fixture["models"][name]["products"] = sorted([*shape, count] for shape, count in theirs.items())
    print(f"{len(configs) - wrong} of {len(configs)} agree with transformers {transformers.__version__}")
    if options.write:
        lines = [f"  {json.dumps(name)}: {json.dumps(one)}" for name, one in fixture["models"].items()]
        about = json.dumps(fixture["about"])
        FIXTURE.write_text(f'{{"about": {about},\n"models": {{\n' + ",\n".join(lines) + "\n}}\n")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
