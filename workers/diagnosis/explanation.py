"""Why a point runs as it does: its loop, its occupancy, the model beside the measurement, what to change."""

from collections import Counter
from collections.abc import Iterator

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
from ...results.store.point_lookup import find_point
from ...results.store.schema import Record

SHOWN_LINES = 80  # of a loop, after runs of one opcode are folded


def explain(point: str, store: Store = "runs", run: str | None = None, full: bool = False) -> str:
    """A text for each GPU model that has a row. It needs no GPU, and a compiler only for the loop's code."""
    stored = find_point(store, point, run)
    texts = []
    for row in stored.rows:
        gpu, rebuilt = _gpu(row), Row()
        lines = [f"{row['point_id']} on {row['gpu_name']}, run {row['run_id']}: {row['status']}"]
        asked = ", ".join(f"{name} {value}" for name, value in stored.point.axes.items())
        lines.append(f"  {labelled(row, asked)}")
        if row["tile"] and "tile" not in stored.point.axes:
            lines.append(f"  As planned: {conditions(row)}")
        lines += [f"  {text}" for text in (row["reason"], ", ".join(row["flags"] or ())) if text]
        analysis = None
        try:
            analysis = KernelBuilder(gpu).examine(stored.point, rebuilt)
        except NoMeasurement as end:
            lines += [f"  here: {end}"] * (str(end) != row["reason"])
        except Unavailable as lack:
            analysis = _as_stored(stored.point, gpu, row)
            lines.append(f"  The loop's machine code is left out: {lack}")
        if analysis:
            if analysis.binary and row["sass_hash"] != rebuilt["sass_hash"]:
                lines.append(
                    f"  The row's SASS (NVRTC {row['nvrtc_version']}) differs from what is built here."
                )
            sections = {
                "Timed loop": _loop(analysis, full) if analysis.binary else _stored_loop(analysis, row),
                "Occupancy": _occupancy(analysis, gpu, row),
                "Rate": _rate(analysis, gpu, row),
                "Roofline": _roofline(analysis, gpu, row),
                "What to change": advise(analysis, gpu, row),
            }
            for title, section in sections.items():
                if body := [f"  {line}" for line in section]:
                    lines += ["", title, *body]
        texts.append("\n".join(lines))
    return "\n\n\n".join(texts)


def _gpu(row: Record) -> Gpu:
    if row["gpu_model"] in gpus.GPUS:
        return gpus.GPUS[row["gpu_model"]]
    sm = int(row["arch"].removeprefix("sm_"))
    return gpus.identify(row["gpu_name"], sm, row["sm_count"])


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


def _stored_loop(analysis: Analysis, row: Record) -> Iterator[str]:
    if not analysis.audit:
        return
    yield f"Tensor instructions: {row['tensor_opcode'] or 'none'}"
    if row["audited"] is not None:
        path = f"; path {row['path']}" if row["path"] else ""
        yield f"Audit, as stored: {'holds' if row['audited'] else 'does not hold'} the counted work{path}"


def _loop(analysis: Analysis, full: bool) -> Iterator[str]:
    if not (audit := analysis.audit):
        return
    lines = list(map(str, audit.loop)) if full else list(_folded(audit.loop))
    yield from lines if full else lines[:SHOWN_LINES]
    if len(lines) > SHOWN_LINES and not full:
        yield f"... {len(lines) - SHOWN_LINES} more lines; --full prints them"
    yield ""
    yield "A trip: " + ", ".join(f"{count} {opcode}" for opcode, count in audit.counts.most_common())
    if analysis.plan.expected:
        path = f"; path {audit.path}" if audit.path else ""
        yield f"Audit: {audit.objection or 'holds the counted work'}{path}"


def _folded(loop: list[sass.Line]) -> Iterator[str]:
    """Shows four of a run of one opcode, and no NOP."""
    run: list[sass.Line] = []
    for line in [*(line for line in loop if line.opcode != "NOP"), None]:
        if run and (line is None or line.opcode != run[0].opcode):
            yield from map(str, run[:4])
            if len(run) > 4:
                yield f"{'':13}... {len(run) - 4} more {run[0].opcode}"
            run = []
        if line:
            run.append(line)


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
        yield f"As launched: {warps} of {gpu.limits.warps_per_sm} warps ({row['occupancy']:.0%})"
        shares = (str(len(range(partition, warps, PARTITIONS))) for partition in range(PARTITIONS))
        yield f"Warps per partition: {', '.join(shares)}"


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
    yield from (
        f"{label:<9}{row[name]:9.{1 if row[name] >= 1 else 4}f} {unit}"
        for label, name, unit in figures
        if row[name]
    )
    if analysis.audit and row["warps_per_sm"]:
        yield from WORKLOADS[analysis.point.workload].explain_model(analysis, gpu, row["warps_per_sm"])


def _roofline(analysis: Analysis, gpu: Gpu, row: Record) -> Iterator[str]:
    if roof := Roofline.of(analysis.plan, gpu, row):
        yield from roof.explain(row["time_us"])


def advise(analysis: Analysis, gpu: Gpu, row: Record) -> Iterator[str]:
    is_timed_whole = analysis.plan.bytes is not None and row.get("time_us")
    if not (is_timed_whole or (analysis.audit and row["warps_per_sm"])):  # `reason` has the remedy
        return
    if row.get("spill_bytes"):
        remedy = "lower ilp" if "ilp" in analysis.settings else "use a smaller tile, or fewer warps on an SM"
        yield f"Registers spill to memory: {remedy}."
    yield from WORKLOADS[analysis.point.workload].advise(analysis, gpu, row)
