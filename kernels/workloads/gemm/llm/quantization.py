"""The types of a model's layers, from its `dtype` and its `quantization_config`."""

import re
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from ....axes import Value
from ....errors import BadInput
from ....hardware import TYPE_ALIASES
from .config import ModelConfig

Form = dict[str, Value]

_OWN = {"bf16": "bf16", "f16": "f16", "f32": "tf32"}
# A scheme's `scaling`, by its `quant_method` or `quant_algo`, or by the `strategy` of its weights.
_SCALING = {"fp8": "none", "tensor": "none", "fbgemm_fp8": "row", "fp8_per_channel_per_token": "row"}
_SCALING |= {"channel": "row", "block": "block", "fp8_pb_wo": "block"}
_EXEMPT = ("modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules")
# The ways in which checkpoints spell the parts of a weight's name.
_ROOTS = ("model.", "model.language_model.", "language_model.model.", "backbone.")
_SPELLINGS = {"mlp": ("feed_forward", "block_sparse_moe"), "experts": ("experts.0",)}
_SPELLINGS |= {"shared_experts": ("shared_expert",), "kv_a_proj_with_mqa": ("q_a_proj",)}
_SPELLINGS |= {"in_proj_qkvz": ("in_proj_qkv",), "in_proj_ba": ("in_proj_b",)}
_SPELLINGS |= {f"{one}_proj": ("qkv_proj",) for one in "qkv"} | {"down_proj": ("w2",)}
_SPELLINGS |= {"gate_proj": ("gate_up_proj", "w1"), "up_proj": ("gate_up_proj", "w3")}
_SCHEME_KEYS = ("quantization_config", "compression_config", "quantization")


class Types:
    def __init__(self, config: ModelConfig) -> None:
        keys = {key: value for part in (config.outer, config.given) for key, value in part.items() if value}
        dtype = str(keys.get("dtype") or keys.get("torch_dtype") or "auto")
        own = _OWN.get(TYPE_ALIASES.get(dtype, dtype))
        if not own and dtype != "auto":
            raise _refusal(dtype[:80], key="dtype")
        self._own: Form = {"input_type": own} if own else {}
        scheme = next(filter(None, map(keys.get, _SCHEME_KEYS)), {})
        try:
            self._exempt = _pattern(["lm_head", *(name for key in _EXEMPT for name in scheme.get(key) or ())])
            if (scheme.get("sparsity_config") or {}).get("sparsity_structure") == "2:4":
                raise _refusal("2:4 sparsity")
            if TYPE_ALIASES.get(fmt := scheme.get("fmt") or "e4m3", fmt) != "e4m3":
                raise _refusal(f"the format {fmt}"[:80])
            groups = (scheme.get("config_groups") or {}).values()
            self._forms = [(_pattern(one.get("targets") or ["Linear"]), _form_of(one)) for one in groups]
            # ModelOpt leaves `quant_algo` null if it quantises the KV cache alone.
            method = scheme.get("quant_method")
            is_kv_only = method in (None, "modelopt") and not scheme.get("quant_algo", True)
            if scheme and not (groups or is_kv_only) and method != "compressed-tensors":
                name = keys.get("expert_dtype") or scheme.get("quant_algo") or method
                self._forms = [
                    (_pattern(["Linear"]), _fp8(str(name or scheme), scheme.get("weight_block_size")))
                ]
        except (AttributeError, TypeError, re.error):
            raise _refusal("a form that cannot be read") from None
        self._own |= {"scaling": "none"} if self._forms else {}

    def of(self, name: str) -> Form:
        spellings = product(*((part, *_SPELLINGS.get(part, ())) for part in name.split(".")))
        names = [root + ".".join(parts) for parts in spellings for root in _ROOTS] if self._forms else []
        if any(map(self._exempt.match, names)):
            return self._own
        return next((form for targets, form in self._forms if any(map(targets.match, names))), self._own)


def _pattern(entries: Iterable[str]) -> re.Pattern[str]:
    """Matches the names of a list's modules: a class, `re:` and a pattern, or dotted words with `*`."""
    words = [re.escape(one).replace(r"\*", ".*") for one in entries if not one.startswith("re:")]
    patterns = [f"(?:{one[3:]})" for one in entries if one.startswith("re:")]
    patterns.append("" if "Linear" in words else rf"(.*\.)?({'|'.join(words)})(\.|$)")
    return re.compile("|".join(patterns))


def _form_of(group: Mapping[str, Any]) -> Form:
    weights, _ = sides = group.get("weights") or {}, group.get("input_activations") or {}
    kinds = [f"{one.get('type', 'float')}{one.get('num_bits')}" if one else "16-bit" for one in sides]
    if kinds == ["int8", "int8"]:
        return {"input_type": "s8", "scaling": "none"}
    if kinds != ["float8", "float8"]:
        raise _refusal("{} weights and {} activations".format(*kinds))
    return _fp8(weights.get("strategy") or "tensor", weights.get("block_structure"))


def _fp8(name: str, block: Iterable[int] | None) -> Form:
    if name.lower() not in _SCALING or (block and list(map(str, block)) != ["128", "128"]):
        raise _refusal(f"the scheme {name[:80]}{f' in blocks of {block}' if block else ''}")
    return {"input_type": "e4m3", "scaling": "block" if block else _SCALING[name.lower()]}


def _refusal(scheme: str, key: str = "quantization_config") -> BadInput:
    remedy = "to time its layers in a type of your choice, put that under axes, as in `input_type: bf16`"
    return BadInput(f"{key} has {scheme}, which tcsweep cannot follow; {remedy}")
