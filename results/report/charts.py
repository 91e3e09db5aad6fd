"""The list of charts: each one's title, which rows it shows, and how they are drawn."""

import base64
import gzip
import json
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import NamedTuple

from altair.utils.schemapi import debug_mode

from . import chart_style
from .architectures import best_rates, least_to_saturate
from .chart_style import Drawing, bars, curves, heat_maps, scatter, side_by_side, staircases
from .loops import instructions, loads, occupancy, saturation
from .rows import Rows, RowSample
from .searches import influence, progress
from .timed_kernels import accumulators, against_baseline, clock_and_power, roofline, time_against_m
from .visible_marks import Marks, as_data

THINNED = " Not every row is drawn: choose others with --where."


class Kind(NamedTuple):
    title: str
    choose: Callable[[Rows, Marks], str]  # adds the marks, and returns the caption
    draw: Callable[[Rows, str], Drawing]
    unit: str
    max_shown: int  # parts, until the reader asks for more
    sample: str = "best"


_PER_CLOCK, _TFLOPS = "FMA/clk/SM", "TFLOP/s (TOP/s for integers)"
_grouped_bars = partial(bars, grouped=True)
KINDS = {
    "search": Kind(
        "Best so far against points measured", progress, staircases, "of the fastest", 6, "searched"
    ),
    "axes": Kind("Which axes mattered", influence, bars, "% of the variance", 6, "searched"),
    "saturation": Kind("Throughput against warps per SM", saturation, curves, _PER_CLOCK, 9),
    "architectures": Kind("Architectures, per clock and SM", best_rates, side_by_side, _PER_CLOCK, 4),
    "to-saturate": Kind(
        "Warps × ilp needed to saturate", least_to_saturate, side_by_side, "warps per SM × ilp", 2
    ),
    "instructions": Kind("Instructions, per clock and SM", instructions, bars, _PER_CLOCK, 4),
    "occupancy": Kind("Warps per block × blocks per SM", occupancy, heat_maps, "", 6),
    "accumulators": Kind("Accumulate types", accumulators, _grouped_bars, "", 20),
    "gemm": Kind("GEMM against cuBLAS", against_baseline, _grouped_bars, _TFLOPS, 9),
    "roofline": Kind("Roofline", roofline, chart_style.roofline, "TFLOP/s", 6),
    "layers": Kind("Time against M", time_against_m, chart_style.times, "µs", 18),
    "loads": Kind("Shared-memory loads", loads, curves, "bytes/clk/SM", 9),
    "clock-power": Kind("Clock and power", clock_and_power, scatter, _TFLOPS, 1, "dots"),
}


class Chart:
    def __init__(self, kind: Kind, samples: Mapping[str, RowSample]) -> None:
        rows, is_thinned = samples[kind.sample]
        self.title, self._kind = kind.title, kind
        self.marks = Marks(kind.max_shown, is_thinned)
        self._plain_caption = self.caption = kind.choose(rows, self.marks)
        self._shown, has_more = self.marks.first_view()
        if has_more or self.marks.is_thinned:
            self.caption += THINNED
        if kind.sample != "searched":
            self.caption += _not_shown(self._shown, samples["best"].rows)

    @cached_property
    def spec(self) -> Drawing:
        """The chart as it is first seen, and as an image has it."""
        return self._drawn(self._shown)

    def packed(self) -> str:
        """Every mark, for the page's script. The tooltips repeat so much that gzip saves nine tenths."""
        caption = self._plain_caption
        if self.marks.is_thinned:
            caption += " The page does not hold every row: choose others with --where."
        chart = {"caption": caption, "spec": self._drawn(self.marks.all), "maxShown": self.marks.max_shown}
        text = json.dumps(chart, separators=(",", ":"), allow_nan=False)
        return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()

    def _drawn(self, marks: Rows) -> Drawing:
        # Altair checks every object against the schema as it is made, which takes most of the time.
        with debug_mode(False):
            return self._kind.draw(as_data(marks), self._kind.unit)


def charts(samples: Mapping[str, RowSample]) -> dict[str, Chart]:
    """The charts that the rows have something for."""
    made = {name: Chart(kind, samples) for name, kind in KINDS.items()}
    return {name: chart for name, chart in made.items() if chart.marks.all}


def _not_shown(marks: Rows, rows: Rows) -> str:
    """A sentence that names the GPUs that have rows of the marks' workloads and no mark, if any."""
    workloads = {mark["row"]["workload"] for mark in marks}
    gpus = {(row["predicted"], row["gpu_name"]) for row in rows if row["workload"] in workloads}
    missing = sorted(gpus - {(mark["predicted"], mark["row"]["gpu_name"]) for mark in marks})
    lists = []
    for predicted, words in ((False, ""), (True, "the predictions for ")):
        names = [name.removeprefix("NVIDIA ") for basis, name in missing if basis == predicted]
        if names:
            lists.append(words + ", ".join(names))
    return f" Not shown: {'; '.join(lists)}." if lists else ""
