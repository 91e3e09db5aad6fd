"""Made-up stores for the tests of the report."""

from replay import own_search, replay, timed
from synthetic import A100, card, gemm, gemm_run, grid, micro, predicted, unmeasured, write_run
from tcsweep.results.store.schema import point_columns
from tcsweep.sweeps import Sweep

HOSTILE = "</script><img src=x onerror=alert(1)><!-- {{ 7*7 }} ' + alert(2) + '"
H100_NAME = "NVIDIA H100 80GB HBM3"


def load_rows():
    columns = {
        "workload": "ldmatrix",
        "instruction": "ldmatrix",
        "params": '{"matrices": 4, "transpose": false}',
    }
    nulls = dict.fromkeys(
        ("tflops", "fma_per_clk_per_sm", "shape", "input_type", "accumulate_type", "operands")
    )
    return [
        micro(warps_per_block=warps, columns={**columns, **nulls, "bytes_per_clk_per_sm": 32.0 * warps})
        for warps in (1, 2, 4)
    ]


def write_mixed(folder):
    """Something for every chart."""
    odd = [
        *(micro(warps_per_block=warps, blocks_per_sm=8, work=0.5) for warps in (1, 4, 8)),
        unmeasured(micro(warps_per_block=16, blocks_per_sm=8), "infeasible", "4 would fit"),
        unmeasured(micro(ilp=9), "failed", HOSTILE),
        unmeasured(micro(ilp=10), "rejected", "a chain was deleted"),
    ]
    write_run(folder, "micro", grid(work=0.99) + grid(work=0.9, accumulate_type="f16") + odd, sweep=HOSTILE)
    write_run(folder, "model", [predicted(row) | {"gpu_model": "a100"} for row in grid(card(0, A100))])
    gemms = [gemm("cublas", 4096, 700.0), gemm("wgmma", 4096, 350.0, stages=2), gemm("wgmma", 4096, 735.0)]
    roofs = {"label": HOSTILE, "roof_tflops": 1000.0, "roof_gb_per_s": 3000.0, "fraction_of_roof": 0.5}
    gemms += [gemm("cublas", size, size / 10, gb_per_s=800.0, **roofs) for size in (1024, 2048)]
    write_run(folder, "gemms", gemms, tag=HOSTILE)
    write_run(folder, "loads", load_rows())
    sweep = own_search({"A": [1, 2, 3, 4], "B": [1, 2]}, budget=8)
    rows = replay(sweep, lambda point: timed(point.axes["B"] + (point.axes["A"] != 3) / 100))
    write_run(folder, "own", rows, sweep=sweep.name, spec=sweep.to_data())
    return folder


def toy_model():
    cases = [
        {"label": "q", "n": 64, "k": 64, "layers": 10},
        {"label": "head", "n": 512, "k": 64, "layers": 2},
    ]
    return Sweep(name="toy", workload="gemm", cases=cases, axes={"m": [1, 4], "instruction": "cublas"})


def write_model(folder):
    """A model that takes 12 ms for each token."""
    gemm_run(folder, "toy", toy_model(), lambda row: 1000.0 * row["m"])
    return folder


def write_predicted_model(folder, times_us):
    """That model, predicted to take ten times this long for a token on each GPU."""
    sweep = toy_model()
    rows = [
        row
        | {"gpu_name": gpu, "status": "predicted", "model_error": 0.1, "model_tflops": 1.0}
        | {"model_time_us": time_us * row["m"] * 10 / 12}
        for gpu, time_us in times_us.items()
        for row in map(point_columns, sweep.points())
    ]
    write_run(folder, "foreseen", rows, sweep="toy", spec=sweep.to_data(), predict=list(times_us))
    return folder
