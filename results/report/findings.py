"""The findings in words: for each GPU and instruction the best rate, and what it takes to reach it."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

import pandas as pd

from ..queries import SATURATED
from ..readings import records
from ..schema import Row
from ..wording import conditions, counted, subject
from .rows import GEMM_CONDITIONS, GPU, INSTRUCTION, best_of, number, rate_unit, type_order, where

_PATHS = {
    "emulated": " It is emulated with other tensor instructions.",
    "cuda_cores": " It runs on CUDA cores.",
}


@dataclass(frozen=True)
class Finding:
    gpu_name: str
    predicted: bool
    point_id: str  # of the best row
    subject: str
    verb: str
    rate: str
    rest: str
    share_of_peak: float | None = None

    def __str__(self) -> str:
        return f"{self.gpu_name}: {self.subject} {self.verb} {self.rate}{self.rest}"


def findings(rows: pd.DataFrame) -> list[Finding]:
    """Measured GPUs first; within one, by input type, so that the most used instructions lead."""
    found = [*_instructions(rows), *_gemms(rows), *_loads(rows), *_custom(rows)]
    found.sort(key=lambda pair: (pair[1].predicted, pair[1].gpu_name, type_order(pair[0]["input_type"])))
    return [finding for _, finding in found]


def _finding(row: Row, rate: str, rest: str, share: float | None = None) -> tuple[Row, Finding]:
    verb = "is predicted to reach" if row["predicted"] else "reaches"
    return row, Finding(
        row["gpu_name"], row["predicted"], row["point_id"], subject(row), verb, rate, rest, share
    )


def _instructions(rows: pd.DataFrame) -> Iterator[tuple[Row, Finding]]:
    rated = where(rows, workload="microbench").dropna(subset=["rate"])
    for _, group in rated.groupby([*GPU, "instruction", "input_type"]):
        # The model gives many rows the same rate. Of those, the largest shape into the widest type leads.
        best = records(group.sort_values(["rate", "m", "n", "k", "accumulate_type"]).tail(1))[0]
        same = where(group, **{name: best[name] for name in (*INSTRUCTION, "operands") if best[name]})
        enough = same.loc[same["rate"] >= SATURATED * best["rate"]].dropna(subset=["warps_per_sm", "ilp"])
        peak = best["peak_fma_per_clk_per_sm"]
        share = best["rate"] / peak if peak else None
        rest = f", {share:.1%} of peak" if share else ""
        if best["tflops"]:
            rest += f" ({number(best['tflops'])} {rate_unit(best)}{_load(best)})"
        rest += "."
        if len(enough):
            _, warps, ilp = min(
                (warps * ilp, int(warps), int(ilp))
                for warps, ilp in zip(enough["warps_per_sm"], enough["ilp"], strict=True)
            )
            setting = f"{counted(warps, 'warp')} per SM × ilp {ilp}"
            if len(same.drop_duplicates(["warps_per_sm", "ilp"])) == 1:
                rest += f" Only {setting} was tried."
            else:
                rest += f" The least within {SATURATED:.0%} of that is {setting}."
        rest += _PATHS.get(best["path"], "")
        yield _finding(best, f"{number(best['rate'])} FMA/clk/SM", rest, share)


def _gemms(rows: pd.DataFrame) -> Iterator[tuple[Row, Finding]]:
    keys = [*GPU, "shape", *GEMM_CONDITIONS]
    tuned = best_of(where(rows, workload="gemm", status="ok"), [*keys, "instruction"], "tflops")
    cublas = where(tuned, instruction="cublas").rename(columns={"tflops": "cublas"})
    tuned = tuned.merge(cublas[[*keys, "cublas"]], on=keys, how="left")
    for _, group in tuned.groupby([*GPU, "instruction", "input_type"]):
        best = records(group.nlargest(1, "tflops"))[0]
        ratios = (group["tflops"] / group["cublas"]).dropna().tolist()
        rest = f"{_load(best)}."
        if best["instruction"] != "cublas" and len(ratios) == 1:
            rest += f" On the one case that both ran, it is at {ratios[0]:.0%} of cuBLAS."
        elif best["instruction"] != "cublas" and ratios:
            rest += (
                f" Over {len(ratios)} cases it runs at {geometric_mean(ratios):.0%} of cuBLAS "
                f"(geometric mean; from {min(ratios):.0%} to {max(ratios):.0%})."
            )
        yield _finding(best, f"{number(best['tflops'])} {rate_unit(best)}", rest)


def _loads(rows: pd.DataFrame) -> Iterator[tuple[Row, Finding]]:
    loads = where(rows, workload="ldmatrix", status="ok")
    for best in records(best_of(loads, [*GPU, "instruction"], "bytes_per_clk_per_sm")):
        rate = f"{number(best['bytes_per_clk_per_sm'])} bytes/clk/SM"
        yield _finding(best, rate, f" with {conditions(best)}.")


def _custom(rows: pd.DataFrame) -> Iterator[tuple[Row, Finding]]:
    kernels = where(rows, workload="custom", status="ok")
    kernels = kernels.assign(speed=kernels["tflops"].fillna(1 / kernels["time_us"]))
    for best in records(best_of(kernels, [*GPU, "sweep"], "speed")):
        rate = (
            f"{number(best['tflops'])} {rate_unit(best)}"
            if best["tflops"]
            else f"{number(best['time_us'])} µs"
        )
        yield _finding(best, rate, f" with {conditions(best) or 'its one setting'}.")


def _load(row: Row) -> str:
    """What a rate in TFLOP/s depends on, as the clock does."""
    mode = " sustained" if row["mode"] == "sustained" else " in a burst"
    return mode + " on zeros" * (row["fill"] == "zeros")
