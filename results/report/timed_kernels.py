"""The charts of kernels that are timed as one launch, and two that set them beside the loops.

Each function adds a chart's marks, and returns its caption.
"""

from collections.abc import Iterator

from ...kernels.hardware.dtypes import DTYPES
from ..descriptions import gpu_label, labelled, param_words, rate_unit, unusual
from ..store.schema import PLAIN_PROBLEM, SETUP_COLUMNS, Record
from .rows import FMA, GPU, Rows, best_of, custom_products, distinct, groups, having, sort_by, type_order
from .visible_marks import Marks, rate_text

MAX_SHAPES = 20  # in a panel of bars
MAX_ROOF_DOTS = 400
MAX_CLOCK_DOTS = 1500
MAX_LINES = 8
MAX_STEPS = 40  # along a line

_SIZE = ("shape", "groups", "batch")
_SETUP = [name for name in SETUP_COLUMNS if name not in ("accumulate_type", "output_type")]


def against_baseline(rows: Rows, marks: Marks) -> str:
    keys = (*GPU, "workload", *SETUP_COLUMNS)
    best = best_of(_with_baseline(rows), *keys, "shape", "instruction")
    built_in = distinct(best, "instruction")
    for own, rival in custom_products(rows):  # each stands in its rival's panel, under its own name
        name = f"{own['kernel']} (own)" if own["kernel"] in built_in else own["kernel"]
        best.append(rival | {"instruction": name, "tflops": own["tflops"], "custom": own})
    panels = groups(sort_by(best, *keys), *keys)
    panels.sort(key=lambda panel: (_is_alone(panel), panel[0]["on_zeros"], -len(panel)))
    for panel in marks.fit(panels):
        is_extra = _is_alone(panel)
        by_size = sorted(panel, key=lambda row: (row["m"] * row["n"] * row["k"], row["m"], row["n"]))
        for group in marks.spaced(groups(by_size, "shape"), MAX_SHAPES):
            named = next((row for row in group if row["label"]), group[0])
            label = labelled(named, f"{named['m']}×{named['n']}×{named['k']}")
            base = next((row["tflops"] for row in group if row["instruction"] == row["baseline"]), None)
            for row in group:
                own = row.get("custom", row)
                text = rate_text(own, row["tflops"])
                if base and row["instruction"] != row["baseline"]:
                    text += f" ({row['tflops'] / base:.0%})"
                bar = {"label": label, "series": row["instruction"], "value": row["tflops"], "text": text}
                marks.add(own, _setup_title(row), **bar, is_extra=is_extra)
    return "Each implementation's best measured configuration by M×N×K, with its share of cuBLAS's rate."


def _with_baseline(rows: Rows) -> Rows:
    return having(rows, "instruction", "shape", "m", has_baseline=True)


def _is_alone(panel: Rows) -> bool:
    return len(distinct(panel, "instruction")) == 1


def _setup_title(row: Record) -> str:
    types = f"{row['input_type']}→{row['accumulate_type']}, {row['output_type']} out"
    fill = "zeros" if row["on_zeros"] else f"{row['fill']} data"
    words = [row["mode"], fill, f"{row['cache']} cache", *unusual(row, PLAIN_PROBLEM)]
    return f"{gpu_label(row)}, {types}\n{', '.join([*words, *param_words(row['params'])])}"


def accumulators(rows: Rows, marks: Marks) -> str:
    family = (*GPU, "instruction", "input_type")
    for source, rate, panel, setup in (
        (having(rows, rate_column=FMA), "rate", "Instructions, FMA/clk/SM", ["operands"]),
        (_with_baseline(rows), "tflops", "GEMMs, TFLOP/s", _SETUP),
    ):
        same = (*family, "shape", *setup)
        best = best_of(having(source, rate, "accumulate_type"), *same, "accumulate_type")
        pairs = [pair for pair in groups(best, *same) if len(pair) > 1]
        best_pairs = groups((pair[0] | {"pair": pair} for pair in pairs), *family)
        fitting = marks.fit([leads[0]["pair"] for leads in best_pairs])
        numbered = [row | {"part": part} for part, pair in enumerate(fitting) for row in pair]
        for row in sort_by(numbered, *family, "accumulate_type"):
            name = " ".join(
                filter(None, [row["instruction"] or row["workload"], row["shape"], row["input_type"]])
            )
            name += ", zeros" if row["by_time"] and row["on_zeros"] else ""
            bar = {"label": f"{gpu_label(row)} · {name}", "series": f"into {row['accumulate_type']}"}
            order = {"part": row["part"], "priority": row["part"]}
            marks.add(row, panel, **bar, **order, value=row[rate], text=rate_text(row, row[rate]))
    return "The same work into each accumulator, at its best. Hollow bars are predicted."


