"""The microbenchmark's kernel: `ilp` chains of one instruction, and where their operands come from."""

from dataclasses import dataclass, replace
from functools import cache

from ... import instructions
from ...axes import Settings
from ...errors import Infeasible, Unsupported
from ...hardware import PARTITIONS, Gpu, ceil_div, round_up
from ...hardware.occupancy import MAX_REGISTERS_PER_THREAD, TENSOR_MEMORY_COLUMNS
from ...instructions.base import Instruction
from ...plan import LoopPlan, choose_trips
from ...row import Flag, Row
from ...toolchain import ExpectedWork, Kernel
from ..base import SETTLE_S, SMEM_ROW_BYTES, SUSTAIN_S

# The axes that name an instruction.
FORM = ("instruction", "shape", "input_type", "accumulate_type", "scaling", "cluster")


@dataclass(frozen=True)
class Chains:
    op: Instruction
    operands: str
    smem_padding: int
    ilp: int
    unroll: int  # steps in one trip of the loop
    sm: int
    is_spaced: bool = False
    # Of a kernel that accumulates in tensor memory.
    issuers: int = 1
    steps_per_commit: int | None = None

    @property
    def load_bytes_per_step(self) -> int:
        """What one issuer loads. A warp's chains share its operands; asynchronous ones read their own."""
        a_bytes, b_bytes, _ = self.op.matrix_bytes
        if self.op.is_async:
            return self.ilp * (a_bytes + b_bytes if self.operands == "shared" else b_bytes) // self.op.cluster
        return 0 if self.operands == "registers" else a_bytes + b_bytes

    @property
    def tensor_memory_columns(self) -> int:
        return self.op.tensor_memory_columns(self.operands, self.issuers * self.ilp)

    @property
    def pitch_bytes(self) -> int:
        return SMEM_ROW_BYTES + self.smem_padding


@cache
def kernel(chains: Chains, target: str) -> Kernel:
    op = chains.op
    a_bytes, b_bytes, d_bytes = op.matrix_bytes
    constants = {
        "ILP": chains.ilp,
        "UNROLL": chains.unroll,
        "SOURCE": chains.operands.upper(),
        "PITCH": chains.pitch_bytes,
        "LOWERED": op.is_lowered_on(chains.sm),
        "SCALED": op.scales > 0,
        "SPACED": chains.is_spaced,
        "LANES": 32 * op.warps,
        "A_BYTES": a_bytes,
        "B_BYTES": b_bytes,
        "D_BYTES": d_bytes,
    }
    if columns := chains.tensor_memory_columns:
        trips_per_commit = (chains.steps_per_commit or 0) // chains.unroll
        constants |= {"COLUMNS": columns, "ISSUERS": chains.issuers, "TRIPS_PER_COMMIT": trips_per_commit}
    body, members = op.loop(chains.sm, chains.operands, chains.pitch_bytes)
    traits = "__cluster_dims__(2) " if op.cluster == 2 else ""
    # Left alone, ptxas saves registers by delaying global loads, and wastes them on f64.
    if (chains.operands == "global" or op.input_type == "f64") and not op.is_lowered_on(chains.sm):
        held, each = {"shared": 2, "global": chains.unroll}.get(chains.operands, 1), op.registers
        used = (chains.ilp * each.d + held * (each.a + each.b)) * each.word_bytes // 4
        traits += f"__maxnreg__({min(MAX_REGISTERS_PER_THREAD, max(64, round_up(used + 32, 8)))}) "
    entry = f'extern "C" __global__ void {traits}microbench(const Arguments args) {{ {body}(args); }}\n'
    return Kernel(f'#include "{op.header}"\n{op.struct(constants, members)}{entry}', "microbench", target)


@dataclass(frozen=True, kw_only=True)
class ChainsPlan(LoopPlan):
    chains: Chains


