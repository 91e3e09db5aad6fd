"""Which rows each chart shows: a function for each adds its marks to a selection, and returns its caption."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import pandas as pd
from altair.utils.schemapi import debug_mode

from ...kernels.hardware.dtypes import DTYPES
from ..best import FORM
from ..db import records
from ..descriptions import form_words, gpu_label, labelled, number, param_words, subject
from ..store.schema import Record
from . import architectures, roofs, searches
from .custom_kernels import guests
from .drawing import Drawing, bars, curves, heat_maps, scatter, staircases
from .filters import WideChart
from .rows import (
    BYTES,
    FMA,
    GEMM_CONDITIONS,
    GPU,
    INSTRUCTION,
    as_view,
    best_of,
    contests,
    spaced,
    type_order,
    where,
)
from .selection import Selection

MAX_PANELS = 9
MAX_HEAT_MAPS = 6
MAX_GPUS = 4  # with a bar for each instruction
MAX_LINES = 8
MAX_STEPS = 24  # along a line
MAX_CELLS = 8  # along a side of a heat map
MAX_BARS = 40  # in a panel
MAX_DOTS = 1500

THINNED = " Not every row is drawn: choose others with --where."
_KERNEL = [*GPU, *INSTRUCTION, "operands", "smem_padding"]


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    spec: Drawing
    widen: Callable[[], WideChart] | None = field(default=None, repr=False, compare=False)  # only a page does


def _saturation(rows: pd.DataFrame, chart: Selection) -> str:
    rated = where(rows, rate_column=FMA).assign(value=rows["rate"]).dropna(subset=["value", "ilp"])
    rated = chart.thin(rated, "ilp", MAX_LINES)
    for row in _curves(rated, _KERNEL, chart):
        limits = {"model": row["model_fma_per_clk_per_sm"], "peak": row["peak_fma_per_clk_per_sm"]}
        chart.add(row, _kernel_title(row), **_dot(row), **limits)
    return "Filled dots on solid lines are measured. Dashed lines and hollow dots are the model."


def _loads(rows: pd.DataFrame, chart: Selection) -> str:
    loads = where(rows, rate_column=BYTES, status="ok").dropna(subset=["ilp"])
    loads = chart.thin(loads.assign(value=loads[BYTES]), "ilp", MAX_LINES)
    for row in _curves(loads, [*GPU, "instruction", "params", "smem_padding"], chart):
        words = [row["instruction"] or subject(row), *param_words(row["params"])]
        padding = "" if row["smem_padding"] is None else f", padding {row['smem_padding']:.0f}"
        chart.add(row, f"{gpu_label(row)}{padding}\n{', '.join(words)}", **_dot(row))
    return "Measured bytes per cycle against warps per SM."


def _dot(row: Record) -> Record:
    return {"warps": row["warps_per_sm"], "ilp": row["ilp"], "value": row["value"]}


def _curves(rows: pd.DataFrame, keys: Sequence[str], chart: Selection) -> Iterator[Record]:
    for panel in chart.panels(rows, keys, ["warps_per_sm"], MAX_PANELS):
        shown = chart.thin(panel, "warps_per_sm", MAX_STEPS)
        # A line through few of the steps would cut across the dips between them.
        shown = chart.fullest(best_of(shown, ["warps_per_sm", "ilp"], "value"), "ilp")
        yield from records(shown.sort_values("ilp", ascending=False))  # where lines meet, the least is on top


def _occupancy(rows: pd.DataFrame, chart: Selection) -> str:
    cell = ["warps_per_block", "blocks_per_sm"]
    launches = where(rows, rate_column=FMA).assign(value=rows["rate"]).dropna(subset=["ilp", *cell])
    for panel in chart.panels(launches, _KERNEL, cell, MAX_HEAT_MAPS):
        # The least ilp of those with the most cells: there, occupancy has the most to add.
        panel = where(panel, ilp=panel.drop_duplicates(["ilp", *cell]).groupby("ilp").size().idxmax())
        panel = panel.sort_values("place").drop_duplicates(cell)
        for side in cell:
            panel = chart.thin(chart.fullest(panel, side), side, MAX_CELLS)
        for row in records(panel):
            rate, occupancy = row["value"], row["occupancy"]
            if rate:
                text, note = f"{'≈' * row['predicted']}{rate:.0f}", f"{occupancy:.0%}" if occupancy else ""
            else:
                text, note = "×" if row["status"] == "infeasible" else "–", row["status"]
            share = rate and rate / (row["peak_fma_per_clk_per_sm"] or panel["value"].max())
            place = {"warps": row["warps_per_block"], "blocks": row["blocks_per_sm"], "share": share}
            chart.add(row, f"{_kernel_title(row)}, ilp {row['ilp']:.0f}", **place, text=text, note=note)
    return "FMA/clk/SM above occupancy; darker is nearer the peak. Grey cells with ≈ are predicted."


def _instructions(rows: pd.DataFrame, chart: Selection) -> str:
    loops = where(rows, rate_column=FMA).dropna(subset=["instruction", "input_type"])
    loops = loops.assign(turn=loops.groupby(GPU).ngroup())  # the measured ones come first
    loops = loops.loc[loops["turn"] < chart.limit(MAX_GPUS)]
    best = records(best_of(loops, [*GPU, "instruction", "input_type"]))
    for row in sorted(best, key=lambda row: type_order(row["input_type"])):
        rate, peak = row["rate"], row["peak_fma_per_clk_per_sm"]
        text = _rate_text(row, rate) + (f" ({rate / peak:.0%})" if peak else "")
        bar = {"label": f"{gpu_label(row)} · {row['instruction']}", "series": row["instruction"]}
        chart.add(
            row, f"{row['input_type']} inputs", **bar, value=rate, peak=peak, text=text, part=row["turn"]
        )
    return "Each instruction at its best, with its share of the peak (the tick). Hollow bars are predicted."


def _accumulators(rows: pd.DataFrame, chart: Selection) -> str:
    family = [*GPU, "instruction", "input_type"]
    for source, rate, panel, same in (
        (where(rows, rate_column=FMA), "rate", "Instructions, FMA/clk/SM", [*family, "shape", "operands"]),
        (
            contests(rows),
            "tflops",
            "GEMMs, TFLOP/s",
            [*family, "shape", "mode", "fill", "cache", "params", *FORM],
        ),
    ):
        best = best_of(source, [*same, "accumulate_type"], rate).dropna(subset=["accumulate_type"])
        pairs = best.loc[best.duplicated(same, keep=False)]
        leads = pairs.drop_duplicates(family)[same]
        leads = leads.assign(turn=range(len(leads))).head(chart.room([2] * len(leads), MAX_BARS // 2))
        shown = leads.merge(pairs, on=same).sort_values([*family, "accumulate_type"])
        for row in records(shown):
            words = row["instruction"] or row["workload"], row["shape"], row["input_type"]
            name = " ".join(filter(None, words)) + ", zeros" * (row["whole"] and row["on_zeros"])
            bar = {"label": f"{gpu_label(row)} · {name}", "series": f"into {row['accumulate_type']}"}
            text = _rate_text(row, row[rate])
            chart.add(row, panel, **bar, value=row[rate], text=text, part=f"{panel} {row['turn']}")
    return "The same work into each accumulator, at its best. Hollow bars are predicted."


def _gemm(rows: pd.DataFrame, chart: Selection) -> str:
    keys = [*GPU, "workload", *GEMM_CONDITIONS]
    best = _with_guests(best_of(contests(rows), [*keys, "shape", "instruction"], "tflops"), rows)
    best = best.assign(work=1.0 * best["m"] * best["n"] * best["k"])
    panels = [panel for _, panel in best.groupby(keys, dropna=False)]
    panels.sort(key=lambda panel: (all(panel["on_zeros"]), -len(panel)))
    chosen = [panel for panel in panels if len(set(panel["instruction"])) > 1]
    if chart.is_wide or not chosen:
        chosen += [panel for panel in panels if len(set(panel["instruction"])) == 1]
    chosen = chosen[: chart.room(map(len, chosen), MAX_PANELS)]
    chart.thinned |= len(chosen) < len(panels)
    for panel in chosen:
        shapes = panel.sort_values(["work", "m", "n"])["shape"].unique().tolist()
        shown = spaced(shapes, MAX_BARS // 2)
        chart.thinned |= shown != shapes
        for shape in shown:
            group = records(where(panel, shape=shape))
            named = next((row for row in group if row["label"]), group[0])
            label = labelled(named, f"{named['m']:.0f}×{named['n']:.0f}×{named['k']:.0f}")
            base = next((row["tflops"] for row in group if row["instruction"] == row["baseline"]), None)
            for row in group:
                own = row["guest"] or row
                is_rival = base and row["instruction"] != row["baseline"]
                text = _rate_text(own, row["tflops"]) + (f" ({row['tflops'] / base:.0%})" if is_rival else "")
                bar = {"label": label, "series": row["instruction"]}
                chart.add(own, _gemm_title(row), **bar, value=row["tflops"], text=text)
    return "Each implementation's best measured configuration by M×N×K, with its share of cuBLAS's rate."


def _with_guests(best: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Adds each own kernel under its host's conditions, with its own row as `guest`."""
    added = []
    if len(best) and len(rows.dropna(subset=["kernel", "shape"])):
        with as_view(rows) as connection:
            for one in guests(connection):
                series = one["kernel"] + " (own)" * (one["kernel"] in set(best["instruction"]))
                added.append({**one["host"], "instruction": series, "tflops": one["tflops"], "guest": one})
    return pd.DataFrame([*records(best), *added]) if added else best.assign(guest=None)


