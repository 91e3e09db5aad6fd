"""The findings in words: for each GPU and instruction the best rate, and what it takes to reach it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import geometric_mean

from ...kernels.workloads import traits
from ..best import LOOP_RATES, SATURATED
from ..db import Connection, fetch
from ..descriptions import conditions, counted, number, rate_unit, share_words, subject
from ..sql import one_of
from ..store.schema import Record
from .rows import BYTES, GPU, KIND, Rows, best_of, custom_products, having, is_sparse, sort_by, type_order
from .visible_marks import Facets, facets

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
    facets: Facets = field(default_factory=list, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.gpu_name}: {self.subject} {self.verb} {self.rate}{self.rest}"


Found = Iterator[tuple[Record, Finding]]  # each with its best row


def findings(connection: Connection, rows: Rows) -> list[Finding]:
    """Measured GPUs come first. In each, every instruction's most used type precedes any second type."""
    found = [*_loops(connection, rows), *_with_baseline(connection, rows), *_timed(rows), *_loads(rows)]
    workloads = list(dict.fromkeys(row["workload"] for row, _ in found))
    earlier_types, places = Counter(), {}
    for row, finding in sorted(found, key=lambda pair: type_order(pair[0]["input_type"])):
        gpu = row["predicted"], row["gpu_name"]
        instruction = gpu, row["workload"], row["instruction"]
        places[finding] = gpu, earlier_types[instruction], workloads.index(row["workload"]), is_sparse(row)
        earlier_types[instruction] += 1
    return sorted(places, key=places.__getitem__)


def _finding(row: Record, rate: str, rest: str, share: float | None = None) -> tuple[Record, Finding]:
    verb = "is predicted to reach" if row["predicted"] else "reaches"
    if row["unverified"]:
        rest += " Unverified: its answer was not checked."
    words = subject(row), verb, rate, rest
    return row, Finding(row["gpu_name"], row["predicted"], row["point_id"], *words, share, facets([row]))


def _loops(connection: Connection, rows: Rows) -> Found:
    bests = sort_by(best_of(having(rows, is_loop=True), *KIND), *KIND)
    launches = fetch(connection, f"FROM launches WHERE loop IN {one_of(best['loop'] for best in bests)}")
    for best in bests:
        peak = best["peak_fma_per_clk_per_sm"]
        share = best["rate"] / peak if peak else None
        rest = f", {share_words(share)} of peak" if share else ""
        if best["tflops"]:
            rest += f" ({number(best['tflops'])} {rate_unit(best)}{_load(best)})"
        rest += f".{_least_launch(best, having(launches, loop=best['loop']))}{_PATHS.get(best['path'], '')}"
        yield _finding(best, f"{number(best['rate'])} FMA/clk/SM", rest, share)


def _least_launch(best: Record, tried: Rows) -> str:
    enough = [one for one in having(tried, "warps_per_sm", "ilp") if one["rate"] >= SATURATED * best["rate"]]
    if not enough:
        return ""
    least = min(enough, key=lambda one: (one["warps_per_sm"] * one["ilp"], one["warps_per_sm"]))
    launch = f"{counted(least['warps_per_sm'], 'warp')}/SM × ilp {least['ilp']}"
    if len(tried) == 1:
        return f" Only {launch} has a rate."
    return f" Least within {SATURATED:.0%}: {launch} ({len(tried)} tried)."


def _with_baseline(connection: Connection, rows: Rows) -> Found:
    shares = {(one.pop("kind"), one.pop("on_zeros")): one for one in fetch(connection, "FROM shares")}
    for best in sort_by(best_of(having(rows, has_baseline=True), *KIND), *KIND):
        own = shares.get((best["kind"], best["on_zeros"]))
        rest = f"{_load(best)}.{_against(best['workload'], **own) if own else ''}"
        yield _finding(best, f"{number(best['tflops'])} {rate_unit(best)}", rest)


def _against(workload: str, cases: int, mean: float, low: float, high: float) -> str:
    _, name = traits(workload).baseline or ("", "")
    if cases == 1:
        return f" On the one case that both ran, it is at {low:.0%} of {name}."
    span = f"from {low:.0%} to {high:.0%}"
    return f" Over {cases:,} cases it runs at {mean:.0%} of {name} (geometric mean; {span})."


def _timed(rows: Rows) -> Found:
    """The findings on what is ranked by time and has no baseline of its own, such as custom kernels."""
    pairs = [
        (own, rival) for own, rival in custom_products(rows) if rival["instruction"] == rival["baseline"]
    ]
    for best in best_of(having(rows, by_time=True, has_baseline=False), *KIND):
        rate, unit = (best["tflops"], rate_unit(best)) if best["tflops"] else (best["time_us"], "µs")
        timed = ", timed whole" if best["rate_column"] in LOOP_RATES else ""
        rest = f" with {conditions(best) or 'its one setting'}{timed}."
        same = (*GPU, "kernel", "input_type", "on_zeros")
        cases = [(own, rival) for own, rival in pairs if all(own[name] == best[name] for name in same)]
        if cases:
            shares = [own["tflops"] / rival["tflops"] for own, rival in cases]
            workload = cases[0][1]["workload"]
            rest += _against(workload, len(shares), geometric_mean(shares), min(shares), max(shares))
        yield _finding(best, f"{number(rate)} {unit}", rest)


def _loads(rows: Rows) -> Found:
    for best in best_of(having(rows, BYTES, rate_column=BYTES, status="ok"), *KIND):
        rest = f" with {conditions(best) or 'its one setting'}."
        yield _finding(best, f"{number(best[BYTES])} bytes/clk/SM", rest)


def _load(row: Record) -> str:
    """The conditions on which a rate in TFLOP/s depends, as the clock does."""
    words = " sustained" if row["mode"] == "sustained" else " in a burst"
    if row["on_zeros"]:
        words += " on zeros"
    return f"{words} with a warm cache" if row["cache"] == "warm" else words
