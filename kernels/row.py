"""A row: what is known of one point on one GPU. Its fields are the store's columns, in their order.

Each has a type, a meaning, and perhaps a unit and a `Role`. What is left out is null. The schema, the column
reference and every list of columns of one group or role are derived from this file.
"""

from enum import StrEnum, auto
from typing import Annotated as Column
from typing import NamedTuple, NewType

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Microseconds = NewType("Microseconds", int)  # since 1970


class Status(StrEnum):
    OK = auto()
    PREDICTED = auto()
    UNSUPPORTED = auto()
    INFEASIBLE = auto()
    REJECTED = auto()
    FAILED = auto()


class Flag(StrEnum):
    """docs/method.md says what each means."""

    THROTTLED = auto()
    OTHER_PROCESS = auto()
    NOISY = auto()
    BRIEF = auto()
    COARSE_TIMER = auto()
    LOW_CLOCK = auto()
    UNEVEN_PLACEMENT = auto()
    OVER_TABLED_PEAK = auto()
    OCCUPANCY_DIFFERS = auto()
    SPILLS = auto()
    WARP_BARRIERS = auto()
    CHANGES_INPUT = auto()
    UNTOUCHED_BUFFERS = auto()
    LARGE_ERROR = auto()
    OVERFLOW = auto()
    SEVERAL_CALLS = auto()
    NARROW_REDUCTION = auto()
    UNTRIED = auto()
    INTERNAL_ERROR = auto()


class Role(NamedTuple):
    """What a column says of its row. The column's group tells the rest, such as whether it is measured."""

    kind: str
    usual: object = None  # the value that a point's description leaves out
    rank: int = 99  # its place in a description, among those of its kind


PROBLEM = "problem"  # states what is computed. A row that is older than the column had the `usual` value.
CONDITION = "condition"  # moves the time, and is no choice of the kernel's
TUNING = "tuning"  # is one way to compute the problem, as the spec asked or as the planner chose
ENVIRONMENT = "environment"  # may explain a difference between two runs, so `compare` lists its changes


class IdentityColumns(TypedDict, total=False):
    schema_version: Column[int, "The version of this schema."]
    run_id: Column[str, "The run, which is also its folder in the store."]
    tag: Column[str | None, "The text given to `--tag`."]
    sweep: Column[str, "The spec's name."]
    point_id: Column[str, "A hash of what the spec asked for. It joins across runs and GPUs."]
    repeat: Column[int, "Which repeat of the point this is, from 0."]
    started_at: Column[Microseconds, "When the GPU began the point.", "UTC"]


class PointColumns(TypedDict, total=False):
    workload: Column[str, "The workload's name, such as `microbench` or `gemm`."]
    instruction: Column[str, "The instruction, or a GEMM's implementation.", Role(PROBLEM)]
    shape: Column[str, "The instruction's or the problem's shape, as `m16n8k16`.", Role(PROBLEM)]
    input_type: Column[str, "The type of A and B.", Role(PROBLEM)]
    accumulate_type: Column[str, "The accumulator's type.", Role(PROBLEM)]
    warps_per_block: Column[int | None, "Warps in a block.", "warps", Role(TUNING)]
    blocks_per_sm: Column[int, "Blocks that an SM holds at once.", "blocks", Role(TUNING)]
    ilp: Column[int, "Independent accumulators in each warp.", Role(TUNING, rank=1)]
    operands: Column[str, "Where a loop takes A and B from.", Role(TUNING, usual="registers", rank=2)]
    fill: Column[str, "`normal`, `uniform` or `zeros`.", Role(CONDITION, usual="normal")]
    mode: Column[str, "`burst` or `sustained`.", Role(CONDITION, usual="burst")]
    grid_blocks: Column[int, "The launch's blocks.", "blocks", Role(TUNING)]
    iterations: Column[int, "Steps of `ilp` instructions in a launch.", "steps", Role(TUNING)]
    smem_padding: Column[int | None, "After each 128-byte row.", "bytes", Role(TUNING, usual=16, rank=3)]
    tile: Column[str, "A GEMM block's tile, as `m128n256k64`.", Role(TUNING, rank=4)]
    stages: Column[int, "A GEMM's pipeline depth.", Role(TUNING, rank=6)]
    cluster: Column[int, "Of a GEMM, or of one `tcgen05`.", "blocks", Role(TUNING, usual=1, rank=8)]
    cache: Column[str, "`cold` or `warm`.", Role(CONDITION, rank=1)]
    output_type: Column[str, "The type of a GEMM's result.", Role(PROBLEM)]
    m: Column[int, "M of `shape`."]
    n: Column[int, "N of `shape`."]
    k: Column[int, "K of `shape`."]
    params: Column[str, "The axes that have no column, and a fixed `timing` protocol.", "JSON"]
    label: Column[str | None, "A case's free text. It is no part of `point_id`."]
    layout: Column[str, "A GEMM's `tn`, `nn`, `nt` or `tt`, as in BLAS.", Role(PROBLEM, usual="tn")]
    batch: Column[int, "A GEMM's independent products of that shape.", Role(PROBLEM, usual=1)]
    groups: Column[int, "The B matrices among which a GEMM's M rows are shared out.", Role(PROBLEM, usual=1)]
    routing: Column[str, "Their shares: `even`, `random` or `skewed`.", Role(PROBLEM, usual="even")]
    scaling: Column[str, "The scale factors of A and B, or `none`.", Role(PROBLEM, usual="none")]
    split_k: Column[int, "Blocks that share one tile's K.", "blocks", Role(TUNING, usual=1)]
    split_in: Column[str | None, "Where a split K is added up: `l2` or `cluster`.", Role(TUNING)]
    swap: Column[bool, "A GEMM's B is the instruction's first operand.", Role(TUNING, usual=False, rank=5)]
    multicast: Column[str | None, "What a GEMM's cluster shares: `a`, `b` or `both`.", Role(TUNING, rank=9)]
    prefetch: Column[int, "Stages that get their B during the launch ahead.", Role(TUNING, usual=0, rank=7)]
    overlap: Column[bool, "A GEMM may start before the launch ahead has ended.", Role(CONDITION, usual=False)]


