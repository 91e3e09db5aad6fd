"""The findings in words: for each GPU and instruction the best rate, and what it takes to reach it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from statistics import geometric_mean

import pandas as pd

from ...kernels.workloads import traits
from ..descriptions import conditions, counted, number, rate_unit, subject
from ..queries import SATURATED
from ..store.schema import Record
from ..verdicts.readings import records
from .rows import BYTES, FMA, GEMM_CONDITIONS, GPU, INSTRUCTION, best_of, contests, type_order, where

_KIND = [*GPU, "workload", "kernel", "instruction", "input_type"]  # each gets one finding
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
    found = [*_instructions(rows), *_contests(rows), *_launches(rows), *_loads(rows)]
    turns, workloads = defaultdict(count), list(dict.fromkeys(row["workload"] for row, _ in found))
    places = {}
    for row, finding in sorted(found, key=lambda pair: type_order(pair[0]["input_type"])):
        turn = next(turns[row["predicted"], row["gpu_name"], row["workload"], row["instruction"]])
        sparse = (row["instruction"] or "").endswith(".sp")
        places[finding] = (row["predicted"], row["gpu_name"], turn, workloads.index(row["workload"]), sparse)
    return sorted(places, key=places.__getitem__)


def _finding(row: Record, rate: str, rest: str, share: float | None = None) -> tuple[Record, Finding]:
    verb = "is predicted to reach" if row["predicted"] else "reaches"
    words = subject(row), verb, rate, rest
    return row, Finding(row["gpu_name"], row["predicted"], row["point_id"], *words, share)


def _instructions(rows: pd.DataFrame) -> Iterator[tuple[Record, Finding]]:
    rated = where(rows, rate_column=FMA, whole=False).dropna(subset=["rate"])
    for _, group in rated.groupby(_KIND, dropna=False):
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
            least = enough.assign(chains=enough["warps_per_sm"] * enough["ilp"])
            warps, ilp = least.sort_values(["chains", "warps_per_sm"])[["warps_per_sm", "ilp"]].iloc[0]
            setting = f"{counted(int(warps), 'warp')}/SM × ilp {ilp:.0f}"
            tried = len(same.drop_duplicates(["warps_per_sm", "ilp"]))
            if tried == 1:
                rest += f" Only {setting} was tried."
            else:
                rest += f" Least within {SATURATED:.0%}: {setting} ({tried} tried)."
        rest += _PATHS.get(best["path"], "")
        yield _finding(best, f"{number(best['rate'])} FMA/clk/SM", rest, share)


def _contests(rows: pd.DataFrame) -> Iterator[tuple[Record, Finding]]:
    keys = [*GPU, "workload", "shape", *GEMM_CONDITIONS]
    tuned = best_of(contests(rows), [*keys, "instruction"], "tflops")
    bases = tuned.loc[tuned["instruction"] == tuned["baseline"]].rename(columns={"tflops": "base"})
    for _, group in tuned.merge(bases[[*keys, "base"]], on=keys, how="left").groupby(_KIND, dropna=False):
        best = _first(group)
        cases = where(group, on_zeros=best["on_zeros"])
        baseline, name = traits(best["workload"]).baseline or ("", "")
        ratios = (
            (cases["tflops"] / cases["base"]).dropna().tolist() if best["instruction"] != baseline else []
        )
        rest = f"{_load(best)}."
        if len(ratios) == 1:
            rest += f" On the one case that both ran, it is at {ratios[0]:.0%} of {name}."
        elif ratios:
            rest += (
                f" Over {len(ratios)} cases it runs at {geometric_mean(ratios):.0%} of {name} "
                f"(geometric mean; from {min(ratios):.0%} to {max(ratios):.0%})."
            )
        yield _finding(best, f"{number(best['tflops'])} {rate_unit(best)}", rest)


def _loads(rows: pd.DataFrame) -> Iterator[tuple[Record, Finding]]:
    loads = where(rows, rate_column=BYTES, status="ok")
    for best in records(best_of(loads, _KIND, BYTES)):
        rate = f"{number(best['bytes_per_clk_per_sm'])} bytes/clk/SM"
        yield _finding(best, rate, f" with {conditions(best)}.")


def _launches(rows: pd.DataFrame) -> Iterator[tuple[Record, Finding]]:
    """What was timed whole and has no baseline, such as own kernels."""
    for best in records(best_of(where(rows.loc[rows["baseline"].isna()], whole=True), _KIND, "place")):
        rate, unit = (best["tflops"], rate_unit(best)) if best["tflops"] else (best["time_us"], "µs")
        timed = ", timed whole" * (best["rate_column"] != "tflops")
        yield _finding(
            best, f"{number(rate)} {unit}", f" with {conditions(best) or 'its one setting'}{timed}."
        )


def _first(rows: pd.DataFrame) -> Record:
    return records(rows.nsmallest(1, "place"))[0]


def _load(row: Record) -> str:
    """What a rate in TFLOP/s depends on, as the clock does."""
    mode = " sustained" if row["mode"] == "sustained" else " in a burst"
    return mode + " on zeros" * row["on_zeros"] + " with a warm cache" * (row["cache"] == "warm")
