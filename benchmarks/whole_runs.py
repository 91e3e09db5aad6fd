"""Wall-clock times of whole commands on the GPU of this machine.

    python benchmarks/whole_runs.py [--quick] [--predict MODEL]

It times `tcsweep run quickstart` beside the least that any Ray and CuPy program does: with an empty kernel
cache, with a full one, and as a further run in one `cluster()`. A large sweep follows. Python's
bytecode must be compiled first, that of NumPy and the other libraries too: `python -m compileall`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tcsweep.results import load

TCSWEEP = [sys.executable, "-c", "from tcsweep.orchestrator.cli import main; main()"]
BARE = """
import sys, ray

gpus = 0 if sys.argv[1] else 1

@ray.remote(num_gpus=gpus)
class Actor:
    def touch(self):
        import cupy
        if gpus:
            cupy.zeros(1).get()

ray.init(include_dashboard=False)
ray.get(Actor.remote().touch.remote())
ray.shutdown()
"""
AGAIN = """
import pathlib, sys, time
from tcsweep.orchestrator import cluster, run

with cluster():
    run("quickstart", predict=sys.argv[1] or None, progress=False)
    began = time.perf_counter()
    run("quickstart", predict=sys.argv[1] or None, progress=False)
    pathlib.Path("seconds").write_text(str(time.perf_counter() - began))
"""
LARGE = {
    "name": "large",
    "axes": {
        "instruction": ["wmma", "mma", "mma.sp"],
        "shape": "all",
        "input_type": "all",
        "accumulate_type": "all",
        "operands": ["registers", "shared"],
        "ilp": [1, 2, 3, 4],
        "warps_per_block": [1, 2, 3, 4, 5, 6, 7, 8, 12, 16],
        "blocks_per_sm": [1, 2],
    },
}


def timed(command: list[str], folder: str) -> float:
    # Stock Ray asks a cloud's metadata address where it runs, unless its home holds this file.
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}\n")
    quiet = {"HOME": folder, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    began = time.perf_counter()
    env = os.environ | quiet | {"TCSWEEP_CACHE_DIR": f"{folder}/kernels"}
    subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the large sweep")
    parser.add_argument("--predict", metavar="MODEL", default="", help="use no GPU")
    options = parser.parse_args()
    command = [*TCSWEEP, "run", *(["--predict", options.predict] if options.predict else [])]
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed([sys.executable, "-c", BARE, options.predict], folder)
        print(f"ray.init, one CuPy actor, shutdown: {seconds:.1f} s", flush=True)
        for cache in ("empty", "full", "full"):
            seconds = timed([*command, "quickstart"], folder)
            print(f"tcsweep run quickstart, {cache} cache: {seconds:.1f} s", flush=True)
        timed([sys.executable, "-c", AGAIN, options.predict], folder)
        seconds = float(Path(folder, "seconds").read_text())
        print(f"a second run in one cluster(): {seconds:.2f} s", flush=True)
    if options.quick:
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "large.yaml").write_text(json.dumps(LARGE))
        seconds = timed([*command, "large.yaml"], folder)
        rows = load(Path(folder, "runs"))
    print(
        f"{len(rows):,} points over {rows.kernel_hash.nunique()} kernels: {seconds:.1f} s "
        f"on {os.cpu_count()} cores and one {rows.gpu_name[0]}; {rows.status.value_counts().to_dict()}"
    )


if __name__ == "__main__":
    main()
