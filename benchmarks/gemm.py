"""Our GEMM with its planner's choices beside torch and our cuBLAS row: in turns, cold, from graphs.

    python benchmarks/gemm.py [WORK...] [--types bf16,e4m3] [--instruction mma] [--csv FILE]
    python benchmarks/gemm.py --shapes 4096x4096x4096,16x512x512

Every contender's answer is checked against the f64 product first. Without torch, cuBLAS is the only rival.
"""

import argparse
import csv
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tcsweep.kernels.axes import Shape
from tcsweep.kernels.plan import Analysis
from tcsweep.kernels.point import Point
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.base import SETTLE_S, SUSTAIN_S
from tcsweep.workers import checks
from tcsweep.workers.cuda.run_context import RunContext
from tcsweep.workers.cuda_device import CudaDevice
from tcsweep.workers.runners.gemm import gemm_job
from tcsweep.workers.runners.harness import EventHarness, timers_for
from tcsweep.workers.runners.job import Job
from tcsweep.workers.timing import protocol as timing
from tcsweep.workers.timing.events import COOLDOWN_S, OUTLASTED_BLOCKS, EventTimer

# N and K of layers of Llama 3 8B, of Llama 3 70B over 8 cards, and of DeepSeek V3.
LAYERS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (1280, 8192), (8192, 1024)]
LAYERS += [(7168, 8192), (8192, 3584), (2112, 7168)]
LARGE = ["2048x2048x2048", "4096x4096x4096", "6144x6144x6144", "8192x8192x8192", "4096x14336x4096"]
LARGE += ["8192x4096x14336", "2560x2560x2560"]
EXPERTS = [(8, 28672, 4096), (8, 4096, 14336), (128, 1536, 2048), (128, 2048, 768), (32, 4096, 7168)]
WORKS = ("decode", "middle", "prefill", "large", "sustained", "grouped", "scaled", "other")
BURST_TURNS = 4
SHORT_RESTS_S = {128: 0.005, 2048: 0.025}  # up to so many rows, which draw less power
TURN_S = SUSTAIN_S / 2  # one swing of the power controller
HANDOVER_S = 0.2  # left out of a sustained turn, while the clock follows the change of kernel
STREAMED_BYTES = 100e6

InputSet = tuple[str, dict[str, Any]]  # its line in the table, and its axes


def cases(work: str, input_type: str) -> Iterator[InputSet]:
    def layers(m: int, name: str = "", **axes: str) -> Iterator[InputSet]:
        return ((f"{name}M = {m}", {"shape": f"{m}x{n}x{k}", **axes}) for n, k in LAYERS)

    for m in {"decode": (1, 16, 64, 128), "middle": (256, 512, 1024, 2048), "prefill": (4096,)}.get(work, ()):
        yield from layers(m)
    if work in ("large", "sustained"):
        mode = "sustained" if work == "sustained" else "burst"
        yield from ((mode, {"shape": shape, "mode": mode}) for shape in LARGE[:-1])
        yield f"{mode}, 2560³", {"shape": LARGE[-1], "mode": mode}
    if work == "grouped" and input_type == "bf16":
        for rows in (8, 64, 512):
            for groups, n, k in EXPERTS:
                yield (
                    f"{rows} rows a group",
                    {"shape": f"{rows * groups}x{n}x{k}", "groups": groups, "routing": "skewed"},
                )
    if work == "scaled" and input_type == "e4m3":
        for scaling in ("row", "block"):
            for m in (16, 4096):
                yield from layers(m, f"{scaling} scales, ", scaling=scaling)
    if work == "other":
        if input_type == "bf16":
            yield from (
                (f"4096³ {order}", {"shape": LARGE[1], "layout": order}) for order in ("nn", "nt", "tt")
            )
        yield "512×16×500000", {"shape": "512x16x500000"}


def verify(context: RunContext, analysis: Analysis, job: Job) -> None:
    checks.verify({}, next(EventHarness(context, analysis, job, {}).check()))


def measure(device: CudaDevice, point: Point, turns: int) -> dict[str, Any]:
    """Each contender's µs, with the planner's choices."""
    context, row, baseline = device.context, {"flags": []}, {"flags": []}
    analysis = device.builder.analyse(point, row)
    layout, mode = analysis.plan.layout, analysis.settings["mode"]
    axes = {name: value for name, value in point.axes.items() if name != "overlap"} | {
        "instruction": "cublas"
    }
    library = device.builder.analyse(WORKLOADS["gemm"].point(axes), baseline)
    jobs = {"cublas": gemm_job(context, library, baseline), "ours": gemm_job(context, analysis, row)}
    for job in jobs.values():
        verify(context, analysis, job)
    if find_spec("torch"):
        from gemm_torch import TorchJob

        try:
            verify(context, library, TorchJob(context, library, is_checked=True))
            jobs["torch"] = TorchJob(context, library)
        except RuntimeError as refusal:
            print(f"torch refuses {dict(point.axes)}: {str(refusal).splitlines()[0]}")
    samplers = dict(zip(jobs, timers_for(context, analysis, list(jobs.values())), strict=True))
    rows = layout.shape.m / layout.groups
    us = burst(samplers, rows) if mode == "burst" else sustained(samplers, turns)
    choices = ("tile", "swap", "warps_per_block", "cluster", "multicast", "split_k", "split_in")
    return (
        {
            "torch": None,
            **us,
            "tflops": layout.flops / us["ours"] / 1e6,
            "bytes": layout.traffic_bytes,
            "rows": rows,
        }
        | {name: row.get(name) for name in choices}
        | {"cublas_flags": " ".join(baseline["flags"])}
    )


