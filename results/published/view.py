"""The `published` view: other people's figures as rows under the columns of `results`."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from ...kernels import instructions
from ..store.schema import Record, arrow_schema, point_columns
from .figures import PEAK, Figure, load_figures

if TYPE_CHECKING:
    import pyarrow as pa

OWN_COLUMNS = ("figure_id", "metric", "source", "url", "citation", "conditions")


@cache
def published_rows() -> Sequence[Record]:
    return [_row(figure) for figure in load_figures()]


def published_table() -> "pa.Table":
    import pyarrow as pa

    schema = pa.schema([*arrow_schema(), *((name, pa.string()) for name in OWN_COLUMNS)])
    return pa.Table.from_pylist(list(published_rows()), schema)


def _row(figure: Figure) -> Record:
    """A figure as a row. Of the measured columns it has only its own, and its share of the peak."""
    row: Record = {**point_columns(figure.point), "status": "published", "gpu_name": figure.driver_name}
    row["tflops" if figure.metric is PEAK else figure.metric.column] = figure.value
    own = figure.id, figure.metric.name, figure.source, figure.url, figure.citation, figure.conditions or None
    row |= dict(zip(OWN_COLUMNS, own, strict=True))
    if "warps_per_block" in row and "grid_blocks" not in row:
        row["warps_per_sm"] = row["warps_per_block"] * row.get("blocks_per_sm", 1)
    gpu = figure.gpu
    if gpu:
        name = " ".join(filter(None, (gpu.name, figure.driver_name)))
        row |= {"gpu_name": name, "gpu_model": gpu.key, "arch": gpu.arch, "sm_count": gpu.sm_count}
        types = row["input_type"], row["accumulate_type"]
        op = instructions.find(
            row["instruction"], row["shape"], *types, row.get("scaling", "none"), row.get("cluster", 1)
        )
        peak = op and op.peak(gpu)
        if peak:
            row["peak_fma_per_clk_per_sm"] = peak
            row["fraction_of_peak"] = figure.value / peak if figure.metric.name == "rate" else None
    return row
