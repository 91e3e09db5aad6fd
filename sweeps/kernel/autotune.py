"""A kernel's `autotune`: the configurations of a `@triton.autotune` kernel, as axes and `exclude` rules."""

from collections import defaultdict
from typing import Any

from pydantic import Field

from ..parsing.fields import Section


class Autotune(Section):
    kernel: str
    axes: list[str]
    # A stored spec has them written out as axes and rules, and so needs no import.
    configs: list[dict[str, str]] = Field([], exclude=True)

    def values(self) -> dict[str, list[str]]:
        return {
            name: list(dict.fromkeys(one[name] for one in self.configs)) for name in self.axes if self.configs
        }

    def rules(self) -> list[dict[str, Any]]:
        """What leaves only the configurations: after each run of leading values, those that never follow."""
        rules = []
        for at, (name, values) in enumerate(self.values().items()):
            following: dict[tuple[str, ...], set[str]] = defaultdict(set)
            for config in self.configs:
                following[tuple(config[leading] for leading in self.axes[:at])].add(config[name])
            for leading, present in following.items():
                if absent := [value for value in values if value not in present]:
                    rules.append(dict(zip(self.axes, leading, strict=False)) | {name: absent})
        return rules
