"""The findings in words: for each GPU and instruction the best rate, and what it takes to reach it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from statistics import geometric_mean
from typing import TYPE_CHECKING

import pandas as pd

from ...kernels.workloads import traits
from ..best import SATURATED
from ..db import fetch
from ..descriptions import conditions, counted, number, rate_unit, share_words, subject
from ..store.schema import Record
from .custom_kernels import any_guest, guests
from .filters import Facets, facets
from .rows import BYTES, CONTEST, FMA, GEMM_CONDITIONS, GPU, INSTRUCTION, as_view, best_rows, type_order

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

_KIND = ", ".join([*GPU, "workload", "kernel", "instruction", "input_type"])  # each gets one finding
_LOOP = f"counts AND rate_column = '{FMA}' AND NOT whole AND rate IS NOT NULL"
_LOAD = f"rate_column = '{BYTES}' AND status = 'ok' AND {BYTES} IS NOT NULL"
_LAUNCH = f"whole AND NOT {CONTEST}"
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


def findings(rows: pd.DataFrame) -> list[Finding]:
    with as_view(rows) as connection:
        return find(connection)


def find(connection: "Connection") -> list[Finding]:
    """Of the view `rows`. Measured GPUs first. Within one, each instruction's most used type comes before any
    second type. It leaves the table `leads`, with every row that could be a headline or a bar's best."""
    keys = f"""{_KIND}, {_LOOP}, {_LOAD}, {CONTEST}, whole, accumulate_type, operands,
        if(rate_column = '{FMA}', shape, NULL)"""
    connection.execute(f"CREATE TABLE leads AS {best_rows('(FROM rows WHERE counts)', keys)}")
    found = [one for kind in (_instructions, _contests, _launches, _loads) for one in kind(connection)]
    turns, workloads = defaultdict(count), list(dict.fromkeys(row["workload"] for row, _ in found))
    places = {}
    for row, finding in sorted(found, key=lambda pair: type_order(pair[0]["input_type"])):
        turn = next(turns[row["predicted"], row["gpu_name"], row["workload"], row["instruction"]])
        sparse = (row["instruction"] or "").endswith(".sp")
        places[finding] = (row["predicted"], row["gpu_name"], turn, workloads.index(row["workload"]), sparse)
    return sorted(places, key=places.__getitem__)


def _finding(row: Record, rate: str, rest: str, share: float | None = None) -> tuple[Record, Finding]:
    verb = "is predicted to reach" if row["predicted"] else "reaches"
    rest += " Unverified: its answer was not checked." * row["unverified"]
    words = subject(row), verb, rate, rest
    return row, Finding(row["gpu_name"], row["predicted"], row["point_id"], *words, share, facets([row]))


def _bests(condition: str) -> str:
    return f"({best_rows(f'(FROM leads WHERE {condition})', _KIND)})"


def _instructions(connection: "Connection") -> Iterator[tuple[Record, Finding]]:
    same = f"hash({_KIND}, {', '.join(INSTRUCTION)}, operands, unverified) AS same"
    sql = f"""
        WITH bests AS (SELECT *, {same} FROM {_bests(_LOOP)}),
        steps AS (
            SELECT same, step.warps_per_sm AS warps, step.ilp AS chains,
                bool_or(step.rate >= {SATURATED} * bests.rate) AND warps * chains > 0 AS is_enough
            FROM (SELECT *, {same} FROM rows WHERE {_LOOP}) step JOIN bests USING (same)
            GROUP BY same, warps, chains)
        FROM bests JOIN (
            SELECT same, count(*) AS tried,
                arg_min((warps, chains), (warps * chains, warps)) FILTER (is_enough) AS least
            FROM steps GROUP BY same) USING (same)
        ORDER BY {_KIND}"""
    for best in fetch(connection, sql):
        peak = best["peak_fma_per_clk_per_sm"]
        share = best["rate"] / peak if peak else None
        rest = f", {share_words(share)} of peak" if share else ""
        if best["tflops"]:
            rest += f" ({number(best['tflops'])} {rate_unit(best)}{_load(best)})"
        rest += "."
        if best["least"]:
            (warps, ilp), tried = best["least"], best["tried"]
            setting = f"{counted(int(warps), 'warp')}/SM × ilp {ilp:.0f}"
            if tried == 1:
                rest += f" Only {setting} has a rate."
            else:
                rest += f" Least within {SATURATED:.0%}: {setting} ({tried} tried)."
        rest += _PATHS.get(best["path"], "")
        yield _finding(best, f"{number(best['rate'])} FMA/clk/SM", rest, share)


