"""Made-up rows and stores, for the tests and benchmarks of the commands that read results."""

import io
import itertools
import sys
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
from tcsweep.kernels import workloads
from tcsweep.kernels.hardware.gpus import by_key
from tcsweep.kernels.roofline import Roofline
from tcsweep.orchestrator.cli import main
from tcsweep.results.store.lock import sole_driver
from tcsweep.results.store.manifest import MANIFEST_NAME, Manifest
from tcsweep.results.store.schema import MEASURED, SCHEMA_VERSION, arrow_schema, point_columns
from tcsweep.results.store.writer import Writer
from tcsweep.sweeps import Sweep

MAIN = [sys.executable, "-c", "from tcsweep.orchestrator.cli import main; main()"]  # in its own process
STORE_V1 = Path(__file__).with_name("store_v1")  # real runs, and none made up

H100 = {"gpu_name": "NVIDIA H100 80GB HBM3", "gpu_model": "h100", "arch": "sm_90", "sm_count": 132}
H200 = {**H100, "gpu_name": "NVIDIA H200", "gpu_model": "h200"}
A100 = {"gpu_name": "NVIDIA A100-SXM4-80GB", "gpu_model": "a100", "arch": "sm_80", "sm_count": 108}

NOW = datetime(2031, 1, 1, tzinfo=UTC)  # later than every made-up run
_minutes = itertools.count()


def card(number=0, model=H100, **columns):
    identity = {"gpu_uuid": f"GPU-{model['gpu_model']}-{number:02}", "host": f"node{number // 8}"}
    return {**model, **identity, "driver_version": "580.1", "nvrtc_version": "13.0", **columns}


