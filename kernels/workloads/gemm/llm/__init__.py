"""A language model's linear layers, fused and divided over GPUs as a serving engine does it."""

import re
from collections import Counter
from math import gcd

from ....axes import Value
from ....errors import BadInput
from ....hardware import ceil_div
from .config import ModelConfig, Weight, require_divisible
from .quantization import Types
from .weights import built_weights, stated_weights

# What a weight is, by the end of its name in transformers: its label, and the size that tensor parallelism
# divides. The weights of a module that share a label run as one product.
_ROLES = (
    (r"indexer\.w?q_b(_proj)?", "index_q", None),
    (r"indexer\.(wk|weights_proj)", "index_k", None),
    (r"(indexer|compressor)\..*", "", None),
    (r"(q|kv)_a_proj\w*", "qkv_a", None),
    (r"q_b_proj", "q_b", "n"),
    (r"kv_b_proj", "kv_b", "n"),
    (r"in_proj_(qkv|z|qkvz)", "linear_qkvz", "n"),
    (r"in_proj_(b|a|ba)", "linear_ba", "n"),
    (r"linear_attn\.out_proj", "linear_output", "k"),
    (r"(q|k|v|kv|qkv)_proj|query_key_value|c_attn", "qkv", "n"),
    (r"(o|o_b|out|attn\.c)_proj|\w*(attn|attention)\.(output\.)?dense", "output", "k"),
    (r"(?<!attn\.)(gate|up|gate_up)_proj|w[13]|input_linear", "gate_up", "n"),
    (r"(down|c)_proj|w2|fc2|dense_4h_to_h|output_linear", "down", "k"),
    (r"per_layer_model_projection", "layer_inputs", None),
    (r"per_layer_input_gate", "layer_input_gate", None),
    (r"per_layer_projection", "layer_input_down", None),
    (r"in_proj|dt_proj|o_a_proj|[fg]_b_proj|[qkv]|wi(_\d)?|fc1|c_fc|dense_h_to_4h", "", "n"),
    (r"x_proj|w?o", "", "k"),
    (r"\w+_(a|latent)_proj", "", None),
    (r"lm_head", "head", "n"),
)


def layers(
    data: object, tensor_parallel: int, expert_parallel: int = 1, with_types: bool = True
) -> list[dict[str, Value]]:
    """One case for each kind of layer, with how many the model has. Raises `BadInput`."""
    config = ModelConfig(data)
    types = Types(config) if with_types else None
    weights = list(stated_weights(config) if config.family else built_weights(config))
    if "ForSequenceClassification" in str(config.outer.get("architectures")):
        weights.pop()  # the head, in whose place it has a few scores
    heads, has_experts = config.get("num_attention_heads"), any(one.experts for one in weights)
    require_divisible("tensor_parallel", tensor_parallel, "num_attention_heads", heads)
    if expert_parallel > 1 and not has_experts:
        raise BadInput("expert_parallel needs a model with experts")
    if max(tensor_parallel, expert_parallel) % min(tensor_parallel, expert_parallel):
        raise BadInput("of tensor_parallel and expert_parallel, one must divide the other")

    fused: Counter[tuple] = Counter()  # the N of each product of each module
    for weight in weights:
        ways = tensor_parallel // gcd(tensor_parallel, expert_parallel if weight.experts else 1)
        label, n, k = _share(weight, ways, config["hidden_size"])
        form = tuple(types.of(weight.name).items()) if types else ()
        fused[weight.name.rpartition(".")[0], label, k, weight.experts, form] += n

    cases = []
    for ((label, k, experts, form), n), count in Counter((key[1:], n) for key, n in fused.items()).items():
        case = {"label": label, "n": n, "k": k, "layers": count, **dict(form)}
        if experts:
            require_divisible("expert_parallel", expert_parallel, "the experts", experts)
            case |= {"groups": experts // expert_parallel, "routing": "random"}
            case["rows_per_token"] = config.experts_per_token(experts)
            case |= {"expert_parallel": expert_parallel} if expert_parallel > 1 else {}
        elif has_experts:
            case["routing"] = "even"  # or it would be measured once for each `routing`
        cases.append(case)
    return cases


def _share(weight: Weight, ways: int, hidden: int) -> tuple[str, int, int]:
    """A weight's label, and the N and K of one GPU's part. One of no known role goes by its shape."""
    name, n, k = weight[:3]
    roles = (role for pattern, *role in _ROLES if re.search(rf"(^|\.)({pattern})$", name))
    label, divided = next(roles, ("", None if min(n, k) < 256 else "k" if n == hidden != k else "n"))
    kind = "experts_" if weight.experts else "shared_" if re.search("shared_(expert|mlp)", name) else ""
    label = weight.label or kind + (label or name.rpartition(".")[2])
    if weight.kv_heads and ways % weight.kv_heads == 0:  # several GPUs have the same head
        ways = weight.kv_heads
    require_divisible("tensor_parallel", ways, "num_key_value_heads", weight.kv_heads)
    if divided and label != "head":
        require_divisible("tensor_parallel", ways, f"the width of {label}", n if divided == "n" else k)
    return label, ceil_div(n, ways) if divided == "n" else n, k // ways if divided == "k" else k
