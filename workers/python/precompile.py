"""Has the Triton kernels of coming points compiled on the node's cores, by precompile_process.py."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from ...kernels.hardware import Gpu
from ...kernels.point import Point


class Precompiler:
    """Sends points to that process. An error there comes again when the point is measured."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._sent: set[str] = set()
        self._sender = ThreadPoolExecutor(1)  # the pipe is full while the other end imports torch

    def prepare(self, points: Iterable[Point]) -> None:
        for point in filter(_uses_triton, points):
            if point.id not in self._sent:
                self._sent.add(point.id)
                self._sender.submit(self._send, point, self._claim(point))

    def ready(self, point: Point) -> None:
        """Waits for the point's compilation if it is under way, and calls it off if it is not."""
        if _uses_triton(point):
            take(self._claim(point)).release()

    def _claim(self, point: Point) -> Path:
        return Path(self._folder.name, point.id)

    def _send(self, point: Point, claim: Path) -> None:
        assert self._process.stdin
        pickle.dump((self._gpu, point, claim), self._process.stdin)
        self._process.stdin.flush()

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="tcsweep-ahead-")

    @cached_property
    def _process(self) -> subprocess.Popen[bytes]:
        """The compiling process. It ends when the pipe closes, and so with this process."""
        return subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.precompile_process"],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


def take(claim: Path) -> FileLock:
    """Locks a point for compiling. The file `claim` tells whoever comes later that it has been taken."""
    lock = FileLock(claim.with_suffix(".lock"))
    lock.acquire(poll_interval=0.005)
    claim.touch()
    return lock


def _uses_triton(point: Point) -> bool:
    return bool(point.kernel and point.kernel.uses_triton)
