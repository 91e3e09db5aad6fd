"""A detached driver: the order that `submit` leaves in a folder, and the program that carries it out.

The driver and `submit` share only the driver's log, so two of its lines are for machines.
"""

import json
import os
import pickle
import sys
from dataclasses import asdict, dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..kernels.errors import BadInput, TcsweepError
from ..kernels.workloads import WORKLOADS
from ..results.store import Folder, find_run, writable
from ..results.store.manifest import Manifest
from ..sweeps import Sweep
from ..workers.actor import open_card
from .control import Control
from .outcome import Run

_ORDER_NAME = "order.json"
_CODE_NAME = "code.pickle"
_MARK = "tcsweep-job "


@dataclass(frozen=True)
class JobOrder:
    run: str
    store: str
    manifest: dict[str, Any] | None  # None to resume the run
    address: str | None  # of the cluster; None is the job's own, or an embedded node
    wait_s: float
    job: dict[str, Any]  # for the run's state: where its log is, and its job server
    version: str  # of the tcsweep that wrote it

    def write(self, folder: Path, code: bytes | None) -> None:
        """`code` is a pickle of the device, and of the workloads from outside the package."""
        (folder / _ORDER_NAME).write_text(json.dumps(asdict(self)), encoding="utf-8")
        if code:
            (folder / _CODE_NAME).write_bytes(code)


def events(log: str) -> dict[str, Any]:
    """What the driver has told: `began`, a run's id, with its `store`; and `ended`, how it did."""
    lines = [
        line for line in log.splitlines(keepends=True) if line.startswith(_MARK) and line.endswith("}\n")
    ]
    return {key: value for line in lines for key, value in json.loads(line.removeprefix(_MARK)).items()}


def _tell(**event: Any) -> None:
    print(f"\n{_MARK}{json.dumps(event)}", flush=True)


def _carry_out(folder: Path) -> Run:
    from .api import Launch

    data = json.loads((folder / _ORDER_NAME).read_bytes())
    if data["version"] != version("tcsweep"):
        raise BadInput(f"tcsweep {data['version']} submitted this run, but the head has {version('tcsweep')}")
    order, device = JobOrder(**data), open_card
    if (folder / _CODE_NAME).exists():
        device, workloads = pickle.loads((folder / _CODE_NAME).read_bytes())
        WORKLOADS.update(workloads)
    root = writable(order.store)
    if "server" in order.job:
        _leave_rays_folder(root)
    run_dir = root / order.run if order.manifest else find_run(root, order.run)
    control = Control(run_dir, order.job, cache(partial(_tell, began=run_dir.name, store=order.store)))
    launch = Launch(control, order.address, order.wait_s, device)
    if not order.manifest:
        return launch.resume()
    return launch.measure(Sweep.from_data(order.manifest["spec"]), Manifest(**order.manifest))


def _leave_rays_folder(store: Folder) -> None:
    """A job starts in SESSION/runtime_resources/working_dir_files/PACKAGE, which Ray deletes."""
    from .ray.private import drop_job_environment

    session = Path.cwd().parents[2]
    if isinstance(store, Path) and store.resolve().is_relative_to(session):
        raise BadInput(f"the store {store} is in Ray's own folder, and would vanish with the job")
    drop_job_environment()
    os.chdir("/")


def main(folder: Path) -> int:
    from .cli.output import plain_warnings, print_error
    from .cli.running import print_run

    run, message = None, None
    try:
        with plain_warnings():
            run = _carry_out(folder)
        code = run.exit_code
    except (TcsweepError, KeyboardInterrupt) as error:
        run, message, code = getattr(error, "run", None), str(error), getattr(error, "exit_code", 130)
        print_error(message)
    rows = run and {"id": run.id, "path": str(run.path), "counts": run.counts, "expected": run.expected_rows}
    _tell(ended={"code": code, "message": message, "run": rows})
    if run and not message:
        print_run(run)
    return code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
