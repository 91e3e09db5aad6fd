"""Published figures: what was claimed, on which card, and the point that measures it."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from ..kernels import gpus
from ..kernels.axes import Value, nearest
from ..kernels.dtypes import natural_accumulator
from ..kernels.errors import BadInput
from ..kernels.instructions import INSTRUCTIONS
from ..kernels.point import Point, Timing
from ..kernels.workloads import WORKLOADS, Workload

PUBLISHED = Path(__file__).with_name("figures.csv")


@dataclass(frozen=True)
class Metric:
    name: str
    column: str
    unit: str
    tolerance: float  # as a fraction of the published value
    least: float = 0.0  # the tolerance is never under this, in the unit
    whole_class: bool = False  # it holds on every card of the architecture and class, whatever the clock


# Fixed by the kind of figure, and by nothing that a file or an option can say.
METRICS = {
    metric.name: metric
    for metric in (
        Metric("latency", "cycles_per_instruction", "cycles", 0.03, least=1.0, whole_class=True),
        Metric("rate", "fma_per_clk_per_sm", "FMA/clk/SM", 0.05, whole_class=True),
        Metric("tflops", "tflops", "TFLOP/s", 0.10),
        Metric("time", "time_us", "µs", 0.10),
    )
}
# A datasheet's peak is a rate per clock, written at a nominal clock.
PEAK = Metric("peak", "fma_per_clk_per_sm", "TFLOP/s", METRICS["rate"].tolerance)

_REQUIRED = ("id", "source", "metric", "value")
_DESCRIPTIVE = (*_REQUIRED, "gpu", "driver_name", "workload", "table", "conditions", "citation")
_TIMING = tuple(field.name for field in fields(Timing))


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
        return max(self.metric.tolerance, self.metric.least / self.value)

    def why_not(self, gpu_name: str, gpu_model: str | None) -> str | None:
        """Why the figure says nothing of this card, or None if it must hold there."""
        card = gpus.GPUS.get(gpu_model or "")
        if self.gpu and self.metric.whole_class:
            if card and card.rate_class == self.gpu.rate_class:
                return None
            return f"holds for cards of class {self.gpu.rate_class}, like the {self.gpu.name}"
        named = re.search(rf"\b{re.escape(self.driver_name)}\b", gpu_name, re.IGNORECASE)
        if (self.gpu is None or self.gpu is card) and (named or not self.driver_name):
            return None
        return f"holds only for the {' '.join(filter(None, (self.gpu and self.gpu.name, self.driver_name)))}"


def load_figures(path: str | Path | None = None, sources: Sequence[str] = ()) -> list[Figure]:
    """The package's figures or those of a CSV file; with `sources`, only theirs."""
    figures = _read(Path(path).expanduser()) if path else [*_read(PUBLISHED), *_datasheets()]
    known = {figure.source.lower(): figure.source for figure in figures}
    for source in sources:
        if source.lower() not in known:
            raise BadInput(
                f"no figure has the source {source!r}; the sources are {', '.join(known.values())}"
            )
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
    header = [name.lower() for name in lines[0][1]]
    figures: dict[str, Figure] = {}
    citations: dict[str, str] = {}
    number = lines[0][0]
    try:
        _check_header(header)
        for number, cells in lines[1:]:  # noqa: B007 (the handler names the line)
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than there are columns; quote text that holds a comma")
            figure = _figure(
                {name: cell for name, cell in zip(header, cells, strict=False) if cell}, citations
            )
            if figures.setdefault(figure.id, figure) is not figure:
                raise ValueError(f"the id {figure.id!r} is used twice")
    except ValueError as error:
        raise BadInput(f"{path}:{number}: {error}") from None
    return list(figures.values())


def _check_header(header: list[str]) -> None:
    for name in _REQUIRED:
        if name not in header:
            raise ValueError(f"the column {name!r} is missing; names are separated by commas")
    for name in filter(None, header):
        if header.count(name) > 1:
            raise ValueError(f"the column {name!r} is there twice")


