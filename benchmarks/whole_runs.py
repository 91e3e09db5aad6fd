"""Wall-clock times of whole commands on the GPU of this machine, each with an empty kernel cache.

    python benchmarks/whole_runs.py

It times `tcsweep run quickstart` beside the least that any Ray and CuPy program does, then a large sweep.
"""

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
import ray

@ray.remote(num_gpus=1)
class Actor:
    def touch(self):
        import cupy
        cupy.zeros(1).get()

ray.init(include_dashboard=False)
ray.get(Actor.remote().touch.remote())
ray.shutdown()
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
    commands = {
        "ray.init, one CuPy actor, shutdown": [sys.executable, "-c", BARE],
        "tcsweep run quickstart": [*TCSWEEP, "run", "quickstart"],
    }
    for name, command in commands.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {timed(command, folder):.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "large.yaml").write_text(json.dumps(LARGE))
        seconds = timed([*TCSWEEP, "run", "large.yaml"], folder)
        rows = load(Path(folder, "runs"))
    print(
        f"{len(rows):,} points over {rows.kernel_hash.nunique()} kernels: {seconds:.1f} s "
        f"on {os.cpu_count()} cores and one {rows.gpu_name[0]}; {rows.status.value_counts().to_dict()}"
    )


if __name__ == "__main__":
    main()
