"""Runs sweeps on Ray. The names are imported on first use, since every command passes through here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import Interrupted, Run, Unfinished, cancel, cards, cluster, resume, run, submit, wait

__all__ = [
    "Interrupted",
    "Run",
    "Unfinished",
    "cancel",
    "cards",
    "cluster",
    "resume",
    "run",
    "submit",
    "wait",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".api", __name__), name)
