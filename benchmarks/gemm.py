"""Our GEMMs beside cuBLAS, interleaved in one process, on the same matrices and under the same protocol.

    python benchmarks/gemm.py [--instructions wgmma,mma,torch] [--types bf16,e4m3] [--shapes 4096x4096x4096]

Every contender's answer is checked against the f64 product first. `torch` is torch.matmul, where installed.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

from tcsweep.kernels.axes import Shape
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.base import SETTLE_S, SUSTAIN_S
from tcsweep.kernels.workloads.gemm.layout import Layout
from tcsweep.workers import proof, timing
from tcsweep.workers.cuda import events
from tcsweep.workers.cuda_device import CudaDevice
from tcsweep.workers.runners.gemm.launch import Launch, Matrices, cublas_launch, own_launch

SHAPES = "2048x2048x2048,4096x4096x4096,6144x6144x6144,8192x8192x8192,4096x14336x4096,8192x4096x14336"
BURST_TURNS = 6
HANDOVER_S = 0.3  # left out of a sustained turn, while the clock follows the change of kernel

Runs = dict[str, Callable[[], None]]


def torch_launch(matrices: Matrices) -> Launch:
    import torch

    layout, (m, n, k) = matrices.layout, matrices.layout.shape
    dtype = {"f16": torch.float16, "bf16": torch.bfloat16}[layout.input_type]

    def views(buffer: object, size: int, rows: int, columns: int, stride: int) -> dict[int, torch.Tensor]:
        copies = torch.from_dlpack(buffer).split(size)
        return {copy.data_ptr(): copy.view(dtype).view(-1, stride)[:rows, :columns] for copy in copies}

    a = views(matrices.a, layout.a_bytes, m, k, layout.stride)
    b = {at: view.T for at, view in views(matrices.b, layout.b_bytes, n, k, layout.stride).items()}
    d = views(matrices.d, layout.d_bytes, m, n, layout.d_stride)
    return lambda a_at, b_at, d_at: torch.matmul(a[a_at], b[b_at], out=d[d_at])


def contenders(device: CudaDevice, names: list[str], axes: dict[str, object]) -> tuple[Layout, Runs]:
    workload = WORKLOADS["gemm"]
    layout = Layout.of(workload.settings(axes), device.analyst.gpu)
    matrices, runs = Matrices(device.tools, layout, "normal", 1), {}
    for name in names:
        row = {}
        if name == "cublas":
            launch = cublas_launch(device.tools, matrices, row)
        elif name == "torch":
            launch = torch_launch(matrices)
        else:
            analysis = device.analyst.analyse(workload.point(axes | {"instruction": name}), row)
            launch, _ = own_launch(device.tools, analysis, row)
        matrices.poison()
        matrices.run(launch)
        proof.verify(row, matrices.compare(), layout.tolerance)
        runs[name] = partial(matrices.run, launch)
    return layout, runs


def turns(names: list[str], count: int) -> list[str]:
    """Forwards and backwards in turn, so that a drift favours nobody."""
    return [name for turn in range(count) for name in (names if turn % 2 else names[::-1])]


def burst(device: CudaDevice, runs: Runs) -> dict[str, float]:
    times = {name: [] for name in runs}
    for name in turns(list(runs), BURST_TURNS):
        sampler = events.EventSampler(device.tools, runs[name], "burst")
        time.sleep(events.REST_S)
        times[name].append(statistics.median(timing.collect(sampler, "burst")))
    return {name: statistics.median(found) for name, found in times.items()}


def sustained(device: CudaDevice, runs: Runs, settle_s: float, count: int) -> dict[str, float]:
    samplers = {name: events.EventSampler(device.tools, run, "sustained") for name, run in runs.items()}
    for sampler in samplers.values():
        timing.for_seconds(sampler, settle_s / len(runs))
    times = {name: [] for name in runs}
    for name in turns(list(runs), count):
        timing.for_seconds(samplers[name], HANDOVER_S)
        times[name] += timing.for_seconds(samplers[name], SUSTAIN_S)
    return {name: statistics.fmean(found) for name, found in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    defaults = {"instructions": "wgmma", "types": "bf16", "modes": "burst,sustained", "shapes": SHAPES}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=lambda text: text.split(","), default=default)
    parser.add_argument("--turns", type=int, default=2, help="of each contender, in sustained mode")
    options = parser.parse_args()
    device, names = CudaDevice(), ["cublas", *options.instructions]
    print(f"{device.card.gpu_name}, {device.card.power_limit_w} W, driver {device.card.driver_version}")
    for input_type in options.types:
        for mode in options.modes:
            print(
                f"\n| {input_type}, {mode} | " + " | ".join(names) + " |\n" + "|---" * (len(names) + 1) + "|"
            )
            ratios = {name: [] for name in options.instructions}
            for index, shape in enumerate(map(Shape.parse, options.shapes)):
                layout, runs = contenders(device, names, {"shape": str(shape), "input_type": input_type})
                # After the first shape the card is hot already.
                settle_s = SETTLE_S if index == 0 else SETTLE_S / 3
                us = (
                    burst(device, runs)
                    if mode == "burst"
                    else sustained(device, runs, settle_s, options.turns)
                )
                cells = {name: f"{layout.flops / us[name] / 1e6:.0f}" for name in names}
                for name, found in ratios.items():
                    found.append(us["cublas"] / us[name])
                    cells[name] += f" ({found[-1]:.3f})"
                print(f"| {'×'.join(map(str, shape))} | " + " | ".join(cells.values()) + " |", flush=True)
            means = (f"{statistics.geometric_mean(found):.3f}" for found in ratios.values())
            print("| geometric mean | | " + " | ".join(means) + " |")


if __name__ == "__main__":
    main()
