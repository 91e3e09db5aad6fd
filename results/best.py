"""Ranks rows, by filling in ranking_keys.sql and ranking.sql with what the workloads and manifests say."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from ..kernels.row import Row
from ..kernels.user_kernel import NOT_IDENTITY
from ..kernels.workloads import WORKLOADS, Workload
from ..sweeps.search import ROUNDS
from . import sql
from .db import Connection
from .sql import literal, one_of
from .store import StoredRun
from .store.schema import AXIS_COLUMNS, PLAIN_PROBLEM, workloads_filling

SATURATED = 0.95  # of the best rate
MIN_GAP = 0.01  # a search's points that are closer than this tie, however well they repeat
STANDARD_ERRORS = 2.5  # and so do those within this many
LOOP_RATES = ("fma_per_clk_per_sm", "bytes_per_clk_per_sm")
SPEED_COLUMNS = ["workload", *sorted(sql.names_in("speed") & Row.__annotations__.keys())]  # for `speed_of`

# Zeros and a warm cache flatter a kernel, and an unchecked one may skip its work, so such rows come last.
_SCORE = ("on_zeros", "unverified", "is_warm", "by_time", "unconfirmed", "-speed")
# Of equals, which the model gives often, a search's default leads, then the largest shape into the widest
# type, and then the fewest chains. The ids make the order total.
_ORDER = (
    *("NOT is_median", *_SCORE, "is_default IS NOT TRUE", "if(by_time, time_us, NULL)", "-m", "-n", "-k"),
    *("accumulate_type = 'f16'", "warps_per_sm * ilp", "warps_per_sm", "blocks_per_sm"),
    *("point_id", "run_id", "gpu_uuid", "repeat"),
)
# Of any rows of `_ranked`, the best has the least value of this.
PLACE = "create_sort_key({})".format(", ".join(f"{term}, 'ASC NULLS LAST'" for term in _ORDER))
# No column holds a launch's flops. The rounded logarithm drops the error of multiplying back.
_FLOPS = "round(1000 * ln(CASE WHEN tflops * time_us > 0 THEN tflops * time_us * 1e6 END))::INTEGER::VARCHAR"


def score(connection: Connection, runs: Sequence[StoredRun], where: str | None, is_kept: bool) -> None:
    """Defines `_scored` over `results`. The rows that meet `where` are the chosen ones.

    If it `is_kept` it is a table. For few rows that is quicker than to plan the view at each of its uses.
    """
    names = _kernel_names(runs)
    first_runs: dict[str, str] = {}  # of each version of a custom kernel
    values = []
    for number, run in enumerate(runs):
        identity = run.kernel and repr(run.spec["kernel"] | dict.fromkeys(NOT_IDENTITY))
        version = identity and first_runs.setdefault(identity, run.id)
        values.append(one_of([run.run_id, number, names.get(run.kernel), version]))
    connection.execute("CREATE TABLE _runs (run_id TEXT, run_number INT, kernel TEXT, kernel_version TEXT)")
    connection.execute(f"INSERT INTO _runs VALUES {', '.join(values)}")

    whens = {f"WHEN workload = {literal(name)}": workload for name, workload in WORKLOADS.items()}
    views = sql.load(
        "ranking_keys",
        relation="TABLE" if is_kept else "VIEW",
        chosen=where or "true",
        with_speed=sql.load("speed", rows="_rated", loop_rates=one_of(LOOP_RATES)),
        rate_columns=" ".join(f"{when} THEN {literal(one.rate)}" for when, one in whens.items()),
        problem_axes=" ".join(f"{when} {end}" for when, one in whens.items() for end in _problems(one, runs)),
        conditions=" ".join(f"{when} THEN {_conditions(one)}" for when, one in whens.items()),
        custom=one_of(name for name, workload in WORKLOADS.items() if workload.has_kernel_section),
    )
    connection.execute(views)


def rank(connection: Connection, runs: Sequence[StoredRun]) -> None:
    """Works out the points' medians, and defines `_ranked`, `_winners`, `best` and `saturation`."""
    views = sql.load(
        "ranking",
        has_versions=len(runs) > 1,
        score=_SCORE,
        place=PLACE,
        turns=ROUNDS,
        min_gap=MIN_GAP,
        standard_errors=STANDARD_ERRORS,
    )
    connection.execute(views)
    older_rows = [
        f"if(workload IN {one_of(workloads_filling(name))}, {filled(name)}, {name}) AS {name}"
        for name in PLAIN_PROBLEM
    ]
    others = sorted(set(AXIS_COLUMNS) - sql.names_in("best_and_saturation_views"))
    connection.execute(
        sql.load("best_and_saturation_views", filled=older_rows, other_axes=others, saturated=SATURATED)
    )


def speed_of(row: Mapping[str, Any]) -> float:
    """The `speed` of a row that is not stored yet, or 0 if it has none."""
    values = [WORKLOADS[row["workload"]].rate, *map(row.get, SPEED_COLUMNS)]
    return _speed_query(threading.get_ident())(values).fetchone()[0] or 0.0


@cache
def _speed_query(_thread: int) -> Callable[[list[Any]], Any]:
    """Runs sql/speed.sql on one row. SQLite takes microseconds for that, and DuckDB a millisecond."""
    import sqlite3

    row = ", ".join(f"? AS {name}" for name in ("rate_column", *SPEED_COLUMNS))
    speed = sql.load("speed", rows=f"(SELECT {row})", loop_rates=one_of(LOOP_RATES))
    connection = sqlite3.connect(":memory:", check_same_thread=False)  # a later thread may get the same id
    return partial(connection.execute, f"SELECT speed FROM ({speed})")


def filled(column: str) -> str:
    """A column as SQL, such that a row from before the column and a later one are of one problem."""
    if column in PLAIN_PROBLEM:
        return f'coalesce("{column}", {literal(PLAIN_PROBLEM[column])})'
    return f'"{column}"'


def _kernel_names(runs: Sequence[StoredRun]) -> dict[str | None, str | None]:
    """A name for each custom kernel: its sweep's, unless another kernel's sweep has that name too."""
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


def _values(workload: Workload, axes: Iterable[str]) -> str:
    """The axes' values as SQL. A custom kernel's own axis is in `params` even if a column has its name."""
    values = []
    for name in axes:
        if name in AXIS_COLUMNS and name in (*workload.problem, *workload.conditions):
            values.append(f"{filled(name)}::VARCHAR")
        else:
            values.append(f"json_extract_string(params, {literal(name)})")
    return ", ".join(values)
