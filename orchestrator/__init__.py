"""Runs sweeps on Ray. The names are imported on first use, since every command passes through here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import cards, resume, run
    from .errors import Interrupted, Unfinished
    from .outcome import Run
    from .ray.connection import cluster

__all__ = ["Interrupted", "Run", "Unfinished", "cards", "cluster", "resume", "run"]

_MODULES = {"cluster": "ray.connection", "Interrupted": "errors", "Unfinished": "errors", "Run": "outcome"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES.get(name, 'api')}", __name__), name)
