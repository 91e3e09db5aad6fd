"""A point: one thing to measure, as the spec asked for it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from .axes import Value
from .user_kernel import UserKernel

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Timing:
    """A fixed protocol, to repeat someone else's method. What is None is left to the timer."""

    warmup: int | None = None
    launches: int | None = None
    idle_s: float | None = None

    def asked(self) -> dict[str, float]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True, slots=True)
class Point:
    workload: str
    # Canonical spellings, without the values that equal a default: see `Workload.point`.
    axes: Mapping[str, Value]
    timing: Timing | None = None
    kernel: UserKernel | None = field(default=None, repr=False)
    label: str | None = field(default=None, compare=False, repr=False)  # of its cases; no part of the id
    # Names the points among which only the fastest matters, as in a search.
    contest: str | None = field(default=None, compare=False, repr=False)
    # A switch that the id states if it is false, and not if it is true.
    inverted: str | None = field(default=None, compare=False, repr=False)

    @property
    def id(self) -> str:
        """Stable across runs, GPUs and releases: a new axis with a default leaves it unchanged."""
        axes = dict(self.axes)
        if self.inverted and not axes.pop(self.inverted, False):
            axes[self.inverted] = False
        asked: dict[str, Any] = {"workload": self.workload, "axes": axes}
        if self.timing and self.timing.asked():
            asked["timing"] = self.timing.asked()
        if self.kernel:
            asked["definition"] = self.kernel.identity
        return hashlib.sha256(_canonical(asked).encode()).hexdigest()[:16]
