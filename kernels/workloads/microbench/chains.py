"""The microbenchmark's kernel: `ilp` chains of one instruction, and where their operands come from."""

from dataclasses import dataclass
from functools import cache

from ... import families
from ...axes import Settings
from ...errors import Infeasible, Unsupported
from ...families import ptx
from ...families.instruction import Instruction
from ...hardware import DTYPES, PARTITIONS, SMEM_ROW_BYTES, Gpu, ceil_div, round_up
from ...hardware.occupancy import MAX_REGISTERS_PER_THREAD
from ...plan import LoopPlan, choose_trips
from ...row import Flag
from ...toolchain import Expected, Kernel


@dataclass(frozen=True)
class Chains:
    op: Instruction
    operands: str
    smem_padding: int
    ilp: int
    unroll: int  # steps in one trip of the loop
    sm: int
    is_spaced: bool = False

    @property
    def a_bytes(self) -> int:
        return self.op.shape.m * self.op.a_row_bytes * self.op.products

    @property
    def b_bytes(self) -> int:
        return self.op.shape.n * self.op.b_row_bytes * self.op.products

    @property
    def d_bytes(self) -> int:
        m, n, _ = self.op.shape
        return m * n * DTYPES[self.op.accumulate_type].bits // 8 * self.op.products

    @property
    def load_bytes_per_step(self) -> int:
        """A warp's chains share the operands that it loads; each wgmma reads its own."""
        if self.op.is_async:
            return self.ilp * (self.b_bytes + self.a_bytes * (self.operands == "shared"))
        return 0 if self.operands == "registers" else self.a_bytes + self.b_bytes

    @property
    def registers(self) -> int:
        """Of a thread, for accumulators and operands."""
        held = {"registers": 1, "shared": 2, "global": self.unroll}[self.operands]
        each = self.op.registers
        return (self.ilp * each.d + held * (each.a + each.b)) * each.word_bytes // 4

    @property
    def pitch_bytes(self) -> int:
        return SMEM_ROW_BYTES + self.smem_padding


@cache
def kernel(chains: Chains, target: str) -> Kernel:
    op = chains.op
    constants = {
        "ILP": chains.ilp,
        "UNROLL": chains.unroll,
        "SOURCE": chains.operands.upper(),
        "PITCH": chains.pitch_bytes,
        "LOWERED": op.is_lowered_on(chains.sm),
        "SPACED": chains.is_spaced,
        "LANES": 32 * op.warps,
        "A_BYTES": chains.a_bytes,
        "B_BYTES": chains.b_bytes,
        "D_BYTES": chains.d_bytes,
    }
    body, members = op.loop(chains.sm, chains.operands, chains.pitch_bytes)
    # Left alone, ptxas saves registers by delaying global loads, and wastes them on f64.
    is_capped = (chains.operands == "global" or op.input_type == "f64") and not op.is_lowered_on(chains.sm)
    registers = min(MAX_REGISTERS_PER_THREAD, max(64, round_up(chains.registers + 32, 8)))
    cap = f"__maxnreg__({registers}) " * is_capped
    entry = f'extern "C" __global__ void {cap}microbench(const Arguments args) {{ {body}(args); }}\n'
    source = '#include "microbench.cuh"\n' + ptx.struct(op, constants, members) + entry
    return Kernel(source, "microbench", target)


@dataclass(frozen=True, kw_only=True)
class ChainsPlan(LoopPlan):
    chains: Chains


def plan(settings: Settings, gpu: Gpu, blocks_asked: bool) -> ChainsPlan:
    op = families.find(
        *(settings[name] for name in ("instruction", "shape", "input_type", "accumulate_type"))
    )
    assert op, "the sweep leaves out what PTX does not have"
    operands, ilp, warps = settings["operands"], settings["ilp"], settings["warps_per_block"]
    _check(op, gpu, operands, ilp, warps)
    steps, grid = settings.get("iterations"), settings.get("grid_blocks")
    if grid and blocks_asked:
        raise Infeasible(
            "with grid_blocks the hardware decides how many blocks an SM holds; omit blocks_per_sm"
        )
    blocks = grid or gpu.sm_count * settings["blocks_per_sm"]
    is_alone = operands == "registers" and ilp == 1 and warps * blocks <= PARTITIONS * gpu.sm_count
    unroll = _unroll(op, gpu.sm, operands, ilp, steps)
    is_spaced = settings["warp_barriers"] and is_alone and _needs_spacing(op, gpu.sm)
    chains = Chains(op, operands, settings["smem_padding"], ilp, unroll, gpu.sm, is_spaced)
    issuers = warps // op.warps
    if steps:
        trips = steps // chains.unroll
    else:
        step_cycles = _rough_step_cycles(chains, gpu, issuers * ceil_div(blocks, gpu.sm_count))
        trips = choose_trips(settings["mode"], chains.unroll * step_cycles)
    peak = gpu.peak(op.input_type, op.accumulate_type)
    return ChainsPlan(
        kernel=kernel(chains, gpu.target),
        expected=expected(chains),
        grid=(blocks,),
        block=(32 * warps,),
        blocks_per_sm=None if grid else settings["blocks_per_sm"],
        warp_multiple=op.warps,
        flops=2.0 * op.fma * ilp * issuers * blocks * trips * chains.unroll,
        trips=trips,
        warp_trips=blocks * warps * trips,
        unroll=chains.unroll,
        ilp=ilp,
        fixed_grid=bool(grid),
        fma_per_step=op.fma * ilp * issuers,
        load_bytes_per_step=chains.load_bytes_per_step * issuers,
        out_bytes_per_block=chains.d_bytes * ilp * issuers,
        chains=chains,
        columns={
            "flags": [Flag.WARP_BARRIERS] * is_spaced,
            "grid_blocks": blocks,
            "iterations": trips * chains.unroll,
            "smem_padding": chains.smem_padding if operands == "shared" and not op.is_async else None,
            "load_bytes_per_instruction": chains.load_bytes_per_step / ilp,
            "useful_fraction": 1 / op.padding_on(gpu.sm),
            "peak_fma_per_clk_per_sm": peak and peak * op.sparsity,
        },
    )


