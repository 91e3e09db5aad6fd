"""The actor that holds one card. It knows nothing of Ray, which only carries its calls.

A thread works through a queue of points, and each `exchange` adds to the queue and takes the finished
rows away. The card so stays busy while the driver answers, and a hang is seen from outside the thread.
"""

import ctypes
import errno
import gc
import os
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..kernels.errors import NoMeasurement, Unavailable
from ..kernels.point import Point
from ..kernels.python import loader
from ..kernels.row import Flag, Microseconds, Row, Status
from ..kernels.workloads import WORKLOADS, Workload
from ..results.store.schema import checked, point_columns
from .device import Card, Device, DeviceFault, Resting
from .edited_code import has_edited_code
from .python.compiler_detection import is_compiling
from .python.triton_machine_code import import_ahead

DeviceFactory = Callable[[], Device]

SLICE_S = 0.5  # the longest that an exchange lasts, and so that a finished row waits
BUILD_LIMIT_S = 900.0  # a kernel may queue behind the whole look-ahead on a small node


class Task(NamedTuple):
    """What becomes one row."""

    point: Point
    repeat: int


class Cause(Enum):
    FAULT = auto()  # a sticky error or a timeout, during the first task that has no row
    DEATH = auto()  # the process is gone, during any of its tasks
    MACHINE = auto()  # the node lacks something, whatever the point
    BUG = auto()  # in tcsweep, during any of its tasks; no card is to blame


class Failure(NamedTuple):
    cause: Cause
    message: str


@dataclass(frozen=True)
class Batch:
    tasks: Sequence[Task] = ()
    upcoming: Sequence[Point] = ()  # to compile now, for later batches
    low: int = 0  # report as soon as no more than this many tasks are unfinished
    precompile: bool = False  # only wait for the tasks' kernels, and make no rows
    reads_health: bool = False  # before the run's first task, and after rows or a failure


@dataclass
class BatchResult:
    rows: list[Row] = field(default_factory=list)  # in the order of the tasks
    unfinished: int = 0  # the tasks after those that the actor still holds; it gives the rest back
    compiling_s: float = 0.0
    measuring_s: float = 0.0
    failure: Failure | None = None  # after which the actor is of no more use
    warning: str | None = None  # of what no row tells
    health: list[dict[str, Any]] = field(default_factory=list)  # the readings, in order


def diagnose(error: BaseException, trace: str | None = None) -> Failure:
    """Whose fault an error is. `trace` is its traceback, if it was raised in another process."""
    if isinstance(error, DeviceFault | Unavailable | OSError | ImportError):
        cause = Cause.FAULT if isinstance(error, DeviceFault) else Cause.MACHINE
        return Failure(cause, str(error) or type(error).__name__)
    return Failure(Cause.BUG, _with_traceback(error, trace))


def bug_outcome(reason: str) -> Row:
    return {"status": Status.FAILED, "flags": [Flag.INTERNAL_ERROR], "reason": reason}