def _contests(connection: "Connection") -> Iterator[tuple[Record, Finding]]:
    """Cases may be millions, so they are grouped by hashes and plain numbers, which DuckDB can spill."""
    kind = f"hash({_KIND}, on_zeros) AS kind"
    sql = f"""
        WITH tuned AS MATERIALIZED (
            SELECT hash({", ".join([*GPU, "workload", "shape", *GEMM_CONDITIONS])}) AS problem, {kind},
                instruction IS NOT DISTINCT FROM baseline AS is_base,
                coalesce(max(tflops) FILTER (NOT unverified), max(tflops)) AS top
            FROM rows WHERE {CONTEST} GROUP BY ALL),
        ratios AS (
            SELECT own.kind, own.top / base.top AS ratio
            FROM tuned own JOIN tuned base USING (problem) WHERE base.is_base AND NOT own.is_base)
        FROM (SELECT *, {kind} FROM {_bests(CONTEST)}) LEFT JOIN (
            SELECT kind, count(*) AS cases, geomean(ratio) AS mean, min(ratio) AS low, max(ratio) AS high
            FROM ratios WHERE ratio > 0 GROUP BY kind) USING (kind)
        ORDER BY {_KIND}"""
    for best in fetch(connection, sql):
        shares = best["cases"], best["mean"], best["low"], best["high"]
        rest = f"{_load(best)}.{_against(best, *shares) if best['cases'] else ''}"
        yield _finding(best, f"{number(best['tflops'])} {rate_unit(best)}", rest)


def _against(host: Record, cases: int, mean: float, low: float, high: float) -> str:
    _, name = traits(host["workload"]).baseline or ("", "")
    if cases == 1:
        return f" On the one case that both ran, it is at {low:.0%} of {name}."
    span = f"from {low:.0%} to {high:.0%}"
    return f" Over {cases:,} cases it runs at {mean:.0%} of {name} (geometric mean; {span})."


def _loads(connection: "Connection") -> Iterator[tuple[Record, Finding]]:
    for best in fetch(connection, f"FROM {_bests(_LOAD)} ORDER BY place"):
        rate = f"{number(best['bytes_per_clk_per_sm'])} bytes/clk/SM"
        yield _finding(best, rate, f" with {conditions(best) or 'its one setting'}.")


def _launches(connection: "Connection") -> Iterator[tuple[Record, Finding]]:
    """What was timed whole and has no baseline, such as own kernels."""
    rivals = guests(connection) if any_guest(connection) else []
    rivals = [one for one in rivals if one["host"]["instruction"] == one["host"]["baseline"]]
    for best in fetch(connection, f"FROM {_bests(_LAUNCH)} ORDER BY place"):
        rate, unit = (best["tflops"], rate_unit(best)) if best["tflops"] else (best["time_us"], "µs")
        timed = ", timed whole" * (best["rate_column"] in (FMA, BYTES))
        rest = f" with {conditions(best) or 'its one setting'}{timed}."
        kind = (*GPU, "kernel", "input_type", "on_zeros")
        if own := [one for one in rivals if all(one[name] == best[name] for name in kind)]:
            ratios = [one["tflops"] / one["host"]["tflops"] for one in own]
            rest += _against(own[0]["host"], len(ratios), geometric_mean(ratios), min(ratios), max(ratios))
        yield _finding(best, f"{number(rate)} {unit}", rest)


def _load(row: Record) -> str:
    """What a rate in TFLOP/s depends on, as the clock does."""
    mode = " sustained" if row["mode"] == "sustained" else " in a burst"
    return mode + " on zeros" * row["on_zeros"] + " with a warm cache" * (row["cache"] == "warm")
