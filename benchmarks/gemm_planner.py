"""The Hopper planner's choice beside the best point of the full grid, on shapes that its model has not seen.

    python benchmarks/gemm_planner.py [MxNxK...]

The grid is every tile, swap, cluster, multicast and split of K that the planner could choose. Each point is
timed briefly and checked against the f64 product. The quickest then take turns with the planner's choice.
"""

import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from gemm import burst
from tcsweep.kernels.axes import Shape
from tcsweep.kernels.hardware import Gpu
from tcsweep.kernels.toolchain.compiler import compile_cubin
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.gemm import wgmma
from tcsweep.kernels.workloads.gemm.layout import Layout
from tcsweep.kernels.workloads.gemm.wgmma_choice import candidates
from tcsweep.workers import proof
from tcsweep.workers.cuda import events
from tcsweep.workers.cuda.tools import Tools
from tcsweep.workers.cuda_device import CudaDevice
from tcsweep.workers.runners.gemm.launch import plan_launch
from tcsweep.workers.runners.gemm.matrices import Matrices, Replays

SHAPES = ("4x5120x5120", "48x2304x9216", "112x9728x2560", "448x3328x4352", "1280x6656x1664")
CHOICES = ("tile", "swap", "cluster", "multicast", "split_k", "split_in")
FINALISTS = 8
BRIEF_US = 500


class Grids(NamedTuple):
    plans: list[list[wgmma.HopperPlan]]  # for each shape; the first is the planner's
    cubins: dict[Any, bytes]


def build(shapes: Sequence[str], gpu: Gpu) -> Grids:
    grids = []
    for shape in shapes:
        axes = {"shape": str(Shape.parse(shape)), "input_type": "bf16", "instruction": "wgmma"}
        layout = Layout.of(WORKLOADS["gemm"].settings(axes), gpu)
        others = [wgmma.plan_of(layout, gpu, *one) for one in candidates(layout, gpu, {})]
        grids.append([wgmma.plan(layout, {}, gpu), *others])
    kernels = list({plan.kernel for plans in grids for plan in plans})
    with ThreadPoolExecutor() as pool:
        cubins = [cubin for cubin, _ in pool.map(compile_cubin, kernels)]
    return Grids(grids, dict(zip(kernels, cubins, strict=True)))


def table_line(tools: Tools, plans: list[wgmma.HopperPlan], cubins: dict[Any, bytes]) -> float:
    """Prints it, and returns the planner's share of the best speed."""
    layout = plans[0].layout
    matrices = Matrices(tools, layout, "normal", 1)

    def sampler(plan: wgmma.HopperPlan) -> Replays:
        function = tools.context.function(cubins[plan.kernel], "gemm", plan.dynamic_smem_bytes)
        launch, _ = plan_launch(tools.context, function, plan, {"grid_blocks": plan.blocks})
        return Replays(tools, matrices, launch, "burst")

    def brief_us(plan: wgmma.HopperPlan) -> float:
        matrices.poison()
        us = min(sampler(plan).sample(2))
        proof.verify({}, matrices.compare(), layout.tolerance)
        return us

    usual_us, events.SAMPLE_US["burst"] = events.SAMPLE_US["burst"], BRIEF_US
    finalists = [plans[0], *sorted(plans[1:], key=brief_us)[:FINALISTS]]
    events.SAMPLE_US["burst"] = usual_us
    time.sleep(events.REST_S)
    us = burst({str(index): sampler(plan) for index, plan in enumerate(finalists)}, layout.shape.m)
    best = min(us, key=us.__getitem__)

    def words(index: str) -> str:
        columns = finalists[int(index)].columns
        return f"{us[index]:.2f} µs: {' '.join(str(columns[name]) for name in CHOICES)}"

    share = us[best] / us["0"]
    print(f"| {layout.shape} | {len(plans) - 1} | {words('0')} | {words(best)} | {share:.3f} |", flush=True)
    return share


def measure(device: CudaDevice, grids: Grids) -> None:
    print(f"{device.card.gpu_name}; the settings are {', '.join(CHOICES)}\n")
    print("| Shape | Points | The planner's | The best | Share |\n|---|--:|---|---|--:|")
    shares = [table_line(device.tools, plans, grids.cubins) for plans in grids.plans]
    print(f"\nmean {statistics.fmean(shares):.3f}, least {min(shares):.3f}")


if __name__ == "__main__":
    card = CudaDevice()
    measure(card, build(sys.argv[1:] or SHAPES, card.analyst.gpu))
