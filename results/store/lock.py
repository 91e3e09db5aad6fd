"""Lets one driver at a time write to a run, and stores the status that it reports.

Each driver keeps a record, `_driver-NUMBER-TOKEN.json`, numbered after the one before it. The last record by
name holds the run. A disk has a lock that dies with its process. A bucket has neither locks nor renames, so
there the record is a lease, which lapses when it is no longer rewritten.
"""

import fcntl
import json
import math
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any, Literal

import psutil

from ...kernels.errors import BadInput, Unavailable
from .cache import local_copy
from .fs import BucketPath, Entry, Folder, entries, inherit, io_errors, put, with_retries
from .manifest import refuse_newer
from .part import warn

State = Literal["waiting", "running", "finished", "stopped", "lost"]

LEASE_S = 45.0  # longer than a bucket's restart, so that one does not make a run look lost
_BEATS = 15  # in a lease
LOCK_NAME = "_driver.lock"
_RECORD = re.compile(r"_driver-\d{6}-[0-9a-f]+(-upkeep)?\.json")


class WriteError(Unavailable):
    """The disk is full or has failed, or the bucket stays away. The parts so far are intact."""


class Replaced(WriteError):
    """This driver fell silent, and another has taken the run over."""


class Busy(Unavailable):
    """The run has a driver."""

    def __init__(self, run_dir: Folder) -> None:
        super().__init__(f"run {run_dir.name} is still going: its driver is alive")


@dataclass(frozen=True)
class DriverStatus:
    """A driver's record."""

    state: State = "waiting"
    eta_s: float | None = None
    exit_code: int | None = None  # None until the driver has let go of the run
    message: str | None = None
    job: dict[str, Any] = field(default_factory=dict)  # how it was submitted
    host: str | None = None
    pid: int | None = None
    pid_space: str | None = None  # where `pid` means this process
    lease_s: float = LEASE_S
    renewed_at: float = 0.0  # by the driver's clock, so it orders records and tells no age

    @property
    def is_going(self) -> bool:
        return self.state in ("waiting", "running")


class WriteLock:
    """The sole right to write to a run, which `sole_driver` gives."""

    def __init__(self, run_dir: Folder, name: str) -> None:
        self._run_dir, self._name = run_dir, name
        text = os.environ.get("TCSWEEP_LEASE_S") or str(LEASE_S)
        if not (re.fullmatch(r"[0-9]*\.?[0-9]+", text) and (lease_s := float(text))):
            raise BadInput(f"TCSWEEP_LEASE_S is {text!r}; give a number of seconds, such as {LEASE_S:g}")
        self._status = DriverStatus(
            host=socket.gethostname(), pid=os.getpid(), pid_space=_pid_space(), lease_s=lease_s
        )
        self._wake = threading.Event()
        self._leaving = False
        self._stored_at = math.inf

    def publish(self, **values: Any) -> None:
        """Sets fields of the status. The next heartbeat stores them, and a new state brings it forward."""
        before, self._status = self._status, replace(self._status, **values)
        if (before.state, before.job) != (self._status.state, self._status.job):
            self._wake.set()

    def put(self, path: Folder, data: bytes, draft: str) -> None:
        """Stores a file of the run, unless another driver has taken over.

        In a bucket the draft is the fence. A successor deletes all drafts after it has stored its record, and
        before it reads the parts. So a driver that passed the check and then stalled has nothing to copy.
        """
        if isinstance(path, Path):
            put(path, data, draft)
        else:
            with_retries(lambda: self._put_fenced(path, data, draft))

    def _put_fenced(self, path: BucketPath, data: bytes, draft: str) -> None:
        fenced = path.parent / f"{self._name.removesuffix('.json')}{draft}"
        fenced.write_bytes(data)
        self._check_holder(fenced)
        try:
            fenced.replace(path)
        except OSError:
            self._check_holder(fenced)
            raise

    def _check_holder(self, draft: BucketPath) -> None:
        holder = self._holder()
        if holder != self._name:
            draft.unlink(missing_ok=True)
            cause = "another driver has taken it over" if holder else "its folder was deleted"
            raise Replaced(f"this driver may no longer write to {self._run_dir}: {cause}")

    def _holder(self) -> str | None:
        return max((record.name for record in _records(self._run_dir)), default=None)

    def _store(self, status: DriverStatus) -> None:
        was_silent = time.monotonic() - self._stored_at > 2 * status.lease_s / _BEATS
        if was_silent and not self._holder():
            return  # its record would bring a deleted run back
        record = json.dumps(vars(status) | {"renewed_at": time.time()}, indent=2)
        put(self._run_dir / self._name, record.encode(), "_driver.tmp")
        self._stored_at = time.monotonic()

    def _take_over(self) -> None:
        self._store(self._status)
        if isinstance(self._run_dir, BucketPath):
            if self._holder() != self._name:  # two began at once
                raise Busy(self._run_dir)
            for entry in entries(self._run_dir):
                if fnmatchcase(entry.name, "_driver-*.tmp") and entry.name < self._name:
                    entry.path.unlink(missing_ok=True)

    def _beat(self) -> None:
        while True:
            self._wake.wait(self._status.lease_s / _BEATS)
            self._wake.clear()
            if self._leaving:
                return
            with suppress(OSError):  # the next beat tries again
                self._store(replace(self._status, exit_code=None))

    @contextmanager
    def _beating(self) -> Iterator[None]:
        heart = threading.Thread(target=self._beat, daemon=True)
        heart.start()
        code, message = 0, None
        try:
            yield
        except BaseException as error:
            code = 130 if isinstance(error, KeyboardInterrupt) else getattr(error, "exit_code", 3)
            message = str(error) or type(error).__name__
            raise
        finally:
            self._leaving = True
            self._wake.set()
            heart.join()
            if self._status.exit_code is None:
                self.publish(exit_code=code, message=message)
            self.publish(state="finished" if self._status.exit_code in (0, 1, 4) else "stopped")
            with suppress(OSError):  # the run then looks lost, which must not hide how it ended
                with_retries(lambda: self._store(replace(self._status, eta_s=None)), self._status.lease_s)


