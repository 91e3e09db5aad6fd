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
        self._sender = ThreadPoolExecutor(1)  # the pipe is full while the other end imports torch

    def prepare(self, points: Iterable[Point]) -> None:
        for point in filter(self._is_tried, points):
            if point.id not in self._sent:
                self._sent.add(point.id)
                self._sender.submit(self._send, self._process, point, self._claim(point))

    def ready(self, point: Point) -> None:
        """Waits for the point's compilation if it is under way, and calls it off if it is not."""
        if self._is_tried(point):
            take(self._claim(point)).release()

    def fault(self, point: Point) -> NoMeasurement | None:
        """Waits until the point has been tried, and says what is wrong with its Python, if anything."""
        if not self._is_tried(point):
            return None
        self.prepare([point])
        while not (claim := self._claim(point)).exists() and self._process.poll() is None:
            time.sleep(_POLL_S)
        with take(claim):
            found = claim.read_bytes()
        return pickle.loads(found) if found else None  # it is empty if the process crashed or hung

    def _is_tried(self, point: Point) -> bool:
        if not (kernel := point.kernel):
            return False
        return kernel.source.is_python or bool(kernel.functions) if self._finds_faults else kernel.uses_triton

    def _claim(self, point: Point) -> Path:
        return Path(self._folder.name, point.id)

    def _send(self, process: subprocess.Popen[bytes], point: Point, claim: Path) -> None:
        assert process.stdin
        pickle.dump((self._gpu, point, claim, self._finds_faults), process.stdin)
        process.stdin.flush()

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="tcsweep-ahead-")

    @cached_property
    def _process(self) -> subprocess.Popen[bytes]:
        """The compiling process. It ends when the pipe closes, and so with this process."""
        return subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.dry_run"],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


def take(claim: Path) -> FileLock:
    """Locks a point for compiling. The file `claim` tells whoever comes later that it has been taken."""
    lock = FileLock(claim.with_suffix(".lock"))
    lock.acquire(poll_interval=_POLL_S)
    claim.touch()
    return lock