def micro(on=None, work=1.0, clock=1.0, columns=None, **axes):
    """A microbench row that follows the issue model, with its work per cycle and clock scaled."""
    on = on or card()
    point = workloads.WORKLOADS["microbench"].point({"instruction": "mma", "shape": "m16n8k16", **axes})
    row = point_columns(point)
    warps, ilp = row["warps_per_block"] * row["blocks_per_sm"], row["ilp"]
    model = warps * ilp * 2048 / max(24, -(-warps // 4) * ilp * 6)
    rate, mhz = model * work, 1800 * clock
    outcome = {
        "status": "ok",
        "verified": True,
        "path": "native",
        "sass_hash": "aaaa",
        "warps_per_sm": warps,
        "occupancy": warps / 64,
        "peak_fma_per_clk_per_sm": 2048,
        "model_fma_per_clk_per_sm": model,
        "fma_per_clk_per_sm": rate,
        "fraction_of_peak": rate / 2048,
        "sm_clock_mhz": mhz,
        "tflops": 2 * rate * on["sm_count"] * mhz / 1e6,
        "noise": 0.0002,
        "power_w": 300.0,
        "flags": [],
        "throttle_reasons": [],
    }
    return {**row, **on, **outcome, **(columns or {})}


def gemm(instruction, size, tflops, on=None, **columns):
    point = {
        "point_id": f"{instruction}-{size}-{columns.get('stages')}-{columns.get('accumulate_type')}",
        "workload": "gemm",
        "instruction": instruction,
        "shape": f"m{size}n{size}k{size}",
        **dict.fromkeys("mnk", size),
        **{"input_type": "f16", "accumulate_type": "f32", "output_type": "f16"},
        **{"fill": "normal", "mode": "burst", "cache": "cold", "params": '{"fill_scale": 1}'},
    }
    measured = {"status": "ok", "tflops": tflops, "time_us": 2 * size**3 / tflops / 1e6, "noise": 0.005}
    return {**point, **(on or card()), **measured, "verified": True, **columns}


def counted_gemm(size=4096, work=1.0, clock=1.0, sms=132, busy=1.0, **columns):
    """A GEMM that counts its cycles. `busy` is the share of its time that they cover."""
    rate, mhz = 3000 * work, 1800 * clock
    cycles = {"fma_per_clk_per_sm": rate, "sm_clock_mhz": mhz, "sms_used": sms, "noise": 0.001}
    return gemm("wgmma", size, 2 * rate * sms * mhz * busy / 1e6, **cycles | columns)


def own_run(store, run_id, axes, time_us, name="mine", tag=None, **kernel):
    """Stores a run of an own kernel, in which `time_us(**axes)` gives each point's time."""
    kernel = {"source": {"text": f"// {' '.join(axes)}"}, "entry": "k", "flops": "2 * N ** 3"} | kernel
    sweep = Sweep.from_data({"name": name, "workload": "custom", "kernel": kernel, "axes": axes})
    rows = []
    for point in sweep.points():
        settings = workloads.WORKLOADS["custom"].settings(point.axes)
        plan, taken = workloads.WORKLOADS["custom"].plan(point, by_key("h100")), time_us(**settings)
        measured = {"status": "ok", "time_us": taken, "tflops": plan.flops / taken / 1e6, "noise": 0.001}
        rows.append({**point_columns(point), **plan.columns, **card(), **measured, "verified": True})
    return write_run(store, run_id, rows, tag=tag, sweep=name, spec=sweep.to_data())


def unmeasured(row, status, reason=None, **columns):
    kept = {name: value for name, value in row.items() if name not in MEASURED}
    if status != "predicted":
        kept |= dict.fromkeys(("model_fma_per_clk_per_sm", "warps_per_sm", "occupancy", "verified"))
    return {**kept, "status": status, "reason": reason, **columns}


def predicted(row):
    return unmeasured(row, "predicted", gpu_uuid=None, driver_version=None, verified=None)


def grid(on=None, **changes):
    """Sixteen points, of which those with 8 or more chains of instructions for each partition saturate."""
    return [
        micro(on, warps_per_block=warps, ilp=ilp, **changes)
        for warps in (1, 4, 8, 16)
        for ilp in (1, 2, 3, 4)
    ]


def write_run(store, run_id, rows, *, tag=None, sweep="test", parts=1, **manifest):
    """Stores the rows as a run that is newer than every one written before."""
    folder = store / run_id
    folder.mkdir(parents=True)
    names = ("gpu_uuid", "gpu_name", "gpu_model", "host")
    cards = Counter(tuple(row.get(name) for name in names) for row in rows)
    created = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(minutes=next(_minutes))
    usual = {
        "spec": {},
        "predict": None,
        "placement": "per_model",
        "cards": [dict(zip(names, values, strict=True)) for values in cards],
        "expected_rows": len(rows),
    }
    Manifest(run_id, tag, sweep, created.isoformat(), **usual | manifest).write(folder)
    identity = {
        "schema_version": SCHEMA_VERSION,
        "run_id": run_id,
        "tag": tag,
        "sweep": sweep,
        "started_at": created,
    }
    for index in range(parts if rows else 0):
        part = [{"repeat": 0, **identity, **row} for row in rows[index::parts]]
        pq.write_table(pa.Table.from_pylist(part, arrow_schema()), folder / f"part-{index:05}.parquet")
    return folder


def manifest_of(run_id, placement="per_model"):
    created = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(minutes=next(_minutes))
    return Manifest(run_id, None, "test", created.isoformat(), {}, placement, None, [card()], 16)


def driven(folder, *batches, **manifest):
    """Stores a part for each batch as a driver does: in a new run of 16 rows, or in one that it resumes."""
    with sole_driver(folder) as driver:
        if not (folder / MANIFEST_NAME).exists():
            manifest_of(folder.name, **manifest).write(folder, driver)
        writer = Writer(folder, Manifest.read(folder), driver)
        writer.begin()
        for batch in batches:
            writer.add([{"repeat": 0, **row} for row in batch])
            writer.flush()
    return folder


def command(*arguments, store):
    """The exit code, stdout and stderr of the command line, run in this process at the time `NOW`."""
    out, err = io.StringIO(), io.StringIO()
    argv = ["tcsweep", *map(str, arguments), "--store", str(store)]
    clock = patch("tcsweep.orchestrator.cli.verdicts.datetime", **{"now.return_value": NOW})
    with patch("sys.argv", argv), clock, redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as exit:
            return exit.code, out.getvalue(), err.getvalue()
    raise AssertionError("the command line always exits")


def outcomes(comparison):
    return [(pair.verdict, pair.cause) for pair in comparison.pairs.fillna({"cause": ""}).itertuples()]


def gemm_run(store, run_id, sweep, time_us):
    """Stores a run of GEMMs, in which `time_us(row)` gives each point's time, or None if it failed."""
    gpu, rows = by_key("h100"), []
    for point in sweep.points():
        plan = workloads.WORKLOADS["gemm"].plan(point, gpu)
        row = {**point_columns(point), **plan.columns, **card(), "status": "failed"}
        roof = Roofline.of(plan, gpu, row)
        if taken := time_us(row | {"least_us": max(roof.compute_us, roof.memory_us)}):
            measured = {
                "status": "ok",
                "time_us": taken,
                "tflops": plan.flops / taken / 1e6,
                "verified": True,
            }
            row |= measured | roof.columns(taken)
        rows.append(row)
    return write_run(store, run_id, rows, sweep=sweep.name, spec=sweep.to_data())
