"""Published figures: what was claimed, on which card, and the point that measures it."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import ValidationError

from ...kernels import instructions
from ...kernels.axes import Value, suggest
from ...kernels.errors import BadInput
from ...kernels.hardware import gpus
from ...kernels.hardware.dtypes import natural_accumulator
from ...kernels.point import Point
from ...kernels.workloads import DEFAULT, WORKLOADS, Workload
from ...sweeps.parsing.errors import SpecError
from ...sweeps.spec import Protocol
from ..store.fs import expanded
from ..store.schema import Record, arrow_schema, point_columns

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

PUBLISHED = Path(__file__).with_name("figures.csv")
BLACKWELL = PUBLISHED.with_name("blackwell.csv")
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
_REQUIRED = ("id", "source", "metric", "value")
_TIMING = tuple(Protocol.model_fields)
_NOT_AXES = (*_REQUIRED, "gpu", "driver_name", "workload", "table", "conditions", "citation", *_TIMING)


@dataclass(frozen=True)
class Figure:
    id: str
    source: str
    citation: str
    gpu: gpus.Gpu | None
    driver_name: str  # words that the driver's name for the card must hold, where `gpu` says too little
    metric: Metric
    value: float
    point: Point
    conditions: str = ""
    scale: float = 1.0  # from the metric's column to its unit

    @property
    def tolerance(self) -> float:
        return max(self.metric.tolerance, self.metric.min_tolerance / self.value)

    @property
    def url(self) -> str | None:
        """The first URL in its citation."""
        found = re.search(r"https?://[^\s;]+", self.citation)
        return found[0] if found else None

    def why_not(self, gpu_name: str, gpu_model: str | None) -> str | None:
        """Why the figure says nothing of this card, or None if it must hold there."""
        card = gpus.GPUS.get(gpu_model or "")
        if self.gpu and self.metric.holds_for_class:
            if card and card.rate_class == self.gpu.rate_class:
                return None
            return f"holds for cards of class {self.gpu.rate_class}, like the {self.gpu.name}"
        named = re.search(rf"\b{re.escape(self.driver_name)}\b", gpu_name, re.IGNORECASE)
        if (self.gpu is None or self.gpu is card) and (named or not self.driver_name):
            return None
        return f"holds only for the {' '.join(filter(None, (self.gpu and self.gpu.name, self.driver_name)))}"


def load_figures(path: str | Path | None = None, sources: Sequence[str] = ()) -> list[Figure]:
    """The package's figures or those of a CSV file; with `sources`, only theirs."""
    figures = _read(expanded(path)) if path else [*_read(PUBLISHED), *_read(BLACKWELL), *_datasheets()]
    known = {figure.source.lower(): figure.source for figure in figures}
    for source in sources:
        if source.lower() not in known:
            names = ", ".join(known.values())
            raise BadInput(f"no figure has the source {source!r}; the sources are {names}")
    wanted = {source.lower() for source in sources} or known
    return [figure for figure in figures if figure.source.lower() in wanted]


def _read(path: Path) -> list[Figure]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, skipinitialspace=True)
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeDecodeError, csv.Error) as error:
        raise BadInput(f"{path} is not a CSV file in UTF-8: {error}") from None
    lines = [(number, cells) for number, cells in lines if any(cells)]
    if len(lines) < 2:
        raise BadInput(f"{path} holds no figures; it needs a line of column names and one for each figure")
    number, header = lines[0][0], [name.lower() for name in lines[0][1]]
    figures: dict[str, Figure] = {}
    citations: dict[str, str] = {}
    try:
        if missing := [name for name in _REQUIRED if name not in header]:
            raise ValueError(f"the column {missing[0]!r} is missing; names are separated by commas")
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise ValueError(f"the column {twice[0]!r} is there twice")
        for number, cells in lines[1:]:  # noqa: B007 (the handler names the line)
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than there are columns; quote text that holds a comma")
            filled = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
            figure = _figure(filled, citations)
            if figures.setdefault(figure.id, figure) is not figure:
                raise ValueError(f"the id {figure.id!r} is used twice")
    except ValidationError as error:
        raise BadInput(f"{path}:{number}: {SpecError.first_of(error)}") from None
    except ValueError as error:
        raise BadInput(f"{path}:{number}: {error}") from None
    return list(figures.values())


def _figure(cells: Mapping[str, str], citations: dict[str, str]) -> Figure:
    if empty := [name for name in _REQUIRED if name not in cells]:
        raise ValueError(f"{empty[0]} is empty")
    if not ("gpu" in cells or "driver_name" in cells):
        raise ValueError("the figure names no card; give gpu or driver_name")
    metric = _choice("metric", cells["metric"], METRICS)
    # A kernel section has a source text, which no cell can hold.
    workloads = {name: workload for name, workload in WORKLOADS.items() if not workload.has_kernel_section}
    workload = _choice("workload", cells.get("workload", DEFAULT.name), workloads)
    timing = Protocol.model_validate({name: cells[name] for name in _TIMING if name in cells}).fixed()
    if "citation" in cells:
        citations[cells["source"]] = cells["citation"]
    table = cells.get("table") and f"({cells['table']})"
    return Figure(
        cells["id"],
        cells["source"],
        " ".join(filter(None, (citations.get(cells["source"]), table))),
        _gpu_by_key(cells["gpu"]) if "gpu" in cells else None,
        cells.get("driver_name", ""),
        metric,
        _value(cells["value"]),
        workload.point(_axes(workload, cells), timing),
        cells.get("conditions", ""),
    )


def _axes(workload: Workload, cells: Mapping[str, str]) -> dict[str, Value]:
    own = {axis.name: axis for axis in workload.axes}
    axes = {}
    for name in [name for name in cells if name not in _NOT_AXES]:
        if name not in own:
            hint = suggest(name, (*own, *_NOT_AXES), "column")
            raise ValueError(f"{workload.name} has no axis {name!r}{hint}")
        try:
            axes[name] = own[name].parse(cells[name])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if missing := [name for name, axis in own.items() if axis.required and name not in axes]:
        raise ValueError(f"{workload.name} needs {missing[0]}")
    if reason := workload.why_not(workload.settings(axes)):
        raise ValueError(reason)
    return axes


def _value(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"value is {text!r}; write a number over 0, such as 24.5, without unit or sign")


def _choice(name: str, text: str, options: Mapping[str, T]) -> T:
    if text.lower() not in options:
        raise ValueError(f"{name} is {text!r}; use one of {', '.join(options)}")
    return options[text.lower()]


def _datasheets() -> Iterator[Figure]:
    for gpu in gpus.GPUS.values():
        cited = [gpus.SOURCES[key] for key in gpu.sources]
        citation = "; ".join(". ".join(filter(None, (entry["title"], entry["url"]))) for entry in cited)
        for rate_name, tflops in gpu.datasheet_tflops.items():
            clock = (rate_name == "f64" and gpu.f64_clock_mhz) or gpu.datasheet_clock_mhz
            point = _peak_point(gpu, rate_name)
            if clock and point:
                yield Figure(
                    f"datasheet-{gpu.key}-{rate_name}",
                    "datasheet",
                    citation,
                    gpu,
                    "",
                    PEAK,
                    tflops,
                    point,
                    f"dense; the measured FMA/clk/SM on {gpu.sm_count} SMs at {clock:.0f} MHz",
                    scale=2 * gpu.sm_count * clock / 1e6,
                )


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
    return [_row(figure) for figure in load_figures()]


def published_table() -> "pa.Table":
    """The `published` view: the figures as rows under the columns of `results`."""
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
