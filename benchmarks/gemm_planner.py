"""The Hopper planner's choice beside the best point of the full grid, on shapes that its model has not seen.

    python benchmarks/gemm_planner.py [MxNxK...]

The grid is every tile, swap, cluster, multicast and split of K that the planner could choose. Each point is
timed briefly and checked against the f64 product. The quickest then take turns with the planner's choice.
"""

import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from gemm import burst, verify
from tcsweep.kernels.axes import Shape
from tcsweep.kernels.plan import Analysis
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.gemm import hopper
from tcsweep.kernels.workloads.gemm.hopper import skinny
from tcsweep.kernels.workloads.gemm.hopper.choice import Tuning, candidates
from tcsweep.workers.cuda_device import CudaDevice
from tcsweep.workers.runners.gemm import gemm_job
from tcsweep.workers.runners.harness import EventHarness, timers_for
from tcsweep.workers.runners.job import Job
from tcsweep.workers.timing.events import COOLDOWN_S

SHAPES = ("4x5120x5120", "48x2304x9216", "112x9728x2560", "448x3328x4352", "1280x6656x1664")
CHOICES = ("tile", "swap", "cluster", "multicast", "split_k", "split_in")
FINALISTS = 8


def grid(device: CudaDevice, shape: str) -> list[Analysis]:
    """The first is the planner's."""
    axes = {"shape": str(Shape.parse(shape)), "input_type": "bf16", "instruction": "wgmma"}
    chosen, gpu = device.builder.analyse(WORKLOADS["gemm"].point(axes), {}), device.builder.gpu
    layout = chosen.plan.layout
    plans = [hopper.plan_of(layout, gpu, *one, 0) for one in candidates(layout, gpu, Tuning())]
    plans += [skinny.plan_of(layout, gpu, one) for one in skinny.candidates(layout, Tuning())]
    builds = [device.builder.build(plan.kernel) for plan in plans]
    others = (
        replace(chosen, plan=plan, binary=one.result()[0]) for plan, one in zip(plans, builds, strict=True)
    )
    return [chosen, *others]


def table_line(device: CudaDevice, plans: list[Analysis]) -> float:
    """Prints it, and returns the planner's share of the best speed."""
    context, layout = device.context, plans[0].plan.layout

    def job(one: Analysis) -> Job:
        return gemm_job(context, one, {"max_blocks_per_sm": 1})

    def brief_us(one: Analysis) -> float:
        verify(context, one, job(one))
        harness = EventHarness(context, one, job(one), {})
        return harness.timer(harness.try_out()).sample(1)[0]

    finalists = [plans[0], *sorted(plans[1:], key=brief_us)[:FINALISTS]]
    timers = timers_for(context, plans[0], list(map(job, finalists)))
    time.sleep(COOLDOWN_S)
    us = burst({str(index): timer for index, timer in enumerate(timers)}, layout.shape.m)
    best = min(us, key=us.__getitem__)

    def words(index: str) -> str:
        columns = finalists[int(index)].plan.columns
        return f"{us[index]:.2f} µs: {' '.join(str(columns.get(name)) for name in CHOICES)}"

    share = us[best] / us["0"]
    print(f"| {layout.shape} | {len(plans) - 1} | {words('0')} | {words(best)} | {share:.3f} |", flush=True)
    return share


def measure(device: CudaDevice, shapes: Sequence[str]) -> None:
    print(f"{device.card.gpu_name}; the settings are {', '.join(CHOICES)}\n")
    print("| Shape | Points | The planner's | The best | Share |\n|---|--:|---|---|--:|")
    shares = [table_line(device, grid(device, shape)) for shape in shapes]
    print(f"\nmean {statistics.fmean(shares):.3f}, least {min(shares):.3f}")


if __name__ == "__main__":
    measure(CudaDevice(), sys.argv[1:] or SHAPES)