def _clock_power(rows: pd.DataFrame, chart: Selection) -> str:
    measured = where(rows, status="ok").dropna(subset=["tflops"]).sort_values("tflops")
    # Narrow types reach many times the rate of wide ones, and would leave them a corner of the chart.
    bits = measured["input_type"].map(lambda name: DTYPES[name].bits if name in DTYPES else 0)
    for turn, (width, _) in enumerate(Counter(bits.tolist()).most_common(chart.limit(1))):
        _add_clocks(measured.loc[bits == width].assign(turn=turn), width, chart)
    return "Against each measured point's rate. The clock is the one that the kernel saw."


def _add_clocks(measured: pd.DataFrame, width: int, chart: Selection) -> None:
    inputs = f"\n{width}-bit inputs" if width else ""
    power = where(measured, mode="sustained"), "Sustained power, W"
    for column, (source, panel) in {"sm_clock_mhz": (measured, "SM clock, MHz"), "power_w": power}.items():
        modes = [group for _, group in source.dropna(subset=[column]).groupby("mode", dropna=False)]
        for group in modes:
            shown = spaced(range(len(group)), MAX_DOTS // len(modes))
            chart.thinned |= len(shown) < len(group)
            for row in records(group.iloc[shown]):
                load = (row["mode"] or "burst") + ", zeros" * (row["fill"] == "zeros")
                dot = {"tflops": row["tflops"], "value": row[column]}
                chart.add(row, panel + inputs, **dot, load=load, gpu=gpu_label(row), part=width)


def _kernel_title(row: Record) -> str:
    operands = f", {row['operands']}" if row["operands"] not in ("registers", None) else ""
    padding = f" +{row['smem_padding']:.0f} B" if row["smem_padding"] not in (16, None) else ""
    return f"{gpu_label(row)}\n{subject(row)}{operands}{padding}"


def _gemm_title(row: Record) -> str:
    types = f"{row['input_type']}→{row['accumulate_type']}, {row['output_type']} out"
    fill = "zeros" if row["fill"] == "zeros" else f"{row['fill']} data"
    load = [row["mode"], fill, f"{row['cache']} cache"]
    return f"{gpu_label(row)}, {types}\n{', '.join([*load, *form_words(row), *param_words(row['params'])])}"


def _rate_text(row: Record, rate: float) -> str:
    return "≈" * row["predicted"] + number(rate) + " unverified" * row["unverified"]


_KINDS = {
    "saturation": ("Throughput against warps per SM", _saturation, partial(curves, unit="FMA/clk/SM")),
    "architectures": (
        "Architectures, per clock and SM",
        architectures.best_rates,
        partial(architectures.side_by_side, unit="FMA/clk/SM"),
    ),
    "to-saturate": (
        "Warps × ilp needed to saturate",
        architectures.least_to_saturate,
        partial(architectures.side_by_side, unit="warps per SM × ilp"),
    ),
    "instructions": ("Instructions, per clock and SM", _instructions, partial(bars, unit="FMA/clk/SM")),
    "occupancy": ("Warps per block × blocks per SM", _occupancy, heat_maps),
    "accumulators": ("Accumulate types", _accumulators, partial(bars, unit=None, grouped=True)),
    "gemm": ("GEMM against cuBLAS", _gemm, partial(bars, unit="TFLOP/s (TOP/s for integers)", grouped=True)),
    "roofline": ("Roofline", roofs.roofline, roofs.draw_roofline),
    "layers": ("Time against M", roofs.time_against_m, roofs.draw_times),
    "loads": ("Shared-memory loads", _loads, partial(curves, unit="bytes/clk/SM")),
    "clock-power": ("Clock and power", _clock_power, scatter),
}
_OF_SEARCHES = {
    "search": ("Best so far against points measured", searches.progress, staircases),
    "axes": ("Which axes mattered", searches.influence, partial(bars, unit="% of the variance")),
}
NAMES, SEARCH_NAMES = tuple(_KINDS), tuple(_OF_SEARCHES)


def charts(
    rows: pd.DataFrame,
    dots: pd.DataFrame | None = None,
    is_thinned: bool = False,
    searched: pd.DataFrame | None = None,
) -> dict[str, Chart]:
    """The charts that these rows have something for. The other arguments are a `sample`'s."""
    made = {}
    for name, (title, select, draw) in (_OF_SEARCHES | _KINDS).items():
        selection = Selection()
        drawn = searched if name in _OF_SEARCHES else dots if draw is scatter else None
        source = rows if drawn is None else drawn
        selection.thinned = is_sampled = is_thinned or drawn is not None
        caption = select(source, selection)
        if selection.marks:
            caption += THINNED * selection.thinned
            caption += "" if name in _OF_SEARCHES else selection.left_out(rows)
            widen = partial(_widen, name, source, is_sampled)
            made[name] = Chart(name, title, caption, _draw(name, selection), widen)
    return made


def _widen(name: str, rows: pd.DataFrame, is_sampled: bool) -> WideChart:
    selection = Selection(is_wide=True)
    caption = (_OF_SEARCHES | _KINDS)[name][1](rows, selection)
    caption += " The page does not hold every row: choose others with --where." * (
        is_sampled or selection.thinned
    )
    return WideChart(caption, _draw(name, selection), selection.most)


def _draw(name: str, selection: Selection) -> Drawing:
    # Altair checks every object against the schema as it is made, which takes most of the time.
    with debug_mode(False):
        return (_OF_SEARCHES | _KINDS)[name][2](selection.marks)
