"""A search's winners beside the best points of the whole grid, on one Hopper card and without Ray.

    python benchmarks/search_gpu.py gemm GRID.parquet       six shapes, 16 points each
    python benchmarks/search_gpu.py triton GRID.parquet     the Triton example, 60 points
    python benchmarks/search_gpu.py gemm GRID.parquet --replay 20

The grid is measured first, in a random order, and saved as Parquet or CSV. Then the search runs on the card,
with no memory of the grid, and each winner takes turns with the grid's three best points. `--seconds` cuts
the grid short so that the whole fits. `--replay` needs no card: it runs that many seeds over a saved grid.
"""

import argparse
import json
import os
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import pandas as pd
from tcsweep.kernels.point import Point
from tcsweep.sweeps import Sweep
from tcsweep.workers.device import DeviceFault

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from replay import card_named, replay, row_of

Row = dict[str, Any]

ROOT = Path(__file__).parents[1]
REST_S = 0.01  # in place of a burst's usual rest, for the grid and the search alike
ROUNDS = 5
KEPT = (
    "point_id",
    "gpu_name",
    "gpu_model",
    "status",
    "reason",
    "verified",
    "tflops",
    "time_us",
    "sm_clock_mhz",
)

SHAPES = (
    "24x3584x9472",
    "96x10240x4096",
    "320x5376x4096",
    "768x2560x4864",
    "1536x3072x3072",
    "2816x4608x2048",
)
GEMM = {
    "instruction": "wgmma",
    "input_type": "bf16",
    "shape": SHAPES,
    "tile": [f"{m}x{n}x64" for m in (64, 128, 256) for n in (32, 64, 96, 128, 192, 256)],
    "stages": [2, 3, 4, 6, 8],
    "cluster": [1, 2],
}
TRITON = {
    "BM": [32, 64, 128, 256],
    "BN": [32, 64, 128, 256],
    "BK": [16, 32, 64, 128],
    "STAGES": [1, 2, 3, 4, 5],
    "warps_per_block": [4, 8],
}
# What would spill takes Triton many seconds to compile, and what passes the shared memory cannot run.
TRITON_FITS = ["BM * BN <= 4096 * warps_per_block", "2 * (BM + BN) * BK * STAGES <= 227 * 1024"]


def sweeps(part: str, seed: int = 0) -> tuple[Sweep, Sweep]:
    """The grid and its search."""
    if part == "gemm":
        spec = {"name": "gemm-search", "workload": "gemm", "axes": GEMM}
        search = {"over": ["tile", "stages", "cluster"], "budget": 16}
    else:
        spec = Sweep.load(ROOT / "examples/triton/spec.yaml", ["M=2048", "N=4096", "K=2048"]).to_data()
        spec |= {"axes": spec["axes"] | TRITON, "where": TRITON_FITS}
        search = {"over": list(TRITON), "budget": 60}
    return Sweep.from_data(spec), Sweep.from_data(spec | {"search": search | {"seed": seed}})


@dataclass
class Bench:
    device: Any
    deadline: float

    def measure(self, point: Point) -> Row:
        """As in an actor, an error that leaves the card usable is the point's outcome."""
        try:
            self.device.ready(point)
            return self.device.measure(point)
        except DeviceFault:
            raise
        except Exception as error:
            return {"status": getattr(error, "status", "failed"), "reason": str(error)}

    def grid(self, grid: Sweep, search: Sweep, reserved_rows: int) -> Iterator[Row]:
        """A kernel's points stay together, and the kernels come in a random order."""
        kernels = defaultdict(list)
        for point in grid.points():
            kernels[tuple(map(point.axes.get, search.search.over))].append(point)
        points = [
            point for one in random.Random(0).sample(list(kernels.values()), len(kernels)) for point in one
        ]
        defaults = [search.point(one.axes) for one in search.problems.by_id.values() if one.default == {}]
        self.device.prepare(defaults + points)
        seconds = []
        for done, point in enumerate(defaults + points):
            if (
                time.monotonic() + reserved_rows * median(seconds[-200:] if len(seconds) > 50 else [0])
                > self.deadline
            ):
                print(f"OUT OF TIME: the grid lacks {len(defaults + points) - done} points")
                return
            with suppress(Exception):  # `measure` meets it again
                self.device.ready(point)
            began = time.monotonic()
            row = row_of(point, self.measure(point), self.device.card)
            seconds += [time.monotonic() - began] * (row["status"] == "ok")
            kept = {name: row.get(name) for name in KEPT} | {"status": str(row["status"])}
            yield kept | {"problem_id": search.problems.id_of(point.axes), "axes": json.dumps(point.axes)}


