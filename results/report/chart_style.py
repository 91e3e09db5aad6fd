"""How the charts look. Filled and solid is measured; hollow and dashed is the model, in every chart.

A mark is a record with `panel`, `predicted` and `hover`, and the channels that its kind of chart reads.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle
from typing import Any

import altair as alt

from .rows import Rows, distinct, groups, spaced

Drawing = dict[str, Any]  # Vega-Lite, with its data

INK, MUTED, GRID, PREDICTED = "#1b2430", "#66707d", "#e7eaee", "#a15c07"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7a6a00", "#444444"]
SERIES_COLOURS = dict(zip(("wgmma", "mma", "wmma", "mma.sp"), PALETTE, strict=False))
SERIES_COLOURS |= {"wgmma.sp": "#56b4e9", "cublas": "#7d8794", "into f32": PALETTE[0], "into f16": PALETTE[1]}
BASES = {"measured": PALETTE[0], "predicted by the model": PREDICTED, "published by others": INK}
DASH = [4, 3]
PAGE_WIDTH = 1080
CONFIG = {
    "font": "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "view": {"stroke": None},
    "axis": {
        **{"labelColor": MUTED, "titleColor": MUTED, "labelFontSize": 11, "titleFontSize": 11},
        **{"titleFontWeight": "normal", "gridColor": GRID, "domainColor": "#c5cbd3", "tickColor": "#c5cbd3"},
    },
    "legend": {
        **{"orient": "top", "titleOrient": "left", "direction": "horizontal", "offset": 12},
        **{"labelFontSize": 12, "titleFontSize": 12, "labelColor": INK, "titleColor": INK},
    },
    "title": {"anchor": "start", "color": INK, "fontSize": 17, "subtitleColor": MUTED, "offset": 14},
}
HOVER = alt.Tooltip("hover:N")
DASHED_IF_PREDICTED = alt.ExprRef(f"datum.predicted ? {DASH} : [1, 0]")


def curves(marks: Rows, unit: str) -> Drawing:
    """`value` against `warps` by `ilp`, with `model` and `peak`. A panel is all measured or all predicted."""
    ilps = alt.Scale(domain=distinct(marks, "ilp"), range=PALETTE)
    colour = alt.Color("ilp:O", scale=ilps, legend=alt.Legend(symbolType="stroke"))
    columns = _columns(marks, 3)

    def panel(own: Rows) -> Drawing:
        warps = distinct(own, "warps")
        ticks = warps if len(warps) <= 9 else [2**power for power in range(12) if 2**power <= warps[-1]]
        top, has_model = _largest(own, "value", "model", "peak"), bool(_largest(own, "model"))
        return layered(tuple(ticks), top, own[0].get("peak"), has_model, own[0]["predicted"])

    @cache  # Altair is slow, and the page's many panels have few looks
    def layered(ticks: tuple, top: float, peak: float | None, has_model: bool, is_predicted: bool) -> Drawing:
        base = alt.Chart().encode(
            x=_doubling("warps:Q", "warps per SM", ticks),
            y=alt.Y("value:Q", title=unit).scale(domain=[0, 1.1 * top], nice=False).axis(tickCount=5),
            color=colour,
        )
        layers = []
        if peak:
            level = alt.Chart().transform_aggregate(peak="max(peak)").encode(y="peak:Q")
            layers += [
                level.mark_rule(color=INK, strokeWidth=0.8),
                level.mark_text(text=f"peak {peak:,.0f}", align="left", x=4, dy=-9, color=INK, fontSize=10),
            ]
        if has_model:
            layers.append(base.mark_line(strokeDash=DASH, strokeWidth=1.2).encode(y="model:Q"))
        if is_predicted:
            dots = base.mark_point(size=34, fill="white", strokeWidth=1.2, opacity=1)
        else:
            layers.append(base.mark_line(strokeWidth=2))
            dots = base.mark_circle(size=42, opacity=1)
        return _line_panel([*layers, dots.encode(tooltip=HOVER)], columns)

    return _grid(marks, panel, columns)


def heat_maps(marks: Rows, _unit: str) -> Drawing:
    """Cells at `warps` and `blocks`, shaded by `share`, that read `text` above `note`."""
    bare = alt.Axis(labelAngle=0, ticks=False, domain=False, labelPadding=4)
    base = alt.Chart().encode(
        x=alt.X("warps:O", title="warps per block", axis=bare),
        y=alt.Y("blocks:O", title="blocks per SM", sort="descending", axis=bare),
        tooltip=HOVER,
    )
    shade = "clamp(datum.share, 0, 1)"
    fill = alt.ExprRef(
        f"'' + (!isValid(datum.share) ? '#fbeeea' : datum.predicted ? hcl(0, 0, 97 - 22 * {shade})"
        f" : hcl(255, 5 + 37 * {shade}, 97 - 57 * {shade}))"
    )
    ink = f"!isValid(datum.share) ? '#b3412a' : datum.share > 0.72 && !datum.predicted ? 'white' : '{INK}'"
    font: Drawing = {"color": {"expr": ink}, "fontStyle": {"expr": "datum.predicted ? 'italic' : 'normal'"}}
    widest = max(len(distinct(own, "warps")) for own in groups(marks, "panel"))
    columns = _columns(marks, 3 if widest <= 6 else 2)
    layers = [
        base.mark_rect(stroke="white", strokeWidth=2, cornerRadius=3, fill=fill),
        base.mark_text(dy=-5, fontSize=11, fontWeight="bold", **font).encode(text="text:N"),
        base.mark_text(dy=8, fontSize=9, **font).encode(text="note:N"),
    ]
    panel = _panel(layers, alt.Step(min(76, (PAGE_WIDTH // columns - 60) // widest)), alt.Step(38))
    return _grid(marks, lambda _: panel, columns)


def bars(marks: Rows, unit: str, grouped: bool = False) -> Drawing:
    """A bar of `value` for each `label`, or if grouped for each `series` in it, ending in `text`."""
    colours = _series_colours(marks)
    longest_label = max(len(mark["label"]) for mark in marks)
    columns = _columns(marks, 2) if longest_label <= 34 else 1
    width = PAGE_WIDTH // columns - 40 - 6 * min(longest_label, 55)

    def panel(own: Rows) -> Drawing:
        base = _bar_axes(own, unit, _largest(own, "value", "peak") * width / (width - 80))
        if grouped:
            offsets = alt.YOffset("series:N").scale(domain=distinct(own, "series"), paddingInner=0.15)
            base = base.encode(yOffset=offsets)
        hollow = alt.ExprRef("datum.predicted ? 0 : 1")
        layers = [
            base.mark_bar(fillOpacity=hollow, strokeDash=DASHED_IF_PREDICTED, strokeWidth=1.2).encode(
                fill=alt.Fill("series:N", scale=colours, title=None),
                stroke=alt.Stroke("series:N", scale=colours, title=None),
            ),
            base.mark_text(align="left", dx=6, fontSize=10.5, color=INK).encode(x="end:Q", text="text:N"),
        ]
        if _largest(own, "peak"):
            layers.append(base.mark_tick(color=INK, thickness=1.5, opacity=1).encode(x="peak:Q"))
        return _panel(layers, width, alt.Step(14 if grouped else 24))

    return _grid(marks, panel, columns)


def side_by_side(marks: Rows, unit: str) -> Drawing:
    """A bar of `value` for each `label`, then `text`, with a tick at `peak` and a `published` diamond."""
    measured, predicted, published = BASES
    shown = {predicted if mark["predicted"] else measured for mark in marks}
    if _largest(marks, "published"):
        shown.add(published)

    def by_basis(*values: str) -> alt.Scale:
        kept = {basis: value for basis, value in zip(BASES, values, strict=True) if basis in shown}
        return alt.Scale(domain=list(kept), range=list(kept.values()))

    fill = alt.Fill("basis:N", title=None, scale=by_basis(BASES[measured], "white", INK))
    stroke = alt.Stroke("basis:N", title=None, scale=by_basis(*BASES.values()))
    shape = alt.Shape("basis:N", title=None, scale=by_basis("square", "square", "diamond"))
    ink = alt.ExprRef(f"datum.predicted ? '{PREDICTED}' : '{INK}'")
    columns = _columns(marks, 2)
    width = PAGE_WIDTH // columns - 30 - min(230, 6 * max(len(mark["label"]) for mark in marks))
    text_room = min(16 + 6 * max(len(mark["text"]) for mark in marks), 0.6 * width)

    def panel(own: Rows) -> Drawing:
        base = _bar_axes(own, unit, _largest(own, "value", "peak", "published") * width / (width - text_room))
        ours = base.transform_calculate(basis=f"datum.predicted ? '{predicted}' : '{measured}'")
        peaks = base.transform_filter("isValid(datum.peak)")
        others = base.transform_filter("isValid(datum.published)").transform_calculate(basis=f"'{published}'")
        layers = [
            ours.mark_bar(strokeDash=DASHED_IF_PREDICTED, strokeWidth=1.2).encode(fill, stroke),
            peaks.mark_tick(color=MUTED, thickness=1.5, opacity=1).encode(x="peak:Q"),
            others.mark_point(size=70, opacity=1, strokeWidth=1).encode(
                fill, stroke, shape, x="published:Q", tooltip=alt.Tooltip("published_hover:N")
            ),
            base.mark_text(align="left", dx=9, fontSize=10.5, color=ink).encode(x="end:Q", text="text:N"),
        ]
        return _panel(layers, width, alt.Step(21))

    return _grid(marks, panel, columns)


def scatter(marks: Rows, unit: str) -> Drawing:
    """`value` against `tflops`, by `load` and `gpu`."""
    dots = alt.Chart().mark_point(filled=True, size=46, opacity=0.7)
    dots = dots.encode(
        x=alt.X("tflops:Q", title=unit).axis(tickCount=6),
        y=alt.Y("value:Q", title=None).scale(zero=False, padding=10).axis(tickCount=5),
        color=alt.Color("load:N", title=None).scale(range=PALETTE),
        shape=alt.Shape("gpu:N", title=None),
        tooltip=HOVER,
    )
    return _grid(marks, lambda _: _panel([dots], 485, 240), columns=2)


def staircases(marks: Rows, unit: str) -> Drawing:
    """`value` against `step` for each `line`, with a dot where it `rose`."""
    names = list(dict.fromkeys(mark["name"] for mark in marks))
    legend = alt.Legend(symbolType="stroke", columns=4, labelLimit=260)
    colour = alt.Color("name:N", title=None, legend=legend if len(names) <= len(PALETTE) else None)
    base = alt.Chart().encode(
        x=alt.X("step:Q", title="points measured").axis(tickMinStep=1, grid=False),
        y=alt.Y("value:Q", title=unit).scale(zero=False).axis(format="%", tickCount=5),
        color=colour.scale(domain=names, range=PALETTE),
        detail="line:N",
    )
    layers = [
        base.mark_line(interpolate="step-after", strokeWidth=1.6, strokeDash=DASHED_IF_PREDICTED),
        base.transform_filter("datum.rose").mark_circle(size=30, opacity=1).encode(tooltip=HOVER),
    ]
    return _grid(marks, lambda _: _panel(layers, 485, 240), _columns(marks, 2))


def roofline(marks: Rows, unit: str) -> Drawing:
    """`value` against `intensity`, by `series` and `cache`, under the roofs of `peak` and `bandwidth`."""
    colour = alt.Color("series:N", scale=_series_colours(marks), title=None)
    has_warm = "warm" in distinct(marks, "cache")

    def panel(own: Rows) -> Drawing:
        peak, slope = own[0]["peak"], own[0]["bandwidth"] / 1e3
        ridge = [peak / slope] if peak else []
        spread = distinct(own, "intensity") + ridge
        xs = [min(spread) / 2, *ridge, max(spread) * 2]
        ys = [min(peak or x * slope, x * slope) for x in xs]
        values = distinct(own, "value") + ys
        base = alt.Chart().encode(
            x=alt.X("intensity:Q", title="FLOP a byte", **_logarithmic(xs[0], xs[-1])),
            y=alt.Y("value:Q", title=unit, **_logarithmic(min(values) / 1.5, max(values) * 1.5)),
        )
        roof = base.transform_aggregate(marks="count()").transform_calculate(intensity=str(xs), value=str(ys))
        roof = roof.transform_flatten(["intensity", "value"]).mark_line(color=INK, strokeWidth=1.2)
        dots = base.mark_point(filled=True, size=46, opacity=0.75).encode(color=colour, tooltip=HOVER)
        if has_warm:
            dots = dots.encode(shape=alt.Shape("cache:N", title="cache").scale(domain=["cold", "warm"]))
        return _panel([roof, dots], 485, 290)

    return _grid(marks, panel, _columns(marks, 2))


def times(marks: Rows, unit: str) -> Drawing:
    """`value` and `roof` against `m`, by `series` and by the `words` in which the lines differ."""
    shared = set.intersection(*(set(mark["words"]) for mark in marks))
    for mark in marks:
        words = mark.pop("words")
        mark["kind"] = ", ".join([word for word in words if word not in shared] or words[:1]) or "plain"
    shape = alt.Shape("kind:N", scale=alt.Scale(domain=distinct(marks, "kind")), title=None)
    colour = alt.Color("series:N", scale=_series_colours(marks), title=None)
    columns = _columns(marks, 3)

    def panel(own: Rows) -> Drawing:
        ms, roofs = distinct(own, "m"), list(filter(None, distinct(own, "roof")))
        values = distinct(own, "value") + roofs
        low, high = min(values) / 1.3, max(values) * 1.3
        base = alt.Chart().encode(
            x=_doubling("m:Q", "M", spaced(ms, 7), domain=[ms[0], ms[-1]]),
            y=alt.Y(
                "value:Q", title=unit, **_logarithmic(low, high, (1,) if high / low > 100 else (1, 2, 5))
            ),
            detail="kind:N",
        )
        layers = [
            base.mark_line(strokeWidth=1.6).encode(colour),
            base.mark_point(filled=True, size=42, opacity=1).encode(colour, shape, tooltip=HOVER),
        ]
        if roofs:  # rows of schema version 1 have none, and Vega warns of a layer without data
            least = base.transform_filter("datum.roof").transform_aggregate(
                value="min(roof)", groupby=["m", "kind"]
            )
            layers.insert(0, least.mark_line(color=MUTED, strokeDash=DASH, strokeWidth=1))
        return _line_panel(layers, columns)

    return _grid(marks, panel, columns)


def _largest(marks: Rows, *channels: str) -> float:
    return max(mark.get(name) or 0 for mark in marks for name in channels)


def _series_colours(marks: Rows) -> alt.Scale:
    series, spare = distinct(marks, "series"), cycle(PALETTE[4:])
    return alt.Scale(domain=series, range=[SERIES_COLOURS.get(name) or next(spare) for name in series])


def _bar_axes(marks: Rows, unit: str, longest: float) -> alt.Chart:
    """The axes of horizontal bars. `end` is where a bar's text may begin."""
    labels = list(dict.fromkeys(mark["label"] for mark in marks))
    chart = alt.Chart().transform_calculate(end="max(datum.value, datum.peak || 0, datum.published || 0)")
    return chart.encode(
        x=alt.X("value:Q", title=unit or None).scale(domain=[0, longest], nice=False).axis(tickCount=5),
        y=alt.Y("label:N", title=None)
        .scale(domain=labels, paddingInner=0.25)
        .axis(ticks=False, domain=False, labelLimit=330, labelColor=INK, labelPadding=6),
        tooltip=HOVER,
    )


