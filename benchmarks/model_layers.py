"""Checks `cases: {model: ...}` against published sizes, and against the models that transformers builds.

    python benchmarks/model_layers.py [--write] [CONFIG.json ...]

It checks the published configs of tests/kernels/model_configs.json, every family of families.yaml with its
defaults and with unusual sizes, and the files given. It needs the extra `models`, and no GPU.
`--write` stores transformers' layers beside those configs, for the tests.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import transformers
from tcsweep.kernels.workloads.gemm.llm import layers
from tcsweep.kernels.workloads.gemm.llm.config import ModelConfig, families

FIXTURE = Path(__file__).parents[1] / "tests/kernels/model_configs.json"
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
    "glm4_moe_lite": {"first_k_dense_replace": 1, "num_key_value_heads": 12},
    "gemma4": {"num_kv_shared_layers": 5, "use_double_wide_mlp": True},
}


def products(config: dict) -> Counter:
    """How many products of each (N, K, groups) the text model has."""
    found: Counter = Counter()
    for layer in layers(config, 1, with_types=False):
        found[layer["n"], layer["k"], layer.get("groups", 1)] += layer["layers"]
    return found


def built(config: dict) -> Counter:
    renamed = json.loads(json.dumps(config).replace("kimi_k2", "deepseek_v3"))  # as its `architectures` says
    with mock.patch("tcsweep.kernels.workloads.gemm.llm.config.families", dict):
        return products(renamed)


def billions(config: dict) -> float:
    """Its weights, with an embedding as large as the head unless the two are tied."""
    found = layers(config, 1, with_types=False)
    is_tied = any(part.get("tie_word_embeddings") for part in (config, config.get("text_config", {})))
    counted = found if is_tied else [*found, found[-1]]
    return sum(one["n"] * one["k"] * one["layers"] * one.get("groups", 1) for one in counted) / 1e9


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
    verdicts = []
    for name, config in configs.items():
        theirs, found = built(config), products(config)
        if ModelConfig(config).family:  # any other is read by transformers in the first place
            verdicts.append(theirs == found)
        differences = "" if theirs == found else f" DIFFER: {dict(found - theirs)} for {dict(theirs - found)}"
        print(f"{name}: {theirs.total()} products of {len(theirs)} shapes{differences}")
        if name in fixture["models"]:
            fixture["models"][name]["products"] = sorted([*shape, count] for shape, count in theirs.items())
            weights, published = billions(config), fixture["models"][name]["billions"]
            print(f"  {weights:.4g} billion weights, {weights / published - 1:+.1%} on the published size")
    print(f"{sum(verdicts)} of {len(verdicts)} agree with transformers {transformers.__version__}")
    if options.write:
        lines = [f"  {json.dumps(name)}: {json.dumps(one)}" for name, one in fixture["models"].items()]
        about = json.dumps(fixture["about"])
        FIXTURE.write_text(f'{{"about": {about},\n"models": {{\n' + ",\n".join(lines) + "\n}}\n")
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
