"""The row schema. Every part of every run has exactly these columns, so plain readers can join them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from ...kernels.axes import Shape
from ...kernels.point import Point
from ...kernels.workloads import WORKLOADS

if TYPE_CHECKING:
    import pyarrow as pa

SCHEMA_VERSION = 1
STATUSES = ("ok", "predicted", "unsupported", "infeasible", "rejected", "failed")

Row = dict[str, Any]  # a column that is left out is null


@dataclass(frozen=True)
class Column:
    group: str
    name: str
    type: str
    unit: str
    description: str


_GROUPS = {
    "identity": (
        ("schema_version", "int", "", "The version of this schema."),
        ("run_id", "string", "", "The run, which is also its folder in the store."),
        ("tag", "string", "", "The text given to `--tag`."),
        ("sweep", "string", "", "The spec's name."),
        ("point_id", "string", "", "A hash of what the spec asked for. It joins across runs and GPUs."),
        ("repeat", "int", "", "Which repeat of the point this is, from 0."),
        ("started_at", "timestamp", "UTC", "When the card began the point."),
    ),
    "point": (
        ("workload", "string", "", "`microbench`, `ldmatrix`, `gemm` or `custom`."),
        ("instruction", "string", "", "The instruction, or a GEMM's implementation."),
        ("shape", "string", "", "The instruction's or the problem's shape, as `m16n8k16`."),
        ("input_type", "string", "", "The type of A and B."),
        ("accumulate_type", "string", "", "The accumulator's type."),
        ("warps_per_block", "int", "warps", "As asked, or as the planner chose."),
        ("blocks_per_sm", "int", "blocks", "As asked, or as the planner chose."),
        ("ilp", "int", "", "Independent accumulators a warp."),
        ("operands", "string", "", "`registers`, `shared` or `global`."),
        ("fill", "string", "", "`normal`, `uniform` or `zeros`."),
        ("mode", "string", "", "`burst` or `sustained`."),
        ("grid_blocks", "int", "blocks", "The launch's blocks, as asked or as chosen."),
        ("iterations", "int", "steps", "Steps of `ilp` instructions in a launch, as asked or as chosen."),
        ("smem_padding", "int", "bytes", "Padding after each 128-byte row of shared memory."),
        ("tile", "string", "", "A GEMM block's tile, as `m128n256k64`."),
        ("stages", "int", "", "A GEMM's pipeline depth."),
        ("cluster", "int", "blocks", "A GEMM's thread-block cluster."),
        ("cache", "string", "", "`cold` or `warm`."),
        ("output_type", "string", "", "The type of a GEMM's result."),
        ("m", "int", "", "M of `shape`."),
        ("n", "int", "", "N of `shape`."),
        ("k", "int", "", "K of `shape`."),
        ("params", "string", "JSON", "The axes that have no column, and a fixed `timing` protocol."),
    ),
    "machine": (
        ("gpu_uuid", "string", "", "The card. Null on predicted rows."),
        ("gpu_name", "string", "", "The driver's name for the card, or the table's for a prediction."),
        ("gpu_model", "string", "", "The card's key in `tcsweep list gpus`. Null if it is not tabled."),
        ("arch", "string", "", "The architecture, as `sm_90`."),
        ("sm_count", "int", "SMs", "The card's multiprocessors."),
        ("host", "string", "", "The node's host name."),
        ("power_limit_w", "float", "W", "The enforced power limit."),
        ("driver_version", "string", "", "The NVIDIA driver."),
        ("nvrtc_version", "string", "", "The compiler."),
        ("cublas_version", "string", "", "cuBLASLt, on the rows that it ran."),
        ("tcsweep_version", "string", "", "This package."),
        ("kernel_hash", "string", "", "A hash of every input of the compiler."),
        ("sass_hash", "string", "", "A hash of the kernel's machine code."),
    ),
    "outcome": (
        ("status", "string", "", "`ok`, `predicted`, `unsupported`, `infeasible`, `rejected` or `failed`."),
        ("reason", "string", "", "Why there is no measurement, and what would work."),
        ("flags", "strings", "", "Conditions to know of when reading the measurement."),
        ("audited", "bool", "", "The timed loop's machine code holds the counted work."),
        ("verified", "bool", "", "The checked launches gave the reference answer."),
        ("bounded", "bool", "", "The rate is physically possible."),
        ("resident", "bool", "", "`blocks_per_sm` blocks were seen resident together."),
        ("path", "string", "", "`native`, `emulated` (other tensor instructions) or `cuda_cores`."),
    ),
    "kernel": (
        ("tensor_opcode", "string", "", "The tensor instructions in the timed loop's SASS."),
        ("registers_per_thread", "int", "registers", "From the compiler."),
        ("smem_bytes", "int", "bytes", "Static and dynamic shared memory of a block."),
        ("spill_bytes", "int", "bytes", "Register spills, stores and loads together."),
        ("load_bytes_per_instruction", "float", "bytes", "Operand bytes read for each instruction."),
        ("max_blocks_per_sm", "int", "blocks", "How many such blocks an SM can hold."),
        ("occupancy_limiter", "string", "", "`warps`, `registers`, `shared_memory` or `blocks`."),
        ("max_occupancy", "float", "fraction", "Warps of `max_blocks_per_sm` over the SM's limit."),
        ("warps_per_sm", "int", "warps", "Resident warps as launched."),
        ("occupancy", "float", "fraction", "`warps_per_sm` over the SM's limit."),
        ("waves", "float", "", "Blocks (tiles, for a persistent GEMM) over those resident at once."),
        ("useful_fraction", "float", "fraction", "The share of issued tensor work that is not padding."),
    ),
    "model": (
        ("peak_fma_per_clk_per_sm", "float", "FMA/clk/SM", "The card's tabled peak, doubled when sparse."),
        ("model_fma_per_clk_per_sm", "float", "FMA/clk/SM", "What the model expects. Never measured."),
        ("bound", "string", "", "What limits the model's rate."),
    ),
    "measured": (
        ("tflops", "float", "TFLOP/s", "Whole-card rate; TOP/s for integers, dense-equivalent if sparse."),
        ("fma_per_clk_per_sm", "float", "FMA/clk/SM", "Work per cycle of the SMs that ran."),
        ("fraction_of_peak", "float", "fraction", "`fma_per_clk_per_sm` over the tabled peak."),
        ("sm_clock_mhz", "float", "MHz", "Cycles over time, both read inside the kernel."),
        ("time_us", "float", "µs", "The median of `samples_us`; in sustained mode their mean."),
        ("event_time_us", "float", "µs", "The same launches timed by CUDA events, launch overhead included."),
        ("samples_us", "floats", "µs", "Each sample's time for one launch."),
        ("noise", "float", "fraction", "The samples' relative spread, in cycles where those are counted."),
        ("max_rel_error", "float", "fraction", "The largest error over the largest reference value."),
        ("observed_blocks_per_sm", "float", "blocks", "Blocks seen resident together, the mean over SMs."),
        ("sms_used", "int", "SMs", "SMs that ran a block."),
        ("bytes_per_clk_per_sm", "float", "bytes/clk/SM", "Operand bytes loaded per cycle."),
        ("cycles_per_instruction", "float", "cycles", "As one warp sees it; the latency at ilp 1."),
        ("power_w", "float", "W", "The card's mean over the last second, which a burst does not fill."),
        ("pj_per_flop", "float", "pJ/FLOP", "The whole card's energy, in sustained mode."),
        ("temperature_c", "float", "°C", "The GPU's temperature."),
        ("throttle_reasons", "strings", "", "Why the driver held the clock down."),
    ),
}
COLUMNS = tuple(Column(group, *column) for group, columns in _GROUPS.items() for column in columns)
MEASURED = tuple(column.name for column in COLUMNS if column.group == "measured")
_AXIS_COLUMNS = {column.name for column in COLUMNS if column.group == "point"}


@cache
def arrow_schema() -> "pa.Schema":
    import pyarrow as pa

    types = {
        "int": pa.int64(),
        "float": pa.float64(),
        "bool": pa.bool_(),
        "string": pa.string(),
        "timestamp": pa.timestamp("us", tz="UTC"),
        "strings": pa.list_(pa.string()),
        "floats": pa.list_(pa.float64()),
    }
    return pa.schema([(column.name, types[column.type]) for column in COLUMNS])


def point_columns(point: Point) -> Row:
    """`point_id` and the columns of the point group. An axis that is not a column goes into `params`."""
    workload = WORKLOADS[point.workload]
    own = {axis.name for axis in workload.axes} & _AXIS_COLUMNS
    row: Row = {"point_id": point.id, "workload": point.workload}
    params: dict[str, Any] = {}
    quiet = {axis.name for axis in workload.axes if axis.is_quiet}.difference(point.axes)
    for name, value in workload.settings(point.axes).items():
        if name not in quiet:
            (row if name in own else params)[name] = value
    if "shape" in row:
        row |= _sizes(row["shape"])
    if point.timing:
        params["timing"] = point.timing.asked()
    if params:
        row["params"] = json.dumps(params, sort_keys=True)
    return row


@cache
def _sizes(shape: str) -> Mapping[str, int]:
    return Shape.parse(shape)._asdict()