def _doubling(field: str, title: str, ticks: Sequence[int], **scale: Any) -> alt.X:
    x = alt.X(field, title=title).scale(type="log", base=2, nice=False, padding=10, **scale)
    return x.axis(values=list(ticks), grid=False, format="d", labelOverlap="greedy")


def _logarithmic(low: float, high: float, steps: Sequence[int] = (1,)) -> dict[str, Any]:
    """A channel's scale and axis, with ticks at these multiples of each power of ten."""
    ticks = [step * 10.0**power for power in range(-6, 10) for step in steps]
    ticks = [tick for tick in ticks if low <= tick <= high]
    axis = alt.Axis(values=ticks if len(ticks) > 1 else alt.Undefined, format=",~g")
    return {"scale": alt.Scale(type="log", domain=[low, high], nice=False), "axis": axis}


def _columns(marks: Rows, most: int) -> int:
    panels = len(distinct(marks, "panel"))
    return 2 if panels == 4 else min(panels, most)


def _line_panel(layers: list[alt.Chart], columns: int) -> Drawing:
    return _panel(layers, 295, 185) if columns == 3 else _panel(layers, 475, 220)


def _panel(layers: list[alt.Chart], width: int | alt.Step, height: int | alt.Step) -> Drawing:
    panel = alt.LayerChart(layer=layers, width=width, height=height)
    panel.data = alt.NamedData("marks")  # or Altair gives each layer empty data of its own
    return panel.to_dict(validate=False, context={"top_level": False})


def _grid(marks: Rows, draw: Callable[[Rows], Drawing], columns: int) -> Drawing:
    """Joins the panels and their data as plain values, since Altair would copy every one."""
    panels, datasets = [], {}
    for index, own in enumerate(groups(marks, "panel")):
        heading, _, subtitle = own[0]["panel"].partition("\n")
        title = {
            **{"text": heading, "color": PREDICTED if all(mark["predicted"] for mark in own) else INK},
            **{"subtitle": subtitle, "subtitleColor": INK, "fontSize": 12.5, "subtitleFontSize": 12},
            **{"frame": "group", "offset": 8},
        }
        panels.append({**draw(own), "title": title, "data": {"name": f"panel{index}"}})
        datasets[f"panel{index}"] = own
    layout = {"columns": columns, "spacing": 26, "resolve": {"scale": {"yOffset": "independent"}}}
    return {"$schema": alt.SCHEMA_URL, "concat": panels, **layout, "config": CONFIG, "datasets": datasets}