def expected(chains: Chains) -> Expected:
    op = chains.op
    # wgmma reads shared memory itself, with no load instruction.
    load_bytes = 0 if op.is_async else round(chains.load_bytes_per_step * op.load_copies_on(chains.sm))
    return Expected(
        fma=chains.unroll * chains.ilp * op.fma * op.padding_on(chains.sm),
        input_type=op.input_type,
        load_bytes=chains.unroll * load_bytes,
        space=chains.operands,
        clocked=True,
    )


def _check(op: Instruction, gpu: Gpu, operands: str, ilp: int, warps: int) -> None:
    if not op.runs_on(gpu.sm):
        needs = f"sm_{op.first_sm}" + " or later" * (not op.last_sm)
        raise Unsupported(f"{op} needs {needs}; this GPU is {gpu.arch}")
    if operands == "shared" and not op.is_opaque and gpu.sm < 75:
        raise Unsupported(f"ldmatrix needs sm_75 or later; on {gpu.arch}, wmma loads from shared memory")
    if warps % op.warps:
        raise Infeasible(
            f"{op.family} is issued by groups of {op.warps} warps; "
            f"warps_per_block {round_up(warps, op.warps)} would fit"
        )
    registers = op.registers
    words = registers.word_bytes // 4
    # ptxas keeps about 24 registers for addresses and counters.
    fitting = (MAX_REGISTERS_PER_THREAD - 24 - words * (registers.a + registers.b)) // (words * registers.d)
    if ilp > fitting:
        raise Infeasible(
            f"{ilp} accumulators of {words * registers.d} registers do not fit in a thread's "
            f"{MAX_REGISTERS_PER_THREAD}; ilp {fitting} would fit"
        )


def _needs_spacing(op: Instruction, sm: int) -> bool:
    """Hopper's 16-cycle instructions, whose latency ptxas pads with a NOP that makes it 17.

    Three warp barriers, which are NOPs too, fill the gap exactly. They take issue slots, so they go only
    into a chain that has its partition to itself.
    """
    return sm == 90 and not op.is_opaque and (op.shape.m, op.a_row_bytes) == (16, 16)


def _unroll(op: Instruction, sm: int, operands: str, ilp: int, steps: int | None) -> int:
    """Enough steps to hide the branch, and few enough to stay in the instruction cache."""
    if operands == "global":
        most = 4  # the steps whose operands are held in registers at once
    elif op.is_lowered_on(sm):
        most = max(1, 8 // ilp)
    else:
        most = max(1, (32 if op.is_async else 64) // ilp)
    return next(unroll for unroll in range(most, 0, -1) if not steps or steps % unroll == 0)


def _rough_step_cycles(chains: Chains, gpu: Gpu, issuers_per_sm: int) -> float:
    """Within a factor of a few, also for cards and types that the model has no constants for."""
    op = chains.op
    peak = (gpu.ceiling(op.input_type) or 1024) * op.sparsity
    if op.is_async:
        return chains.ilp * issuers_per_sm * max(op.fma / peak, 16)
    issue = 100 if op.is_lowered_on(gpu.sm) else op.fma * PARTITIONS / peak
    bytes_per_clk = 16 if chains.operands == "global" else 128
    return max(
        100 if chains.operands == "global" else 24,
        ceil_div(issuers_per_sm, PARTITIONS) * chains.ilp * issue,
        issuers_per_sm * chains.load_bytes_per_step / bytes_per_clk,
    )
