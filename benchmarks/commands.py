"""The time of every command and public function, on small and large inputs, beside plain DuckDB's.

    python benchmarks/commands.py [--runs 2000] [--rows 10000000] [--keep DIR] [--only REGEX]

Each line is a fresh process, timed twice: with an empty cache of stores, and again. The inputs are the data
set; `year`, many runs of three parts; `merged`, the same after `upgrade`; `bucket`, the same in MinIO, if
that is on the PATH; and two runs of many made-up rows, of distinct `points` or on 64 `gpus`. `profile` needs
a GPU, and is left out.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from shlex import split

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

TCSWEEP = str(Path(sys.executable).with_name("tcsweep"))
SEARCH = {
    "axes": {"instruction": "mma", "shape": "m16n8k16", "ilp": [1, 2], "warps_per_block": [4, 8]},
    "search": {"over": ["ilp", "warps_per_block"], "budget": 4},
}
BY_RUN = "SELECT run_id, count(*) FROM results GROUP BY ALL"
GROUP_BY = "SELECT gpu_name, instruction, ilp, count(*), max(tflops) FROM results GROUP BY ALL"
PART_ROWS = 5_000
SHAPES = {"points": (1, 1), "gpus": (64, 5)}  # GPUs, and repeats of each point on each


def make_large(store: Path, rows: int, cards: int, repeats: int) -> None:
    """The runs `a` and `b`, with half of the rows each. In `b`, one point in ten is 8% slower."""
    import numpy as np
    import pyarrow as pa
    from synthetic import card, gemm, micro, write_run
    from tcsweep.results.store.part import encode
    from tcsweep.results.store.schema import SCHEMA_VERSION, arrow_schema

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


def run_id(number: int) -> str:
    return f"20300101-{number:06}-abcdef"


def make_year(store: str, runs: int) -> None:
    """Copies of the data set's quickstart, each in the three parts that a driver leaves."""
    import pyarrow as pa
    from tcsweep.results.store import locate, read_run, select
    from tcsweep.results.store.fs import thread_map
    from tcsweep.results.store.part import encode

    [real] = select("builtin", "h100-quickstart")
    rows, manifest = read_run(real.path), json.loads((real.path / "_manifest.json").read_text())
    empty = encode(rows[:0])

    def write(number: int) -> None:
        name, folder = run_id(number), locate(store) / run_id(number)
        own = rows.set_column(rows.column_names.index("run_id"), "run_id", pa.repeat(name, len(rows)))
        began = {"run_id": name, "created_at": f"2030-01-01T00:00:00.{number:06}+00:00"}
        if isinstance(folder, Path):
            folder.mkdir(parents=True)
        (folder / "_manifest.json").write_bytes(json.dumps(manifest | began, indent=2).encode())
        (folder / "_driver-000001-5be0a1c4.json").write_bytes(b'{"state": "finished", "exit_code": 0}')
        for index, part in enumerate([empty, encode(own[:50]), encode(own[50:])]):
            (folder / f"part-{index:06}-9c1e77d2.parquet").write_bytes(part)

    thread_map(write, range(runs))


