"""The fleet check's time, its power beside a sustained cuBLAS GEMM's, and its rates beside the data set's.

The data set's runs had no check under load. With SECONDS it is a burn-in, and shows any false alarm.

    python benchmarks/fleet_check.py [SECONDS]
"""

import sys
import tempfile
import time

from tcsweep import orchestrator, results

CUBLAS = {"instruction": "cublas", "shape": "m8192n8192k8192", "input_type": "bf16", "mode": "sustained"}
NAMES = ["instruction", "input_type", "operands", "status", "power_w", "tflops"]


def main() -> None:
    with tempfile.TemporaryDirectory() as store:
        began, overrides = time.monotonic(), [f"duration_s={seconds}" for seconds in sys.argv[1:2]]
        rows = orchestrator.run("fleet-check", overrides=overrides, store=store).to_pandas()
        print(f"{time.monotonic() - began:.1f} s with Ray's start; {rows.status.value_counts().to_dict()}")
        print(results.query("FROM cards", store).T.to_string())
        gemm = orchestrator.run({"workload": "gemm", "axes": CUBLAS}, store=store).to_pandas()
    earlier = results.load("builtin").query("sweep == 'fleet-check' and gpu_name == @rows.gpu_name[0]")
    table = rows[rows.status != "unsupported"]
    table = table[[*NAMES, "reason"]].assign(
        of_cublas_power=table.power_w / gemm.power_w.mean(),
        of_unchecked_rate=table.tflops / table.point_id.map(earlier.groupby("point_id").tflops.mean()),
    )
    print(f"cuBLAS draws {gemm.power_w.mean():.0f} W on {gemm.gpu_name[0]}\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
