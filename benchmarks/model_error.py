"""The model's error against measured `saturation` runs, and against the published A100 throughputs.

    python benchmarks/model_error.py [STORE]

It needs no GPU. A figure in TFLOP/s is read per clock and SM at the A100's 1410 MHz.
"""

import statistics
import sys

from tcsweep.kernels.hardware.gpus import GPUS
from tcsweep.results import load
from tcsweep.results.published.figures import load_figures
from tcsweep.workers.predictor import Predictor


def report(title: str, pairs: dict[str, tuple[float, float]]) -> None:
    errors = {name: modelled / real - 1 for name, (modelled, real) in pairs.items()}
    print(f"{title}: {len(errors)} points, median error {statistics.median(map(abs, errors.values())):.1%}")
    for name in sorted(errors, key=lambda name: -abs(errors[name]))[:4]:
        print(f"  {errors[name]:+.0%}  {name}: model {pairs[name][0]:.0f}, real {pairs[name][1]:.0f}")


def main() -> None:
    rows = load(sys.argv[1] if len(sys.argv) > 1 else "builtin")
    for gpu_name, found in rows[(rows.sweep == "saturation") & (rows.status == "ok")].groupby("gpu_name"):
        pairs = {
            f"{row.instruction} {row.shape}, {row.warps_per_block} warps, ilp {row.ilp}": (
                row.model_fma_per_clk_per_sm,
                row.fma_per_clk_per_sm,
            )
            for row in found.itertuples()
        }
        report(f"saturation on {gpu_name}", pairs)

    a100, predictor = GPUS["a100"], Predictor("a100")
    scales = {"rate": 1, "tflops": 1e6 / (2 * a100.sm_count * a100.datasheet_clock_mhz)}
    figures = [
        figure
        for figure in load_figures()
        if figure.gpu is a100 and figure.metric.name in scales and figure.point.workload == "microbench"
    ]
    predictor.prepare([figure.point for figure in figures])
    pairs = {
        figure.id: (
            predictor.measure(figure.point)["model_fma_per_clk_per_sm"],
            figure.value * scales[figure.metric.name],
        )
        for figure in figures
    }
    report("published A100 throughputs", pairs)


if __name__ == "__main__":
    main()