def apart(make: Callable[..., None], *arguments: object) -> None:
    """In another process, because a child's peak memory begins at its parent's."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(make, *arguments).result()


def duckdb(sql: str, store: str) -> list[str]:
    sql = sql.replace("results", f"'{store}/*/*.parquet'")
    return [sys.executable, "-c", f"import duckdb; duckdb.sql({sql!r}).fetchall()"]


def function(call: str) -> list[str]:
    """Prints the CPU time of a second call, which leaves out the imports."""
    names = "from tcsweep import orchestrator, results; from tcsweep.sweeps import Sweep, bundled"
    clock = f"began = time.process_time(); {call}; print(time.process_time() - began, file=sys.stderr)"
    return [sys.executable, "-c", f"import sys, time; {names}; {call}; {clock}"]


def reading(store: str, a: str, b: str) -> Iterator[tuple[str, list[str]]]:
    """What reads a store, in which `a` and `b` are runs of one sweep."""
    commands = ["runs", f'query "{GROUP_BY}"', 'query "FROM best"', f"compare {a} {b}"]
    for command in [*commands, f"fleet {b} --baseline {a}", f"report {b}", "report"]:
        yield command.replace(GROUP_BY, "GROUP BY"), [TCSWEEP, *split(command), "--store", store]
    calls = ["list_runs({})", 'load({}, columns=["tflops"])', 'query("FROM best", {})', "build_report({})"]
    for call in [*calls, f"compare({a!r}, {b!r}, {{}})", f"fleet({b!r}, {{}})"]:
        yield f"results.{call.format('...')}", function(f"results.{call.format(repr(store))}")


def small() -> Iterator[tuple[str, list[str]]]:
    predict = "--predict h100 --store new"
    commands = ["--help", "--version", "schema", "list gpus", "plan quickstart", "plan llm", "doctor"]
    commands += [f"{verb} search.yaml {predict}" for verb in ("run", "submit")]
    commands += [f"{verb} latest --store new" for verb in ("wait", "cancel", "resume", "delete")]
    commands += ["reproduce --run h100-reproduce --store builtin", "explain 0fb7e06ea85e9e3b --store builtin"]
    commands += ["export h100-gemm-tuning --key m,instruction --store builtin"]
    for command in commands:
        yield command, [TCSWEEP, *split(command)]
    calls = ['Sweep.load("llm").count()', 'list(Sweep.load("llm").points())', "bundled()"]
    calls += ['orchestrator.run("search.yaml", predict="h100", store="new", progress=False)']
    calls += [f'orchestrator.{verb}(store="new")' for verb in ("wait", "cancel", "resume")]
    calls += ['results.upgrade("new")', 'results.delete("latest", "new")']
    calls += ['results.judge_run("h100-reproduce", "builtin")']
    calls += ['results.best_config("h100-gemm-tuning", "builtin", m=4096, instruction="wgmma")']
    for call in calls:
        yield call, function(call)


def timed(command: list[str], requests: list[str] | None = None) -> str:
    began, before = time.perf_counter(), len(requests or ())
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        inside = re.search(r"^[\d.e-]+\n\Z", errors.read(), re.MULTILINE)
    words = [f"{time.perf_counter() - began:.2f} s", f"{usage.ru_utime + usage.ru_stime:.2f} CPU s"]
    words = [f"{float(inside[0]):.3f} CPU s a call"] if inside else words
    words.append(f"{usage.ru_maxrss / 1e6:.2f} GB")
    words += [] if requests is None else [f"{len(requests) - before:,} requests"]
    return ", ".join(words + [f"exit {os.waitstatus_to_exitcode(status)}"] * bool(status))


def lines(folder: Path, runs: int, rows: int) -> Iterator[tuple[str, list[str], Callable[[], None]]]:
    """Each line's label and command, and what makes its input."""

    def year(name: str) -> None:
        if not (folder / name).exists():
            apart(make_year, str(folder / name), runs)
            if name.startswith("merged"):
                print("year: upgrade:", timed([TCSWEEP, "upgrade", "--store", str(folder / name)]))

    def large(name: str) -> None:
        if not (folder / name).exists():
            apart(make_large, folder / name, rows, *SHAPES[name.partition("-")[0]])

    for label, command in [*small(), *reading("builtin", "h200-gemm", "h100-gemm")]:
        yield f"small: {label}", command, lambda: None
    stores = [(f"{name}-{runs}", year, "previous", "latest") for name in ("year", "merged")]
    for name, make, a, b in [*stores, *((f"{name}-{rows}", large, "a", "b") for name in SHAPES)]:
        store = str(folder / name)
        plain = [
            ("DuckDB, count by run", duckdb(BY_RUN, store)),
            ("DuckDB, GROUP BY", duckdb(GROUP_BY, store)),
        ]
        writing = ["run search.yaml --predict h100", "delete latest"] if make is year else []
        written = [(command, [TCSWEEP, *split(command), "--store", store]) for command in writing]
        for label, command in [*plain, *reading(store, a, b), *written]:
            yield f"{name}: {label}", command, partial(make, name)


def in_a_bucket(runs: int) -> None:
    from bucket import Bucket

    with Bucket("minio") as bucket, bucket.watched() as (env, requests):
        store = f"{bucket.url}/runs"
        os.environ |= bucket.env
        apart(make_year, store, runs)
        os.environ |= env
        for command in (f"compare {run_id(0)} {run_id(0)}", 'query "FROM best"', "runs"):
            twice(f"bucket-{runs}: {command}", [TCSWEEP, *split(command), "--store", store], requests)


def twice(label: str, command: list[str], requests: list[str] | None = None) -> None:
    shutil.rmtree("cache/stores", ignore_errors=True)
    print(f"{label}: {timed(command, requests)} | again: {timed(command, requests)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2_000)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, help="a folder in which the stores stay for the next time")
    parser.add_argument("--only", default="", help="time only the lines that match this")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch).absolute()
        os.chdir(scratch)
        os.environ["TCSWEEP_CACHE_DIR"] = f"{scratch}/cache"
        Path("search.yaml").write_text(json.dumps(SEARCH))
        for label, command, make_input in lines(folder, options.runs, options.rows):
            if re.search(options.only, label):
                make_input()
                twice(label, command)
        if re.search(options.only, "bucket") and shutil.which("minio"):
            in_a_bucket(options.runs)


if __name__ == "__main__":
    main()
