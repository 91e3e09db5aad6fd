"""The program of a detached driver, which carries out the request that `submit` left in a folder."""

import json
import os
import pickle
import sys
import traceback
from functools import partial
from importlib.metadata import version
from pathlib import Path

from ...kernels.errors import BadInput, Exit, TcsweepError
from ...kernels.workloads import WORKLOADS
from ...results.store import Folder, find_run, writable
from ...results.store.manifest import Manifest
from ...workers.actor import open_card
from ..cli.output import plain_warnings, print_error
from ..cli.running import print_run
from ..driver.loop import drive
from ..request import RunOptions
from ..result import Run
from .follow import emit_event
from .submit import CODE_NAME, REQUEST_NAME


def _carry_out(folder: Path) -> Run:
    request, ours = json.loads((folder / REQUEST_NAME).read_bytes()), version("tcsweep")
    if request["version"] != ours:
        raise BadInput(f"tcsweep {request['version']} submitted this run, but the head has {ours}")
    device = open_card
    if (folder / CODE_NAME).exists():
        device, workloads = pickle.loads((folder / CODE_NAME).read_bytes())
        WORKLOADS.update(workloads)
    root = writable(request["store"])
    if "server" in request["job"]:
        _leave_rays_folder(root)
    manifest = Manifest(**request["manifest"]) if request["manifest"] else None
    run_dir = root / request["run"] if manifest else find_run(root, request["run"])
    announce = partial(emit_event, began=run_dir.name, store=request["store"])
    options = RunOptions(request["address"], request["wait_s"], device, job=request["job"], on_begin=announce)
    return drive(run_dir, options, manifest)


def _leave_rays_folder(store: Folder) -> None:
    """A job starts in SESSION/runtime_resources/working_dir_files/PACKAGE, which Ray deletes."""
    from ..ray.private_api import drop_job_environment

    session = Path.cwd().parents[2]
    if isinstance(store, Path) and store.resolve().is_relative_to(session):
        raise BadInput(f"the store {store} is in Ray's own folder, and would vanish with the job")
    drop_job_environment()
    os.chdir("/")


def main(folder: Path) -> int:
    run, message = None, None
    try:
        with plain_warnings():
            run = _carry_out(folder)
        code = run.exit_code
    except (TcsweepError, KeyboardInterrupt) as error:
        run, message, code = getattr(error, "run", None), str(error), getattr(error, "exit_code", 130)
        print_error(message)
    except Exception as error:
        traceback.print_exc()
        message, code = f"tcsweep itself broke: {error!r}", Exit.UNAVAILABLE
    rows = run and {"path": str(run.path), "counts": run.counts, "expected": run.expected_rows}
    emit_event(ended={"code": code, "message": message, "run": rows})
    if run and not message:
        print_run(run)
    return code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
