"""Times the commands that read a store, each as a fresh process, on made-up rows.

python benchmarks/reading.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tcsweep.results.store.schema import arrow_schema

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from synthetic import A100, H100, card, micro, write_run

TCSWEEP = Path(sys.executable).with_name("tcsweep")
GROUP_BY = (
    "SELECT gpu_name, shape, ilp, count(*), max(tflops), median(sm_clock_mhz) FROM results GROUP BY ALL"
)
PART_ROWS = 5_000
TRIES = 3


def sweep() -> pa.Table:
    """100,000 rows: 25 shapes × 2 accumulators × 25 block sizes × 4 block counts × 10 ilp on 2 GPUs."""
    rows = [
        micro(
            card(0, model),
            instruction="wgmma",
            shape=f"m64n{8 * width}k16",
            accumulate_type=accumulator,
            warps_per_block=warps,
            blocks_per_sm=blocks,
            ilp=ilp,
        )
        for model in (H100, A100)
        for width in range(1, 26)
        for accumulator in ("f16", "f32")
        for warps in range(1, 26)
        for blocks in range(1, 5)
        for ilp in range(1, 11)
    ]
    return pa.Table.from_pylist([{**row, "sweep": "wide"} for row in rows], arrow_schema())


def add_run(store: Path, number: int, table: pa.Table) -> None:
    """Stores the rows with fresh noise, so that they compress no better than real ones."""
    rng = np.random.default_rng(number)
    columns = {"run_id": [f"run{number}"] * len(table)}
    for name in ("tflops", "fma_per_clk_per_sm", "sm_clock_mhz", "power_w"):
        columns[name] = table[name].to_numpy() * rng.normal(1, 0.001, len(table))
    for name, values in columns.items():
        table = table.set_column(table.schema.get_field_index(name), name, pa.array(values))
    folder = write_run(store, f"run{number}", [])
    for start in range(0, len(table), PART_ROWS):
        pq.write_table(table.slice(start, PART_ROWS), folder / f"part-{start:07}.parquet", compression="zstd")


def timed(label: str, *arguments: str | Path) -> None:
    seconds = []
    for _ in range(TRIES):
        began = time.perf_counter()
        subprocess.run([TCSWEEP, *arguments], check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - began)
    print(
        f"{label}: {np.median(seconds):.2f} s (median of {TRIES}; {min(seconds):.2f} to {max(seconds):.2f})"
    )


def main() -> None:
    table = sweep()
    with tempfile.TemporaryDirectory() as folder:
        store, page = Path(folder, "runs"), Path(folder, "report.html")
        for number in range(10):
            add_run(store, number, table)
        files = len(list(store.glob("*/*.parquet")))
        timed(
            f"query, group-by over {10 * len(table):,} rows in {files} files",
            "query",
            GROUP_BY,
            "--store",
            store,
        )
        timed("query, the view `best` over them", "query", "FROM best", "--store", store)
        timed(f"report on {len(table):,} rows", "report", "run0", "-o", page, "--store", store)
        print(f"the report's size: {page.stat().st_size / 1e6:.2f} MB")
        timed(f"compare, {len(table):,} pairs", "compare", "run0", "run1", "--store", store)


if __name__ == "__main__":
    main()
