"""A GEMM's matrices in memory, which every implementation shares, and what its plans have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import TypeVar

from ... import families
from ...axes import Settings, Shape
from ...errors import Infeasible, Unsupported
from ...families import ptx
from ...families.instruction import Instruction
from ...hardware import DTYPES, Gpu, ceil_div, round_up
from ...plan import Plan
from ...row import Row
from ...toolchain import Kernel

Form = TypeVar("Form", bound=Instruction)
# The most that rounding to a type can cost, relative to the value.
_ROUNDING = {"f16": 2.0**-11, "bf16": 2.0**-8, "f32": 2.0**-24, "s32": 0.0}


@dataclass(frozen=True)
class Layout:
    """A is M x K, B is N x K and D is M x N, all row-major: cuBLAS's fastest layout, "TN"."""

    shape: Shape
    input_type: str
    accumulate_type: str
    output_type: str
    fast_accumulate: bool
    copies: int  # of all three matrices, which successive launches rotate through

    @classmethod
    def of(cls, settings: Settings, gpu: Gpu) -> "Layout":
        types = settings["input_type"], settings["accumulate_type"], settings["output_type"]
        fields = Shape.parse(settings["shape"]), *types, settings["fast_accumulate"]
        one = cls(*fields, copies=1)
        if settings["cache"] == "warm" or not gpu.l2_bytes:
            return one
        # Twice the L2 passes between two uses of a copy.
        return cls(*fields, copies=1 + ceil_div(2 * gpu.l2_bytes, one.a_bytes + one.b_bytes + one.d_bytes))

    @property
    def element_bytes(self) -> int:
        return DTYPES[self.input_type].bits // 8

    @property
    def row_bytes(self) -> int:
        return round_up(self.shape.k * self.element_bytes, 128)

    @property
    def stride(self) -> int:
        return self.row_bytes // self.element_bytes

    @property
    def d_stride(self) -> int:
        return round_up(self.shape.n, 64)

    @property
    def d_row_bytes(self) -> int:
        return self.d_stride * DTYPES[self.output_type].bits // 8

    @property
    def a_bytes(self) -> int:
        return round_up(self.shape.m, 16) * self.row_bytes

    @property
    def b_bytes(self) -> int:
        return round_up(self.shape.n, 16) * self.row_bytes

    @property
    def d_bytes(self) -> int:
        return round_up(self.shape.m, 16) * self.d_row_bytes

    @property
    def total_bytes(self) -> int:
        """With the exact operands and their answer, and the f64 product."""
        return (self.copies + 1) * (
            self.a_bytes + self.b_bytes + self.d_bytes
        ) + 8 * self.shape.m * self.shape.n

    @property
    def flops(self) -> float:
        return 2.0 * self.shape.m * self.shape.n * self.shape.k

    @property
    def tolerance(self) -> float:
        """For the largest error over the largest answer. Rounding errors add as a random walk, and those
        of truncation, which is how tensor cores add into f32, in proportion to the steps.
        At a long K this is too loose to prove much, which is what exact.py is for."""
        if self.accumulate_type == "s32":
            return 0.0
        steps = ceil_div(self.shape.k * self.element_bytes, 32)
        if self.accumulate_type == "f16":
            summing = 2.0**-10 * (2 + sqrt(steps))
        else:
            summing = 2.0**-22 * (4 + steps)
        if self.input_type == "e4m3":
            summing += 2.0**-13 * (16 + steps * self.fast_accumulate)
        return min(_ROUNDING[self.output_type] + summing, 0.5)

    def columns(self, gpu: Gpu) -> Row:
        return {"peak_fma_per_clk_per_sm": gpu.peak(self.input_type, self.accumulate_type)}

    def instruction(self, kind: type[Form], m: int, n: int, gpu: Gpu, k_bytes: int = 32) -> Form:
        family, shape = kind.__name__.lower(), Shape(m, n, k_bytes // self.element_bytes)
        op = families.find(family, str(shape), self.input_type, self.accumulate_type)
        if not isinstance(op, kind) or not op.runs_on(gpu.sm):
            raise Unsupported(
                f"this GEMM is built on {family} {shape} {self.input_type}, which {gpu.arch} lacks"
            )
        return op


@dataclass(frozen=True, kw_only=True)
class GemmPlan(Plan):
    layout: Layout
    k_tiles: int = 0


def asked_tile(settings: Settings) -> Shape | None:
    return Shape.parse(settings["tile"]) if "tile" in settings else None


def tiling_columns(layout: Layout, gpu: Gpu, tile: Shape, issued: Shape, warps: int, blocks: int) -> Row:
    """`issued` is the unit to which the tensor work is padded."""
    padded = [round_up(size, unit) for size, unit in zip(layout.shape, issued, strict=True)]
    return layout.columns(gpu) | {
        "tile": str(tile),
        "warps_per_block": warps,
        "grid_blocks": blocks,
        "useful_fraction": layout.flops / (2 * padded[0] * padded[1] * padded[2]),
    }


def smem_for(gpu: Gpu, blocks_per_sm: int) -> int:
    """The most shared memory that each of that many blocks can have."""
    return gpu.limits.smem_per_sm // blocks_per_sm // 256 * 256 - gpu.limits.smem_reserved


def require_stages(stages: int, stage_bytes: int, room: int, blocks_per_sm: int) -> None:
    if stages * stage_bytes > room:
        fitting = room // stage_bytes
        remedy = f"stages {fitting}" if fitting >= 2 else "a smaller tile"
        sharing = f" with {blocks_per_sm} blocks an SM" * (blocks_per_sm > 1)
        raise Infeasible(
            f"{stages} stages need {stages * stage_bytes / 1024:g} KiB of shared memory, and "
            f"{room // 1024} are free{sharing}; {remedy} would fit"
        )


def kernel(
    name: str,
    op: Instruction,
    layout: Layout,
    constants: Mapping[str, int],
    members: Sequence[str],
    gpu: Gpu,
    *,
    threads: int,
    blocks_per_sm: int,
    cluster: int | None = None,
) -> Kernel:
    """The shape is no part of the source, so one kernel serves every shape that is given its settings."""
    types = {"ACCUMULATOR": layout.accumulate_type.upper(), "OUTPUT": layout.output_type.upper()}
    attributes = f"__launch_bounds__({threads}, {blocks_per_sm})"
    parameters, arguments = "const __grid_constant__ Gemm gemm", "gemm"
    if cluster:
        attributes += f" __cluster_dims__({cluster}, 1, 1)"
        parameters, arguments = f"{parameters}, const __grid_constant__ Maps maps", "gemm, maps"
    source = (
        f'#include "{name}.cuh"\n{ptx.struct(op, {**types, "THREADS": threads, **constants}, members)}'
        f'extern "C" __global__ void {attributes} gemm({parameters}) {{ {name}<Op>({arguments}); }}\n'
    )
    return Kernel(source, "gemm", gpu.target)
