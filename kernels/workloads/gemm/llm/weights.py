"""A language model's weight matrices, without routers, embeddings, adapters and the towers of other media.

transformers can build any model that it knows. The common families follow from their keys, which needs no
extra and takes no time. benchmarks/model_layers.py compares the two.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import product

from ....errors import BadInput
from .config import ModelConfig, Weight

_NO_LAYER = r"(^|\.)(lm_head|gate|\w*router|shared_expert_gate)(\.|$)"  # routers; the head comes last
_APART = "vision|visual|image|audio|adapter"
_LOOPS = r"(^|_)(loops?|cycles|passes|recurrences?|ut_steps)$"  # keys by which layers run more than once
_MAX_UNEXPLAINED = 0.05  # of the weights: norms, biases, routers and short convolutions


def built_weights(config: ModelConfig) -> Iterator[Weight]:
    """The weights of the model that transformers builds on the meta device, where they take no memory."""
    unknown = f"the layers of model_type {config.kind!r} are unknown"
    try:
        import torch  # pyright: ignore[reportMissingImports]
        import transformers  # pyright: ignore[reportMissingImports]
    except ImportError:
        raise BadInput(f'{unknown} without transformers; pip install "tcsweep[models]"') from None
    if config.kind not in transformers.CONFIG_MAPPING:
        raise BadInput(
            f"{unknown} to transformers {transformers.__version__}; upgrade, or list them as cases"
        )
    # Nothing that the config names is downloaded or run.
    given = config.given if "model_type" in config.given else config.outer
    keys = {key: given[key] for key in given if not re.search("quant|auto_map|implementation", key)}
    try:
        keys = json.loads(json.dumps(keys), object_hook=_as_float)
        built = transformers.CONFIG_MAPPING[config.kind](**keys).get_text_config()
        has_head = type(built) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        maker = transformers.AutoModelForCausalLM if has_head else transformers.AutoModel
        with torch.device("meta"):
            model = maker.from_config(built)
        vocabulary, hidden = model.get_input_embeddings().weight.shape
        heads = getattr(built, "num_attention_heads", 0)  # whatever this model calls them
    except Exception as error:
        cause = " ".join(str(error).split()).partition(" Model type should be")[0][:300]
        raise BadInput(f"transformers cannot build it ({cause}); list its layers as cases") from None
    config.values |= built.to_dict() | {"hidden_size": hidden, "num_attention_heads": heads}
    for key, value in config.values.items():
        if re.search(_LOOPS, key) and isinstance(value, int) and value > 1:
            raise BadInput(f"{key} is {value}, so some layers run several times; list its layers as cases")
    unexplained: Counter[str] = Counter()
    for path, module in model.base_model.named_modules(remove_duplicate=False):
        if re.search(_APART, path):
            continue
        for name, weight in module.named_parameters(path, recurse=False):
            name, is_conv1d = name.removesuffix(".weight"), isinstance(module, transformers.Conv1D)
            is_linear = weight.ndim == 2 and (is_conv1d or isinstance(module, torch.nn.Linear))
            if (is_linear and not re.search(_NO_LAYER, name)) or (weight.ndim == 3 and "expert" in path):
                if re.search(r"experts\.\d", name):
                    raise BadInput("transformers does not stack its experts; list its layers as cases")
                *experts, n, k = weight.shape
                is_across = experts and n != k and hidden == (k if "down" in name else n)
                if is_conv1d or is_across:
                    n, k = k, n
                if experts and "shared" in name:  # which all run, as one wide one
                    n, k, experts = (n, k * experts[0], []) if "down" in name else (n * experts[0], k, [])
                yield from _with_kv_heads(Weight(name, n, k, sum(experts)), config)
            elif not (is_linear or isinstance(module, torch.nn.Embedding)):
                unexplained[name] = weight.numel()
    if unexplained.total() > _MAX_UNEXPLAINED * model.num_parameters():
        [(name, _)] = unexplained.most_common(1)
        raise BadInput(f"many weights, such as {name}, are in no known layer; list its layers as cases")
    yield Weight("lm_head", vocabulary, hidden)


def _with_kv_heads(weight: Weight, config: ModelConfig) -> list[Weight]:
    """Marks what makes keys and values, since GPUs may share a KV head. Fused queries are set apart."""
    heads, hidden = config.get("num_attention_heads"), config["hidden_size"]
    if re.search(r"\.(k|v|kv)_proj$", weight.name) and weight.n < hidden:
        return [weight._replace(kv_heads=config.get("num_key_value_heads"))]
    if heads and re.search(r"\.(query_key_value|c_attn|qkv_proj)$", weight.name):
        head_dim = config.get("head_dim") or hidden // heads
        kv = weight.n - heads * head_dim
        if kv > 0 and kv % (2 * head_dim) == 0:
            return [weight._replace(n=weight.n - kv), weight._replace(n=kv, kv_heads=kv // (2 * head_dim))]
    return [weight]


def _as_float(pairs: dict[str, str]) -> object:
    """transformers saves an infinity as a mapping."""
    return float(pairs["__float__"]) if "__float__" in pairs else pairs


def stated_weights(config: ModelConfig) -> Iterator[Weight]:
    """The weights that the config's keys state. Its family says which keys count."""
    hidden, layers = config["hidden_size"], config["num_hidden_layers"]
    if config.get("num_experts") > 1 and "num_experts" not in config.family:
        raise BadInput(f"it names experts, which model_type {config.kind} does not have; list its layers")
    if config.get("moe_layer_freq") > 1:
        raise BadInput("transformers ignores moe_layer_freq, and the model's code does not; list its layers")
    for part, index in product((_attention, _mlp), range(layers)):
        yield from (one._replace(name=f"layers.{index}.{one.name}") for one in part(config, index, hidden))
    if width := config.get("hidden_size_per_layer_input"):
        yield Weight("per_layer_model_projection", layers * width, hidden)
    yield Weight("lm_head", config["vocab_size"], hidden)  # a product, even if tied to the embedding


