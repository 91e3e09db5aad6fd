"""A run's driver that outlives its caller: as a Ray job, or as a process on this machine.

Run as a module, this is that driver. It reads its request from a folder, and answers by lines in its log.
"""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...kernels.errors import BadInput, Exit, TcsweepError, Unavailable
from ...kernels.workloads import WORKLOADS
from ...results.store import Folder, Store, find_run, locate, named, writable
from ...results.store.manifest import Manifest
from ...workers.actor import open_card
from ..driver.loop import drive
from ..errors import require
from ..ray.jobs import RayJob
from ..ray.session import is_job_server, redact, release_idle_actors
from ..request import RunOptions
from ..result import Run

_REQUEST_NAME = "request"  # tcsweep's version on a line, and then a pickle
_EVENT_MARK = "tcsweep-job "
_JOB_SETTINGS = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_MOUNTS = Path("/proc/self/mountinfo")
_VANISH = "vanish with it; use --store s3://BUCKET/PATH, or an absolute path on a volume that lasts"


def start_driver(run: str, manifest: Manifest | None, store: Store, options: RunOptions) -> str:
    """Returns the run's id once it is in the store. Without a `manifest`, the driver resumes `run`."""
    require("ray", extra="cluster" if is_job_server(options.address) else "cuda13")
    release_idle_actors()  # the new driver needs the GPUs, and to itself
    root, name = locate(store), named(store)
    is_relative = isinstance(root, Path) and not name.startswith(("/", "~"))
    if options.address and is_job_server(options.address):
        if is_relative:
            raise BadInput(f"the store {name} would be in the job's folder, and {_VANISH}")
        driver = RayJob(options.address)
        told = {"address": None, "job": {"server": driver.server, "log": driver.log_command}}
    else:
        if is_relative:  # as the default is
            require_lasting(root)
        driver = _LocalJob(Path(tempfile.gettempdir(), f"tcsweep-{run}.log"))
        told = {"address": redact(options.address) or "local", "job": {"log": str(driver.path)}}
    told |= {"wait_s": options.wait_s, "device": options.device}
    workloads = {name: one for name, one in WORKLOADS.items() if not one.is_builtin}
    # The caller's own code goes as Ray would carry it, so that `submit` takes what `run` takes.
    pickler = import_module("ray.cloudpickle") if workloads or options.device is not open_card else pickle
    request = pickler.dumps((run, manifest, name, told, workloads))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _REQUEST_NAME).write_bytes(f"{version('tcsweep')}\n".encode() + request)
        driver.start(__name__, Path(folder))
        try:
            return _await_beginning(driver)
        except KeyboardInterrupt:
            driver.stop()  # nobody would know its id
            raise


def require_lasting(store: Folder) -> None:
    """Refuses a store on a Kubernetes pod's own disk or in an `emptyDir`, which are deleted with the pod."""
    if isinstance(store, Path) and "KUBERNETES_SERVICE_HOST" in os.environ:
        lines = _MOUNTS.read_text().splitlines()
        mounts = {Path(line.split()[4].replace(r"\040", " ")): line for line in lines}
        point = max(filter(store.resolve().is_relative_to, mounts), default=Path("/"))
        if point == Path("/") or re.search(r"kubernetes\.io~empty-dir| - tmpfs ", mounts[point]):
            raise BadInput(f"the store {store} is on a pod's own disk, and would {_VANISH}")


class _LocalJob:
    """A driver on this machine, in a session of its own, which no terminal's signal reaches."""

    def __init__(self, path: Path) -> None:
        self.path = path  # of its log

    def start(self, module: str, folder: Path) -> None:
        command = [sys.executable, "-Pum", module, folder]
        with self.path.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        threading.Thread(target=self._process.wait, daemon=True).start()  # it must not stay a zombie

    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def log(self) -> str:
        return self.path.read_text(encoding="utf-8", errors="replace")

    def stop(self) -> None:
        self._process.terminate()


def _await_beginning(driver: RayJob | _LocalJob) -> str:
    """Waits for the run's id, so that what keeps it from beginning reaches the caller, and not only a log."""
    while True:
        has_ended, log = driver.has_ended(), driver.log()
        told = events(log)
        if "began" in told:
            return told["began"]
        if end := told.get("ended"):
            raise (BadInput if end["code"] == BadInput.exit_code else Unavailable)(end["message"])
        if has_ended:
            last = "\n".join(log.strip().splitlines()[-5:])
            raise Unavailable(f"the driver did not start; `python` there must have tcsweep. It said:\n{last}")
        time.sleep(0.1)


def events(log: str) -> dict[str, Any]:
    """What the driver has told: `began`, a run's id, with its `store`; and `ended`, how it did."""
    lines = re.findall(rf"^{_EVENT_MARK}(.*}})\n", log, re.MULTILINE)
    return {name: value for line in lines for name, value in json.loads(line).items()}


def _tell(**event: Any) -> None:
    print(f"\n{_EVENT_MARK}{json.dumps(event)}", flush=True)


def _carry_out(folder: Path) -> Run:
    theirs, _, request = (folder / _REQUEST_NAME).read_bytes().partition(b"\n")
    if theirs.decode() != version("tcsweep"):
        raise BadInput(f"tcsweep {theirs.decode()} submitted this run, but the head has {version('tcsweep')}")
    run, manifest, store, options, workloads = pickle.loads(request)
    WORKLOADS.update(workloads)
    root = writable(store)
    if "server" in options["job"]:
        require_lasting(root)
        # Or every node would download the job's folder, and start each actor in an environment of it.
        settings = json.loads(os.environ.get(_JOB_SETTINGS, "{}"))
        os.environ[_JOB_SETTINGS] = json.dumps(settings | {"runtime_env": {}})
        os.chdir("/")
    root = root.absolute() if isinstance(root, Path) else root
    run_dir = root / run if manifest else find_run(root, run)
    announce = partial(_tell, began=run_dir.name, store=store)
    return drive(run_dir, RunOptions(**options, on_begin=announce), manifest)


def main(folder: Path) -> int:
    from ..cli.output import ERROR, plain_warnings, print_note
    from ..summary import print_run

    run, message = None, None
    try:
        with plain_warnings():
            run = _carry_out(folder)
        code = run.exit_code
    except (TcsweepError, KeyboardInterrupt) as error:
        run, message, code = getattr(error, "run", None), str(error), getattr(error, "exit_code", 130)
        print_note(message, ERROR)
    except Exception as error:
        traceback.print_exc()
        message, code = f"tcsweep itself broke: {error!r}", Exit.UNAVAILABLE
    rows = run and {"path": str(run.path), "counts": run.counts, "expected": run.expected_rows}
    _tell(ended={"code": code, "message": message, "run": rows, "cause": run and run.cause})
    if run and not message:
        print_run(run)
    return code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
