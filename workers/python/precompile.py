"""Has the Python of coming points tried on the node's cores, by dry_run.py, which compiles their Triton."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from filelock import FileLock

from ...kernels.errors import NoMeasurement
from ...kernels.hardware import Gpu
from ...kernels.point import Point

_POLL_S = 0.005


class Precompiler:
    """Sends points to that process. An error there comes again when the point is measured."""

    def __init__(self, gpu: Gpu, *, finds_faults: bool = False) -> None:
        """If it `finds_faults`, for a prediction, it tries every point that has Python."""
        self._gpu, self._finds_faults = gpu, finds_faults
        self._sent: set[str] = set()
        self._has_warned = False
        self._sender = ThreadPoolExecutor(1)  # the pipe is full while the other end imports torch

    def prepare(self, points: Iterable[Point]) -> None:
        for point in filter(self._is_tried, points):
            if point.id not in self._sent:
                self._sent.add(point.id)
                self._sender.submit(
                    self._started[1].send, (self._gpu, point, self._claim(point), self._finds_faults)
                )

    def ready(self, point: Point) -> str | None:
        """Waits for the point's compilation if it is under way. If it is not, a measurement calls it off.

        The first time that a point could not be compiled ahead, it says why.
        """
        if self._finds_faults:
            self.fault(point)
        if self._is_tried(point) and isinstance(cause := self._outcome(point), str) and not self._has_warned:
            self._has_warned = True
            effect = "is not tried to its end" if self._finds_faults else "compiles one kernel at a time"
            return f"its Python {effect}, since it does not get that far without a GPU: {cause}"

    def fault(self, point: Point) -> NoMeasurement | None:
        """Waits until the point has been tried, and says what is wrong with its Python, if anything."""
        if not self._is_tried(point):
            return None
        self.prepare([point])
        while not self._claim(point).exists() and self._started[0].poll() is None:
            time.sleep(_POLL_S)
        return found if isinstance(found := self._outcome(point), NoMeasurement) else None

    def _outcome(self, point: Point) -> NoMeasurement | str | None:
        with take(claim := self._claim(point)):
            found = claim.read_bytes()
        # A measurement finds it empty too where it has come first.
        return pickle.loads(found) if found else "it crashed or hung" if self._finds_faults else None

    def _is_tried(self, point: Point) -> bool:
        if not (kernel := point.kernel):
            return False
        return kernel.source.is_python or bool(kernel.functions) if self._finds_faults else kernel.uses_triton

    def _claim(self, point: Point) -> Path:
        return Path(self._folder.name, point.id)

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="tcsweep-ahead-")

    @cached_property
    def _started(self) -> tuple[subprocess.Popen[bytes], Connection]:
        """The compiling process and its input. It ends when that closes, and so with this process."""
        theirs, ours = Pipe(duplex=False)
        with theirs:
            return subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.dry_run"],
                env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": self._folder.name},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ), ours


def take(claim: Path) -> FileLock:
    """Locks a point for compiling. The file `claim` tells whoever comes later that it has been taken."""
    lock = FileLock(claim.with_suffix(".lock"))
    lock.acquire(poll_interval=_POLL_S)
    claim.touch()
    return lock