class Actor:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[tuple[Task, bool]] = deque()  # its first is under way
        self._low = 0
        self._result = BatchResult()
        self._overdue = (float("inf"), "")  # when the step under way has taken too long, and what to say
        self._compiled_at = 0.0  # when the thread was last seen in a compiler
        self._rested: Future[None] | None = None  # asked of the thread
        self._has_run_custom_kernels = False

    def open(self, factory: DeviceFactory, timeout_s: float, control: Point | None = None) -> Card:
        """Opens the GPU. After a fault, the known good point `control` shows whether it still works."""
        self._timeout_s = timeout_s
        opened: Future[Device] = Future()
        self._worker = threading.Thread(target=self._work, args=(factory, control, opened), daemon=True)
        self._worker.start()
        self._device = opened.result()
        return self._card()

    def move_to(self, folder: Path) -> None:
        os.chdir(folder)

    def open_ahead(self, factory: DeviceFactory) -> None:
        """Takes the place of an actor that has run a user's Python, and loads what the next run may need.

        An error here comes again when that run opens the GPU.
        """
        with suppress(Exception):
            if self.open(factory, 0.0).gpu_uuid:
                import_ahead()

    def rest(self) -> bool:
        """Drops what a run has left behind. False if the next could tell this actor from a new one."""
        with self._changed:
            if self._queue or not self._worker.is_alive() or not loader.forget():
                return False
            self._rested = rested = Future()
            self._changed.notify_all()
        return not rested.exception()

    def reopen(self, timeout_s: float) -> Card | None:
        """Takes on another run, unless it takes a new process to run that as it is written."""
        if not self._worker.is_alive() or has_edited_code():
            return None
        if isinstance(self._device, Resting):
            self._device.wake()
        self._timeout_s, self._result = timeout_s, BatchResult()
        return self._card()

    def _card(self) -> Card:
        self._columns, self._has_read_health = self._device.card.columns(), False
        return self._device.card

    def exchange(self, batch: Batch) -> BatchResult:
        health = getattr(self._device, "health", None)
        if not (batch.reads_health and health):
            return self._exchange(batch)
        before, self._has_read_health = [] if self._has_read_health else [health()], True
        result = self._exchange(batch)
        result.health = [*before, health()] if result.rows or result.failure else before
        return result

    def _exchange(self, batch: Batch) -> BatchResult:
        self._prepare([task.point for task in batch.tasks])
        with self._changed:
            self._queue.extend((task, batch.precompile) for task in batch.tasks)
            self._low = batch.low
            self._changed.notify_all()
        self._prepare(batch.upcoming)
        with self._changed:
            wait_s = min(SLICE_S, self._timeout_s, self._deadline() - time.monotonic())
            if not self._changed.wait_for(self._should_reply, wait_s):
                # These points are slower than the driver thought, and another card may be idle.
                while len(self._queue) > 1:
                    self._queue.pop()
            result, self._result = self._result, BatchResult()
            result.unfinished = len(self._queue)
            if not result.failure and time.monotonic() > self._deadline():
                result.failure = Failure(Cause.FAULT, self._overdue[1])
            return result

    def _deadline(self) -> float:
        """When the point is overdue. Time that a user's Python spends compiling does not count."""
        deadline = self._overdue[0]
        if is_compiling(self._worker.ident or 0):
            self._compiled_at = time.monotonic()
        return min(max(deadline, self._compiled_at + self._timeout_s), deadline + BUILD_LIMIT_S)

    def _prepare(self, points: Sequence[Point]) -> None:
        # This is only a head start: an error in it comes again at the point that it belongs to.
        with suppress(Exception):
            if points:
                self._device.prepare(points)

    def _should_reply(self) -> bool:
        return len(self._queue) <= self._low or self._result.failure is not None

    def _work(self, factory: DeviceFactory, control: Point | None, opened: "Future[Device]") -> None:
        # The device is made here because a CUDA context is current in one thread.
        try:
            device = factory()
            checked({"status": Status.OK})  # the first check builds its validator
            if control and device.card.gpu_uuid:  # a prediction has no card to doubt
                self._check_health(device, control)
            gc.freeze()  # or some point would wait for a collection that walks all of Ray and CuPy
            opened.set_result(device)
            while True:
                self._do_next(device)
        except Exception as error:
            if not opened.done():
                opened.set_exception(error)
            with self._changed:
                self._result.failure = diagnose(error)
                self._changed.notify_all()

    def _check_health(self, device: Device, control: Point) -> None:
        outcome = _attempt(partial(self._ready, device), control) or _attempt(device.measure, control) or {}
        if Flag.INTERNAL_ERROR in (outcome.get("flags") or ()):
            self._result.warning = f"a bug in tcsweep kept it from its control point: {outcome['reason']}"
        elif outcome.get("status") != "ok":
            raise DeviceFault(f"its control point is {outcome.get('status')}: {outcome.get('reason')}")

    def _ready(self, device: Device, point: Point) -> None:
        if warning := device.ready(point):
            with self._changed:
                self._result.warning = warning

    def _rest(self, device: Device, rested: "Future[None]") -> None:
        try:
            if isinstance(device, Resting):
                device.rest(after_custom_kernels=self._has_run_custom_kernels)
        except Exception as error:
            rested.set_exception(error)
        else:
            rested.set_result(None)
        self._rested, self._has_run_custom_kernels = None, False

    def _do_next(self, device: Device) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._rested)
            if self._rested:
                return self._rest(device, self._rested)
            (point, repeat), precompile = self._queue[0]
        self._has_run_custom_kernels |= point.kernel is not None
        began = time.monotonic()
        self._overdue = (began + BUILD_LIMIT_S, f"its kernel was not built within {BUILD_LIMIT_S:g} s")
        outcome = _attempt(partial(self._ready, device), point)
        built, started_at = time.monotonic(), Microseconds(time.time_ns() // 1000)
        self._overdue = (built + self._timeout_s, f"no result within timeout_s, {self._timeout_s:g} s")
        if not precompile:
            outcome = outcome or _attempt(lambda one: checked(device.measure(one)), point)
        measured = time.monotonic()
        row = point_columns(point) | self._columns | (outcome or {})
        row |= {"repeat": repeat, "started_at": started_at}
        with self._changed:
            self._overdue = (float("inf"), "")
            self._queue.popleft()
            self._result.compiling_s += built - began
            self._result.measuring_s += measured - built
            if not precompile:
                self._result.rows.append(row)
            if self._should_reply():
                self._changed.notify_all()


def _attempt(step: Callable[[Point], Row | None], point: Point) -> Row | None:
    """The step's result. An error that leaves the card usable becomes the point's row."""
    try:
        return step(point)
    except NoMeasurement as error:
        return {"status": error.status, "reason": str(error)}
    except (DeviceFault, Unavailable):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        return bug_outcome(_with_traceback(error))


def _with_traceback(error: BaseException, trace: str | None = None) -> str:
    return f"{type(error).__name__}: {error}\n{trace or ''.join(traceback.format_exception(error))}".rstrip()


def open_with(workload: Workload, factory: DeviceFactory) -> Device:
    """Registers a workload from outside the package in the actor's process, and opens the device."""
    WORKLOADS[workload.name] = workload
    return factory()


# The two factories import their device when called, which keeps CuPy out of the driver.
def open_card() -> Device:
    threading.Thread(target=_create_context, daemon=True).start()
    from .cuda_device import CudaDevice

    return CudaDevice()


def _create_context() -> None:
    """Creates the CUDA context while CuPy loads. An error here comes again when CuPy opens it."""
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        if driver.cuInit(0) == 0:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)


def open_predictor(model: str) -> Device:
    from .predictor import Predictor

    return Predictor(model)
