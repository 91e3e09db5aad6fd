"""Runs one point under Nsight Compute, and sets its counters beside the audit's counts.

Run as a module, this is the process that ncu profiles.
"""

import csv
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from ...kernels.errors import BadInput, NoMeasurement, Unavailable
from ...kernels.hardware import GPUS
from ...kernels.point import Point
from ...kernels.row import Row
from ...kernels.toolchain import sass
from ...kernels.toolchain.user_compilation import kernel_name
from ...kernels.workloads import WORKLOADS
from ...results.store.schema import Record

OLDEST_NCU = (2020, 3, 1)  # before it, LDSM was not counted at all
TENSOR, LDSM, LDS = "tensor instructions", "LDSM", "ordinary shared loads"
CONFLICTS, OCCUPANCY = "shared bank conflicts", "achieved occupancy, %"
METRICS = {
    TENSOR: "smsp__inst_executed_pipe_tensor.sum",
    LDSM: "smsp__inst_executed_op_ldsm.sum",
    LDS: "smsp__inst_executed_op_shared_ld.sum",
    CONFLICTS: "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    OCCUPANCY: "sm__warps_active.avg.pct_of_peak_sustained_active",
}
# On sm_80 and sm_90 the tensor pipe also runs the scalar `HFMA2.MMA`. Only they have this counter for it.
SCALAR_METRIC = "smsp__inst_executed_pipe_tensor_op_hmma_type_hfma2.sum"


def find_ncu() -> str:
    path = shutil.which("ncu")
    if not path:
        raise Unavailable("ncu is not on PATH; it comes with Nsight Compute and with the CUDA toolkit")
    banner = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
    match = re.search(r"Version (\d+\.\d+\.\d+)", banner)
    if not match:
        raise Unavailable(f"{path} does not give a version of Nsight Compute")
    if tuple(map(int, match[1].split("."))) < OLDEST_NCU:
        raise Unavailable(f"Nsight Compute {match[1]} does not count LDSM; version 2020.3.1 or later does")
    return path


def _kernel_name(point: Point) -> str:
    """The name is the same on every GPU, so the first model on which the point can be planned gives it."""
    for gpu in GPUS.values():
        with suppress(NoMeasurement):
            kernel = WORKLOADS[point.workload].plan(point, gpu).kernel
            if kernel and not (point.kernel and point.kernel.is_host_function):
                return kernel_name(kernel.entry)
    raise BadInput(
        "`profile` takes CUDA kernels that tcsweep compiles and audits, and this point has none; "
        "for a library or a Python function, and for a host function, run ncu on a script that calls it"
    )


def profile(point: Point) -> list[Record]:
    """Profiles the point on this machine's first GPU, whose clocks are left alone."""
    entry, ncu = _kernel_name(point), find_ncu()
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "point")
        exchange.write_bytes(pickle.dumps(point))
        # The first launch is the short, checked one.
        launch = ["--kernel-name", entry, "--launch-skip", "1", "--launch-count", "1"]
        options = ["--clock-control", "none", "--csv", "--print-units", "base", *launch]
        child = [sys.executable, "-m", __name__, str(exchange)]
        # A pattern asks for just those that the card has.
        metrics = "|".join(map(re.escape, [*METRICS.values(), SCALAR_METRIC]))
        command = [ncu, *options, "--metrics", f"regex:^({metrics})$", *child]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        answer = pickle.loads(exchange.read_bytes())
    if "ERR_NVGPUCTRPERM" in done.stdout:
        raise Unavailable(
            "this user may not read the GPU's counters (ERR_NVGPUCTRPERM); run as root, or load the driver "
            "with NVreg_RestrictProfilingToAdminUsers=0"
        )
    if isinstance(answer, Exception):
        raise answer
    values = parse_report(done.stdout)
    if not values or not isinstance(answer, dict):
        raise Unavailable(f"ncu gave no counters: {done.stdout.strip()[-600:]}")
    return compare(answer, values)


def compare(expected: dict[str, float], values: dict[str, float]) -> list[Record]:
    """Pairs the audit's counts, which are keyed by counter, with ncu's values, which are keyed by metric."""
    counters = []
    for name, metric in METRICS.items():
        value = values.get(metric)
        if name == TENSOR and value and values.get(SCALAR_METRIC):
            value, metric = value - values[SCALAR_METRIC], f"{metric} - {SCALAR_METRIC}"
        counters.append({"counter": name, "audit": expected.get(name), "ncu": value, "metric": metric})
    return counters


def parse_report(output: str) -> dict[str, float]:
    records = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    values = {record["Metric Name"]: record["Metric Value"].replace(",", "") for record in records}
    return {metric: float(value) for metric, value in values.items() if value != "n/a"}


def _launch_profiled(point: Point) -> dict[str, float]:
    """Measures the point as a run would, and returns what the audit expects of one launch."""
    from ...workers.cuda_device import CudaDevice

    device, row = CudaDevice(), Row()
    try:
        analysis = device.builder.analyse(point, row)
    except NoMeasurement as end:
        raise BadInput(f"on {device.card.gpu_name} this point is {end.status}: {end}") from None
    plan, audit = analysis.plan, analysis.audit
    assert audit and analysis.binary
    device.measure(point)
    counts = {OCCUPANCY: 100 * row["occupancy"]}  # as launched
    if plan.warp_trips:
        counts[TENSOR] = sum(audit.tensor_counts.values()) * plan.warp_trips
        # Each warp also fetches its first operands once, before the loop.
        before = [line for line in analysis.binary.code if line.address < audit.loop[0].address]
        for name, opcode in ((LDSM, "LDSM"), (LDS, "LDS")):
            first = sass.count_opcodes(sass.executed(before, before), opcode) * plan.blocks * plan.warps
            counts[name] = first + sass.count_opcodes(audit.counts, opcode) * plan.warp_trips
    return counts


if __name__ == "__main__":
    _exchange = Path(sys.argv[1])
    try:
        _answer = _launch_profiled(pickle.loads(_exchange.read_bytes()))
    except (BadInput, Unavailable) as error:
        _answer = error
    _exchange.write_bytes(pickle.dumps(_answer))
