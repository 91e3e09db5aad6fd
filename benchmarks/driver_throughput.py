"""How many rows a second one driver schedules and stores, and in how much memory.

    python benchmarks/driver_throughput.py [POINTS ...]

The points cost nothing: the cards are the tests' stand-ins, whose actors share the driver's cores.
"""

import os
import resource
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from tcsweep.orchestrator import cluster, run
from tcsweep.orchestrator.summary import summarise

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stand_in import StandIn, sweep_of

CARDS = 2
WARPS = 100  # a second axis, so that neither is very long


def measure(points: int) -> dict[str, float]:
    sweep = sweep_of(points // WARPS, axes={"warps_per_block": {"from": 1, "to": WARPS}})
    peaks = [0]
    threading.Thread(target=watch_memory, args=[peaks], daemon=True).start()
    with tempfile.TemporaryDirectory() as store, cluster(gpus=CARDS):
        cpu_before = time.process_time()
        done = run(sweep, store=store, device=StandIn(), progress=False)
        cpu_s = time.process_time() - cpu_before
        assert done.counts == {"ok": points}
        summarise(done)
    return {
        "seconds": done.times.sweep_s,
        "rows/s": points / done.times.sweep_s,
        "driver CPU µs/row": 1e6 * cpu_s / points,
        "driver peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "with Ray and actors MB": max(peaks) / 1e6,
    }


def watch_memory(peaks: list[int]) -> None:
    """Proportional set sizes, which count a shared page once."""
    while True:
        time.sleep(1)
        with suppress(psutil.Error):
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            peaks.append(sum(process.memory_full_info().pss for process in processes))


if __name__ == "__main__":
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} before the start")
    results = []
    for points in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        with ProcessPoolExecutor(1) as fresh:  # a process's peak memory never falls
            results.append(fresh.submit(measure, points).result())
        figures = ", ".join(f"{value:,.1f} {name}" for name, value in results[-1].items())
        print(f"{points:,} points: {figures}", flush=True)
    print(f"the last took {results[-1]['seconds'] / results[0]['seconds']:.1f} times as long as the first")
