"""A comparison's judged pairs. They may be millions, so they stay on disk until they are read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..db import Scratch
from ..descriptions import POINT_COLUMNS, describe
from .medians import PLAIN, rows_view

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

ENVIRONMENT = (
    *("gpu_name", "driver_version", "nvrtc_version", "cublas_version", "tcsweep_version"),
    *("power_limit_w", "host", "gpu_uuid"),
)
NOTABLE = "verdict <> 'same' OR lost_proof"
LINES_A_SHIFT = 5
JOINED_PAIRS = 100_000  # with their rows at a time, which must fit in memory
BATCH_PAIRS = 20_000

_COLUMNS = (
    *("point_id", "point", "verdict", "cause", "change", "work_change", "clock_change"),
    *(f"{name}_{side}" for name in ("tflops", "status", "gpu_name", "gpu_uuid") for side in "ab"),
    *("sass_changed", "environment_changed", "point_id_a", "time_change", "fails"),
    *("verified_a", "verified_b"),
)


class PairFiles:
    """The files hold hashes for texts. Only the pairs that are read are put into words."""

    def __init__(self, scratch: Scratch, pattern: str) -> None:
        self._scratch = scratch
        self.source = f"read_parquet({scratch.path(pattern)}, hive_partitioning = false)"

    def __call__(self) -> "pd.DataFrame":
        import pyarrow as pa

        return pa.concat_tables(self.batches()).to_pandas()

    def __reduce__(self) -> Any:
        pairs = self()  # a copy may outlive the files
        return type(pairs), (pairs,)

    def batches(self) -> Iterator["pa.Table"]:
        """Every pair, with the points in the order of A's rows and then of B's."""
        firsts = f"SELECT point, min(least(place_a, place_b)) AS turn FROM {self.source} GROUP BY point"
        return self._read(f"FROM {self.source} JOIN ({firsts}) USING (point)")

    def worst(self, limit: int, everything: bool) -> Iterator["pa.Table"]:
        """By their change, with a few for each shift. Of more than `limit`, failures are kept first."""
        few = f"""SELECT unnest(arg_min(place_b, change, {LINES_A_SHIFT})) FROM {self.source}
            WHERE shift IS NOT NULL GROUP BY shift"""
        return self._read(
            f"""SELECT *, change AS turn FROM {self.source}
            WHERE {everything} OR ({NOTABLE}) AND (shift IS NULL OR place_b IN ({few}))
            ORDER BY fails DESC, change, place_a, place_b LIMIT {limit}"""
        )

    def _read(self, chosen: str) -> Iterator["pa.Table"]:
        import pyarrow as pa

        changed = ", ".join(f"if(a.{name} <> b.{name}, '{name}', NULL)" for name in ENVIRONMENT)
        point = ", ".join(f"{name} := if(b.place IS NULL, a.{name}, b.{name})" for name in POINT_COLUMNS)
        made = {
            "point_id": "coalesce(b.point_id, a.point_id)",
            "point_id_a": "a.point_id",
            **{f"gpu_name_{side}": f"{side}.gpu_name" for side in "ab"},
            **{f"gpu_uuid_{side}": f"if(gpu_uuid_{side} IS NULL, NULL, {side}.gpu_uuid)" for side in "ab"},
            "point": f"struct_pack({point})",
            "environment_changed": f"list_filter([{changed}], lambda name: name IS NOT NULL)",
        }
        columns = ", ".join(f"{made.get(name, f'chosen.{name}')} AS {name}" for name in _COLUMNS)
        work = Scratch()
        ordered = f"read_parquet({work.path('ordered.parquet')}, hive_partitioning = false)"
        with work.connect() as connection:
            [(count,)] = connection.execute(
                f"""{rows_view(self._scratch)};
                COPY (FROM ({chosen}) ORDER BY turn, is_pooled, place_a, place_b)
                TO {work.path("ordered.parquet")} ({PLAIN})"""
            ).fetchall()
            for start in range(0, count, JOINED_PAIRS):
                lines = connection.sql(
                    f"""WITH chosen AS MATERIALIZED (
                        SELECT *, file_row_number AS line FROM {ordered}
                        WHERE file_row_number BETWEEN {start} AND {start + JOINED_PAIRS - 1})
                    SELECT {columns} FROM chosen
                    LEFT JOIN (FROM rows WHERE side = 'a' AND place IN (SELECT place_a FROM chosen)) a
                        ON a.place = place_a
                    LEFT JOIN (FROM rows WHERE side = 'b' AND place IN (SELECT place_b FROM chosen)) b
                        ON b.place = place_b
                    ORDER BY line"""
                )
                for batch in lines.to_arrow_reader(BATCH_PAIRS):
                    words = pa.array(map(describe, batch["point"].to_pylist()), pa.string())
                    yield pa.table(batch).set_column(_COLUMNS.index("point"), "point", words)