def roofline(rows: Rows, marks: Marks) -> str:
    rated = [row for row in _timed(rows) if row["tflops"] and row["gb_per_s"] and row["roof_gb_per_s"]]
    for row in rated:
        row["intensity"] = float(f"{1e3 * row['tflops'] / row['gb_per_s']:.4g}")
    best = best_of(rated, *GPU, "series", "label", "shape", "intensity", *SETUP_COLUMNS)
    panels = groups(sort_by(best, *GPU, "roof_tflops"), *GPU, "roof_tflops")
    fullest = marks.fit(sorted(panels, key=len)[::-1])
    for priority, panel in sorted(enumerate(fullest), key=lambda pair: _gpu_and_type(pair[1])):
        dots = sort_by(panel, "intensity", "series")
        peak, bandwidth = dots[0]["roof_tflops"], dots[0]["roof_gb_per_s"]
        heading = ", ".join([gpu_label(dots[0]), *sorted(distinct(dots, "input_type"), key=type_order)])
        roof = f"{peak:,.0f} {rate_unit(dots[0])}" if peak else "no known peak"
        title = f"{heading}\nThe roofs: {roof} and {bandwidth:,.0f} GB/s"
        for row in marks.spaced(dots, MAX_ROOF_DOTS):
            dot = {name: row[name] for name in ("intensity", "series", "cache")}
            marks.add(
                row, title, **dot, value=row["tflops"], peak=peak, bandwidth=bandwidth, priority=priority
            )
    return "Each problem's best rate against its work for each byte that it must move."


def _gpu_and_type(panel: Rows) -> tuple[str, int]:
    return panel[0]["gpu_name"], min(type_order(row["input_type"]) for row in panel)


def _timed(rows: Rows) -> Rows:
    """Copies with the `series` of their kernel, and without a custom kernel's `params`, which mostly tune."""
    timed = []
    for row in having(rows, "time_us", by_time=True):
        series = row["kernel"] or row["instruction"] or row["workload"]
        timed.append(row | {"series": series, "params": None if row["kernel"] else row["params"]})
    return timed


def time_against_m(rows: Rows, marks: Marks) -> str:
    timed = _timed(having(rows, "m", rate_column="tflops"))
    best = best_of(timed, *GPU, "label", *_SIZE, "series", *SETUP_COLUMNS)
    panels = [panel for panel in _layers(best) if len(distinct(panel, "m")) > 1]
    for panel in marks.fit(sorted(panels, key=lambda panel: not panel[0]["label"])):
        steps = sort_by(marks.thin(panel, "m", MAX_STEPS), "m")
        for row in steps:
            row["words"] = _line_words(row)
        lines = sorted({(row["words"], row["series"]) for row in steps})
        marks.is_thinned |= len(lines) > MAX_LINES
        title = _layer_title(steps)
        for row in steps:
            if (row["words"], row["series"]) in lines[:MAX_LINES]:
                least = row["fraction_of_roof"] and row["fraction_of_roof"] * row["time_us"]
                step = {name: row[name] for name in ("m", "series", "words")}
                marks.add(row, title, **step, value=row["time_us"], roof=least)
    dashed = " Dashed: the least that the roofs allow." if any(mark["roof"] for mark in marks.all) else ""
    return f"Each layer's best time.{dashed} For experts, M is the rows of all."


def _layers(best: Rows) -> Iterator[Rows]:
    """A label's rows, or where it has several shapes for one M, those of each N and K."""
    sizes = ("n", "k", "groups", "batch")
    for rows in groups(sort_by(best, *GPU, "label"), *GPU, "label"):
        if rows[0]["label"] and len(groups(rows, *_SIZE)) == len(distinct(rows, "m")):
            yield rows
        else:
            yield from groups(sort_by(rows, *sizes), *sizes)


def _line_words(row: Record) -> tuple[str, ...]:
    types = [row["input_type"], "into f16" if row["accumulate_type"] == "f16" else None]
    types.append("f32 out" if row["output_type"] == "f32" else None)
    problem = unusual(row, [name for name in PLAIN_PROBLEM if name not in _SIZE])
    load = [row["mode"], row["fill"], row["cache"]]
    return tuple(filter(None, [*types, *problem, *load, *param_words(row["params"])]))


def _layer_title(rows: Rows) -> str:
    row = rows[0]
    size = [f"N {row['n']}, K {row['k']}"] if len(groups(rows, "n", "k")) == 1 else []
    size += unusual(row, ["batch", "groups"])
    return f"{', '.join(filter(None, [row['label'], gpu_label(row)]))}\n{', '.join(size)}"


def clock_and_power(rows: Rows, marks: Marks) -> str:
    # Narrow types reach many times the rate of wide ones, and would leave them a corner of the chart.
    by_width: dict[int, Rows] = {}
    for row in sort_by(having(rows, "tflops"), "tflops"):
        by_width.setdefault(DTYPES[row["input_type"]].bits if row["input_type"] in DTYPES else 0, []).append(
            row
        )
    for bits, measured in sorted(by_width.items(), key=lambda item: -len(item[1])):
        inputs = f"\n{bits}-bit inputs" if bits else ""
        for column, source, panel in (
            ("sm_clock_mhz", measured, "SM clock, MHz"),
            ("power_w", having(measured, mode="sustained"), "Sustained power, W"),
        ):
            modes = groups(sort_by(having(source, column), "mode"), "mode")
            for row in (row for mode in modes for row in marks.spaced(mode, MAX_CLOCK_DOTS // len(modes))):
                load = (row["mode"] or "burst") + (", zeros" if row["on_zeros"] else "")
                dot = {"tflops": row["tflops"], "value": row[column], "load": load, "gpu": gpu_label(row)}
                marks.add(row, panel + inputs, **dot, part=bits)
    return "Against each measured point's rate. The clock is the one that the kernel saw."
