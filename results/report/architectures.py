"""The charts that set GPUs side by side, oldest architecture first: their best rates, and what it takes.

Solid is measured, hollow and dashed is predicted, and a diamond is a figure that others published.
"""

import altair as alt
import pandas as pd

from ...kernels.hardware import GPUS
from ...kernels.instructions import INSTRUCTIONS
from ..best import SATURATED
from ..db import records
from ..descriptions import gpu_label, number, subject
from ..published.view import published_rows
from ..store.schema import Record
from .drawing import DASH, INK, MUTED, PALETTE, PREDICTED, Drawing, Marks, grid
from .rows import FMA, GPU, INSTRUCTION, best_of, where
from .selection import Selection

NAMES = {70: "Volta", 75: "Turing", 80: "Ampere", 89: "Ada", 90: "Hopper", 100: "Blackwell"}  # by first sm
# The first four that the rows have are drawn.
TYPES = {
    "16-bit floats": ("f16", "bf16"),
    "8-bit integers": ("s8", "u8"),
    "8-bit floats": ("e4m3", "e5m2"),
    "4-bit floats": ("e2m1",),
    "6-bit floats": ("e2m3", "e3m2"),
    "tf32": ("tf32",),
    "f64": ("f64",),
    "4-bit integers": ("s4",),
    "Bits": ("b1",),
}
BY_GROUPS = list({form.family for form in INSTRUCTIONS if form.is_async})
MAX_PANELS = 4
MAX_GPUS = 24
MIN_TRIED = 4  # pairs of warps and ilp, for the least of them to mean something
BASES = {"measured": PALETTE[0], "predicted by the model": PREDICTED, "published by others": INK}


def best_rates(rows: pd.DataFrame, chart: Selection) -> str:
    loops = _loops(rows)
    # Where wmma only equals the mma that it is built from, that one is named.
    places = loops.groupby([*GPU, "input_type", "rate"])["place"].transform("min")
    names = loops["instruction"].astype(str)
    loops = loops.assign(tie=places, opaque=names == "wmma", sparse=names.str.endswith(".sp"))
    loops = loops.sort_values(["tie", "opaque", "place"])
    kinds = {"dense": where(loops, sparse=False), "sparse": where(loops, sparse=True)}
    kinds = {kind: own for kind, own in kinds.items() if len(own)}
    first = next(iter(kinds), "dense")
    panels = [
        (title + ", sparse" * (chart.is_wide and kind == "sparse"), types, of_type)
        for kind, own in kinds.items()
        for title, types in TYPES.items()
        if (chart.is_wide or kind == first) and len(of_type := own.loc[own["input_type"].isin(types)])
    ]
    most = chart.limit(MAX_PANELS)
    for title, types, own in panels[:most]:
        for row in sorted(records(own.drop_duplicates(chart.apart(GPU))), key=_age):
            text = f"{'≈' * row['predicted']}{number(row['rate'])} {row['instruction']}"
            bar = {"value": row["rate"], "peak": row["peak_fma_per_clk_per_sm"], "text": text}
            chart.add(row, title, label=_label(row), slot=_label(row), **bar, **_published(row, types, chart))
    rate = "rate" if chart.is_wide else f"{first} rate"
    more = " Other input types are left out." * (len(panels) > most)
    return f"Each GPU's best {rate}, into any accumulator. The tick is its tabled peak.{more}"


def least_to_saturate(rows: pd.DataFrame, chart: Selection) -> str:
    loops = _loops(rows).dropna(subset=["warps_per_sm", "ilp"])
    kernel = [*GPU, *INSTRUCTION, "operands", "smem_padding", "cluster"]
    tried = best_of(loops, [*kernel, "warps_per_sm", "ilp"])
    tried = tried.assign(kernel=tried.groupby(kernel, dropna=False).ngroup())
    tried = tried.groupby("kernel").filter(lambda own: len(own) >= MIN_TRIED)
    names = tried["instruction"].astype(str)
    # So that GPUs differ in nothing else, dense f16 into f32 stands for one wherever it was tried.
    is_usual = (tried["input_type"] == "f16") & (tried["accumulate_type"] == "f32")
    order = {"sparse": names.str.endswith(".sp"), "opaque": names == "wmma", "unusual": ~is_usual}
    leads = tried.assign(group=names.isin(BY_GROUPS), **order).sort_values([*order, "place"])
    leads = leads.drop_duplicates(chart.apart([*GPU, "group"]))
    for lead in sorted(records(leads), key=lambda row: (row["group"], _age(row))):
        own = where(tried, kernel=lead["kernel"])
        enough = _least(records(own.loc[own["rate"] >= SATURATED * own["rate"].max()]))
        ways = " or ".join(f"{row['warps_per_sm']:.0f}×{row['ilp']:.0f}" for row in enough[:2])
        row, title = enough[0], "Issued by groups of four warps" if lead["group"] else "Issued by each warp"
        text = f"{'≈' * row['predicted']}{ways}, {row['instruction']} {row['shape']}"
        label = _label(row)
        chart.add(row, title, label=label, slot=label, value=row["warps_per_sm"] * row["ilp"], text=text)
    return (
        f"The least warps per SM × ilp, of those tried, that reach {SATURATED:.0%} of the instruction's best."
    )


