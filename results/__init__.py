"""The rows and the answers that they give. Nothing here needs Ray, CUDA or a GPU."""

from .queries import query
from .report import build_report
from .store.runs import list_runs, load
from .store.upgrade import upgrade
from .verdicts.compare import Thresholds, compare
from .verdicts.fleet import fleet
from .verdicts.reproduce import judge_run
from .winner_configs import best_config

__all__ = [
    "Thresholds",
    "best_config",
    "build_report",
    "compare",
    "fleet",
    "judge_run",
    "list_runs",
    "load",
    "query",
    "upgrade",
]