class MachineColumns(TypedDict, total=False):
    gpu_uuid: Column[str | None, "The GPU. Null on predicted rows.", Role(ENVIRONMENT, rank=8)]
    gpu_name: Column[str, "The driver's name, or for a prediction the table's.", Role(ENVIRONMENT, rank=1)]
    gpu_model: Column[str | None, "Its key in `tcsweep list gpus`. Null if it is not listed."]
    arch: Column[str, "The architecture, as `sm_90`."]
    sm_count: Column[int, "The GPU's multiprocessors.", "SMs"]
    host: Column[str, "The node's host name.", Role(ENVIRONMENT, rank=7)]
    power_limit_w: Column[float | None, "The enforced power limit.", "W", Role(ENVIRONMENT, rank=6)]
    driver_version: Column[str | None, "The NVIDIA driver.", Role(ENVIRONMENT, rank=2)]
    nvrtc_version: Column[str, "The compiler.", Role(ENVIRONMENT, rank=3)]
    cublas_version: Column[str, "cuBLASLt, on the rows that it ran.", Role(ENVIRONMENT, rank=4)]
    tcsweep_version: Column[str, "This package.", Role(ENVIRONMENT, rank=5)]
    kernel_hash: Column[str, "A hash of every input of the compiler."]
    sass_hash: Column[str, "A hash of the kernel's machine code."]


class OutcomeColumns(TypedDict, total=False):
    status: Column[Status, "`ok`, `predicted`, `unsupported`, `infeasible`, `rejected` or `failed`."]
    reason: Column[str, "Why there is no measurement, and what would work."]
    flags: Column[list[Flag], "Conditions to know of when reading the measurement."]
    audited: Column[bool, "The timed loop's SASS contains the counted work."]
    verified: Column[bool | None, "The checked launches gave the reference answer."]
    bounded: Column[bool, "The rate is physically possible."]
    resident: Column[bool, "`blocks_per_sm` blocks were seen resident together."]
    path: Column[str | None, "`native`, `emulated` (other tensor instructions) or `cuda_cores`."]