def _least(rows: list[Record]) -> list[Record]:
    """Those that no other row beats in both warps and ilp, by their product."""
    kept: list[Record] = []
    for row in sorted(rows, key=lambda row: (row["warps_per_sm"] * row["ilp"], row["warps_per_sm"])):
        if not any(one["warps_per_sm"] <= row["warps_per_sm"] and one["ilp"] <= row["ilp"] for one in kept):
            kept.append(row)
    return kept


def _loops(rows: pd.DataFrame) -> pd.DataFrame:
    """Of too many GPUs, the measured ones come first."""
    loops = where(rows, rate_column=FMA).dropna(subset=["rate", "instruction", "input_type"])
    return loops.loc[loops.groupby(GPU).ngroup() < MAX_GPUS]


def _sm(row: Record) -> int:
    digits = (row["arch"] or "").removeprefix("sm_")
    return int(digits) if digits.isdecimal() else 0


def _age(row: Record) -> tuple[int, bool, str]:
    return _sm(row), row["predicted"], row["gpu_name"]


def _label(row: Record) -> str:
    name = NAMES.get(max((sm for sm in NAMES if sm <= _sm(row)), default=0))
    return f"{name} {row['arch']} · {gpu_label(row)}" if name else gpu_label(row)


def _published(row: Record, types: tuple[str, ...], chart: Selection) -> Record:
    """The best rate that others give for these types. A rate per cycle holds for a card's whole class.

    A filter may leave a GPU's slower instruction, which another's figure would misrepresent.
    """
    gpu = GPUS.get(row["gpu_model"] or "")
    figures = [
        figure
        for figure in (published_rows() if gpu else ())
        if figure["metric"] == "rate"
        and figure["input_type"] in types
        and figure["instruction"].endswith(".sp") == row["instruction"].endswith(".sp")
        and (figure["instruction"] == row["instruction"] or not chart.is_wide)
        and gpu
        and GPUS[figure["gpu_model"]].rate_class == gpu.rate_class
    ]
    if not (best := max(figures, key=lambda figure: figure[FMA], default=None)):
        return {}
    hover = {
        "status": "published by others, not measured here",
        "GPU": best["gpu_name"],
        "conditions": subject(best),
        "rate": f"{number(best[FMA])} FMA/clk/SM",
        "source": best["citation"],
    }
    return {"published": best[FMA], "published_hover": hover}


def side_by_side(marks: Marks, unit: str) -> Drawing:
    """A bar of `value` for each `label`, then `text`, with a tick at `peak` and a `published` diamond."""
    measured, predicted, published = BASES
    shown = {
        measured: not all(mark["predicted"] for mark in marks),
        predicted: any(mark["predicted"] for mark in marks),
        published: any(mark.get("published") for mark in marks),
    }
    bases = [name for name in BASES if shown[name]]

    def by_basis(*values: str) -> alt.Scale:
        return alt.Scale(
            domain=bases, range=[value for name, value in zip(BASES, values, strict=True) if shown[name]]
        )

    columns = min(2, len({mark["panel"] for mark in marks}))
    label_room = min(230, 6 * max(len(mark["label"]) for mark in marks))
    width = 1080 // columns - 30 - label_room
    text_room = 16 + 6 * max(len(mark["text"]) for mark in marks)

    def panel(own: Marks) -> alt.LayerChart:
        ends = (mark.get(name) or 0 for mark in own for name in ("value", "peak", "published"))
        room = max(ends) * width / (width - min(text_room, 0.6 * width))
        base = (
            alt.Chart()
            .transform_calculate(
                basis=f"datum.predicted ? '{predicted}' : '{measured}'",
                end="max(datum.value, datum.peak || 0, datum.published || 0)",
            )
            .encode(
                x=alt.X("value:Q", title=unit).scale(domain=[0, room], nice=False).axis(tickCount=4),
                y=alt.Y("label:N", title=None)
                .scale(domain=[mark["label"] for mark in own], paddingInner=0.3)
                .axis(ticks=False, domain=False, labelLimit=330, labelColor=INK, labelPadding=6),
                tooltip=alt.Tooltip("hover:N"),
            )
        )
        looks = {
            "fill": alt.Fill("basis:N", title=None, scale=by_basis(BASES[measured], "white", INK)),
            "stroke": alt.Stroke("basis:N", title=None, scale=by_basis(*BASES.values())),
        }
        shape = alt.Shape("basis:N", title=None, scale=by_basis("square", "square", "diamond"))
        dashed = alt.ExprRef(f"datum.predicted ? {DASH} : [1, 0]")
        ink = alt.ExprRef(f"datum.predicted ? '{PREDICTED}' : '{INK}'")
        others = base.transform_filter("isValid(datum.published)").transform_calculate(basis=f"'{published}'")
        layers = [
            base.mark_bar(strokeDash=dashed, strokeWidth=1.2).encode(**looks),
            base.transform_filter("isValid(datum.peak)")
            .mark_tick(color=MUTED, thickness=1.5, opacity=1)
            .encode(x="peak:Q"),
            others.mark_point(size=70, opacity=1, strokeWidth=1).encode(
                x="published:Q", shape=shape, tooltip=alt.Tooltip("published_hover:N"), **looks
            ),
            base.mark_text(align="left", dx=9, fontSize=10.5, color=ink).encode(x="end:Q", text="text:N"),
        ]
        return alt.LayerChart(layer=layers, width=width, height=alt.Step(21))

    return grid(marks, panel, columns)
