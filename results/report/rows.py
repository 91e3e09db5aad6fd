"""The rows that a report is made of, which sql/report_rows.sql chooses, and the ways to group them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from ...kernels.errors import BadInput
from ...kernels.hardware.dtypes import DTYPES, natural_accumulator
from ...kernels.workloads import WORKLOADS
from .. import sql
from ..best import LOOP_RATES, PLACE, filled
from ..db import Connection, fetch
from ..descriptions import POINT_COLUMNS, unusual
from ..sql import literal, one_of
from ..store.schema import PLAIN_PROBLEM, SETUP_COLUMNS, Record

T = TypeVar("T")
Rows = list[Record]  # the best first, unless they were sorted

MAX_PANELS = 2_000
MAX_CELLS = 60_000  # in all panels
PANEL_CELLS = 10_000
MAX_DOTS = 10_000  # of each mode
MAX_SEARCHES = 200  # problems

GPU = ("predicted", "gpu_name")  # a model's predictions never share a group with its measurements
INSTRUCTION = ("instruction", "shape", "input_type", "accumulate_type")
KIND = (*GPU, "workload", "kernel", "instruction", "input_type")  # each gets one finding
FMA, BYTES = LOOP_RATES  # a loop's `rate_column`
# What the charts, findings and tooltips read. `rate` is FMA/clk/SM: measured, or the model's if `predicted`.
COLUMNS = (
    *POINT_COLUMNS,
    *("run_id", "point_id", "repeat", "m", "n", "k", "gpu_name", "gpu_model", "arch", "status", "reason"),
    *("path", "warps_per_sm", "occupancy", "bound", "tflops", "time_us", "flags", "throttle_reasons"),
    *("peak_fma_per_clk_per_sm", "model_fma_per_clk_per_sm", BYTES, "sm_clock_mhz", "power_w"),
    *("gb_per_s", "fraction_of_roof", "roof_tflops", "roof_gb_per_s", "problem_id", "config", "step"),
    *("by_time", "on_zeros", "unverified", "rate_column", "speed", "is_median", "kernel", "baseline"),
    *("predicted", "rate", "has_baseline", "is_custom_product", "is_loop", "kind", "loop", "product"),
)


class RowSample(NamedTuple):
    rows: Rows
    is_thinned: bool  # the store has more rows of this kind


def choose(connection: Connection, where: str | None) -> dict[str, RowSample]:
    """Runs report_rows.sql. Returns the `best` row of each mark, measured `dots`, and the `searched` rows."""
    baselines = {name: one.baseline[0] for name, one in WORKLOADS.items() if one.baseline}
    choosing = sql.load(
        "report_rows",
        columns=COLUMNS,
        kind=KIND,
        setup=[name for name in SETUP_COLUMNS if name != "params"],
        filled=[f"{filled(name)} AS {name}" for name in PLAIN_PROBLEM],
        baselines=" ".join(f"WHEN {literal(name)} THEN {literal(base)}" for name, base in baselines.items()),
        custom=one_of(name for name, workload in WORKLOADS.items() if workload.has_kernel_section),
        loop_rates=one_of(LOOP_RATES),
        place=PLACE,
        max_panels=MAX_PANELS,
        max_cells=MAX_CELLS,
        panel_cells=PANEL_CELLS,
        max_dots=MAX_DOTS,
        max_searches=MAX_SEARCHES,
    )
    rows = fetch(
        connection.execute(choosing), "SELECT * EXCLUDE (place) FROM sample ORDER BY place, gpu_name"
    )
    if not rows:
        raise BadInput(f"no row matches {where!r}" if where else "these runs hold no rows yet")

    def sample(flag: str, left_out: str) -> RowSample:
        return RowSample(
            [row for row in rows if row[flag]], bool(fetch(connection, f"FROM {left_out} LIMIT 1"))
        )

    return {
        "best": sample("is_best", "panels WHERE share < 1"),
        "dots": sample("is_dot", "strides WHERE stride > 1"),
        "searched": sample("is_searched", f"(FROM searches OFFSET {MAX_SEARCHES - 1})"),
    }


def having(rows: Iterable[Record], *filled: str, **values: Any) -> Rows:
    """The rows in which these columns are not null, and those have the given values."""
    for name, value in values.items():
        rows = [row for row in rows if row[name] == value]
    for name in filled:
        rows = [row for row in rows if row[name] is not None]
    return list(rows)


def groups(rows: Iterable[Record], *keys: str) -> list[Rows]:
    """The rows that agree in the keys, in the order in which each group first occurs."""
    found, key = defaultdict(list), itemgetter(*keys)
    for row in rows:
        found[key(row)].append(row)
    return list(found.values())


def best_of(rows: Iterable[Record], *keys: str) -> Rows:
    """Each group's best row, of those that stand for their point."""
    return [group[0] for group in groups(having(rows, is_median=True), *keys)]


def sort_by(rows: Iterable[Record], *keys: str) -> Rows:
    """Sorts by the keys, with nulls last."""
    return sorted(rows, key=lambda row: [(row[key] is None, row[key]) for key in keys])


def distinct(rows: Iterable[Record], column: str) -> list[Any]:
    return sorted({row[column] for row in rows} - {None})


def spaced(values: Sequence[T], limit: int) -> list[T]:
    """At most `limit` of the values, evenly spread from the first to the last."""
    if len(values) <= limit:
        return list(values)
    return [values[round(index * (len(values) - 1) / (limit - 1))] for index in range(limit)]


def type_order(name: str | None) -> int:
    return list(DTYPES).index(name) if name in DTYPES else len(DTYPES)


def is_sparse(row: Record) -> bool:
    return (row["instruction"] or "").endswith(".sp")


def custom_products(rows: Rows) -> list[tuple[Record, Record]]:
    """Each custom kernel's best row for a product, and a row of a workload with a baseline that ran it too.

    If possible that is the baseline's own, for the plain problem and into the natural accumulator.
    """

    def distance(row: Record) -> tuple[bool, int, bool]:
        is_natural = row["input_type"] in DTYPES and row["accumulate_type"] == natural_accumulator(
            row["input_type"]
        )
        return row["instruction"] != row["baseline"], len(unusual(row, PLAIN_PROBLEM)), not is_natural

    rows = having(rows, in_product=True, is_median=True)
    rivals = {group[0]["product"]: group for group in groups(having(rows, has_baseline=True), "product")}
    custom = sort_by(best_of(having(rows, is_custom_product=True), "kernel", "product"), "kernel")
    return [(row, min(rivals[row["product"]], key=distance)) for row in custom if row["product"] in rivals]
