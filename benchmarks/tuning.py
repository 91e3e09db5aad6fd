"""Whole tuning commands, start-up included. It needs a GPU, torch and Triton.

    python benchmarks/tuning.py [matmul] [attention] [norm]   beside a script with triton.autotune
    python benchmarks/tuning.py moe                           the MoE example, beside ten times its budget

Each tuner runs with empty caches, and then with those caches. Its start-up is its time for one point.
"""

import json
import os
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
import tuned_kernels
import yaml
from functions import ROUNDS, replayed_us
from tcsweep import results

TCSWEEP = shutil.which("tcsweep")
KERNELS = Path(tuned_kernels.__file__)
MOE = Path(__file__).parents[1] / "examples/moe"
SIZE, COPIES, MOE_SIZES = 4096, 8, (4, 512)

Config = dict[str, Any]


def timed(caches: Path, *command: object) -> tuple[float, str]:
    env = os.environ | dict.fromkeys(("TRITON_CACHE_DIR", "TCSWEEP_CACHE_DIR", "CUPY_CACHE_DIR"), str(caches))
    began = time.perf_counter()
    printed = subprocess.check_output(list(map(str, command)), env=env, text=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began, printed


def in_turns(calls: Callable[[Config], list[partial]], *winners: Config) -> list[float]:
    """Each winner's time in a plain graph, in µs."""
    rounds = [[replayed_us(calls(winner)) for winner in winners] for _ in range(ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def spec_of(name: str) -> dict[str, Any]:
    functions = {key: f"{KERNELS}:{name}_{key}" for key in ("setup", "reference")}
    kernel = {"source": str(KERNELS), "entry": name, "autotune": f"{name}_kernel", **functions}
    return {"name": name, "workload": "custom", "kernel": kernel, "axes": {"SIZE": SIZE, "cache": "cold"}}


def beside_autotune(name: str, folder: Path) -> None:
    tuner = getattr(tuned_kernels, f"{name}_kernel")
    configs = list(tuner.configs)
    (spec := folder / "spec.yaml").write_text(yaml.safe_dump(spec_of(name)))
    run = partial(timed, folder / "ours", TCSWEEP, "run", spec, "--store", folder / "runs")
    script = partial(timed, folder / "theirs", sys.executable, KERNELS, name, SIZE)

    first = {**configs[0].kwargs, "num_warps": configs[0].num_warps, "num_stages": configs[0].num_stages}
    ours = [run(), run("--tag", "all"), run(*(f"--set={axis}={value}" for axis, value in first.items()))]
    theirs = [script(len(configs)), script(len(configs)), script(1)]
    for tuned_by, ((cold, _), (warm, _), (start_up, _)) in {
        "tcsweep": ours,
        "triton.autotune": theirs,
    }.items():
        print(
            f"{name}, {tuned_by}: cold {cold:.1f} s, warm {warm:.1f} s, less start-up {warm - start_up:.2f} s"
        )

    inputs = [getattr(tuned_kernels, f"{name}_setup")(seed, SIZE) for seed in range(COPIES)]

    def calls(winner: Config) -> list[partial]:
        tuner.configs = [next(one for one in configs if winner.items() <= one.all_kwargs().items())]
        return [partial(getattr(tuned_kernels, name), **one) for one in inputs]

    times = in_turns(calls, results.best_config("all", folder / "runs"), json.loads(theirs[1][1]))
    print(f"{name}: our winner takes {times[0]:.1f} µs, and triton.autotune's {times[1]:.1f}", flush=True)


def moe(folder: Path) -> None:
    run = partial(timed, folder / "caches", TCSWEEP, "run")
    seconds, printed = run(MOE / "spec.yaml", "--store", folder / "usual")
    print(f"{printed}\nevery batch size, from empty caches: {seconds:.0f} s", flush=True)
    beside_longer_search(
        folder, {size: results.best_config("latest", folder / "usual", M=size) for size in MOE_SIZES}
    )


def beside_longer_search(folder: Path, usual_winners: dict[int, Config]) -> None:
    run, spec = (
        partial(timed, folder / "caches", TCSWEEP, "run"),
        yaml.safe_load((MOE / "spec.yaml").read_text()),
    )
    spec["kernel"] |= dict.fromkeys(("source", "setup", "reference"), str(MOE / "moe.py"))
    spec["axes"]["M"] = list(MOE_SIZES)
    spec["search"]["budget"] *= 10
    (folder / "long.yaml").write_text(yaml.safe_dump(spec))
    print(run(folder / "long.yaml", "--store", folder / "long")[1], flush=True)

    example = runpy.run_path(str(MOE / "moe.py"))
    for size in MOE_SIZES:
        given = example["setup"](0, size, *(spec["axes"][name] for name in ("E", "N", "K", "TOP")))
        del given["chosen"]
        winners = usual_winners[size], results.best_config("latest", folder / "long", M=size)
        usual, long = in_turns(
            lambda one, given=given: [partial(example["layer"], **given, **one)] * COPIES, *winners
        )
        print(
            f"M = {size}: {usual:.1f} µs, and {long:.1f} with ten times the budget, {usual / long - 1:+.1%}"
        )


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), f"with {len(os.sched_getaffinity(0))} cores", flush=True)
    for subject in sys.argv[1:] or ("matmul", "attention", "norm"):
        # In a process of its own, so that the last one's CUDA context does not share the GPU with a tuner.
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as apart:
            apart.submit(
                moe if subject == "moe" else partial(beside_autotune, subject), Path(scratch)
            ).result()
