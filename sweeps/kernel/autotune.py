"""A kernel's `autotune`: the configurations of a `@triton.autotune` kernel, as axes and `exclude` rules."""

from collections import defaultdict
from typing import Any

from pydantic import Field

from ...kernels.python.autotune import as_axis_value, configurations
from ..expansion import Expansion
from ..parsing.errors import SpecError
from ..parsing.fields import Section
from .sources import File


class Autotune(Section):
    kernel: str
    axes: list[str]
    originals: dict[str, Any] = Field({})  # of the values that are no numbers, by their spelling on an axis
    # A stored spec has them written out as axes and rules, and so needs no import.
    configs: list[dict[str, str]] = Field([], exclude=True)

    @classmethod
    def read(cls, source: File, kernel: str) -> "Autotune":
        if not source.is_python:
            raise ValueError("this names a Triton kernel, and the source is no Python file")
        source.require_function(kernel.partition(".")[0])
        found = configurations(source.code(kernel), kernel)
        values = [value for one in found for value in one.values()]
        words = {as_axis_value(value): value for value in values if type(value) not in (int, float)}
        configs = [{name: as_axis_value(value) for name, value in one.items()} for one in found]
        return cls(kernel=kernel, axes=list(found[0]), originals=words, configs=configs)

    def require_known(self, expansion: Expansion) -> None:
        """Refuses a value that no configuration has, which the rules would cross with all the others."""
        for name, known in self.values().items():
            for value in expansion.values_of(name):
                if str(value) not in known:
                    cause = f"no configuration of {self.kernel} has {name} {value}"
                    raise SpecError(f"{cause}; they have {', '.join(known)}", "axes", name)

    def values(self) -> dict[str, list[str]]:
        names = self.axes if self.configs else ()
        return {name: list(dict.fromkeys(one[name] for one in self.configs)) for name in names}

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
