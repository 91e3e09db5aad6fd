"""What share of the time, from first point to last row, the driver keeps its cards busy.

    python benchmarks/card_utilisation.py [CARDS [MILLISECONDS_A_POINT [SECONDS]]]

The cards are the tests' stand-ins, which sleep through a point.
"""

import os
import sys
import tempfile
from pathlib import Path

from tcsweep.orchestrator import cluster, run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stand_in import StandIn, sweep_of


def main(cards: float = 16, point_ms: float = 50, seconds: float = 20) -> None:
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} before the start")
    point_s = point_ms / 1000
    points = round(cards * seconds / point_s)
    with tempfile.TemporaryDirectory() as store, cluster(gpus=int(cards)):
        done = run(sweep_of(points), store=store, device=StandIn(point_s=point_s), progress=False)
    assert done.counts == {"ok": points} and len(done.cards) == cards
    times = done.times
    print(
        f"{cards:g} cards, {points:,} points of {point_ms:g} ms in {times.sweep_s:.2f} s: "
        f"busy {points * point_s / cards / times.sweep_s:.1%} by the points' nominal time, "
        f"{times.measuring_s / times.sweep_s:.1%} by the actors' clocks, which count a late wake-up as work"
    )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
