"""Python functions, beside the plain ways to time them.

python benchmarks/functions.py graph       torch.matmul's row beside a replayed CUDA graph, in turns
python benchmarks/functions.py linear      cuBLAS's rows of decode shapes beside `F.linear`, likewise
"""

import statistics
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import torch
from gemm import LAYERS
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.sweeps import Sweep
from tcsweep.workers.cuda_device import CudaDevice

EXAMPLE = Path(__file__).parents[1] / "examples/triton"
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


if __name__ == "__main__":
    globals()[sys.argv[1]]()
