"""Why a point runs as it does: its loop, its occupancy, the model beside the measurement, what to change."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from ...kernels.analysis import KernelBuilder, footprint
from ...kernels.errors import NoMeasurement, Unavailable
from ...kernels.hardware import PARTITIONS, Footprint, Gpu, gpus, occupancy
from ...kernels.instructions import decode
from ...kernels.plan import Analysis
from ...kernels.point import Point
from ...kernels.roofline import Roofline
from ...kernels.row import Row
from ...kernels.toolchain import Audit, sass
from ...kernels.workloads import WORKLOADS
from ...results.descriptions import conditions, labelled
from ...results.store import Store
from ...results.store.schema import Record
from .point_lookup import find_point

SHOWN_LINES = 80  # of a loop, after runs of one opcode are folded


def explain(point: str, store: Store = "runs", run: str | None = None, full: bool = False) -> str:
    """A text for each GPU model that has a row. It needs no GPU, and a compiler only for the loop's code."""
    found, rows = find_point(store, point, run)
    return "\n\n\n".join("\n".join(_lines(found, row, full)) for row in rows)


def _lines(point: Point, row: Record, full: bool) -> Iterator[str]:
    yield f"{row['point_id']} on {row['gpu_name']}, run {row['run_id']}: {row['status']}"
    axes = ", ".join(f"{name} {value}" for name, value in point.axes.items())
    yield "  " + labelled(row, axes or f"{point.workload}, with every axis at its default")
    if row["tile"] and "tile" not in point.axes:
        yield f"  As planned: {conditions(row)}"
    yield from (f"  {text}" for text in (row["reason"], ", ".join(row["flags"] or ())) if text)
    gpu = gpus.GPUS.get(row["gpu_model"])
    gpu = gpu or gpus.identify(row["gpu_name"], int(row["arch"].removeprefix("sm_")), row["sm_count"])
    try:
        analysis = KernelBuilder(gpu).examine(point, Row())
    except NoMeasurement as end:
        if str(end) != row["reason"]:
            yield f"  here: {end}"
        return
    except Unavailable as lack:
        analysis = _as_stored(point, gpu, row)
        yield f"  The loop's machine code is left out: {lack}"
    if analysis.binary and row["sass_hash"] != analysis.binary.sass_hash:
        yield f"  The row's SASS (NVRTC {row['nvrtc_version']}) differs from what is built here."
    sections = {
        "Timed loop": _loop(analysis, row, full),
        "Occupancy": _occupancy(analysis, gpu, row),
        "Rate": _rate(analysis, gpu, row),
        "Roofline": _roofline(analysis, gpu, row),
        "What to change": advise(analysis, gpu, row),
    }
    for title, section in sections.items():
        if body := [f"  {line}" for line in section]:
            yield from ("", title, *body)


def _as_stored(point: Point, gpu: Gpu, row: Record) -> Analysis:
    """The plan, with as much of its audit as a row keeps: the path and the tensor opcodes, but no counts."""
    workload = WORKLOADS[point.workload]
    plan, audit = workload.plan(point, gpu), None
    if row["sass_hash"]:
        opcodes = row["tensor_opcode"].split(" + ") if row["tensor_opcode"] else []
        described = plan.expected and plan.expected.described
        tensors = tuple(filter(None, (described or decode(opcode) for opcode in opcodes)))
        audit = Audit([], Counter(opcodes), row["path"], None, tensors)
    return Analysis(point, workload.settings(point.axes), plan, audit=audit)


def _loop(analysis: Analysis, row: Record, full: bool) -> Iterator[str]:
    audit = analysis.audit
    if not audit:
        return
    path = f"; path {audit.path}" if audit.path else ""
    if not analysis.binary:
        yield f"Tensor instructions: {row['tensor_opcode'] or 'none'}"
        if row["audited"] is not None:
            yield f"Audit, as stored: {'contains' if row['audited'] else 'lacks'} the counted work{path}"
        return
    yield from map(str, audit.loop) if full else _folded(audit.loop)
    yield ""
    yield "One iteration: " + ", ".join(f"{count} {opcode}" for opcode, count in audit.counts.most_common())
    if analysis.plan.expected:
        yield f"Audit: {audit.mismatch or 'contains the counted work'}{path}"


def _folded(loop: list[sass.Line]) -> list[str]:
    """The loop's first lines, with four of each run of one opcode, and no NOP."""
    lines = []
    for opcode, group in groupby((line for line in loop if line.opcode != "NOP"), lambda line: line.opcode):
        run = list(group)
        lines += map(str, run[:4])
        if len(run) > 4:
            lines.append(f"{'':13}... {len(run) - 4} more {opcode}")
    if len(lines) > SHOWN_LINES:
        lines[SHOWN_LINES:] = [f"... {len(lines) - SHOWN_LINES} more lines; --full prints them"]
    return lines


