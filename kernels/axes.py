"""The kinds of axis that a workload can have, and how each reads a value from a spec's text."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from difflib import get_close_matches
from functools import cached_property
from math import dist, log
from typing import Any, NamedTuple

Value = int | float | str | bool
Settings = Mapping[str, Any]  # a point's axes with the defaults filled in
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    @classmethod
    def parse(cls, text: str) -> "Shape":
        """Reads `m16n8k16`, `16x8x16`, `16 × 8 × 16` and the like."""
        size = r"\s*([0-9]{1,10})\s*"
        match = re.fullmatch(f"m{size}n{size}k{size}|{size}[x×*]{size}[x×*]{size}", text.strip().lower())
        sides = [int(group) for group in match.groups() if group] if match else [0]
        if min(sides) < 1 or max(sides) >= 2**31:
            raise ValueError(f"{text!r} is not a shape; write m16n8k16 or 16x8x16, with sizes 1 to 2**31-1")
        return cls(*sides)

    def __str__(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"


def near(text: str, options: Iterable[str]) -> str | None:
    """The option that `text` is a slip for or a part of, as `accum` of accumulate_type. None if none is."""
    word, spellings = text.lower(), {option.lower(): option for option in options}
    akin = [one for one in spellings if sorted(one) == sorted(word) or (word[2:] and f"_{word}" in f"_{one}")]
    alike = get_close_matches(word, spellings, cutoff=0.75) or akin
    return spellings[alike[0]] if alike else None


def suggest(text: str, options: Iterable[str], kind: str = "") -> str:
    """The end of a message about an unknown name: the near option, or else the options."""
    options = list(options)
    if guess := near(text, options):
        return f"; the nearest {kind} is {guess}" if kind else f"; the nearest is {guess}"
    return f"; use one of {', '.join(options)}" if options else ""


@dataclass(frozen=True)
class Axis(ABC):
    name: str
    description: str
    _: KW_ONLY
    default: Value | None = None  # None: required, chosen by the planner, or derived from other axes
    required: bool = False
    is_quiet: bool = False  # at its default, it is left out of a row's `params`
    all_values: tuple[Value, ...] = ()  # what `all` stands for, where the kind of axis does not tell

    @abstractmethod
    def parse(self, text: str) -> Value:
        """The canonical value, or a ValueError that gives the cause and the nearest valid value."""

    @property
    def every(self) -> tuple[Value, ...]:
        """What `all` stands for. Empty where the axis has no fixed set of values."""
        return self.all_values


@dataclass(frozen=True, kw_only=True)
class Integer(Axis):
    minimum: int = 1
    maximum: int
    multiple_of: int = 1

    def parse(self, text: str) -> int:
        digits = text.strip()
        if not re.fullmatch(r"[+-]?[0-9]+(_[0-9]+)*(\.0*)?", digits) or len(digits) > 30:
            cause = f"{text!r} is not a whole number from {self.minimum} to {self.maximum}"
            raise ValueError(f"{cause}; under axes, a range is written {{from: 1, to: 8}}")
        value = int(digits.partition(".")[0])
        rounded = (value + self.multiple_of // 2) // self.multiple_of * self.multiple_of
        closest = min(max(rounded, self.minimum), self.maximum)
        if value != closest:
            step = f" and a multiple of {self.multiple_of}" if self.multiple_of > 1 else ""
            cause = f"{value} must be from {self.minimum} to {self.maximum}{step}"
            raise ValueError(f"{cause}; the nearest valid value is {closest}")
        return value


@dataclass(frozen=True, kw_only=True)
class Choice(Axis):
    choices: tuple[str, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)

    def parse(self, text: str) -> str:
        word = text.strip().lower()
        value = self.aliases.get(word, word)
        if value in self.choices:
            return value
        guess = near(value, self.spellings)
        hint = f"; the nearest valid value is {self.aliases.get(guess, guess)}" if guess else ""
        raise ValueError(f"{text!r} is not one of {', '.join(self.choices)}{hint}")

    @property
    def every(self) -> tuple[Value, ...]:
        return self.all_values or self.choices

    @property
    def spellings(self) -> list[str]:
        return [*self.choices, *(alias for alias, name in self.aliases.items() if name in self.choices)]


@dataclass(frozen=True, kw_only=True)
class Switch(Axis):
    all_values: tuple[Value, ...] = (False, True)

    def parse(self, text: str) -> bool:
        if text.strip().lower() not in TRUTHS:
            raise ValueError(f"{text!r} is neither true nor false")
        return TRUTHS[text.strip().lower()]


@dataclass(frozen=True, kw_only=True)
class ShapeAxis(Axis):
    shapes: tuple[Shape, ...] = ()  # empty: any shape

    def parse(self, text: str) -> str:
        shape = Shape.parse(text)
        if self.shapes and shape not in self.shapes:
            closest = min(self.shapes, key=lambda other: dist(map(log, shape), map(log, other)))
            raise ValueError(f"no instruction has the shape {shape}; the nearest valid value is {closest}")
        return str(shape)

    @cached_property
    def every(self) -> tuple[Value, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return tuple(map(str, self.shapes))
