"""The model's error against measured `saturation` runs, and against each card's published throughputs.

    python benchmarks/model_error.py [STORE]

It needs no GPU. Latencies are constants of the model, so they do not count, and nor do the throughputs that
model.yaml names under `from_figures`. Figures in TFLOP/s come without their clock, so they are read at the
datasheet's, and their error includes a card's throttling. Where that puts one over the card's peak, the card
ran faster: a second line then takes the clock from that figure, and leaves it out.
"""

import json
import re
import statistics
import sys
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pandas as pd
from tcsweep.kernels.analysis import without_compiler
from tcsweep.kernels.errors import NoMeasurement
from tcsweep.kernels.hardware.gpus import GPUS, Gpu, constants
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.results import load
from tcsweep.results.published.figures import Figure, load_figures
from tcsweep.workers.predictor import Predictor


def report(title: str, pairs: dict[str, tuple[float | None, float]]) -> None:
    errors = {name: modelled / real - 1 for name, (modelled, real) in pairs.items() if modelled}
    median = f"{statistics.median(map(abs, errors.values())):.1%}" if errors else "unknown"
    print(f"{title}: {len(errors)} of {len(pairs)} points modelled, median error {median}")
    for name in sorted(errors, key=lambda name: -abs(errors[name]))[:3]:
        print(f"  {errors[name]:+.0%}  {name}: model {pairs[name][0]:.0f}, real {pairs[name][1]:.0f}")


def is_independent(figure: Figure) -> bool:
    used = (entry["from_figures"] for entry in constants() if "from_figures" in entry)
    is_throughput = figure.metric.name in ("rate", "tflops") and figure.point.workload == "microbench"
    return is_throughput and not any(re.match(pattern, figure.id) for pattern in used)


def rate(figure: Figure, mhz: float | None) -> float:
    return (
        figure.value * 1e6 / (2 * figure.gpu.sm_count * mhz)
        if figure.metric.name == "tflops"
        else figure.value
    )


def report_published(gpu: Gpu, figures: list[Figure]) -> None:
    predictor = Predictor(gpu.key)
    predictor.prepare([figure.point for figure in figures])
    rows = {figure.id: predictor.measure(figure.point) for figure in figures}

    def pairs(mhz: float | None) -> dict[str, tuple[float | None, float]]:
        return {each.id: (rows[each.id].get("model_fma_per_clk_per_sm"), rate(each, mhz)) for each in figures}

    report(f"published for the {gpu.name}", pairs(gpu.datasheet_clock_mhz))
    least_mhz = {
        figure.id: rate(figure, 1) / peak
        for figure in figures
        if figure.metric.name == "tflops" and (peak := rows[figure.id].get("peak_fma_per_clk_per_sm"))
    }
    if least_mhz and (mhz := max(least_mhz.values())) > 1.01 * gpu.datasheet_clock_mhz:
        others = {
            name: pair for name, pair in pairs(mhz).items() if name != max(least_mhz, key=least_mhz.get)
        }
        report(f"the same at {mhz:.0f} MHz", others)


def report_times(rows: pd.DataFrame) -> None:
    """The error of `model_time_us` on the measured loops and wgmma GEMMs, from which `model_error` is set."""
    errors = defaultdict(list)
    for _, stored in rows.query(
        "status == 'ok' and (workload == 'microbench' or instruction == 'wgmma')"
    ).iterrows():
        row = stored.dropna().to_dict()
        workload, gpu = WORKLOADS[row["workload"]], GPUS[row["gpu_model"]]
        row |= json.loads(row.get("params", "{}"))
        axes = {axis.name: axis.parse(str(row[axis.name])) for axis in workload.axes if axis.name in row}
        axes.pop("grid_blocks" if row["waves"] == 1 else "blocks_per_sm", None)
        with suppress(NoMeasurement):
            found = {}
            found |= workload.predict(without_compiler(workload.point(axes), gpu, found), gpu, found)
            if "model_error" in found:
                errors[workload.name, found["model_error"]].append(
                    abs(found["model_time_us"] / row["time_us"] - 1)
                )
    for (name, claimed), found in errors.items():
        median, high = np.quantile(found, [0.5, 0.9])
        print(f"{len(found)} {name} times that claim {claimed:.0%}: median {median:.1%}, p90 {high:.1%}")


def main() -> None:
    rows = load(sys.argv[1] if len(sys.argv) > 1 else "builtin")
    report_times(rows)
    for gpu_name, found in rows[(rows.sweep == "saturation") & (rows.status == "ok")].groupby("gpu_name"):
        pairs = {
            f"{row.instruction} {row.shape}, {row.warps_per_block} warps, ilp {row.ilp}": (
                row.model_fma_per_clk_per_sm,
                row.fma_per_clk_per_sm,
            )
            for row in found.itertuples()
        }
        report(f"saturation on {gpu_name}", pairs)

    by_card = defaultdict(list)
    for figure in filter(is_independent, load_figures()):
        if figure.gpu:
            by_card[figure.gpu.key].append(figure)
    for key, figures in by_card.items():
        report_published(GPUS[key], figures)


if __name__ == "__main__":
    main()
