"""How a run cannot begin, ends early or goes on with less than it asked for, and how GPUs are named."""

import warnings
from collections import Counter
from collections.abc import Iterable
from importlib.util import find_spec

from ..kernels.errors import Unavailable
from ..workers.actor import Cause, Failure
from ..workers.device import Card
from .result import Run

NO_GPU_HINT = "use --address to join a cluster, or `run --predict t4,a100,h100` to model without a GPU"
HELD = Failure(Cause.MACHINE, "held by another Ray job")
NODE_LOST = Failure(Cause.MACHINE, "its node was lost")


class CardWarning(UserWarning):
    """A GPU was left out, was retired, or goes on unchecked."""


class _Stopped(BaseException):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return self.run.how_to_finish()


class Unfinished(_Stopped, Unavailable):
    """Points are still pending. `run` holds what was stored, and `resume` does the rest."""


class Interrupted(_Stopped, KeyboardInterrupt):
    """Ctrl-C, SIGTERM, SIGHUP or `cancel` came during a run, and the finished rows were stored."""


def require(*modules: str, extra: str = "cuda13") -> None:
    """Refuses to go on without libraries that the plain install leaves out, and names the extra."""
    if missing := [name for name in modules if not find_spec(name)]:
        others = " (cuda12 for a driver before 580)" if extra == "cuda13" else ""
        raise Unavailable(f'this needs {" and ".join(missing)}: pip install "tcsweep[{extra}]"{others}')


def warn(message: str) -> None:
    warnings.warn(message, CardWarning, stacklevel=2)


def describe_card(card: Card) -> str:
    return " ".join(filter(None, (card.gpu_name, card.gpu_uuid, f"on {card.host}")))


def inventory(cards: Iterable[Card]) -> str:
    return ", ".join(f"{count} × {name}" for name, count in Counter(card.gpu_name for card in cards).items())