@contextmanager
def sole_driver(run_dir: Folder, *, upkeep: bool = False) -> Iterator[WriteLock]:
    """Takes the run, and makes its folder if it is new. `upkeep` is no part of the run's state."""
    if not upkeep:  # which has read the run before it chose to change it
        with_retries(lambda: refuse_newer(run_dir))
    with ExitStack() as stack:
        with io_errors(f"write to {run_dir}"):
            if isinstance(run_dir, Path):
                if not upkeep:
                    run_dir.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError), (run_dir / LOCK_NAME).open("xb") as new:
                    inherit(new.fileno(), run_dir, 0o666)  # whoever may change the run may lock it
                file = stack.enter_context((run_dir / LOCK_NAME).open("r+b"))
                _lock(file, run_dir)
                stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a forked child would keep it
            records = with_retries(lambda: _vacated(run_dir))
            number = int(records[-1].name.split("-")[1]) + 1 if records else 1
            suffix = "-upkeep" if upkeep else ""
            lock = WriteLock(run_dir, f"_driver-{number:06d}-{secrets.token_hex(4)}{suffix}.json")
            if not (upkeep and isinstance(run_dir, Path)):  # there the file lock is enough
                with_retries(lock._take_over)
                stack.enter_context(lock._beating())
        yield lock


def status(run_dir: Folder, files: Sequence[Entry] | None = None) -> DriverStatus | None:
    """What the run's last driver said, or `lost` if it went without a word. None without a record."""
    with io_errors(f"read {run_dir}"):
        listed = entries(run_dir) if files is None else files
        records = [entry for entry in listed if is_record(entry) and "-upkeep" not in entry.name]
        if not records:
            return None
        said = _read(records[-1], may_be_cached=bool(files))
        if said.exit_code is not None:
            return said
        if _is_locked(run_dir) if isinstance(run_dir, Path) else _is_leased(records[-1], said):
            return said
        again = _read(records[-1])  # it may have ended, or spoken, in the meantime
        return again if again != said else replace(said, state="lost", eta_s=None)


def is_record(entry: Entry) -> bool:
    return bool(_RECORD.fullmatch(entry.name))


def _records(run_dir: Folder) -> list[Entry]:
    return [entry for entry in entries(run_dir) if is_record(entry)]


def _read(record: Entry, may_be_cached: bool = False) -> DriverStatus:
    try:
        data = json.loads((local_copy(record) if may_be_cached else record.path).read_bytes())
        return DriverStatus(**{key: data[key] for key in DriverStatus.__annotations__ if key in data})
    except (FileNotFoundError, ValueError, TypeError):
        return DriverStatus()  # a damaged record lapses like any other


def _vacated(run_dir: Folder) -> list[Entry]:
    """The records, once the last of them holds the run no more. Only a heartbeat proves a driver alive."""
    records = _records(run_dir)
    if isinstance(run_dir, Path) or not records:
        return records
    said = _read(records[-1])
    began, told = time.monotonic(), False
    while said.exit_code is None and not _has_died(said):
        # Some beats are always awaited, so that a wrong clock here cannot unseat a live driver.
        watched_s = time.monotonic() - began
        if watched_s > 3 * said.lease_s / _BEATS:
            if watched_s > said.lease_s or not _is_leased(records[-1], said):
                break
            if not told:
                warn(f"the driver of {run_dir.name} is silent; its lease ends within {said.lease_s:.0f} s")
                told = True
        time.sleep(said.lease_s / _BEATS / 6)
        before, records = said, _records(run_dir)
        said = _read(records[-1]) if records else DriverStatus(exit_code=0)
        if said != before and said.exit_code is None:
            raise Busy(run_dir)
    return records


def _is_leased(record: Entry, said: DriverStatus) -> bool:
    return time.time() - record.modified < said.lease_s and not _has_died(said)


def _has_died(said: DriverStatus) -> bool:
    """Whether the driver ran on this machine and its process is gone. Its successor then need not wait."""
    if said.pid_space is None or said.pid_space != _pid_space():
        return False
    try:
        return psutil.Process(said.pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _pid_space() -> str | None:
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()} {socket.gethostname()}"


def _lock(file: IO[bytes], run_dir: Path) -> None:
    """Tries for a quarter of a second, since `_is_locked` takes the lock for an instant."""
    for _ in range(10):
        with suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.025)
    raise Busy(run_dir)


def _is_locked(run_dir: Path) -> bool:
    """Tests the lock, and writes nothing to a store that is only being read."""
    try:
        with (run_dir / LOCK_NAME).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
