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
from ...results.store import find_run, writable
from ..cli.output import ERROR, plain_warnings, print_note
from ..cli.running import print_run
from ..driver.loop import drive
from ..request import RunOptions
from ..result import Run
from .follow import emit_event
from .submit import REQUEST_NAME, require_lasting

_JOB_SETTINGS = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def _carry_out(folder: Path) -> Run:
    theirs, _, request = (folder / REQUEST_NAME).read_bytes().partition(b"\n")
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
    announce = partial(emit_event, began=run_dir.name, store=store)
    return drive(run_dir, RunOptions(**options, on_begin=announce), manifest)


def main(folder: Path) -> int:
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
    emit_event(ended={"code": code, "message": message, "run": rows})
    if run and not message:
        print_run(run)
    return code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
