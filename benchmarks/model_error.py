"""The model's error against measured `saturation` runs, and against each card's published throughputs.

    python benchmarks/model_error.py [STORE]

It needs no GPU. Latencies are constants of the model, so they do not count, and nor do the throughputs that
model.yaml names under `from_figures`. Figures in TFLOP/s come without their clock, so they are read at the
datasheet's, and their error includes a card's throttling. Where that puts one over the card's peak, the card
ran faster: a second line then takes the clock from that figure, and leaves it out.
"""

import re
import statistics
import sys
from collections import defaultdict

from tcsweep.kernels.hardware.gpus import GPUS, Gpu
from tcsweep.kernels.hardware.tables import constants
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

    by_card = defaultdict(list)
    for figure in filter(is_independent, load_figures()):
        if figure.gpu:
            by_card[figure.gpu.key].append(figure)
    for key, figures in by_card.items():
        report_published(GPUS[key], figures)


if __name__ == "__main__":
    main()
