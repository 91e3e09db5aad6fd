"""Published figures: what was claimed, on which card, and the point that measures it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from ...kernels import instructions
from ...kernels.axes import Axis, Choice, suggest
from ...kernels.errors import BadInput
from ...kernels.hardware import gpus
from ...kernels.hardware.dtypes import natural_accumulator
from ...kernels.point import Point
from ...kernels.workloads import DEFAULT, WORKLOADS
from ...sweeps.parsing.errors import under
from ...sweeps.parsing.load import read_text
from ...sweeps.parsing.values import Real
from ...sweeps.spec import Protocol
from ..store.fs import expanded
from ..store.schema import Record, point_columns

_FILES = [Path(__file__).with_name(name) for name in ("figures.csv", "blackwell.csv")]
OWN_COLUMNS = ("figure_id", "metric", "source", "url", "citation", "conditions")  # of the `published` view


@dataclass(frozen=True)
class Metric:
    name: str
    column: str
    unit: str
    tolerance: float  # as a fraction of the published value
    min_tolerance: float = 0.0  # in the unit
    holds_for_class: bool = False  # on every GPU of the architecture and class, whatever the clock


# Fixed by the kind of figure, and by nothing that a file or an option can say.
METRICS = {
    metric.name: metric
    for metric in (
        Metric("latency", "cycles_per_instruction", "cycles", 0.03, min_tolerance=1.0, holds_for_class=True),
        Metric("interval", "cycles_per_instruction", "cycles", 0.03, min_tolerance=1.0, holds_for_class=True),
        Metric("rate", "fma_per_clk_per_sm", "FMA/clk/SM", 0.05, holds_for_class=True),
        Metric("tflops", "tflops", "TFLOP/s", 0.10),
        Metric("time", "time_us", "µs", 0.10),
    )
}
# A datasheet's peak is a rate per clock, written at a nominal clock.
PEAK = Metric("peak", "fma_per_clk_per_sm", "TFLOP/s", METRICS["rate"].tolerance)

_gpu_by_key = cache(gpus.by_key)  # most lines name the GPU of the line before
_TEXTS = ("id", "source", "gpu", "driver_name", "table", "conditions", "citation", *Protocol.model_fields)


@dataclass(frozen=True)
class Figure:
    id: str
    source: str
    citation: str
    gpu: gpus.Gpu | None
    metric: Metric
    value: float
    point: Point
    conditions: str = ""
    scale: float = 1.0  # from the metric's column to its unit
    driver_name: str = ""  # words that the driver's name for the card must hold, where `gpu` says too little

    @property
    def tolerance(self) -> float:
        return max(self.metric.tolerance, self.metric.min_tolerance / self.value)

    def why_not(self, gpu_name: str, gpu_model: str | None) -> str | None:
        """Why the figure says nothing of this card, or None if it must hold there."""
        card = gpus.GPUS.get(gpu_model or "")
        if self.gpu and self.metric.holds_for_class:
            if card and card.rate_class == self.gpu.rate_class:
                return None
            return f"applies to GPUs of class {self.gpu.rate_class}, like the {self.gpu.name}"
        named = re.search(rf"\b{re.escape(self.driver_name)}\b", gpu_name, re.IGNORECASE)
        if (self.gpu is None or self.gpu is card) and (named or not self.driver_name):
            return None
        return f"applies only to the {' '.join(filter(None, (self.gpu and self.gpu.name, self.driver_name)))}"


def load_figures(path: str | Path | None = None, sources: Sequence[str] = ()) -> list[Figure]:
    """The package's figures or those of a CSV file; with `sources`, only theirs."""
    figures = _read(expanded(path)) if path else [*chain(*map(_read, _FILES)), *_datasheets()]
    known = {figure.source.lower(): figure.source for figure in figures}
    for source in sources:
        if source.lower() not in known:
            names = ", ".join(known.values())
            raise BadInput(f"no figure has the source {source!r}; the sources are {names}")
    wanted = {source.lower() for source in sources} or known
    return [figure for figure in figures if figure.source.lower() in wanted]


def _read(path: Path) -> list[Figure]:
    reader = csv.reader(io.StringIO(read_text(path, max_mib=64)), skipinitialspace=True)
    lines = filter(any, ([cell.strip() for cell in cells] for cells in reader))
    figures: dict[str, Figure] = {}
    citations: dict[str, str] = {}  # each source's last
    try:
        header = [name.lower() for name in next(lines, [])]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise ValueError(f"the column {twice[0]!r} is there twice")
        for cells in lines:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than there are columns; quote text that holds a comma")
            figure = _figure(
                {name: cell for name, cell in zip(header, cells, strict=False) if cell}, citations
            )
            if figures.setdefault(figure.id, figure) is not figure:
                raise ValueError(f"the id {figure.id!r} is used twice")
    except (ValueError, csv.Error) as error:
        raise BadInput(f"{path}:{reader.line_num}: {error}") from None
    if not figures:
        raise BadInput(f"{path} holds no figures; it needs a line of column names and one for each figure")
    return list(figures.values())


