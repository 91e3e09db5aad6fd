"""The time and peak memory of the commands that read a store, each as a fresh process, on made-up rows.

python benchmarks/reading.py [--rows 10000000] [--keep DIR] [--only WORD]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

TCSWEEP = Path(sys.executable).with_name("tcsweep")
GROUP_BY = "SELECT gpu_name, instruction, ilp, count(*), max(tflops) FROM results GROUP BY ALL"
PART_ROWS = 5_000
SHAPES = {"points": (1, 1), "cards": (64, 5)}  # cards, and repeats of each point on each


def make(store: Path, rows: int, cards: int, repeats: int) -> None:
    """The runs `a` and `b`, with half of the rows each. In `b`, one point in ten is 8% slower."""
    import numpy as np
    import pyarrow as pa
    from tcsweep.results.store.part import encode
    from tcsweep.results.store.schema import SCHEMA_VERSION, arrow_schema

    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from synthetic import card, gemm, micro, write_run

    loops = [
        micro(instruction="wgmma", shape=f"m64n{8 * n}k16", warps_per_block=4 * w, blocks_per_sm=b, ilp=ilp)
        for n in range(1, 26)
        for w in range(1, 6)
        for b in range(1, 5)
        for ilp in range(1, 9)
    ]
    gemms = [gemm(name, 4096, 600.0, verified=True) for name in ("cublas", "wgmma")] * 500
    templates = pa.Table.from_pylist([*loops, *gemms], arrow_schema())
    fleet = [card(number) for number in range(cards)]
    rng = np.random.default_rng(0)
    for run in "ab":
        folder = write_run(store, run, [], placement="every_gpu", cards=fleet, expected_rows=rows // 2)
        for start in range(0, rows // 2, PART_ROWS):
            index = np.arange(start, min(start + PART_ROWS, rows // 2))
            point, on = index // (cards * repeats), index % cards
            part = templates.take(point % len(templates))
            is_gemm = point % len(templates) >= len(loops)
            # Fresh noise, so that the rows compress no better than real ones.
            work = rng.normal(1, 0.001, len(part)) * np.where((run == "b") & (point % 10 == 0), 0.92, 1)
            clock = rng.normal(1, 0.001, len(part))
            time_us = 200 / (work * clock)
            columns = {
                "schema_version": [SCHEMA_VERSION] * len(part),
                "run_id": [run] * len(part),
                "sweep": ["wide"] * len(part),
                "point_id": [f"{one * 0x9E3779B97F4A7C15 % 2**64:016x}" for one in point.tolist()],
                "repeat": index // cards % repeats,
                **{name: [fleet[one][name] for one in on] for name in ("gpu_uuid", "host")},
                # Every two GEMMs have a shape of their own, and the loops differ in their length.
                "shape": np.where(is_gemm, [f"m{one // 2}n4096k4096" for one in point], part["shape"]),
                "m": np.where(is_gemm, point // 2, part["m"]),
                "iterations": 1000 + point // len(templates),
                "fma_per_clk_per_sm": part["fma_per_clk_per_sm"].to_numpy() * work,
                "sm_clock_mhz": part["sm_clock_mhz"].to_numpy() * clock,
                "tflops": part["tflops"].to_numpy() * work * clock,
                "time_us": time_us,
                "samples_us": (time_us[:, None] * rng.normal(1, 0.001, (len(part), 3))).tolist(),
                "noise": rng.uniform(0, 0.002, len(part)),
                "power_w": rng.normal(300, 5, len(part)),
            }
            for name, values in columns.items():
                field = part.schema.field(name)
                values = pa.array(values, field.type, from_pandas=True)
                part = part.set_column(part.schema.get_field_index(name), field, values)
            (folder / f"part-{start // PART_ROWS:06}.parquet").write_bytes(encode(part))


def timed(label: str, *arguments: str | Path) -> None:
    began = time.perf_counter()
    process = subprocess.Popen([TCSWEEP, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    print(
        f"{label}: {time.perf_counter() - began:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
        f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB, exit {os.waitstatus_to_exitcode(status)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, help="a folder in which the stores stay for the next time")
    parser.add_argument("--only", default="", help="time only the lines that hold this word")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "query": ["query", GROUP_BY],
            "compare": ["compare", "a", "b"],
            "fleet": ["fleet", "b", "--baseline", "a"],
            "report": ["report", "-o", Path(folder, "report.html")],
        }
        for shape, sizes in SHAPES.items():
            store = Path(options.keep or folder, f"{shape}-{options.rows}")
            if not store.exists():
                # Elsewhere, because a child's peak memory begins at its parent's.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(make, store, options.rows, *sizes).result()
            for name, arguments in commands.items():
                if options.only in (label := f"{shape}, {name}"):
                    timed(label, *arguments, "--store", store)


if __name__ == "__main__":
    main()
