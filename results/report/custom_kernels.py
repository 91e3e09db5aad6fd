"""Own kernels that compute a product, set beside a workload that has a baseline and ran the same one."""

from typing import TYPE_CHECKING

from ...kernels.hardware.dtypes import DTYPES, natural_accumulator
from ..db import fetch
from ..sql import literal
from ..store.schema import Record
from .rows import CONTEST, GEMM_CONDITIONS, GPU, best_rows

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

GUEST = "(counts AND status = 'ok' AND kernel IS NOT NULL AND shape IS NOT NULL AND tflops IS NOT NULL)"
_MEETS = f"hash({', '.join(GPU)}, shape, input_type, cache, mode, on_zeros, batch, groups)"
_NATURAL = " ".join(f"WHEN {literal(name)} THEN {literal(natural_accumulator(name))}" for name in DTYPES)

# Every row that `guests` may choose.
CANDIDATES = best_rows(
    f"(FROM rows WHERE ({GUEST} OR {CONTEST}) AND {_MEETS} IN (SELECT {_MEETS} FROM rows WHERE {GUEST}))",
    f"{_MEETS}, kernel, instruction, if({CONTEST}, hash({', '.join(GEMM_CONDITIONS)}), 0)",
)


def guests(connection: "Connection") -> list[Record]:
    """Each own kernel's best row for a product, with the row of its `host`: if possible the baseline's, in
    the plain form and into the natural accumulator."""
    own = best_rows(f"(SELECT *, {_MEETS} AS meets FROM rows WHERE {GUEST})", "kernel, meets")
    return fetch(
        connection,
        f"""WITH own AS ({own})
        FROM own JOIN (
            SELECT meets, arg_min(one, (instruction IS DISTINCT FROM baseline,
                scaling <> 'none', layout <> 'tn',
                accumulate_type IS DISTINCT FROM CASE input_type {_NATURAL} END, place)) AS host
            FROM (SELECT *, {_MEETS} AS meets FROM rows WHERE {CONTEST}) one SEMI JOIN own USING (meets)
            GROUP BY meets) USING (meets)
        ORDER BY kernel, place""",
    )


def any_guest(connection: "Connection") -> bool:
    """From `leads`, which spares a pass over the rows."""
    return bool(fetch(connection, f"FROM leads WHERE {GUEST} LIMIT 1"))