def winners(rows: Sequence[Row]) -> dict[str, str]:
    """Each problem's point with the best median over its turns."""
    turns = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.get("turn") and row["status"] == "ok":
            turns[row["problem_id"]][row["point_id"]].append(row["tflops"])
    return {key: max(rates, key=lambda point: median(rates[point])) for key, rates in turns.items()}


def replayed(part: str, rows: Sequence[Row], seeds: int) -> None:
    """A point that the grid lacks is free. One row decides here, so the grid's best had some luck."""
    measured, shares = {row["point_id"]: row for row in rows}, defaultdict(list)
    card, lacking = card_named(rows[0]["gpu_name"], rows[0]["gpu_model"]), {"status": "infeasible"}
    for seed in range(seeds):
        search = sweeps(part, seed)[1]
        found = winners(replay(search, lambda point: dict(measured.get(point.id, lacking)), card))
        for key, point_id in found.items():
            best = max(row["tflops"] for row in rows if row["problem_id"] == key and row["status"] == "ok")
            shares[key].append(measured[point_id]["tflops"] / best)
    for key, name in search.problems.names().items():
        sound = sum(row["problem_id"] == key and row["status"] == "ok" for row in rows)
        print(
            f"replayed {name or part}: {sound} points; over {seeds} seeds mean {fmean(shares[key]):.1%}, "
            f"least {min(shares[key]):.1%}, {sum(share >= 0.97 for share in shares[key])} reach 97%"
        )


def on_the_card(part: str, path: Path, bench: Bench) -> None:
    grid, search = sweeps(part)
    rows: list[Row] = []
    try:
        for row in bench.grid(grid, search, search.expected_rows() + 4 * ROUNDS * len(search.problems.by_id)):
            rows.append(row)
            if len(rows) % 50 == 0:
                save(rows, path)
    finally:
        save(rows, path)
    statuses = dict(Counter(row["status"] for row in rows))
    print(f"{bench.device.card.gpu_name}: {len(rows)} points, {statuses}")

    # Kernels that a shortened grid left out would wait behind its compiles.
    points = {row["point_id"]: search.point(json.loads(row["axes"])) for row in rows}
    lacking = {"status": "infeasible"}
    searched = replay(
        search, lambda one: bench.measure(one) if one.id in points else lacking, bench.device.card
    )
    for key, winner in winners(searched).items():
        sound = [row for row in rows if row["problem_id"] == key and row["status"] == "ok"]
        leaders = [row["point_id"] for row in sorted(sound, key=lambda row: -row["tflops"])[:3]]
        rates = in_turns(list(dict.fromkeys([winner, *leaders])), lambda one: bench.measure(points[one]))
        tried = len({row["step"] for row in searched if row["problem_id"] == key} - {None})
        values = [points[winner].axes.get(name) for name in search.search.over]
        print(
            f"{search.problems.names()[key] or part}: {tried} of {len(sound)} points gave {values}, "
            f"{rates[winner]:.1f} TFLOP/s, "
            f"{rates[winner] / max(map(rates.get, leaders)):.1%} of the grid's best"
        )


def in_turns(ids: list[str], measure: Callable[[str], Row]) -> dict[str, float]:
    rates = defaultdict(list)
    for turn in range(ROUNDS):
        for one in ids[turn % len(ids) :] + ids[: turn % len(ids)]:
            rates[one].append(measure(one).get("tflops") or 0)
    return {one: median(values) for one, values in rates.items()}


def save(rows: Sequence[Row], path: Path) -> None:
    frame = pd.DataFrame(rows)
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)


def load(path: Path) -> list[Row]:
    ids = dict.fromkeys(("point_id", "problem_id"), str)
    frame = pd.read_csv(path, dtype=ids) if path.suffix == ".csv" else pd.read_parquet(path)
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def open_card() -> Any:
    from tcsweep.workers.cuda_device import CudaDevice
    from tcsweep.workers.timing import events

    events.COOLDOWN_S = REST_S
    return CudaDevice()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("gemm", "triton"))
    parser.add_argument("grid", type=Path)
    parser.add_argument("--seconds", type=float, default=100)
    parser.add_argument("--replay", type=int, metavar="SEEDS")
    asked, began = parser.parse_args(), time.monotonic()
    if asked.replay:
        replayed(asked.part, load(asked.grid), asked.replay)
        return
    asked.grid.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    on_the_card(asked.part, asked.grid, Bench(open_card(), began + asked.seconds))
    print(f"{time.monotonic() - began:.0f} s in all")
    os._exit(0)  # without the compiles of a shortened grid


if __name__ == "__main__":
    main()
