"""Python functions, beside the plain ways to time and to tune them.

    python benchmarks/functions.py graph       torch.matmul's row beside a replayed CUDA graph, in turns
    python benchmarks/functions.py linear      cuBLAS's rows of decode shapes beside `F.linear`, likewise
    python benchmarks/functions.py autotune    the Triton example's 48 points beside triton.autotune

Each tuner runs in a new process with empty caches, and then in another with those caches. Its clock starts
when the card is open and Triton has built an empty kernel, for tcsweep in its compiling process too.
"""

import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import torch
import triton
from gemm import LAYERS
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.sweeps import Sweep
from tcsweep.workers.cuda_device import CudaDevice
from tcsweep.workers.python.dry_run import nothing

EXAMPLE = Path(__file__).parents[1] / "examples/triton"
SWEEP = Sweep.load(EXAMPLE / "spec.yaml")
CHOICES = ("BM", "BN", "BK", "STAGES", "warps_per_block")
ROUNDS = 5
COLD_BYTES = 2**30


def matrix(rows: int, columns: int) -> torch.Tensor:
    return torch.randn(rows, columns, dtype=torch.bfloat16, device="cuda")


def replayed_us(calls: list[partial]) -> float:
    """One graph of all the calls, after the rest that a burst of ours has."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        calls[0]()
    with torch.cuda.graph(graph, stream=stream):
        for call in calls:
            call()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
    time.sleep(0.1)
    graph.replay()
    marks[0].record()
    for mark in marks[1:]:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return 1e3 * statistics.median(marks[i].elapsed_time(marks[i + 1]) for i in range(3)) / len(calls)


def graph() -> None:
    device = CudaDevice()
    print(device.card.gpu_name)
    for m, n, k, copies in ((4096, 4096, 4096, 11), (16, 4096, 4096, 64)):
        point = next(Sweep.load(EXAMPLE / "torch.yaml", [f"M={m}", f"N={n}", f"K={k}"]).points())
        calls = [partial(torch.matmul, matrix(m, k), matrix(n, k).T, out=matrix(m, n)) for _ in range(copies)]
        turns = [(device.measure(point)["time_us"], replayed_us(calls)) for _ in range(ROUNDS)]
        ours, plain = map(statistics.median, zip(*turns, strict=True))
        print(f"{m}x{n}x{k} cold: {ours:.2f} us, plain graph {plain:.2f} us, {ours / plain - 1:+.1%}")


def linear() -> None:
    device = CudaDevice()
    print(device.card.gpu_name)
    for m, (n, k) in product((1, 16), LAYERS):
        point = WORKLOADS["gemm"].point(
            {"instruction": "cublas", "shape": f"m{m}n{n}k{k}", "input_type": "bf16"}
        )
        weights = [matrix(n, k) for _ in range(max(8, COLD_BYTES // (2 * n * k)))]
        calls = [partial(torch.nn.functional.linear, matrix(m, k), one) for one in weights]
        row, plain = device.measure(point), replayed_us(calls)
        ours = f"{row['time_us']:.2f} us at {row['sm_clock_mhz']:.0f} MHz"
        print(f"{m}x{n}x{k}: {ours}, F.linear {plain:.2f} us, {row['time_us'] / plain - 1:+.1%}")


def start_triton() -> None:
    """Its first launch builds the driver's bindings, whatever the kernel."""
    triton.jit(nothing)[(1,)](torch.zeros(1, device="cuda"))


def by_tcsweep() -> tuple[float, list[int]]:
    device, points = CudaDevice(), list(SWEEP.points())
    device.context.helpers.built.result()
    start_triton()
    # This starts the process that compiles ahead, and has no Triton kernel of its own.
    device.prepare([idle := next(Sweep.load(EXAMPLE / "torch.yaml").points())])
    while not device._precompiler._claim(idle).exists():
        time.sleep(0.01)
    began = time.perf_counter()
    device.prepare(points)
    times = []
    for point in points:
        device.ready(point)
        row = device.measure(point)
        assert row["verified"], row
        times.append(row["time_us"])
    best = SWEEP.expansion.workload.settings(points[times.index(min(times))].axes)
    return time.perf_counter() - began, [best[name] for name in CHOICES]


def by_autotune() -> tuple[float, list[int]]:
    example, (m, n, k) = runpy.run_path(str(EXAMPLE / "matmul.py")), (SWEEP.axes[name][0] for name in "MNK")
    configs = [
        triton.Config({name: one[name] for name in CHOICES[:3]}, one["warps_per_block"], one["STAGES"])
        for one in (SWEEP.expansion.workload.settings(point.axes) for point in SWEEP.points())
    ]
    tuned, a, b, d = (
        triton.autotune(configs, ["M"])(example["product"]),
        matrix(m, k),
        matrix(n, k),
        matrix(m, n),
    )
    start_triton()
    began = time.perf_counter()
    tuned[lambda tile: example["grid"](m, n, tile["BM"], tile["BN"])](a, b, d, m, n, k, BAND=example["BAND"])
    torch.cuda.synchronize()
    best = tuned.best_config
    return time.perf_counter() - began, [*best.kwargs.values(), best.num_stages, best.num_warps]


def autotune() -> None:
    print(torch.cuda.get_device_name(), f"with {len(os.sched_getaffinity(0))} cores")
    winners = {}
    for tuner in ("by_tcsweep", "by_autotune"):
        with tempfile.TemporaryDirectory() as caches:
            env = os.environ | dict.fromkeys(("TRITON_CACHE_DIR", "TCSWEEP_CACHE_DIR"), caches)
            for state in ("cold", "warm"):
                began = time.perf_counter()
                seconds, winners[tuner] = json.loads(
                    subprocess.check_output([sys.executable, __file__, tuner], env=env)
                )
                whole = f"{time.perf_counter() - began:.1f} s with start-up"
                print(f"{tuner}, {state}: {seconds:.1f} s ({whole}), winner {winners[tuner]}", flush=True)

    by_triton, (m, n, k) = (
        runpy.run_path(str(EXAMPLE / "matmul.py"))["by_triton"],
        (SWEEP.axes[name][0] for name in "MNK"),
    )
    buffers = [(matrix(m, k), matrix(n, k), matrix(m, n), m, n, k) for _ in range(10)]
    calls = [
        [partial(by_triton, *some, **dict(zip(CHOICES, winner, strict=True))) for some in buffers]
        for winner in winners.values()
    ]
    ours, theirs = map(statistics.median, zip(*(map(replayed_us, calls) for _ in range(ROUNDS)), strict=True))
    print(f"the winners in a plain graph, in turns: ours {ours:.1f} us, autotune's {theirs:.1f} us")


if __name__ == "__main__":
    if (result := globals()[sys.argv[1]]()) is not None:
        print(json.dumps(result))
