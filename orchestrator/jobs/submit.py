"""Starts a run's driver where it outlives the caller: as a Ray job, or as a process on this machine."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from ...kernels.errors import BadInput, Unavailable
from ...kernels.workloads import WORKLOADS
from ...results.store import BucketPath, Store, locate, named, writable
from ...results.store.manifest import Manifest
from ...workers.actor import DeviceFactory, open_card
from ..ray.session import is_job_server, redact, release_idle_actors
from ..request import RunOptions
from .follow import events

if TYPE_CHECKING:
    from ..ray.jobs import RayJob

# The files that `main` finds in its folder. The second has a caller's own device and workloads.
REQUEST_NAME, CODE_NAME = "request.json", "code.pickle"
_PROGRAM = f"{__package__}.main"
_LOG_LINES = 5


def start_driver(run: str, manifest: Manifest | None, store: Store, options: RunOptions) -> str:
    """Returns the run's id once it is in the store. Without a `manifest`, the driver resumes `run`."""
    release_idle_actors()  # the new driver needs the GPUs, and to itself
    request = {
        "version": version("tcsweep"),
        "run": run,
        "manifest": manifest and asdict(manifest),
        "wait_s": options.wait_s,
    }
    if options.address and is_job_server(options.address):
        request |= {"store": _store_on_head(store), "address": None}
        from ..ray.jobs import RayJob

        driver = RayJob(options.address)
        request["job"] = {"server": driver.address, "log": driver.log_command}
    else:
        root, log = writable(store), Path(tempfile.gettempdir(), f"tcsweep-{run}.log")
        request["store"] = str(root.absolute() if isinstance(root, Path) else root)
        request |= {"address": redact(options.address) or "local", "job": {"log": str(log)}}
        driver = _LocalJob(log)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / REQUEST_NAME).write_text(json.dumps(request), encoding="utf-8")
        _write_code(folder, options.device)
        driver.start(_PROGRAM, folder)
        return _await_beginning(driver)


class _LocalJob:
    """A driver on this machine, in a session of its own, which no terminal's signal reaches."""

    def __init__(self, log: Path) -> None:
        self._log = log

    def start(self, module: str, folder: Path) -> None:
        with self._log.open("wb") as file:
            self._process = subprocess.Popen(
                [sys.executable, "-Pum", module, str(folder)],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        threading.Thread(target=self._process.wait, daemon=True).start()  # it must not stay a zombie

    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def log(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace")

    def stop(self) -> None:
        self._process.terminate()


def _store_on_head(store: Store) -> str:
    """The store as the head must read it. A job's own folder is deleted when the job ends."""
    root = locate(store)
    if isinstance(root, BucketPath):
        return str(root)
    if not named(store).startswith(("/", "~")):
        raise BadInput(
            f"the store {named(store)} would be in the job's working folder, and vanish with it; "
            "use --store s3://BUCKET/PATH, or an absolute path that lasts on the head"
        )
    return named(store)


def _write_code(folder: Path, device: DeviceFactory) -> None:
    workloads = {name: one for name, one in WORKLOADS.items() if not one.is_builtin}
    if workloads or device is not open_card:
        from ..ray.private_api import pack

        (folder / CODE_NAME).write_bytes(pack((device, workloads)))


def _await_beginning(driver: "RayJob | _LocalJob") -> str:
    """Waits for the run's id, so that what keeps it from beginning reaches the caller, and not only a log."""
    try:
        while True:
            has_ended, log = driver.has_ended(), driver.log()
            told = events(log)
            if "began" in told:
                return told["began"]
            if "ended" in told:
                error = BadInput if told["ended"]["code"] == BadInput.exit_code else Unavailable
                raise error(told["ended"]["message"])
            if has_ended:
                last = "\n".join(log.strip().splitlines()[-_LOG_LINES:])
                raise Unavailable(
                    f"the driver did not start; `python` there must have tcsweep. It said:\n{last}"
                )
            time.sleep(0.1)
    except KeyboardInterrupt:
        driver.stop()  # nobody would know its id
        raise
