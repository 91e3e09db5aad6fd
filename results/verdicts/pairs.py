"""A comparison's judged pairs. They may be millions, so they stay on disk until they are read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from .. import sql
from ..db import Scratch
from ..descriptions import POINT_COLUMNS, describe
from ..store.schema import ENVIRONMENT_COLUMNS, Record
from .medians import rows_view

if TYPE_CHECKING:
    import pyarrow as pa

LINES_A_SHIFT = 5
JOINED_PAIRS = 100_000  # with their rows at a time, which must fit in memory
BATCH_PAIRS = 20_000


class PairFiles:
    """The files hold hashes for texts. Only the pairs that are read are put into words."""

    def __init__(self, scratch: Scratch, pattern: str) -> None:
        self._scratch = scratch
        self.source = scratch.read(pattern)

    def batches(self) -> Iterator["pa.Table"]:
        """Every pair, with the points in the order of A's rows and then of B's."""
        import pyarrow as pa

        firsts = f"SELECT point, min(least(row_id_a, row_id_b)) AS sort_key FROM {self.source} GROUP BY point"
        for batch in self._read(f"FROM {self.source} JOIN ({firsts}) USING (point)"):
            words = pa.array(map(describe, batch["point"].to_pylist()), pa.string())
            yield pa.table(batch).set_column(batch.schema.get_field_index("point"), "point", words)

    def worst(self, limit: int, everything: bool) -> list[Record]:
        """The pairs by their change, with a few for each shift. Of more than `limit`, failures are kept."""
        few = f"""SELECT unnest(arg_min(row_id_b, change, {LINES_A_SHIFT})) FROM {self.source}
            WHERE shift IS NOT NULL GROUP BY shift"""
        batches = self._read(
            f"""SELECT *, change AS sort_key FROM {self.source}
            WHERE {everything} OR (verdict <> 'same' OR lost_proof) AND (shift IS NULL OR row_id_b IN ({few}))
            ORDER BY fails DESC, change, row_id_a, row_id_b LIMIT {limit}"""
        )
        return [pair | {"point": describe(pair["point"])} for batch in batches for pair in batch.to_pylist()]

    def _read(self, chosen: str) -> Iterator["pa.RecordBatch"]:
        """The chosen pairs, each with the columns of its `point`."""
        own = Scratch()
        fragments = {
            "ordered": own.read("ordered.parquet"),
            "changed": [f"if(a.{name} <> b.{name}, '{name}', NULL)" for name in ENVIRONMENT_COLUMNS],
            "point": [f"{name} := if(b.row_id IS NULL, a.{name}, b.{name})" for name in POINT_COLUMNS],
        }
        with own.connect() as connection:
            connection.execute(rows_view(self._scratch))
            ordered = f"FROM ({chosen}) ORDER BY sort_key, is_pooled, row_id_a, row_id_b"
            count = own.write(connection, ordered, "ordered.parquet")
            for first in range(0, count, JOINED_PAIRS):
                lines = sql.load("pairs", first=first, last=first + JOINED_PAIRS - 1, **fragments)
                yield from connection.sql(lines).to_arrow_reader(BATCH_PAIRS)
