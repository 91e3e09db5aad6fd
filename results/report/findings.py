"""The findings in words: for each GPU and instruction the best rate, and what it takes to reach it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from statistics import geometric_mean

import pandas as pd

from ..descriptions import conditions, counted, subject
from ..queries import SATURATED
from ..store.schema import Row
from ..verdicts.readings import records
from .rows import GEMM_CONDITIONS, GPU, INSTRUCTION, best_of, number, rate_unit, type_order, where

_WORKLOADS = ("microbench", "gemm", "custom", "ldmatrix")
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
    """Measured GPUs first. Within one, each instruction's most used type comes before any second type."""
    found = [*_instructions(rows), *_gemms(rows), *_loads(rows), *_launches(rows)]
    turns = defaultdict(count)
    places = {}
    for row, finding in sorted(found, key=lambda pair: type_order(pair[0]["input_type"])):
        turn = next(turns[row["predicted"], row["gpu_name"], row["workload"], row["instruction"]])
        sparse = (row["instruction"] or "").endswith(".sp")
        places[finding] = (row["predicted"], row["gpu_name"], turn, _WORKLOADS.index(row["workload"]), sparse)
    return sorted(places, key=places.__getitem__)


def _finding(row: Row, rate: str, rest: str, share: float | None = None) -> tuple[Row, Finding]:
    verb = "is predicted to reach" if row["predicted"] else "reaches"
    return row, Finding(
        row["gpu_name"], row["predicted"], row["point_id"], subject(row), verb, rate, rest, share
    )


def _instructions(rows: pd.DataFrame) -> Iterator[tuple[Row, Finding]]:
    rated = where(rows, workload="microbench", whole=False).dropna(subset=["rate"])
    for _, group in rated.groupby([*GPU, "instruction", "input_type"]):
        best = _first(group)
        same = where(group, **{name: best[name] for name in (*INSTRUCTION, "operands") if best[name]})
        enough = same.loc[same["rate"] >= SATURATED * best["rate"]].dropna(subset=["warps_per_sm", "ilp"])
        peak = best["peak_fma_per_clk_per_sm"]
        share = best["rate"] / peak if peak else None
        # Rounded down, so that only the peak itself reads 100%.
        rest = f", {math.floor(1000 * share + 1e-6) / 1000:.1%} of peak" if share else ""
        if best["tflops"]:
            rest += f" ({number(best['tflops'])} {rate_unit(best)}{_load(best)})"
        rest += "."
        if len(enough):
            _, warps, ilp = min(
                (warps * ilp, int(warps), int(ilp))
                for warps, ilp in zip(enough["warps_per_sm"], enough["ilp"], strict=True)
            )
            setting = f"{counted(warps, 'warp')}/SM × ilp {ilp}"
            tried = len(same.drop_duplicates(["warps_per_sm", "ilp"]))
            if tried == 1:
                rest += f" Only {setting} was tried."
            else:
                rest += f" Least within {SATURATED:.0%}: {setting} ({tried} tried)."
        rest += _PATHS.get(best["path"], "")
        yield _finding(best, f"{number(best['rate'])} FMA/clk/SM", rest, share)


def _gemms(rows: pd.DataFrame) -> Iterator[tuple[Row, Finding]]:
    keys = [*GPU, "shape", *GEMM_CONDITIONS]
    tuned = best_of(where(rows, workload="gemm", status="ok"), [*keys, "instruction"], "tflops")
    cublas = where(tuned, instruction="cublas").rename(columns={"tflops": "cublas"})
    tuned = tuned.merge(cublas[[*keys, "cublas"]], on=keys, how="left")
    for _, group in tuned.groupby([*GPU, "instruction", "input_type"]):
        best = _first(group)
        cases = where(group, on_zeros=best["on_zeros"])
        ratios = (cases["tflops"] / cases["cublas"]).dropna().tolist()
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


def _launches(rows: pd.DataFrame) -> Iterator[tuple[Row, Finding]]:
    """Own kernels, and microbenchmarks that were timed whole."""
    for workload, keys in (("custom", ["sweep"]), ("microbench", ["instruction", "input_type"])):
        for best in records(best_of(where(rows, workload=workload, whole=True), [*GPU, *keys], "place")):
            rate = (
                f"{number(best['tflops'])} {rate_unit(best)}"
                if best["tflops"]
                else f"{number(best['time_us'])} µs"
            )
            timed = ", timed whole" * (workload == "microbench")
            yield _finding(best, rate, f" with {conditions(best) or 'its one setting'}{timed}.")


def _first(rows: pd.DataFrame) -> Row:
    return records(rows.nsmallest(1, "place"))[0]


def _load(row: Row) -> str:
    """What a rate in TFLOP/s depends on, as the clock does."""
    mode = " sustained" if row["mode"] == "sustained" else " in a burst"
    return mode + " on zeros" * row["on_zeros"] + " with a warm cache" * (row["cache"] == "warm")