def in_turns(names: list[str], count: int) -> list[str]:
    """Forwards and backwards in turn, so that a drift favours nobody."""
    return [name for turn in range(count) for name in (names if turn % 2 else names[::-1])]


def burst(samplers: dict[str, EventTimer], rows: float) -> dict[str, float]:
    times = defaultdict(list)
    for name in in_turns(list(samplers), BURST_TURNS):
        time.sleep(next((rest_s for most, rest_s in SHORT_RESTS_S.items() if rows <= most), COOLDOWN_S))
        samplers[name].warm_up(None)
        times[name] += samplers[name].sample(2)
    return {name: statistics.median(found) for name, found in times.items()}


def sustained(samplers: dict[str, EventTimer], turns: int) -> dict[str, float]:
    for sampler in samplers.values():  # whose first rounds may have rests in them
        for _ in range(1 + OUTLASTED_BLOCKS):
            sampler.sample(timing.FIRST_SAMPLES)
    timing.for_seconds(samplers["cublas"], SETTLE_S / 6)  # after the first shape the card is hot already
    times = defaultdict(list)
    for name in in_turns(list(samplers), turns):
        timing.for_seconds(samplers[name], HANDOVER_S)
        times[name] += timing.for_seconds(samplers[name], TURN_S)
    return {name: statistics.fmean(found) for name, found in times.items()}


def table_line(name: str, found: list[dict[str, Any]], bandwidth_gb_per_s: float) -> str:
    def mean_and_least(ratios: list[tuple[float, str]]) -> str:
        if not ratios:
            return " | "
        least, shape = min(ratios)
        return f"{statistics.geometric_mean(ratio for ratio, _ in ratios):.3f} | {least:.3f} at {shape}"

    ours = [(min(one["cublas"], one["torch"] or one["cublas"]) / one["ours"], one["shape"]) for one in found]
    baseline = [(one["torch"] / one["cublas"], one["shape"]) for one in found if one["torch"]]
    streamed = [one["bytes"] / one["ours"] / 1e3 for one in found if one["bytes"] >= STREAMED_BYTES]
    share = f"{min(streamed) / bandwidth_gb_per_s:.0%}" if streamed and found[0]["rows"] <= 128 else ""
    return f"| {name} | {mean_and_least(ours)} | {share} | {mean_and_least(baseline)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)}; by default all")
    parser.add_argument("--types", type=lambda text: text.split(","), default="bf16,e4m3")
    parser.add_argument("--shapes", type=lambda text: text.split(","), default=[])
    parser.add_argument("--instruction", default="wgmma")
    parser.add_argument("--overlap", action="store_true", help="of our launches, which the rivals' never do")
    parser.add_argument("--turns", type=int, default=2, help="of each contender, in sustained mode")
    parser.add_argument("--csv", type=Path, help="for every shape's times and choices")
    options = parser.parse_args()

    lines, device = defaultdict(list), CudaDevice()
    for input_type in options.types:
        own = [(shape, {"shape": shape}) for shape in options.shapes]
        works = options.works or (() if own else WORKS)
        for name, axes in own + [case for work in works for case in cases(work, input_type)]:
            axes |= {"shape": str(Shape.parse(axes["shape"])), "input_type": input_type}
            axes |= {"overlap": True} if options.overlap else {}
            lines[f"{input_type}, {name}"].append(
                WORKLOADS["gemm"].point(axes | {"instruction": options.instruction})
            )
    device.prepare([point for points in lines.values() for point in points])

    print(f"{device.card.gpu_name}, {device.card.power_limit_w} W, driver {device.card.driver_version}\n")
    print("| Work | Over the rival | Worst | Least share of the bandwidth | cuBLAS over torch | Worst |")
    print("|---|--:|---|--:|--:|---|")
    records = []
    for name, points in lines.items():
        found = [
            {"work": name, "shape": one.axes["shape"], **measure(device, one, options.turns)}
            for one in points
        ]
        print(table_line(name, found, device.builder.gpu.bandwidth_gb_per_s), flush=True)
        records += found
        if options.csv:
            with options.csv.open("w", newline="") as file:
                writer = csv.DictWriter(file, list(records[0]))
                writer.writeheader()
                writer.writerows(records)


if __name__ == "__main__":
    main()