def _attention(config: ModelConfig, index: int, hidden: int) -> Iterator[Weight]:
    heads, family = config["num_attention_heads"], config.family
    if "kv_lora_rank" in family:
        q_rank, kv_rank = config.get("q_lora_rank"), config["kv_lora_rank"]
        rope, nope, v = (config[f"{part}_head_dim"] for part in ("qk_rope", "qk_nope", "v"))
        a_label, q_name, q_label = ("", "q_b_proj", "q_b") if q_rank else ("kv_a", "q_proj", "q")
        yield Weight("self_attn.kv_a_proj_with_mqa", q_rank + kv_rank + rope, hidden, label=a_label)
        yield Weight(f"self_attn.{q_name}", heads * (nope + rope), q_rank or hidden, label=q_label)
        yield Weight("self_attn.kv_b_proj", heads * (nope + v), kv_rank)
        yield Weight("self_attn.o_proj", hidden, heads * v)
        if "index_n_heads" in family:
            yield Weight("self_attn.indexer.wq_b", config["index_n_heads"] * config["index_head_dim"], q_rank)
            yield Weight("self_attn.indexer.wk", config["index_n_heads"] + config["index_head_dim"], hidden)
        return
    is_hybrid = "full_attention_interval" in family
    if is_hybrid and not _is_full(config, index, "linear_attention", config["full_attention_interval"]):
        keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
        values = config["linear_num_value_heads"] * config["linear_value_head_dim"]
        yield Weight("linear_attn.in_proj_qkvz", 2 * keys + 2 * values, hidden)
        yield Weight("linear_attn.in_proj_ba", 2 * config["linear_num_value_heads"], hidden)
        yield Weight("linear_attn.out_proj", hidden, values)
        return

    head_dim, kv_heads = config.get("head_dim") or hidden // heads, config.get("num_key_value_heads") or heads
    prefix, kv = "", "kv"
    is_last = index == config["num_hidden_layers"] - 1
    if "global_head_dim" in family and (is_last or _is_full(config, index, "sliding_attention", 6)):
        prefix, head_dim = "global_", config["global_head_dim"]
        if config.is_on("attention_k_eq_v"):
            kv, kv_heads = "k", config.get("num_global_key_value_heads") or kv_heads
    kv = "" if _reuses_kv(config, index) else kv
    label = f"{prefix}qkv" if kv else f"{prefix}q"
    queries = (2 if is_hybrid else 1) * heads * head_dim  # a hybrid's have a gate
    yield Weight("self_attn.q_proj", queries, hidden, label=label)
    for one in kv:
        yield Weight(f"self_attn.{one}_proj", kv_heads * head_dim, hidden, 0, kv_heads, label)
    yield Weight("self_attn.o_proj", hidden, heads * head_dim, label=f"{prefix}output")


