"""The charts of whole kernels against their roofs: the roofline, and time against M."""

from collections.abc import Iterator, Sequence

import altair as alt
import pandas as pd

from ..db import records
from ..descriptions import form_words, gpu_label, param_words, rate_unit
from ..store.schema import Record
from .drawing import DASH, HOVER, INK, MUTED, Drawing, Marks, columns_for, grid, series_colours
from .rows import GEMM_CONDITIONS, GPU, best_of, spaced, type_order, where
from .selection import Selection

MAX_ROOFS = 6
MAX_DOTS = 400  # under one roof
MAX_LAYERS = 18
MAX_LINES = 8
MAX_STEPS = 40

_SIZE = ["shape", "groups", "batch"]


def _whole(rows: pd.DataFrame) -> pd.DataFrame:
    """With the name of its own kernel or its implementation. An own kernel's `params` are mostly tuning."""
    whole = where(rows, whole=True).dropna(subset=["time_us"])
    return whole.assign(
        series=whole["kernel"].fillna(whole["instruction"]).fillna(whole["workload"]),
        params=whole["params"].where(whole["kernel"].isna()),
    )


def roofline(rows: pd.DataFrame, chart: Selection) -> str:
    rated = _whole(rows).dropna(subset=["tflops", "gb_per_s", "roof_gb_per_s"])
    rated = rated.loc[(rated["tflops"] > 0) & (rated["gb_per_s"] > 0)]
    rated = rated.assign(
        intensity=(1e3 * rated["tflops"] / rated["gb_per_s"]).map(lambda x: float(f"{x:.4g}"))
    )
    best = best_of(rated, [*GPU, "series", "label", "shape", "intensity", *GEMM_CONDITIONS], "tflops")
    panels = [panel for _, panel in best.groupby([*GPU, "roof_tflops"], dropna=False)]
    panels = [panel.assign(turn=turn) for turn, panel in enumerate(sorted(panels, key=len)[::-1])]
    for panel in sorted(panels[: chart.room(map(len, panels), MAX_ROOFS)], key=_card_and_type):
        dots = records(panel.sort_values(["intensity", "series"]))
        types = sorted({row["input_type"] for row in dots if row["input_type"]}, key=type_order)
        peak = dots[0]["roof_tflops"]
        roof = f"{peak:,.0f} {rate_unit(dots[0])}" if peak else "no known peak"
        roof += f" and {dots[0]['roof_gb_per_s']:,.0f} GB/s"
        title = f"{', '.join([gpu_label(dots[0]), *types])}\nThe roofs: {roof}"
        chart.thinned |= len(dots) > MAX_DOTS
        for row in spaced(dots, MAX_DOTS):
            place = {"intensity": row["intensity"], "value": row["tflops"], "series": row["series"]}
            chart.add(row, title, **place, cache=row["cache"], peak=peak, bandwidth=row["roof_gb_per_s"])
    return "Each problem's best rate against its work for each byte that it must move."


def _card_and_type(panel: pd.DataFrame) -> tuple[str, int]:
    return panel["gpu_name"].iloc[0], min(map(type_order, panel["input_type"]))


def time_against_m(rows: pd.DataFrame, chart: Selection) -> str:
    line = ["series", *GEMM_CONDITIONS]
    timed = _whole(rows).dropna(subset=["m"])
    timed = timed.loc[timed["rate_column"] == "tflops"]
    best = best_of(timed, [*GPU, "label", *_SIZE, *line], "time_us")
    panels = [panel for panel in _layers(best) if len(set(panel["m"])) > 1]
    panels = sorted(panels, key=lambda panel: not records(panel.head(1))[0]["label"])
    panels = panels[: chart.room(map(len, panels), MAX_LAYERS)]
    shown = [records(chart.thin(panel, "m", MAX_STEPS).sort_values("m")) for panel in panels]
    usual = set.intersection(*(set(_words(row)) for own in shown for row in own)) if shown else set()
    for own in shown:
        kinds = [", ".join(word for word in _words(row) if word not in usual) for row in own]
        lines = sorted({(kind, row["series"]) for kind, row in zip(kinds, own, strict=True)})
        chart.thinned |= len(lines) > MAX_LINES
        for kind, row in zip(kinds, own, strict=True):
            if (kind, row["series"]) in lines[:MAX_LINES]:
                least = row["fraction_of_roof"] and row["fraction_of_roof"] * row["time_us"]
                place = {"m": row["m"], "value": row["time_us"], "roof": least}
                chart.add(
                    row,
                    _layer_title(own),
                    **place,
                    series=row["series"],
                    kind=kind or row["input_type"] or "plain",
                )
    dashed = " Dashed: the least that the roofs allow." * any(mark["roof"] for mark in chart.marks)
    return f"Each layer's best time.{dashed} For experts, M is the rows of all."