def _figure(cells: dict[str, str], citations: dict[str, str]) -> Figure:
    def take(axis: Axis, default: Any = None) -> Any:
        try:
            return axis.parse(cells.pop(axis.name)) if axis.name in cells else default
        except ValueError as error:
            raise ValueError(f"{axis.name}: {error}") from None

    if lacking := [name for name in ("id", "source", "metric", "value") if name not in cells]:
        raise ValueError(f"it has no {lacking[0]}; the first line names the columns, separated by commas")
    if not ("gpu" in cells or "driver_name" in cells):
        raise ValueError("the figure names no GPU; give gpu or driver_name")
    # A kernel section has a source text, which no cell can hold.
    names = tuple(name for name, workload in WORKLOADS.items() if not workload.has_kernel_section)
    workload = WORKLOADS[take(Choice("workload", "", choices=names), DEFAULT.name)]
    metric, value = take(Choice("metric", "", choices=tuple(METRICS))), take(Real("value", "", 1e-6, 1e12))
    axes = {axis.name: take(axis) for axis in workload.axes if axis.name in cells}
    if unknown := [name for name in cells if name not in _TEXTS]:
        hint = suggest(unknown[0], (*(axis.name for axis in workload.axes), *_TEXTS), "column")
        raise ValueError(f"{workload.name} has no axis {unknown[0]!r}{hint}")
    if lacking := [axis.name for axis in workload.axes if axis.required and axis.name not in axes]:
        raise ValueError(f"{workload.name} needs {lacking[0]}")
    if reason := workload.why_not(workload.settings(axes)):
        raise ValueError(reason)
    with under():
        timing = Protocol.model_validate({key: cells[key] for key in Protocol.model_fields if key in cells})
    citation = citations[cells["source"]] = cells.get("citation") or citations.get(cells["source"], "")
    citation = f"{citation} ({cells['table']})".strip() if "table" in cells else citation
    gpu = _gpu_by_key(cells["gpu"]) if "gpu" in cells else None
    point = workload.point(axes, timing.fixed())
    texts: dict[str, Any] = {name: cells[name] for name in ("driver_name", "conditions") if name in cells}
    return Figure(cells["id"], cells["source"], citation, gpu, METRICS[metric], value, point, **texts)


def _datasheets() -> Iterator[Figure]:
    for gpu in gpus.GPUS.values():
        cited = [gpus.SOURCES[key] for key in gpu.sources]
        citation = "; ".join(". ".join(filter(None, (entry["title"], entry["url"]))) for entry in cited)
        for rate_name, tflops in gpu.datasheet_tflops.items():
            clock = (rate_name == "f64" and gpu.f64_clock_mhz) or gpu.datasheet_clock_mhz
            point = _peak_point(gpu, rate_name)
            if clock and point:
                name, scale = f"datasheet-{gpu.key}-{rate_name}", 2 * gpu.sm_count * clock / 1e6
                conditions = f"dense; the measured FMA/clk/SM on {gpu.sm_count} SMs at {clock:.0f} MHz"
                yield Figure(name, "datasheet", citation, gpu, PEAK, tflops, point, conditions, scale)


def _peak_point(gpu: gpus.Gpu, rate_name: str) -> Point | None:
    """The card's largest dense instruction for the types, with more warps than it takes to fill the SM."""
    input_type, _, accumulator = rate_name.replace("fp8", "e4m3").partition("_")
    row = instructions.largest(gpu.sm, input_type, accumulator or natural_accumulator(input_type))
    if not row:
        return None
    warps = 8 if row.is_async or input_type == "f64" else 16  # f64's registers leave no room for 16
    axes = {"instruction": row.family, "shape": str(row.shape), "input_type": input_type}
    launch = {"warps_per_block": warps, "ilp": 1 if row.is_async else 4}
    return DEFAULT.point(axes | {"accumulate_type": row.accumulate_type} | launch)


@cache
def published_rows() -> Sequence[Record]:
    """The figures as rows, with the columns of `results` and `OWN_COLUMNS`."""
    return [_row(figure) for figure in load_figures()]


def _row(figure: Figure) -> Record:
    """A figure as a row. Of the measured columns it has only its own, and its share of the peak."""
    row: Record = {**point_columns(figure.point), "status": "published", "gpu_name": figure.driver_name}
    row["tflops" if figure.metric is PEAK else figure.metric.column] = figure.value
    url = next(iter(re.findall(r"https?://[^\s;]+", figure.citation)), None)
    own = figure.id, figure.metric.name, figure.source, url, figure.citation, figure.conditions or None
    row |= dict(zip(OWN_COLUMNS, own, strict=True))
    if "warps_per_block" in row and "grid_blocks" not in row:
        row["warps_per_sm"] = row["warps_per_block"] * row.get("blocks_per_sm", 1)
    if gpu := figure.gpu:
        name = " ".join(filter(None, (gpu.name, figure.driver_name)))
        row |= {"gpu_name": name, "gpu_model": gpu.key, "arch": gpu.arch, "sm_count": gpu.sm_count}
        form = row["instruction"], row["shape"], row["input_type"], row["accumulate_type"]
        op = instructions.find(*form, row.get("scaling", "none"), row.get("cluster", 1))
        if peak := op and op.peak(gpu):
            row["peak_fma_per_clk_per_sm"] = peak
            row["fraction_of_peak"] = figure.value / peak if figure.metric.name == "rate" else None
    return row
