"""Rewrites the manual's generated tables. Run it after changing an axis, a column or the data set.

A page marks such a table with `<!-- generated: NAME -->` and `<!-- end -->`, and `TABLES` has its function.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path

import pandas as pd
from tcsweep import results
from tcsweep.kernels.axes import Axis, Choice, Integer, ShapeAxis, Switch
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.results.store.schema import COLUMNS

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
FORMS = """
    wgmma m64n256k16 f16, wgmma m64n256k8 tf32, wgmma m64n256k32 e4m3, wgmma.sp m64n256k32 f16,
    wmma m16n16k16 f16, mma m16n8k16 f16, mma m16n8k8 f16, mma.sp m16n8k32 f16, mma m16n8k8 tf32,
    mma m16n8k32 s8, mma m16n8k16 f64, mma m16n8k32 e4m3, mma m16n8k64 s4, mma m8n8k4 f16"""
HEADLINE_FORMS = "wgmma m64n256k16 f16, wgmma m64n256k32 e4m3, mma m16n8k16 f16"
PATHS = {"native": "", "emulated": ", emulated", "cuda_cores": ", on CUDA cores"}


def table(head: Sequence[str], lines: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    rule = "|" + "---|" * text_columns + "--:|" * (len(head) - text_columns)
    first, *rest = ("| " + " | ".join(map(str, cells)) + " |" for cells in (head, *lines))
    return "\n".join([first, rule, *rest]) + "\n"


@cache
def measured() -> pd.DataFrame:
    return results.load("builtin").query("status == 'ok'")


def h100(sweep: str, **values: object) -> pd.DataFrame:
    rows = measured().query(f"tag == 'h100-{sweep}'")
    for column, value in values.items():
        rows = rows[rows[column] == value]
    return rows


def only(rows: pd.DataFrame) -> pd.Series:
    [(_, row)] = rows.iterrows()
    return row


def axis_values(axis: Axis) -> str:
    match axis:
        case Integer():
            step = f", in steps of {axis.multiple_of}" if axis.multiple_of > 1 else ""
            return f"{axis.minimum:,} to {axis.maximum:,}{step}"
        case Choice():
            return ", ".join(f"`{choice}`" for choice in axis.choices)
        case Switch():
            return "`true`, `false`"
        case ShapeAxis():
            return "those in `tcsweep list instructions`" if axis.shapes else "any M × N × K"
        case _:
            return ""


def axis_line(axis: Axis) -> list[str]:
    default = "" if axis.default is None else f"`{str(axis.default).lower()}`"
    return [f"`{axis.name}`", axis_values(axis), "required" if axis.required else default, axis.description]


def axes() -> str:
    head = ["Axis", "Values", "Default", "Meaning"]
    return "".join(
        f"\n### {name}\n\n{table(head, map(axis_line, workload.axes), 4)}"
        for name, workload in WORKLOADS.items()
    )


def columns() -> str:
    head, sections = ["Column", "Type", "Unit", "Role", "Meaning"], []
    for group, some in groupby(COLUMNS, lambda column: column.group):
        lines = [(f"`{one.name}`", one.type, one.unit, one.role.kind, one.description) for one in some]
        sections.append(f"\n## {group.capitalize()}\n\n{table(head, lines, 5)}")
    return "".join(sections)


def loops(forms: str) -> Iterable[tuple[str, float, pd.Series]]:
    """Each form's name, its latency and its fastest row, into the widest accumulator."""
    for instruction, shape, input_type in map(str.split, forms.split(",")):
        rows = h100("instructions", instruction=instruction, shape=shape, input_type=input_type)
        rows = rows.query("accumulate_type != 'f16'")
        best = rows.loc[rows["fma_per_clk_per_sm"].idxmax()]
        latency = only(rows.query("warps_per_sm == 4 and ilp == 1"))["cycles_per_instruction"]
        yield f"`{instruction}` {shape} {input_type}{PATHS[best['path']]}", latency, best


def of_peak(row: pd.Series) -> str:
    return "" if pd.isna(row["fraction_of_peak"]) else f"{row['fraction_of_peak']:.2%}"


def headline() -> str:
    lines = [(name, f"{row['tflops']:,.0f}") for name, _, row in loops(HEADLINE_FORMS)]
    for name, instruction in (("tcsweep's own GEMM", "wgmma"), ("cuBLAS", "cublas")):
        row = only(h100("gemm", instruction=instruction, shape="m8192n8192k8192", input_type="bf16"))
        lines.append((f"{name} at 8192³, bf16", f"{row['tflops']:,.0f}"))
    return table(["H100 SXM: short runs on random data, f32 accumulator", "TFLOP/s"], lines)


def instructions() -> str:
    lines = [
        (name, f"{latency:.1f}", f"{row['fma_per_clk_per_sm']:,.0f}", of_peak(row))
        for name, latency, row in loops(FORMS)
    ]
    return table(
        ["Instruction, with its widest accumulator", "Latency, cycles", "FMA/clk/SM", "Of peak"], lines
    )


