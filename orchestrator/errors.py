"""How a run ends early, or goes on with less than it was asked for."""

from ..kernels.errors import Unavailable
from .result import Run

NO_GPU_HINT = "use --address to join a cluster, or --predict t4,a100,h100 to compile and model without a GPU"


class CardWarning(UserWarning):
    """A card was left out, was retired, or goes on unchecked."""


class Unfinished(Unavailable):
    """Points are still pending. `run` holds what was stored, and `resume` does the rest."""

    def __init__(self, cause: str, run: Run) -> None:
        super().__init__(f"{cause}; {run.how_to_finish()}")
        self.run = run


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, SIGTERM, SIGHUP or `cancel` came during a run, and the finished rows were stored."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"interrupted; {run.how_to_finish()}")
        self.run = run
