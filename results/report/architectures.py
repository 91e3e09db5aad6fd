"""The charts that set GPUs side by side, oldest architecture first: their best rates, and what it takes."""

from ...kernels.hardware import GPUS
from ...kernels.instructions import INSTRUCTIONS
from ..best import SATURATED
from ..descriptions import gpu_label, number, subject
from ..published.figures import published_rows
from ..store.schema import Record
from .rows import FMA, GPU, INSTRUCTION, Rows, best_of, groups, having, is_sparse
from .visible_marks import FACETS, Marks, approximately

NAMES = {70: "Volta", 75: "Turing", 80: "Ampere", 89: "Ada", 90: "Hopper", 100: "Blackwell"}  # by first sm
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
BY_WARP_GROUPS = {form.family for form in INSTRUCTIONS if form.is_async}
MAX_GPUS = 24
MIN_TRIED = 4  # pairs of warps and ilp, for the least of them to mean something


def best_rates(rows: Rows, marks: Marks) -> str:
    # Where wmma only equals the mma that it is built from, that one is named.
    ties = groups(_loops(rows), *GPU, "input_type", "rate")
    loops = [row for tie in ties for row in sorted(tie, key=lambda row: row["instruction"] == "wmma")]
    for sparse in (False, True):
        for title, types in TYPES.items():
            own = [row for row in loops if row["input_type"] in types and is_sparse(row) == sparse]
            for of_gpu in groups(sorted(best_of(own, *GPU, *FACETS), key=_age), *GPU):
                for row in of_gpu:
                    text = approximately(row, f"{number(row['rate'])} {row['instruction']}")
                    bar = {"value": row["rate"], "peak": row["peak_fma_per_clk_per_sm"], "text": text}
                    bar |= _published(row, types, is_best=row is of_gpu[0])
                    panel = f"{title}, sparse" if sparse else title
                    marks.add(row, panel, **bar, label=_label(row), slot=_label(row), is_extra=sparse)
    return "Each GPU's best rate into any accumulator, dense unless marked. The tick is its tabled peak."


def least_to_saturate(rows: Rows, marks: Marks) -> str:
    kernel = (*GPU, *INSTRUCTION, "operands", "smem_padding", "cluster")
    launches = best_of(having(_loops(rows), "warps_per_sm", "ilp"), *kernel, "warps_per_sm", "ilp")
    leads = [
        tried[0] | {"tried": tried, "by_groups": tried[0]["instruction"] in BY_WARP_GROUPS}
        for tried in groups(launches, *kernel)
        if len(tried) >= MIN_TRIED
    ]
    leads = best_of(sorted(leads, key=_unusualness), *GPU, *FACETS)
    for lead in sorted(leads, key=lambda lead: (lead["by_groups"], _age(lead))):
        best_rate = max(row["rate"] for row in lead["tried"])
        enough = _least([row for row in lead["tried"] if row["rate"] >= SATURATED * best_rate])
        ways = " or ".join(f"{row['warps_per_sm']}×{row['ilp']}" for row in enough[:2])
        row, panel = (
            enough[0],
            "Issued by groups of four warps" if lead["by_groups"] else "Issued by each warp",
        )
        text = approximately(row, f"{ways}, {row['instruction']} {row['shape']}")
        marks.add(row, panel, label=_label(row), slot=_label(row), value=_chains(row), text=text)
    return (
        f"The least warps per SM × ilp, of those tried, that reach {SATURATED:.0%} of the instruction's best."
    )


def _unusualness(row: Record) -> tuple[bool, ...]:
    """So that GPUs differ in nothing else, dense f16 into f32 stands for one wherever it was tried."""
    return (
        is_sparse(row),
        row["instruction"] == "wmma",
        (row["input_type"], row["accumulate_type"]) != ("f16", "f32"),
    )


def _chains(row: Record) -> int:
    return row["warps_per_sm"] * row["ilp"]


def _least(rows: Rows) -> Rows:
    """The rows that no other beats in both warps and ilp, by their product."""
    kept: Rows = []
    for row in sorted(rows, key=lambda row: (_chains(row), row["warps_per_sm"])):
        if not any(one["warps_per_sm"] <= row["warps_per_sm"] and one["ilp"] <= row["ilp"] for one in kept):
            kept.append(row)
    return kept


def _loops(rows: Rows) -> Rows:
    """The loops with a rate. Of too many GPUs, the measured ones come first."""
    loops = having(rows, "rate", "instruction", "input_type", rate_column=FMA)
    gpus = sorted({(row["predicted"], row["gpu_name"]) for row in loops})[:MAX_GPUS]
    return [row for row in loops if (row["predicted"], row["gpu_name"]) in gpus]


def _sm(row: Record) -> int:
    digits = (row["arch"] or "").removeprefix("sm_")
    return int(digits) if digits.isdecimal() else 0


def _age(row: Record) -> tuple[int, bool, str]:
    return _sm(row), row["predicted"], row["gpu_name"]


def _label(row: Record) -> str:
    name = NAMES.get(max((sm for sm in NAMES if sm <= _sm(row)), default=0))
    return f"{name} {row['arch']} · {gpu_label(row)}" if name else gpu_label(row)


def _published(row: Record, types: tuple[str, ...], is_best: bool) -> Record:
    """The best rate that others give for these types. A rate per cycle holds for every GPU of a class.

    A filter may leave a GPU's slower instruction, which another instruction's figure would misrepresent.
    """
    gpu = GPUS.get(row["gpu_model"] or "")
    if not gpu:
        return {}
    figures = [
        figure
        for figure in having(published_rows(), metric="rate")
        if figure["input_type"] in types
        and is_sparse(figure) == is_sparse(row)
        and (is_best or figure["instruction"] == row["instruction"])
        and GPUS[figure["gpu_model"]].rate_class == gpu.rate_class
    ]
    if not figures:
        return {}
    best = max(figures, key=lambda figure: figure[FMA])
    hover = {
        "status": "published by others, not measured here",
        "GPU": best["gpu_name"],
        "conditions": subject(best),
        "rate": f"{number(best[FMA])} FMA/clk/SM",
        "source": best["citation"],
    }
    return {"published": best[FMA], "published_hover": hover}
