"""A language model's linear layers, fused and divided over GPUs as a serving engine does it.

A layer that widens is split along N, and the next along K. Routers and embeddings are left out.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ....axes import Value
from ....errors import BadInput
from ....hardware import ceil_div
from .config import ModelConfig


class Linear(NamedTuple):
    label: str
    n: int
    k: int
    experts: int = 1
    per_token: int = 1


Linears = Iterator[Linear]


def layers(data: object, tensor_parallel: int) -> list[dict[str, Value]]:
    """One case for each kind of layer, with how many the model has. Raises `BadInput`."""
    config = ModelConfig(data, tensor_parallel)
    attention, mlp = _ATTENTION[config.family["attention"]], _MLP[config.family["mlp"]]
    counts = Counter(one for index in range(config.layers) for one in attention(config, index))
    counts.update(one for index in range(config.layers) for one in mlp(config, index))
    # A head that is tied to the embedding shares its weights, and is a product all the same.
    counts[Linear("head", ceil_div(config["vocab_size"], tensor_parallel), config.hidden)] = 1
    # Beside experts, a dense layer would else be measured once for each `routing`.
    dense: dict[str, Value] = {"routing": "even"} if any(one.experts > 1 for one in counts) else {}
    return [
        {"label": one.label, "n": one.n, "k": one.k, "layers": count}
        | ({"groups": one.experts, "rows_per_token": one.per_token} if one.experts > 1 else dense)
        for one, count in counts.items()
    ]


def _grouped_query(config: ModelConfig, index: int, q_parts: int = 1) -> Linears:
    head_dim = config.get("head_dim") or config.hidden // config["num_attention_heads"]
    heads = config.share("num_attention_heads")
    yield Linear("qkv", (q_parts * heads + 2 * config.kv_heads()) * head_dim, config.hidden)
    yield Linear("output", config.hidden, heads * head_dim)


def _latent(config: ModelConfig, index: int) -> Linears:
    """Every GPU makes the whole latent vectors, and widens them for its own heads."""
    heads = config.share("num_attention_heads")
    q_rank, kv_rank = config.get("q_lora_rank"), config["kv_lora_rank"]
    rope, nope, v = (config[f"{part}_head_dim"] for part in ("qk_rope", "qk_nope", "v"))
    yield Linear("qkv_a" if q_rank else "kv_a", q_rank + kv_rank + rope, config.hidden)
    yield Linear("q_b" if q_rank else "q", heads * (nope + rope), q_rank or config.hidden)
    yield Linear("kv_b", heads * (nope + v), kv_rank)
    yield Linear("output", config.hidden, heads * v)


def _indexed_latent(config: ModelConfig, index: int) -> Linears:
    """Every GPU runs the whole indexer. Its key is fused with its heads' weights."""
    yield from _latent(config, index)
    heads, head_dim = config["index_n_heads"], config["index_head_dim"]
    yield Linear("index_q", heads * head_dim, config["q_lora_rank"])
    yield Linear("index_k", head_dim + heads, config.hidden)


def _gated_or_linear(config: ModelConfig, index: int) -> Linears:
    kinds = config.by_layer("layer_types", "full_attention", "linear_attention")
    if kinds[index] == "full_attention" if kinds else (index + 1) % config["full_attention_interval"] == 0:
        yield from _grouped_query(config, index, q_parts=2)  # with the output's gate
        return
    keys = config.share("linear_num_key_heads") * config["linear_key_head_dim"]
    heads = config.share("linear_num_value_heads")
    values = heads * config["linear_value_head_dim"]
    yield Linear("linear_qkvz", 2 * keys + 2 * values, config.hidden)
    yield Linear("linear_ba", 2 * heads, config.hidden)
    yield Linear("linear_output", config.hidden, values)


def _local_or_global(config: ModelConfig, index: int) -> Linears:
    """Global layers have heads of their own size, and may use K as V. The last layers may reuse both."""
    if config.has("per_layer_config"):
        raise BadInput("per_layer_config cannot be read; use the model's published config.json")
    kinds = config.by_layer("layer_types", "full_attention", "sliding_attention")
    is_global = index == config.layers - 1 or (kinds[index] == "full_attention" if kinds else index % 6 == 5)
    prefix, head_dim = ("global_", config["global_head_dim"]) if is_global else ("", config["head_dim"])
    heads, kv_heads = config.share("num_attention_heads"), 2 * config.kv_heads()
    if is_global and config.is_on("attention_k_eq_v"):
        own = "num_global_key_value_heads"
        kv_heads = config.kv_heads(own) if config.get(own) else config.kv_heads()
    if _reuses_kv(config, index):
        yield Linear(f"{prefix}q", heads * head_dim, config.hidden)
    else:
        yield Linear(f"{prefix}qkv", (heads + kv_heads) * head_dim, config.hidden)
    yield Linear(f"{prefix}output", config.hidden, heads * head_dim)