def plan(settings: Settings, gpu: Gpu, blocks_asked: bool) -> ChainsPlan:
    op = instructions.find(*(settings[name] for name in FORM))
    assert op, "the sweep leaves out what PTX does not have"
    operands, ilp, warps = settings["operands"], settings["ilp"], settings["warps_per_block"]
    steps, per_commit, grid = map(settings.get, ("iterations", "steps_per_commit", "grid_blocks"))
    blocks, issuers = grid or gpu.sm_count * settings["blocks_per_sm"], warps // op.warps
    _check(op, gpu, operands, ilp, warps)
    if settings.keys() & {"load_s", "memory_percent"} and (grid or settings["mode"] != "sustained"):
        raise Infeasible("load_s and memory_percent need mode: sustained, and no grid_blocks")
    if grid and blocks_asked:
        raise Infeasible(
            "with grid_blocks the hardware decides how many blocks an SM holds; omit blocks_per_sm"
        )
    if blocks % op.cluster:
        axis = f"grid_blocks {blocks + 1}" if grid else "an even blocks_per_sm"
        raise Infeasible(f"{blocks} blocks do not make pairs; {axis} would fit")
    if steps and per_commit and steps % per_commit:
        remedy = f"iterations {round_up(steps, per_commit)}"
        raise Infeasible(f"{steps} steps do not make whole commits of {per_commit}; {remedy} would fit")

    is_alone = operands == "registers" and ilp == 1 and warps * blocks <= PARTITIONS * gpu.sm_count
    is_spaced = settings["warp_barriers"] and is_alone and _needs_spacing(op, gpu.sm)
    unroll = _unroll(op, gpu.sm, operands, ilp, per_commit or steps)
    chains = Chains(op, operands, settings["smem_padding"], ilp, unroll, gpu.sm, is_spaced)
    uses_tensor_memory = bool(chains.tensor_memory_columns)
    if uses_tensor_memory:
        chains = replace(chains, issuers=issuers, steps_per_commit=per_commit)
    if not steps:
        step_cycles = _rough_step_cycles(chains, gpu, issuers * ceil_div(blocks, gpu.sm_count))
        trips = choose_trips(settings["mode"], unroll * step_cycles, gpu.timer_tick_ns)
        steps = round_up(trips * unroll, per_commit or unroll)

    fma_per_step, loaded = op.fma * ilp * issuers // op.cluster, chains.load_bytes_per_step
    variant: Row = {"scaling": op.scaling, "cluster": op.cluster} if uses_tensor_memory else {}
    flags = {Flag.WARP_BARRIERS: is_spaced, Flag.BRIEF: 0 < settings.get("load_s", 0) < SETTLE_S + SUSTAIN_S}
    return ChainsPlan(
        kernel=kernel(chains, gpu.target),
        expected=ExpectedWork(
            fma=unroll * ilp * op.fma * op.padding_on(gpu.sm),
            input_type=op.input_type,
            # An asynchronous instruction reads shared memory itself, with no load instruction.
            load_bytes=0 if op.is_async else unroll * round(loaded * op.load_copies_on(gpu.sm)),
            space=operands,
            clocked=True,
            described=op.described(operands),
        ),
        grid=(blocks,),
        block=(32 * warps,),
        blocks_per_sm=None if grid else settings["blocks_per_sm"],
        warp_multiple=op.warps,
        flops=2.0 * fma_per_step * blocks * steps,
        trips=steps // unroll,
        # Which counter of the profiler sees a tcgen05 is not known.
        warp_trips=None if uses_tensor_memory else blocks * warps * steps // unroll,
        unroll=unroll,
        ilp=ilp,
        fixed_grid=bool(grid),
        fma_per_step=fma_per_step,
        load_bytes_per_step=loaded * issuers,
        out_bytes_per_block=op.matrix_bytes[2] * ilp * issuers // op.cluster,
        chains=chains,
        columns={
            "flags": [flag for flag, is_set in flags.items() if is_set],
            "grid_blocks": blocks,
            "iterations": steps,
            "smem_padding": chains.smem_padding if operands == "shared" and not op.is_async else None,
            "load_bytes_per_instruction": loaded / ilp,
            "useful_fraction": 1 / op.padding_on(gpu.sm),
            "peak_fma_per_clk_per_sm": op.peak(gpu),
            **variant,
        },
    )


