"""What the proof does to the time of a right kernel: its row beside plain launches in a row, in turns.

    python benchmarks/own_kernels.py [burst|sustained [KERNEL...]]

The plain launches reuse one set of buffers, which nothing puts back or checks.
"""

import statistics
import sys
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import cupy
from tcsweep.kernels.point import Point
from tcsweep.sweeps import Sweep
from tcsweep.workers.cuda_device import CudaDevice
from tcsweep.workers.runners.custom import custom_job
from tcsweep.workers.timing.events import SAMPLE_US, EventTimer, Marks, Span

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from measuring import own_points

ROOT = Path(__file__).parents[1]
STREAM = """
extern "C" __global__ void k(const float4* x, float4* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float4 sum = {};
  for (int part = 0; part < PARTS; part++) {
    const float4 v = x[part * gridDim.x * blockDim.x + i];
    sum.x += v.x, sum.y += v.y, sum.z += v.z, sum.w += v.w;
  }
  y[i] = sum;
}"""


def stream(mode: str, read_kib: int, parts: int) -> Point:
    size = 256 * read_kib
    arguments = [
        {"name": "x", "type": "f32", "size": size, "fill": "uniform"},
        {"name": "y", "type": "f32", "size": size // parts, "output": True},
    ]
    axes, grid = {"PARTS": parts, "mode": mode}, size // parts // 1024
    return own_points(STREAM, arguments, "x.reshape(-1, y.size).sum(0)", axes, grid=grid, block=256)[0]


def kernels(mode: str) -> dict[str, Point]:
    def first(spec: str, *axes: str) -> Point:
        return next(Sweep.load(ROOT / spec, [*axes, f"mode={mode}"]).points())

    product = partial(first, "tests/cases/skips-work-on-repeat/spec.yaml", "QUEUE=0")
    return {
        "chains, 4 warps": first("examples/chains.yaml"),
        "chains, 16 warps": first("examples/chains.yaml", "ILP=4", "warps_per_block=16"),
        **{f"product {size}": product(f"SIZE={size}") for size in (256, 1024, 2048)},
        **{f"copy {kib} KiB": stream(mode, kib, 1) for kib in (4, 1024, 4096, 16384, 65536)},
        **{f"sum {kib} KiB": stream(mode, kib, 16) for kib in (16384, 131072)},
    }


class PlainLaunches:
    """For the event timer."""

    def __init__(self, device: CudaDevice, point: Point) -> None:
        analysis = device.builder.analyse(point, row := {})
        self._job, self._series = custom_job(device.context, analysis, row), {}
        filled = self._job.cases[0].values
        self._buffers = {
            one.name: filled.get(one.name, cupy.empty(one.bytes, "u1")) for one in self._job.arrays
        }

    def arrange(self, wanted: int) -> int:
        return wanted

    def prepare(self, counts: Collection[int]) -> None:
        for count in set(counts) - self._series.keys():
            self._series[count] = self._job.bind([self._buffers] * count)

    def queue(self, counts: Sequence[int], span: Span) -> list[Marks]:
        return [span(self._series[count].launch) for count in counts]


def plain_us(device: CudaDevice, point: Point, mode: str) -> float:
    launches = PlainLaunches(device, point)
    launch_us = min(EventTimer(device.context, launches, SAMPLE_US[mode], mode).sample(2))
    return EventTimer(device.context, launches, launch_us, mode).run(None)["time_us"]


def main(mode: str = "burst", *names: str) -> None:
    device, turns = CudaDevice(), range(3 if mode == "burst" else 1)
    print(
        f"{device.card.gpu_name}, {mode}\n\n| Kernel | Plain, µs | Proved, µs | Change |\n|---|--:|--:|--:|"
    )
    for name, point in kernels(mode).items():
        if not names or name in names:
            pairs = [(plain_us(device, point, mode), device.measure(point)["time_us"]) for _ in turns]
            plain, proved = map(statistics.median, zip(*pairs, strict=True))
            print(f"| {name} | {plain:.2f} | {proved:.2f} | {proved / plain - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