def _layers(best: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """A label's rows, or where it has several shapes for one M, those of each N and K."""
    for _, rows in best.groupby([*GPU, "label"], dropna=False):
        if pd.notna(rows["label"].iloc[0]) and len(rows.drop_duplicates(_SIZE)) == rows["m"].nunique():
            yield rows
        else:
            yield from (panel for _, panel in rows.groupby(["n", "k", "groups", "batch"], dropna=False))


def _words(row: Record) -> list[str]:
    types = [row["input_type"], f"into {row['accumulate_type']}" * (row["accumulate_type"] == "f16")]
    types.append("f32 out" * (row["output_type"] == "f32"))
    load = [row["mode"], row["fill"], row["cache"]]
    form = form_words({**row, "groups": None, "batch": None})
    return list(filter(None, [*types, *form, *load, *param_words(row["params"])]))


def _layer_title(rows: Sequence[Record]) -> str:
    row = rows[0]
    is_one = all((one["n"], one["k"]) == (row["n"], row["k"]) for one in rows)
    size = [f"N {row['n']:.0f}, K {row['k']:.0f}"] * is_one
    size += form_words({name: row[name] for name in ("groups", "batch")})
    return f"{', '.join(filter(None, [row['label'], gpu_label(row)]))}\n{', '.join(size)}"


def draw_roofline(marks: Marks) -> Drawing:
    """`value` against `intensity`, by `series` and `cache`, under the roofs of `peak` and `bandwidth`."""
    columns = columns_for(marks, 2)
    caches = sorted({mark["cache"] or "cold" for mark in marks})

    def panel(own: Marks) -> alt.LayerChart:
        peak, slope = own[0]["peak"], own[0]["bandwidth"] / 1e3
        spread = [mark["intensity"] for mark in own] + ([peak / slope] if peak else [])
        left, right = min(spread) / 2, max(spread) * 2
        corners = [(x, min(peak or x * slope, x * slope)) for x in sorted([left, right, *spread[len(own) :]])]
        values = [mark["value"] for mark in own] + [y for _, y in corners]
        base = alt.Chart().encode(
            x=alt.X("intensity:Q", title="FLOP a byte")
            .scale(type="log", domain=[left, right], nice=False)
            .axis(values=_decades(left, right), format=",~g"),
            y=alt.Y("value:Q", title="TFLOP/s")
            .scale(type="log", domain=[min(values) / 1.5, max(values) * 1.5], nice=False)
            .axis(values=_decades(min(values) / 1.5, max(values) * 1.5), format=",~g"),
        )
        roof = (
            base.transform_aggregate(marks="count()")
            .transform_calculate(intensity=str([x for x, _ in corners]), value=str([y for _, y in corners]))
            .transform_flatten(["intensity", "value"])
        )
        dots = base.mark_point(filled=True, size=46, opacity=0.75).encode(
            color=alt.Color("series:N", scale=series_colours(marks), title=None), tooltip=HOVER
        )
        if caches != ["cold"]:
            dots = dots.encode(shape=alt.Shape("cache:N", title="cache").scale(domain=["cold", "warm"]))
        layers = [roof.mark_line(color=INK, strokeWidth=1.2), dots]
        return alt.LayerChart(layer=layers, width=485, height=290)

    return grid(marks, panel, columns)


def draw_times(marks: Marks) -> Drawing:
    """`value` and `roof` against `m`, by `series` and `kind`."""
    columns = columns_for(marks, 3)
    kinds = alt.Scale(domain=sorted({mark["kind"] for mark in marks}))

    def panel(own: Marks) -> alt.LayerChart:
        ms = sorted({mark["m"] for mark in own})
        values = [value for mark in own for value in (mark["value"], mark["roof"]) if value]
        low, high = min(values) / 1.3, max(values) * 1.3
        ticks = _decades(low, high, (1,) if high / low > 100 else (1, 2, 5))
        base = alt.Chart().encode(
            x=alt.X("m:Q", title="M")
            .scale(type="log", base=2, domain=[ms[0], ms[-1]], nice=False, padding=10)
            .axis(values=spaced(ms, 7), grid=False, format="d", labelOverlap="greedy"),
            y=alt.Y("value:Q", title="µs")
            .scale(type="log", domain=[low, high], nice=False)
            .axis(values=ticks if len(ticks) > 1 else alt.Undefined, format=",~g"),
            detail="kind:N",
        )
        coloured = base.encode(color=alt.Color("series:N", scale=series_colours(marks), title=None))
        roofs = base.transform_filter("datum.roof").transform_aggregate(
            value="min(roof)", groupby=["m", "kind"]
        )
        layers = [
            # Rows of schema version 1 have no roof, and Vega warns of a layer without data.
            *[roofs.mark_line(color=MUTED, strokeDash=DASH, strokeWidth=1)]
            * any(mark["roof"] for mark in own),
            coloured.mark_line(strokeWidth=1.6),
            coloured.mark_point(filled=True, size=42, opacity=1).encode(
                shape=alt.Shape("kind:N", scale=kinds, title=None), tooltip=HOVER
            ),
        ]
        width, height = (295, 185) if columns == 3 else (475, 220)
        return alt.LayerChart(layer=layers, width=width, height=height)

    return grid(marks, panel, columns)


def _decades(low: float, high: float, steps: Sequence[int] = (1,)) -> list[float]:
    return [tick for power in range(-6, 10) for step in steps if low <= (tick := step * 10.0**power) <= high]
