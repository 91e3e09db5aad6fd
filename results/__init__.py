"""The rows and the answers that they give. Nothing here needs Ray, CUDA or a GPU."""

from .comparison import Thresholds, compare
from .health import fleet
from .queries import list_runs, query
from .report import build_report
from .reproduction import judge_run
from .store import load

__all__ = ["Thresholds", "build_report", "compare", "fleet", "judge_run", "list_runs", "load", "query"]
