"""The rows and the answers that they give. Nothing here needs Ray, CUDA or a GPU.

The names are imported on first use, since every actor and every command passes through here.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "queries": ["query"],
    "report.page": ["build_report"],
    "store.runs": ["list_runs", "load"],
    "store.upkeep": ["delete", "upgrade"],
    "thresholds": ["Thresholds"],
    "verdicts.compare": ["compare"],
    "verdicts.fleet": ["fleet"],
    "verdicts.reproduce": ["judge_run"],
    "winner_configs": ["best_config"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
