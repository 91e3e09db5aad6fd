"""The program of a detached driver, which carries out the order that `submit` left."""

import json
import os
import pickle
import sys
import traceback
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

from ...kernels.errors import BadInput, Exit, TcsweepError
from ...kernels.workloads import WORKLOADS
from ...results.store import Folder, find_run, writable
from ...results.store.manifest import Manifest
from ...sweeps import Sweep
from ...workers.actor import open_card
from ..driver.launch import Launch
from ..driver.run_lock import RunLock
from ..result import Run
from .order import CODE_NAME, ORDER_NAME, JobRequest, tell


def _carry_out(folder: Path) -> Run:
    data = json.loads((folder / ORDER_NAME).read_bytes())
    if data["version"] != version("tcsweep"):
        raise BadInput(f"tcsweep {data['version']} submitted this run, but the head has {version('tcsweep')}")
    order, device = JobRequest(**data), open_card
    if (folder / CODE_NAME).exists():
        device, workloads = pickle.loads((folder / CODE_NAME).read_bytes())
        WORKLOADS.update(workloads)
    root = writable(order.store)
    if "server" in order.job:
        _leave_rays_folder(root)
    run_dir = root / order.run if order.manifest else find_run(root, order.run)
    control = RunLock(run_dir, order.job, cache(partial(tell, began=run_dir.name, store=order.store)))
    launch = Launch(control, order.address, order.wait_s, device)
    if not order.manifest:
        return launch.resume()
    return launch.measure(Sweep.from_data(order.manifest["spec"]), Manifest(**order.manifest))


def _leave_rays_folder(store: Folder) -> None:
    """A job starts in SESSION/runtime_resources/working_dir_files/PACKAGE, which Ray deletes."""
    from ..ray.private import drop_job_environment

    session = Path.cwd().parents[2]
    if isinstance(store, Path) and store.resolve().is_relative_to(session):
        raise BadInput(f"the store {store} is in Ray's own folder, and would vanish with the job")
    drop_job_environment()
    os.chdir("/")


def main(folder: Path) -> int:
    from ..cli.output import plain_warnings, print_error
    from ..cli.running import print_run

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
    rows = run and {"id": run.id, "path": str(run.path), "counts": run.counts, "expected": run.expected_rows}
    tell(ended={"code": code, "message": message, "run": rows})
    if run and not message:
        print_run(run)
    return code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
