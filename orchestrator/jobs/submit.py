"""`submit`: starts a run's driver where it outlives the caller, as a Ray job or as a process here."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...kernels.errors import BadInput, Unavailable
from ...kernels.workloads import WORKLOADS
from ...results.store import BucketPath, Store, locate, named, writable
from ...workers.actor import DeviceFactory, open_card
from ..driver.progress import say
from ..errors import Unfinished
from ..ray import idle_actors
from ..ray.session import is_job_server, redact, resolve_address
from ..request import Spec, checked_wait, load, new_manifest
from ..result import Run
from .follow import wait
from .order import JobRequest, events

if TYPE_CHECKING:
    from ..ray.jobs import Job

_PROGRAM = f"{__package__}.main"
_LOG_LINES = 5


def submit(
    spec: Spec,
    *,
    store: Store = "runs",
    address: str | None = None,
    gpus: int | None = None,
    gpu_model: str | None = None,
    predict: str | Sequence[str] | None = None,
    overrides: Sequence[str] = (),
    tag: str | None = None,
    wait_s: float | None = None,
    device: DeviceFactory = open_card,
) -> str:
    """Starts what `run` would do, and returns the run's id as soon as the run is in its store.

    With `address="http://HEAD:8265"` the driver is a Ray job on that head, and else a process here.
    """
    wait_s, address = checked_wait(wait_s), resolve_address(address)
    sweep = load(spec, overrides)
    manifest = new_manifest(sweep, address=address, gpus=gpus, gpu_model=gpu_model, predict=predict, tag=tag)
    if files := sweep.stored_files():
        say(f"the store gets the text of {', '.join(files)}", True)
    return _start(manifest.run_id, asdict(manifest), store, address, wait_s, device)


def resume_as_job(
    run: str, store: Store, address: str, wait_s: float, device: DeviceFactory, *, progress: bool
) -> Run:
    run_id = _start(run, None, store, address, wait_s, device)
    done = wait(run_id, store=store, address=address, progress=progress)
    if done.pending:
        raise Unfinished(done.cause or "the run stopped", done)
    return done


class _Process:
    """A driver on this machine, in a session of its own, which no terminal's signal reaches."""

    def __init__(self, folder: Path, log: Path) -> None:
        self._log, self.log_place = log, str(log)
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                [sys.executable, "-Pum", _PROGRAM, str(folder)],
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


def _start(
    run: str,
    manifest: dict[str, Any] | None,
    store: Store,
    address: str | None,
    wait_s: float,
    device: DeviceFactory,
) -> str:
    idle_actors.release()  # the new driver needs the cards, and to itself
    with tempfile.TemporaryDirectory() as name:
        folder, code, ours = Path(name), _code(device), version("tcsweep")
        if address and is_job_server(address):
            lasting = _lasting(store)
            from ..ray.jobs import Job

            job = Job(address)
            about = {"server": job.address, "log": job.log_place}
            JobRequest(run, lasting, manifest, None, wait_s, about, ours).write(folder, code)
            job.start(_PROGRAM, folder)
            return _await_beginning(job)
        root = writable(store)
        lasting = str(root.absolute() if isinstance(root, Path) else root)
        log = Path(tempfile.gettempdir(), f"tcsweep-{run}.log")
        JobRequest(run, lasting, manifest, redact(address) or "local", wait_s, {"log": str(log)}, ours).write(
            folder, code
        )
        return _await_beginning(_Process(folder, log))


def _lasting(store: Store) -> str:
    """The store as the head must read it. A job's own folder is deleted when the job ends."""
    if isinstance(root := locate(store), BucketPath):
        return str(root)
    if not named(store).startswith(("/", "~")):
        raise BadInput(
            f"the store {named(store)} would be in the job's working folder, and vanish with it; "
            "use --store s3://BUCKET/PATH, or an absolute path that lasts on the head"
        )
    return named(store)


def _code(device: DeviceFactory) -> bytes | None:
    foreign = {name: one for name, one in WORKLOADS.items() if not one.is_builtin}
    if device is open_card and not foreign:
        return None
    from ..ray.jobs import pack

    return pack((device, foreign))


def _await_beginning(driver: "Job | _Process") -> str:
    """So that what keeps a run from beginning is told to the caller, and not only to a log."""
    try:
        while True:
            has_ended, told = driver.has_ended(), events(log := driver.log())
            if "began" in told:
                return told["began"]
            if end := told.get("ended"):
                raise (BadInput if end["code"] == BadInput.exit_code else Unavailable)(end["message"])
            if has_ended:
                last = "\n".join(log.strip().splitlines()[-_LOG_LINES:])
                raise Unavailable(
                    f"the driver did not start; `python` there must have tcsweep. It said:\n{last}"
                )
            time.sleep(0.1)
    except KeyboardInterrupt:
        driver.stop()  # nobody would know its id
        raise
