"""What to change about a GEMM. Under the memory's roof that is its bytes, and under the peak its tiling."""

from collections.abc import Iterator

from ...hardware import Gpu
from ...roofline import Record, Roofline
from ...row import Flag
from .. import advice
from ..advice import AT_MEMORY_ROOF, LAUNCH_US, NEARLY_ALL, is_at_memory_roof
from . import hopper
from .tiling import GemmPlan

AT_PEAK = 0.7  # the power limit lets no GEMM on random data stay much nearer
ALIGNMENT_BYTES = 16
LITTLE_MORE = 1.25  # of the present bytes
CLEAR_GAIN = 1.05  # by the planner's cost model, whose median error is 3%
_SMALLER = "use a smaller tile"
_PLANNED = ("tile", "swap", "stages", "cluster", "multicast", "split_k", "split_in")
_PLANNED += ("warps_per_block", "blocks_per_sm")


def advise(plan: GemmPlan, gpu: Gpu, row: Record) -> Iterator[str]:
    roof = Roofline.of(plan, gpu, row)
    assert roof, "every GEMM states its traffic"
    yield from advice.advise_launch(roof, row)
    has_several_calls = Flag.SEVERAL_CALLS in (row.get("flags") or ())
    if has_several_calls and gpu.sm == 90:
        yield "cuBLAS needs a sequence of calls for this form, and instruction: wgmma does it in one launch."
    # More blocks are no help if they would need more waves, or if calls may run side by side.
    idle = (row.get("waves") or 0) <= 1 and not has_several_calls and advice.idle_sms(gpu, row)
    yield from (_for_memory if roof.is_lower_in_memory else _for_compute)(roof, plan, gpu, row, idle or "")


def _for_memory(roof: Roofline, plan: GemmPlan, gpu: Gpu, row: Record, idle: str) -> Iterator[str]:
    """Advice under the memory's roof. Padding costs nothing there, since the tensor cores wait anyway."""
    layout, time_us = plan.layout, row.get("time_us")
    if is_at_memory_roof(roof, row):
        yield "It moves its bytes about as fast as the memory can, so no tile helps: only fewer bytes do."
    elif time_us and time_us - LAUNCH_US <= roof.memory_us / AT_MEMORY_ROOF:
        yield "Apart from its launch, it takes little longer than its bytes need."
    elif idle:
        yield f"{idle}, and too few loads are in flight: {_tuning(plan, gpu, row, _SMALLER)}."
    elif time_us:
        remedy = _tuning(plan, gpu, row, "try more stages")
        yield f"It draws {roof.memory_us / time_us:.0%} of the memory's bandwidth: {remedy}."
    could_prefetch = row.get("overlap") and row.get("prefetch") == 0 and layout.groups == 1
    if could_prefetch and not is_at_memory_roof(roof, row):
        yield "Where B is weights, `prefetch` can load its first stages during the launch ahead."
    (_, n, k), bs = layout.shape, layout.row_counts.total()
    if layout.element_bytes > 1 and 2 * layout.d_rows * n * layout.output_bytes < roof.bytes:
        narrow = "e4m3" if gpu.sm >= 89 else "s8"
        yield f"input_type: {narrow} would move 1/{layout.element_bytes} of the operands' bytes."
    # More rows add work, and bytes of A and D.
    of_rows = layout.d_rows * (k * layout.element_bytes + n * layout.output_bytes)
    by_bytes = 1 + (LITTLE_MORE - 1) * roof.bytes / of_rows
    times = min(roof.memory_us / roof.compute_us, by_bytes) if roof.compute_us else 0
    if times >= 2:
        rows = float(f"{layout.d_rows / bs * times:.2g}")
        each = "a group" if layout.groups > 1 else "in M"
        yield f"Reading B takes most of the time, so up to about {rows:,.0f} rows {each} cost little more."


def _for_compute(roof: Roofline, plan: GemmPlan, gpu: Gpu, row: Record, idle: str) -> Iterator[str]:
    layout, name, is_split = plan.layout, row["instruction"], (row.get("split_k") or 1) > 1
    wave, useful, found = advice.last_wave(row.get("waves")), row.get("useful_fraction"), []
    if idle:
        found.append(f"{idle}: {_tuning(plan, gpu, row, _SMALLER)}.")
    elif wave and not is_split:
        remedy = _tuning(plan, gpu, row, "try another tile")
        found.append(f"{wave}: {'choose M and N that fill the last' if name == 'cublas' else remedy}.")
    if useful and useful < NEARLY_ALL:
        each = "each group's rows" if layout.groups > 1 else "the shape"
        remedy = "cuBLAS refused these sizes" if name == "cublas" else f"use a tile that divides {each}"
        found.append(f"{1 - useful:.0%} of the tensor work is padding: {remedy}.")
    if name == "cublas" and any(side * layout.element_bytes % ALIGNMENT_BYTES for side in layout.shape[1:]):
        step = ALIGNMENT_BYTES // layout.element_bytes
        found.append(f"cuBLAS has more kernels to choose from where N and K are multiples of {step}.")
    if gpu.sm == 90 and name in ("mma", "wmma"):
        found.append("On Hopper only wgmma reaches the peak: use instruction: wgmma.")
    elif gpu.sm >= 80 and name == "wmma":
        found.append("Each warp reads its own operands from global memory: use instruction: mma.")
    yield from found
    if not found and roof.compute_us and row.get("time_us"):
        yield _what_is_left(roof.compute_us / row["time_us"], plan, gpu, row)


def _what_is_left(share: float, plan: GemmPlan, gpu: Gpu, row: Record) -> str:
    clock, rated = row.get("sm_clock_mhz"), gpu.datasheet_clock_mhz
    if clock and rated and clock < NEARLY_ALL * rated:
        return f"The GPU ran at {clock:,.0f} MHz, and its peak is for {rated:,.0f}: see its power limit."
    if share >= AT_PEAK:
        has_narrower = plan.layout.element_bytes > 1 and gpu.sm >= 75
        narrower = ": a narrower input_type has a higher one" if has_narrower else ""
        return f"It is about as near the tensor cores' peak as a GEMM comes{narrower}."
    remedy = _tuning(plan, gpu, row, "try a larger tile, or more stages")
    return f"It reaches {share:.0%} of the peak: {remedy}."


def _tuning(plan: GemmPlan, gpu: Gpu, row: Record, for_mma: str) -> str:
    """What to tune. wgmma's planner has weighed the usual remedies, unless the spec set those axes."""
    if row["instruction"] == "mma" or (row["instruction"], for_mma) == ("wmma", _SMALLER):
        return for_mma
    if row["instruction"] != "wgmma":
        if gpu.sm == 90:
            return "try instruction: wgmma, whose tile and split_k can be set"
        return "try instruction: mma, whose tile can be set" if gpu.sm >= 80 else "try another implementation"
    free = hopper.plan(plan.layout, {}, gpu)
    chosen = {**free.columns, "blocks_per_sm": free.blocks_per_sm}
    changes = [f"{name} {chosen[name]}" for name in _PLANNED if chosen.get(name) not in (None, row.get(name))]
    if changes and (plan.expected_us or 0) > CLEAR_GAIN * (free.expected_us or 0):
        return f"the planner's own choice should be faster, with {', '.join(changes).lower()}"
    return "the planner knows no faster settings, but a `search` over tile, cluster and split_k may find some"