def operands() -> str:
    rows, ilps = h100("operands", instruction="mma", shape="m16n8k16", warps_per_block=8), (1, 4, 8)
    kinds = {
        "registers": "operands == 'registers'",
        "shared, no bank conflicts": "operands == 'shared' and smem_padding == 16",
        "shared, 2-way conflicts": "operands == 'shared' and smem_padding == 32",
        "shared, 8-way conflicts": "operands == 'shared' and smem_padding == 0",
        "global": "operands == 'global'",
    }
    lines = [
        (
            name,
            *(f"{only(rows.query(f'{kind} and ilp == {ilp}'))['fma_per_clk_per_sm']:,.0f}" for ilp in ilps),
        )
        for name, kind in kinds.items()
    ]
    return table(["Operands", *(f"ilp {ilp}" for ilp in ilps)], lines)


def ldmatrix() -> str:
    def latency(load: str, size: str) -> str:
        params = f'{{"matrices": "{size}", "transpose": false}}'
        row = only(h100("ldmatrix", instruction=load, params=params, ilp=1, warps_per_block=1))
        return f"{row['cycles_per_instruction']:.0f}"

    sizes = ("x1", "x2", "x4")
    lines = [(f"`{load}`", *(latency(load, size) for size in sizes)) for load in ("ldmatrix", "ld.shared")]
    return table(["Load", *sizes], lines)


def accumulate() -> str:
    lines = []
    for accumulator in ("f32", "f16"):
        rows = h100("gemm-accumulate", shape="m8192n8192k8192", accumulate_type=accumulator)
        rates = rows.set_index(["instruction", "fill"])["tflops"]
        cells = [f"{rates[name, fill]:.0f}" for name in ("cublas", "wgmma") for fill in ("normal", "zeros")]
        lines.append((accumulator, *cells, f"{rows['max_rel_error'].max():.1g}"))
    return table(["Accumulator", "cuBLAS", "on zeros", "`wgmma`", "on zeros", "`max_rel_error`"], lines)


def forum() -> str:
    points = {
        "WMMA, loads hoisted": h100("forum-wmma", operands="registers"),
        "WMMA, loads kept": h100("forum-wmma", operands="shared"),
        "cuBLAS, 16F": h100("forum-cublas", accumulate_type="f16"),
        "cuBLAS, 32F": h100("forum-cublas", accumulate_type="f32"),
    }
    return table(
        ["Point", "TFLOP/s"], [(name, f"{only(rows)['tflops']:.0f}") for name, rows in points.items()]
    )


def reproduced() -> str:
    lines = []
    for model in ("h100", "h200"):
        figures = results.judge_run(f"{model}-reproduce", "builtin").figures
        for source, some in figures.query("verdict != 'not_comparable'").groupby("source", sort=False):
            count = f"{sum(some['verdict'] == 'reproduced')} of {len(some)}"
            ratios = f"{some['ratio'].min():.2f} to {some['ratio'].max():.2f}"
            differing = ", ".join(f"`{name}`" for name in some.query("verdict == 'differs'")["id"])
            lines.append((model.upper(), f"`{source}`", count, ratios, differing))
    return table(["GPU", "Source", "Reproduced", "Measured over published", "Differs"], lines, 5)


def loop_model() -> str:
    rows = measured().query("workload == 'microbench' and model_fma_per_clk_per_sm > 0")
    errors = rows["model_fma_per_clk_per_sm"] / rows["fma_per_clk_per_sm"] - 1
    lines = [
        (model.upper(), source, len(some), f"{some.abs().median():.1%}", f"{max(some, key=abs):+.0%}")
        for (model, source), some in errors.groupby([rows["gpu_model"], rows["operands"]])
    ]
    return table(["GPU", "Operands", "Points", "Median error", "Worst"], lines, 2)


def data_set() -> str:
    names = ["power_limit_w", "driver_version", "nvrtc_version", "cublas_version"]
    lines = []
    for name, rows in measured().groupby("gpu_name"):
        values = rows[names].astype({"power_limit_w": int})
        cells = [", ".join(map(str, values[column].dropna().unique())) for column in names]
        lines.append((name, rows["gpu_uuid"].nunique(), f"{len(rows):,}", *cells))
    return table(
        ["Model", "GPUs", "Measurements", "Power limit, W", "NVIDIA driver", "NVRTC", "cuBLAS"], lines
    )


TABLES = {
    make.__name__.replace("_", "-"): make
    for make in (
        axes,
        columns,
        headline,
        instructions,
        operands,
        ldmatrix,
        accumulate,
        forum,
        reproduced,
        loop_model,
        data_set,
    )
}


def stale_pages() -> dict[Path, str]:
    """The new text of each page that needs one."""
    old = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
    new = {
        path: BLOCK.sub(lambda block: block[1] + TABLES[block[2]]() + "\n", text)
        for path, text in old.items()
    }
    return {path: text for path, text in new.items() if text != old[path]}


if __name__ == "__main__":
    for path, text in stale_pages().items():
        path.write_text(text, encoding="utf-8")
        print(f"Rewrote {path.relative_to(ROOT)}")
