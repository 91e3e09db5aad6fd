"""The charts of instruction loops. Each function adds a chart's marks, and returns its caption."""

from collections.abc import Iterator, Sequence

from ..descriptions import gpu_label, param_words, subject, unusual
from ..store.schema import Record
from .rows import BYTES, FMA, GPU, INSTRUCTION, Rows, best_of, distinct, groups, having, sort_by, type_order
from .visible_marks import FACETS, Marks, approximately, rate_text

MAX_LINES = 8
MAX_STEPS = 24  # along a line
MAX_CELLS = 8  # along a side of a heat map

_KERNEL = (*GPU, *INSTRUCTION, "operands", "smem_padding")


def saturation(rows: Rows, marks: Marks) -> str:
    for row, channels in _curves(having(rows, rate_column=FMA), _KERNEL, "rate", marks):
        limits = {"model": row["model_fma_per_clk_per_sm"], "peak": row["peak_fma_per_clk_per_sm"]}
        marks.add(row, _kernel_title(row), **channels, **limits)
    return "Filled dots on solid lines are measured. Dashed lines and hollow dots are the model."


def loads(rows: Rows, marks: Marks) -> str:
    keys = (*GPU, "instruction", "params", "smem_padding")
    for row, channels in _curves(having(rows, rate_column=BYTES, status="ok"), keys, BYTES, marks):
        words = [row["instruction"] or subject(row), *param_words(row["params"])]
        padding = "" if row["smem_padding"] is None else f", padding {row['smem_padding']}"
        marks.add(row, f"{gpu_label(row)}{padding}\n{', '.join(words)}", **channels)
    return "Measured bytes per cycle against warps per SM."


def _curves(rows: Rows, keys: Sequence[str], rate: str, marks: Marks) -> Iterator[tuple[Record, Record]]:
    rows = marks.thin(having(rows, rate), "ilp", MAX_LINES)
    for panel, order in _panels(rows, keys, ["warps_per_sm"], rate, marks):
        dots = best_of(marks.thin(panel, "warps_per_sm", MAX_STEPS), "warps_per_sm", "ilp")
        # A line through few of the steps would cut across the dips between them.
        dots = marks.fullest(dots, "ilp")
        for row in sorted(dots, key=lambda row: -row["ilp"]):  # where lines meet, the least is on top
            yield row, {"warps": row["warps_per_sm"], "ilp": row["ilp"], "value": row[rate], **order}


def occupancy(rows: Rows, marks: Marks) -> str:
    cell = ("warps_per_block", "blocks_per_sm")
    for panel, order in _panels(having(rows, "ilp", *cell, rate_column=FMA), _KERNEL, cell, "rate", marks):
        # The least ilp of those with the most cells: there, occupancy has the most to add.
        maps = [groups(of_ilp, *cell) for of_ilp in groups(sort_by(panel, "ilp"), "ilp")]
        cells = [of_cell[0] for of_cell in max(maps, key=len)]
        for side in cell:
            cells = marks.thin(marks.fullest(cells, side), side, MAX_CELLS)
        for row in cells:
            rate = row["rate"]
            if rate:
                text = approximately(row, f"{rate:.0f}")
                note = f"{row['occupancy']:.0%}" if row["occupancy"] else ""
            else:
                text, note = "×" if row["status"] == "infeasible" else "–", row["status"]
            share = rate and rate / (row["peak_fma_per_clk_per_sm"] or distinct(cells, "rate")[-1])
            place = {"warps": row["warps_per_block"], "blocks": row["blocks_per_sm"], "share": share}
            marks.add(row, f"{_kernel_title(row)}, ilp {row['ilp']}", **place, **order, text=text, note=note)
    return "FMA/clk/SM above occupancy; darker is nearer the peak. Grey cells with ≈ are predicted."


def _panels(
    rows: Rows, keys: Sequence[str], varied: Sequence[str], rate: str, marks: Marks
) -> Iterator[tuple[Rows, Record]]:
    """The groups that say most about `varied`, in the order of the page, each with its marks' priority.

    Each GPU and instruction gives its fullest one before any gives a second.
    """
    leads = []  # each panel's best row
    for panel in groups(rows, *keys):
        rated = having(panel, rate)
        size = max((len(groups(line, *varied)) for line in groups(rated, "ilp")), default=0)
        if size > 1 and rated[0]["is_median"]:
            is_extra = size <= len(varied) + 1 or any(len(distinct(rated, name)) < 2 for name in varied)
            type_rank = type_order(rated[0]["input_type"])
            leads.append(rated[0] | {"rows": panel, "size": size, "is_extra": is_extra, "type": type_rank})
    # A short curve is worth drawing where its kind has no other. A map of one row is so only if all are.
    kinds = groups(leads, *FACETS) if len(varied) == 1 else [leads]
    kept = [lead for kind in kinds for lead in having(kind, is_extra=False) or kind]
    marks.is_thinned |= len(kept) < len(leads)

    # Of equals, the usual case leads: into the wider accumulator, at the larger shape.
    kept.sort(key=lambda lead: (lead["accumulate_type"] or "", lead["k"] or 0, lead["n"] or 0), reverse=True)
    kept.sort(key=lambda lead: (-lead["size"], lead["type"]))
    for rank, lead in enumerate(kept):
        lead["rank"] = rank
    fitting = _round_robin(kept, *GPU, *FACETS)  # so that every filter finds some
    fitting = fitting[: len(marks.fit([lead["rows"] for lead in fitting]))]
    kept = _round_robin(sort_by(fitting, "rank"), *GPU, "instruction")
    for priority, lead in enumerate(kept):
        lead["priority"] = priority
    for lead in sort_by(kept, *GPU, "instruction", "type", *"mnk", "accumulate_type", "operands", "params"):
        yield lead["rows"], {"priority": lead["priority"], "is_extra": lead["is_extra"]}


def _round_robin(leads: Rows, *keys: str) -> Rows:
    """The first lead of each group, then the second of each, and so on. Extra panels come last."""
    rounds = [lead | {"round": at} for group in groups(leads, *keys) for at, lead in enumerate(group)]
    return sort_by(rounds, "is_extra", "round", "predicted", "rank")


def instructions(rows: Rows, marks: Marks) -> str:
    loops = having(rows, "instruction", "input_type", "rate", rate_column=FMA)
    gpus = sorted({(row["predicted"], row["gpu_name"]) for row in loops})  # the measured ones come first
    best = best_of(loops, *GPU, "instruction", "input_type")
    for row in sorted(best, key=lambda row: type_order(row["input_type"])):
        rate, peak = row["rate"], row["peak_fma_per_clk_per_sm"]
        text = rate_text(row, rate) + (f" ({rate / peak:.0%})" if peak else "")
        bar = {
            "label": f"{gpu_label(row)} · {row['instruction']}",
            "series": row["instruction"],
            "text": text,
        }
        gpu = gpus.index((row["predicted"], row["gpu_name"]))
        marks.add(row, f"{row['input_type']} inputs", **bar, value=rate, peak=peak, part=gpu, priority=gpu)
    return "Each instruction at its best, with its share of the peak (the tick). Hollow bars are predicted."


def _kernel_title(row: Record) -> str:
    operands = f", {row['operands']}" if unusual(row, ["operands"]) else ""
    padding = f" +{row['smem_padding']} B" if unusual(row, ["smem_padding"]) else ""
    return f"{gpu_label(row)}\n{subject(row)}{operands}{padding}"