def _check(op: Instruction, gpu: Gpu, operands: str, ilp: int, warps: int) -> None:
    if not op.runs_on(gpu.sm):
        raise Unsupported(f"{op} needs {op.targets}; this GPU is {gpu.arch}")
    if operands == "shared" and not op.is_opaque and gpu.sm < 75:
        raise Unsupported(f"ldmatrix needs sm_75 or later; on {gpu.arch}, wmma loads from shared memory")
    if warps % op.warps:
        remedy = f"warps_per_block {round_up(warps, op.warps)}"
        raise Infeasible(f"{op.family} is issued by groups of {op.warps} warps; {remedy} would fit")
    if op.tensor_memory_columns(operands, 1):
        _check_tensor_memory(op, operands, ilp, warps // op.warps)
        return
    registers = op.registers
    words = registers.word_bytes // 4
    # ptxas keeps about 24 registers for addresses and counters.
    fitting = (MAX_REGISTERS_PER_THREAD - 24 - words * (registers.a + registers.b)) // (words * registers.d)
    if ilp > fitting:
        raise Infeasible(
            f"{ilp} accumulators of {words * registers.d} registers do not fit in a thread's "
            f"{MAX_REGISTERS_PER_THREAD}; ilp {fitting} would fit"
        )


def _check_tensor_memory(op: Instruction, operands: str, ilp: int, issuers: int) -> None:
    most = 0
    while op.tensor_memory_columns(operands, most + 1) <= TENSOR_MEMORY_COLUMNS:
        most += 1
    if issuers * ilp > most:
        fewer = min(issuers, most)
        raise Infeasible(
            f"{ilp} accumulators for each of {issuers} groups of {op.warps} warps do not fit in the "
            f"{TENSOR_MEMORY_COLUMNS} columns of tensor memory, which hold {most}; "
            f"warps_per_block {fewer * op.warps} with ilp {most // fewer} would fit"
        )


def _needs_spacing(op: Instruction, sm: int) -> bool:
    """Whether it is one of Hopper's 16-cycle instructions, which ptxas pads with a NOP to 17.

    Three warp barriers, which are NOPs too, fill the gap exactly. They take issue slots, so they go only
    into a chain that has its partition to itself.
    """
    return sm == 90 and not op.is_opaque and (op.shape.m, op.a_row_bytes) == (16, 16)


def _unroll(op: Instruction, sm: int, operands: str, ilp: int, steps: int | None) -> int:
    """The steps in an iteration: enough to hide the branch, and few enough for the instruction cache."""
    if operands == "global":
        most = 4  # the steps whose operands are held in registers at once
    elif op.is_lowered_on(sm) or op.family == "fma":
        most = max(1, 8 // ilp)
    else:
        most = max(1, (32 if op.is_async else 64) // ilp)
    return next(unroll for unroll in range(most, 0, -1) if not steps or steps % unroll == 0)


def _rough_step_cycles(chains: Chains, gpu: Gpu, issuers_per_sm: int) -> float:
    """A step's cycles within a factor of a few, also where the performance model has no constants."""
    op = chains.op
    peak = (op.ceiling(gpu) or 1024) * op.sparsity
    if op.is_async:
        waiting = 150 / chains.steps_per_commit if chains.steps_per_commit else 0
        return chains.ilp * issuers_per_sm * max(op.fma / op.cluster / peak, 16) + waiting
    issue = 100 if op.is_lowered_on(gpu.sm) else op.fma * PARTITIONS / peak
    bytes_per_clk = 16 if chains.operands == "global" else 128
    return max(
        100 if chains.operands == "global" else 24,
        ceil_div(issuers_per_sm, PARTITIONS) * chains.ilp * issue,
        issuers_per_sm * chains.load_bytes_per_step / bytes_per_clk,
    )