class KernelColumns(TypedDict, total=False):
    tensor_opcode: Column[str | None, "The tensor instructions in the timed loop's SASS."]
    registers_per_thread: Column[int, "From the compiler.", "registers"]
    smem_bytes: Column[int, "Static and dynamic shared memory of a block.", "bytes"]
    spill_bytes: Column[int, "Register spills, stores and loads together.", "bytes"]
    load_bytes_per_instruction: Column[float, "Operand bytes read for each instruction.", "bytes"]
    max_blocks_per_sm: Column[int, "How many such blocks an SM can hold.", "blocks"]
    occupancy_limiter: Column[str, "`warps`, `registers`, `shared_memory`, `tensor_memory` or `blocks`."]
    max_occupancy: Column[float, "Warps of `max_blocks_per_sm` over the SM's limit.", "fraction"]
    warps_per_sm: Column[int, "Resident warps as launched.", "warps"]
    occupancy: Column[float, "`warps_per_sm` over the SM's limit.", "fraction"]
    waves: Column[float, "Blocks (a persistent GEMM's tiles, or their parts) over those resident at once."]
    useful_fraction: Column[float, "The share of issued tensor work that is not padding.", "fraction"]
    kernel_name: Column[str | None, "The name of the kernel that was timed."]
    kernel_count: Column[int | None, "The kernels that one timed call launches.", "kernels"]


class ModelColumns(TypedDict, total=False):
    peak_fma_per_clk_per_sm: Column[float | None, "The GPU table's peak, doubled when sparse.", "FMA/clk/SM"]
    model_fma_per_clk_per_sm: Column[float, "What the model expects. Never measured.", "FMA/clk/SM"]
    bound: Column[str, "What limits the model's rate; or a whole kernel's `compute`, `memory` or `latency`."]
    roof_tflops: Column[float | None, "A whole kernel's compute roof, at the datasheet's clock.", "TFLOP/s"]
    roof_gb_per_s: Column[float | None, "A whole kernel's memory roof: the GPU's bandwidth.", "GB/s"]
    model_time_us: Column[float, "A prediction's time for one launch. Never measured.", "µs"]
    model_tflops: Column[float | None, "A prediction's rate, counted as `tflops` is.", "TFLOP/s"]
    model_error: Column[float | None, "Nine in ten such predictions are within this error.", "fraction"]


class MeasuredColumns(TypedDict, total=False):
    tflops: Column[float | None, "Whole GPU; TOP/s for integers, dense-equivalent if sparse.", "TFLOP/s"]
    fma_per_clk_per_sm: Column[float, "Per-clock throughput of the SMs that ran.", "FMA/clk/SM"]
    fraction_of_peak: Column[float | None, "`fma_per_clk_per_sm` over the peak.", "fraction"]
    sm_clock_mhz: Column[float | None, "Cycles over time, read in a loop or around timed launches.", "MHz"]
    time_us: Column[float, "The median of `samples_us`; in sustained mode their mean.", "µs"]
    event_time_us: Column[float, "The same launches by CUDA events; a loop's with their overhead.", "µs"]
    samples_us: Column[list[float], "Each sample's time for one launch.", "µs"]
    noise: Column[float | None, "The samples' spread, in cycles where those are counted.", "fraction"]
    max_rel_error: Column[float | None, "The largest error over the largest answer.", "fraction"]
    observed_blocks_per_sm: Column[float, "Seen resident together, the mean over SMs.", "blocks"]
    sms_used: Column[int, "SMs that ran a block.", "SMs"]
    bytes_per_clk_per_sm: Column[float, "Operand bytes loaded per cycle.", "bytes/clk/SM"]
    cycles_per_instruction: Column[float, "As one warp sees it; the latency at ilp 1.", "cycles"]
    power_w: Column[float | None, "The mean of the last second, in sustained mode only.", "W"]
    pj_per_flop: Column[float, "The whole GPU's energy, in sustained mode.", "pJ/FLOP"]
    temperature_c: Column[float | None, "The GPU's temperature.", "°C"]
    throttle_reasons: Column[list[str] | None, "Why the GPU lowered its clock."]
    gb_per_s: Column[float | None, "The least memory traffic over the time.", "GB/s"]
    fraction_of_roof: Column[float | None, "The least time by compute or memory, over the time.", "fraction"]


class SearchColumns(TypedDict, total=False):
    problem_id: Column[str | None, "In a search, a hash of the axes that are not searched."]
    config: Column[str | None, "The searched axes, without those left to the planner.", "JSON"]
    step: Column[int | None, "The point's place among its problem's, from 1. Null if it cost no budget."]
    turn: Column[int | None, "Where one of the top k is measured again, the round, from 1."]
    is_default: Column[bool | None, "The point is the one that the gain is taken over."]


class Row(
    IdentityColumns,
    PointColumns,
    MachineColumns,
    OutcomeColumns,
    KernelColumns,
    ModelColumns,
    MeasuredColumns,
    SearchColumns,
):
    pass