def _mlp(config: ModelConfig, index: int, hidden: int) -> Iterator[Weight]:
    def gated(module: str, width: int, experts: int = 0, prefix: str = "") -> Iterator[Weight]:
        yield Weight(f"{module}.gate_proj", width, hidden, experts, label=prefix and f"{prefix}gate_up")
        yield Weight(f"{module}.up_proj", width, hidden, experts, label=prefix and f"{prefix}gate_up")
        yield Weight(f"{module}.down_proj", hidden, width, experts, label=prefix and f"{prefix}down")

    family = config.family
    is_sparse = "num_experts" in family and _is_sparse(config, index)
    if config.is_on("use_double_wide_mlp") and _reuses_kv(config, index):
        yield from gated("mlp", 2 * config["intermediate_size"], prefix="wide_")
    elif not is_sparse or "enable_moe_block" in family:  # whose experts stand beside a dense layer
        key = "intermediate_size_mlp" if "intermediate_size_mlp" in family else "intermediate_size"
        yield from gated("mlp", config[key])
    if is_sparse:
        width = config["moe_intermediate_size" if "moe_intermediate_size" in family else "intermediate_size"]
        yield from gated("mlp.experts", width, config["num_experts"])
        # Several shared experts run as one wide one.
        shared = {"n_shared_experts": width, "shared_expert_intermediate_size": 1}
        if width := sum(config.get(key) * factor for key, factor in shared.items() if key in family):
            yield from gated("mlp.shared_experts", width)
    if width := config.get("hidden_size_per_layer_input"):
        yield Weight("per_layer_input_gate", width, hidden)
        yield Weight("per_layer_projection", hidden, width)


def _is_full(config: ModelConfig, index: int, other: str, interval: int) -> bool:
    kind = config.kind_of(index, "layer_types", "full_attention", other)
    return kind == "full_attention" if kind else (index + 1) % interval == 0


def _is_sparse(config: ModelConfig, index: int) -> bool:
    if "enable_moe_block" in config.family:
        return config.is_on("enable_moe_block")
    if "first_k_dense_replace" in config.family:
        kind = config.kind_of(index, "mlp_layer_types", "dense", "sparse")
        return kind == "sparse" if kind else index >= config.get("first_k_dense_replace")
    if "decoder_sparse_step" in config.family:
        is_dense = str(index) in config.words("mlp_only_layers")
        return not is_dense and (index + 1) % config["decoder_sparse_step"] == 0
    if config.values.get("moe_layers") is not None:
        return str(index) in config.words("moe_layers")
    step = config["interleave_moe_layer_step"] if "interleave_moe_layer_step" in config.family else 1
    return (index + 1) % step == 0


def _reuses_kv(config: ModelConfig, index: int) -> bool:
    return index >= config["num_hidden_layers"] - config.get("num_kv_shared_layers")