def _figure(cells: Mapping[str, str], citations: dict[str, str]) -> Figure:
    for name in _REQUIRED:
        if name not in cells:
            raise ValueError(f"{name} is empty")
    if not ("gpu" in cells or "driver_name" in cells):
        raise ValueError("the figure names no card; give gpu or driver_name")
    metric = METRICS[_choice(cells["metric"], "metric", METRICS)]
    # A custom kernel has a source text, which no cell can hold.
    workloads = [name for name in WORKLOADS if name != "custom"]
    workload = WORKLOADS[_choice(cells.get("workload", "microbench"), "workload", workloads)]
    value = _number(cells, "value")
    if value == 0:
        raise ValueError("value must be over 0")
    if "citation" in cells:
        citations[cells["source"]] = cells["citation"]
    return Figure(
        cells["id"],
        cells["source"],
        " ".join(
            filter(None, (citations.get(cells["source"]), cells.get("table") and f"({cells['table']})"))
        ),
        gpus.by_key(cells["gpu"]) if "gpu" in cells else None,
        cells.get("driver_name", ""),
        metric,
        value,
        workload.point(_axes(workload, cells), _timing(cells)),
        cells.get("conditions", ""),
    )


def _axes(workload: Workload, cells: Mapping[str, str]) -> dict[str, Value]:
    own = {axis.name: axis for axis in workload.axes}
    axes = {}
    for name in [name for name in cells if name not in (*_DESCRIPTIVE, *_TIMING)]:
        if name not in own:
            guess = nearest(name, (*own, *_DESCRIPTIVE, *_TIMING))
            raise ValueError(f"{workload.name} has no axis {name!r}; the nearest column is {guess}")
        try:
            axes[name] = own[name].parse(cells[name])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    for axis in workload.axes:
        if axis.required and axis.name not in axes:
            raise ValueError(f"{workload.name} needs {axis.name}")
    if reason := workload.why_not(workload.settings(axes)):
        raise ValueError(reason)
    return axes


def _timing(cells: Mapping[str, str]) -> Timing | None:
    counts = {name: _number(cells, name) for name in ("warmup", "launches") if name in cells}
    if any(count % 1 for count in counts.values()) or counts.get("launches") == 0:
        raise ValueError("warmup and launches must be whole numbers, and launches at least 1")
    idle_s = _number(cells, "idle_s") if "idle_s" in cells else None
    timing = Timing(**{name: int(count) for name, count in counts.items()}, idle_s=idle_s)
    return timing if timing.asked() else None


def _number(cells: Mapping[str, str], name: str) -> float:
    try:
        value = float(cells[name])
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} is {cells[name]!r}; write a number such as 24.5, without unit or sign")
    return value


def _choice(text: str, name: str, options: Sequence[str] | Mapping[str, object]) -> str:
    if text.lower() not in options:
        raise ValueError(f"{name} is {text!r}; use one of {', '.join(options)}")
    return text.lower()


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
    types = (input_type, accumulator or natural_accumulator(input_type))
    dense = [
        row
        for row in INSTRUCTIONS
        if row.family in ("mma", "wgmma")
        and (row.input_type, row.accumulate_type) == types
        and row.runs_on(gpu.sm)
        and not row.is_lowered_on(gpu.sm)
    ]
    if not dense:
        return None
    row = max(dense, key=lambda row: (row.fma, not row.is_quad_pair))
    warps = 8 if row.is_warpgroup or input_type == "f64" else 16  # f64's registers leave no room for 16
    launch = {"warps_per_block": warps, "ilp": 1 if row.is_warpgroup else 4}
    axes = {
        "instruction": row.family,
        "shape": str(row.shape),
        "input_type": types[0],
        "accumulate_type": types[1],
    }
    return WORKLOADS["microbench"].point(axes | launch)
