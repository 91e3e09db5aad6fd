"""The model's error against the published B200 figures of `tcgen05`: intervals, latencies and rates.

    python benchmarks/tcgen05_error.py

It needs no GPU and compiles nothing. The constants come from four cases at N = 64, and other types repeat
those closely, so every figure at N = 64 is reported apart.
"""

import statistics
from collections import defaultdict

from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.microbench.prediction import estimate_native
from tcsweep.results.published.figures import load_figures


def main() -> None:
    errors = defaultdict(dict)
    for figure in load_figures():
        if figure.source != "semianalysis":
            continue
        plan = WORKLOADS["microbench"].plan(figure.point, figure.gpu)
        shape, metric = plan.chains.op.shape, figure.metric.name
        found = estimate_native(plan.chains, figure.gpu, shape, plan.warps)
        modelled = found.fma_per_clk_per_sm if metric == "rate" else found.step_cycles[found.bound]
        errors["N = 64" if shape.n == 64 else "N > 64", metric][figure.id] = modelled / figure.value - 1
    for (width, metric), each in sorted(errors.items()):
        median, worst = (
            statistics.median(map(abs, each.values())),
            max(each, key=lambda name: abs(each[name])),
        )
        print(f"{width}, {metric}: {len(each)} points, median {median:.2%}, worst {each[worst]:+.1%} {worst}")


if __name__ == "__main__":
    main()
