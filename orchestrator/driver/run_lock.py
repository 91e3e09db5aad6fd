"""A driver's hold on its run: the sole right to write, the state that others read, and requests to stop."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, Self

from ...results.store import Folder
from ...results.store.fs import io_errors
from ...results.store.lock import WriteError, WriteLock, sole_driver
from ...results.store.manifest import Manifest
from ..result import Run
from .signals import on_stop_signals

# `cancel` asks through the store, which it reaches wherever the driver runs.
CANCEL_NAME = "_cancel"
_CANCEL_POLL_S = 1.0


class RunLock(ExitStack):
    """Takes the run only when it is first stored, so that a run that cannot begin leaves nothing behind.

    `job` says how the run was submitted. `announce` tells its submitter that it is in the store.
    """

    def __init__(
        self, run_dir: Folder, job: dict[str, Any] | None = None, announce: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__()
        self.run_dir, self.job, self.announce = run_dir, job, announce
        self.driver: WriteLock | None = None
        self.stop = threading.Event()  # a flag, so that no signal lands in the middle of a write

    def take(self) -> None:
        if self.driver:
            return
        self.driver = self.enter_context(sole_driver(self.run_dir))
        self.publish(job=self.job or {})
        self.hear_signals()
        with suppress(OSError):
            (self.run_dir / CANCEL_NAME).unlink(missing_ok=True)  # it was meant for an earlier driver
        left = threading.Event()
        self.callback(left.set)
        threading.Thread(target=self._await_cancel, args=[left], daemon=True).start()

    def hear_signals(self) -> Self:
        self.enter_context(on_stop_signals(lambda *_: self.stop.set()))
        return self

    def store(self, manifest: Manifest) -> None:
        self.take()
        with io_errors(f"write to the store {self.run_dir.parent}", WriteError):
            manifest.write(self.run_dir, self.driver)

    def publish(self, **status: Any) -> None:
        if self.driver:
            self.driver.publish(**status)

    def ending(self, run: Run) -> Run:
        self.publish(exit_code=run.exit_code, message=None)
        self.announce()
        return run

    def _await_cancel(self, left: threading.Event) -> None:
        while not left.wait(_CANCEL_POLL_S):
            with suppress(OSError):  # the bucket is away
                if (self.run_dir / CANCEL_NAME).exists():
                    self.stop.set()