def _occupancy(analysis: Analysis, gpu: Gpu, row: Record) -> Iterator[str]:
    if analysis.binary:
        block = footprint(analysis.plan, analysis.binary)
    elif analysis.audit and row["registers_per_thread"]:
        block = Footprint(analysis.plan.warps, row["registers_per_thread"], row["smem_bytes"])
    elif row["registers_per_thread"]:  # the card saw what a library or a function launched
        block = Footprint(row["warps_per_block"], row["registers_per_thread"], row["smem_bytes"])
        yield f"{row['kernel_name']}: {row['grid_blocks']} blocks, the longest of {row['kernel_count']}"
    else:
        return
    fitting, limiter = occupancy.max_blocks(gpu, block)
    allowed = ", ".join(f"{name} {count}" for name, count in occupancy.block_limits(gpu, block).items())
    if not analysis.binary and row["occupancy_limiter"] == "tensor_memory":  # whose columns no row keeps
        fitting, limiter = row["max_blocks_per_sm"], row["occupancy_limiter"]
        allowed += f", {limiter} {fitting}"
    registers = f"{block.registers_per_thread} registers a thread"
    yield f"A block: {block.warps} warps, {registers}, {block.smem_bytes} bytes of shared memory"
    if block.tensor_memory_columns:
        yield f"It allocates {block.tensor_memory_columns} columns of tensor memory"
    yield f"An SM holds {fitting} blocks, limited by {limiter} (each limit allows: {allowed})"
    if warps := row["warps_per_sm"]:
        most = gpu.limits.warps_per_sm
        yield f"As launched: {warps} of {most} warps ({warps / most:.0%})"
        shares = (str(len(range(partition, warps, PARTITIONS))) for partition in range(PARTITIONS))
        yield f"Warps per sub-partition: {', '.join(shares)}"


def _rate(analysis: Analysis, gpu: Gpu, row: Record) -> Iterator[str]:
    figures = (
        ("measured", "fma_per_clk_per_sm", "FMA/clk/SM"),
        ("model", "model_fma_per_clk_per_sm", "FMA/clk/SM"),
        ("peak", "peak_fma_per_clk_per_sm", "FMA/clk/SM"),
        ("measured", "tflops", "TFLOP/s"),
        ("measured", "bytes_per_clk_per_sm", "bytes/clk/SM"),
        ("measured", "cycles_per_instruction", "cycles an instruction, for one warp"),
        ("measured", "sm_clock_mhz", "MHz"),
    )
    for label, name, unit in figures:
        if row[name]:
            yield f"{label:<9}{row[name]:9.{1 if row[name] >= 1 else 4}f} {unit}"
    if row["model_time_us"]:
        rate = f", {row['model_tflops']:.1f} TFLOP/s" if row["model_tflops"] else ""
        within = f", within {row['model_error']:.0%} nine times in ten" if row["model_error"] else ""
        yield f"predicted{row['model_time_us']:9.1f} µs{rate}{within}"
    if analysis.audit and row["warps_per_sm"]:
        yield from WORKLOADS[analysis.point.workload].explain_model(analysis, gpu, row["warps_per_sm"])


def _roofline(analysis: Analysis, gpu: Gpu, row: Record) -> Iterator[str]:
    roof = Roofline.of(analysis.plan, gpu, row)
    if not roof:
        return
    if roof.tflops:
        work = f"{roof.flops / 1e9:,.3f} GFLOP at {roof.tflops:,.0f} TFLOP/s"
        yield f"compute  {roof.compute_us:9.1f} µs for {work}"
    if roof.gb_per_s:
        yield f"memory   {roof.memory_us:9.1f} µs for {roof.bytes / 1e6:,.2f} MB at {roof.gb_per_s:,.0f} GB/s"
    if time_us := row["time_us"]:
        found = roof.columns(time_us)
        rate = f", {found['gb_per_s']:,.0f} GB/s" if found["gb_per_s"] else ""
        if "bound" in found:
            rate += f", {found['fraction_of_roof']:.0%} of the roof: bound {found['bound']}"
        yield f"measured {time_us:9.1f} µs{rate}"


def advise(analysis: Analysis, gpu: Gpu, row: Record) -> Iterator[str]:
    is_timed_whole = analysis.plan.bytes is not None and row.get("time_us")
    if not (is_timed_whole or (analysis.audit and row["warps_per_sm"])):  # `reason` has the remedy
        return
    if row.get("spill_bytes"):
        remedy = "lower ilp" if "ilp" in analysis.settings else "use a smaller tile, or fewer warps on an SM"
        yield f"Registers spill to memory: {remedy}."
    yield from WORKLOADS[analysis.point.workload].advise(analysis, gpu, row)