def _reuses_kv(config: ModelConfig, index: int) -> bool:
    return index >= config.layers - config.get("num_kv_shared_layers")


def _gated(config: ModelConfig, prefix: str, width: int, experts: int = 1, per_token: int = 1) -> Linears:
    yield Linear(f"{prefix}gate_up", 2 * width, config.hidden, experts, per_token)
    yield Linear(f"{prefix}down", config.hidden, width, experts, per_token)


def _experts(config: ModelConfig, count: str, width: str, chosen: str = "num_experts_per_tok") -> Linears:
    if config[chosen] > config[count]:
        raise BadInput(f"{chosen} is {config[chosen]}, and there are only {config[count]} experts")
    return _gated(config, "experts_", config.share(width), config[count], config[chosen])


def _dense(config: ModelConfig, index: int) -> Linears:
    if config.get("num_experts") > 1:
        raise BadInput(
            f"it names experts, which model_type {config.kind} does not have; list its layers as cases"
        )
    return _gated(config, "", config.share("intermediate_size"))


def _mixtral(config: ModelConfig, index: int) -> Linears:
    return _experts(config, "num_local_experts", "intermediate_size")


def _llama4(config: ModelConfig, index: int) -> Linears:
    sparse = config.words("moe_layers")
    is_dense = (
        (index + 1) % config["interleave_moe_layer_step"] if sparse is None else str(index) not in sparse
    )
    if is_dense:
        yield from _gated(config, "", config.share("intermediate_size_mlp"))
    else:
        yield from _mixtral(config, index)
        yield from _gated(config, "shared_", config.share("intermediate_size"))


def _qwen(config: ModelConfig, index: int, shared: str | None = None) -> Linears:
    if str(index) in (config.words("mlp_only_layers") or ()) or (index + 1) % config["decoder_sparse_step"]:
        yield from _gated(config, "", config.share("intermediate_size"))
        return
    yield from _experts(config, "num_experts", "moe_intermediate_size")
    if shared and config.get(shared):
        yield from _gated(config, "shared_", config.share(shared))


def _deepseek(config: ModelConfig, index: int) -> Linears:
    if config.get("moe_layer_freq") > 1:
        raise BadInput(
            "transformers ignores moe_layer_freq, and the model's own code does not; list its layers"
        )
    kinds = config.by_layer("mlp_layer_types", "dense", "sparse")
    if kinds[index] == "dense" if kinds else index < config.get("first_k_dense_replace"):
        yield from _gated(config, "", config.share("intermediate_size"))
        return
    yield from _experts(config, "n_routed_experts", "moe_intermediate_size")
    if shared := config.get("n_shared_experts"):  # which run as one wide expert
        yield from _gated(config, "shared_", config.share("moe_intermediate_size", shared))


def _gemma4(config: ModelConfig, index: int) -> Linears:
    is_wide = config.is_on("use_double_wide_mlp") and _reuses_kv(config, index)
    yield from _gated(
        config, "wide_" if is_wide else "", config.share("intermediate_size", 2 if is_wide else 1)
    )
    if config.is_on("enable_moe_block"):
        yield from _experts(config, "num_experts", "moe_intermediate_size", "top_k_experts")
    if width := config.get("hidden_size_per_layer_input"):  # every GPU runs these whole
        if index == 0:
            yield Linear("layer_inputs", config.layers * width, config.hidden)
        yield Linear("layer_input_gate", width, config.hidden)
        yield Linear("layer_input_down", config.hidden, width)


_ATTENTION: dict[str, Callable[[ModelConfig, int], Linears]] = {
    "grouped_query": _grouped_query,
    "latent": _latent,
    "indexed_latent": _indexed_latent,
    "gated_or_linear": _gated_or_linear,
    "local_or_global": _local_or_global,
}
_MLP: dict[str, Callable[[ModelConfig, int], Linears]] = {
    "dense": _dense,
    "mixtral": _mixtral,
    "llama4": _llama4,
    "qwen": _qwen,
    "qwen_with_shared": lambda config, index: _qwen(config, index, "shared_expert_intermediate_size"),
    "deepseek": _deepseek,
    "gemma4": _gemma4,
}
