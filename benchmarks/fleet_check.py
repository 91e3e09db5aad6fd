"""The fleet check's time, its power beside a sustained cuBLAS GEMM's, and its rates beside unchecked ones.

With SECONDS it is a burn-in, and shows any false alarm.

    python benchmarks/fleet_check.py [SECONDS]
"""

import sys
import tempfile
import time
from unittest.mock import patch

from tcsweep import orchestrator, results
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.sweeps import Sweep
from tcsweep.workers.cuda_device import CudaDevice
from tcsweep.workers.runners import loops

CUBLAS = {"instruction": "cublas", "shape": "m8192n8192k8192", "input_type": "bf16", "mode": "sustained"}
NAMES = ["instruction", "input_type", "operands"]


def unchecked_tflops(device: CudaDevice) -> dict[str, float | None]:
    """The long tensor-core points, with no comparison between launches and no new operands."""
    points = [
        one
        for one in Sweep.load("fleet-check").points()
        if "load_s" not in one.axes and one.axes.get("operands") != "global"
    ]
    with patch.object(loops, "CheckedLoad", lambda *loop, **_: loops.LoopHarness(*loop)):
        return {point.id: device.measure(point).get("tflops") for point in points}


def main() -> None:
    with tempfile.TemporaryDirectory() as store:
        began, overrides = time.monotonic(), [f"duration_s={seconds}" for seconds in sys.argv[1:2]]
        rows = orchestrator.run("fleet-check", overrides=overrides, store=store).to_pandas()
        print(f"{time.monotonic() - began:.1f} s with Ray's start; {rows.status.value_counts().to_dict()}")
        history = "gpu_name, faults, xids, ok_rows, wrong_rows, max_temperature_c"
        print(results.query(f"SELECT {history} FROM cards", store).T.to_string(header=False))
    print(*rows[~rows.status.isin(["ok", "unsupported"])].reason, sep="\n", flush=True)

    device = CudaDevice()
    unchecked, cublas_w = unchecked_tflops(device), device.measure(WORKLOADS["gemm"].point(CUBLAS))["power_w"]
    rows = rows[rows.status == "ok"]
    rows = rows.assign(
        of_cublas_power=rows.power_w / cublas_w, of_unchecked_rate=rows.tflops / rows.point_id.map(unchecked)
    )
    figures = ["power_w", "tflops", "of_cublas_power", "of_unchecked_rate"]
    table = rows.groupby([*NAMES, "point_id"])[figures].mean().droplevel("point_id")
    print(f"cuBLAS draws {cublas_w:.0f} W\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
