"""A Hugging Face config.json: the keys of its language model, with the defaults of its family."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ....errors import BadInput

MAX_SIZE = 2**24
MAX_LAYERS = 1_000
_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")  # synonyms, to transformers
_EXPERTS_PER_TOKEN = "num_experts_per_tok num_experts_per_token top_k_experts moe_topk moe_top_k moe_k"


class Weight(NamedTuple):
    name: str  # as transformers has it
    n: int
    k: int
    experts: int = 0
    kv_heads: int = 0  # if it makes keys or values
    label: str = ""  # where its name does not tell


@cache
def families() -> dict[str, dict[str, Any]]:
    return yaml.safe_load(Path(__file__).with_name("families.yaml").read_text(encoding="utf-8"))


class ModelConfig:
    def __init__(self, data: object) -> None:
        if not isinstance(data, Mapping):
            raise BadInput("this is no model's config, which has keys such as model_type and hidden_size")
        inner = data.get("text_config", data.get("llm_config"))
        self.given = inner if isinstance(inner, Mapping) else data
        self.outer, self.kind = data, str(self.given.get("model_type") or data.get("model_type") or "")[:80]
        if not self.kind:
            raise BadInput("it has no model_type, so it is no config.json of transformers")
        entry = families().get(self.kind.removesuffix("_text"), {})
        self.family = entry.get("sizes", {}) | entry.get("optional", {})  # the keys that shape its layers
        self.values = {**(self.family if self.given is inner else entry.get("optional", {})), **self.given}
        if experts := [self.given[key] for key in _EXPERT_COUNTS if self.given.get(key) is not None]:
            self.values["num_experts"] = experts[0]
        if "per_layer_config" in self.given:
            self._read_per_layer(self.given["per_layer_config"])
        if self.get("num_hidden_layers") > MAX_LAYERS:
            raise BadInput(f"num_hidden_layers is {self['num_hidden_layers']:,}, and may be {MAX_LAYERS:,}")

    def _read_per_layer(self, by_layer: Any) -> None:
        """Reads Gemma 4's global heads as transformers now saves them, and leaves anything else to it."""
        first, *others = [*by_layer.values()] if isinstance(by_layer, Mapping) and by_layer else [{}]
        is_of_heads = isinstance(first, Mapping) and first.keys() <= {"head_dim", "num_key_value_heads"}
        if is_of_heads and "global_head_dim" in self.family and all(one == first for one in others):
            self.values["global_head_dim"] = first.get("head_dim") or self.get("head_dim")
            self.values["num_global_key_value_heads"] = first.get("num_key_value_heads")
        elif by_layer:
            self.family = {}

    def __getitem__(self, key: str) -> int:
        if not self.get(key):
            state = "missing" if self.values.get(key) is None else 0
            raise BadInput(f"{key} is {state}, and {self.kind} needs it")
        return self.get(key)

    def get(self, key: str) -> int:
        """A size, or 0 if it is left out or null. A config written out in a spec has its numbers as text."""
        value = self.values.get(key)
        if isinstance(value, list) and len(set(map(str, value))) == 1:  # the same for each layer
            value = value[0]
        text = "0" if value is None else str(value)
        if not re.fullmatch(r"[0-9]{1,8}(\.0)?", text) or float(text) > MAX_SIZE:
            raise BadInput(f"{key} is {text[:80]!r}, and must be a whole number up to {MAX_SIZE:,}")
        return int(float(text))

    def is_on(self, key: str) -> bool:
        return str(self.values.get(key)).lower() == "true"

    def words(self, key: str) -> list[str]:
        if not isinstance(self.values.get(key), list | tuple | None):
            raise BadInput(f"{key} must be a list")
        return list(map(str, self.values.get(key) or ()))

    def kind_of(self, index: int, key: str, *known: str) -> str | None:
        """A layer's entry in a list such as `layer_types`, if the config has that list."""
        kinds, layers = self.words(key), self["num_hidden_layers"]
        if kinds and (len(kinds) != layers or not set(kinds) <= set(known)):
            raise BadInput(f"{key} must have {' or '.join(known)} for each of the {layers} layers")
        return kinds[index] if kinds else None

    def experts_per_token(self, experts: int) -> int:
        key = next(filter(self.values.get, _EXPERTS_PER_TOKEN.split()), "num_experts_per_tok")
        if self[key] > experts:
            raise BadInput(f"{key} is {self[key]}, and there are only {experts} experts")
        return max(1, round(self[key] * experts / (experts + self.get("zero_expert_num"))))  # which skip work


def require_divisible(key: str, degree: int, what: str, size: int) -> None:
    if size % degree:
        degrees = ", ".join(str(one) for one in range(1, 17) if size % one == 0)
        raise BadInput(f"{key} {degree} does not divide {what}, {size}; its divisors up to 16 are {degrees}")
