"""Ranks rows, by filling in sql/scored.sql and sql/best.sql with what the workloads and manifests say.

A whole kernel's speed is its TFLOP/s. Within one problem that ranks by time, and it still holds across sizes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..kernels.workloads import WORKLOADS, Workload
from ..sweeps.search.problems import TURNS
from . import sql
from .sql import literal
from .store import StoredRun
from .store.schema import AXIS_COLUMNS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

SATURATED = 0.95  # of the best rate
MIN_GAP = 0.01  # a search's points that are closer than this tie, however well they repeat
STANDARD_ERRORS = 2.5  # and so do those within this many
LOOP_RATES = ("fma_per_clk_per_sm", "bytes_per_clk_per_sm")
# The columns that schema version 2 added to a problem, and what a row without them stands for.
FORM = {"layout": "tn", "batch": 1, "groups": 1, "routing": "even", "scaling": "none"}
SPEED_COLUMNS = (  # that `speed_of` reads
    *(*LOOP_RATES, "workload", "status", "tflops", "time_us", "event_time_us", "model_fma_per_clk_per_sm"),
    *("grid_blocks", "blocks_per_sm", "sm_count"),
)

# Zeros and a warm cache flatter a kernel, and an unchecked one may skip its work, so such rows come last.
_SCORE = ("on_zeros", "unverified", "is_warm", "whole", "unconfirmed", "-speed")
# Of equals, which the model gives often, a search's default leads, then the largest shape into the widest
# type, and then the fewest chains. The ids make the order total.
_ORDER = (
    *("NOT counts", *_SCORE, "is_default IS NOT TRUE", "if(whole, time_us, NULL)", "-m", "-n", "-k"),
    *("accumulate_type = 'f16'", "warps_per_sm * ilp", "warps_per_sm", "blocks_per_sm"),
    *("point_id", "run_id", "gpu_uuid", "repeat"),
)
# Of any rows of `_ranked`, the best has the least value of this.
PLACE = "create_sort_key({})".format(", ".join(f"{term}, 'ASC NULLS LAST'" for term in _ORDER))
_NO_SEARCHES = """SELECT problem, problem_id, point_id, true AS confirmed, 0.0::DOUBLE AS gain, [''] AS ties
    FROM _ranked WHERE false"""
# No column holds a launch's flops. The rounded logarithm drops the error of multiplying back.
_FLOPS = "round(1000 * ln(CASE WHEN tflops * time_us > 0 THEN tflops * time_us * 1e6 END))::INTEGER::VARCHAR"


def score(connection: "Connection", runs: Sequence[StoredRun], where: str | None = None) -> None:
    """Defines `_scored` over `results`. The rows that meet `where` are the chosen ones."""
    import pyarrow as pa

    names = _kernel_names(runs)
    versions: dict[str, str] = {}
    facts = {
        "run_id": [run.given_id or run.id for run in runs],
        "kernel": [names.get(run.kernel) for run in runs],
        "kernel_version": [
            run.kernel and versions.setdefault(repr(run.spec["kernel"]), run.id) for run in runs
        ],
    }
    table = pa.table(facts, pa.schema(dict.fromkeys(facts, pa.string())))
    connection.from_arrow(table.append_column("run_number", pa.array(range(len(runs))))).create("_runs")
    whens = {f"WHEN workload = {literal(name)}": one for name, one in WORKLOADS.items()}
    problems = " ".join(f"{when} {case}" for when, one in whens.items() for case in _problems(one, runs))
    conditions = " ".join(f"{when} THEN {_conditions(one)}" for when, one in whens.items())
    view = sql.load(
        "scored",
        chosen=f"\n{where}\n" if where else "true",
        problem_axes=f"CASE {problems} ELSE [point_id] END",
        conditions=f"CASE {conditions} ELSE [] END",
        rate_columns=" ".join(f"{when} THEN {literal(one.rate)}" for when, one in whens.items()),
        custom=[name for name, one in WORKLOADS.items() if one.has_kernel_section],
        loop_rates=LOOP_RATES,
    )
    connection.execute(view)


def rank(connection: "Connection", runs: Sequence[StoredRun]) -> None:
    """Works out the points' medians, and defines `_ranked`, `_winners`, `best` and `saturation`."""
    has_search = any("search" in run.spec or not run.spec for run in runs)
    searches = sql.load(
        "searches", place=PLACE, turns=TURNS, min_gap=MIN_GAP, standard_errors=STANDARD_ERRORS
    )
    views = sql.load(
        "best",
        gemm_form=", ".join(f"if(workload = 'gemm', {filled(name)}, {name}) AS {name}" for name in FORM),
        has_search=has_search,
        has_versions=len(runs) > 1,
        searches=searches if has_search else _NO_SEARCHES,
        score=", ".join(_SCORE),
        place=PLACE,
        saturated=SATURATED,
        turns=TURNS,
    )
    connection.execute(views)


def speed_of(row: Mapping[str, Any]) -> float:
    """The `speed` of a row of a search in progress, or 0 if it has none."""
    rate, grid, blocks = WORKLOADS[row["workload"]].rate, row.get("grid_blocks"), row.get("blocks_per_sm")
    if row["status"] != "ok":
        return (row.get("model_fma_per_clk_per_sm") or 0.0) * (row["status"] == "predicted")
    time_us, is_one_wave = row.get("time_us"), not (grid and blocks) or grid == blocks * row["sm_count"]
    if rate not in LOOP_RATES or (time_us and time_us == row.get("event_time_us")) or not is_one_wave:
        return row.get("tflops") or (1 / time_us if time_us else 0.0)
    return next(filter(None, map(row.get, (rate, *LOOP_RATES, "tflops"))), 0.0)


def filled(column: str) -> str:
    """A column as SQL, such that a row of schema version 1 and a later one of a point are one problem."""
    usual = FORM.get(column)
    if usual is None:
        return f'"{column}"'
    return f'coalesce("{column}", {literal(usual) if isinstance(usual, str) else usual})'


def _kernel_names(runs: Sequence[StoredRun]) -> dict[str | None, str | None]:
    """A custom kernel goes by its sweep's name, unless another kernel's sweep has that name too."""
    sweeps = {run.kernel: run.sweep for run in runs if run.kernel}
    uses = Counter(sweeps.values())
    return {kernel: sweep if uses[sweep] == 1 else kernel for kernel, sweep in sweeps.items()}


def _problems(workload: Workload, runs: Sequence[StoredRun]) -> Iterator[str]:
    """The branches of the CASE that gives the values on which a workload's rows must agree."""
    kernels: dict[str, set[str]] = defaultdict(set)
    names = _kernel_names(runs)
    for run in runs:
        if run.kernel and run.spec.get("workload") == workload.name:
            kernels[str(names[run.kernel])] |= workload.problem_axes(run.spec)
    for kernel, axes in kernels.items():
        yield f"AND kernel = {literal(kernel)} THEN [{_values(workload, sorted(axes))}]"
    yield f"THEN [{_values(workload, workload.problem)}]"


def _conditions(workload: Workload) -> str:
    flops = _FLOPS if workload.tuning_changes_flops else "NULL"
    return f"[{flops}, {_values(workload, [*workload.conditions, 'timing'])}]"


def _values(workload: Workload, axes: Sequence[str]) -> str:
    """A custom kernel's axis is in `params` even where a column has its name, as `n` or `stages` may."""
    values = []
    for name in axes:
        if name in AXIS_COLUMNS and name in (*workload.problem, *workload.conditions):
            values.append(f"{filled(name)}::VARCHAR")
        else:
            values.append(f"json_extract_string(params, {literal(name)})")
    return ", ".join(values)
