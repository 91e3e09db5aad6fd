"""A Hugging Face config.json: its family, its sizes, and one GPU's share of them."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ....errors import BadInput

MAX_SIZE = 2**24
MAX_LAYERS = 1_000
_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")  # synonyms, to transformers


@cache
def families() -> dict[str, dict[str, Any]]:
    return yaml.safe_load(Path(__file__).with_name("families.yaml").read_text(encoding="utf-8"))


class ModelConfig:
    def __init__(self, data: object, tensor_parallel: int) -> None:
        if not isinstance(data, Mapping):
            raise BadInput("this is no model's config, which has keys such as model_type and hidden_size")
        inner = data.get("text_config")
        given = inner if isinstance(inner, Mapping) else data
        kind = given.get("model_type") or data.get("model_type")
        if not kind:
            raise BadInput(
                "it has no model_type, so its layers are unknown; use the config.json of transformers"
            )
        family = families().get(str(kind).removesuffix("_text"))
        if not family:
            raise BadInput(
                f"the layers of model_type {str(kind)[:80]!r} are unknown; list them as cases. "
                f"These are known: {', '.join(families())}"
            )
        self.kind, self.family, self.tensor_parallel = kind, family, tensor_parallel
        sizes = family["sizes"] if given is inner else {}
        self._values = {**sizes, **family.get("optional", {}), **given}
        if experts := [given[key] for key in _EXPERT_COUNTS if given.get(key) is not None]:
            self._values |= dict.fromkeys(_EXPERT_COUNTS, experts[0])
        self.hidden, self.layers = self["hidden_size"], self["num_hidden_layers"]
        if self.layers > MAX_LAYERS:
            raise BadInput(f"num_hidden_layers is {self.layers:,}, and may be {MAX_LAYERS:,}")

    def __getitem__(self, key: str) -> int:
        size = self.get(key)
        if not size:
            raise BadInput(f"{key} is {'0' if self.has(key) else 'missing'}, and {self.kind} needs it")
        return size

    def get(self, key: str) -> int:
        """A size, or 0 if it is left out or null. A config written out in a spec has its numbers as text."""
        value = self._values.get(key)
        if value is None:
            return 0
        if not re.fullmatch(r"[0-9]{1,8}(\.0)?", str(value)) or float(value) > MAX_SIZE:
            raise BadInput(f"{key} is {str(value)[:80]!r}, and must be a whole number up to {MAX_SIZE:,}")
        return int(float(value))

    def is_on(self, key: str) -> bool:
        return str(self._values.get(key)).lower() == "true"

    def has(self, key: str) -> bool:
        return self._values.get(key) is not None

    def words(self, key: str) -> list[str] | None:
        values = self._values.get(key)
        if not isinstance(values, list | tuple | None):
            raise BadInput(f"{key} must be a list")
        return None if values is None else list(map(str, values))

    def by_layer(self, key: str, *known: str) -> list[str] | None:
        kinds = self.words(key)
        if kinds is not None and (len(kinds) != self.layers or not set(kinds) <= set(known)):
            raise BadInput(f"{key} must have {' or '.join(known)} for each of the {self.layers} layers")
        return kinds

    def share(self, key: str, times: int = 1) -> int:
        """One GPU's part of a size."""
        size = self[key] * times
        if size % self.tensor_parallel:
            degrees = ", ".join(str(degree) for degree in range(1, 17) if size % degree == 0)
            raise BadInput(
                f"tensor_parallel {self.tensor_parallel} does not divide {key}, {size}; "
                f"up to 16, these do: {degrees}"
            )
        return size // self.tensor_parallel

    def kv_heads(self, key: str = "num_key_value_heads") -> int:
        """One GPU's key and value heads. Where the GPUs outnumber them, several hold the same one."""
        key = key if self.get(key) else "num_attention_heads"
        return 1 if self.tensor_parallel % self[key] == 0 else self.share(key)
